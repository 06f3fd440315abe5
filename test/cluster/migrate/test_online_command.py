"""snowflake-migrate, its pace, and the manual's examples."""

import os
import pty
import re
import signal
import subprocess
import time

import pytest

from copy_helpers import assert_clean
from doc_page import blocks
from harness import BINDIR, ROOT, one, wait_until
from migration_helpers import schema_dump
from shadow_helpers import (COMMAND, as_in_a_terminal, assert_migrated, make_family, phase_of,
                            run_command, running_command)

SLOWLY = ["--batch-size=1", "--pause=100ms"]
both_methods = pytest.mark.parametrize("method", ["--method=copy", "--method=shadow"])


def rows_done(conn):
    return one(conn, "SELECT (SELECT rows_done FROM snowflake_migrations)")


def test_help_and_bad_usage(server, db):
    assert "--stop-before-finish" in run_command(server, db, "--help")
    for args, message in [([], "no table"), (["a", "--all"], "cannot go with"),
                          (["-x", "t"], "unknown"),
                          (["t", "--key"], "needs a value"), (["t", "--key="], "needs a value"),
                          (["t", "--abort", "--dry-run"], "cannot go with"),
                          (["t", "--undo", "--dry-run"], "cannot go with"),
                          (["t", "--undo", "--also=c.t_id"], "cannot go with"),
                          (["t", "--abort", "--exclude=c"], "cannot go with"),
                          (["t", "--renumber", "--no-renumber"], "cannot go with"),
                          (["t", "--method=x"], "unknown method"),
                          (["t", "--method=copy", "--stop-before-finish"], "cannot go with"),
                          (["--all", "--method=shadow"], "named tables")]:
        assert message in run_command(server, db, *args, status=2)
    make_family(db, "uuid")
    for args, message in [(["missing"], "does not exist"), (["t", "--batch-size=0"], "positive"),
                          (["t", "--retries", "x'y"], "invalid input"),
                          (["t", "--no-activate"], "--stop-before-finish"),
                          (["t", "-d", "postgres"], "not installed"),
                          (["t", "-d", "missing"], "does not exist")]:
        assert message in run_command(server, db, *args, status=1)
    assert phase_of(db, "t") is None
    db.execute("DROP EXTENSION snowflake; CREATE EXTENSION snowflake VERSION '0.1.0'")
    assert "too old for this command" in run_command(server, db, "t", status=1)


def test_version_when_installed_and_in_the_tree(db, tmp_path):
    version = one(db, "SELECT extversion FROM pg_extension WHERE extname = 'snowflake'")
    for command in COMMAND, ROOT / "bin/snowflake-migrate":
        assert subprocess.check_output([command, "--version"], text=True, cwd=tmp_path
                                       ) == f"snowflake-migrate {version}\n"


def test_it_calls_nothing_internal():
    assert not re.search(r"\b_snowflake\.", COMMAND.read_text())


def test_needs_only_psql_and_keeps_names_as_data(server):
    name = server.create_database(extension=False)
    table = '''"a b"."it's :x \\ $(false) `false`, ""t"""'''
    with server.connect(name) as conn:
        conn.execute(f'''
            CREATE SCHEMA "a b"; CREATE EXTENSION snowflake SCHEMA "a b";
            CREATE TABLE {table} ("k 'y" serial UNIQUE, "a,b" int, c int);
            INSERT INTO {table} VALUES (1, 1, 1)''')
        folder = server.dir / "only-psql"
        folder.mkdir()
        (folder / "psql").symlink_to(BINDIR / "psql")
        subprocess.run(
            [COMMAND, "-h", server.host, f"-p{server.port}", "--username=postgres", "-w",
             "-d", name, "--key", "k 'y", "--also", f'{table}."a,b"', f"--also={table}.c",
             "--", table],
            env={"PATH": str(folder), "PGOPTIONS": "-c search_path= -c statement_timeout=50"
                 " -c default_transaction_isolation=serializable"}, check=True)
        assert [c.type_code for c in conn.execute(f"TABLE {table}").description] == [20] * 3
    server.drop_database(name)


def test_dry_run_stop_and_abort(server, db):
    make_family(db)
    before = schema_dump(server, db.info.dbname)
    assert "storage of its copy" in run_command(server, db, "--dry-run", "--verbose", "t")
    shown = run_command(server, db, "--dry-run", "--verbose", "--method=shadow", "t")
    for phrase in "CONCURRENTLY", "storage of its copy", "DROP COLUMN id_new":
        assert phrase in shown
    db.execute("ALTER TABLE c ADD t_id_new int")
    shown = run_command(server, db, "--dry-run", "--method=shadow", "t", status=1)
    assert "Blockers:\n  public.c" in shown and "--accept" not in shown
    db.execute("ALTER TABLE c DROP t_id_new")
    assert schema_dump(server, db.info.dbname) == before

    shown = run_command(server, db, "--stop-before-finish", "t")
    assert re.search(r"^backfill: 100% \(1000 of 1000 rows\), \d+ rows/s, 00:00:00 left$",
                     shown, re.M)
    assert "\r" not in shown
    assert db.execute("SELECT method, phase, progress, next_command FROM snowflake_migrations"
                      ).fetchall() == [("online", "ready", 100,
                                        "CALL public.snowflake_migrate_finish('public.t')")]
    assert "phase ready" in run_command(server, db, "--dry-run", "--verbose", "t")
    run_command(server, db, "--abort", "t")
    assert schema_dump(server, db.info.dbname) == before
    run_command(server, db, "t")
    assert "already migrated" in run_command(server, db, "t")
    assert_migrated(db)


@pytest.mark.parametrize("method, activity", [("copy", "copy"), ("shadow", "backfill")])
def test_progress_bar_on_a_terminal(server, db, method, activity):
    make_family(db)
    screen, terminal = pty.openpty()
    with running_command(server, db, "t", "--method", method, stdout=terminal) as process:
        assert process.wait(60) == 0
    shown = os.read(screen, 65536).decode()
    os.close(terminal)
    os.close(screen)
    assert re.search(rf"\r{activity} \[#*-+\] \d+%, \d+ rows/s, \d\d:\d\d:\d\d left", shown)
    assert f"\r{activity} [####################] 100%" in shown


@pytest.mark.slow
@both_methods
def test_resumes_after_each_kind_of_interruption(server, db, method):
    def cut_connection(_):
        db.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE "
                   "application_name = 'snowflake-migrate' AND datname = current_database()")

    make_family(db, rows=20000)
    done = 0
    for stop, status in [(lambda process: os.killpg(process.pid, signal.SIGINT), 130),
                         (lambda process: process.terminate(), 130), (cut_connection, 1),
                         (lambda process: os.killpg(process.pid, signal.SIGKILL), -9)]:
        with running_command(server, db, "t", method, *SLOWLY,
                             preexec_fn=as_in_a_terminal) as process:
            wait_until(lambda: (rows_done(db) or 0) > done or process.poll() is not None)
            assert process.poll() is None, process.stdout.read()
            if done == 0:
                for args in [], ["--abort"]:
                    assert "already running" in run_command(server, db, "t", *args, status=1)
            stop(process)
            assert process.wait(30) == status, process.stdout.read()
        assert done < rows_done(db) < 40000
        done = rows_done(db)
    resumed_at = one(db, "SELECT txid_current()")
    run_command(server, db, "t", *["--stop-before-finish"] * (method == "--method=shadow"))
    assert one(db, "SELECT xmin::text::bigint FROM t WHERE n = 1") < resumed_at
    run_command(server, db, "t")
    assert_migrated(db, children=20000)


def test_abort_undoes_an_interrupted_copy(server, db):
    make_family(db, rows=20000)
    before = schema_dump(server, db.info.dbname)
    with running_command(server, db, "t", *SLOWLY) as process:
        wait_until(lambda: rows_done(db) or process.poll() is not None)
        process.terminate()
        assert process.wait(30) == 130, process.stdout.read()
    assert phase_of(db, "t") is not None
    run_command(server, db, "t", "--abort")
    assert phase_of(db, "t") is None
    assert schema_dump(server, db.info.dbname) == before
    assert_clean(server, db)


def test_a_server_that_is_slow_to_stop_is_not_flooded_with_cancels(server, db):
    make_family(db, rows=20000)
    with running_command(server, db, "t", *SLOWLY) as process:
        wait_until(lambda: rows_done(db))
        backend = one(db, "SELECT pid FROM pg_stat_activity WHERE datname = current_database()"
                          " AND application_name = 'snowflake-migrate'")
        os.kill(backend, signal.SIGSTOP)
        try:
            process.terminate()
            assert any("Cancel request sent" in line for line in process.stdout)
            time.sleep(0.5)
        finally:
            os.kill(backend, signal.SIGCONT)
        assert process.wait(30) == 130
        assert process.stdout.read().count("Cancel request sent") < 5


@both_methods
def test_it_pauses_while_a_replica_lags(make_server, method):
    primary = make_server()
    with primary.connect(primary.create_database()) as conn:
        make_family(conn, rows=5000)
        standby = make_server(copy_of=primary, standby=True)
        standby.catch_up(primary)
        standby.value("SELECT pg_wal_replay_pause()")
        with running_command(primary, conn, "t", "--max-lag=100ms", "--batch-size=1",
                             "--pause=20ms", method) as process:
            assert any("a replica is" in line for line in process.stdout)
            paused_at = rows_done(conn)
            conn.execute("SELECT pg_sleep(0.3)")
            assert rows_done(conn) == paused_at < 10000
            standby.value("SELECT pg_wal_replay_resume()")
            assert process.wait(60) == 0
        assert_migrated(conn, children=5000)


def test_several_tables_schemas_and_all(server, db):
    def done():
        return one(db, "SELECT string_agg(tbl::text || ':' || method, ' ' ORDER BY tbl::text)"
                       " FROM snowflake_migrations WHERE phase = 'done'")

    db.execute('CREATE SCHEMA "S 1"; CREATE TABLE "S 1".s (id serial PRIMARY KEY);'
               "CREATE TABLE blocked (id serial PRIMARY KEY) PARTITION BY HASH (id);"
               + "".join(f"CREATE TABLE {t} (id serial PRIMARY KEY);" for t in "abxyz")
               + "INSERT INTO a DEFAULT VALUES; CREATE TABLE r AS SELECT 1 AS id, 'A,B' AS kind")
    assert re.search(r"^ a +\| id +\| integer", run_command(server, db, "--survey"), re.M)
    run_command(server, db, "a", "b", "--renumber", "--also", "r.id -> a when kind = 'A,B'")
    assert one(db, "SELECT a.id_old FROM a JOIN r USING (id)") == 1
    run_command(server, db, "--schema", "S 1")
    run_command(server, db, "x", "y", "--method=shadow")
    assert "blocked" in run_command(server, db, "--all", status=1)
    run_command(server, db, "--all", "--skip-blocked")
    assert done() == '"S 1".s:copy a:copy b:copy x:online y:online z:copy'


def generating(conn):
    return one(conn, "SELECT array_agg(tbl::text ORDER BY tbl::text) FROM snowflake_survey()"
                     " WHERE source = 'snowflake'")


def test_the_dry_run_is_a_page(server, owner):
    owner.execute("".join(f"CREATE TABLE t{n} (id serial PRIMARY KEY, parent int REFERENCES t0);"
                          for n in range(18))
                  + "CREATE TABLE settings (id int PRIMARY KEY DEFAULT 1)")
    args = ["--all", "--dry-run", "--exclude=t16", "--exclude", "t17"]
    page = run_command(server, owner, *args)
    keys, left, *_, total = page.split("\n\n")
    assert sorted(re.findall(r"^  public\.t(\d+)\.id +widened", keys, re.M), key=int) == [
        str(n) for n in range(16)]
    assert all(f"public.{table}.id" in left for table in ("settings", "t16", "t17"))
    assert "lock timeout: 100ms" in total
    assert len(page.splitlines()) < 50 and "ALTER TABLE" not in page
    verbose = run_command(server, owner, *args, "--verbose", "--lock-timeout=3s")
    assert keys in verbose and "ALTER TABLE" in verbose and "lock timeout: 3s" in verbose
    assert generating(owner) is None


def test_only_blockers_that_can_be_accepted_are_offered(server, owner):
    owner.execute("CREATE TABLE django_migrations (app text, name text);"
                  "CREATE TABLE django_content_type (id int, app_label text, model text);"
                  "CREATE TABLE shop_order (id serial PRIMARY KEY);"
                  "CREATE TABLE split (id serial PRIMARY KEY) PARTITION BY HASH (id)")
    page = run_command(server, owner, "--all", "--dry-run", status=1)
    assert "[partition_key]" in page
    assert re.findall(r"--accept=(\S+)", page) == ["narrow_model"]


@pytest.mark.parametrize("table", ["audit", '''"it's"''', '''"$(false) `false` ', ']!"'''])
@pytest.mark.parametrize("dry_run", [[], ["--dry-run"]])
def test_advice_can_be_pasted_into_a_shell(server, owner, table, dry_run):
    owner.execute(f"""
        CREATE TABLE posts (id serial PRIMARY KEY); CREATE TABLE photos (id serial PRIMARY KEY);
        INSERT INTO posts VALUES (7); INSERT INTO photos VALUES (7);
        CREATE TABLE {table} (owner_type text, owner_id int);
        INSERT INTO {table} VALUES ('Post', 7), ('Photo', 7)""")
    shown = run_command(server, owner, "--all", "--renumber", *dry_run, status=1)
    advice = re.findall(r"""--also=(?:"[^"]*"|'[^']*'|\\')+""", shown)
    words = subprocess.check_output("printf '%s\\n' " + " ".join(advice), shell=True, text=True)
    run_command(server, owner, "--all", "--renumber", *words.splitlines())
    for parent, name in ("posts", "Post"), ("photos", "Photo"):
        assert one(owner, f"SELECT id_old FROM {parent} JOIN {table} ON id = owner_id"
                          f" AND owner_type = '{name}'") == 7


def test_undo_asks_what_becomes_of_new_rows(server, owner):
    owner.execute("".join(f"CREATE TABLE {t} (id serial PRIMARY KEY);"
                          f"INSERT INTO {t} DEFAULT VALUES;" for t in "abc"))
    run_command(server, owner, "--all")
    ids = {t: one(owner, f"INSERT INTO {t} DEFAULT VALUES RETURNING id") for t in "abc"}
    refusal = run_command(server, owner, "--undo", "--all", status=1)
    assert "--renumber" in refusal and "--no-renumber" in refusal
    run_command(server, owner, "--undo", "a", "--renumber")
    run_command(server, owner, "--undo", "--all", "--no-renumber", "--exclude=c")
    assert [one(owner, f"SELECT max(id) FROM {t}") for t in "abc"] == [2, ids["b"], ids["c"]]
    assert generating(owner) == ["c"]


def test_no_renumber_keeps_the_keys_despite_a_time(server, owner):
    owner.execute("CREATE TABLE t (id serial PRIMARY KEY, made timestamptz DEFAULT now());"
                  "INSERT INTO t DEFAULT VALUES")
    shown = run_command(server, owner, "t", "--time-from=made", "--no-renumber", "--verbose")
    assert "Steps:" in shown
    assert generating(owner) == ["t"] and one(owner, "SELECT id FROM t") == 1


def test_the_manual_s_examples(server, db):
    db.execute("CREATE TABLE orders (id serial PRIMARY KEY); INSERT INTO orders DEFAULT VALUES")
    examples = [block for heading in ("Migrating online", "Replicas and change feeds")
                for block in blocks("migrating-online.md", "sql", heading)]
    server.psql("\n".join(examples), db.info.dbname)
    assert phase_of(db, "orders") == "done"
