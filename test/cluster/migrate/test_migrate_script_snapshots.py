"""The portable edition's script and older snapshots, which belong to a role that it cannot see."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest
from migration_helpers import column_type, fails, new_role

from harness import one, portable, wait_until
from harness.portable import OWNER

# The script rewrites `item`, whose check then waits while the gate is shut.
SCHEMA = """
CREATE FUNCTION gate() RETURNS boolean LANGUAGE sql SET lock_timeout = 0
    AS 'SELECT pg_advisory_lock_shared(1); SELECT pg_advisory_unlock_shared(1)';
CREATE TABLE item (id serial PRIMARY KEY CHECK (id > 0 AND gate()));
CREATE TABLE other AS SELECT 1 AS n;
INSERT INTO item SELECT FROM generate_series(1, 30);
CREATE MATERIALIZED VIEW total AS SELECT count(*) FROM item;
CREATE MATERIALIZED VIEW highest AS SELECT max(id) FROM item;
GRANT ALL ON item, item_id_seq, other, total, highest TO PUBLIC"""
COUNT = "SELECT count(*) FROM item"
SNAPSHOT = "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1"
PATIENT, HASTY = "lock_timeout => '1min'", "lock_timeout => '50ms', retries => 1"


class Scene:
    def __init__(self, server, stack):
        self.server, self.stack, self.role = server, stack, new_role(server)
        self.pool = stack.enter_context(ThreadPoolExecutor())
        self.name = portable.database(server)
        self.owner, self.admin = self.connect(OWNER), self.connect("postgres")
        self.copy = stack.enter_context(server.connect(server.create_database(owner=OWNER), OWNER))
        for conn in self.owner, self.copy:
            conn.execute(SCHEMA)
        self.notices = []
        self.owner.add_notice_handler(
            lambda notice: self.notices.append(f"{notice.message_primary} {notice.message_detail}"))

    def connect(self, role=None):
        conn = self.server.connect(self.name, role or self.role)
        self.stack.callback(conn.close)
        return conn

    def start(self, options):
        script = one(self.copy, f"SELECT snowflake_migration_script('{{item}}', {options})")
        return self.pool.submit(self.owner.execute, script)

    def await_queue(self, length):
        wait_until(lambda: one(self.admin, """
            SELECT count(*) FROM pg_stat_activity
            WHERE datname = current_database() AND wait_event_type = 'Lock'""") == length)

    def await_notice(self, running, conn):
        def is_named():
            return any(text.startswith("waiting") and named(conn) in text for text in self.notices)
        wait_until(lambda: running.done() or is_named())
        assert is_named()

    @contextlib.contextmanager
    def rewriting(self, options=PATIENT):
        self.admin.execute("SELECT pg_advisory_lock(1)")
        running = self.start(options)
        self.await_queue(1)
        yield running
        self.admin.execute("SELECT pg_advisory_unlock(1)")

    def key_type(self):
        return column_type(self.admin, "item", "id")


def named(conn):
    return f"Process {conn.info.backend_pid} "


@pytest.fixture
def scene(server):
    with contextlib.ExitStack() as stack:
        yield Scene(server, stack)


def test_it_waits_for_a_snapshot_with_no_lock_held(scene):
    reader, idle = scene.connect(), scene.connect()
    idle.execute("BEGIN; SELECT FROM other")
    reader.execute(SNAPSHOT)
    with fails("55006", named(reader), "run this again"):
        scene.start(HASTY).result()
    running = scene.start(PATIENT)
    scene.await_notice(running, reader)
    assert one(reader, COUNT) == 30
    reader.execute("COMMIT")
    running.result()
    assert scene.key_type() == "bigint"


@pytest.mark.parametrize("does_end", [True, False])
def test_a_snapshot_that_is_taken_during_the_rewrite(scene, does_end):
    reader = scene.connect()
    with scene.rewriting(PATIENT if does_end else HASTY) as running:
        reader.execute(SNAPSHOT)
    if does_end:
        scene.await_notice(running, reader)
        reader.execute("COMMIT")
        running.result()
    else:
        with fails("55006", named(reader)):
            running.result()
    assert one(reader, COUNT) == 30
    assert scene.key_type() == ("bigint" if does_end else "integer")


def test_a_queued_dump_fails_the_script_and_is_whole(scene):
    with scene.rewriting() as running:
        dump = scene.pool.submit(scene.server.run, "pg_dump", "-U", scene.role, "-t", "item",
                                 "--inserts", scene.name)
        scene.await_queue(2)
    with fails("55006", "is making a dump", "Nothing has changed"):
        running.result()
    assert dump.result().stdout.count("INSERT INTO") == 30


@pytest.mark.parametrize("role, statement, reason", [
    (OWNER, "REFRESH MATERIALIZED VIEW total", "refreshing"),
    (OWNER, "REFRESH MATERIALIZED VIEW highest", "refreshing"),
    (None, f"BEGIN ISOLATION LEVEL SERIALIZABLE; TABLE other; {COUNT}", "is serializable")])
def test_a_queued_statement_that_would_keep_its_snapshot(scene, role, statement, reason):
    conn = scene.connect(role)
    with scene.rewriting() as running:
        queued = scene.pool.submit(conn.execute, statement)
        scene.await_queue(2)
    with fails("55006", named(conn), reason):
        running.result()
    queued.result()
    assert one(conn, "TABLE total") == 30


def test_a_queued_copy_and_a_roles_default_level(scene):
    scene.admin.execute(
        f"ALTER ROLE {scene.role} SET default_transaction_isolation = 'repeatable read'")
    with scene.rewriting() as running:
        count = scene.pool.submit(one, scene.connect(), COUNT)
        rows = scene.pool.submit(scene.server.psql, "COPY item TO STDOUT", scene.name, OWNER)
        scene.await_queue(3)
    with fails("55006", "is repeatable read by default", "is running COPY TO"):
        running.result()
    assert count.result() == len(rows.result().splitlines()) == 30


def test_ordinary_statements_queue_and_get_the_right_answer(scene):
    reader, writer, behind_writer = (scene.connect() for _ in range(3))
    with scene.rewriting() as running:
        count = scene.pool.submit(one, reader, COUNT)
        writes = [scene.pool.submit(writer.execute, "UPDATE other SET n = (TABLE other);"
                                    f"UPDATE other SET n = ({COUNT})")]
        scene.await_queue(3)
        writes.append(scene.pool.submit(behind_writer.execute, "UPDATE other SET n = n + 1"))
        scene.await_queue(4)
    for future in running, *writes:
        future.result()
    assert (count.result(), one(reader, "TABLE other"), scene.key_type()) == (30, 31, "bigint")
    assert scene.notices[-1].startswith("other transactions") and named(reader) in scene.notices[-1]


def test_a_database_that_is_never_without_a_snapshot(scene):
    """Two sessions take turns, and each takes its snapshot before the other lets go."""
    older, newer = scene.connect(), scene.connect()
    older.execute(SNAPSHOT)
    running = scene.start(PATIENT)
    while not running.done():
        newer.execute(f"{SNAPSHOT}; SELECT pg_sleep(0.05)")
        older.execute("COMMIT")
        older, newer = newer, older
    running.result()
    assert scene.key_type() == "bigint"
