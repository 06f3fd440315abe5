"""The current file of the portable edition, run where a release's was."""

import subprocess

import pytest

from harness import one, portable, refusal, released_source
from harness.portable import OWNER, schema

APPLICATION = """
SELECT snowflake_set_worker(9);
CREATE TABLE orders (id bigint PRIMARY KEY DEFAULT snowflake_nextval()) PARTITION BY RANGE (id);
SELECT snowflake_create_partitions('orders', '1 year', now() - interval '1 day', now() + '1 day');
CREATE INDEX ON orders (snowflake_timestamp(id));
CREATE VIEW parts AS SELECT id, p.* FROM orders, snowflake_parts(id) p;
INSERT INTO orders SELECT FROM generate_series(1, 100);
REVOKE EXECUTE ON FUNCTION snowflake_lastval FROM PUBLIC;
GRANT EXECUTE ON FUNCTION snowflake_lastval TO pg_monitor"""
INSERT = "INSERT INTO orders DEFAULT VALUES RETURNING id"


@pytest.fixture(scope="module")
def released_script():
    return subprocess.check_output([released_source("0.2.0") / "scripts/portable"], text=True)


def database(server, script):
    name = portable.empty_database(server)
    with server.connect(name, OWNER) as conn:
        conn.execute(script)
        conn.execute(APPLICATION)
    return name


def test_an_update_keeps_everything_and_equals_a_first_run(server, released_script):
    name, fresh = database(server, released_script), database(server, portable.script())
    assert schema(server, name) != schema(server, fresh)
    with server.connect(name, OWNER) as conn, server.connect(name, OWNER) as app:
        last = one(app, INSERT)
        parts = conn.execute("TABLE parts ORDER BY id").fetchall()
        conn.execute(portable.script())
        app.execute("SET enable_seqscan = off")
        assert "Index Cond" in str(app.execute(
            "EXPLAIN SELECT FROM orders WHERE snowflake_timestamp(id) > now()").fetchall())
        assert conn.execute("TABLE parts ORDER BY id").fetchall() == parts
        assert last < one(app, INSERT) == one(app, "SELECT lastval()") < one(conn, INSERT)
        assert one(conn, "SELECT array_agg(DISTINCT worker) FROM parts") == [9]
    assert schema(server, name) == schema(server, fresh)
    assert any(line.endswith("snowflake_lastval() TO pg_monitor;") for line in schema(server, name))


def test_a_connection_that_was_open_goes_on_using_its_indexes(server, released_script):
    with server.connect(portable.empty_database(server), OWNER) as conn, \
            server.connect(conn.info.dbname) as app:
        conn.execute(released_script)
        layouts = [f"'{name}'" for name in one(conn, "SELECT _snowflake.preset_names()")]
        layouts += ["'epoch=1960-01-01 time=41 worker=10 sequence=12'", "layout"]
        expressions = [
            call.format(f"id, {layout}") for layout in layouts
            for call in ["snowflake_timestamp({})", "snowflake_json({})", "snowflake_sequence({})",
                         "(snowflake_parts({})).ts"]]
        expressions += ["snowflake_timestamp(id)", "snowflake_worker(id)", "snowflake_min_id(at)",
                        "snowflake_max_id(at)", "snowflake_compose(at, 1, 1)"]
        app.execute("CREATE TABLE t (id bigint, at timestamptz, layout snowflake_layout)")
        for expression in expressions:
            app.execute(f"CREATE INDEX ON t (({expression}))")
        app.execute("SET enable_seqscan = off")

        def indexed():
            return [e for e in expressions if "Index Cond" in str(
                app.execute(f"EXPLAIN SELECT FROM t WHERE {e} IS NULL").fetchall())]

        assert indexed() == expressions
        conn.execute(portable.script())
        assert indexed() == expressions


def test_an_administrators_update_equals_the_owners(server, released_script):
    name, fresh = database(server, released_script), database(server, portable.script())
    with server.connect(name) as admin, admin.transaction():
        admin.execute(portable.script())
        assert one(admin, "SELECT ready AND current_user = session_user FROM snowflake_status")
    assert schema(server, name) == schema(server, fresh)


def test_an_update_remembers_the_last_id_when_the_clock_goes_back(make_server, released_script):
    server = make_server(clock=0)
    name = database(server, released_script)
    server.set_clock(-600)
    with server.connect(name, OWNER) as conn:
        conn.execute(portable.script())
        assert refusal(conn, INSERT).sqlstate == "55S01"


STORED = """
SELECT snowflake_set_worker(9);
CREATE FUNCTION made(id bigint) RETURNS timestamptz IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql
    AS 'BEGIN RETURN public.snowflake_timestamp(id); END';
CREATE TABLE event (id bigint PRIMARY KEY DEFAULT snowflake_nextval('js53'));
CREATE TABLE indexed (id bigint DEFAULT snowflake_nextval());
CREATE INDEX by_time ON indexed (snowflake_timestamp(id)) WHERE id > snowflake_min_id('2020-01-01');
CREATE TABLE wrapped (id bigint DEFAULT snowflake_nextval());
CREATE INDEX ON wrapped (made(id));
CREATE TABLE computed (id bigint DEFAULT snowflake_nextval(),
    worker int GENERATED ALWAYS AS (snowflake_worker(id)) STORED);
CREATE TABLE checked (id bigint DEFAULT snowflake_nextval() CHECK (snowflake_sequence(id) >= 0));
CREATE TABLE split (id bigint DEFAULT snowflake_nextval())
    PARTITION BY RANGE (snowflake_timestamp(id));
CREATE TABLE split_all PARTITION OF split FOR VALUES FROM ('2020-01-01') TO (MAXVALUE);
CREATE TABLE viewed (id bigint DEFAULT snowflake_nextval());
CREATE VIEW dated AS SELECT snowflake_timestamp(id) FROM viewed;
CREATE MATERIALIZED VIEW kept AS TABLE dated"""


def use_stored_definitions(server, name):
    for table in ["indexed", "wrapped", "computed", "checked", "split", "split_all", "viewed"]:
        for statement in ["INSERT INTO {} DEFAULT VALUES", "UPDATE {} SET id = id + 1", "TABLE {}",
                          "VACUUM ANALYZE {}", "REINDEX TABLE CONCURRENTLY {}", "VACUUM FULL {}",
                          "CREATE TEMP TABLE twin (LIKE {} INCLUDING ALL)"]:
            with server.connect(name, OWNER) as conn:  # with nothing cached
                conn.execute(statement.format(table))
    with server.connect(name, OWNER) as conn:
        conn.execute("ALTER TABLE indexed ALTER id TYPE bigint USING id + 0")
        conn.execute("CREATE TABLE rest PARTITION OF split DEFAULT; DROP TABLE rest")
        conn.execute("REFRESH MATERIALIZED VIEW kept; SET enable_seqscan = off")
        assert one(conn, "TABLE dated").year > 2020
        assert "Index Cond" in str(conn.execute("""
            EXPLAIN SELECT FROM indexed WHERE snowflake_timestamp(id, 'default') > now()
                AND id > snowflake_min_id('2020-01-01', 'default')""").fetchall())
        assert refusal(conn, "SELECT snowflake_timestamp(id) FROM event").sqlstate == "22023"


def test_definitions_with_no_layout_go_on_beside_another_layout(server, released_script):
    name, restored = portable.empty_database(server), portable.empty_database(server)
    with server.connect(name, OWNER) as conn:
        conn.execute(released_script)
        conn.execute(STORED)
        conn.execute(portable.script())
    use_stored_definitions(server, name)
    server.psql(server.run("pg_dump", name).stdout, restored)
    server.psql("SELECT snowflake_set_worker(8)", restored, OWNER)
    use_stored_definitions(server, restored)


def test_an_update_finds_the_keys_that_a_released_script_widened(server, released_script):
    with server.connect(database(server, released_script), OWNER) as conn:
        conn.execute("""
            CREATE TABLE visit (id bigint PRIMARY KEY DEFAULT snowflake_nextval(),
                made timestamptz GENERATED ALWAYS AS (snowflake_timestamp(id)) STORED);
            CREATE INDEX ON visit (snowflake_timestamp(id));
            INSERT INTO visit VALUES (17), (1e17), (DEFAULT)""")
        notices = []
        conn.add_notice_handler(lambda n: notices.append((n.message_primary, n.message_detail)))
        conn.execute(portable.script())
        assert notices == [("recorded the old keys in column id of public.visit", None)]
        conn.execute("SET enable_seqscan = off")
        undated = "SELECT count(*) - count(made) FROM visit WHERE snowflake_timestamp(id) IS NULL"
        assert one(conn, undated) == 1
        assert one(conn, "SELECT last_key FROM _snowflake.old_keys('orders', 'id')") is None
        first_id = one(conn, "SELECT max(id) FROM visit")
        assert one(conn, f"SELECT snowflake_record_old_keys('visit', 'id', {first_id})") == 10**17
        assert one(conn, undated) == 2


def test_it_installs_over_what_a_reset_left_of_a_release(server, released_script):
    name = database(server, released_script)
    server.psql(f"DROP SCHEMA public CASCADE; CREATE SCHEMA public AUTHORIZATION {OWNER}", name)
    with server.connect(name, OWNER) as conn:
        conn.execute(portable.script())
        assert one(conn, "SELECT snowflake_worker(snowflake_nextval())") == 9


def test_an_update_closes_what_default_privileges_opened(server, released_script):
    defaults = "ALTER DEFAULT PRIVILEGES {} ALL ON {} {}"
    roles = ["pg_monitor", "pg_signal_backend", "pg_read_server_files"]
    since, until, named = roles
    with server.connect(portable.empty_database(server), OWNER) as conn:
        for kind in ["FUNCTIONS", "SEQUENCES"]:
            conn.execute(defaults.format("GRANT", kind, f"TO {since}, {until}"))
        conn.execute(released_script)
        for kind in ["FUNCTIONS", "SEQUENCES"]:
            conn.execute(defaults.format("REVOKE", kind, f"FROM {until}"))
        conn.execute(defaults.format("GRANT", "FUNCTIONS", f"TO {named}"))
        conn.execute(f"""
            REVOKE ALL ON FUNCTION snowflake_drop_partitions FROM {since};
            GRANT EXECUTE ON FUNCTION snowflake_nextval(snowflake_layout, int) TO {named};
            GRANT UPDATE ON SEQUENCE _snowflake.counter TO {named}""")
        conn.execute(portable.script())
        assert conn.execute("""
            SELECT has_function_privilege(r, 'snowflake_nextval(snowflake_layout, int)', 'EXECUTE'),
                has_sequence_privilege(r, '_snowflake.counter', 'UPDATE')
            FROM unnest(%s::text[]) r""", [roles]).fetchall() == [
                (False, False), (False, False), (True, True)]


def test_an_update_does_not_wait_for_a_reader_of_the_status(server, released_script):
    name = database(server, released_script)
    with server.connect(name, OWNER) as conn, server.connect(name, autocommit=False) as reader:
        reader.execute("SELECT FROM snowflake_status LIMIT 0")
        conn.execute("SET lock_timeout = '1s'")
        conn.execute(portable.script())
