"""In the portable edition, a call with no layout fails where some column would read differently."""

import psycopg
import pytest

from harness import one, portable, refusal
from harness.portable import OWNER

OTHER = "'epoch=2024-01-01'"
EVENT = f"""CREATE TABLE event (id bigint PRIMARY KEY DEFAULT snowflake_nextval({OTHER}));
            INSERT INTO event SELECT FROM generate_series(1, 5)"""
CALLS = {"timestamp": "1", "min_id": "now()", "max_id": "now()", "worker": "1", "sequence": "1",
         "parts": "1", "json": "1", "compose": "now(), 0, 0"}
TIMES = {"timestamp", "min_id", "max_id", "parts", "json", "compose"}
PURGE = "DELETE FROM event WHERE snowflake_timestamp(id) < now() - interval '90 days'"
DEFAULTS = {
    "literal": "CREATE TABLE s.t (id bigint DEFAULT snowflake_nextval({0}, 3))",
    "function": """CREATE FUNCTION s.ids() RETURNS snowflake_layout IMMUTABLE
                       RETURN {0}::snowflake_layout;
                   CREATE TABLE s.t (id bigint DEFAULT snowflake_nextval(s.ids()))""",
    "quoted bodies": """
        CREATE FUNCTION s."Ids"() RETURNS snowflake_layout IMMUTABLE LANGUAGE plpgsql
            AS $$ BEGIN RETURN {0}; END $$;
        CREATE FUNCTION s.next() RETURNS bigint LANGUAGE sql
            AS $$ SELECT snowflake_nextval(s."Ids"()) $$;
        CREATE TABLE s.t (id bigint DEFAULT s.next())""",
    "wrapper": """CREATE FUNCTION s.next() RETURNS bigint RETURN snowflake_nextval({0});
                  CREATE TABLE s.t (id bigint DEFAULT s.next())""",
    "domain": """CREATE DOMAIN s.key AS bigint DEFAULT snowflake_nextval({0});
                 CREATE DOMAIN s.narrower AS s.key; CREATE TABLE s.t (id s.narrower)"""}


@pytest.fixture
def conn(server):
    with server.connect(portable.database(server), OWNER) as connection:
        yield connection


def refused_calls(conn):
    refused = set()
    for name, arguments in CALLS.items():
        conn.execute(f"SELECT snowflake_{name}({arguments}, 'default')")
        try:
            conn.execute(f"SELECT snowflake_{name}({arguments})")
        except psycopg.Error as error:
            assert error.sqlstate == "22023" and "'default'" in error.diag.message_hint
            refused.add(name)
    return refused


@pytest.mark.parametrize("layout, refused", [
    ("'default'", set()), ("'epoch=1288834974657'", set()), (OTHER, TIMES),
    ("'twitter'", {"worker", "parts", "json", "compose"}), ("'js53'", set(CALLS))])
def test_only_what_would_read_differently_fails(conn, layout, refused):
    conn.execute(f"CREATE TABLE t (id bigint DEFAULT snowflake_nextval({layout}))")
    assert refused_calls(conn) == refused
    conn.execute("DROP TABLE t")
    assert refused_calls(conn) == set()


@pytest.mark.parametrize("form", DEFAULTS)
def test_any_role_is_stopped_by_any_form_of_default(server, conn, form):
    with server.connect(conn.info.dbname) as reader:
        reader.execute("SET ROLE pg_monitor")
        for layout, refused in [("'default'", set()), (OTHER, TIMES)]:
            conn.execute("DROP SCHEMA IF EXISTS s CASCADE; CREATE SCHEMA s;"
                         + DEFAULTS[form].format(layout))
            assert refused_calls(reader) == refused


def test_other_strings_in_a_wrapper_are_no_layouts(conn):
    conn.execute("""CREATE FUNCTION next() RETURNS bigint LANGUAGE plpgsql AS $$ BEGIN
                        RAISE DEBUG 'time=%', 'epoch=' || now(); RETURN snowflake_nextval();
                    END $$;
                    CREATE TABLE t (id bigint DEFAULT next())""")
    assert refused_calls(conn) == set()


def test_plans_from_before_the_column_fail_too(server, conn):
    conn.execute("""
        CREATE FUNCTION cutoff() RETURNS bigint LANGUAGE plpgsql
            AS $$ BEGIN RETURN snowflake_min_id(now() - interval '90 days'); END $$;
        PREPARE bound AS SELECT snowflake_max_id('2026-01-01')""")
    statements = ["SELECT cutoff()", "EXECUTE bound"]
    for statement in statements:
        conn.execute(statement)
    server.psql(EVENT, conn.info.dbname, OWNER)
    assert [refusal(conn, statement).sqlstate for statement in statements] == ["22023"] * 2


def test_the_default_generator_goes_on_but_not_into_the_other_column(conn):
    conn.execute(f"{EVENT}; CREATE TABLE orders (id bigint DEFAULT snowflake_nextval())")
    conn.execute("INSERT INTO orders VALUES (DEFAULT), (snowflake_nextval())")
    conn.execute("ALTER TABLE event ADD ticket bigint DEFAULT snowflake_nextval()")
    conn.execute("INSERT INTO event DEFAULT VALUES")
    assert refusal(conn, "INSERT INTO event VALUES (snowflake_nextval())").sqlstate == "22023"


def test_new_definitions_fail(conn):
    made = "made timestamptz GENERATED ALWAYS AS (snowflake_timestamp(id)) STORED"
    first = f"CREATE TABLE t (id bigint DEFAULT snowflake_nextval({OTHER}), {made})"
    assert refusal(conn, first).sqlstate == "22023"
    conn.execute(f"""{EVENT}; CREATE TABLE note (event_id bigint REFERENCES event);
        CREATE VIEW notes AS TABLE note;
        CREATE VIEW dated AS SELECT snowflake_timestamp(event_id) FROM notes;
        CREATE VIEW cutoff AS SELECT snowflake_min_id(now())""")
    for statement in [f"ALTER TABLE event ADD {made}", "TABLE dated", "TABLE cutoff",
                      "CREATE INDEX ON event (snowflake_timestamp(id))"]:
        assert refusal(conn, statement).sqlstate == "22023"
    conn.execute("SET check_function_bodies = off")
    assert refusal(conn, PURGE).sqlstate == "22023"


def test_a_stored_definition_excuses_no_statement_beside_it(conn):
    conn.execute("""CREATE TABLE orders (id bigint DEFAULT snowflake_nextval(),
                        made timestamptz GENERATED ALWAYS AS (snowflake_timestamp(id)) STORED)""")
    conn.execute(f"""{EVENT}; PREPARE purge AS {PURGE};
        CREATE FUNCTION in_sql() RETURNS void LANGUAGE sql AS $$ {PURGE} $$""")
    for statement in [PURGE, "EXECUTE purge", f"DO $$ BEGIN {PURGE}; END $$", "SELECT in_sql()",
                      "SELECT snowflake_min_id(now())"]:
        with conn.transaction(force_rollback=True):
            conn.execute("""INSERT INTO orders SELECT  -- snowflake_timestamp(id)
                            WHERE 'snowflake_timestamp(1)' <> ''""")
            assert refusal(conn, statement).sqlstate == "22023", statement
    assert one(conn, "SELECT count(*) FROM event") == 5


def test_parallel_workers_and_a_read_only_transaction_plan_calls_too(conn):
    conn.execute("""CREATE TABLE orders (id bigint DEFAULT snowflake_nextval())
                        WITH (parallel_workers = 2);
        INSERT INTO orders SELECT FROM generate_series(1, 1000);
        CREATE INDEX ON orders (snowflake_timestamp(id));
        CREATE TABLE later (id bigint DEFAULT snowflake_nextval('js53'))""")
    with conn.transaction():
        conn.execute("SET TRANSACTION READ ONLY; EXPLAIN SELECT snowflake_nextval('js53')")
    conn.execute("REINDEX TABLE orders; SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0")
    assert one(conn, "SELECT count(*) FROM orders WHERE id < snowflake_max_id("
                     "clock_timestamp(), 'default')") == 1000


def test_a_multi_row_insert_is_not_read_for_each_row(server, conn):
    conn.execute("CREATE TABLE orders (id bigint DEFAULT snowflake_nextval())")
    with server.connect(conn.info.dbname) as admin, admin.transaction():
        admin.execute("SET track_functions = 'pl'")
        for value in ["(DEFAULT)", "(snowflake_nextval())", "(snowflake_min_id(now()))"]:
            admin.execute("INSERT INTO orders VALUES " + ", ".join([value] * 200))
        assert 0 < one(admin, """SELECT calls FROM pg_stat_xact_user_functions
                                 WHERE funcname = 'planned_statement'""") < 50


def test_a_long_statement_is_not_searched_and_still_needs_its_layout(conn):
    conn.execute(EVENT)
    read = "SELECT _snowflake.planned_statement('select', 100) -- "
    assert one(conn, read) != "" and one(conn, read + "x" * 100) == ""
    assert refusal(conn, f"{PURGE} -- {'x' * 100_000}").sqlstate == "22023"
