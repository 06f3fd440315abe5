"""Blockers, warnings and bad options."""

import pytest

from harness import one
from migration_helpers import (column_type, fails, findings, migrate, new_role, owned_database,
                               plan, superuser)

SERIAL = "CREATE TABLE t (id serial PRIMARY KEY, name text, made timestamp);"
UUID = "CREATE TABLE t (id uuid PRIMARY KEY, name text, made timestamp);"
TEXT = "CREATE TABLE t (id text PRIMARY KEY); CREATE MATERIALIZED VIEW m AS TABLE t;"
NARROW = "CREATE FUNCTION narrow(int) RETURNS int IMMUTABLE RETURN $1;"

# The schema, the options, and what the blocker says.
BLOCKED = {
    "no key": ("CREATE TABLE t (a int, b int, PRIMARY KEY (a, b))", {}, "t: it has no primary key"),
    "date": ("CREATE TABLE t (id date PRIMARY KEY)", {}, "date, holds neither"),
    "fraction": ("CREATE TABLE t (id numeric PRIMARY KEY); INSERT INTO t VALUES (1.0), (1.5)", {},
                 "same as a bigint in 1 row (such as 1.5)"),
    "padded digits": ("CREATE TABLE t (id text PRIMARY KEY);"
                      "INSERT INTO t VALUES ('7'), ('007'), ('9223372036854775808')", {},
                      "same as a bigint in 2 rows"),
    "two spellings": ("CREATE TABLE t (id text PRIMARY KEY);"
                      "INSERT INTO t VALUES (repeat('a', 32)), (repeat('A', 32))", {},
                      "it repeats"),
    "a reference": ("CREATE TABLE p (id int PRIMARY KEY);"
                    "CREATE TABLE t (id int PRIMARY KEY REFERENCES p)", {},
                    "refers to public.p.id"),
    "inherited": ("CREATE TABLE p (id int); CREATE TABLE t (PRIMARY KEY (id)) INHERITS (p)", {},
                  "migrate its parent table, public.p"),
    "two parents": (SERIAL + "CREATE TABLE a (x int REFERENCES t); CREATE TABLE b (x int);"
                    "CREATE TABLE c () INHERITS (a, b)", {}, "c.x: it is inherited from several"),
    "partition key": ("CREATE TABLE t (id int PRIMARY KEY) PARTITION BY HASH (id)", {},
                      "t.id: it is a partition key"),
    "partition expression": (SERIAL + "CREATE TABLE c (x int REFERENCES t) "
                             "PARTITION BY LIST ((x % 4))", {}, "c.x: it is a partition key"),
    "generated from": (SERIAL + "ALTER TABLE t ADD twice int GENERATED ALWAYS AS (id * 2) STORED",
                       {},
                       "column twice of table public.t: it is generated from the key"),
    "generated": (SERIAL + "CREATE TABLE c (a text, x int GENERATED ALWAYS AS (a::int) STORED "
                  "REFERENCES t)", {}, "c.x: it is a generated column"),
    "domain": (SERIAL + "CREATE DOMAIN d AS int CHECK (VALUE > 0);"
               "CREATE TABLE c (x d REFERENCES t)", {}, "c.x: its domain, public.d"),
    "row type": (SERIAL + "CREATE TYPE pair AS (a t); CREATE TABLE history (was pair[])", {},
                 "column was of table public.history: it stores rows of public.t"),
    "view's row type": (SERIAL + "CREATE VIEW v AS TABLE t; CREATE TABLE history (was v)", {},
                        "column was of table public.history"),
    "typed table": ("CREATE TYPE r AS (id int); CREATE TABLE t OF r (PRIMARY KEY (id))", {},
                    "typed"),
    "cycle": (SERIAL + "CREATE VIEW a AS SELECT id FROM t; CREATE VIEW b AS TABLE a;"
              "CREATE OR REPLACE VIEW a AS SELECT id FROM t UNION TABLE b", {}, "cycle"),
    "operator class": ("CREATE TABLE t (id text PRIMARY KEY);"
                       "CREATE INDEX t_like ON t (id text_pattern_ops)", {}, "index public.t_like"),
    "used sequence": (SERIAL + "CREATE VIEW v AS SELECT nextval('t_id_seq')", {},
                      "view public.v uses it"),
    "narrow call": (SERIAL + NARROW + "CREATE VIEW a AS SELECT id, name, made FROM t GROUP BY id;"
                    "CREATE VIEW b AS SELECT narrow(id) FROM a", {},
                    "view public.b: it does not work"),
    "narrow rule": (SERIAL + NARROW + "CREATE RULE r AS ON DELETE TO t DO SELECT narrow(old.id)",
                    {}, "rule r on table public.t: it does not work"),
    "narrow index": (SERIAL + NARROW + "CREATE INDEX i ON t (narrow(id))", {},
                     "index public.i: it does"),
    "UUID policy": (UUID + "CREATE POLICY mine ON t USING (id = current_setting('a.b')::uuid)", {},
                    "policy mine on table public.t: it does not work"),
    "narrow variable": (SERIAL + "CREATE FUNCTION f() RETURNS void LANGUAGE plpgsql AS "
                        "'DECLARE x integer; BEGIN SELECT id INTO x FROM t; END'", {},
                        "function public.f()"),
    "named sequence": (SERIAL + "CREATE FUNCTION f() RETURNS bigint LANGUAGE sql AS "
                       "$$ SELECT currval('t_id_seq') $$", {}, "sequence public.t_id_seq"),
    "UUID function": (UUID + "CREATE FUNCTION f(wanted uuid) RETURNS text "
                      "BEGIN ATOMIC SELECT name FROM t WHERE id = wanted; END", {},
                      "function public.f"),
    "stored view's index": (TEXT + "CREATE INDEX i ON m (id text_pattern_ops)", {},
                            "index public.i: it indexes column id"),
    "stored view's storage": (TEXT + "ALTER MATERIALIZED VIEW m ALTER id SET STORAGE EXTERNAL", {},
                              "m.id: it has a storage"),
    "old keys in partitions": ("CREATE TABLE t (id uuid, k int) PARTITION BY LIST ((k % 2))",
                               {"key": "id"}, "old keys could not be kept unique"),
    "UUID default": (UUID + "CREATE TABLE c (x uuid DEFAULT gen_random_uuid() REFERENCES t)", {},
                     "c.x: its default"),
    "no zone": (UUID, {"time_from": "made"}, "t.made: it has no time zone"),
    "name taken": (UUID, {"keep_old_as": "name"}, "t.name: the column for the old keys"),
    "also of another kind": (UUID + "CREATE TABLE c (x int)", {"also": ["c.x"]}, "c.x: its type"),
    "also orphan": (UUID + "CREATE TABLE c AS SELECT 'junk' AS x", {"also": ["c.x"]},
                    "and so has no parent, in 1 row (such as junk)"),
    "hidden orphan": (UUID + "CREATE TABLE c AS SELECT gen_random_uuid() AS x;"
                      "ALTER TABLE c ADD FOREIGN KEY (x) REFERENCES t NOT VALID,"
                      "ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY", {},
                      "c.x: its value has no"),
    "ended layout": (SERIAL, {"layout": "epoch=2020-01-01 time=20 worker=10 sequence=12"},
                     "covers only"),
}

WARNED = {
    "reference": (SERIAL + "CREATE TABLE c (t_id int)", "public.c.t_id"),
    "array": (SERIAL + "CREATE TABLE c (t_ids int[])", "public.c.t_ids"),
    "new keys": (UUID, "start them afterwards. The old keys move to a new last column, such as"),
    "new type": ("CREATE TABLE t (id numeric PRIMARY KEY)", "clients must be restarted"),
    "stale contents": (UUID + "CREATE MATERIALIZED VIEW m AS TABLE t", "as by REFRESH"),
}


@pytest.mark.parametrize("case", BLOCKED)
def test_the_plan_and_the_migration_name_the_blocker(conn, case):
    schema, options, blocker = BLOCKED[case]
    conn.execute(schema)
    assert blocker in findings(conn, "t", "blocker", **options)
    with fails("55000", blocker), conn.transaction():
        migrate(conn, "t", **options)


@pytest.mark.parametrize("case", WARNED)
def test_a_warning_stops_nothing(conn, case):
    schema, warning = WARNED[case]
    conn.execute(schema)
    assert warning in findings(conn, "t", "warning")
    migrate(conn, "t")
    assert column_type(conn, "t", "id") == "bigint"


def test_a_partitions_not_null_constraint_is_renamed_only_with_a_warning(conn):
    conn.execute(SERIAL + """
        CREATE TABLE p (x int NOT NULL REFERENCES t, k int) PARTITION BY LIST (k);
        CREATE TABLE p1 (x int NOT NULL, k int);
        ALTER TABLE p ATTACH PARTITION p1 DEFAULT""")
    exists = "SELECT count(*) FROM pg_constraint WHERE conname = 'p1_x_not_null'"
    existed, warnings = one(conn, exists), findings(conn, "t", "warning")
    migrate(conn, "t")
    assert ("constraint p1_x_not_null" in warnings) == (one(conn, exists) < existed)


def test_every_blocker_comes_at_once_and_first(conn):
    conn.execute(UUID + """
        INSERT INTO t VALUES (gen_random_uuid());
        CREATE TABLE a (x uuid REFERENCES t) PARTITION BY HASH (x);
        CREATE TABLE b AS SELECT gen_random_uuid() AS x;
        CREATE VIEW v AS SELECT uuid_send(id) FROM t""")
    options = {"time_from": "made", "also": ["b.x"]}
    rows = plan(conn, "t", **options)
    assert [row.step for row in rows] == list(range(1, len(rows) + 1))
    assert sorted(row.object for row in rows[:5] if row.severity == "blocker") == [
        "public.a.x", "public.b.x", "public.t.made", "public.t.made", "view public.v"]
    with fails("55000", "and 4 more"), conn.transaction():
        migrate(conn, "t", **options)


def test_sound_schemas_raise_no_false_alarm(conn):
    conn.execute(UUID + """
        CREATE TABLE other (id uuid PRIMARY KEY, t_id uuid REFERENCES t, paid int);
        CREATE TABLE c (t_id uuid REFERENCES other);
        CREATE FUNCTION all_t() RETURNS SETOF t LANGUAGE sql AS 'TABLE t';
        CREATE FUNCTION label(t) RETURNS text LANGUAGE sql AS 'SELECT $1.name';
        CREATE VIEW a AS SELECT o.id FROM all_t() x JOIN other o ON o.t_id = x.id;
        CREATE VIEW b AS SELECT label(t), 'public.t' AS text, array_append('{}'::t[], t) FROM t
            WHERE id IS NOT NULL;
        CREATE VIEW d AS SELECT o.id FROM json_populate_record(NULL::t, '{}') x, other o
            WHERE o.t_id = x.id""")
    assert findings(conn, "t", "blocker") == ""
    assert "likely a reference" not in findings(conn, "t", "warning")
    migrate(conn, "t")


@pytest.mark.parametrize("user", [
    "CREATE VIEW v AS SELECT cardinality('{}'::t[])", "CREATE TEMPORARY VIEW v AS TABLE t",
    "CREATE FUNCTION f() RETURNS jsonb RETURN to_jsonb(NULL::t)",
    "CREATE FUNCTION f(x t DEFAULT NULL) RETURNS int LANGUAGE sql AS 'SELECT 1'",
    "CREATE TABLE o (j jsonb CHECK ((jsonb_populate_record(NULL::t, j)).name <> ''))"])
def test_a_clean_plan_is_carried_out(conn, user):
    conn.execute(SERIAL + user)
    assert findings(conn, "t", "blocker") == ""
    migrate(conn, "t")


def test_what_only_the_migration_can_find_is_named_and_rolled_back(conn):
    conn.execute(SERIAL + """INSERT INTO t DEFAULT VALUES;
        CREATE MATERIALIZED VIEW m AS SELECT id, 1 / (count(*) OVER () - 2) FROM t;
        INSERT INTO t DEFAULT VALUES""")
    with fails("55000", "materialized view public.m", "division by zero"), conn.transaction():
        migrate(conn, "t", renumber=True)
    assert column_type(conn, "t", "id") == "integer"
    assert one(conn, "SELECT count(*) FROM snowflake_migrations") == 0


def test_other_roles_and_extensions_objects_are_blockers(server):
    stranger = new_role(server)
    with owned_database(server) as conn, superuser(server, conn) as admin:
        conn.execute(SERIAL + "CREATE VIEW packaged AS TABLE t")
        admin.execute(f"""
            CREATE TABLE c (x int REFERENCES t); ALTER TABLE c OWNER TO {stranger};
            CREATE VIEW v AS TABLE t; ALTER VIEW v OWNER TO {stranger};
            ALTER EXTENSION plpgsql ADD VIEW packaged;
            CREATE FOREIGN DATA WRAPPER nothing; CREATE SERVER nowhere FOREIGN DATA WRAPPER nothing;
            CREATE FOREIGN TABLE far () INHERITS (t) SERVER nowhere;
            ALTER TABLE far OWNER TO {conn.info.user};
            CREATE SCHEMA closed; CREATE VIEW closed.d AS TABLE t;
            ALTER VIEW closed.d OWNER TO {conn.info.user}""")
        with fails("55000", f"public.c: it belongs to role {stranger}",
                   "far.id: it is in a foreign",
                   f"view public.v: it belongs to role {stranger}", "privilege on schema closed",
                   "view public.packaged: it belongs to extension plpgsql"):
            migrate(conn, "t")


@pytest.mark.parametrize("table, options", [
    (None, {}), ("t_pkey", {}), ("t", {"key": "absent"}), ("t", {"key": "ctid"}),
    ("t", {"also": ["t"]}), ("t", {"also": ["t.absent"]}), ("t", {"also": ["t.id; SELECT"]}),
    ("t", {"also": [None]}), ("t", {"time_from": "name"}), ("t", {"time_from": "absent"}),
    ("t", {"time_zone": "Mars/Olympus"}), ("t", {"bad_time": "ignore"}), ("t", {"worker": 1024}),
    ("t", {"worker": -1}), ("t", {"lock_timeout": "soon"}), ("t", {"retries": -1}),
    ("t", {"keep_old_as": ""}), ("t", {"activate": False})])
def test_bad_options(conn, table, options):
    conn.execute(UUID)
    for attempt in (plan, migrate):
        with fails("22023"), conn.transaction():
            attempt(conn, table, **options)


@pytest.mark.parametrize("labelled, column", [("v", 0), ("t", 1)])
def test_a_label_needs_its_provider(db, labelled, column):
    db.execute(UUID + "CREATE VIEW v AS TABLE t")
    db.execute("INSERT INTO pg_seclabel VALUES (%s::regclass, 'pg_class'::regclass, %s, "
               "'gone', 'secret')",
               [labelled, column])
    assert "provider gone is not loaded" in findings(db, "t", "blocker")
