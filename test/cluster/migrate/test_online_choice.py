"""Each key keeps its own method and options, and no argument is passed over."""

import pytest

from copy_helpers import assert_clean, interrupt, migrate_online
from harness import one
from migration_helpers import call, checksum, fails, plan_all, schema_dump
from shadow_helpers import (PHASES, assert_migrated, make_family, phase_of, run_command, run_phase,
                            run_phases)

OTHERS = """
    CREATE TABLE b (id serial PRIMARY KEY, other int); INSERT INTO b DEFAULT VALUES;
    ALTER TABLE c ADD b_id int REFERENCES b;
    CREATE SCHEMA s; CREATE TABLE s.far (id serial PRIMARY KEY)"""


def methods(conn):
    return dict(conn.execute("SELECT tbl::text, method FROM snowflake_migrations "
                             "WHERE phase = 'done'").fetchall())


@pytest.mark.parametrize("last, args", [("start", ["t", "b", "--schema", "s"]),
                                        ("backfill", ["--all"]),
                                        ("verify", ["t", "b", "--schema", "s"])])
def test_only_a_key_that_has_shadows_goes_through_them(server, owner, last, args):
    make_family(owner, "uuid", rows=5)
    owner.execute(OTHERS)
    run_phases(owner, "t", last=last)
    shown = owner.execute("SELECT id_new, n FROM t WHERE id_new IS NOT NULL").fetchall()
    planned = run_command(server, owner, "--dry-run", "--verbose", *args)
    assert "resume its migration" in planned and "s.far.id" in planned
    run_command(server, owner, *args)
    assert methods(owner) == {"t": "online", "b": "copy", "s.far": "copy"}
    assert set(shown) <= set(owner.execute("SELECT id, n FROM t"))
    assert_migrated(owner, children=5)
    assert_clean(server, owner)


def test_a_method_that_is_named_is_not_exchanged_for_the_other(server, owner):
    make_family(owner, rows=5)
    run_phases(owner, "t", last="verify")
    assert "finish or abort" in run_command(server, owner, "t", "--method=copy", status=1)
    assert [b.code for b in plan_all(owner, ["t"], "blocker", method="copy")] == ["under_way"]
    assert "not being migrated by the copy method" in run_command(
        server, owner, "t", "--abort", "--method=copy", status=1)
    run_command(server, owner, "--all", "--abort", "--method=copy")
    with fails("22023", "snowflake_migrate_start"):
        migrate_online(owner, "t", method="shadow")
    assert phase_of(owner, "t") == "ready"
    run_command(server, owner, "--all", "--abort", "--method=shadow")
    assert phase_of(owner, "t") is None


def test_a_key_does_not_take_the_options_of_one_that_is_under_way(server, owner):
    make_family(owner, rows=5)
    owner.execute(OTHERS)
    interrupt(server, owner, arguments="'{t}', renumber => true")
    migrate_online(owner, "t", "b")
    assert one(owner, "SELECT min(id) FROM t") > 2 ** 32
    assert one(owner, "SELECT id FROM b") == 1
    assert methods(owner) == {"t": "copy", "b": "copy"}


def test_options_that_differ_from_a_shadow_migration_s_are_refused_first(server, owner):
    make_family(owner, rows=5)
    owner.execute("CREATE TABLE a (id serial PRIMARY KEY); CREATE TABLE r (t_id int, kind text)")
    run_phase(owner, "start", "a", layout="js53")
    run_phase(owner, "start", "t", also=["r.t_id when kind = 'T'"])
    for options, named in [({"renumber": True}, "renumber => false"),
                           ({"also": ["r.t_id -> t when kind = 'U'"]}, "r.t_id"),
                           ({"layout": "js53"}, "layout =>")]:
        with fails("55000", "other options", named):
            run_phase(owner, "start", "t", **options)
        with fails("55000", "other options", named):
            migrate_online(owner, "a", "t", **options)
    assert phase_of(owner, "a") == phase_of(owner, "t") == "backfill"


@pytest.mark.parametrize("first, second", [(["--no-activate"], []), ([], ["--no-activate"])])
def test_either_run_can_hold_activation_back(server, owner, first, second):
    make_family(owner, rows=5)
    run_command(server, owner, "t", "--stop-before-finish", *first)
    run_command(server, owner, "t", *second)
    assert phase_of(owner, "t") == "widened"
    run_command(server, owner, "t", "--method=shadow")
    assert_migrated(owner, children=5)


def test_a_named_table_resumes_whichever_of_its_keys_is_under_way(server, owner):
    owner.execute("CREATE TABLE t (id serial PRIMARY KEY, number serial)")
    run_phase(owner, "start", "t", key="number")
    run_command(server, owner, "t")
    assert owner.execute("SELECT key, phase FROM snowflake_migrations").fetchall() == [
        ("number", "done")]


def test_skip_blocked_passes_over_a_shadow_migration(owner):
    make_family(owner, rows=5)
    owner.execute("CREATE TABLE u (id serial PRIMARY KEY)")
    run_phases(owner, "t", last="verify")
    owner.execute("CREATE VIEW everything AS TABLE t")
    assert "left as it is" in migrate_online(owner, skip_blocked=True)
    assert (phase_of(owner, "t"), phase_of(owner, "u")) == ("ready", "done")


@pytest.mark.parametrize("method", ["copy", "shadow"])
def test_abort_heeds_its_key(server, owner, method):
    make_family(owner, rows=5)
    if method == "copy":
        interrupt(server, owner)
    else:
        run_phase(owner, "start", "t")
    with fails("55000", "public.t.n", "no online migration"):
        run_phase(owner, "abort", "t", key="n")
    with fails("22023", "needs a table"):
        call(owner, "snowflake_migrate_abort", None, key="id")
    run_command(server, owner, "--abort", "t", "--key=n", status=1)
    run_command(server, owner, "--abort", "--all", "--key=n")
    assert phase_of(owner, "t") is not None
    run_command(server, owner, "--abort", "t", "--key=id")
    assert phase_of(owner, "t") is None


def test_an_option_that_the_action_has_no_use_for_is_refused(server, db):
    for args in [["--abort", "--renumber"], ["--abort", "--also", "r.id"], ["--abort", "--pause=0"],
                 ["--abort", "--no-activate"], ["--survey", "--method=copy"],
                 ["--survey", "--retries=1"], ["--survey", "--skip-blocked"],
                 ["--script", "--batch-size=5"], ["--script", "--stop-before-finish"]]:
        refusal = f"{args[0]} cannot go with {args[1].partition('=')[0]}"
        assert refusal in run_command(server, db, "t", *args, status=2)


def test_the_survey_and_the_dry_run_cover_all_that_is_named(server, owner):
    def surveyed(*args):
        rows = [line.split("|") for line in run_command(server, owner, "--survey", *args)
                .splitlines() if "|" in line]
        return sorted(f"{row[0].strip()}.{row[1].strip()}" for row in rows[1:])

    owner.execute("CREATE TABLE a (id serial PRIMARY KEY, number serial);"
                  "CREATE TABLE b (id serial PRIMARY KEY);"
                  "CREATE SCHEMA s; CREATE TABLE s.far (id serial PRIMARY KEY)")
    assert surveyed("b", "--schema=s") == ["b.id", "s.far.id"]
    assert surveyed("--key=number") == ["a.number"]
    before = schema_dump(server, owner.info.dbname)
    planned = run_command(server, owner, "--dry-run", "--method=shadow", "a", "b")
    assert "public.a.id" in planned and "public.b.id" in planned
    assert schema_dump(server, owner.info.dbname) == before


def test_next_command_follows_a_table_that_is_renamed_in_each_shadow_phase(server, owner):
    make_family(owner, "uuid", rows=5)
    run_phase(owner, "start", "t")
    for old, new in zip(["t", *PHASES[1:]], PHASES[1:]):
        owner.execute(f'ALTER TABLE "{old}" RENAME TO "{new}"; CREATE TABLE "{old}" ()')
        command = one(owner, "SELECT next_command FROM snowflake_migrations")
        server.psql(command + ("\n" if new == "indexes" else ";"), owner.info.dbname)
    assert checksum(owner, "SELECT id, n FROM finish") == checksum(owner, "TABLE c")
    assert phase_of(owner, "finish") == "done"


@pytest.mark.parametrize("routine", ["copy_wait", "copy_tidy"])
def test_next_command_follows_a_table_that_is_renamed_during_a_copy(server, owner, routine):
    make_family(owner, rows=5)
    interrupt(server, owner, routine)
    owner.execute("""CREATE SCHEMA s; ALTER TABLE t SET SCHEMA s;
                     ALTER TABLE s.t RENAME TO "it's {table} %s";
                     CREATE TABLE t (id serial PRIMARY KEY)""")
    owner.execute(one(owner, "SELECT next_command FROM snowflake_migrations"))
    assert owner.execute("SELECT tbl::text, phase, next_command FROM snowflake_migrations"
                         ).fetchall() == [('s."it\'s {table} %s"', "done", None)]
    assert_clean(server, owner)


@pytest.mark.parametrize("procedure, table", [("snowflake_migrate_online", "'{t}'"),
                                              ("snowflake_migrate_finish", "'t'")])
def test_a_stopped_finish_keeps_the_options_that_it_added(server, owner, procedure, table):
    make_family(owner, rows=5)
    run_phases(owner, "t", last="verify")
    owner.execute("CREATE FUNCTION f() RETURNS bigint LANGUAGE sql AS 'SELECT id_new FROM t'")
    interrupt(server, owner, "copy_wait", procedure=procedure,
              arguments=f"{table}, activate => false, accept => '{{shadow_in_use}}'")
    owner.execute(one(owner, "SELECT next_command FROM snowflake_migrations"))
    assert phase_of(owner, "t") == "widened"
    assert one(owner, "INSERT INTO t DEFAULT VALUES RETURNING id") == 6


@pytest.mark.parametrize("started, table, options", [
    ("accept => '{check_fails}'", "id serial PRIMARY KEY CHECK (id < 1000)", {}),
    ("time_from => 'at', renumber => false, bad_time => 'clamp'",
     "id uuid PRIMARY KEY DEFAULT gen_random_uuid(), at timestamptz", {"time_from": "at"})])
def test_a_key_is_not_let_past_a_blocker_by_the_options_of_another(server, owner, started, table,
                                                                   options):
    make_family(owner, rows=5)
    owner.execute(f"ALTER TABLE t ADD at timestamptz; CREATE TABLE b ({table});"
                  "INSERT INTO b DEFAULT VALUES")
    interrupt(server, owner, arguments="'{t}', " + started)
    with fails("55000", "public.b"):
        migrate_online(owner, "t", "b", **options)
    assert phase_of(owner, "b") is None


def test_a_key_is_activated_though_another_is_held_back(server, owner):
    make_family(owner, rows=5)
    owner.execute("CREATE TABLE b (id serial PRIMARY KEY)")
    interrupt(server, owner, arguments="'{t}', activate => false")
    migrate_online(owner, "t", "b")
    assert (phase_of(owner, "t"), phase_of(owner, "b")) == ("widened", "done")


def test_the_plan_and_the_call_agree_about_shadows_that_are_out_of_step(server, owner):
    make_family(owner, "uuid", rows=5)
    owner.execute("CREATE TABLE b (id serial PRIMARY KEY)")
    run_phases(owner, "t", last="verify")
    owner.execute("ALTER TABLE c DISABLE TRIGGER USER; ALTER TABLE c ENABLE TRIGGER USER")
    for args in ["--dry-run"], []:
        assert "does not always fire" in run_command(server, owner, "--all", *args, status=1)
        assert "shadow_out_of_step" in run_command(server, owner, "--all", "--skip-blocked", *args)
    assert methods(owner) == {"b": "copy"}
