"""Migrations under concurrent writes, with the server killed in each phase, against a ledger."""

import contextlib

import pytest

from harness import one, wait_until
from migration_helpers import owned_database
from shadow_helpers import both_keys, phase_of, run_command, run_phase, running_command
from shadow_ledger import Ledger

pytestmark = pytest.mark.slow

OPTIONS = {"int": ["--method=shadow"], "uuid": ["--method=shadow", "--time-from=created_at"]}

# A command whose tag or phase is in the table `stall` stops there, midway through its transaction.
# ANALYZE fires no event trigger, but evaluates the index.
STALL = """
    CREATE TABLE stall (at text);
    CREATE FUNCTION stall_at(tag text) RETURNS text LANGUAGE plpgsql IMMUTABLE AS $$ BEGIN
        IF EXISTS (SELECT FROM public.stall
                   WHERE at IN (tag, (SELECT phase FROM public.snowflake_migrations))) THEN
            PERFORM pg_advisory_lock(1), pg_sleep(600);
        END IF;
        RETURN tag;
    END $$;
    CREATE FUNCTION stall() RETURNS event_trigger LANGUAGE plpgsql AS
        'BEGIN PERFORM public.stall_at(tg_tag); END';
    CREATE EVENT TRIGGER stall ON ddl_command_end EXECUTE FUNCTION stall();
    CREATE MATERIALIZED VIEW counted AS SELECT count(id)::text FROM parent;
    CREATE INDEX ON counted (stall_at(count))"""


def assert_done(conn, key):
    assert phase_of(conn, "parent") == "done"
    assert one(conn, "SELECT pg_typeof(parent_id)::text FROM child LIMIT 1") == "bigint"
    assert one(conn, "SELECT bool_and(convalidated) FROM pg_constraint")
    if key == "uuid":  # the rows from before the migration, except those that were given a new key
        assert one(conn, "SELECT avg((created_at - snowflake_timestamp(id) BETWEEN '0' AND '1 ms')"
                         "::int) FROM parent WHERE label LIKE 'p%'") > 0.5


@both_keys
def test_no_write_fails_or_is_lost(server, key):
    with owned_database(server) as conn:
        with Ledger(server, conn.info.dbname, key, rows=4000, user=conn.info.user) as ledger:
            for args in ["--stop-before-finish"], ["--abort"], ["--stop-before-finish"], []:
                ledger.let_write()
                options = [] if "--abort" in args else ["--batch-size=200", *OPTIONS[key]]
                run_command(server, conn, "parent", *options, *args)
            ledger.let_write()
        assert_done(conn, key)


@both_keys
def test_the_server_is_killed_in_each_phase(make_server, key):
    server = make_server()
    name = server.create_database()

    def value(query):
        return server.value(query, dbname=name)

    def stalled():
        return value("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'")

    def waiting(statement):
        return value(f"SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock' "
                     f"AND query ~ '{statement}'")

    def crash(expected_phase, is_there, *args, stall_at=None, hold=None):
        with contextlib.closing(server.connect(name)) as conn:
            conn.execute("INSERT INTO stall VALUES (%s)", [stall_at])
            if hold:
                conn.execute(hold)
            with running_command(server, conn, "parent", *OPTIONS[key], *args) as process:
                wait_until(lambda: is_there() or process.poll() is not None)
                assert process.poll() is None, process.stdout.read()
                server.kill()
                assert process.wait(30) == 1
        server.start()
        with server.connect(name) as conn:
            conn.execute("DELETE FROM stall")
            assert phase_of(conn, "parent") == expected_phase
        ledger.let_write(5)

    with Ledger(server, name, key, rows=4000) as ledger:
        server.psql(STALL + "; CREATE MATERIALIZED VIEW ids AS SELECT id FROM parent", name)
        crash(None, stalled, stall_at="CREATE TRIGGER")
        crash("backfill", lambda: value("SELECT max(rows_done) > 500 FROM snowflake_migrations"),
              "--batch-size=1", "--pause=50ms")
        with server.connect(name) as conn:
            run_phase(conn, "backfill", "parent")
        crash("indexes", lambda: waiting("^CREATE.*CONCURRENTLY"),
              hold="BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        assert value("SELECT count(*) FROM pg_index WHERE NOT indisvalid") == 1
        with server.connect(name) as conn:
            run_phase(conn, "indexes", "parent")
        crash("verify", lambda: waiting("migrate_verify"),
              hold="BEGIN; LOCK child IN SHARE UPDATE EXCLUSIVE MODE")
        crash("ready", stalled, stall_at="CREATE VIEW")
        crash("swapped", stalled, stall_at="swapped")
        with server.connect(name) as conn:
            run_command(server, conn, "parent")
            assert_done(conn, key)
            assert one(conn, "SELECT count(*) FROM ids JOIN parent USING (id)") > 3000
        ledger.let_write(5)
