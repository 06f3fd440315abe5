"""The one-call migration on the shop, a schema that gathers the usual obstacles."""

import pytest

from harness import one
from migration_helpers import (assert_only_widened, checksum, column_type, dump_and_restore,
                               dump_changes, findings, load_shop, migrate, owned_database, plan,
                               schema_dump, superuser)

JOINED = [
    """SELECT o."Id", o.paid, c.id, c.name, c.changed_at, c.referred_by, r.name, p.name, l.quantity
       FROM "Order" o JOIN customer c ON c.id = o.customer_id JOIN region r ON r.id = c.region_id
       JOIN order_line l ON l.order_id = o."Id" JOIN product p ON p.id = l.product_id""",
    "SELECT * FROM customer_spend",
    "SELECT * FROM best_customer",
    "SELECT p.name, s.sold FROM product_sales s JOIN product p ON p.id = s.product_id",
    "SELECT * FROM profile_photo JOIN customer_profile USING (customer_id)",
    "SELECT * FROM audit",
]
PRODUCT = {"time_from": "created_at", "time_zone": "UTC"}


@pytest.fixture
def shop(server):
    with owned_database(server) as conn:
        load_shop(conn)
        yield conn


def checksums(server, dbname):
    with server.connect(dbname) as conn:
        return [checksum(conn, query) for query in JOINED]


def test_widening_changes_nothing_but_types(server, shop):
    name = shop.info.dbname
    before, rows = schema_dump(server, name), checksums(server, name)
    migrate(shop, "customer", also=["audit.customer_id"], activate=False)
    migrate(shop, '"Order"', activate=False)
    migrate(shop, "region", activate=False)
    after = schema_dump(server, name)
    assert_only_widened(before, after)
    assert checksums(server, name) == rows
    for table in ("payment", "payment_2025", "profile_photo", "audit", "customer_spend"):
        assert column_type(shop, table,
                           "id" if table == "customer_spend" else "customer_id") == "bigint"
    assert column_type(shop, "payment", "cents") == "integer"


def test_every_key_migrates_and_the_dump_restores(server, shop):
    name = shop.info.dbname
    rows = checksums(server, name)
    migrate(shop, "customer", also=["audit.customer_id"])
    migrate(shop, '"Order"')
    migrate(shop, "region")
    before = schema_dump(server, name)
    migrate(shop, "product", **PRODUCT)
    assert dump_changes(before, schema_dump(server, name)) == (
        ["product_id uuid NOT NULL", "id uuid DEFAULT gen_random_uuid() NOT NULL"],
        ["product_id bigint NOT NULL", "id bigint DEFAULT public.snowflake_nextval() NOT NULL",
         "id_old uuid DEFAULT gen_random_uuid() NOT NULL",
         "ALTER TABLE ONLY public.product", "ADD CONSTRAINT product_id_old_key UNIQUE (id_old);"])
    assert checksums(server, name) == rows
    assert one(shop, "SELECT count(*) FROM pg_sequences WHERE schemaname <> '_snowflake'") == 0

    copy = dump_and_restore(server, name)
    assert checksums(server, copy) == rows
    state = "SELECT tbl::text, key, phase, first_id FROM snowflake_migrations ORDER BY 1"
    with server.connect(copy) as conn:
        assert conn.execute(state).fetchall() == shop.execute(state).fetchall()
        assert one(conn, """
            WITH r AS (INSERT INTO region (name) VALUES ('new') RETURNING id),
                 c AS (INSERT INTO customer (region_id, name) SELECT id, 'new' FROM r RETURNING id),
                 o AS (INSERT INTO "Order" (customer_id) SELECT id FROM c RETURNING "Id"),
                 p AS (INSERT INTO product (name) VALUES ('new') RETURNING id)
            INSERT INTO order_line SELECT o."Id", p.id, 1 FROM o, p
            RETURNING least(order_id, product_id)
                      > (SELECT max(first_id) FROM snowflake_migrations)""")


def test_the_plan_changes_nothing_and_its_sql_is_the_migration(server, shop):
    name = shop.info.dbname
    before, rows = schema_dump(server, name), checksums(server, name)
    with shop.transaction():
        shop.execute("SET TRANSACTION READ ONLY")
        assert findings(shop, "product", "blocker", **PRODUCT) == ""
        warnings = findings(shop, "customer", "warning")
        assert ': public.audit.customer_id' in warnings
        assert "id >= <first generated ID>" in warnings
        steps = plan(shop, "customer", "step") + plan(shop, "product", "step", **PRODUCT)
        assert one(shop, "SELECT pg_current_xact_id_if_assigned()") is None
    assert schema_dump(server, name) == before
    assert all(step.sql and "lock: " in step.detail for step in steps)
    assert all("size: " in step.detail for step in steps if " TYPE bigint" in step.sql)
    assert not any(step.sql.startswith("DROP") and "CASCADE" in step.sql for step in steps)

    for step in steps:
        with shop.transaction():
            shop.execute(step.sql)
    assert checksums(server, name) == rows
    assert "already migrated" in findings(shop, "customer", "warning")
    assert "already migrated" in findings(shop, "product", "warning")


def test_forced_row_security_hides_no_row_from_a_renumbering(server, shop):
    query = ('SELECT c.name, o.paid, l.quantity FROM customer c JOIN "Order" o '
             'ON o.customer_id = c.id JOIN order_line l ON l.order_id = o."Id"')
    with superuser(server, shop) as admin:
        rows = checksum(admin, query)
        migrate(shop, "customer", time_from="changed_at", also=["audit.customer_id"])
        assert checksum(admin, query) == rows
        assert one(admin, 'SELECT min(customer_id) > 2^40 FROM "Order"')
    assert one(shop, "SELECT bool_and(changed_at = '2020-01-01Z') FROM customer")
    assert one(shop, 'SELECT count(*) FROM "Order"') == 0
