"""The shadow method's locks: they give way to the application, and name who is in the way."""

import pytest

from harness import one, wait_until
from migration_helpers import fails
from shadow_helpers import (another, assert_migrated, in_background, make_family, run_phase,
                            run_phases)


def test_finish_gets_past_autovacuum(make_server):
    server = make_server({"autovacuum_naptime": "1s", "deadlock_timeout": "300ms"})
    with server.connect(server.create_database()) as conn:
        make_family(conn, "uuid", rows=5000)
        conn.execute("ALTER TABLE t SET (autovacuum_enabled = off);"
                     "ALTER TABLE c SET (autovacuum_enabled = off)")
        run_phase(conn, "start", "t")
        table = one(conn, "SELECT oid::regclass::text FROM pg_class"
                          " WHERE relkind = 'r' AND relname ~ '^_snowflake.*_map$'")
        conn.execute(f"ALTER TABLE {table} SET (autovacuum_vacuum_cost_delay = 100,"
                     " autovacuum_vacuum_cost_limit = 1)")
        run_phases(conn, "t", first="backfill", last="verify")
        wait_until(lambda: one(conn, "SELECT count(*) FROM pg_stat_activity "
                                     "WHERE query ~ '^autovacuum.*_map'"))
        run_phase(conn, "finish", "t", retries=2)
        assert_migrated(conn, children=5000)


def test_a_lock_that_is_not_granted_names_its_holder(server, owner):
    make_family(owner)
    with another(server, owner) as reader:
        for phase, then in ("start", "verify"), ("abort", None), ("finish", "finish"):
            for statement in "TABLE c", "LOCK c":
                reader.execute(f"BEGIN; {statement}")
                with fails("55P03", "public.c", f"Process {reader.info.backend_pid}"):
                    run_phase(owner, phase, "t", lock_timeout="10ms", retries=1)
                reader.execute("COMMIT")
            if then:
                run_phases(owner, "t", first=phase, last=then)
    assert_migrated(owner)


@pytest.mark.parametrize("phase, mode", [("start", "ShareLock"), ("finish", "AccessExclusiveLock")])
def test_a_transaction_that_reads_and_then_writes_is_never_deadlocked(server, owner, phase, mode):
    make_family(owner)
    if phase == "finish":
        run_phases(owner, "t", last="verify")
    with another(server, owner) as app:
        app.execute("BEGIN; SELECT FROM t LIMIT 1")
        running = in_background(server, owner, phase, lock_timeout="20ms")
        query = "SELECT count(*) FROM pg_locks WHERE mode = %s AND relation = 't'::regclass"
        while not running.done() and not one(owner, query, [mode]):  # too brief for wait_until
            owner.execute("SELECT pg_sleep(0.002)")
        app.execute("UPDATE t SET n = n WHERE n = 1; COMMIT")
    running.result()
    run_phases(owner, "t", first="backfill")
    assert_migrated(owner)
