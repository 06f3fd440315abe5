"""The copy method follows every way in which a row can be written."""

from copy_helpers import Held, assert_clean, let_rounds_pass
from harness import one, wait_until
from shadow_helpers import another, make_family

PARTS = """
    CREATE TABLE p (t_id uuid REFERENCES t ON UPDATE CASCADE ON DELETE CASCADE, n int, side int,
                    twice int GENERATED ALWAYS AS (2 * n) STORED, UNIQUE (n, side) DEFERRABLE)
        PARTITION BY LIST (side);
    CREATE TABLE p0 PARTITION OF p FOR VALUES IN (0);
    CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1);
    CREATE TABLE p2 PARTITION OF p FOR VALUES IN (2);
    INSERT INTO p SELECT id, n, n % 3 FROM t"""
WRITES = [
    "INSERT INTO t (n) VALUES (1), (600) ON CONFLICT (n) DO UPDATE SET id = excluded.id",
    "INSERT INTO t (n) VALUES (2), (601) ON CONFLICT DO NOTHING",
    "UPDATE p SET side = 1 - side WHERE n < 50 AND side < 2",
    "UPDATE p SET n = 501 - n",
    """BEGIN; SAVEPOINT s; DELETE FROM t; ROLLBACK TO s; DELETE FROM t WHERE n = 3; RELEASE s;
       COMMIT""",
    "DELETE FROM t WHERE n BETWEEN 200 AND 500",
    "BEGIN; TRUNCATE p2; COPY p2 FROM PROGRAM 'echo ,7,2' (FORMAT csv, FREEZE); COMMIT"]
MERGE = """MERGE INTO p USING t ON id = t_id WHEN MATCHED AND t.n < 9 THEN DELETE
           WHEN MATCHED THEN UPDATE SET side = (side + 1) % 3
           WHEN NOT MATCHED THEN INSERT VALUES (id, -t.n, 0)"""
ROWS = """SELECT array_agg(r::text ORDER BY r::text) FROM (
              SELECT t.n, to_jsonb(p) - 't_id', p.tableoid FROM t FULL JOIN p ON id = t_id) r"""


def test_statements_prepared_transactions_and_partitions_that_come_and_go(make_server):
    server = make_server({"max_prepared_transactions": 1})
    with server.connect(server.create_database()) as conn, another(server, conn) as reader:
        make_family(conn, "uuid")
        conn.execute("SET deadlock_timeout = '1h'")  # the migration gives way, however slowly
        conn.execute("DROP TABLE c;" + PARTS)
        with Held(server, conn, "wait") as held:
            reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
            held.release()
            conn.execute("BEGIN; INSERT INTO t (n) VALUES (-1); INSERT INTO p VALUES (NULL, 0, 0);"
                         "PREPARE TRANSACTION 'slow'")
            for statement in WRITES + [MERGE] * (conn.info.server_version >= 150000):
                conn.execute(statement)
                let_rounds_pass(conn)
            conn.execute("COMMIT PREPARED 'slow'")
            conn.execute("""
                CREATE TABLE p3 (LIKE p INCLUDING GENERATED);
                INSERT INTO p3 SELECT id, n, 3 FROM t; ALTER TABLE p DETACH PARTITION p1;
                ALTER TABLE p ATTACH PARTITION p3 FOR VALUES IN (3);
                ALTER TABLE p ADD later text DEFAULT 'not stored'""")
            before = one(conn, ROWS)
            reader.execute("COMMIT")
        assert one(conn, ROWS) == before
        assert one(conn, "SELECT count(*) > 0 AND count(t_id) = count(id)"
                         " FROM p1 LEFT JOIN t ON id = t_id")
        assert_clean(server, conn)


def test_a_subscriber_s_table(make_server):
    server = make_server({"wal_level": "logical", "wal_retrieve_retry_interval": "100ms"})
    rows = "SELECT array_agg(t::text ORDER BY id) FROM t"
    with server.connect(server.create_database()) as conn, \
            server.connect(server.create_database(extension=False)) as source:
        for side in conn, source:
            side.execute("CREATE TABLE t (id serial PRIMARY KEY, n int)")
        source.execute("INSERT INTO t (n) SELECT generate_series(1, 50); CREATE PUBLICATION feed"
                       " FOR TABLE t")
        source.execute("SELECT pg_create_logical_replication_slot('feed', 'pgoutput')")
        with Held(server, conn):
            conn.execute(
                f"CREATE SUBSCRIPTION feed CONNECTION 'host={server.host} port={server.port} "
                f"dbname={source.info.dbname} user=postgres' PUBLICATION feed "
                "WITH (create_slot = false)")
            wait_until(lambda: one(conn, rows) == one(source, rows), "the first copy")
            source.execute("UPDATE t SET n = -n WHERE n < 9; DELETE FROM t WHERE n > 40;"
                           "INSERT INTO t (n) VALUES (0)")
            wait_until(lambda: one(conn, rows) == one(source, rows), "the changes")
        assert one(conn, rows) == one(source, rows)
        assert_clean(server, conn)
