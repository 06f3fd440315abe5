"""Warnings name what may fail, once, and keep quiet about what will not."""

import pytest

from application_helpers import SERIAL, UUID, found, function, told, trigger
from copy_helpers import migrate_online
from harness import one
from migration_helpers import migrate, migrate_all, owned_database, plan_all, superuser

ROWS = "INSERT INTO t (name) SELECT 'n' FROM generate_series(1, 50);"
RENUMBER = {"renumber": True}
OF_THE_JOB = {"old_keys_undated", "old_keys_moved", "no_time_source", "renumbering_worker",
              "sequence_dropped", "sequence_kept", "logical_slot"}
LOOK_UP = function("look_up(wanted int)", "SELECT name FROM t WHERE id = wanted", "text", "sql")

# The schema, the options, the warning's code and object, and a part of what it says.
WARNED = {
    "argument": (SERIAL + LOOK_UP, {}, "narrow_variable function public.look_up(integer)",
                 "WHERE id = wanted); make argument wanted bigint"),
    "variable": (SERIAL + function("f()", "DECLARE x int; BEGIN\nSELECT id INTO x FROM t; END"), {},
                 "narrow_variable function public.f()", "variable x is integer"),
    "cursor": (SERIAL + function("f()", "DECLARE c CURSOR FOR SELECT id FROM t; x int;"
                                 "BEGIN OPEN c; FETCH c INTO x; END"), {},
               "narrow_variable function public.f()", "variable x"),
    "result": (SERIAL + function("f()", "BEGIN RETURN QUERY SELECT name, id FROM t; END",
                                 "TABLE (a text, b int)"), {},
               "narrow_variable function public.f()", "result column b"),
    "a function's result": (SERIAL + function("newest()", "SELECT max(id) FROM t", "bigint", "sql")
                            + function("f()", "DECLARE x int := newest(); BEGIN END"), {},
                            "narrow_variable function public.f()", "variable x"),
    "passed on": (SERIAL + LOOK_UP + function("f(n int)", "BEGIN PERFORM look_up(n); END"), {},
                  "narrow_variable function public.f(integer)", "argument n"),
    "caller": (SERIAL + LOOK_UP + function("f()", "SELECT look_up(1)", "text", "sql")
               + function("h()", "SELECT f()", "text", "sql"), {},
               "caller function public.h()", "public.look_up(integer)"),
    "argument's name": (SERIAL + function("f(p_t_id int)", "BEGIN END"), {},
                        "narrow_argument function public.f(integer)", "p_t_id"),
    "UUID argument": (UUID + function("f(wanted uuid)", "BEGIN DELETE FROM t WHERE id = $1; END"),
                      {}, "statement_breaks function public.f(uuid)", "argument wanted bigint"),
    "lastval": (SERIAL + function(
        "f()", "BEGIN INSERT INTO t DEFAULT VALUES; RETURN lastval(); END", "bigint"), {},
        "lastval function public.f()", "RETURNING"),
    "serial sequence": (SERIAL + function(
        "f()", "SELECT currval(pg_get_serial_sequence('t', 'id'))", "bigint", "sql"), {},
        "sequence_named function public.f()", "public.t_id_seq"),
    "dropped sequence": (SERIAL, {}, "sequence_dropped sequence public.t_id_seq", "currval()"),
    "product": (SERIAL + "CREATE VIEW v AS SELECT id * 1000 AS n FROM t", {},
                "key_multiplied view public.v", "numeric"),
    "built at run time": (SERIAL + function("f(c text)", "BEGIN EXECUTE 'TABLE t ' || c; END"),
                          {}, "unread_code function public.f(text)", "built at run time"),
    "constant": (SERIAL + "CREATE VIEW v AS SELECT FROM t WHERE id IN (1, 2)", RENUMBER,
                 "key_compared view public.v", "constant"),
    "widened only": (SERIAL + "ALTER TABLE t ADD CHECK (id < 99)", {"activate": False},
                     "check_limits_key constraint t_id_check", "refuses"),
    "camel case": (SERIAL + 'ALTER TABLE t RENAME id TO "storyId";'
                   'CREATE TABLE c ("firstStoryID" int)', {},
                   'likely_reference public.c."firstStoryID"', "will not fit"),
    "parent": (SERIAL + "ALTER TABLE t ADD parent_id int", {},
               "likely_reference public.t.parent_id", "also"),
    "prefix": (SERIAL + ROWS + "CREATE TABLE c AS SELECT id AS id_t FROM t", RENUMBER,
               "likely_reference public.c.id_t", "30 of 30 sampled values match"),
    "joined": (SERIAL + "CREATE TABLE c (x int); CREATE VIEW v AS SELECT FROM t JOIN c ON x = id",
               {}, "likely_reference public.c.x", "also => ARRAY['public.c.x']"),
    "array": (SERIAL + ROWS + "CREATE TABLE c AS SELECT ARRAY[id] AS pinned FROM t", RENUMBER,
              "likely_reference public.c.pinned", "this array"),
    "text": (SERIAL + ROWS + "CREATE TABLE c AS SELECT '1,' || id AS t_ids FROM t", RENUMBER,
             "likely_reference public.c.t_ids", "old keys"),
    "any name": (UUID + ROWS + "CREATE TABLE c AS SELECT 'gid://app/' || id AS link FROM t", {},
                 "likely_reference public.c.link", "old keys"),
    "JSON": (SERIAL + ROWS + "CREATE TABLE c AS SELECT json_build_array(json_build_object("
             "'args', json_build_object('tId', id, 'n', id))) AS payload FROM t", RENUMBER,
             "json_reference public.c.payload", "its field 'tId' is"),
    "Rails": (SERIAL + ROWS + "CREATE TABLE c AS SELECT 'Blog::T' AS item_type, 1 AS item_id",
              RENUMBER, "likely_polymorphic public.c.item_id",
              "public.c.item_id -> public.t when item_type = ''Blog::T''"),
    "Django": (SERIAL + ROWS + "CREATE TABLE c AS SELECT 4 AS content_type_id,"
               " id::text AS object_id FROM t", RENUMBER,
               "likely_polymorphic public.c.object_id", "content_type_id"),
}

QUIET = {
    "wide function": (SERIAL + function("f(wanted bigint, n int)", """
        DECLARE total int; k t.id%TYPE;
        BEGIN SELECT count(*), max(id) INTO total, k FROM t WHERE id = wanted LIMIT n; END"""), {}),
    "another table's lastval": (SERIAL + "CREATE TABLE u (id serial);" + function(
        "f()", "BEGIN PERFORM FROM t; INSERT INTO u DEFAULT VALUES; RETURN lastval(); END", "int"),
        {}),
    "wide enough": (SERIAL + ROWS + "CREATE TABLE c AS SELECT id::bigint AS t_id,"
                    " id::text AS t_ref FROM t", {}),
    "other values": (SERIAL + ROWS + "CREATE TABLE c AS SELECT id + 9000 AS t_id, ARRAY[id * 99] "
                     "AS sizes FROM t", RENUMBER),
    "a longer name": (SERIAL + "CREATE TABLE big_t (id serial PRIMARY KEY);"
                      "CREATE TABLE c (big_t_id int)", {}),
    "other types": (SERIAL + ROWS + "CREATE TABLE photos (id serial PRIMARY KEY);"
                    "CREATE TABLE c AS SELECT 'Photo' AS item_type, 1 AS item_id", RENUMBER),
    "another tenant": (SERIAL + "CREATE SCHEMA other; SET LOCAL search_path = other;" + SERIAL
                       + "CREATE TABLE c (t_id int, item_id int, item_type text);" + LOOK_UP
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


def test_many_keys_give_no_more_warnings_than_one(conn):
    conn.execute("".join(f"CREATE TABLE k{n} (id serial PRIMARY KEY);" for n in range(30))
                 + "CREATE TABLE remark (owner_id int, owner_type text)")
    codes = [row.code for row in found(conn, None, renumber=True)]
    assert codes == [row.code for row in found(conn, ["k1"], renumber=True)]
    assert len(codes) == len(set(codes)) and "likely_polymorphic" in codes


def test_tenants_share_a_warning_whose_remedy_works(conn):
    for n in range(41):
        conn.execute(f"CREATE SCHEMA s{n}; CREATE TABLE s{n}.post (id int PRIMARY KEY DEFAULT 1);"
                     f"CREATE TABLE s{n}.vote (post_id int)")
    [warning] = [row for row in found(conn, None) if row.code == "likely_reference"]
    entries = one(conn, "SELECT " + warning.detail.partition("also => ")[2])
    assert sorted(entries) == sorted(f"s{n}.vote.post_id -> s{n}.post" for n in range(41))
    assert "likely_reference" not in told(found(conn, None, also=entries))


@pytest.mark.parametrize("method, run", [("one-call", migrate), ("copy", migrate_online)])
def test_the_likeliest_come_first_and_the_call_repeats_them(owner, method, run):
    owner.execute(SERIAL + ROWS + "CREATE TABLE a (t int); CREATE TABLE b (t_id int);"
                  "CREATE TABLE c AS SELECT id AS t_id FROM t")
    warnings = found(owner, method=method)
    assert [row.object for row in warnings[:3]] == ["public.c.t_id", "public.b.t_id", "public.a.t"]
    printed = run(owner, "t")
    assert [row.code for row in warnings if row.detail not in printed] == []


def test_a_slot_is_named_for_a_renumbering_only(server):
    with owned_database(server) as conn, superuser(server, conn) as admin:
        conn.execute(SERIAL)
        admin.execute("SELECT pg_create_logical_replication_slot('feed', 'pgoutput', true)")
        assert "replication slot feed" in told(found(conn, renumber=True))
        assert "replication slot feed" not in told(found(conn))


def test_a_locked_suspect_is_named_without_waiting(server):
    with owned_database(server) as conn, superuser(server, conn) as other:
        conn.execute(SERIAL + ROWS + "CREATE TABLE c AS SELECT 9000 AS t_id")
        with other.transaction():
            other.execute("LOCK c")
            assert "public.c.t_id" in told(found(conn))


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
