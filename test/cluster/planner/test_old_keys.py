"""An old key has no time, and a condition takes its row only if the activation settles that."""

import pytest
from old_key_tables import NEW, OLD, PAST, SOON
from time_plans import TIME, Plan

from harness import one, refusal

# Each is a FROM clause, and the time in it.
SOURCES = [
    ("visit", TIME),
    ("visit", "snowflake_timestamp(id, 'default')"),
    ("visit", "made(id)"),
    ("click", TIME),
    ("slice", TIME),
    ("copied", TIME),
    ("dated", "at"),
    ("guarded", "at"),
    ("united", TIME),
    ("united_dated", "at"),
    ("visit JOIN (SELECT id FROM click) c USING (id)", TIME),
    ("(VALUES (1)) one LEFT JOIN dated ON true", "at"),
    ("(TABLE visit OFFSET 0) v", TIME),
    ("(TABLE dated LIMIT 9999) v", "at"),
    ("(TABLE dated LIMIT 9999) v, (SELECT FROM click LIMIT 1) c", "at"),
    ("(WITH v AS MATERIALIZED (TABLE visit) TABLE v) w", TIME),
    (f"(SELECT id, min(kind) kind, max({TIME}) at FROM visit GROUP BY id) v", "at"),
    ("visit v, LATERAL (SELECT v.id AS key OFFSET 0) l", "snowflake_timestamp(key)"),
]

# A condition, and its outcome for an old key, an ID of 2019 and a new ID.
CONDITIONS = [
    ("{t} < " + PAST, None, True, False),
    ("{t} < " + SOON, True, True, True),
    ("{t} <= '2070-01-01Z'", True, True, True),
    ("{t} <= '2020-01-01Z'", None, True, False),
    ("{t} > " + PAST, None, False, True),
    ("{t} > '2000-01-01Z'", None, True, True),
    ("{t} >= '-infinity'", True, True, True),
    ("{t} > " + SOON, False, False, False),
    (SOON + " > {t}", True, True, True),
    ("NOT {t} > " + SOON, True, True, True),
    ("NOT {t} > " + PAST, None, True, False),
    ("{t} BETWEEN '2000-01-01Z' AND " + SOON, None, True, True),
    ("{t} = '2010-11-04 01:42:54.657Z'", None, False, False),
    ("{t} <> " + SOON, True, True, True),
    ("{t} <> " + PAST, None, True, True),
    ("{t} NOT IN ('2070-01-01Z', '2071-01-01Z')", True, True, True),
    ("{t} = ANY ('{{-infinity, 2070-01-01Z}}')", None, False, False),
    ("{t}::date < current_date + 2", True, True, True),
    ("{t}::date <= current_date - 30", None, True, False),
    ("{t} < current_date + 2", True, True, True),
    ("extract(year FROM {t}) = 2010", None, False, False),
    ("extract(year FROM {t}) < 2070", True, True, True),
    ("now() - {t} > interval '90 days'", None, True, False),
    ("now() - {t} > interval '-2 days'", True, True, True),
    ("{t} <@ tstzrange(NULL, " + SOON + ")", True, True, True),
    ("{t} <@ tstzrange(NULL, " + PAST + ")", None, True, False),
    ("{t} <@ tstzrange('2000-01-01Z', " + SOON + ")", None, True, True),
    ("({t}, id) < (" + SOON + ", 0)", True, True, True),
    ("({t}, id) < (" + PAST + ", 0)", None, True, False),
    ("{t} < clock_timestamp() + interval '1 day'", True, True, True),
    ("{t} < (SELECT " + PAST + ")", None, True, False),
    ("{t} < " + PAST + " OR kind = 'new'", None, True, True),
    ("{t} < " + SOON + " OR kind = 'new'", True, True, True),
    ("{t} IS NULL", True, False, False),
    ("{t} IS NOT NULL", False, True, True),
    ("id < snowflake_min_id(" + PAST + ")", None, True, False),
    ("id < snowflake_min_id('2020-01-01Z')", None, True, False),
    ("id <= snowflake_min_id('2020-01-02Z') - 1", None, True, False),
    ("id <= snowflake_max_id(" + PAST + ", 'default')", None, True, False),
    ("snowflake_min_id(" + PAST + ") > id", None, True, False),
    ("id < snowflake_min_id(" + SOON + ")", True, True, True),
    ("id <= snowflake_max_id('2070-01-01Z')", True, True, True),
    ("id >= snowflake_min_id('2000-01-01Z')", None, True, True),
    ("id >= snowflake_min_id(" + SOON + ")", False, False, False),
    ("NOT id >= snowflake_min_id(" + PAST + ")", None, True, False),
    ("id < (SELECT snowflake_min_id(" + PAST + "))", None, True, False),
    ("id < (SELECT snowflake_min_id('2020-01-03Z'))", None, True, False),
    ("id < (SELECT snowflake_min_id(" + SOON + "))", True, True, True),
    ("id <@ int8range(NULL, snowflake_min_id(" + PAST + "))", None, True, False),
    ("id <@ int8range(NULL, snowflake_min_id('2020-01-04Z'))", None, True, False),
    ("id < least(snowflake_min_id(" + SOON + "), 5000)", True, False, False),
    ("id < least(snowflake_min_id(" + PAST + "), 5000)", None, False, False),
    ("id < coalesce((SELECT 5000::bigint), snowflake_min_id(" + PAST + "))", True, False, False),
    ("id < ALL (SELECT snowflake_min_id(" + PAST + "))", None, True, False),
    ("id < ANY (ARRAY[snowflake_min_id('2020-01-05Z')])", None, True, False),
    ("id < ANY (ARRAY[snowflake_min_id(" + SOON + ")])", True, True, True),
    ("{t} IN (SELECT timestamptz '2019-05-01Z')", None, True, False),
    ("id < 5000", True, False, False),
    ("id < 1500000000000000000", True, True, False),
]


def wanted(old, imported, new):
    counts = {"old": OLD * bool(old), "imported": int(imported), "new": NEW * new}
    return {kind: count for kind, count in counts.items() if count}


def found(conn, source, condition):
    return dict(conn.execute(f"SELECT kind, count(*) FROM {source} WHERE {condition} GROUP BY 1"))


@pytest.mark.parametrize("rewrite", ["on", "off"])
@pytest.mark.parametrize("source, time", SOURCES)
def test_filters(conn, source, time, rewrite):
    conn.execute(f"SET snowflake.rewrite_time_filters = {rewrite}")
    results = [(condition, found(conn, source, condition.format(t=time)), wanted(*outcomes))
               for condition, *outcomes in CONDITIONS]
    assert [result for result in results if result[1] != result[2]] == []


@pytest.mark.parametrize("source, time", [SOURCES[0], ("(TABLE visit OFFSET 0) v", TIME),
                                          ("(TABLE dated LIMIT 9999) v", "at")])
def test_a_condition_as_a_value_is_null_where_nothing_is_known(conn, source, time):
    for condition, old, imported, new in CONDITIONS:
        rows = conn.execute(f"SELECT DISTINCT kind, {condition.format(t=time)} FROM {source}")
        assert set(rows) == {("old", old), ("imported", imported), ("new", new)}, condition


@pytest.mark.parametrize("source, time", SOURCES)
def test_the_first_statement_of_a_connection(server, dbname, source, time):
    for condition, *outcomes in CONDITIONS:
        if condition.startswith(("{t} < now()", "id < snow", "id < (SELECT")):
            with server.connect(dbname) as first:
                kinds = found(first, source, condition.format(t=time))
            assert kinds == wanted(*outcomes), condition


@pytest.mark.parametrize("cutoff", [PAST, "'2020-01-01Z'"])
@pytest.mark.parametrize("statement", [
    "DELETE FROM visit USING (SELECT snowflake_min_id({}) AS bound OFFSET 0) c WHERE id < bound",
    "DELETE FROM slice USING (SELECT snowflake_min_id({}) AS bound OFFSET 0) c WHERE id < bound",
    "WITH c AS MATERIALIZED (SELECT snowflake_min_id({}) AS bound) "
    "DELETE FROM visit USING c WHERE id < bound",
    "DELETE FROM visit WHERE id IN "
    "(SELECT id FROM visit WHERE id < snowflake_min_id({}) ORDER BY id LIMIT 10)",
    "DELETE FROM visit v WHERE owner = 9 OR EXISTS "
    "(SELECT FROM click c WHERE c.id = v.id AND snowflake_timestamp(c.id) < {})",
    "DELETE FROM visit v WHERE (SELECT snowflake_timestamp(v.id) < {})",
    "DELETE FROM visit v WHERE (SELECT v.id < snowflake_min_id({}))",
])
def test_retention_spares_old_keys(conn, statement, cutoff):
    assert conn.execute(statement.format(cutoff) + " RETURNING kind").fetchall() == [("imported",)]


@pytest.mark.parametrize("mode", ["force_custom_plan", "force_generic_plan"])
@pytest.mark.parametrize("condition", [f"{TIME} < $1", "id < snowflake_min_id($1)"])
def test_prepared_statements(conn, mode, condition):
    conn.execute(f"SET plan_cache_mode = {mode};"
                 f"PREPARE older (timestamptz) AS SELECT count(*) FROM slice WHERE {condition}")
    assert [one(conn, f"EXECUTE older ({time})") for time in (PAST, SOON, PAST)] == [
        1, OLD + 1 + NEW, 1]


def test_no_decoder_gives_an_old_key_a_time(conn):
    assert conn.execute(f"""
        SELECT count({TIME}), count((snowflake_parts(id)).ts), count(p.ts),
               count(snowflake_json(id)->>'ts'), count(snowflake_json(id, 'default')->>'id'),
               count(snowflake_timestamp((visit).id)), min({TIME}) = '2019-05-01Z'
        FROM visit, snowflake_parts(id, 'default') p""").fetchone() == (
            *[NEW + 1] * 4, OLD + NEW + 1, NEW + 1, True)
    assert one(conn, f"UPDATE visit SET owner = 2 WHERE id = 17 RETURNING {TIME}") is None
    assert one(conn, "SELECT snowflake_timestamp(17)").year == 2010


@pytest.mark.parametrize("key", [
    "lag(id, 2) OVER ()", "lead(id, 2, 0::bigint) OVER ()", "nth_value(id, 2) OVER ()",
    "mode() WITHIN GROUP (ORDER BY id)", "percentile_disc(0.5) WITHIN GROUP (ORDER BY id)"])
def test_a_key_that_a_function_picks_has_no_time(conn, key):
    rows = conn.execute(f"SELECT snowflake_timestamp({key}) FROM visit WHERE kind = 'old'")
    assert set(rows) == {(None,)}


@pytest.mark.parametrize("query, rows", [
    (f"SELECT * FROM {{}} WHERE {TIME} > {PAST}", NEW),
    (f"SELECT * FROM {{}} WHERE {TIME} < {PAST}", 1),
    (f"SELECT * FROM {{}} WHERE {TIME}::date BETWEEN '2000-01-01' AND '2020-01-01'", 1),
    (f"SELECT * FROM {{}} WHERE id < snowflake_min_id({PAST})", 1),
    (f"SELECT * FROM {{}} WHERE {TIME} IS NOT NULL", NEW + 1),
    (f"SELECT *, {TIME} FROM {{}} ORDER BY {TIME} DESC LIMIT 2", 3),
    (f"SELECT min({TIME}) FROM {{}}", 2),
    (f"SELECT max({TIME}) FROM {{}}", 2),
    (f"SELECT * FROM generate_series(date '2019-04-30', '2019-05-02', '1 day') d JOIN {{}} "
     f"ON {TIME} >= d AND {TIME} < d + interval '1 day'", 1),
])
@pytest.mark.parametrize("source", ["visit", "click", "slice", "united"])
def test_the_key_is_used(conn, source, query, rows):
    conn.execute("SET enable_seqscan = off")
    plan = Plan(conn, query.format(source))
    assert plan.rows_read <= rows, plan


@pytest.mark.parametrize("source, time", [source for source in SOURCES
                                          if source[0] != "united_dated"] + [("united_keys", "at")])
def test_old_keys_sort_as_the_oldest(conn, source, time):
    query = f"SELECT kind, {time} IS NULL FROM {source} ORDER BY {time}"
    assert conn.execute(f"{query} DESC LIMIT {NEW + 2}").fetchall() == [
        *[("new", False)] * NEW, ("imported", False), ("old", True)]
    assert conn.execute(f"{query} LIMIT 1").fetchall() == [("old", True)]


def test_a_union_of_times_is_read_in_the_keys_order(conn):
    conn.execute("SET enable_seqscan = off")
    plan = Plan(conn, "SELECT * FROM united_keys ORDER BY at DESC LIMIT 2")
    assert plan.rows_read == 2, plan


@pytest.mark.parametrize("query", [
    f"SELECT DISTINCT ON (owner) kind FROM visit ORDER BY owner, {TIME} DESC",
    f"SELECT kind FROM (SELECT kind, rank() OVER (ORDER BY {TIME} DESC) n FROM visit) v "
    "WHERE n = 1",
    f"SELECT (array_agg(kind ORDER BY {TIME} DESC))[1] FROM visit",
    f"SELECT kind FROM visit GROUP BY kind ORDER BY max({TIME}) DESC",
    f"SELECT min(kind) FROM visit GROUP BY {TIME}::date ORDER BY {TIME}::date DESC",
])
def test_the_latest_row_is_a_new_one(conn, query):
    assert one(conn, query) == "new"


def test_a_null_reference_is_no_old_key(conn):
    conn.execute("INSERT INTO click VALUES (NULL, 1, 'none')")
    for source in ("click", f"(SELECT *, {TIME} AS at FROM click LIMIT 9999) c"):
        time = TIME if source == "click" else "at"
        assert "none" not in found(conn, source, f"{time} < {SOON}")
    assert one(conn, f"SELECT kind FROM click ORDER BY {TIME} DESC LIMIT 1") == "none"
    assert one(conn, f"""SELECT count(*) FROM click c LEFT JOIN (TABLE dated LIMIT 9999) d
                         USING (id) WHERE c.kind = 'none' AND (at < {SOON}) IS NULL""") == 1


def test_a_null_that_a_join_or_a_total_makes_is_no_old_key(conn):
    assert one(conn, f"""
        WITH d AS MATERIALIZED (SELECT at FROM dated WHERE kind = 'new')
        SELECT count(*) FROM (TABLE d UNION ALL SELECT at FROM (SELECT) e LEFT JOIN d ON at IS NULL
                              OFFSET 0) u WHERE at < {SOON}""") == NEW
    assert conn.execute(f"""
        SELECT {TIME}::date < current_date + 2, count(*) FILTER (WHERE {TIME}::date < '2070-01-01')
        FROM visit GROUP BY ROLLUP ({TIME}::date) ORDER BY count(*) DESC""").fetchone() == (
            None, OLD + 1 + NEW)
    rows = conn.execute(f"SELECT {TIME} < {SOON}, count(*) FROM visit GROUP BY ROLLUP (1)")
    assert set(rows) == {(True, OLD + 1 + NEW), (None, OLD + 1 + NEW)}


def test_an_index_on_the_time_still_serves(db):
    db.execute(f"""CREATE TABLE t (id serial PRIMARY KEY, owner int);
        INSERT INTO t (owner) SELECT generate_series(1, 1000); CALL snowflake_migrate('t');
        CREATE UNIQUE INDEX by_time ON t (owner, {TIME}); ANALYZE t; SET enable_seqscan = off""")
    plan = Plan(db, f"SELECT * FROM t WHERE owner = 5 AND {TIME} < {SOON} ORDER BY {TIME}")
    assert "key_time" in plan.top["Index Cond"] and plan.top["Actual Rows"] == 1, plan
    assert one(db, f"SELECT count(*) FROM t WHERE owner = 5 AND {TIME} < {PAST}") == 0
    upsert = f"INSERT INTO t VALUES (9999, 5) ON CONFLICT (owner, {TIME}) DO NOTHING"
    assert db.execute(upsert).rowcount == 0


def test_a_floor_that_another_server_sends_stays(conn):
    conn.execute("INSERT INTO fresh VALUES (17)")
    assert one(conn, "SELECT _snowflake.key_time(id, 'default', 2147483648) FROM fresh") is None


def test_any_reader_gets_the_owners_answer(conn):
    conn.execute(f"""CREATE ROLE old_keys_reader;
        GRANT SELECT (id, kind) ON visit TO old_keys_reader;
        ALTER TABLE visit ENABLE ROW LEVEL SECURITY;
        CREATE POLICY known ON visit USING ({TIME} < {SOON}); SET ROLE old_keys_reader""")
    assert found(conn, "visit", "true") == wanted(True, True, True)
    assert found(conn, "visit", f"{TIME} < {PAST}") == wanted(False, True, False)
    conn.execute("RESET ROLE; REVOKE ALL ON FUNCTION snowflake_timestamp(bigint) FROM PUBLIC;"
                 "SET ROLE old_keys_reader")
    assert refusal(conn, f"SELECT {TIME} FROM visit").sqlstate == "42501"


def test_a_statement_prepared_before_the_migration(server, db):
    db.execute("CREATE TABLE t (id bigserial PRIMARY KEY); INSERT INTO t DEFAULT VALUES;"
               "CREATE TABLE child (id bigint REFERENCES t); INSERT INTO child VALUES (1)")
    with server.connect(db.info.dbname) as pooled:
        pooled.execute(f"PREPARE older AS SELECT count(*) FROM child WHERE {TIME} < {PAST}")
        assert one(pooled, "EXECUTE older") == 1
        db.execute("CALL snowflake_migrate('t')")
        assert one(pooled, "EXECUTE older") == 0
