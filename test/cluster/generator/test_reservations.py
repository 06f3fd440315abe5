"""What the generator's bursts leave in the record, and leave to IDs for the past."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import one, refusal, wait_until

ROWS = "SELECT count(*) FROM _snowflake.reserved_ids"
JS53 = "(SELECT extract(epoch FROM epoch) * 1000 FROM snowflake_layout_info('js53'))::bigint"


def make(conn, layout):
    conn.execute(f"CREATE TABLE t (id bigint PRIMARY KEY DEFAULT snowflake_nextval('{layout}'))")


@pytest.mark.parametrize("layout, rows, tick_ms", [("js53", 640000, 1), ("sonyflake", 128000, 10)])
def test_rows_dated_during_a_long_burst_stay_near_their_times(make_server, layout, rows, tick_ms):
    with make_server({"snowflake.max_lead": "10s"}).connect() as conn:
        conn.execute("CREATE EXTENSION snowflake")
        make(conn, layout)
        conn.execute(f"CREATE TABLE burst AS SELECT snowflake_nextvals({rows}, '{layout}') AS id")
        conn.execute(f"""
            CREATE TABLE old AS SELECT gen_random_uuid() AS id, last - n * interval '20 ms' AS at
            FROM (SELECT snowflake_timestamp(max(id), '{layout}') AS last FROM burst) b,
                 generate_series(60, 100) n;
            SELECT pg_sleep_until(snowflake_timestamp(max(id), '{layout}')) FROM burst;
            CREATE TABLE imported AS SELECT snowflake_nextval_at(at, 't') AS id, at FROM old""")
        conn.execute(f"""CALL snowflake_migrate('old', key => 'id', time_from => 'at',
                                                layout => '{layout}')""")
        past = "(SELECT id, at FROM old UNION ALL SELECT id, at FROM imported) past"
        assert one(conn, f"SELECT count(DISTINCT id) FROM {past} "
                         "WHERE NOT EXISTS (SELECT FROM burst WHERE id = past.id)") == 82
        assert one(conn, f"""SELECT max(extract(epoch FROM snowflake_timestamp(id, '{layout}')
                                                           - at)) * 1000
                             FROM {past}""") <= 100 * tick_ms


def test_frequent_bursts_share_reservations_whatever_their_connections(server, db):
    for _ in range(100):
        with server.connect(db.info.dbname) as conn:
            conn.execute("SELECT count(*), pg_sleep(0.02) FROM snowflake_nextvals(200, 'js53')")
    assert one(db, ROWS) < 30


def test_a_connection_reads_a_large_record_once(db):
    make(db, "js53")
    db.execute(f"""INSERT INTO _snowflake.reserved_ids
                   SELECT {JS53}, (1 << 24) + (12 << 16) + 7, 1 << 7, n * 2000, n * 2000 + 16,
                          0, 128, '0', ''
                   FROM generate_series(1::bigint, 1000000) n""")
    at = f"SELECT snowflake_nextval_at(to_timestamp({JS53} / 1000.0 + 2000.005), 't')"
    assert one(db, at) >> 12 == 2000016
    plan = one(db, f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) {at}")[0]
    assert plan["Plan"]["Shared Hit Blocks"] + plan["Plan"]["Shared Read Blocks"] < 200


def test_a_first_id_goes_ahead_of_a_vacuum_that_waits_for_its_transaction(server, db):
    make(db, "default")
    db.execute("SET statement_timeout = '30s'")
    with server.connect(db.info.dbname) as other, ThreadPoolExecutor(1) as pool:
        with db.transaction():
            db.execute("SELECT snowflake_nextval_at('2020-01-01', 't')")
            vacuum = pool.submit(other.execute, "VACUUM FULL _snowflake.reserved_ids")
            wait_until(lambda: one(db, "SELECT pg_blocking_pids(%s) <> '{}'",
                                   [other.info.backend_pid]))
            db.execute("INSERT INTO t DEFAULT VALUES")
        vacuum.result()


def test_a_first_id_names_whoever_has_locked_the_record(server, db):
    db.execute("SET statement_timeout = '30s'; SET snowflake.max_wait = 0")
    with server.connect(db.info.dbname) as other, other.transaction():
        other.execute("LOCK _snowflake.reserved_ids")
        error = refusal(db, "SELECT snowflake_nextval()")
        assert error.sqlstate == "55P03"
        assert f"process {other.info.backend_pid}" in error.message_detail
