"""The share of its range that the survey says a key has used, and its blockers."""

import pytest

from harness import one
from migration_helpers import plan

T = "CREATE TABLE t (id serial PRIMARY KEY);"
AT_900 = "CREATE TABLE t (id bigserial PRIMARY KEY); INSERT INTO t VALUES (900);"
BELOW_ZERO = T + """INSERT INTO t VALUES (1), (2000000000);
                    ALTER SEQUENCE t_id_seq MINVALUE -2147483648 RESTART -2147483648;"""


def fed(column, sequence):
    return f"CREATE SEQUENCE s {sequence}; CREATE TABLE t (id {column} DEFAULT nextval('s') " \
           "PRIMARY KEY);"


CYCLE = fed("int", "MAXVALUE 100 CYCLE START 91")

USED = {
    "numeric": (fed("numeric(6)", "START 900000"), 0.9),
    "numeric with a scale": (fed("numeric(6, 2)", "START 9000"), 0.9),
    "domain": ("CREATE DOMAIN d AS numeric(3);" + fed("d", "START 901"), 0.9),
    "digits": (fed("varchar(4)", "START 9000"), 0.9),
    "restarted": (T + "ALTER SEQUENCE t_id_seq RESTART 1932735283", 0.9),
    "just restarted below zero": (BELOW_ZERO, 0),
    "nearly back at its rows": (BELOW_ZERO + "SELECT setval('t_id_seq', -10)", 1),
    "a row ahead": (T + "INSERT INTO t VALUES (1001); SELECT setval('t_id_seq', 900)", 0.9),
    "a row that it steps over": (fed("int", "INCREMENT 2 START 901")
                                 + "INSERT INTO t VALUES (902)", 0),
    "descending to a row": (fed("int", "INCREMENT -1 START -901")
                            + "INSERT INTO t VALUES (-1001)", 0.9),
    "descending numeric": (fed("numeric(3)", "INCREMENT -1 START -901"), 0.9),
    "cycling round to a row": (CYCLE + "INSERT INTO t VALUES (1)", 0.9),
    "cycling after old rows went": (CYCLE + "INSERT INTO t VALUES (81)", 0.1),
    "cycling too late": (fed("smallint", "MAXVALUE 99999 CYCLE START 29491"), 0.9),
    "numeric reference": (AT_900 + "CREATE TABLE c AS SELECT 900::numeric(3) AS t_id", 0.9),
    "text reference": (AT_900 + "CREATE TABLE c AS SELECT '900'::varchar(3) AS t_id", 0.9),
    "array reference": (AT_900 + "INSERT INTO t VALUES (29490);"
                        "CREATE TABLE c AS SELECT '{900}'::int2[] AS t_ids", 0.9),
}


@pytest.mark.parametrize("case", USED)
def test_used(conn, case):
    schema, share = USED[case]
    conn.execute(schema)
    used = one(conn, "SELECT used FROM snowflake_survey() WHERE tbl = 't'::regclass")
    assert used == pytest.approx(share, abs=0.005)


@pytest.mark.parametrize("schema", [
    T + "CREATE FUNCTION f() RETURNS int LANGUAGE sql AS 'SELECT id FROM t'",
    "CREATE TABLE t (id uuid PRIMARY KEY); CREATE TABLE c (t_id uuid)",
    "CREATE TABLE t (id bigserial PRIMARY KEY) PARTITION BY RANGE (id)"])
def test_the_survey_has_the_blockers_of_the_plan(conn, schema):
    conn.execute(schema)
    codes = one(conn, "SELECT blocker_codes FROM snowflake_survey() WHERE tbl = 't'::regclass")
    assert codes and set(codes) == {row.code for row in plan(conn, "t", "blocker")}
