"""A bound leaves old keys out, wherever it has been. A key, such as a page's cursor, does not."""

import pytest
from old_key_tables import NEW, OLD, PAST, SOON
from time_plans import Plan

from harness import one

EARLY, LATE = "snowflake_min_id('2020-01-01Z')", "snowflake_min_id('2070-01-01Z')"
ALL = OLD + 1 + NEW
PLAN_MODES = ["force_custom_plan", "force_generic_plan"]


@pytest.mark.parametrize("mode", PLAN_MODES)
def test_a_bound_that_has_been_in_a_variable_or_the_client(conn, mode):
    conn.execute(f"""SET plan_cache_mode = {mode};
        PREPARE page (bigint) AS SELECT count(*) FROM visit WHERE id < $1;
        CREATE FUNCTION older(t timestamptz) RETURNS bigint LANGUAGE plpgsql AS $$
        DECLARE cutoff bigint := snowflake_min_id(t);
        BEGIN RETURN (SELECT count(*) FROM visit WHERE id < cutoff); END $$""")
    imported = one(conn, "SELECT id FROM visit WHERE kind = 'imported'")
    assert one(conn, f"EXECUTE page ({imported})") == OLD
    assert [one(conn, f"SELECT older({time})") for time in (PAST, SOON)] == [1, OLD + 1 + NEW]
    assert one(conn, f"EXECUTE page ({one(conn, f'SELECT snowflake_min_id({PAST})')})") == 1
    assert one(conn, f"EXECUTE page ({imported})") == OLD
    assert one(conn, "SELECT snowflake_min_id('2000-01-01Z')") == 0
    assert one(conn, "SELECT count(*) FROM visit WHERE id > 0 AND kind = 'old'") == OLD - 1


def test_a_bound_in_use_is_not_forgotten(conn):
    conn.execute(f"""CREATE FUNCTION most_taken() RETURNS bigint LANGUAGE plpgsql AS $$
        DECLARE cutoff bigint := snowflake_min_id({PAST}); most bigint;
        BEGIN
            FOR batch IN 1..600 LOOP
                PERFORM snowflake_min_id(now() - batch * interval '1 second');
                most := greatest(most, (SELECT count(*) FROM visit WHERE id < cutoff));
            END LOOP;
            RETURN most;
        END $$""")
    assert one(conn, "SELECT most_taken()") == 1


def test_parallel_workers_agree(conn):
    conn.execute("SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0;"
                 "SET min_parallel_table_scan_size = 0; SET parallel_leader_participation = off;"
                 "SET enable_indexscan = off; SET enable_bitmapscan = off;"
                 "SET plan_cache_mode = force_generic_plan;"
                 "PREPARE older (bigint) AS SELECT count(*) FROM visit WHERE id < $1")
    query = f"EXECUTE older ({one(conn, f'SELECT snowflake_min_id({PAST})')})"
    assert "Gather" in Plan(conn, query).text and one(conn, query) == 1


@pytest.mark.parametrize("clauses", [
    "JOIN (VALUES (2, {other}), (1, {own})) policy (owner, bound) USING (owner) WHERE id < bound",
    "WHERE id < CASE owner WHEN 2 THEN {other} ELSE {own} END",
    "WHERE id < (SELECT CASE owner WHEN 2 THEN {other} ELSE {own} END)",
])
def test_each_row_goes_by_its_own_bound(conn, clauses):
    assert [one(conn, "SELECT count(*) FROM visit " + clauses.format(own=own, other=other))
            for own, other in [(EARLY, LATE), (LATE, EARLY), (500, EARLY)]] == [1, ALL, 500]


@pytest.mark.parametrize("condition, rows", [
    ("id > (SELECT coalesce(max(id), snowflake_min_id('2000-01-01Z')) FROM fresh)", ALL - 501),
    ("id < (SELECT coalesce(min(id), snowflake_max_id(now())) FROM fresh)", 500),
])
def test_a_copy_that_starts_at_a_bound_goes_on_from_an_old_key(conn, condition, rows):
    conn.execute("INSERT INTO fresh VALUES (500)")
    assert one(conn, f"SELECT count(*) FROM visit WHERE {condition}") == rows


@pytest.mark.parametrize("mode", PLAN_MODES)
@pytest.mark.parametrize("query", [
    "SELECT count(*) FROM visit WHERE id < ALL (SELECT $1)",
    "SELECT count(*) FROM visit WHERE id < ANY (VALUES ($1), ($1 - 1)) OR owner = 9",
    "SELECT count(*) FROM visit "
    "WHERE id < CASE WHEN $1 IS NULL THEN snowflake_max_id(now()) ELSE $1 END",
    "SELECT count(*) FROM visit JOIN (VALUES (1, $1), (2, 0)) p (owner, bound) USING (owner) "
    "WHERE id < bound",
    "WITH p AS MATERIALIZED (SELECT $1 AS bound) SELECT count(*) FROM visit, p WHERE id < bound",
    "SELECT count(*) FROM (SELECT FROM visit GROUP BY id HAVING min(id) < max($1)) v",
])
def test_a_parameter_is_known_wherever_it_is_passed(conn, mode, query):
    imported = one(conn, "SELECT id FROM visit WHERE kind = 'imported'")
    values = [500, imported, one(conn, f"SELECT {EARLY}"), one(conn, f"SELECT {LATE}")]
    conn.execute(f"SET plan_cache_mode = {mode}; PREPARE below (bigint) AS {query}")
    assert [one(conn, f"EXECUTE below ({value})") for value in values] == [500, OLD, 1, ALL]


def test_a_rows_key_in_an_expression_of_plpgsql(conn):
    conn.execute("""
        CREATE FUNCTION is_below(visits visit[], bound bigint) RETURNS boolean LANGUAGE plpgsql
        AS 'BEGIN RETURN (visits[1]).id < bound; END'""")
    assert conn.execute(f"""SELECT is_below(ARRAY[v], 500), is_below(ARRAY[v], {EARLY})
                            FROM visit v WHERE id = 17""").fetchone() == (True, None)
