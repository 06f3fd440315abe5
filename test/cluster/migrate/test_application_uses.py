"""A use of a key blocks unless it holds for any bigint, and ordinary code does not block."""

import pytest

from application_helpers import SERIAL, UUID, found, function, told, trigger
from harness import one
from migration_helpers import fails, migrate_all

BIG = SERIAL.replace("serial", "bigserial")
CHILD = "CREATE TABLE c (t_id int REFERENCES t, note text);"
SHARED = SERIAL + "CREATE TABLE u (id bigint DEFAULT nextval('t_id_seq'));"
LOOK_UP = function("look_up(wanted int)", "SELECT name FROM t WHERE id = wanted", "text", "sql")
WIDE_LOOK_UP = LOOK_UP.replace(" int", " bigint")
NEWEST = function("newest()", "SELECT max(id) FROM t", "bigint", "sql")
ADD = "INSERT INTO t DEFAULT VALUES;"
PREFS = "CREATE TABLE prefs (j jsonb, who text);"
BOUNDS = "SELECT min(id), max(id) INTO low, high FROM t;"


def view(value):
    return f"CREATE VIEW v AS SELECT {value} AS x FROM t;"


def routine(body, declare="low bigint; high bigint; r record;"):
    return function("f()", f"DECLARE {declare} BEGIN {body}; END")


def query(sql, returns="bigint"):
    return function("f()", sql, returns, "sql")


# The schema, and a part of what the blocker says.
UNSAFE = {
    "argument": (SERIAL + LOOK_UP, "WHERE id = wanted); make argument wanted bigint"),
    "optional argument": (SERIAL + function(
        "f(p int)", "BEGIN PERFORM FROM t WHERE id = coalesce(p, id); END"), "argument p"),
    "passed on": (SERIAL + LOOK_UP + function("f(n int)", "BEGIN PERFORM look_up(n); END"),
                  "argument n"),
    "UUID argument": (UUID + function("f(p uuid)", "BEGIN DELETE FROM t WHERE id = $1; END"),
                      "make argument p bigint"),
    "variable": (SERIAL + routine("SELECT id INTO x FROM t", "x int;"), "variable x is integer"),
    "cursor": (SERIAL + routine("OPEN c; FETCH c INTO x", "c CURSOR FOR SELECT id FROM t; x int;"),
               "variable x"),
    "result": (SERIAL + query("SELECT max(id) FROM t", "int"), "make the result bigint"),
    "result column": (SERIAL + function("f()", "BEGIN RETURN QUERY SELECT name, id % 2 FROM t; END",
                                        "TABLE (a text, b int)"), "make result column b bigint"),
    "a function's key": (SERIAL + NEWEST + routine("NULL", "x int := newest();"), "variable x"),
    "narrow setting": (SERIAL + "CREATE POLICY p ON t USING (id = current_setting('a.b')::int)",
                       "reads a value for public.t.id as integer"),
    "narrow list": (SERIAL + function("f(p text)", """BEGIN
        DELETE FROM t WHERE id = ANY (string_to_array(p, ',')::int[]); END"""), "as integer[]"),
    "narrow function": (SERIAL + function("me()", "SELECT current_setting('a.b')::int", "int",
                                          "sql") + "CREATE POLICY p ON t USING (id = me())",
                        "make the result of me() bigint"),
    "handled": (SERIAL + trigger("BEGIN PERFORM NEW.id::int; EXCEPTION WHEN OTHERS THEN END"),
                "casts"),
    "cast of a quotient": (SERIAL + routine("PERFORM (id / 10)::int FROM t"), "casts"),
    "lock": (SERIAL + routine("PERFORM pg_advisory_xact_lock(9, id) FROM t"), "one bigint"),
    "padding": (SERIAL + trigger("NEW.name := 'N' || lpad(NEW.id::text, 8, '0')", "BEFORE INSERT"),
                "lpad()"),
    "padding with a prefix": (SERIAL + view("rpad('INV-' || id, 20)"), "rpad()"),
    "substr": (SERIAL + view("substr(id::text, 1, 6)"), "substr()"),
    "to_char": (SERIAL + view("to_char(id, 'FM000000')"), "to_char()"),
    "unlisted": (SERIAL + view("to_timestamp(id::numeric)"), "public.t.id"),
    "float": (SERIAL + routine("PERFORM random() * max(id) FROM t"), "applies *"),
    "product": (SERIAL + view("id * 1000"), "numeric"),
    "two keys added": (BIG + routine(BOUNDS + "PERFORM (low + high) / 2"), "applies +"),
    "sum": (SERIAL + query("SELECT sum(id) FROM t"), "make the result numeric"),
    "digits appended": (SERIAL + view("(id || '01')::bigint"), "casts"),
    "prefix in a short column": (SERIAL + "ALTER TABLE t ADD code varchar(20);" + routine(
        "UPDATE t SET code = format('INV-%s', id)"), "character varying(20)"),
    "subscript": (SERIAL + routine("PERFORM (ARRAY[1, 2])[id] FROM t"), "subscript"),
    "index": (BIG + "CREATE INDEX ON t (left(id::text, 4))", "left()"),
    "generated column": (BIG + "ALTER TABLE t ADD n text GENERATED ALWAYS AS "
                         "(lpad(id::text, 6, '0')) STORED", "lpad()"),
    "view of a view": (BIG + view("id") + "CREATE VIEW w AS SELECT x * 10 FROM v", "view public.w"),
    "count by difference": (SERIAL + view("max(id) - min(id)"), "count(*)"),
    "series": (SERIAL + "CREATE VIEW v AS SELECT generate_series(1, max(id)) FROM t", "steps"),
    "WHILE": (BIG + routine(BOUNDS + "WHILE low <= high LOOP low := low + 1000; END LOOP"),
              "low := low + 1000"),
    "from zero": (BIG + routine("""low := 0; LOOP high := low + 1000;
        DELETE FROM t WHERE id BETWEEN low AND high; EXIT WHEN NOT FOUND; low := high; END LOOP"""),
                  "steps"),
    "FOR": (BIG + routine(BOUNDS + "FOR i IN low..high LOOP END LOOP"), "variable i"),
    "recursion": (BIG + """CREATE VIEW v AS WITH RECURSIVE r(n) AS (SELECT min(id) FROM t
        UNION SELECT n + 100 FROM r WHERE n < (SELECT max(id) FROM t)) TABLE r""", "steps"),
    "capped log": (BIG + trigger("DELETE FROM t WHERE id <= NEW.id - 1000"), "subtracting"),
    "pruned": (SERIAL + routine("DELETE FROM t WHERE id < (SELECT max(id) FROM t) - 1000"),
               "subtracting"),
    "last ten": (SERIAL + view("id > (SELECT greatest(max(id) - 10, 0) FROM t)"), "subtracting"),
    "row before": (SERIAL + view("(SELECT name FROM t b WHERE b.id = t.id - 1)"), "lag()"),
    "last two": (SERIAL + routine(BOUNDS + "PERFORM FROM t WHERE id >= high - 1"), "subtracting"),
    "neighbours": (SERIAL + CHILD + view(
        "(SELECT count(*) FROM c WHERE t_id BETWEEN id AND id + 5)"), "adding"),
    "cutoff": (SERIAL + routine("""FOR i IN 1..3 LOOP SELECT max(id) INTO high FROM t;
        low := high - i; DELETE FROM t WHERE id < low; END LOOP"""), "subtracting"),
    "view of a call": (SERIAL + NEWEST + "CREATE VIEW v AS SELECT newest() x;"
                       "CREATE VIEW w AS SELECT x * 10 FROM v", "view public.w"),
    "lastval returned": (SERIAL + function("f()", f"BEGIN {ADD} RETURN lastval(); END", "int"),
                         "make the result bigint"),
    "lastval cast": (SERIAL + query(ADD + "SELECT lastval()::int"), "casts"),
    "lastval kept": (SERIAL + CHILD + routine(
        ADD + "INSERT INTO c VALUES (lastval()); SELECT lastval() INTO x", "x int;"), "variable x"),
    "record set": (SERIAL + function("f(j jsonb)", """BEGIN
        DELETE FROM t USING jsonb_to_recordset(j) x(id int) WHERE t.id = x.id; END"""),
                   "as integer"),
    "temporary table": (SERIAL + routine(
        "CREATE TEMP TABLE tt (n text, id int); INSERT INTO tt SELECT name, id FROM t"),
        "make column tt.id bigint"),
    "currval": (SERIAL + query("SELECT currval('t_id_seq')"), "sequence public.t_id_seq"),
    "serial sequence": (SERIAL + query("SELECT currval(pg_get_serial_sequence('t', 'id'))"),
                        "public.t_id_seq"),
    "sequence read": (SERIAL + query("SELECT last_value FROM t_id_seq"), "public.t_id_seq"),
    "sequence restarted": (SERIAL + routine("ALTER SEQUENCE t_id_seq RESTART"), "t_id_seq"),
    "fills a missing key": (SERIAL + trigger(
        "IF NEW.id IS NULL THEN NEW.id := nextval('t_id_seq'); END IF", "BEFORE INSERT"),
        "t_id_seq"),
    "shared currval": (SHARED + routine(
        "INSERT INTO t DEFAULT VALUES; low := currval('t_id_seq')"), "t_id_seq"),
    "shared nextval": (SHARED + routine("low := nextval('t_id_seq'); INSERT INTO t VALUES (low)"),
                       "t_id_seq"),
    "a reference's currval": (SERIAL + "CREATE TABLE c (x int DEFAULT currval('t_id_seq')"
                              " REFERENCES t)", "t_id_seq"),
    "currval in a default": (SERIAL + "ALTER TABLE t ALTER name SET DEFAULT currval('t_id_seq')",
                             "default value for column name"),
}

UNSAFE_TO_RENUMBER = {
    "kept sequence": (SERIAL + query("SELECT currval('t_id_seq')"), "t_id_seq"),
    "row copied": (SERIAL + "CREATE TABLE h (a bigint, b text, c timestamptz);"
                   + routine("INSERT INTO h SELECT * FROM t"), "list the columns"),
    "row made": (SERIAL + routine("PERFORM ROW(NULL, 'a', NULL)::t"), "list the columns"),
}

CONSTANTS = {
    "policy": "CREATE POLICY p ON t USING (id <> 1)",
    "role": "CREATE POLICY p ON t USING (id::text = current_user)",
    "list": "CREATE VIEW v AS SELECT FROM t WHERE id IN (0, 2)",
    "array": routine("DELETE FROM t WHERE id = ANY ('{1,2}')"),
    "range": "CREATE VIEW v AS SELECT FROM t WHERE 1000 > id",
    "text": "CREATE VIEW v AS SELECT FROM t WHERE id::text = '7'",
    "check": CHILD + "ALTER TABLE c ADD CHECK (t_id <> 1)",
    "partial index": CHILD + "CREATE INDEX ON c (note) WHERE t_id = 1",
    "WHEN": trigger("NULL", each="FOR EACH ROW WHEN (NEW.id = 1)"),
    "stored": CHILD + routine("INSERT INTO c VALUES (1), (2)"),
    "fallback": CHILD + "CREATE VIEW v AS SELECT coalesce(t_id, 1) FROM c",
    "variable": routine("DELETE FROM t WHERE id = admin", "admin CONSTANT int := 1;"),
    "function": query("SELECT 1", "int") + "CREATE VIEW v AS SELECT FROM t WHERE id = f()",
    "argument": WIDE_LOOK_UP + routine("PERFORM look_up(1)"),
    "a view's call": WIDE_LOOK_UP + "CREATE VIEW v AS SELECT look_up(1)",
    **{f"a {kind}'s call": WIDE_LOOK_UP + "CREATE TABLE s (x text);" + sql for kind, sql in {
        "policy": "CREATE POLICY p ON s USING (x = look_up(1))",
        "rule": "CREATE RULE r AS ON INSERT TO s DO ALSO SELECT look_up(1)",
        "default": "ALTER TABLE s ALTER x SET DEFAULT look_up(1)",
        "check": "ALTER TABLE s ADD CHECK (x <> look_up(1))",
        "generated column": "ALTER FUNCTION look_up IMMUTABLE;"
                            "ALTER TABLE s ADD y text GENERATED ALWAYS AS (look_up(1)) STORED",
    }.items()},
    "stored fallback": CHILD + function(
        "f(u bigint)", "INSERT INTO c VALUES (coalesce(u, 1))", language="sql"),
    "argument's default": CHILD + function(
        "f(OUT n int, a text, u bigint = 1)", "BEGIN INSERT INTO c VALUES (u); END", "int"),
    "a row that is 0": "INSERT INTO t VALUES (0); CREATE VIEW v AS SELECT FROM t WHERE id <> 0",
}

EMBEDDED = {
    "field": "id = (j ->> 'boss')::bigint",
    "subscript": "id = j['boss']::bigint",
    "piece": "id::text = split_part(who, ':', 2)",
    "prefix": "who = 'user:' || id",
    "pattern": "who LIKE format('%%/%s/%%', id)",
    "contained": "j @> jsonb_build_object('boss', id)",
    "field's name": "j ? id::text",
}

SAFE = {
    "next page": routine(BOUNDS + """PERFORM FROM t WHERE id >= low + 1 AND id <= high - 1;
        low := low + 1; PERFORM FROM t WHERE id BETWEEN low AND high AND high + 1 > id"""),
    "batches of rows": routine("""high := 0; LOOP SELECT min(id) INTO low FROM t WHERE id > high;
        EXIT WHEN low IS NULL; high := low + 999;
        DELETE FROM t WHERE id BETWEEN low AND high; END LOOP"""),
    "no limit": function("f(a bigint = 1, b bigint = NULL, c bigint = 0, d text = 'all')", """BEGIN
        PERFORM FROM t WHERE id >= a AND id <= coalesce(b, 9223372036854775807) AND id <> c
        OR id::text = d; END"""),
    "a message's key": PREFS + trigger(
        "PERFORM FROM t WHERE id = (NEW.j ->> 'id')::bigint", table="prefs") + function(
        "f(j jsonb)", """BEGIN INSERT INTO prefs SELECT to_jsonb(id), 'user:' || id FROM t
        WHERE id = (f.j ->> 'id')::bigint OR 'user:' || id = f.j ->> 'who'; END"""),
    "another table's lastval": "CREATE TABLE u (n serial);" + routine(
        ADD + "INSERT INTO u DEFAULT VALUES; x := lastval()", "x int;"),
    "wide temporary table": routine("""CREATE TEMP TABLE tt (n int, id bigint);
        INSERT INTO tt (id, n) SELECT id, 1 FROM t"""),
    "values": view("""concat(min(id), max(id) + 1, count(DISTINCT id), sum(id), avg(id),
        coalesce(max(id), 0), array_agg(id ORDER BY id), string_agg(id::text, ','),
        jsonb_agg(jsonb_build_object('id', id)), jsonb_object_agg(id, name), max(id % 16),
        max(md5(id::text)), max(hashint8(id)), max(format('/t/%s', id)), max(id::numeric * 10),
        max(lpad(id::text, 20, '0')), max(lpad(id::text, greatest(8, length(id::text)), '0')),
        max(to_char(id, 'FM0000000000000000000')), max(left('Order ' || id, 200)),
        max(snowflake_timestamp(id)), max(to_hex(id)), cardinality(array_agg(id)))"""),
    "no row named": CHILD + """CREATE VIEW v AS SELECT coalesce(t_id, 0) FROM c
        WHERE t_id > 0 AND t_id >= 1 AND t_id <> 0 AND t_id <> -1 AND t_id % 2 = 1;
        ALTER TABLE t ADD CHECK (id > 0)""",
    "wide setting": "CREATE POLICY p ON t USING (id = current_setting('a.b')::bigint)",
    "lock": routine("PERFORM pg_advisory_xact_lock(id), pg_try_advisory_lock(9, hashint8(id)) "
                    "FROM t"),
    "lock by a remainder": routine("PERFORM pg_advisory_lock(9, (id % 1000)::int) FROM t"),
    "keyset": routine("""low := 0; LOOP
        SELECT max(id) INTO high FROM (SELECT id FROM t WHERE id >= low ORDER BY id LIMIT 9) s;
        EXIT WHEN high IS NULL; UPDATE t SET name = '' WHERE id BETWEEN low AND high;
        low := high + 1; END LOOP"""),
    "gaps skipped": routine(BOUNDS + """WHILE low <= high LOOP low := low + 1000;
        SELECT min(id) INTO low FROM t WHERE id >= low; END LOOP"""),
    "rows counted": routine("""FOR r IN SELECT id FROM t LOOP n := n + 1;
        UPDATE t SET name = n WHERE id = r.id; RAISE NOTICE '%', r.id; END LOOP""",
                            "r record; n int := 0;"),
    "tree": """ALTER TABLE t ADD parent int REFERENCES t; CREATE VIEW v AS
        WITH RECURSIVE r(id, depth, path) AS (SELECT id, 1, ARRAY[id] FROM t WHERE parent IS NULL
            UNION ALL SELECT t.id, depth + 1, path || t.id FROM t JOIN r ON t.parent = r.id
            WHERE t.id <> ALL (path) AND depth < 9) SELECT *, array_to_string(path, '.') FROM r""",
    "rentals": CHILD + function("held(p bigint, days int, OUT n int)", """DECLARE k t.id%TYPE;
        BEGIN SELECT count(*), max(id) INTO n, k FROM t LEFT JOIN c ON t_id = id
              WHERE id = p AND made > now() - days * interval '1 day' LIMIT days; END""", "int"),
    "whole rows": function("newest()", "BEGIN RETURN QUERY SELECT * FROM t; END", "SETOF t"),
    "audit": "CREATE EXTENSION hstore; CREATE TABLE audit (k text, j jsonb, h hstore);" + trigger(
        """INSERT INTO audit VALUES (NEW.id, to_jsonb(NEW) - 'name', hstore(NEW) - hstore(OLD));
        PERFORM pg_notify('t', json_build_object('id', NEW.id)::text), pg_notify('t', NEW.id::text);
        NEW.made := now()""", "BEFORE INSERT OR UPDATE"),
    "lastval": CHILD + routine("INSERT INTO t DEFAULT VALUES; INSERT INTO c VALUES (lastval())"),
    "the sequence's other table": SHARED.removeprefix(SERIAL) + routine(
        "PERFORM FROM t; INSERT INTO u VALUES (nextval('t_id_seq')); low := currval('t_id_seq')"),
    "another column's sequence": "ALTER TABLE t ADD n serial;" + query(
        "SELECT currval(pg_get_serial_sequence('t', 'n'))"),
}


def about_code(conn, **options):
    return [row for row in found(conn, **options) if row.severity == "blocker"
            or row.code in ("unsafe_use", "key_constant", "embedded_key", "unread_code")]


def assert_blocks(conn, code, text, **options):
    findings = about_code(conn, **options)
    assert {(row.severity, row.code) for row in findings} == {("blocker", code)}, told(findings)
    assert text in told(findings)
    with fails("55000", code), conn.transaction():
        migrate_all(conn, ["t"], **options)
    migrate_all(conn, ["t"], accept=[code], **options)


@pytest.mark.parametrize("case", UNSAFE)
def test_an_unsafe_use_blocks_until_accepted(conn, case):
    schema, text = UNSAFE[case]
    conn.execute(schema)
    assert_blocks(conn, "unsafe_use", text)


@pytest.mark.parametrize("case", UNSAFE_TO_RENUMBER)
def test_what_a_renumbering_breaks_blocks(conn, case):
    schema, text = UNSAFE_TO_RENUMBER[case]
    conn.execute(schema)
    assert_blocks(conn, "unsafe_use", text, renumber=True)


@pytest.mark.parametrize("case", CONSTANTS)
def test_a_constant_blocks_a_renumbering_only(conn, case):
    conn.execute(SERIAL + CONSTANTS[case])
    assert told(about_code(conn)) == ""
    assert_blocks(conn, "key_constant", "by the constant", renumber=True)


@pytest.mark.parametrize("case", EMBEDDED)
def test_a_key_inside_a_value_blocks_a_renumbering_only(conn, case):
    conn.execute(SERIAL + PREFS + f"CREATE VIEW v AS SELECT FROM t JOIN prefs ON {EMBEDDED[case]}")
    assert told(about_code(conn)) == ""
    assert_blocks(conn, "embedded_key", "inside the values of public.prefs.", renumber=True)


@pytest.mark.parametrize("renumber", [False, True])
@pytest.mark.parametrize("case", SAFE)
def test_ordinary_code_is_not_named(conn, case, renumber):
    conn.execute(SERIAL + SAFE[case])
    assert told(about_code(conn, renumber=renumber)) == ""


def test_only_what_the_type_breaks_blocks_before_activation(conn):
    conn.execute(SERIAL + LOOK_UP + routine("PERFORM pg_advisory_lock(9, id) FROM t"))
    assert [(row.severity, row.object) for row in about_code(conn, activate=False)] == [
        ("blocker", "function public.f()"), ("warning", "function public.look_up(integer)")]
    conn.execute("DROP FUNCTION f")
    migrate_all(conn, ["t"], activate=False)
    assert_blocks(conn, "unsafe_use", "argument wanted")


def test_a_later_call_is_blocked_only_by_what_it_changes(conn):
    conn.execute(SERIAL + LOOK_UP + "CREATE TABLE c (x int); CREATE TABLE d (x int);"
                 "CREATE VIEW v AS SELECT x * 10 FROM d")
    migrate_all(conn, ["t"], accept=["unsafe_use"])
    migrate_all(conn, ["t"], also=["c.x"])
    with fails("55000", "view public.v"):
        migrate_all(conn, ["t"], also=["d.x"])


@pytest.mark.parametrize("schema, code, options", [
    (trigger("v := NEW.id; NEW.name := lpad(NEW.id::text, 8)", "BEFORE INSERT", "v int;"),
     "trigger_fails", {}),
    ("ALTER TABLE t ADD CHECK (id IN (1, 2))", "check_fails", {"renumber": True})])
def test_an_object_that_is_certain_to_fail_has_one_code(conn, schema, code, options):
    conn.execute(SERIAL + schema)
    assert_blocks(conn, code, "", **options)


def test_the_survey_counts_a_function_among_the_blockers(conn):
    conn.execute(SERIAL + LOOK_UP)
    assert one(conn, "SELECT blockers FROM snowflake_survey()") == 1
