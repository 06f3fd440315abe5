"""Many keys in one call, and the survey."""

import pytest

from harness import one
from migration_helpers import (assert_only_widened, checksum, column_type, fails, load_shop,
                               migrate, migrate_all, new_role, owned_database, plan_all,
                               schema_dump, superuser)

ITEMS = """
    CREATE TABLE a (id serial PRIMARY KEY, made timestamptz DEFAULT '2020-01-01Z');
    CREATE TABLE b (id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
                    made timestamptz DEFAULT '2021-01-01Z');
    CREATE TABLE c (id uuid PRIMARY KEY DEFAULT gen_random_uuid());
    CREATE TABLE link (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
                       a int REFERENCES a, b uuid REFERENCES b, c uuid REFERENCES c);
    INSERT INTO a DEFAULT VALUES; INSERT INTO b DEFAULT VALUES; INSERT INTO c DEFAULT VALUES;
    INSERT INTO link (a, b, c) SELECT a.id, b.id, c.id FROM a, b, c"""


def migrated(conn):
    return sorted(row[0] for row in conn.execute(
        "SELECT tbl::text FROM snowflake_migrations WHERE phase = 'done'"))


def survey(conn, columns, schemas=None):
    return conn.execute(f"SELECT tbl::text, {columns} FROM snowflake_survey(%s)",
                        [schemas]).fetchall()


def test_each_table_is_rewritten_once_whatever_its_keys_need(server):
    with owned_database(server) as conn, superuser(server, conn) as admin:
        conn.execute(ITEMS)
        admin.execute("""
            CREATE TABLE rewritten (name text); GRANT ALL ON rewritten TO PUBLIC;
            CREATE FUNCTION note() RETURNS event_trigger LANGUAGE plpgsql AS $$BEGIN
                INSERT INTO public.rewritten SELECT pg_event_trigger_table_rewrite_oid()::regclass;
            END$$;
            CREATE EVENT TRIGGER note ON table_rewrite EXECUTE FUNCTION note()""")
        migrate_all(conn, time_from="made")
        assert one(conn, "SELECT array_agg(name ORDER BY name) FROM rewritten") == [
            "a", "b", "c", "link"]
        assert conn.execute("""
            SELECT link.id, a.id, snowflake_timestamp(b.id) = b.made,
                   snowflake_timestamp(c.id) > now() - interval '1 hour'
            FROM link JOIN a ON a.id = link.a JOIN b ON b.id = link.b JOIN c ON c.id = link.c
            """).fetchall() == [(1, 1, True, True)]
        assert "4 keys are already migrated" in migrate_all(conn)


def test_the_shop_in_one_call_equals_the_shop_key_by_key(server):
    dated = {"time_from": "created_at", "time_zone": "UTC"}
    tables = ["customer", '"Order"', "region", "product"]
    with owned_database(server) as together, owned_database(server) as singly:
        for conn in (together, singly):
            load_shop(conn)
        migrate_all(together, tables, also=["audit.customer_id -> customer"], **dated)
        migrate(singly, "customer", also=["audit.customer_id"])
        migrate(singly, '"Order"')
        migrate(singly, "region")
        migrate(singly, "product", **dated)
        first, second = (schema_dump(server, conn.info.dbname).replace(conn.info.user, "owner")
                         for conn in (together, singly))
        assert first == second
        for table in ("customer", "product", "order_line", "audit", "product_sales"):
            assert checksum(together, f"TABLE {table}") == checksum(singly, f"TABLE {table}")


def test_widening_all_changes_nothing_but_types(server):
    with owned_database(server) as conn:
        load_shop(conn)
        before = schema_dump(server, conn.info.dbname)
        migrate_all(conn, ["customer", '"Order"', "region"], activate=False)
        assert_only_widened(before, schema_dump(server, conn.info.dbname))
        migrate_all(conn, ["customer", '"Order"', "region"])
        assert migrated(conn) == ['"Order"', "customer", "region"]


@pytest.mark.parametrize("tables, schemas, expected", [
    (None, None, ["fed", "other.far", "parted"]), (None, ["other"], ["other.far"]),
    (["bare"], ["other"], ["bare", "other.far"]), (["fed", "follower"], None, ["fed"]),
    ("{}", None, [])])
def test_which_keys_are_taken(conn, tables, schemas, expected):
    conn.execute("""
        CREATE TABLE fed (id serial PRIMARY KEY);
        CREATE TABLE follower (id serial PRIMARY KEY REFERENCES fed);
        CREATE TABLE bare (id int PRIMARY KEY);
        CREATE TABLE pair (a serial, b serial, PRIMARY KEY (a, b));
        CREATE TABLE setting (name varchar(9) PRIMARY KEY DEFAULT '');
        CREATE TABLE day (id date PRIMARY KEY DEFAULT current_date);
        CREATE TABLE parted (id serial, k int, PRIMARY KEY (id, k)) PARTITION BY LIST (k);
        CREATE TABLE part PARTITION OF parted DEFAULT;
        CREATE SCHEMA other; CREATE TABLE other.far (id serial PRIMARY KEY)""")
    migrate_all(conn, tables, schemas=schemas)
    assert migrated(conn) == expected
    assert column_type(conn, "follower", "id") == ("bigint" if "fed" in expected else "integer")


def test_renumber_gives_integer_keys_new_ids_too(conn):
    conn.execute(ITEMS)
    migrate_all(conn, time_from="made", renumber=True)
    assert conn.execute("SELECT link.id_old, a.id_old, snowflake_timestamp(a.id) = made "
                        "FROM link JOIN a ON a.id = link.a").fetchall() == [(1, 1, True)]


def test_keys_that_are_only_blocked_separately_migrate_together(conn):
    conn.execute(ITEMS + "; CREATE VIEW v AS SELECT CASE WHEN id = 1 THEN b ELSE c END FROM link")
    with fails("55000", "view public.v"), conn.transaction():
        migrate(conn, "b")
    migrate_all(conn, ["b", "c"])
    assert one(conn, "TABLE v") == one(conn, "SELECT id FROM b")


def test_skip_blocked_leaves_a_blocked_key_and_those_that_need_it(conn):
    conn.execute(ITEMS + """;
        CREATE VIEW v AS SELECT CASE WHEN id = 1 THEN b ELSE c END FROM link;
        CREATE TABLE split (b uuid REFERENCES b) PARTITION BY HASH (b)""")
    with fails("55000", "split.b: it is a partition key", "skip_blocked"), conn.transaction():
        migrate_all(conn, time_from="made")
    assert migrated(conn) == []
    rows = plan_all(conn, time_from="made", skip_blocked=True)
    assert [row.object for row in rows if row.code == "skipped"] == ["public.b.id", "public.c.id"]
    assert not [row for row in rows if row.severity == "blocker"]
    assert "public.b.id: it is left as it is" in migrate_all(conn, time_from="made",
                                                             skip_blocked=True)
    assert migrated(conn) == ["a", "link"]


def test_a_column_of_two_keys_is_widened_but_not_renumbered(conn):
    conn.execute("""CREATE TABLE a (id serial PRIMARY KEY); CREATE TABLE b (id serial PRIMARY KEY);
                    CREATE TABLE x (n int)""")
    also = ["x.n -> a", "x.n -> b"]
    assert [row.code for row in plan_all(conn, None, "blocker", also=also, renumber=True)] == [
        "shared_column"]
    migrate_all(conn, also=also)
    assert column_type(conn, "x", "n") == "bigint"


def test_the_plan_ends_with_totals(conn):
    conn.execute("CREATE TABLE t (id serial PRIMARY KEY); CREATE TABLE u (t_id int REFERENCES t);"
                 "INSERT INTO t SELECT FROM generate_series(1, 30000); ANALYZE t")
    totals = plan_all(conn)[-1]
    assert totals.code == "totals" and totals.detail.startswith("2 tables; disk: about ")
    disk, wal = (one(conn, "SELECT pg_size_bytes(%s)", [part.split("about ")[1].split(" more")[0]])
                 for part in totals.detail.split("; ")[1:3])
    start = one(conn, "SELECT pg_current_wal_insert_lsn()")
    migrate_all(conn)
    assert disk == pytest.approx(one(conn, "SELECT pg_total_relation_size('t')"), rel=0.25)
    assert wal == pytest.approx(
        float(one(conn, "SELECT pg_current_wal_insert_lsn() - %s", [start])), rel=0.5)


def test_too_small_a_lock_table_is_found_first_and_its_remedy_works(make_server):
    small = make_server({"max_locks_per_transaction": 10, "max_connections": 10,
                         "max_wal_senders": 0})
    name = small.create_database()
    with small.connect(name) as conn:
        for n in range(60):
            conn.execute(f"CREATE TABLE t{n} (id serial PRIMARY KEY, up int REFERENCES t0, x text)")
        with fails("55000", "raise max_locks_per_transaction to"):
            migrate_all(conn)
        conn.execute(plan_all(conn, None, "blocker")[0].sql)
    with small.restart().connect(name) as conn:
        migrate_all(conn)
        assert len(migrated(conn)) == 60


@pytest.mark.parametrize("tables, options", [
    (None, {"schemas": ["absent"]}), (None, {"also": ["link.a"]}),
    (["b", "c"], {"also": ["link.a -> a"]}), (None, {"also": ["link.a -> absent"]}),
    (None, {"time_from": "absent"}), (["a", None], {})])
def test_bad_options(conn, tables, options):
    conn.execute(ITEMS)
    for attempt in (plan_all, migrate_all):
        with fails("22023"), conn.transaction():
            attempt(conn, tables, **options)
    with fails("22023", "method"), conn.transaction():
        plan_all(conn, method="quick")


def test_the_survey_puts_the_fullest_key_first(conn):
    conn.execute("""
        CREATE TABLE half (id serial PRIMARY KEY); SELECT setval('half_id_seq', 1073741824);
        CREATE TABLE pinched (id bigint GENERATED ALWAYS AS IDENTITY (START 24575) PRIMARY KEY);
        CREATE TABLE narrow (x smallint REFERENCES pinched); INSERT INTO pinched DEFAULT VALUES;
        CREATE SEQUENCE short MAXVALUE 1000; SELECT setval('short', 900);
        CREATE TABLE capped (name text PRIMARY KEY, number bigint DEFAULT nextval('short'));
        CREATE TABLE imported (id smallserial PRIMARY KEY); INSERT INTO imported VALUES (8192);
        CREATE SEQUENCE down AS smallint INCREMENT -1; SELECT setval('down', -3277);
        CREATE TABLE falling (id int PRIMARY KEY DEFAULT nextval('down'));
        CREATE TABLE split (id int PRIMARY KEY) PARTITION BY HASH (id);
        CREATE TABLE random (id uuid PRIMARY KEY);
        CREATE TABLE done (id serial PRIMARY KEY); CALL snowflake_migrate('done')""")
    assert survey(conn, "key, key_type, source, round(used::numeric, 2)::float8, family_tables, "
                        "blocker_codes") == [
        ("capped", "number", "bigint", "sequence", 0.9, 1, []),
        ("pinched", "id", "bigint", "identity", 0.75, 2, []),
        ("half", "id", "integer", "sequence", 0.5, 1, []),
        ("imported", "id", "smallint", "sequence", 0.25, 1, []),
        ("falling", "id", "integer", "sequence", 0.1, 1, []),
        ("split", "id", "integer", "none", 0.0, 1, ["partition_key"]),
        ("capped", "name", "text", "text", None, 1, []),
        ("done", "id", "bigint", "snowflake", None, 1, []),
        ("random", "id", "uuid", "uuid", None, 1, [])]
    assert dict(survey(conn, "family_bytes"))["pinched"] == one(
        conn, "SELECT pg_total_relation_size('pinched') + pg_total_relation_size('narrow')")


def test_the_survey_needs_no_writes_and_no_worker_number_and_shows_only_ones_own(server):
    with owned_database(server) as conn, superuser(server, conn) as admin:
        conn.execute("CREATE TABLE t (id serial PRIMARY KEY); CREATE SCHEMA empty")
        admin.execute("LOAD 'snowflake'; SET snowflake.worker_id = -1;"
                      "SET default_transaction_read_only = on")
        assert survey(admin, "blockers") == [("t", 0)]
        assert survey(conn, "blockers", ["empty"]) == []
        with server.connect(conn.info.dbname, user=new_role(server)) as stranger:
            assert survey(stranger, "blockers") == []


def test_a_sequence_that_only_the_migrated_keys_shared_is_dropped(conn):
    conn.execute("CREATE SEQUENCE ours; CREATE SEQUENCE common;"
                 "CREATE TABLE stays (n int DEFAULT nextval('common'))")
    for n, sequence in enumerate(["ours", "ours", "common"]):
        conn.execute(f"CREATE TABLE t{n} (id int PRIMARY KEY DEFAULT nextval('{sequence}'))")
    migrate_all(conn)
    assert one(conn, "SELECT array_agg(sequencename::text) FROM pg_sequences "
                     "WHERE schemaname = 'public'") == ["common"]
