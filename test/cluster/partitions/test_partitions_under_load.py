"""The partition functions beside readers and writers."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import one, portable, refusal, wait_until

SCHEMA = """
CREATE TABLE author (id int PRIMARY KEY); INSERT INTO author VALUES (1);
CREATE TABLE post (id bigint PRIMARY KEY DEFAULT snowflake_nextval(), n int,
                   author int DEFAULT 1 REFERENCES author) PARTITION BY RANGE (id);
CREATE TABLE rest (n int, gone int, author int, id bigint NOT NULL); ALTER TABLE rest DROP gone;
SELECT snowflake_create_partitions('post', '1 day', '2024-01-01Z', '2024-01-02Z');
ALTER TABLE post ATTACH PARTITION rest DEFAULT;
CREATE TABLE reply (post bigint REFERENCES post);
INSERT INTO post SELECT snowflake_min_id(timestamptz '2025-01-01Z' + g * interval '12 hours'), g
FROM generate_series(0, 7) g"""
CREATE = "SELECT count(*) FROM snowflake_create_partitions('post', '1 day', %s)"
MOVE = CREATE % "'2025-01-01Z', '2025-01-03Z', move_rows => true"
ROWS = """SELECT array(SELECT n FROM post ORDER BY id)
    || array(SELECT n FROM post WHERE id < snowflake_min_id('2025-01-02Z') ORDER BY id)"""


def test_older_snapshots_find_each_row_once(server, db):
    db.execute(SCHEMA)
    before = one(db, ROWS)
    with server.connect(db.info.dbname) as reader:
        reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
        snapshot = one(reader, "SELECT pg_export_snapshot()")
        db.execute("DELETE FROM post WHERE n IN (0, 7); UPDATE post SET n = -n WHERE n IN (1, 6)")
        after = one(db, ROWS)
        assert one(db, MOVE) == 2
        assert (one(reader, ROWS), one(db, ROWS)) == (before, after)
        dump = server.run("pg_dump", "-d", db.info.dbname, "--snapshot", snapshot, "-t", "rest",
                          check=False)
        assert "has been migrated since" in dump.stderr
    assert one(db, "SELECT array_agg(n ORDER BY id) FROM rest") == [4, 5, -6]


def test_rows_that_only_an_older_snapshot_sees_move_too(server, db):
    db.execute(SCHEMA)
    before = one(db, ROWS)
    with server.connect(db.info.dbname) as reader:
        reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        db.execute("DELETE FROM post")
        assert one(db, MOVE) == 2
        assert one(reader, ROWS) == before


def test_checks_run_as_the_owner(db):
    db.execute(SCHEMA)
    db.execute("""CREATE ROLE post_owner; GRANT CREATE ON SCHEMA public TO post_owner;
                  ALTER TABLE post OWNER TO post_owner; ALTER TABLE rest OWNER TO post_owner;
                  ALTER TABLE post ADD CHECK (pg_read_file('PG_VERSION') <> n::text)""")
    assert refusal(db, MOVE).sqlstate == "42501"


def test_a_move_waits_for_serializable_transactions_that_overlap_a_reader(server, db):
    db.execute(SCHEMA)
    leave = "DELETE FROM post WHERE n = %s AND (SELECT count(*) FROM post WHERE n < 2) = 2"
    with server.connect(db.info.dbname) as first, server.connect(db.info.dbname) as second, \
            ThreadPoolExecutor() as pool:
        second.execute("BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT 1")
        first.execute(f"BEGIN ISOLATION LEVEL SERIALIZABLE; {leave % 0}; COMMIT")
        moving = pool.submit(one, db, MOVE)
        wait_until(lambda: moving.done() or one(
            first, "SELECT wait_event = 'PgSleep' FROM pg_stat_activity WHERE pid = %s",
            [db.info.backend_pid]))
        assert refusal(second, f"{leave % 1}; COMMIT").sqlstate == "40001"
        second.execute("ROLLBACK")
        assert moving.result() == 2


@pytest.mark.parametrize("edition", ["extension", "portable"])
@pytest.mark.parametrize("call", [
    MOVE, CREATE % "'2026-01-01Z', '2026-01-02Z'",
    "SELECT count(*) FROM snowflake_drop_partitions('post', '2024-06-01Z')"],
    ids=["move", "create", "drop"])
def test_a_writer_of_a_linked_table_is_not_deadlocked(server, edition, call):
    name = server.create_database() if edition == "extension" else portable.database(server)
    with server.connect(name) as conn, server.connect(name) as writer, ThreadPoolExecutor() as pool:
        conn.execute(SCHEMA)
        conn.execute("SET deadlock_timeout = '20s'")  # so that the writer would be the one to fail
        with writer.transaction():
            writer.execute("SET deadlock_timeout = '10s'; INSERT INTO reply VALUES (NULL)")
            calling = pool.submit(one, conn, call)
            # Not through the writer, whose polling would pass for one long snapshot.
            wait_until(lambda: server.value(f"SELECT pg_blocking_pids({conn.info.backend_pid})"))
            writer.execute("INSERT INTO reply SELECT id FROM post")
        assert calling.result() > 0
        assert one(conn, "SELECT count(post) FROM reply") == 8
    server.drop_database(name)


def test_the_portable_edition_waits_for_an_older_snapshot(server):
    name = portable.database(server)
    with server.connect(name) as conn, server.connect(name) as reader:
        conn.execute(SCHEMA)
        before = one(conn, ROWS)
        reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        assert refusal(conn, f"SET LOCAL lock_timeout = '200ms'; {MOVE}").sqlstate == "55006"
        reader.execute("COMMIT")
        assert one(conn, MOVE) == 2
        assert one(conn, ROWS) == before and one(conn, "SELECT count(*) FROM rest") == 4
    server.drop_database(name)
