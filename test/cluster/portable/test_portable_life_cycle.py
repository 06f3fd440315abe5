"""The portable edition through resets, restores, schema diffs and replication."""

import pytest

from harness import one, portable, refusal, wait_until
from harness.portable import OWNER

ORDERS = "CREATE TABLE orders (id bigint PRIMARY KEY DEFAULT snowflake_nextval())"
INSERT = "INSERT INTO orders DEFAULT VALUES RETURNING id"
WORKER = "SELECT snowflake_worker(snowflake_nextval(), 'default')"
WIDENED = """
    CREATE TABLE visit (id bigint PRIMARY KEY DEFAULT snowflake_nextval());
    INSERT INTO visit VALUES (7); SELECT snowflake_record_old_keys('visit', 'id')"""
IS_OLD = "SELECT snowflake_timestamp(7, 'default') IS NULL"
IN_PUBLIC = {
    "TABLE": "SELECT oid::regclass FROM pg_class WHERE relkind = 'r' AND relnamespace = 2200",
    "VIEW": "SELECT oid::regclass FROM pg_class WHERE relkind = 'v' AND relnamespace = 2200",
    "FUNCTION": "SELECT oid::regprocedure FROM pg_proc WHERE pronamespace = 2200",
    "TYPE": "SELECT oid::regtype FROM pg_type WHERE typtype = 'd' AND typnamespace = 2200"}


@pytest.fixture
def conn(server):
    with server.connect(portable.database(server, worker=9), OWNER) as connection:
        yield connection


@pytest.mark.parametrize("kinds", ["SCHEMA", "TABLE", "TABLE VIEW FUNCTION", "TABLE TYPE"])
def test_it_installs_again_after_a_reset(server, conn, kinds):
    with server.connect(conn.info.dbname) as admin:
        admin.execute(f"ALTER SCHEMA public OWNER TO {OWNER}")
    js53 = "CREATE TABLE event AS SELECT 1; ALTER TABLE event ADD id bigint DEFAULT " \
           "snowflake_nextval('js53'); INSERT INTO event DEFAULT VALUES"
    conn.execute(f"{ORDERS}; {WIDENED}; {js53}")
    last = one(conn, INSERT)
    if kinds == "SCHEMA":
        conn.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    for kind in IN_PUBLIC.keys() & kinds.split():
        for name, in conn.execute(IN_PUBLIC[kind]).fetchall():
            conn.execute(f"DROP {kind} IF EXISTS {name} CASCADE")
    conn.execute(portable.script())
    conn.execute(ORDERS)
    assert last < one(conn, INSERT) == one(conn, "SELECT lastval()")
    assert one(conn, "SELECT worker_id FROM snowflake_status") == 9 and not one(conn, IS_OLD)
    assert one(conn, "SELECT 'default'::snowflake_layout = 'tick=1'::snowflake_layout")
    conn.execute("PREPARE bound AS SELECT snowflake_max_id('2026-01-01'); EXECUTE bound")
    conn.execute(js53)
    assert refusal(conn, "EXECUTE bound").sqlstate == "22023"


READS = """
    SELECT snowflake_timestamp(id), snowflake_timestamp(id, layout), snowflake_timestamp(7, layout),
        snowflake_worker(id), snowflake_parts(id)::text, snowflake_json(id),
        snowflake_timestamp(1 << 30, 'epoch=2200-01-01'), snowflake_layout_info(layout)::text,
        snowflake_min_id(at), snowflake_max_id(at, layout), snowflake_compose(at, 1, 2),
        snowflake_decode(snowflake_encode(id, 'base62'), 'base62')
    FROM (SELECT 1e18::bigint, 'default'::snowflake_layout, timestamptz '2026-01-01Z' OFFSET 0)
        t (id, layout, at)"""


@pytest.mark.parametrize("part", ["--no-comments", "--schema-only"])
def test_a_restore_without_privileges_serves_the_application(server, conn, part):
    conn.execute(f"{WIDENED}; {ORDERS} PARTITION BY RANGE (id)")
    dump = server.run("pg_dump", "--no-owner", "--no-acl", part, conn.info.dbname).stdout
    name = portable.empty_database(server)
    server.psql(dump, name, OWNER)
    with server.connect(name, OWNER) as owner, server.connect(name) as app:
        app.execute("""ALTER TABLE orders OWNER TO pg_monitor;
                       GRANT CREATE ON SCHEMA public TO pg_monitor; SET ROLE pg_monitor""")
        assert app.execute(READS).fetchone() == conn.execute(READS).fetchone()
        assert refusal(app, "SELECT snowflake_worker(-1)").sqlstate == "22003"
        assert refusal(app, INSERT).sqlstate == "55000"
        assert not one(owner, "SELECT ready FROM snowflake_status")
        owner.execute("SELECT snowflake_set_worker(2)")
        app.execute("SELECT snowflake_create_partitions('orders', '1 year', now(), now() + '1 d')")
        assert one(app, INSERT) == one(app, "SELECT lastval()")
        assert one(app, "SELECT ready FROM snowflake_status") and one(app, WORKER) == 2
        assert app.execute(READS).fetchone() == conn.execute(READS).fetchone()


def test_the_number_and_the_announced_layouts_are_not_in_the_schema(server):
    names = [portable.database(server, worker) for worker in (1, 2, None)]
    for name in names:
        server.psql("CREATE TABLE event (id bigint DEFAULT snowflake_nextval('js53'))", name, OWNER)
    server.psql("INSERT INTO event DEFAULT VALUES; SELECT snowflake_set_worker(3)", names[0], OWNER)
    first, *others = [portable.schema(server, name) for name in names]
    assert others == [first, first]


def test_another_databases_functions_neither_give_nor_take_old_keys(server, conn):
    functions = """SELECT string_agg(pg_get_functiondef(oid), ';') FROM pg_proc
                   WHERE pronamespace = '_snowflake'::regnamespace"""
    conn.execute(WIDENED)
    conn.execute("BEGIN; SELECT snowflake_set_worker(2); ROLLBACK")
    with server.connect(portable.database(server), OWNER) as other:
        ours, theirs = one(conn, functions), one(other, functions)
        conn.execute(theirs)
        other.execute(ours)
        assert [one(c, IS_OLD) for c in (conn, other)] == [True, False]
        assert [one(c, WORKER) for c in (conn, other)] == [9, 1]
        other.execute(portable.script())
        assert one(other, "SELECT _snowflake.dumped_old_keys()") is None
    conn.execute("""ALTER TABLE visit ADD made timestamptz
                        GENERATED ALWAYS AS (snowflake_timestamp(id)) STORED""")
    with server.connect(portable.empty_database(server), OWNER) as restored:
        server.psql(server.run("pg_dump", conn.info.dbname).stdout, restored.info.dbname)
        restored.execute("SELECT snowflake_set_worker(3)")
        assert one(restored, IS_OLD) and one(restored, "SELECT made FROM visit") is None


@pytest.mark.parametrize("first", ["BEGIN", "SET session_replication_role = replica"])
def test_old_keys_that_arrive_as_data_have_no_time(server, conn, first):
    source = portable.database(server, 2)
    server.psql(WIDENED, source, OWNER)
    conn.execute("""CREATE TABLE visit (id bigint DEFAULT snowflake_nextval(),
                        made timestamptz GENERATED ALWAYS AS (snowflake_timestamp(id)) STORED)""")
    assert not one(conn, IS_OLD)
    dump = server.run("pg_dump", "--data-only", source).stdout
    server.psql(f"{first};\n{dump}\nCOMMIT", conn.info.dbname)
    assert one(conn, IS_OLD) and one(conn, "SELECT made FROM visit") is None
    assert one(conn, WORKER) == 9


def test_scripts_over_all_relations_leave_the_number(server, conn):
    server.psql(server.run("pg_dump", "--data-only", portable.database(server, 2)).stdout,
                conn.info.dbname, OWNER)
    for kind, command in [("r", "TRUNCATE"), ("m", "REFRESH MATERIALIZED VIEW"),
                          ("m", "REFRESH MATERIALIZED VIEW CONCURRENTLY"), ("m", "VACUUM FULL")]:
        for name, in conn.execute("""SELECT oid::regclass FROM pg_class
                                     WHERE relkind::text = %s AND oid >= 16384""", [kind]):
            conn.execute(f"{command} {name}")
        assert server.value(WORKER, dbname=conn.info.dbname) == 9


def test_a_plan_made_under_an_old_snapshot_does_not_keep_the_old_number(server, conn):
    with server.connect(conn.info.dbname) as app:
        with app.transaction():
            app.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
            conn.execute(f"SELECT snowflake_set_worker(2); {WIDENED}")
            assert one(app, WORKER) in (9, 2) and one(app, IS_OLD)
        assert [one(app, WORKER), one(app, WORKER)] == [2, 2]
        with app.transaction():
            app.execute("SET track_functions = 'pl'")
            reads = """SELECT coalesce(sum(calls), 0) FROM pg_stat_xact_user_functions
                       WHERE funcname = 'read_state'"""
            app.execute("SELECT snowflake_nextvals(1000)")
            assert one(app, reads) < 10
    with conn.transaction(force_rollback=True):
        conn.execute("SELECT snowflake_set_worker(3), snowflake_nextval()")
        assert one(conn, WORKER) == 3
    assert one(conn, WORKER) == server.value(WORKER, dbname=conn.info.dbname) == 2


def test_a_lock_timeout_during_a_refresh_does_not_cost_a_connection_its_number(server, conn):
    with server.connect(conn.info.dbname, options="-c lock_timeout=10ms") as app:
        with conn.transaction():
            conn.execute("REFRESH MATERIALIZED VIEW _snowflake.own_state")
            first = refusal(app, WORKER)
        assert (one(app, WORKER), first.sqlstate) == (9, "55P03")


def test_only_set_worker_makes_a_refresh_store_a_number(server, conn):
    conn.execute("SET snowflake_portable.new_worker = 7")
    conn.execute("REFRESH MATERIALIZED VIEW _snowflake.own_state")
    assert server.value(WORKER, dbname=conn.info.dbname) == 9


def test_an_owner_that_may_make_no_temporary_table_changes_the_number(conn):
    conn.execute(f"REVOKE TEMP ON DATABASE {conn.info.dbname} FROM PUBLIC, {OWNER}")
    conn.execute("SELECT snowflake_set_worker(2)")
    assert one(conn, WORKER) == 2


def test_a_logical_replica_keeps_its_own_number(make_server):
    server = make_server(settings={"wal_level": "logical"})
    with server.connect(portable.database(server, 1)) as source, server.connect(
            portable.database(server, 2)) as replica:
        for each in (source, replica):
            each.execute(f"{ORDERS}; {WIDENED.split(';')[0]}")
        source.execute("INSERT INTO visit VALUES (7)")
        source.execute("CREATE PUBLICATION everything FOR ALL TABLES")
        source.execute("SELECT pg_create_logical_replication_slot('copy', 'pgoutput')")
        replica.execute(f"""CREATE SUBSCRIPTION copy CONNECTION $${source.info.dsn}$$
                            PUBLICATION everything WITH (create_slot = false)""")
        source.execute("SELECT snowflake_set_worker(3), snowflake_record_old_keys('visit', 'id')")
        id = one(source, INSERT)
        wait_until(lambda: one(replica, "SELECT max(id) FROM orders") == id and one(
            replica, "SELECT every(srsubstate IN ('s', 'r')) FROM pg_subscription_rel"))
        assert [one(source, WORKER), one(replica, WORKER)] == [3, 2]
        wait_until(lambda: one(replica, IS_OLD))
