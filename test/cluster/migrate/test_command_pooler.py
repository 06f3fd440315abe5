"""snowflake-migrate through PgBouncer leaves the application's backends as they were."""

import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest

from harness import one, wait_until
from harness.pooler import pooler
from migration_helpers import schema_dump
from shadow_helpers import assert_migrated, make_family, phase_of, run_command, running_command

# PgBouncer itself sets application_name and client_encoding, which may put back their defaults.
STATE = """
    SELECT ARRAY(SELECT name || '=' || setting FROM pg_settings WHERE source = 'session'
                     AND (name, setting) NOT IN (('application_name', ''),
                                                 ('client_encoding', 'UTF8'))
                 UNION ALL SELECT locktype FROM pg_locks WHERE pid = pg_backend_pid()
                     AND locktype <> 'virtualxid' AND coalesce(relation, 16384) >= 16384
                 UNION ALL SELECT pg_describe_object(classid, objid, 0) FROM pg_depend
                     WHERE refobjid = pg_my_temp_schema()
                 UNION ALL SELECT name FROM pg_prepared_statements
                 UNION ALL SELECT name FROM pg_cursors WHERE is_holdable
                 UNION ALL SELECT pg_listening_channels())"""
STRICT = {"statement_timeout": "1min", "default_transaction_isolation": "serializable"}


def pool_of(server, conn, mode):
    return pooler(server, conn.info.dbname, conn.info.user, f"[pgbouncer]\npool_mode = {mode}\n")


def address(connect, pool):
    with connect(pool) as conn:
        return ["-h", conn.info.host, "-p", str(conn.info.port), "-d", pool]


def assert_no_state(connect, pool, mode):
    """Looks at each backend of the pool, where transactions can hold them all at once."""
    with ExitStack() as stack:
        for _ in range(3 if (pool, mode) == ("several", "transaction") else 1):
            conn = stack.enter_context(connect(pool))
            if mode == "transaction":
                stack.enter_context(conn.transaction())
            assert one(conn, STATE) == []


@contextmanager
def application(connect, pool, clients):
    """Keeps the pool busy. A query that fails, as by a stray cancel, fails the test."""
    done = threading.Event()

    def work():
        with connect(pool) as conn:
            while not done.is_set():
                conn.execute("INSERT INTO visits SELECT FROM pg_sleep(0.005)")

    with ThreadPoolExecutor() as threads:
        running = [threads.submit(work) for _ in range(clients)]
        try:
            yield
        finally:
            done.set()
        for client in running:
            client.result()


@pytest.fixture
def shop(owner):
    make_family(owner)
    owner.execute("CREATE TABLE visits (); CREATE VIEW v AS TABLE t")
    return owner


def set_for_database(conn, settings):
    for name, value in settings.items():
        conn.execute(f"ALTER DATABASE {conn.info.dbname} SET {name} = '{value}'")


@pytest.mark.parametrize("mode, pool", [("transaction", "single"), ("transaction", "several"),
                                        ("statement", "single"), ("session", "several")])
def test_every_action_works_and_leaves_nothing(server, shop, mode, pool):
    with pool_of(server, shop, mode) as connect:
        through = address(connect, pool)
        for args, status in [(["--survey"], 0), (["--dry-run", "t"], 0), (["--script", "t"], 0),
                             (["--stop-before-finish", "t"], 0), (["--abort", "t"], 0),
                             (["t"], 0), (["--undo", "t"], 0), (["t", "--worker=99999"], 1),
                             (["--method=shadow", "t"], 0)]:
            with application(connect, pool, 2):
                run_command(server, shop, *through, *args, status=status)
            assert_no_state(connect, pool, mode)
    assert_migrated(shop)


@pytest.mark.parametrize("mode, pool, clients", [
    ("transaction", "single", 0), ("transaction", "single", 2), ("transaction", "several", 0),
    ("transaction", "several", 2), ("statement", "single", 0), ("session", "single", 0)])
def test_a_migration_that_needs_other_settings_is_refused(server, shop, mode, pool, clients):
    run_command(server, shop, "--stop-before-finish", "t")
    set_for_database(shop, STRICT)
    before = schema_dump(server, shop.info.dbname)
    with pool_of(server, shop, mode) as connect:
        through = address(connect, pool)
        with application(connect, pool, clients):
            shown = run_command(server, shop, *through, "t", status=1)
            assert "statement_timeout = 1min" in shown and "Connect to the server itself" in shown
            assert schema_dump(server, shop.info.dbname) == before
            run_command(server, shop, *through, "--abort", "t")
        assert_no_state(connect, pool, mode)
    assert phase_of(shop, "t") is None


@pytest.mark.parametrize("name", ["snowflake-migrate", "shop"])
def test_a_pool_that_names_its_backends_is_still_shared(server, shop, monkeypatch, name):
    set_for_database(shop, STRICT)
    monkeypatch.setenv("PGAPPNAME", name)
    with pooler(server, f"{shop.info.dbname} application_name={name}", shop.info.user,
                "[pgbouncer]\npool_mode = transaction\n") as connect:
        assert "this pooler" in run_command(server, shop, *address(connect, "single"), "t",
                                            status=1)
        assert_no_state(connect, "single", "transaction")


@pytest.mark.parametrize("args, variable", [(["-d", "application_name=deploy"], ""),
                                            ([], "deploy")])
def test_a_direct_connection_keeps_its_name_and_gets_our_settings(server, shop, monkeypatch, args,
                                                                  variable):
    monkeypatch.setenv("PGAPPNAME", variable)
    with server.connect(shop.info.dbname) as admin:
        admin.execute("""
            CREATE TABLE seen (name text, timeout text, check_interval text);
            GRANT ALL ON seen TO PUBLIC;
            CREATE FUNCTION note() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
                INSERT INTO public.seen VALUES (current_setting('application_name'),
                    current_setting('statement_timeout'),
                    current_setting('client_connection_check_interval'));
            END $$;
            CREATE EVENT TRIGGER note ON ddl_command_end EXECUTE FUNCTION note()""")
    set_for_database(shop, STRICT)
    run_command(server, shop, *args, "t")
    assert shop.execute("SELECT DISTINCT * FROM seen").fetchall() == [("deploy", "0", "250ms")]
    assert_migrated(shop)


@pytest.mark.parametrize("method", ["--method=copy", "--method=shadow"])
def test_an_interruption_stops_only_the_migration(server, shop, method):
    with pool_of(server, shop, "transaction") as connect:
        with application(connect, "several", 3), running_command(
                server, shop, *address(connect, "several"), "t", method, "--batch-size=1",
                "--pause=1min") as process:
            wait_until(lambda: process.poll() is not None or one(
                shop, "SELECT max(rows_done) FROM snowflake_migrations"))
            process.terminate()
            assert process.wait(30) == 130, process.stdout.read()
        assert_no_state(connect, "several", "transaction")


def test_a_printed_script_leaves_nothing(server, shop):
    with running_command(server, shop, "--script", "t", stderr=subprocess.DEVNULL) as process:
        script = process.communicate()[0]
    with pool_of(server, shop, "transaction") as connect:
        for status in 0, 3:  # the second time, the schema no longer matches
            assert server.run("psql", "-X", "-v", "ON_ERROR_STOP=1", *address(connect, "single"),
                              input=script, check=False, env={"PGAPPNAME": ""}).returncode == status
            assert_no_state(connect, "single", "transaction")
    assert one(shop, "INSERT INTO t DEFAULT VALUES RETURNING id") > 2 ** 32
