"""Scripts over all sequences leave the portable edition's IDs distinct and timely."""

import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psycopg
import pytest

from harness import one, portable, refusal, released_source, wait_until
from harness.portable import OWNER

NEXT = "SELECT snowflake_nextval()"
EACH = """
DO $$ DECLARE s regclass; v bigint; BEGIN
    FOR s, v IN SELECT format('%I.%I', schemaname, sequencename), last_value FROM pg_sequences
                WHERE last_value IS NOT NULL LOOP
        {};
        COMMIT;
    END LOOP;
END $$"""
SCRIPTS = {
    **{f"margin {margin}": f"PERFORM setval(s, v + {margin})"
       for margin in [0, 1, 1000, 10**6, 10**8, 10**9, 10**12]},
    "doubling": "PERFORM setval(s, v * 2)",
    "a tenth more": "PERFORM setval(s, v + v / 10)",
    "nextval": "PERFORM setval(s, nextval(s) + 1000, false)",
    "back to one": "PERFORM setval(s, 1)",
    "restart": "EXECUTE format('ALTER SEQUENCE %s RESTART', s)",
    "restart with": "EXECUTE format('ALTER SEQUENCE %s RESTART WITH %s', s, v + 1000)",
    "a floor": "EXECUTE format('ALTER SEQUENCE %s MINVALUE 1000 START 1000 RESTART', s)",
    "options": "EXECUTE format('ALTER SEQUENCE %s INCREMENT BY 2 CACHE 50', s)",
}


def draws_while(server, name, script, layout="default", count=200):
    """Two connections take IDs while a third runs the script again and again."""
    def draw():
        batches = []
        with server.connect(name, OWNER) as conn:
            while not running.done() or len(batches) < 3:
                ids, timely = conn.execute("""
                    SELECT array_agg(id), bool_and(snowflake_timestamp(id, %(layout)s)
                        BETWEEN now() - interval '10 ms' AND clock_timestamp())
                    FROM snowflake_nextvals(%(count)s, %(layout)s) id""",
                                           {"layout": layout, "count": count}).fetchone()
                assert timely
                batches.append(ids)
        return sum(batches, [])

    def repeat():
        with server.connect(name, OWNER) as conn:
            conn.execute("SET synchronous_commit = off")
            conn.execute(NEXT)
            for _ in range(150):
                script(conn)

    with ThreadPoolExecutor(3) as pool:
        running = pool.submit(repeat)
        mine, theirs = pool.submit(draw), pool.submit(draw)
        running.result()
    for ids in [mine.result(), theirs.result()]:
        assert all(a < b for a, b in zip(ids, ids[1:]))
    assert not set(mine.result()) & set(theirs.result())


@pytest.mark.parametrize("script", SCRIPTS)
def test_while_ids_are_made(server, script):
    def run(conn):
        conn.execute(EACH.format(SCRIPTS[script]))
        conn.execute(NEXT)  # sets the sequences anew, or doubling them would overflow

    name = portable.database(server)
    draws_while(server, name, run)
    assert server.value("SELECT ready FROM snowflake_status", dbname=name)


@pytest.mark.parametrize("layout", ["js53", "sonyflake"])
def test_layouts_with_few_sequence_numbers(server, layout):
    draws_while(server, portable.database(server),
                lambda conn: conn.execute(EACH.format(SCRIPTS["margin 0"])), layout, 20)


def test_a_role_that_only_owns_tables_can_run_one(server):
    name = portable.database(server)
    server.psql("CREATE ROLE table_owner LOGIN; GRANT CREATE ON SCHEMA public TO table_owner", name)
    with server.connect(name, "table_owner") as conn:
        conn.execute("CREATE SEQUENCE own; SELECT nextval('own')")
        id = one(conn, NEXT)
        server.psql(portable.sequence_script(1000), name, "table_owner")
        assert one(conn, "SELECT lastval()") == id < one(conn, NEXT)
        assert one(conn, "SELECT nextval('own')") == 1002


def test_values_copied_from_a_busy_database(server):
    with server.connect(portable.database(server, worker=2), OWNER) as source:
        def copy(conn):
            source.execute(NEXT)
            conn.execute(one(source, """
                SELECT string_agg(format('SELECT setval(''%I.%I'', %s)', schemaname, sequencename,
                                         last_value), ';') FROM pg_sequences"""))

        draws_while(server, portable.database(server), copy)


@pytest.mark.parametrize("margin", [0, 1000, 10**7])
def test_a_margin_keeps_the_guard_against_a_clock_that_is_behind(make_server, margin):
    server = make_server(clock=0)
    name = portable.database(server)
    last = server.value("SELECT max(id) FROM snowflake_nextvals(1000) id", dbname=name)
    server.set_clock(-3600)
    server.psql(portable.sequence_script(margin), name, OWNER)
    with server.connect(name, OWNER) as conn:
        assert refusal(conn, NEXT).sqlstate == "55S01"
        assert one(conn, "SELECT mark > snowflake_timestamp(%s) FROM snowflake_status", [last])


@pytest.mark.parametrize("script", [
    "EXECUTE format('ALTER SEQUENCE %s MAXVALUE %s RESTART', s, 1e18)",
    "PERFORM setval(s, 9223372036854775000)"])
def test_a_script_that_leaves_no_room_leaves_no_lock(server, script):
    name = portable.database(server)
    with server.connect(name, OWNER) as conn, server.connect(name, OWNER) as other:
        first = one(conn, NEXT)
        conn.execute(EACH.format(script))
        with suppress(psycopg.errors.NumericValueOutOfRange):
            conn.execute(NEXT)
        assert not one(other, "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'")
        for sequence in ["counter", "mark", "commit_flush", "last_id"]:
            other.execute(f"ALTER SEQUENCE _snowflake.{sequence} NO MAXVALUE")
        assert one(other, NEXT) > first


def test_an_update_unlogs_the_sequences_that_came_from_postgresql_14(server):
    with server.connect(portable.database(server), OWNER) as conn:
        can_unlog = conn.info.server_version >= 150000
        last = one(conn, NEXT)
        if can_unlog:
            conn.execute(EACH.format("EXECUTE format('ALTER SEQUENCE %s SET LOGGED', s)"))
        conn.execute(portable.script())
        assert one(conn, NEXT) > last
        unlogged = one(conn, """SELECT count(*) FROM pg_class
                                WHERE relkind = 'S' AND relpersistence = 'u' """)
        assert unlogged == (2 if can_unlog else 0)


def wait_for_waiters(server, count):
    wait_until(lambda: server.value("SELECT count(*) FROM pg_locks WHERE NOT granted") == count)


@pytest.mark.parametrize("order", ["relname", "oid"])
def test_altering_all_in_one_transaction_does_not_deadlock(server, order):
    name = portable.database(server)
    with server.connect(name, OWNER) as script, server.connect(name, OWNER) as app, \
            ThreadPoolExecutor() as pool:
        first, *others = one(script, f"""
            SELECT array_agg(format('ALTER SEQUENCE %s RESTART', oid::regclass) ORDER BY {order})
            FROM pg_class WHERE relkind = 'S' """)
        last = one(app, NEXT)
        with script.transaction():
            script.execute(first)
            waiting = pool.submit(one, app, NEXT)
            wait_for_waiters(server, 1)
            script.execute(";".join(others))
        assert waiting.result() > last


def test_a_call_that_is_queued_behind_a_script_holds_up_no_open_transaction(server):
    name = portable.database(server)
    with server.connect(name, OWNER) as script, server.connect(name, OWNER) as first, \
            server.connect(name, OWNER) as queued, ThreadPoolExecutor() as pool:
        with first.transaction():
            last = one(first, NEXT)
            altering = pool.submit(script.execute, "ALTER SEQUENCE _snowflake.counter RESTART")
            wait_for_waiters(server, 1)
            waiting = pool.submit(one, queued, "SELECT snowflake_nextval('js53')")
            wait_for_waiters(server, 2)
            assert one(first, NEXT) > last
        altering.result()
        waiting.result()


def released_script():
    return subprocess.check_output([released_source("0.2.0") / "scripts/portable"], text=True)


def test_an_update_does_not_reuse_a_long_tick(make_server):
    """Release 0.2.0 gave out a tick's sequence numbers at other times within it."""
    server = make_server(clock=0)
    name = portable.empty_database(server)
    call = "SELECT snowflake_nextval('tick=1s time=41 worker=10 sequence=0')"
    with server.connect(name, OWNER) as conn:
        conn.execute(released_script())
        conn.execute("SELECT snowflake_set_worker(3)")
        conn.execute(call)
        last, taken_s = one(conn, call), time.time()  # at the start of its tick
        conn.execute(portable.script())
        server.set_clock(taken_s - time.time())  # as if the update had taken no time
        assert one(conn, call) > last


def test_calls_that_wait_for_an_update_go_on(server):
    """The update changes what the counter means, so it waits for transactions that have drawn."""
    name = portable.empty_database(server)
    with server.connect(name, OWNER) as owner, server.connect(name, OWNER) as first, \
            server.connect(name, OWNER) as queued, ThreadPoolExecutor() as pool:
        owner.execute(released_script())
        owner.execute("SELECT snowflake_set_worker(3)")
        queued.execute(NEXT)
        with first.transaction():
            first.execute(NEXT)
            updating = pool.submit(owner.execute, portable.script())
            wait_for_waiters(server, 1)
            waiting = pool.submit(one, queued, NEXT)
            wait_for_waiters(server, 2)
            last = one(first, NEXT)
        updating.result()
        assert last < waiting.result() < one(first, NEXT)
        assert one(first, "SELECT snowflake_worker(%s)", [waiting.result()]) == 3
