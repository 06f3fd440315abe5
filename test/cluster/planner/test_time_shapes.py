"""The plans of filters on functions of the time, and of queries that are hard to plan."""

import pytest
from time_plans import ROWS, SCHEMA, TIME, WINDOW, WINDOW_ROWS, Plan

from harness import one, refusal

DAY = ROWS // 4


@pytest.fixture(scope="module")
def session(server):
    with server.connect(server.create_database(), prepare_threshold=None) as conn:
        conn.execute(SCHEMA + "SET random_page_cost = 1; SET enable_seqscan = off")
        conn.execute("VACUUM events")
        yield conn


@pytest.fixture
def conn(session):
    with session.transaction(force_rollback=True):
        yield session


@pytest.mark.parametrize("condition, rows", [
    ("{t}::date = '2025-01-02'", DAY),
    ("date({t}) IN ('2025-01-02', '2025-01-04')", 2 * DAY),
    ("({t} AT TIME ZONE 'Europe/Berlin')::date BETWEEN '2025-01-02' AND '2025-01-03'", 2 * DAY),
    ("({t} AT TIME ZONE 'UTC' AT TIME ZONE 'Asia/Tokyo')::date = '2025-01-02'", DAY),
    ("{t}::timestamp < '2025-01-01 00:01'", 2),
    ("date_trunc('hour', {t}) = '2025-01-02 12:00Z'", WINDOW_ROWS),
    ("date_trunc('day', {t}, 'Asia/Kolkata') = '2025-01-01 18:30Z'", DAY),
    ("extract(year FROM {t} AT TIME ZONE 'America/Sao_Paulo') = 2024", 3 * WINDOW_ROWS),
    ("date_part('year', {t})::int > 2025", 0),
    ("extract(epoch FROM {t}) < 1735689660", 2),
    ("date_part('epoch', {t}) <= 1735689660", 3),
    ("{t} + interval '1 month 1 day' < '2025-02-02 00:01Z'", 2),
    ("now() - {t} < now() - '2025-01-04 23:59Z'", 1),
    ("current_date - {t}::date = current_date - '2025-01-02'", DAY),
    ("{t} <@ tstzrange('2025-01-02 12:00Z', '2025-01-02 13:00Z')", WINDOW_ROWS),
    ("daterange('2025-01-02', '2025-01-03') @> {t}::date", DAY),
    ("{t} = ANY ('{{2025-01-01 00:01Z, NULL, 2025-01-04 00:01Z}}')", 2),
    ("{t} = ANY (ARRAY(SELECT at FROM moments LIMIT 1))", 1),
])
@pytest.mark.parametrize("source", ["events", "daily"])
def test_only_matching_rows_are_read(conn, source, condition, rows):
    plan = Plan(conn, f"SELECT * FROM {source} WHERE {condition.format(t=TIME)}")
    assert plan.top["Actual Rows"] == plan.rows_read == rows, plan


@pytest.mark.parametrize("source", ["events", "daily"])
def test_the_estimate_counts_a_filter_once(conn, source):
    plan = Plan(conn, f"SELECT * FROM {source} WHERE date_trunc('day', {TIME}) = '2025-01-02Z'")
    assert plan.top["Plan Rows"] == pytest.approx(DAY, rel=0.1)


def test_a_prepared_filter_prunes_and_follows_the_sessions_zone(conn):
    conn.execute("SET plan_cache_mode = force_generic_plan;"
                 f"PREPARE day (date) AS SELECT * FROM daily WHERE {TIME}::date = $1")
    assert Plan(conn, "EXECUTE day ('2025-01-02')").tables_read == {"daily_p2025_01_02"}
    conn.execute("SET TimeZone = 'Asia/Tokyo'")
    plan = Plan(conn, "EXECUTE day ('2025-01-02')")
    assert plan.tables_read == {"daily_p2025_01_01", "daily_p2025_01_02"} and plan.rows_read == DAY


def test_exact_bounds_spare_the_rows_their_filter(conn):
    conn.execute("""SET track_functions = 'pl';
        CREATE FUNCTION day() RETURNS date LANGUAGE plpgsql STABLE AS
            $$ BEGIN RETURN '2025-01-02'; END $$""")
    assert one(conn, f"SELECT count(*) FROM events WHERE {TIME}::date = day()") == DAY
    assert 0 < one(conn, "SELECT pg_stat_get_xact_function_calls('day'::regproc)") < 20


def test_a_join_on_the_date_reads_that_day(conn):
    plan = Plan(conn, f"""SELECT * FROM (SELECT at::date FROM moments LIMIT 1) m (day)
                          JOIN events ON {TIME}::date = day""")
    assert plan.top["Actual Rows"] == plan.rows_read == DAY, plan


def test_an_index_on_the_date_stays_usable(conn):
    day = f"(({TIME} AT TIME ZONE 'UTC')::date)"
    conn.execute(f"CREATE INDEX own ON events ({day})")
    assert Plan(conn, f"SELECT * FROM events WHERE {day} = '2025-01-02'").indexes == {"own"}


@pytest.mark.parametrize("predicate", [WINDOW, f"{TIME} < '2025-01-02Z'"])
def test_a_partial_index_on_the_time_keeps_its_index_only_scan(conn, predicate):
    conn.execute(f"CREATE INDEX own ON events (owner) WHERE {predicate}")
    plan = Plan(conn, f"SELECT owner FROM events WHERE owner = 1 AND {predicate}")
    assert (plan.top["Node Type"], plan.indexes) == ("Index Only Scan", {"own"}), plan


def test_an_or_across_partitioned_tables_is_tested_once(conn):
    tables = range(6)
    plan = Plan(conn, "SELECT FROM daily t0 "
                + " ".join(f"LEFT JOIN daily t{n} ON t{n}.id = t0.id" for n in tables[1:])
                + " WHERE " + " OR ".join(f"snowflake_timestamp(t{n}.id) > now()" for n in tables))
    assert plan.text.count("now()") == len(tables)


@pytest.mark.parametrize("zone, most_conditions", [("Z'::timestamptz", 1), ("'::timestamp", 16)])
def test_many_filters_make_few_index_conditions(conn, zone, most_conditions):
    filters = [f"{TIME} > '2025-01-04 23:{n // 60}:{n % 60}{zone}" for n in range(1, 601)]
    plan = Plan(conn, "SELECT * FROM events WHERE " + " AND ".join(filters))
    assert plan.top["Actual Rows"] == 99 and plan.top["Index Cond"].count(">=") == most_conditions


def test_a_default_partition_is_merged_into_the_order_of_the_others(conn):
    conn.execute("""CREATE TABLE daily_rest PARTITION OF daily DEFAULT;
                    INSERT INTO daily (id) VALUES (1), (snowflake_nextval())""")
    query = f"SELECT id FROM daily ORDER BY {TIME} DESC"
    assert len(Plan(conn, query + " LIMIT 3").tables_read) == 2
    ids = conn.execute(query).fetchall()
    assert ids == sorted(ids, reverse=True) and len(ids) == ROWS + 2


@pytest.mark.parametrize("arguments", [
    "'~', now()", "'=', 5", "'=', now(), 'no such'::text", "'=', now(), 7", "'<@', now()",
    "'=', now(), 'timestamptz +'::text", "'=', now(), 'timestamptz +'::text, 7",
    "'=', 5.0, 'numeric::float'::text",
])
def test_the_planners_functions_refuse_other_arguments(conn, arguments):
    assert refusal(conn, f"SELECT _snowflake.first_id('default', {arguments})").sqlstate == "22023"


def test_parallel_workers_share_the_check_of_the_bounds(conn):
    conn.execute("""SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0;
                    SET min_parallel_table_scan_size = 0; SET min_parallel_index_scan_size = 0""")
    query = f"SELECT count(body) FROM united WHERE {TIME}::date >= '2025-01-03'"
    assert "Gather" in Plan(conn, query).text and one(conn, query) == ROWS


def test_a_catalog_at_the_first_release_gives_the_same_rows(server):
    with server.connect(server.create_database(extension=False)) as old:
        old.execute("CREATE EXTENSION snowflake VERSION '0.1.0'")
        old.execute(SCHEMA)
        old.execute("CREATE FUNCTION _snowflake_recheck(boolean) RETURNS boolean RETURN false")
        relative = WINDOW.replace("Z'", "'::timestamp")
        for condition in WINDOW, relative:
            assert one(old, f"SELECT count(*) FROM united WHERE {condition}") == 2 * WINDOW_ROWS
        for condition in f"{TIME}::date < '2025-01-02'", f"({TIME}, owner) < ('2025-01-02Z', 0)":
            assert one(old, f"SELECT count(*) FROM events WHERE {condition}") == DAY
