"""Warnings name what may fail, once, and keep quiet about what will not."""

import pytest

from application_helpers import SERIAL, found, function, told, trigger
from migration_helpers import migrate_all, plan_all

OF_THE_JOB = {"old_keys_undated", "old_keys_moved", "no_time_source",
              "sequence_dropped", "sequence_kept", "client_statements", "restart_clients"}
LOOK_UP = function("look_up(wanted int)", "SELECT name FROM t WHERE id = wanted", "text", "sql")

# The schema, the options, the warning's code and object, and a part of what it says.
WARNED = {
    "dropped sequence": (SERIAL, {}, "sequence_dropped sequence public.t_id_seq", "currval()"),
    "built at run time": (SERIAL + function("f(c text)", "BEGIN EXECUTE 'TABLE t ' || c; END"),
                          {}, "unread_code function public.f(text)", "built at run time"),
    "disabled": (SERIAL + trigger("PERFORM NEW.id::int") + "ALTER TABLE t DISABLE TRIGGER g",
                 {}, "unsafe_use function public.g()", "casts"),
    "fills a missing key": (SERIAL + trigger("IF NEW.id IS NULL THEN NEW.id := 7; END IF",
                                             "BEFORE INSERT"), {},
                            "unsafe_use function public.g()", "some new rows"),
    "widened only": (SERIAL + "ALTER TABLE t ADD CHECK (id < 99)", {"activate": False},
                     "check_limits_key constraint t_id_check", "refuses"),
}

QUIET = {
    "another tenant": (SERIAL + "CREATE SCHEMA other; SET LOCAL search_path = other;" + SERIAL
                       + LOOK_UP
                       + function("f(c text)", "BEGIN EXECUTE 'DELETE FROM t ' || c; END")
                       + "RESET search_path", {}),
    "kept values": (SERIAL + "CREATE VIEW v AS SELECT FROM t WHERE id = 1", {}),
}


@pytest.mark.parametrize("case", WARNED)
def test_what_may_fail_is_named_once(conn, case):
    schema, options, start, text = WARNED[case]
    conn.execute(schema)
    findings = found(conn, **options)
    lines = [told([row]) for row in findings if row.severity == "warning"]
    assert [text in line for line in lines if line.startswith(start)] == [True], told(findings)
    assert len(lines) == len(findings), told(findings)


@pytest.mark.parametrize("case", QUIET)
def test_what_will_not_fail_is_not_named(conn, case):
    schema, options = QUIET[case]
    conn.execute(schema)
    assert told(row for row in found(conn, **options) if row.code not in OF_THE_JOB) == ""


@pytest.mark.parametrize("body, takes_every_column", [
    ("INSERT INTO history SELECT NEW.*", True),
    ("INSERT INTO history (a, b, c) SELECT * FROM t", True),
    ("r := ROW(1, 'a', NULL)::t", True), ("SELECT * INTO n FROM t", True),
    ("EXECUTE 'INSERT INTO ' || current_user || ' SELECT ($1).*' USING NEW", True),
    ("INSERT INTO t VALUES (1, 'a')", False), ("SELECT 1, 'a' INTO r", False),
    ("INSERT INTO t (id) VALUES (1)", False), ("SELECT * INTO r FROM t", False),
    ("INSERT INTO history VALUES (NEW.id)", False), ("PERFORM FROM (SELECT * FROM t) s", False)])
def test_code_that_a_shadow_column_would_break(conn, body, takes_every_column):
    conn.execute(SERIAL + "CREATE TABLE history (a bigint, b text, c timestamptz);"
                 + trigger(body, declare="r t; n bigint;"))
    said = told(plan_all(conn, ["t"], method="shadow"))
    assert ("gains a column, a shadow" in said) == takes_every_column


def test_reading_a_function_does_not_change_how_it_runs(conn):
    conn.execute(SERIAL + "CREATE SCHEMA lib; CREATE DOMAIN lib.d AS text; CREATE DOMAIN d AS int;"
                 + function("lib.f()", "DECLARE x d; BEGIN PERFORM FROM t; RETURN pg_typeof(x);END",
                            "regtype"))
    migrate_all(conn, ["t"])
    assert conn.execute("SELECT lib.f() = 'public.d'::regtype").fetchone() == (True,)
