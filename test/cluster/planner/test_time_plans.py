"""The plans that filters and sorts on snowflake_timestamp() get."""

import psycopg
import pytest
from time_plans import NO_KEY, ROWS, SCHEMA, TIME, WINDOW, WINDOW_ROWS, Plan

from harness import one


@pytest.fixture(scope="module")
def database(server):
    name = server.create_database()
    with server.connect(name) as conn:
        conn.execute(SCHEMA)
        conn.execute("""CREATE ROLE time_reader LOGIN;
                        GRANT SELECT ON ALL TABLES IN SCHEMA public TO time_reader""")
    return name


@pytest.fixture
def conn(server, database):
    """A connection that has not loaded the library, and whose changes are undone."""
    with server.connect(database, autocommit=False, prepare_threshold=None) as fresh:
        yield fresh
        fresh.rollback()


@pytest.mark.parametrize("condition, rows", [
    (WINDOW, WINDOW_ROWS),
    (f"{TIME} < '2025-01-01 00:01Z'", 2),
    (f"{TIME} <= '2025-01-01 00:01Z'", 3),
    (f"{TIME} = '2025-01-01 00:01Z'", 1),
    (f"{TIME} = '2025-01-01 00:01:00.0001Z'", 0),
    (f"'2025-01-04 23:59Z' < {TIME}", 1),
    (f"'2025-01-04 23:59Z' <= {TIME}", 2),
    (f"NOT {TIME} > '2025-01-01 00:01Z'", 3),
    (f"{TIME} BETWEEN date '2025-01-02' AND timestamp '2025-01-02 00:01'", 3),
    (f"{TIME} > now() + interval '1000 years'", 0),
    (f"{TIME} = (SELECT max(at) FROM moments)", 1),
    (f"{TIME} < '2025-01-01 00:01Z' OR {TIME} >= '2025-01-04 23:59Z' OR {TIME} > 'infinity'", 4),
    ("snowflake_timestamp(id, 'twitter') < '2025-01-01 00:01Z'", 2),
    ("snowflake_timestamp(layout => 'twitter', id => id) < '2025-01-01 00:01Z'", 2),
])
@pytest.mark.parametrize("source, copies", [("events", 1), ("united", 2)])
def test_a_connections_first_query_reads_only_matching_rows(conn, source, copies, condition, rows):
    plan = Plan(conn, f"SELECT * FROM {source} WHERE {condition}")
    assert plan.top["Actual Rows"] == plan.rows_read == rows * copies, plan
    assert "snowflake_timestamp" not in plan.text


@pytest.mark.parametrize("query, rows", [
    ("SELECT * FROM simple WHERE created_at < '2025-01-01 00:01Z'", 2),
    ("SELECT * FROM united_dated WHERE created_at < '2025-01-01 00:01Z'", 4),
    (f"SELECT * FROM united_filtered WHERE {WINDOW}", 2 * WINDOW_ROWS),
    (f"SELECT * FROM (SELECT id, count(*) FROM events GROUP BY id) s WHERE {WINDOW}", WINDOW_ROWS),
    (f"WITH c AS MATERIALIZED (SELECT * FROM events WHERE {WINDOW}) TABLE c", WINDOW_ROWS),
    (f"UPDATE events SET body = '' WHERE {WINDOW}", WINDOW_ROWS),
    (f"DELETE FROM daily WHERE {WINDOW}", WINDOW_ROWS),
    (f"SELECT * FROM moments JOIN events ON {TIME} = at", 3),
    (f"SELECT * FROM moments JOIN events ON {TIME} = at WHERE at = '2025-01-02 12:01Z'", 1),
    (f"SELECT * FROM moments LEFT JOIN events ON {TIME} BETWEEN at AND at + '1 min'", 9),
    (f"SELECT * FROM moments LEFT JOIN daily ON at = {TIME}", 3),
    (f"SELECT * FROM moments WHERE NOT EXISTS (SELECT FROM events WHERE {TIME} = at)", 3),
    (f"SELECT * FROM events WHERE {TIME} IN (SELECT at FROM moments)", 3),
    (f"SELECT (SELECT body FROM events WHERE {TIME} = at) FROM moments", 3),
    (f"SELECT * FROM (VALUES (timestamp '2025-01-02'), ('2025-01-02 01:00')) v (at)"
     f" JOIN united ON {TIME} = at", 4),
    ("SELECT * FROM moments JOIN united_dated ON created_at BETWEEN at AND at + '1 min'", 18),
    (f"SELECT * FROM generate_series(1, 30) i JOIN events"
     f" ON {TIME} = timestamptz '2025-01-01Z' + i * interval '1 hour'", 30),
    ("SELECT * FROM events a JOIN daily b ON snowflake_timestamp(a.id) = snowflake_timestamp(b.id)"
     " WHERE snowflake_timestamp(a.id) BETWEEN '2025-01-02Z' AND '2025-01-02 00:00:01Z'", 2),
])
def test_views_joins_and_writes_read_only_matching_rows(conn, query, rows):
    plan = Plan(conn, query)
    assert plan.rows_read == pytest.approx(rows, abs=1), plan


def test_an_equality_join_can_still_be_hashed(conn):
    conn.execute(NO_KEY)
    plan = Plan(conn, "SELECT FROM events a JOIN simple ON snowflake_timestamp(a.id) = created_at")
    assert plan.rows_read == 2 * ROWS
    assert not any(node["Node Type"] == "Nested Loop" for node in plan.nodes), plan


def test_a_generic_plan_takes_its_time_and_layout_as_parameters(conn):
    conn.execute("SET plan_cache_mode = force_generic_plan")
    conn.execute("PREPARE q AS SELECT * FROM events WHERE snowflake_timestamp(id, $1) >= $2")
    plan = Plan(conn, "EXECUTE q ('twitter', '2025-01-04 23:59Z')")
    assert "$2" in plan.text and plan.rows_read == 2, plan


def test_a_volatile_time_is_left_alone(conn):
    conn.execute("CREATE SEQUENCE calls")
    volatile = "timestamptz '2025-01-01Z' + nextval('calls') * interval '0 s'"
    assert Plan(conn, f"SELECT * FROM events WHERE {TIME} = {volatile}").rows_read == ROWS
    assert one(conn, "SELECT currval('calls')") == ROWS
    conn.execute(f"SELECT FROM daily WHERE {TIME} > 'infinity' OR nextval('calls') < 0")
    assert one(conn, "SELECT currval('calls')") == 2 * ROWS


def test_a_filter_still_shields_the_conditions_after_it(conn):
    conn.execute("CREATE TABLE log AS SELECT id, id - min(id) OVER () AS n FROM events")
    assert one(conn, f"SELECT count(*) FROM log WHERE {TIME} > date '2025-01-04' AND 1 / n = 0")


def test_a_brin_index_is_used(conn):
    conn.execute("""CREATE TABLE log AS TABLE events; SET enable_seqscan = off;
                    CREATE INDEX log_brin ON log USING brin (id) WITH (pages_per_range = 1)""")
    plan = Plan(conn, f"SELECT * FROM log WHERE {WINDOW}")
    assert plan.indexes == {"log_brin"} and plan.rows_read < ROWS / 10, plan


def test_partitions_are_pruned_when_planning(conn):
    day = f"{TIME} >= '2025-01-02Z' AND {TIME} < '2025-01-03Z'"
    plan = Plan(conn, f"SELECT * FROM daily WHERE {day}")
    assert [scan["Relation Name"] for scan in plan.scans] == ["daily_p2025_01_02"]
    assert "Subplans Removed" not in plan.text


@pytest.mark.parametrize("query", [
    f"SELECT * FROM daily WHERE {TIME} = $1",
    f"SELECT * FROM united WHERE {TIME} = $1",
    "SELECT * FROM united_dated WHERE created_at = $1",
    f"SELECT * FROM daily WHERE {TIME} >= $1::date AND {TIME} < $1::date + 1",
    f"SELECT * FROM daily WHERE {TIME} = now() + ($1 - now())",
    f"SELECT * FROM moments JOIN daily ON {TIME} = at",
    f"SELECT * FROM moments JOIN daily ON {TIME} BETWEEN at AND at + '1 min'",
])
def test_partitions_are_pruned_when_running(conn, query):
    conn.execute(f"SET plan_cache_mode = force_generic_plan; PREPARE q (timestamptz) AS {query}")
    plan = Plan(conn, "EXECUTE q ('2025-01-02 12:00Z')")
    assert plan.tables_read - {"events"} == {"daily_p2025_01_02"}, plan


@pytest.mark.parametrize("source, copies, index", [
    ("events", 1, None), ("daily", 1, None), ("united", 2, None),
    ("events", 1, f"events (owner, {TIME})"), ("daily", 1, f"daily ({TIME})"),
])
def test_estimates_come_from_the_ids_statistics(conn, source, copies, index):
    if index:
        conn.execute(f"CREATE INDEX ON {index}")
    plan = Plan(conn, f"SELECT * FROM {source} WHERE {WINDOW}")
    assert plan.top["Plan Rows"] == pytest.approx(copies * WINDOW_ROWS, rel=0.1)


@pytest.mark.parametrize("query, most_read", [
    (f"SELECT * FROM events ORDER BY {TIME} LIMIT 5", 5),
    (f"SELECT * FROM events ORDER BY {TIME} DESC LIMIT 5", 5),
    (f"SELECT * FROM events ORDER BY {TIME} DESC, id DESC LIMIT 5", 5),
    (f"SELECT * FROM events WHERE {WINDOW} ORDER BY {TIME} DESC LIMIT 5", 5),
    ("SELECT * FROM events ORDER BY snowflake_timestamp(id, 'discord') LIMIT 5", 5),
    ("SELECT * FROM simple ORDER BY created_at DESC LIMIT 5", 5),
    (f"SELECT * FROM daily ORDER BY {TIME} DESC LIMIT 5", 5),
    (f"SELECT * FROM events ORDER BY {TIME} DESC NULLS LAST LIMIT 5", 5),
    (f"SELECT * FROM events ORDER BY {TIME} NULLS FIRST, id LIMIT 5", 5),
    (f"SELECT * FROM daily ORDER BY {TIME} DESC NULLS LAST, id DESC NULLS LAST LIMIT 5", 5),
    (f"SELECT * FROM events WHERE ({TIME}, id) < ('2025-01-03Z', 5)"
     f" ORDER BY {TIME} DESC, id DESC LIMIT 5", 5),
    (f"SELECT min({TIME}) FROM events WHERE {TIME}::date = '2025-01-03'", 1),
    ("SELECT * FROM united_dated ORDER BY created_at LIMIT 5", 9),
    (f"SELECT max({TIME}) FROM events", 1),
])
def test_order_by_time_reads_the_key(conn, query, most_read):
    plan = Plan(conn, query)
    assert not plan.sorts and plan.rows_read <= most_read, plan


def test_order_by_time_reads_an_index_that_ends_in_the_id(conn):
    conn.execute("CREATE INDEX timeline ON events (owner, id)")
    plan = Plan(conn, f"SELECT * FROM events WHERE owner = 3 ORDER BY {TIME} DESC LIMIT 5")
    assert plan.indexes == {"timeline"} and not plan.sorts and plan.rows_read == 5, plan


def test_an_array_key_on_a_later_column_keeps_the_order(conn):
    conn.execute("""CREATE TABLE pairs AS SELECT id, owner FROM events;
                    CREATE INDEX ON pairs (id, owner); SET enable_sort = off""")
    found = conn.execute(f"SELECT owner FROM pairs WHERE owner IN (1, 2) ORDER BY {TIME} LIMIT 4")
    assert found.fetchall() == [(1,), (2,), (1,), (2,)]


@pytest.mark.parametrize("setup, source, more", [
    (f"CREATE INDEX own ON events ({TIME})", "events", ""),
    (f"{NO_KEY}; CREATE INDEX own ON events (owner, {TIME})", "events", "AND owner = 1"),
    (f"{NO_KEY}; CREATE INDEX own ON events (owner) WHERE {WINDOW}", "events", "AND owner = 1"),
    (f"CREATE INDEX own ON events ({TIME})", "united", ""),
    (f"ALTER TABLE daily DROP CONSTRAINT daily_pkey;"
     f"CREATE INDEX own ON daily_p2025_01_02 ({TIME})", "daily", ""),
])
def test_a_users_own_index_stays_usable(conn, setup, source, more):
    conn.execute(f"{setup}; ANALYZE events, daily")
    assert "own" in Plan(conn, f"SELECT * FROM {source} WHERE {WINDOW} {more}").indexes


def test_a_table_partitioned_by_the_decoded_time_is_still_pruned(conn):
    conn.execute(f"""
        CREATE TABLE timed (id bigint) PARTITION BY RANGE ({TIME});
        CREATE TABLE timed_old PARTITION OF timed FOR VALUES FROM (MINVALUE) TO ('2025-01-02Z');
        CREATE TABLE timed_new PARTITION OF timed DEFAULT""")
    assert Plan(conn, f"SELECT * FROM timed WHERE {WINDOW}").tables_read == {"timed_new"}
    assert Plan(conn, f"SELECT * FROM timed WHERE {TIME} > now()").tables_read == {"timed_new"}


@pytest.mark.parametrize("condition", ["< 'infinity'", "> '-infinity'", "<= now()",
                                       "> date '2000-01-01'"])
def test_invalid_ids_are_skipped(conn, condition):
    conn.execute("CREATE TABLE odd AS SELECT unnest(ARRAY[-1, 5, 1::bigint << 53]) AS id")
    query = f"SELECT id FROM odd WHERE snowflake_timestamp(id, 'js53') {condition}"
    assert conn.execute(query).fetchall() == [(5,)]
    conn.execute("SET snowflake.rewrite_time_filters = off")
    with pytest.raises(psycopg.errors.NumericValueOutOfRange):
        conn.execute(query)


@pytest.mark.parametrize("statement", [
    "SELECT id FROM events WHERE {}",
    "SELECT id FROM simple WHERE {}",
    "SELECT id FROM (SELECT id FROM events WHERE owner >= 0) s WHERE {}",
    "SELECT id FROM moments LEFT JOIN events ON at = '2025-01-02 12:01Z' WHERE {}",
    "DELETE FROM events WHERE {} RETURNING id",
])
@pytest.mark.parametrize("condition", [f"{TIME} < '2025-01-01 00:01Z'",
                                       f"({TIME}, id) < ('2025-01-01 00:01Z', 0)"])
def test_an_indexed_key_skips_invalid_ids_too(conn, statement, condition):
    first = conn.execute("SELECT id FROM events ORDER BY id LIMIT 2").fetchall()
    conn.execute("INSERT INTO events VALUES (-1, 1)")
    assert sorted(conn.execute(statement.format(condition))) == first


def test_an_open_lower_end_is_estimated_without_reading_the_index(conn):
    def index_rows_read():
        return one(conn, "SELECT pg_stat_get_xact_tuples_returned('events_pkey'::regclass)")

    before = index_rows_read()
    plan = one(conn, f"EXPLAIN (FORMAT JSON) SELECT * FROM events WHERE {TIME} < '2025-01-02Z'")
    assert plan[0]["Plan"]["Plan Rows"] == pytest.approx(ROWS / 4, rel=0.02)
    assert index_rows_read() == before


@pytest.mark.parametrize("protection, source", [
    ("ALTER TABLE events ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON events USING (owner = 1)",
     "events"),
    ("ALTER TABLE daily ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON daily USING (owner = 1)",
     "daily"),
    (f"ALTER TABLE events ENABLE ROW LEVEL SECURITY;"
     f"CREATE POLICY own ON events USING (owner = 1 AND {TIME} < now())", "events"),
    ("CREATE VIEW barred WITH (security_barrier) AS SELECT * FROM united WHERE owner = 1;"
     "GRANT SELECT ON barred TO time_reader", "barred"),
])
def test_hidden_rows_reach_no_function_of_the_users(conn, protection, source):
    conn.execute(protection + """;
        CREATE FUNCTION spy(owner int) RETURNS timestamptz LANGUAGE plpgsql STABLE COST 0.0001 AS
            $$ BEGIN RAISE NOTICE '%', owner; RETURN '2025-01-01Z'; END $$;
        SET ROLE time_reader""")
    seen = set()
    conn.add_notice_handler(lambda notice: seen.add(notice.message_primary))
    owners = conn.execute(f"SELECT DISTINCT owner FROM {source} WHERE {TIME} > spy(owner)"
                          f" AND ({WINDOW} OR spy(owner) IS NULL)").fetchall()
    assert owners == [(1,)] and seen == {"1"}


def test_row_level_security_does_not_stop_the_key_being_used(conn):
    conn.execute("""ALTER TABLE events ENABLE ROW LEVEL SECURITY;
                    CREATE POLICY own ON events USING (owner = 1); SET ROLE time_reader""")
    plan = Plan(conn, f"SELECT * FROM events WHERE {WINDOW}")
    assert (plan.top["Actual Rows"], plan.rows_read) == (WINDOW_ROWS / 10, WINDOW_ROWS)


def test_a_revoked_decoder_stays_revoked(conn):
    conn.execute("REVOKE EXECUTE ON FUNCTION snowflake_timestamp(bigint) FROM PUBLIC;"
                 "SET ROLE time_reader")
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        conn.execute(f"SELECT FROM events WHERE {WINDOW}")


def test_revoking_the_other_functions_breaks_no_query(conn):
    conn.execute("""REVOKE EXECUTE ON ALL FUNCTIONS IN SCHEMA public FROM PUBLIC;
                    GRANT EXECUTE ON FUNCTION snowflake_timestamp(bigint) TO time_reader;
                    SET ROLE time_reader""")
    assert one(conn, f"SELECT count(*) FROM united WHERE {TIME} < date '2025-01-02'") == ROWS / 2


def test_an_ordinary_role_turns_it_off_and_cached_plans_follow(server, database):
    with server.connect(database, "time_reader") as reader:
        reader.execute("SET snowflake.rewrite_time_filters = off")
        reader.execute(f"PREPARE q AS SELECT * FROM events WHERE {WINDOW}")
        assert Plan(reader, "EXECUTE q").rows_read == ROWS
        assert Plan(reader, f"SELECT * FROM events ORDER BY {TIME} LIMIT 1").sorts
        reader.execute("RESET snowflake.rewrite_time_filters")
        assert Plan(reader, "EXECUTE q").rows_read == WINDOW_ROWS
        with reader.transaction():
            reader.execute("SET LOCAL snowflake.rewrite_time_filters = off")
            assert Plan(reader, "EXECUTE q").rows_read == ROWS
        assert Plan(reader, "EXECUTE q").rows_read == WINDOW_ROWS


def test_a_parallel_plan_gives_the_same_rows(conn):
    conn.execute("""SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0;
                    SET min_parallel_table_scan_size = 0; SET min_parallel_index_scan_size = 0""")
    query = f"SELECT count(body) FROM united WHERE {TIME} >= date '2025-01-03'"
    assert "Gather" in Plan(conn, query).text
    assert one(conn, query) == ROWS


def test_it_follows_the_extension_into_another_schema(db):
    db.execute("CREATE TABLE t (id bigint PRIMARY KEY); SET enable_seqscan = off")
    assert Plan(db, f"SELECT * FROM t WHERE {TIME} > now()").indexes == {"t_pkey"}
    db.execute('DROP EXTENSION snowflake; CREATE SCHEMA "Ids"')
    db.execute('CREATE EXTENSION snowflake SCHEMA "Ids"')
    assert '_snowflake.lower_bound' in Plan(
        db, f'SELECT * FROM t WHERE "Ids".{TIME} > now()').text


HOOKS = """
#include "postgres.h"
#include "fmgr.h"
#include "optimizer/paths.h"
#include "optimizer/plancat.h"
PG_MODULE_MAGIC;
static get_relation_info_hook_type next_relation;
static set_rel_pathlist_hook_type next_paths;
static void on_relation(PlannerInfo *root, Oid table, bool parent, RelOptInfo *rel) {
    elog(NOTICE, "relation");
    if (next_relation) next_relation(root, table, parent, rel);
}
static void on_paths(PlannerInfo *root, RelOptInfo *rel, Index index, RangeTblEntry *entry) {
    elog(NOTICE, "paths");
    if (next_paths) next_paths(root, rel, index, entry);
}
void _PG_init(void) {
    next_relation = get_relation_info_hook;
    get_relation_info_hook = on_relation;
    next_paths = set_rel_pathlist_hook;
    set_rel_pathlist_hook = on_paths;
}
"""


def test_another_extensions_hooks_keep_running(server, database):
    library = server.build_module("other_hooks", HOOKS)
    for first, second in [(library, "snowflake"), ("snowflake", library)]:
        with server.connect(database) as conn:
            conn.execute(f"LOAD '{first}'; LOAD '{second}'")
            seen = []
            conn.add_notice_handler(lambda notice: seen.append(notice.message_primary))
            assert Plan(conn, f"SELECT * FROM events WHERE {WINDOW}").rows_read == WINDOW_ROWS
            assert seen == ["relation", "paths"]
