"""The portable generator's promises, for a role that is no superuser."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import one, portable, refusal, wait_until
from harness.pooler import pooler
from harness.portable import OWNER
from torture import portable_campaign

NEXT = "SELECT snowflake_nextval()"


@pytest.fixture(scope="module")
def connect(server):
    name = portable.database(server)
    server.psql("CREATE ROLE portable_app LOGIN")
    return lambda user="portable_app", **options: server.connect(name, user, **options)


def test_ids_rise_and_are_truthful_in_layouts_that_compete(connect):
    cases = [("default", 30_000), ("twitter", 30_000), ("js53", 3000), ("js53", 3000),
             ("sonyflake", 600), ("sonyflake", 600), ("tick=7 time=41 worker=1 sequence=1", 15),
             ("tick=30 time=41 worker=1 sequence=0", 5), ("tick=1s", 2000)]

    def draw(case):
        with connect() as conn:
            ids, truthful = conn.execute("""
                SELECT array_agg(id), bool_and(snowflake_timestamp(id, %(layout)s) BETWEEN
                    now() - (snowflake_layout_info(%(layout)s)).tick AND clock_timestamp())
                FROM (SELECT snowflake_nextvals(%(count)s, %(layout)s) id) t""",
                                         {"layout": case[0], "count": case[1]}).fetchone()
        assert truthful and len(ids) == case[1] and all(a < b for a, b in zip(ids, ids[1:]))
        return ids

    with ThreadPoolExecutor(len(cases)) as pool:
        drawn = list(pool.map(draw, cases))
    for a, b in [drawn[0:2], drawn[2:4], drawn[4:6]]:
        assert not set(a) & set(b)


def test_through_a_transaction_pooler(server, connect):
    def draw(_):
        with pooled("several") as conn:
            return [conn.execute(f"{NEXT}, pg_backend_pid()").fetchone() for _ in range(100)]

    with connect() as direct, ThreadPoolExecutor(6) as pool, pooler(
            server, direct.info.dbname, direct.info.user,
            "[pgbouncer]\npool_mode = transaction\n") as pooled:
        clients = list(pool.map(draw, range(6)))
    assert all(rows == sorted(rows) for rows in clients)
    assert any(len({pid for _, pid in rows}) > 1 for rows in clients)
    assert len({id for rows in clients for id, _ in rows}) == 600


def test_no_lock_outlives_a_call_even_one_that_is_cancelled(connect):
    held = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()"
    with connect(autocommit=False) as first, connect() as second:
        earlier = one(first, "SELECT max(n) FROM snowflake_nextvals(1000, 'js53') n")
        assert one(first, held) == 0
        assert one(second, "SELECT snowflake_nextval('js53')") > earlier
        second.execute("SET statement_timeout = 30")
        assert refusal(second, "SELECT snowflake_nextvals(1e9::bigint, 'js53')").sqlstate == "57014"
        second.execute("RESET statement_timeout")
        assert one(second, held) == 0


def test_cancels_at_any_point_leave_no_lock(server, connect):
    with connect() as conn, server.connect() as admin, ThreadPoolExecutor(1) as pool:
        def draw():
            for _ in range(100):
                assert refusal(conn, """SELECT count(snowflake_nextval())
                    FROM (SELECT generate_series(1, 1e9::int)) g""").sqlstate == "57014"

        drawing = pool.submit(draw)
        while not drawing.done():
            admin.execute("""SELECT pg_cancel_backend(pid), pg_sleep(0.002) FROM pg_stat_activity
                             WHERE pid = %s AND state = 'active'""", [conn.info.backend_pid])
        drawing.result()
        assert not one(admin, "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'")


def test_a_transaction_that_turns_read_only_leaves_no_lock(connect):
    with connect(autocommit=False) as conn:
        conn.execute("SELECT snowflake_nextvals(100); SET TRANSACTION READ ONLY")
        assert refusal(conn, NEXT).sqlstate == "25006"
        conn.rollback()
        assert not one(conn, "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'")


def test_a_new_number_reaches_open_connections_when_it_commits(connect):
    query = "SELECT snowflake_worker(snowflake_nextval()), worker_id FROM snowflake_status"
    with connect() as app, connect(OWNER) as owner:
        def numbers():
            return {app.execute(query, prepare=True).fetchone() for _ in range(8)}

        with owner.transaction():
            owner.execute("SELECT snowflake_set_worker(1024)")
            assert numbers() == {(1, 1)}
        assert refusal(app, query).sqlstate == "22003"
        assert "does not fit" in one(app, "SELECT reason FROM snowflake_status")
        with app.transaction():
            app.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
            owner.execute("SELECT snowflake_set_worker(1)")
            app.execute("SELECT FROM snowflake_status")
        assert numbers() == {(1, 1)}
        for bad in ["-1", "NULL"]:
            assert refusal(owner, f"SELECT snowflake_set_worker({bad})").sqlstate == "22023"


def test_an_application_can_only_draw(connect):
    with connect() as app:
        for call in ["snowflake_set_worker(2)", "snowflake_reset_clock()",
                     "setval('_snowflake.mark', 1)",
                     "snowflake_nextval('default', 2)", "nextval('_snowflake.counter')",
                     "_snowflake.merge_mark(4000000000000)",
                     "_snowflake.set_last_instant(0, 0)"]:
            app.execute(NEXT)
            assert refusal(app, f"SELECT {call}").sqlstate == "42501", call
        app.execute("SET default_transaction_read_only = on")
        assert refusal(app, NEXT).sqlstate == "25006"


def test_the_callers_search_path_changes_nothing(connect):
    with connect(OWNER) as conn:
        conn.execute("""
            CREATE SCHEMA other;
            CREATE FUNCTION other.nextval(regclass) RETURNS bigint RETURN 1::bigint;
            CREATE FUNCTION other.clock_timestamp() RETURNS timestamptz RETURN 'epoch'::timestamptz;
            CREATE OPERATOR other.>> (LEFTARG = bigint, RIGHTARG = int, FUNCTION = int84pl);
            SET search_path = other, pg_catalog""")
        assert one(conn, """SELECT bool_and(public.snowflake_timestamp(public.snowflake_nextval())
                                            - now() BETWEEN '-1 ms' AND '1 min')
                            FROM generate_series(1, 100)""")


def test_lastval_is_the_connections_own_and_survives_a_rollback(connect):
    with connect() as mine, connect() as theirs:
        assert refusal(mine, "SELECT snowflake_lastval()").sqlstate == "55000"
        with mine.transaction(force_rollback=True):
            id = one(mine, "SELECT snowflake_nextval('sonyflake')")
        theirs.execute(NEXT)
        assert one(mine, "SELECT snowflake_lastval()") == id
        mine.execute("DISCARD ALL")
        assert refusal(mine, "SELECT snowflake_lastval()").sqlstate == "55000"


def test_every_transaction_that_takes_an_id_writes_wal(connect):
    """Most IDs write none of their own, so such a commit would not wait for a flush."""
    with connect(OWNER) as conn:
        for _ in range(2):
            with conn.transaction():
                conn.execute("SELECT pg_current_xact_id()")
                plan = one(conn, """EXPLAIN (ANALYZE, WAL, FORMAT JSON)
                                    SELECT _snowflake.begin_call()""")
            assert plan[0]["Plan"]["WAL Records"] > 0


def test_a_clock_that_goes_back(make_server):
    server = make_server(clock=0)
    name = portable.database(server)
    with server.connect(name, OWNER) as conn:
        first = one(conn, NEXT)
        server.set_clock(-0.3)
        second = one(conn, NEXT)
    server.kill()
    server.set_clock(-3600)
    with server.start().connect(name, OWNER) as conn, ThreadPoolExecutor() as pool:
        assert refusal(conn, NEXT).sqlstate == "55S01"
        assert not one(conn, "SELECT ready FROM snowflake_status")
        server.set_clock(-4)
        waiting = pool.submit(one, conn, NEXT)
        wait_until(lambda: waiting.done() or server.value(
            "SELECT 'PgSleep' IN (SELECT wait_event FROM pg_stat_activity)"))
        server.set_clock(0)
        assert first < second < waiting.result()

        assert one(conn, "SELECT isempty(snowflake_reset_clock())")
        server.set_clock(86400)
        ahead = one(conn, NEXT)
        server.set_clock(0)
        assert refusal(conn, NEXT).sqlstate == "55S01"
        assert one(conn, "SELECT snowflake_reset_clock() @> snowflake_timestamp(%s)", [ahead])
        assert waiting.result() < one(conn, NEXT) < ahead


def test_tries_that_come_too_early_do_not_push_the_counter_on(make_server):
    """Or a processor that tries more than once in a microsecond would outrun the clock."""
    server = make_server(clock=0)
    instant = "SELECT last_value >> 10 FROM _snowflake.counter"
    with server.connect(portable.database(server), OWNER) as conn:
        conn.execute(NEXT)
        before = one(conn, instant)
        server.set_clock(-3600)
        assert refusal(conn, NEXT).sqlstate == "55S01"
        assert one(conn, instant) - before <= 1


def test_no_id_has_a_time_before_a_merged_mark_even_in_a_long_tick(server):
    with server.connect(portable.database(server), OWNER) as conn:
        tick = "SELECT snowflake_timestamp(snowflake_nextval('tick=1s'), 'tick=1s')"
        mark_ms = round(one(conn, tick).timestamp() * 1000) + 1001
        conn.execute("SELECT _snowflake.merge_mark(%s)", [mark_ms])
        assert one(conn, tick).timestamp() * 1000 >= mark_ms


@pytest.mark.slow
def test_a_short_campaign():
    ledger = portable_campaign.run(seed=1, rounds=10)
    assert ledger.violations == [] and ledger.count > 10_000
