"""A family whose rows change between snapshots, each of which reads it only after a migration."""

from contextlib import ExitStack

from harness import one

KEYS = {"serial": ("serial", "int"), "uuid": ("uuid DEFAULT gen_random_uuid()", "uuid")}
SCHEMA = """
CREATE SEQUENCE names;
CREATE FUNCTION noise() RETURNS text LANGUAGE sql
    RETURN (SELECT string_agg(md5(random()::text), '')
            FROM generate_series(1, 170 + (200 * random())::int));
CREATE TABLE t (id {0} PRIMARY KEY, name int UNIQUE DEFAULT nextval('names'), body text);
CREATE TABLE c (t_id {1} REFERENCES t ON DELETE CASCADE, amount int);
CREATE INDEX ON c (t_id);
INSERT INTO t (body) SELECT CASE WHEN g % 4 = 0 OR g < 30 THEN noise() END
FROM generate_series(1, 120) g;
INSERT INTO c SELECT id, name FROM t"""
CHANGES = ["UPDATE t SET body = noise() WHERE name % 7 = {0} OR name BETWEEN 20 AND 30",
           "UPDATE c SET amount = amount + 1 WHERE amount % 3 = 0",
           "SELECT FROM t WHERE name % 5 = 0 FOR SHARE",
           "BEGIN; DELETE FROM t WHERE name % 2 = 0; ROLLBACK",
           "DELETE FROM t WHERE name % 9 = {0}",
           """WITH new AS (INSERT INTO t (body) SELECT noise() FROM generate_series(1, 12)
                           RETURNING *) INSERT INTO c SELECT id, name FROM new"""]
CONTENTS = """SELECT array_agg((name, md5(body), amount)::text ORDER BY name)
              FROM t JOIN c ON t_id = id"""


def make_family(conn, key):
    conn.execute(SCHEMA.format(*KEYS[key]))


def change(conn, number):
    for statement in CHANGES:
        conn.execute(statement.format(number))


def take_snapshot(conn, level="REPEATABLE READ"):
    conn.execute(f"BEGIN ISOLATION LEVEL {level}; SELECT 1")
    return conn


class Snapshots(ExitStack):
    """For `with`. `connect` gives a reader, and `settle` waits until it sees all writes."""

    def __init__(self, conn, connect, settle=lambda: None):
        super().__init__()
        self.conn, self.connect, self.settle, self.readers = conn, connect, settle, []

    def take_between_changes(self):
        for number in range(3):
            self.settle()
            reader = take_snapshot(self.enter_context(self.connect()))
            self.readers.append((reader, one(self.conn, CONTENTS)))
            change(self.conn, number)

    def check(self):
        """Each reads the heap, and then through the indexes."""
        self.settle()
        assert len({str(rows) for _, rows in self.readers}) == 3
        for reader, rows in self.readers:
            assert one(reader, CONTENTS) == rows
            reader.execute("SET enable_seqscan = off; SET enable_hashjoin = off")
            assert one(reader, CONTENTS + " WHERE name > 0") == rows
