"""Keys that have nothing in common are copied and swapped apart, one group after another."""

import contextlib
import re

import pytest

from copy_helpers import all_rows, assert_clean, assert_same_schema, migrate_online
from harness import one
from migration_helpers import column_type, fails, migrate_all, plan_all, schema_dump, superuser
from shadow_helpers import another, run_command, twin_database
from torture.copy_campaign import add_gate, stopped_at

TABLES = "".join(f"""
    CREATE TABLE {name} (id serial PRIMARY KEY, n int UNIQUE);
    INSERT INTO {name} (n) SELECT generate_series(1, 50);""" for name in "abc")
# Only the first table has the time column, and the first and last have a reference in "also".
DATED = """ALTER TABLE a ADD at timestamptz DEFAULT '2024-01-01Z';
           CREATE TABLE of_a AS SELECT id AS ref, n FROM a;
           CREATE TABLE of_c AS SELECT id AS ref, n FROM c"""
RENUMBER = "'{a,b,c}', renumber => true, time_from => 'at', also => '{of_a.ref->a, of_c.ref->c}'"


def groups(notices):
    """The tables of each group that was announced, as in "a b"."""
    return [" ".join(re.findall(r"public\.(\w+)\.id", keys))
            for keys in re.findall(r"^group \d+ of \d+: (.*)", notices, re.MULTILINE)]


def phases(conn):
    return dict(conn.execute("SELECT tbl::text, phase FROM snowflake_migrations").fetchall())


@contextlib.contextmanager
def paused(server, conn, routine, passes, arguments=""):
    """A migration that waits after an internal routine, which it first passes so many times."""
    with superuser(server, conn) as admin:
        add_gate(admin, routine)
    with stopped_at(lambda: another(server, conn), routine,
                    f"CALL snowflake_migrate_online({arguments})", passes) as migration:
        yield migration


def interrupt(server, conn, routine, passes, arguments=""):
    with paused(server, conn, routine, passes, arguments) as migration:
        conn.execute("SELECT pg_cancel_backend(pid) FROM pg_locks"
                     " WHERE locktype = 'advisory' AND NOT granted")
        assert migration.exception().sqlstate == "57014"


def assert_renumbered(server, conn):
    assert phases(conn) == dict.fromkeys("abc", "done")
    for table in "ac":
        assert one(conn, f"SELECT count(*) FROM {table} JOIN of_{table} USING (n)"
                         " WHERE ref = id AND id > 2 ^ 32") == 50
    assert one(conn, "SELECT min(id) FROM b") > 2 ** 32
    assert one(conn, "SELECT bool_and(snowflake_timestamp(id) = at) FROM a")
    assert_clean(server, conn)


@pytest.mark.parametrize("tie", [
    "ALTER TABLE c ADD a_id int REFERENCES a",
    "ALTER TABLE a ADD code text UNIQUE; ALTER TABLE c ADD a_code text REFERENCES a (code)",
    "CREATE TABLE link (a_id int REFERENCES a, c_id int REFERENCES c)",
    "CREATE TABLE link (x int, y int, day int) PARTITION BY LIST (day);"
    "CREATE TABLE one PARTITION OF link (FOREIGN KEY (x) REFERENCES a) FOR VALUES IN (1);"
    "CREATE TABLE two PARTITION OF link (FOREIGN KEY (y) REFERENCES c) FOR VALUES IN (2)",
    "CREATE TABLE heir () INHERITS (a); ALTER TABLE heir ADD c_id int REFERENCES c",
    "CREATE VIEW v AS SELECT a.id, c.id AS other FROM a, c",
    "CREATE VIEW v AS SELECT a.id, c.n FROM a, c",
    "CREATE VIEW v AS TABLE a; CREATE MATERIALIZED VIEW m AS SELECT v.n, c.id FROM v, c",
    "ALTER TABLE c ALTER id SET DEFAULT nextval('a_id_seq'); DROP SEQUENCE c_id_seq",
    "CREATE FUNCTION f() RETURNS bigint RETURN (SELECT max(a.id) + count(c.id) FROM a, c)",
    "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS"
    " 'BEGIN INSERT INTO c (id) VALUES (OLD.id); RETURN NULL; END';"
    "CREATE TRIGGER keep AFTER DELETE ON a FOR EACH ROW EXECUTE FUNCTION f()",
])
def test_what_ties_two_keys_together(server, owner, tie):
    with twin_database(server, owner, lambda conn: conn.execute(TABLES + tie)) as twin:
        notices = migrate_online(owner)
        migrate_all(twin)
        assert groups(notices) == ["a c", "b"] and "again" not in notices
        assert_same_schema(server, owner, twin)
        assert all_rows(server, owner) == all_rows(server, twin)
    assert_clean(server, owner)


def test_references_in_one_table_tie_their_keys(owner):
    owner.execute(TABLES + "CREATE TABLE note (about int, kind text)")
    also = ["note.about -> a when kind = 'A'", "note.about -> b when kind = 'B'"]
    assert groups(migrate_online(owner, also=also, renumber=True)) == ["a b", "c"]


def test_a_blocked_key_that_is_skipped_ties_no_others(owner):
    owner.execute(TABLES + """ALTER TABLE b ADD CHECK (id < 100);
        CREATE VIEW v AS SELECT a.id, b.n FROM a, b; CREATE VIEW w AS SELECT c.id, b.n FROM c, b""")
    assert groups(migrate_online(owner, skip_blocked=True)) == ["a", "c"]


def test_shared_code_ties_no_keys_and_each_warning_comes_once(owner):
    owner.execute(TABLES + """
        CREATE FUNCTION is_fine(anyelement) RETURNS boolean IMMUTABLE LANGUAGE plpgsql AS
            'BEGIN RETURN true; END';
        CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END'""")
    for table in "abc":
        owner.execute(f"""
            ALTER TABLE {table} ADD CHECK (is_fine(n));
            CREATE TRIGGER touch BEFORE INSERT ON {table} FOR EACH ROW EXECUTE FUNCTION touch()""")
    notices = migrate_online(owner)
    assert groups(notices) == ["a", "b", "c"] and "group 2 of 3: public.b.id" in notices
    assert notices.count("Its code is sequence_dropped") == 1


def test_only_one_group_is_locked_and_takes_disk_at_a_time(server, owner):
    owner.execute(TABLES)
    with paused(server, owner, "copy_exchange", 1) as migration:
        owner.execute("SET lock_timeout = '10s'")
        assert one(owner, "INSERT INTO a DEFAULT VALUES RETURNING id") > 2 ** 32
        assert one(owner, "INSERT INTO c DEFAULT VALUES RETURNING id") == 51
        assert one(owner, """
            SELECT array_agg(DISTINCT split_part(relname, '_', 2)::oid::regclass::text)
            FROM pg_class WHERE relkind = 'm'""") == ["b"]
    migration.result()
    assert one(owner, "SELECT count(*) FROM c") == 51
    assert_clean(server, owner)


@pytest.mark.parametrize("blocker", [
    "ALTER TABLE c ADD CHECK (id < 100)",
    "CREATE FUNCTION refuse() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN"
    "    IF to_regclass('public.c_pkey') IS NULL THEN RAISE insufficient_privilege; END IF; END $$;"
    "CREATE EVENT TRIGGER refuse ON ddl_command_end EXECUTE FUNCTION refuse()",
], ids=["in the review", "in the rehearsal"])
def test_a_blocker_in_the_last_group_stops_the_first(server, owner, blocker):
    owner.execute(TABLES)
    server.psql(blocker, owner.info.dbname)
    before = schema_dump(server, owner.info.dbname)
    with fails("55000", "is blocked by", "public.c"):
        migrate_online(owner)
    assert schema_dump(server, owner.info.dbname) == before


@pytest.mark.parametrize("routine, passes", [
    ("copy_end_turn", 0), ("copy_tidy", 0), ("copy_end_turn", 2), ("copy_create", 2),
    ("copy_fill", 2), ("conclude", 1), ("copy_tidy", 5), ("conclude", 2)])
def test_the_same_call_finishes_the_rest(server, owner, routine, passes):
    owner.execute(TABLES + DATED)
    interrupt(server, owner, routine, passes, RENUMBER)
    owner.execute(f"CALL snowflake_migrate_online({RENUMBER})")
    assert_renumbered(server, owner)


def test_next_command_finishes_the_groups_that_wait_with_their_options(server, owner):
    owner.execute(TABLES + DATED)
    interrupt(server, owner, "copy_tidy", 0, RENUMBER)
    assert phases(owner) == {"a": "done", "b": "copy", "c": "copy"}
    owner.execute(one(owner, "SELECT next_command FROM snowflake_migrations"
                             " WHERE tbl = 'c'::regclass"))
    assert one(owner, "SELECT count(next_command) FROM snowflake_migrations") == 0
    assert_renumbered(server, owner)


def test_keys_that_are_only_widened_stay_so_when_the_call_is_repeated(server, owner):
    owner.execute(TABLES)
    interrupt(server, owner, "conclude", 1, "activate => false")
    run_command(server, owner, "--all", "--no-activate")
    assert phases(owner) == dict.fromkeys("abc", "widened")


@pytest.mark.parametrize("args, status", [(["--all"], 0), (["c"], 0), (["a", "b", "c"], 1)])
def test_abort_undoes_the_groups_that_have_not_been_swapped(server, owner, args, status):
    owner.execute(TABLES)
    interrupt(server, owner, "conclude", 1)
    run_command(server, owner, "--abort", *args, status=status)
    assert phases(owner) == {"a": "done"}
    assert [column_type(owner, table, "id") for table in "abc"] == ["bigint", "integer", "integer"]
    assert_clean(server, owner)


@pytest.mark.parametrize("arguments", ["", "'{a,b,c}'"])
def test_a_table_that_is_dropped_before_its_turn_is_passed_over(server, owner, arguments):
    owner.execute(TABLES)
    with paused(server, owner, "copy_tidy", 0, arguments) as migration:
        owner.execute("DROP TABLE b")
    migration.result()
    assert phases(owner) == {"a": "done", "c": "done"}
    assert_clean(server, owner)


def test_changes_to_groups_that_wait_are_kept(server, owner):
    def change(conn):
        conn.execute("""ALTER TABLE b ADD c_id int REFERENCES c; UPDATE b SET c_id = id;
                        CREATE VIEW v AS SELECT b.id, c.id AS other FROM b JOIN c USING (n)""")

    with twin_database(server, owner, lambda conn: conn.execute(TABLES)) as twin:
        with paused(server, owner, "copy_tidy", 0) as migration:
            change(owner)
        migration.result()
        change(twin)
        migrate_all(twin)
        assert_same_schema(server, owner, twin)
        assert all_rows(server, owner) == all_rows(server, twin)


def test_the_plan_allows_disk_for_the_largest_group(owner):
    def totals(tables=None, method="copy"):
        detail = plan_all(owner, tables, method=method)[-1].detail
        return re.search(r"disk: about (.*) more (.*); WAL: about (.*);", detail).groups()

    owner.execute(TABLES + "INSERT INTO b (n) SELECT generate_series(51, 5000)")
    owner.execute("VACUUM ANALYZE b")  # or autovacuum could change its size between two plans
    disk, how_long, wal = totals()
    assert how_long == "at a time, for the largest of 3 groups"
    assert disk == totals(["b"])[0] != totals(method="one-call")[0]
    assert wal == totals(method="one-call")[2]


NAMES_C = "CREATE FUNCTION of_c() RETURNS bigint STABLE LANGUAGE sql AS 'SELECT min(id) FROM c';"
CALLS = "CREATE FUNCTION f() RETURNS {} LANGUAGE plpgsql AS 'BEGIN PERFORM {}; RETURN NULL; END';"


@pytest.mark.parametrize("renumber", [False, True])
@pytest.mark.parametrize("code, is_mixed", [
    (CALLS.format("int", "id FROM a UNION SELECT id FROM c"), True),
    (NAMES_C + CALLS.format("int", "FROM a WHERE id = of_c()"), True),
    (NAMES_C + CALLS.format("trigger", "NEW.id = of_c()")
     + "CREATE TRIGGER f AFTER INSERT ON a FOR EACH ROW EXECUTE FUNCTION f()", True),
    (NAMES_C + "CREATE VIEW v AS SELECT of_c(); CREATE MATERIALIZED VIEW m AS SELECT * FROM a, v",
     True),
    (CALLS.format("trigger", "NEW.n") + "".join(
        f"CREATE TRIGGER f AFTER INSERT ON {t} FOR EACH ROW EXECUTE FUNCTION f();" for t in "ac"),
     False)], ids=["union", "call", "trigger", "view", "shared trigger"])
def test_code_ties_the_keys_that_it_may_mix_unless_they_are_widened(conn, code, is_mixed, renumber):
    conn.execute(TABLES + code.replace("FROM c'", "FROM public.c'"))
    total = plan_all(conn, renumber=renumber, method="copy")[-1].detail
    assert f"largest of {2 if is_mixed and renumber else 3} groups" in total


def test_resuming_activates_no_key_of_an_earlier_group(server, owner):
    owner.execute(TABLES)
    interrupt(server, owner, "conclude", 1, "activate => false")
    run_command(server, owner, "--all")
    assert phases(owner) == dict.fromkeys("abc", "widened")
    assert one(owner, "SELECT count(details) FROM _snowflake.state") == 0
    migrate_online(owner)
    assert phases(owner) == dict.fromkeys("abc", "done")


def test_a_condition_of_an_earlier_group_is_not_read_again(server, owner):
    owner.execute(TABLES + "CREATE TABLE note (kind int REFERENCES a, about int);"
                           "INSERT INTO note VALUES (7, 3), (8, 4)")
    arguments = "'{a,b,c}', renumber => true, also => ARRAY['note.about -> b when kind = 7']"
    interrupt(server, owner, "conclude", 1, arguments)
    owner.execute(f"CALL snowflake_migrate_online({arguments})")
    assert phases(owner) == dict.fromkeys("abc", "done")
    assert one(owner, "SELECT array_agg(n) FROM note JOIN b ON b.id = about") == [3]


def test_resuming_tidies_up_after_an_earlier_group(server, owner):
    owner.execute(TABLES + "CREATE MATERIALIZED VIEW m AS SELECT id, n FROM a;"
                           "DELETE FROM a WHERE n = 1")
    interrupt(server, owner, "copy_tidy", 0, "renumber => true")
    migrate_online(owner, "c")
    assert one(owner, "SELECT count(*) FROM m") == 49
    assert_clean(server, owner)
