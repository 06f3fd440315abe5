"""Changes, during an online migration, to what its saved SQL names: each definition is kept."""

import threading

import pytest

from copy_helpers import Held, assert_same_schema, migrate_online, paused_after
from harness import one, wait_until
from migration_helpers import fails, migrate, new_role, superuser
from shadow_helpers import another, assert_migrated, make_family, run_phases, twin_database


def swap_names(rename, first, second):
    """`rename` has a place for the present name, and one for the new."""
    return ";".join(rename.format(*names)
                    for names in ((first, "aside"), (second, first), ("aside", second)))


ENUM = "CREATE TYPE plan AS ENUM ('free', 'pro');"
LABELS = swap_names("ALTER TYPE plan RENAME VALUE '{}' TO '{}'", "free", "pro")
FUNCTIONS = """
    CREATE FUNCTION f(int) RETURNS boolean IMMUTABLE RETURN true;
    CREATE FUNCTION g(int) RETURNS boolean IMMUTABLE RETURN false;"""
# What is there at first, and what is done meanwhile. {a} and {b} are roles.
CHANGES = {
    "label": (ENUM + "CREATE VIEW v AS SELECT id, 'pro'::plan FROM t", LABELS),
    "label in an array in a row": (
        ENUM + "CREATE TYPE offer AS (plans plan[]);"
               "CREATE POLICY p ON t USING (id > 0 AND '({{pro}})'::offer IS NOT NULL)", LABELS),
    "label in an index": (
        ENUM + "ALTER TABLE c ADD p plan; CREATE INDEX ON c (t_id) WHERE p = 'pro'", LABELS),
    "attribute": (
        "CREATE TYPE pair AS (x int, y int); CREATE TABLE o (p pair);"
        "CREATE VIEW v AS SELECT id, (p).x AS first FROM t, o",
        swap_names("ALTER TYPE pair RENAME ATTRIBUTE {} TO {}", "x", "y")),
    "relation in an array": (
        "CREATE TABLE x (); CREATE TABLE y ();"
        "CREATE VIEW v AS SELECT id, '{{x}}'::regclass[] FROM t",
        swap_names("ALTER TABLE {} RENAME TO {}", "x", "y")),
    "collation": (
        'CREATE COLLATION x FROM "C"; CREATE COLLATION y FROM "POSIX";'
        "CREATE VIEW v AS SELECT id, n::text COLLATE x FROM t",
        swap_names("ALTER COLLATION {} RENAME TO {}", "x", "y")),
    "role in a policy": ("CREATE POLICY p ON t TO {a} USING (id > 0)",
                         swap_names("ALTER ROLE {} RENAME TO {}", "{a}", "{b}")),
    "role in a column's grant": ("CREATE VIEW v AS SELECT id FROM t; GRANT SELECT (id) ON v TO {a}",
                                 swap_names("ALTER ROLE {} RENAME TO {}", "{a}", "{b}")),
    "default privileges": (
        "CREATE VIEW v AS SELECT id FROM t",
        "ALTER DEFAULT PRIVILEGES FOR ROLE {owner} GRANT SELECT ON TABLES TO {a}")}


@pytest.mark.parametrize("name, after", [
    *((name, "copy_index") for name in CHANGES),
    *((name, "require_same_statements") for name in CHANGES if name != "relation in an array")])
def test_the_result_is_that_of_a_migration_after_the_change(server, owner, name, after):
    def load(conn):
        make_family(conn, rows=20)
        conn.execute(setup)

    roles = {"a": new_role(server), "b": new_role(server), "owner": owner.info.user}
    setup, change = (statements.format(**roles) for statements in CHANGES[name])
    with twin_database(server, owner, load) as twin:
        with paused_after(server, owner, after) as migration:
            for conn in [owner] if "ALTER ROLE" in change else [owner, twin]:
                with superuser(server, conn) as admin:
                    admin.execute(change)
        migration.result()
        migrate(twin, "t")
        assert_same_schema(server, owner, twin)


def test_a_change_during_the_shadow_method_s_finish(server, owner):
    make_family(owner, "uuid")
    owner.execute(ENUM + "CREATE VIEW v AS SELECT id, 'pro'::plan FROM t")
    run_phases(owner, "t", last="verify")
    with Held(server, owner):
        owner.execute(LABELS)
    assert one(owner, "SELECT plan::text FROM v LIMIT 1") == "free"


@pytest.mark.parametrize("setup, there, back", [
    (ENUM + "ALTER TABLE t ADD p plan DEFAULT 'pro', ADD CHECK (p = 'free' OR id IS NOT NULL)",
     LABELS, LABELS),
    (FUNCTIONS + "ALTER TABLE t ADD CHECK (id IS NOT NULL OR g(n))",
     *[swap_names("ALTER FUNCTION {} RENAME TO {}", "f", "g")] * 2),
    (FUNCTIONS + "CREATE INDEX ON t (n) WHERE f(n)",
     *(f"CREATE OR REPLACE FUNCTION f(int) RETURNS boolean IMMUTABLE RETURN {value}"
       for value in ("false", "true")))], ids=["label", "function's name", "function's body"])
def test_rows_that_were_copied_under_a_change_that_is_undone_are_copied_again(
        server, owner, setup, there, back):
    file_of_copy = "SELECT pg_relation_filenode(_snowflake.work_table_name('copy', %s::regclass))"
    make_family(owner)
    owner.execute(setup)
    with Held(server, owner):
        files = {table: one(owner, file_of_copy, [table]) for table in "tc"}
        owner.execute(there)
        owner.execute(back)
    assert [table for table in "tc"
            if one(owner, "SELECT pg_relation_filenode(%s)", [table]) == files[table]] == ["c"]


def test_a_constraint_that_the_key_s_domain_gains_is_not_lost(server, owner):
    owner.execute("CREATE DOMAIN ref AS int; CREATE TABLE t (id serial PRIMARY KEY);"
                  "CREATE TABLE c (t_id ref REFERENCES t)")
    with pytest.raises(Exception, match="domain"), Held(server, owner):
        owner.execute("ALTER DOMAIN ref ADD CHECK (VALUE <> 13)")


def test_unrelated_changes_do_not_disturb_it(server, owner):
    def churn():
        with another(server, owner) as conn, superuser(server, owner) as admin:
            while not is_over.is_set():
                admin.execute("CREATE ROLE passer_by")
                conn.execute("""
                    CREATE TEMP TABLE scratch (id serial PRIMARY KEY, p plan);
                    CREATE SCHEMA elsewhere; CREATE TYPE elsewhere.plan AS ENUM ('pro');
                    CREATE TABLE elsewhere.t (id serial PRIMARY KEY, p plan);
                    CREATE FUNCTION elsewhere.f(int) RETURNS int RETURN 1;
                    ALTER DEFAULT PRIVILEGES IN SCHEMA elsewhere
                        GRANT SELECT ON TABLES TO passer_by;
                    GRANT USAGE ON SCHEMA public TO PUBLIC""")
                conn.execute("TRUNCATE o; ANALYZE o")
                conn.execute("DROP TABLE scratch; DROP SCHEMA elsewhere CASCADE")
                admin.execute("DROP ROLE passer_by")

    make_family(owner)
    owner.execute(ENUM + "CREATE TABLE o (p plan);"
                         "CREATE VIEW v AS SELECT id FROM t, o WHERE p = 'pro'")
    is_over, other = threading.Event(), threading.Thread(target=churn)
    other.start()
    try:
        notices = migrate_online(owner, "t", batch_size=100, pause="20ms")
        assert other.is_alive()
    finally:
        is_over.set()
        other.join()
    assert "checking the migration again" not in notices and "during the swap" not in notices
    assert_migrated(owner)


POLYMORPHIC = """
    CREATE TYPE kind AS ENUM ('Post', 'Photo');
    CREATE TABLE t (id serial PRIMARY KEY); INSERT INTO t SELECT FROM generate_series(1, 5);
    CREATE TABLE r (kind kind, thing int); INSERT INTO r VALUES ('Post', 1), ('Photo', 2)"""
POSTS = {"renumber": True, "also": ["r.thing -> t when kind = 'Post'"]}
RENAME = "ALTER TYPE kind RENAME VALUE '{}' TO '{}'"


def test_the_label_of_a_condition_is_renamed(server, owner):
    owner.execute(POLYMORPHIC)
    with fails("55000", "no row has kind = 'Post'"), Held(server, owner, **POSTS):
        owner.execute(RENAME.format("Post", "Article"))
    assert one(owner, "SELECT count(*) FROM r JOIN t ON id = thing") == 2


def test_it_is_renamed_only_while_the_rows_are_copied(server, owner):
    owner.execute(POLYMORPHIC)
    with Held(server, owner, "fill", **POSTS) as migration, another(server, owner) as report:
        report.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")  # holds back the swap
        owner.execute(RENAME.format("Post", "Article"))
        migration.release()
        wait_until(lambda: one(owner, "SELECT phase = 'catch up' FROM snowflake_migrations"))
        owner.execute(RENAME.format("Article", "Post"))
    assert one(owner, "SELECT array_agg(kind::text) FROM r JOIN t ON id = thing") == ["Post"]
