"""The shadow method leaves what the one-call method does."""

import itertools

import pytest

from copy_helpers import assert_same_schema
from harness import one
from migration_helpers import (checksum, dependants_script, dump_and_restore, load_shop, migrate,
                               owned_database, schema_dump)
from shadow_helpers import phase_of, run_command, run_phase, run_phases, twin_database

pytestmark = pytest.mark.slow

SHOP_ROWS = """
    SELECT r.name, c.name, c.changed_at, referrer.name, o."Id", p.name, l.quantity, s.sold,
           spend.cents, a.what
    FROM order_line l JOIN product p ON p.id = l.product_id JOIN "Order" o ON o."Id" = l.order_id
    JOIN customer c ON c.id = o.customer_id JOIN region r ON r.id = c.region_id
    JOIN product_sales s ON s.product_id = p.id JOIN customer_spend spend ON spend.id = c.id
    JOIN audit a ON a.customer_id = c.id
    LEFT JOIN customer referrer ON referrer.id = c.referred_by"""

# Each has a table t to migrate and a view `joined` that follows every reference. {key} is the
# key's type, and {id}(n) makes a key from a number.
SCHEMAS = {
    "composite, cyclic and deferrable keys": """
        CREATE TABLE t (tenant int NOT NULL, id {key} PRIMARY KEY, boss {key}, favourite int,
                        UNIQUE (tenant, id) WITH (fillfactor = 70), CHECK (boss <> id),
                        FOREIGN KEY (tenant, boss) REFERENCES t (tenant, id) ON DELETE RESTRICT);
        CREATE TABLE item (n int PRIMARY KEY, tenant int, t_id {key} NOT NULL, place int,
                           UNIQUE (t_id, place) DEFERRABLE INITIALLY DEFERRED,
                           FOREIGN KEY (t_id, tenant) REFERENCES t (id, tenant) MATCH FULL
                               ON UPDATE CASCADE DEFERRABLE);
        CREATE TABLE loose (t_id {key} REFERENCES t ON DELETE SET NULL
                            DEFERRABLE INITIALLY DEFERRED, other {key}, size int);
        INSERT INTO t SELECT 1, {id}(i), {id}(nullif(i / 2, 0)), i FROM generate_series(1, 50) i;
        INSERT INTO item SELECT i, 1, {id}(i), 1 FROM generate_series(1, 50) i;
        INSERT INTO loose SELECT {id}(i), {id}(51 - i), -i FROM generate_series(1, 50) i;
        SET CONSTRAINTS ALL IMMEDIATE;
        ALTER TABLE t ADD FOREIGN KEY (favourite) REFERENCES item DEFERRABLE;
        ALTER TABLE loose ADD FOREIGN KEY (other) REFERENCES t NOT VALID,
            ADD CHECK (size > 0) NOT VALID, ADD CHECK (other IS NULL) NOT VALID;
        COMMENT ON CONSTRAINT t_check ON t IS 'no loops';
        COMMENT ON CONSTRAINT loose_t_id_fkey ON loose IS 'optional';
        CREATE VIEW joined AS SELECT t.favourite, b.favourite AS boss, n, size
            FROM t LEFT JOIN t b ON b.id = t.boss JOIN item ON item.t_id = t.id
            JOIN loose ON loose.other = t.id""",
    "partitioned children": """
        CREATE TABLE t (id {key} PRIMARY KEY, n int);
        CREATE TABLE log (t_id {key} NOT NULL REFERENCES t DEFERRABLE, day int, other {key},
                          PRIMARY KEY (day, t_id), CHECK (other <> t_id)) PARTITION BY RANGE (day);
        CREATE TABLE log_a PARTITION OF log FOR VALUES FROM (0) TO (10);
        CREATE TABLE log_b PARTITION OF log FOR VALUES FROM (10) TO (30) PARTITION BY LIST (day);
        CREATE TABLE log_b1 PARTITION OF log_b DEFAULT;
        CREATE TABLE log_c (gone int, other {key} NOT NULL REFERENCES t, day int NOT NULL,
                            t_id {key} NOT NULL CONSTRAINT own_name REFERENCES t DEFERRABLE,
                            CONSTRAINT log_check CHECK (other <> t_id));
        ALTER TABLE log_c DROP gone;
        ALTER TABLE log ATTACH PARTITION log_c DEFAULT;
        CREATE INDEX by_other ON log (other DESC) INCLUDE (day);
        CREATE INDEX ON log_a USING hash (t_id);
        INSERT INTO t SELECT {id}(i), i FROM generate_series(1, 50) i;
        INSERT INTO log SELECT {id}(i), i, {id}(i + 1) FROM generate_series(1, 49) i;
        CREATE VIEW joined AS SELECT day, t.n, o.n AS o FROM log JOIN t ON t.id = t_id
            JOIN t o ON o.id = other""",
    "a partitioned key": """
        CREATE TABLE t (id {key}, day int, PRIMARY KEY (id, day)) PARTITION BY RANGE (day);
        CREATE TABLE t_a PARTITION OF t FOR VALUES FROM (0) TO (25);
        CREATE TABLE t_b PARTITION OF t DEFAULT;
        CREATE TABLE plain (t_id {key}, day int, FOREIGN KEY (t_id, day) REFERENCES t);
        CREATE TABLE split (t_id {key}, day int, FOREIGN KEY (t_id, day) REFERENCES t
                            ON DELETE CASCADE) PARTITION BY HASH (day);
        CREATE TABLE split_0 PARTITION OF split FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE TABLE split_1 PARTITION OF split FOR VALUES WITH (MODULUS 2, REMAINDER 1);
        COMMENT ON CONSTRAINT split_t_id_day_fkey ON split IS 'both sides';
        INSERT INTO t SELECT {id}(i), i FROM generate_series(1, 50) i;
        INSERT INTO plain TABLE t; INSERT INTO split TABLE t;
        CREATE VIEW joined AS SELECT t.day, p.day AS p, s.day AS s FROM t
            JOIN plain p ON p.t_id = t.id JOIN split s ON s.t_id = t.id""",
    "inheritance": """
        CREATE TABLE t (id {key} PRIMARY KEY, n int);
        CREATE TABLE base (t_id {key} NOT NULL REFERENCES t, n int CHECK (t_id IS NOT NULL));
        CREATE TABLE heir (extra {key} REFERENCES t) INHERITS (base);
        CREATE TABLE adopted (LIKE base INCLUDING ALL);
        ALTER TABLE adopted INHERIT base;
        CREATE INDEX ON heir (t_id, extra);
        INSERT INTO t SELECT {id}(i), i FROM generate_series(1, 50) i;
        INSERT INTO base TABLE t; INSERT INTO adopted TABLE t;
        INSERT INTO heir SELECT id, -n, id FROM t;
        CREATE VIEW joined AS SELECT base.n, t.n AS t FROM base JOIN t ON t.id = t_id""",
    "odd names and settings": '''
        CREATE SCHEMA "Odd; schema";
        CREATE TABLE t (id {key} PRIMARY KEY, n int);
        CREATE TABLE "Odd; schema"."a ""b"" 'c' %s \\ $$" (
            "select" {key} NOT NULL REFERENCES t, "ü %I ""x" {key} REFERENCES t, "loop" {key}
            REFERENCES t, text {key} REFERENCES t, note text CHECK (note <> 'text' OR text IS NULL),
            a_column_whose_name_is_as_long_as_postgresql_allows_names_to_be {key} REFERENCES t);
        CREATE VIEW odd AS TABLE "Odd; schema"."a ""b"" 'c' %s \\ $$";
        CREATE UNIQUE INDEX "text" ON "Odd; schema"."a ""b"" 'c' %s \\ $$" ("select", "ü %I ""x");
        CREATE INDEX ON "Odd; schema"."a ""b"" 'c' %s \\ $$"
            (lower(text::text) text_pattern_ops, coalesce(text, "loop")) WHERE note <> '"select"';
        INSERT INTO t SELECT {id}(i), i FROM generate_series(1, 50) i;
        INSERT INTO odd SELECT id, id, id, id, n, id FROM t;
        ALTER TABLE t ALTER id SET STATISTICS 500, ALTER id SET (n_distinct = -1),
            CLUSTER ON t_pkey, REPLICA IDENTITY USING INDEX t_pkey;
        COMMENT ON COLUMN t.id IS 'it''s the key';
        CREATE STATISTICS spread ON id, n FROM t;
        CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
        CREATE TRIGGER "触发器" BEFORE UPDATE OF id ON t FOR EACH ROW WHEN (OLD.id <> NEW.id)
            EXECUTE FUNCTION pass();
        CREATE RULE quiet AS ON UPDATE TO t WHERE OLD.id IS NOT NULL DO INSTEAD NOTHING;
        CREATE FUNCTION total() RETURNS bigint RETURN (SELECT count(id) FROM t);
        CREATE VIEW joined AS SELECT n, note FROM odd JOIN t ON t.id = "ü %I ""x"''',
}
CONSTRAINTS = """
    SELECT conrelid::regclass::text, conname, pg_get_constraintdef(oid) FROM pg_constraint
    WHERE conrelid > 16384 AND contype <> 'n' AND (conparentid = 0 OR confrelid NOT IN (
        SELECT oid FROM pg_class WHERE relispartition)) ORDER BY 1, 2"""
# From PostgreSQL 18.
NOT_NULLS = "SELECT conrelid::regclass::text, conname FROM pg_constraint WHERE contype = 'n'"
KEYS = {"int": "$1", "uuid": "md5($1::text)::uuid"}


@pytest.mark.parametrize("schema, key", [*zip(SCHEMAS, itertools.cycle(KEYS)),
                                         ("composite, cyclic and deferrable keys", "uuid"),
                                         ("a partitioned key", "uuid")])
def test_same_result_as_one_call(server, schema, key):
    def load(conn):
        conn.execute(f"CREATE FUNCTION make_id(int) RETURNS {key} RETURN {KEYS[key]}")
        conn.execute(SCHEMAS[schema].format(key=key, id="make_id"))

    with owned_database(server) as conn, twin_database(server, conn, load) as twin:
        rows, before = checksum(conn, "TABLE joined"), schema_dump(server, conn.info.dbname)
        run_phases(conn, "t", last="verify")
        run_phase(conn, "abort", "t")
        assert schema_dump(server, conn.info.dbname) == before

        run_phases(conn, "t")
        migrate(twin, "t")
        assert set(twin.execute(NOT_NULLS)) == set(conn.execute(NOT_NULLS))
        assert phase_of(conn, "t") == "done"
        assert checksum(conn, "TABLE joined") == rows
        assert conn.execute(CONSTRAINTS).fetchall() == twin.execute(CONSTRAINTS).fetchall()
        assert_same_schema(server, conn, twin)


def test_every_kind_of_dependant(server):
    with owned_database(server) as conn:
        script = dependants_script(server, conn.info.user)
        with twin_database(server, conn, lambda each: each.execute(script)) as twin:
            conn.execute("SET xmloption = document; SET array_nulls = off; SET row_security = off;"
                         "SET IntervalStyle = sql_standard; SET transform_null_equals = on")
            run_phases(conn, "item", activate=False)
            migrate(twin, "item", activate=False)
            assert conn.execute(CONSTRAINTS).fetchall() == twin.execute(CONSTRAINTS).fetchall()
            assert_same_schema(server, conn, twin)


def test_every_key_of_the_shop(server):
    keys = {"customer": {"also": ["audit.customer_id"]}, '"Order"': {}, "region": {},
            "product": {"time_from": "created_at", "time_zone": "UTC"}}
    with owned_database(server) as conn, twin_database(server, conn, load_shop) as twin:
        with server.connect(conn.info.dbname) as admin:
            rows = checksum(admin, SHOP_ROWS)
        for table, options in keys.items():
            run_command(server, conn, table, "--method=shadow", *(
                f"--{name.replace('_', '-')}={''.join(value)}" for name, value in options.items()))
            migrate(twin, table, **options)
        assert_same_schema(server, conn, twin)
        products = "SELECT id, id_old, name FROM product"
        assert checksum(conn, products) == checksum(twin, products)
        restored = dump_and_restore(server, conn.info.dbname)
        with server.connect(restored) as copy:
            assert checksum(copy, SHOP_ROWS) == rows
            assert one(copy, "INSERT INTO region (name) VALUES ('new') RETURNING id") > 2 ** 32
        server.drop_database(restored)


@pytest.mark.parametrize("key", [
    "serial", "smallint GENERATED ALWAYS AS IDENTITY (START 5 INCREMENT 2 CACHE 3)",
    "int GENERATED BY DEFAULT AS IDENTITY (INCREMENT -1 MINVALUE -100 CYCLE)"])
def test_sequence_carries_on_until_activation(server, key):
    def load(conn):
        conn.execute(f"""CREATE TABLE t (id {key} PRIMARY KEY, n int);
                         COMMENT ON SEQUENCE t_id_seq IS 'numbers';
                         GRANT USAGE ON SEQUENCE t_id_seq TO PUBLIC;
                         GRANT SELECT (id), INSERT (id) ON t TO PUBLIC;
                         INSERT INTO t (n) SELECT generate_series(1, 9)""")

    insert = "INSERT INTO t (n) VALUES (0) RETURNING id"
    with owned_database(server) as conn, twin_database(server, conn, load) as twin:
        run_command(server, conn, "t", "--method=shadow", "--no-activate")
        migrate(twin, "t", activate=False)
        assert phase_of(conn, "t") == "widened"
        assert_same_schema(server, conn, twin)
        assert one(conn, insert) == one(twin, insert)
        run_command(server, conn, "t", "--no-activate")
        assert phase_of(conn, "t") == "widened"
        run_command(server, conn, "t")
        assert one(conn, insert) > one(conn, "SELECT first_id FROM snowflake_migrations") > 2 ** 32


@pytest.mark.parametrize("key, value", [
    ("serial", "i"), ("bigint GENERATED ALWAYS AS IDENTITY", "i"),
    ("char(36) DEFAULT gen_random_uuid()", "upper(md5(i::text)::uuid::text)")])
def test_renumbering_other_keys(db, key, value):
    db.execute(f"""
        CREATE TABLE t (id {key}, at timestamptz DEFAULT now(), PRIMARY KEY (id, at))
            PARTITION BY RANGE (at);
        CREATE TABLE t_all PARTITION OF t DEFAULT;
        INSERT INTO t OVERRIDING SYSTEM VALUE
            SELECT {value}, '2020-01-01Z'::timestamptz - i * interval '1 day'
            FROM generate_series(11, 60) i;
        CREATE TABLE c AS SELECT id AS t_id, at FROM t""")
    old = checksum(db, "SELECT id, at FROM t")
    run_phases(db, "t", also=["c.t_id"], time_from="at", keep_old_as="was", layout="discord")
    assert checksum(db, "SELECT was, snowflake_timestamp(id, 'discord') FROM t "
                        "JOIN c ON (c.t_id, c.at) = (t.id, t.at)") == old
    assert one(db, "INSERT INTO t DEFAULT VALUES RETURNING was IS NOT NULL AND id > 2 ^ 32")
