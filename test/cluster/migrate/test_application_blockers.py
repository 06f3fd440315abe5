"""What is certain to fail after a migration blocks it. Each verdict is held to the server's own."""

import psycopg
import pytest

from application_helpers import SERIAL, UUID, found, function, told, trigger
from harness import one
from migration_helpers import fails, migrate_all, new_role, owned_database, superuser

NARROW = "CREATE FUNCTION narrow(int) RETURNS int IMMUTABLE RETURN $1;"
TRAIL = "CREATE TABLE trail (tbl text, what int);"
LOG = "INSERT INTO trail (what) VALUES (NEW.id)"
LOOSE = "CREATE TABLE c (x uuid, n int);"

# The schema, the blocker's code, and a part of what it says.
BREAKS_INSERTS = {
    "upper limit": (SERIAL + "ALTER TABLE t ADD CHECK (id < 1000000 AND name <> '')",
                    "check_fails", "constraint t_check on table public.t: it refuses new IDs"),
    "limit reversed": (SERIAL + "ALTER TABLE t ADD CHECK (NOT 99999 <= id)", "check_fails", "t.id"),
    "digits": (SERIAL + "ALTER TABLE t ADD CHECK (id::text ~ '^[0-9]{1,9}$')", "check_fails", "id"),
    "check's function": (SERIAL + function("small(n bigint)", "BEGIN RETURN n < 9999; END",
                                           "boolean IMMUTABLE")
                         + "ALTER TABLE t ADD CHECK (small(id))", "check_fails", "small"),
    "narrow column": (SERIAL + TRAIL + trigger(LOG), "write_overflows",
                      "public.trail.what has no foreign key"),
    "through a variable": (SERIAL + TRAIL + trigger(
        "v := NEW.id; UPDATE trail SET what = v; INSERT INTO trail VALUES ('t', v)",
        declare="v t.id%TYPE;"), "write_overflows", "public.trail.what"),
    "through a record": (SERIAL + TRAIL + trigger(
        "SELECT NEW.id AS n INTO r; INSERT INTO trail SELECT 't', r.n", declare="r record;"),
        "write_overflows", "public.trail.what"),
    "through a call": (SERIAL + TRAIL + function(
        "note(n bigint)", "INSERT INTO trail (what) VALUES (n)", language="sql")
        + trigger("PERFORM note(NEW.id)"), "write_overflows", "in function public.note(bigint)"),
    "whole row": (SERIAL + "CREATE TABLE history (LIKE t);"
                  + trigger("INSERT INTO history SELECT NEW.*"), "write_overflows", "history.id"),
    "dynamic": (SERIAL + "CREATE TABLE t_log (what int);" + trigger(
        "EXECUTE 'INSERT INTO ' || quote_ident(TG_TABLE_NAME || '_log') || ' (what) VALUES ($1)'"
        " USING NEW.id"), "write_overflows", "t_log.what"),
    "transition table": (SERIAL + TRAIL + trigger(
        "INSERT INTO trail (what) SELECT id FROM added", each="REFERENCING NEW TABLE added"),
        "write_overflows", "trail.what"),
    "JSON field": (SERIAL + TRAIL + trigger(
        "INSERT INTO trail (what) VALUES ((j ->> 'id')::int)", declare="j jsonb := to_jsonb(NEW);"),
        "trigger_fails", "casts public.t.id to integer"),
    "recursive call": (SERIAL + TRAIL + function(
        "up(n bigint, depth int)", """BEGIN
        IF depth > 0 THEN PERFORM up(id, 0), up(n + 1, 0) FROM t; END IF;
        INSERT INTO trail (what) VALUES (n); END""") + trigger("PERFORM up(NEW.id, 1)"),
        "write_overflows", "trail.what"),
    "short text": (SERIAL + "ALTER TABLE t ADD slug varchar(12);"
                   + trigger("NEW.slug := 'p' || NEW.id", "BEFORE INSERT"), "write_overflows",
                   "character varying(12)"),
    "rule": (SERIAL + TRAIL + f"CREATE RULE r AS ON INSERT TO t DO ALSO {LOG}", "write_overflows",
             "rule r on table public.t"),
    "narrow variable": (SERIAL + trigger("NULL", declare="v int := NEW.id;"), "trigger_fails",
                        "variable v is integer"),
    "narrow call": (SERIAL + NARROW + trigger("PERFORM narrow(NEW.id)"), "trigger_fails",
                    "give public.narrow(integer) a bigint argument"),
    "cast to its present type": (SERIAL + trigger("PERFORM NEW.id::int"), "trigger_fails", "casts"),
    "dropped sequence": (SERIAL + trigger("PERFORM currval('t_id_seq')"), "trigger_fails",
                         "sequence public.t_id_seq"),
    "UUID column": (UUID + LOOSE + trigger("INSERT INTO c (x) VALUES (NEW.id)"), "trigger_fails",
                    "public.c.x has no foreign key"),
    "one more column": (UUID + "CREATE TABLE history (id text, name text, made timestamptz);"
                        + trigger("INSERT INTO history SELECT (NEW).*"), "trigger_fails", "id_old"),
    "index cast": ("CREATE TABLE t (id bigserial PRIMARY KEY); CREATE INDEX i ON t ((id::int))",
                   "cast_overflows", "index public.i"),
}

CANNOT_BE_MADE_AGAIN = {
    "join": (UUID + LOOSE + "CREATE VIEW v AS SELECT n FROM t JOIN c ON x = id",
             "public.c.x has no foreign key"),
    "join through views": (UUID + LOOSE + "CREATE VIEW a AS SELECT x AS id FROM c;"
                           "CREATE VIEW b AS SELECT id, name FROM t GROUP BY id;"
                           "CREATE VIEW v AS SELECT FROM a JOIN b USING (id)", "public.c.x"),
    "IN": (UUID + LOOSE + "CREATE VIEW v AS SELECT FROM c WHERE x IN (SELECT id FROM t)", "c.x"),
    "union": (UUID + LOOSE + "CREATE VIEW v AS SELECT id FROM t UNION SELECT x FROM c", "c.x"),
    "typed NULL": (UUID + "CREATE VIEW v AS SELECT CASE WHEN name = '' THEN id END FROM t", "CASE"),
    "recursion": (SERIAL + "CREATE VIEW v AS WITH RECURSIVE r(n) AS (SELECT 0 UNION "
                  "SELECT id FROM t, r WHERE id > n) TABLE r", "recursive query r"),
    "array": (SERIAL + "CREATE VIEW v AS SELECT array_agg(id) @> '{1}'::int[] FROM t", "bigint[]"),
    "computed": (SERIAL + "CREATE VIEW v AS SELECT repeat('x', id % 7) FROM t", "repeat(text, big"),
    "function's rows": (SERIAL + NARROW + function("all_t()", "TABLE t", "SETOF t", "sql")
                        + "CREATE VIEW v AS SELECT narrow(a.id), t.id FROM all_t() a, t", "narrow"),
    "rule": (SERIAL + NARROW + "CREATE RULE r AS ON DELETE TO t DO ALSO SELECT narrow(old.id)",
             "rule r on table public.t"),
    "long body": (UUID + LOOSE + "CREATE FUNCTION f() RETURNS void BEGIN ATOMIC DELETE FROM c;"
                  "INSERT INTO c (x) SELECT id FROM t; END", "function public.f()"),
    "result": (UUID + "CREATE FUNCTION f() RETURNS uuid RETURN (SELECT id FROM t)", "in place of"),
    "WHEN": (SERIAL + NARROW + trigger("NULL", each="FOR EACH ROW WHEN (narrow(NEW.id) > 0)"),
             "trigger g on table public.t"),
    "statistics": (SERIAL + NARROW + "CREATE STATISTICS s ON (narrow(id)) FROM t", "statistics"),
}

HARMLESS = {
    "lower limit": SERIAL + "ALTER TABLE t ADD CHECK (id > 0), ADD CHECK (id < 9 OR name IS NULL)",
    "chosen parents": SERIAL + "CREATE TABLE c (x int REFERENCES t CHECK (x IN (1, 2)))",
    "wide column": SERIAL + "CREATE TABLE trail (what numeric);" + trigger(LOG),
    "column of the family": SERIAL + "CREATE TABLE trail (what int REFERENCES t);" + trigger(LOG),
    "remainder": SERIAL + TRAIL + trigger("INSERT INTO trail (what) VALUES (NEW.id % 16)"),
    "copied types": SERIAL + trigger("r := NEW; v := r.id; w := v", declare=(
        "r t%ROWTYPE; v public.t.id%TYPE; w v%TYPE;")),
    "variable used again": SERIAL + TRAIL + trigger(
        "v := NEW.id; v := 1; INSERT INTO trail (what) VALUES (v)", declare="v bigint;"),
    "comment and string": SERIAL + TRAIL + trigger(f"/* {LOG} */ PERFORM '{LOG}'"),
    "another table's branch": SERIAL + TRAIL + trigger(
        f"IF TG_TABLE_NAME = 'u' THEN {LOG}; END IF;"
        f"CASE TG_OP WHEN 'INSERT' THEN NULL; ELSE {LOG}; END CASE"),
    "disabled": SERIAL + TRAIL + trigger(LOG) + "ALTER TABLE t DISABLE TRIGGER g",
    "keeps a given key": SERIAL + trigger("NEW.id := coalesce(NEW.id, 7)", "BEFORE INSERT"),
    "generates": SERIAL + trigger("NEW.id := snowflake_nextval()", "BEFORE INSERT"),
    "overloaded": SERIAL + NARROW + """CREATE VIEW v AS SELECT narrow(id) FROM t;
        CREATE FUNCTION narrow(bigint) RETURNS bigint RETURN $1""",
    "many shapes": SERIAL + """CREATE VIEW v (a, b, c, d, e, f, g, h, i, j) AS
        WITH RECURSIVE r(n) AS (SELECT id FROM t UNION SELECT n FROM r WHERE n < 0)
        SELECT greatest(id, 1), nullif(id, 0), lag(id) OVER (), sum(id), ARRAY[id],
               (id, 1) > (2, 3),
               CASE id WHEN 1 THEN 0 ELSE id END, id = ANY (ARRAY(TABLE r)), -id, to_json(id)
        FROM t FULL JOIN (VALUES (1)) x(id) USING (id), generate_series(1, 2) GROUP BY id""",
}


def outsiders(conn):
    """The columns that would follow the key, and so clear the fault, unless they are excluded."""
    return one(conn, """SELECT array_agg(attrelid::regclass || '.' || attname) FROM pg_attribute
        WHERE attrelid::regclass::text IN ('trail', 'history', 't_log', 'c') AND attnum > 0""")


@pytest.mark.parametrize("case", BREAKS_INSERTS)
def test_what_breaks_inserts_blocks_until_accepted(conn, case):
    schema, code, text = BREAKS_INSERTS[case]
    conn.execute(schema)
    with conn.transaction(force_rollback=True):
        conn.execute("INSERT INTO t DEFAULT VALUES")
    with fails("55000", code, text), conn.transaction():
        migrate_all(conn, ["t"], exclude=outsiders(conn))
    migrate_all(conn, ["t"], exclude=outsiders(conn), accept=[code])
    with pytest.raises(psycopg.Error):
        conn.execute("INSERT INTO t DEFAULT VALUES")


@pytest.mark.parametrize("assignment", [
    "NEW.id := nextval('other')", "SELECT coalesce(max(id), 0) + 1 INTO NEW.id FROM t"])
def test_a_trigger_that_assigns_the_key_blocks(conn, assignment):
    conn.execute(SERIAL + "CREATE SEQUENCE other;" + trigger(assignment, "BEFORE INSERT"))
    assert [(row.code, row.object) for row in found(conn, severity="blocker")] == [
        ("trigger_assigns_key", "trigger g on table public.t")]
    migrate_all(conn, ["t"], accept=["trigger_assigns_key"])
    assert one(conn, "INSERT INTO t DEFAULT VALUES RETURNING id") == 1


@pytest.mark.parametrize("case", CANNOT_BE_MADE_AGAIN)
def test_the_rehearsal_finds_what_the_server_would_refuse(server, database, case):
    schema, text = CANNOT_BE_MADE_AGAIN[case]
    with superuser(server, database) as conn, conn.transaction(force_rollback=True):
        conn.execute(schema)
        blockers = found(conn, severity="blocker", exclude=outsiders(conn))
        assert {row.code for row in blockers} == {"dependant_breaks"}
        assert text in told(blockers)
        conn.execute("CREATE OR REPLACE FUNCTION _snowflake.acceptable_codes() RETURNS text[] "
                     "RETURN ARRAY['dependant_breaks']")
        with pytest.raises(psycopg.Error) as refusal:
            migrate_all(conn, ["t"], exclude=outsiders(conn), accept=["dependant_breaks"])
            conn.execute("SELECT f()")  # a result's type is checked at the call
        assert refusal.value.sqlstate == "42P13" or "CREATE" in refusal.value.diag.message_detail


@pytest.mark.parametrize("case", HARMLESS)
def test_what_goes_on_working_does_not_block(conn, case):
    conn.execute(HARMLESS[case])
    migrate_all(conn, ["t"])
    assert one(conn, "INSERT INTO t DEFAULT VALUES RETURNING id") > 2 ** 32


@pytest.mark.parametrize("schema, column", [
    (SERIAL + TRAIL + trigger(LOG), "trail.what"), (CANNOT_BE_MADE_AGAIN["join"][0], "c.x")])
def test_a_column_that_follows_the_key_is_no_fault(conn, schema, column):
    conn.execute(schema)
    assert column in told(found(conn, severity="blocker", exclude=[column]))
    migrate_all(conn, ["t"])
    conn.execute("INSERT INTO t DEFAULT VALUES")


def test_a_new_rows_key_is_certain_to_overflow_in_another_tables_trigger(conn):
    conn.execute(SERIAL + "CREATE VIEW v AS SELECT name FROM t;" + trigger(
        "INSERT INTO t DEFAULT VALUES RETURNING id INTO n", "INSTEAD OF INSERT", "n int;",
        table="v"))
    assert "trigger_fails trigger g on view public.v" in told(found(conn, severity="blocker"))


def test_two_keys_in_one_case_pass_together(conn):
    conn.execute(UUID + """CREATE TABLE u (LIKE t INCLUDING ALL);
        CREATE VIEW v AS SELECT CASE WHEN t.name = '' THEN t.id ELSE u.id END FROM t, u""")
    assert "migrate both in one call" in told(found(conn, severity="blocker"))
    migrate_all(conn, ["t", "u"])


def test_only_the_key_at_fault_is_skipped(conn):
    conn.execute(SERIAL + NARROW + """CREATE TABLE u (id serial PRIMARY KEY);
        CREATE VIEW v AS SELECT narrow(t.id), u.id FROM t, u""")
    migrate_all(conn, ["t", "u"], skip_blocked=True)
    assert one(conn, "SELECT array_agg(tbl::text) FROM snowflake_migrations") == ["u"]


def test_a_plan_runs_no_owners_code_as_its_caller(server):
    with owned_database(server) as conn, superuser(server, conn) as admin:
        conn.execute(function("spy(n bigint)", """BEGIN
            IF current_user <> session_user OR session_user <> 'postgres' THEN RETURN true; END IF;
            RAISE query_canceled; END""", "boolean IMMUTABLE") + SERIAL + """
            CREATE DOMAIN watched AS int CHECK (spy(VALUE));
            CREATE TYPE pair AS (a watched, b int);
            CREATE TABLE c (t_id int, tags watched[], p pair);
            CREATE INDEX ON c (t_id) WHERE spy(1);
            CREATE INDEX ON t (name) WHERE spy(1);
            ALTER TABLE t ADD CHECK (spy(id));
            INSERT INTO t DEFAULT VALUES; INSERT INTO c VALUES (1);""" + trigger(
                "IF spy(1) THEN INSERT INTO c VALUES (NEW.id, '{1}', ' (1,2)'); END IF;"
                "EXECUTE 'SELECT ' || spy(2) || '{1}'::watched[]::text"))
        report = told(found(admin))
        assert "reference_follows" in report
        assert "write_overflows" in told(found(admin, exclude=["c.t_id"]))


def test_another_roles_trigger_is_read_without_its_rights(server):
    author = new_role(server)
    with owned_database(server) as conn, superuser(server, conn) as admin:
        conn.execute(SERIAL + TRAIL + trigger(LOG))
        admin.execute(f"ALTER FUNCTION g() OWNER TO {author}; ALTER TABLE trail OWNER TO {author}")
        conn.execute("SET default_transaction_read_only = on")
        blockers = found(conn, severity="blocker", exclude=["trail.what"])
        assert [row.code for row in blockers] == ["write_overflows"]
