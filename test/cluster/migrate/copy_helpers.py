"""Drives the copy method, and compares what it leaves with the one-call method's result."""

import threading

from harness import one, wait_until
from migration_helpers import call, dump_changes, schema_dump, superuser
from shadow_helpers import another
from torture.copy_campaign import add_gate, stopped_at
from torture.copy_ledger import assert_sound, leftovers

# It waits between transactions, so that it holds no lock, until the table `go` has a row.
HOLD = """
    CREATE TABLE go (); GRANT SELECT ON go TO PUBLIC;
    ALTER FUNCTION _snowflake.copy_next RENAME TO next_stage;
    CREATE FUNCTION _snowflake.copy_next(plan _snowflake.copy_plan, INOUT run _snowflake.copy_run,
                                         OUT sources _snowflake.copy_source[])
    LANGUAGE plpgsql AS $$
    DECLARE next record;
    BEGIN
        IF run.stage = '{stage}' AND {when} AND NOT EXISTS (SELECT FROM go) THEN
            PERFORM set_config('application_name', 'held', false), pg_sleep(0.02);
        ELSE
            next := _snowflake.next_stage(plan, run);
            run := next.run;
            sources := next.sources;
        END IF;
    END $$"""


def migrate_online(conn, *tables, **options):
    """Returns the notices. With no table, it migrates all."""
    return call(conn, "snowflake_migrate_online", list(tables) or None, **options)


def assert_clean(server, conn):
    with superuser(server, conn) as admin:
        admin.execute("BEGIN; CREATE EXTENSION amcheck")
        assert_sound(admin)
        assert leftovers(admin) == []
        admin.execute("ROLLBACK")


def all_rows(server, conn):
    """The rows of each table and populated materialized view, whatever policies hide."""
    with superuser(server, conn) as admin:
        tables = admin.execute("""
            SELECT c.oid::regclass::text FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
            WHERE c.oid >= 16384 AND relkind IN ('r', 'm') AND relispopulated
              AND nspname <> '_snowflake'""").fetchall()
        return {table: one(admin, f"SELECT array_agg(r::text ORDER BY r::text) FROM ONLY {table} r")
                for table, in tables}


def assert_same_schema(server, conn, twin):
    assert dump_changes(*(schema_dump(server, c.info.dbname) for c in (twin, conn))) == ([], [])


def paused_after(server, conn, routine, arguments="'{t}'", procedure="snowflake_migrate_online"):
    """For `with`: a migration that waits after an internal routine until the block ends."""
    with superuser(server, conn) as admin:
        if not one(admin, "SELECT to_regproc(%s)", [f"_snowflake.gated_{routine}"]):
            add_gate(admin, routine)
    return stopped_at(lambda: server.connect(conn.info.dbname, conn.info.user), routine,
                      f"CALL {procedure}({arguments})")


class Held:
    """A migration of t that waits before a stage during a `with` block, and ends after it."""

    def __init__(self, server, conn, stage="swap", when="true", **options):
        self.server, self.conn, self.stage, self.options = server, conn, stage, options
        self.when = when
        self.thread, self.error = threading.Thread(target=self.migrate), None

    def migrate(self):
        try:
            with self.own:
                self.notices = migrate_online(self.own, "t", **self.options)
        except Exception as error:  # raised again by __exit__
            self.error = error

    def __enter__(self):
        with superuser(self.server, self.conn) as admin:
            admin.execute(HOLD.format(stage=self.stage, when=self.when))
            admin.execute(f"ALTER TABLE go OWNER TO {self.conn.info.user}")
        self.own = another(self.server, self.conn)
        self.pid = self.own.info.backend_pid
        self.thread.start()
        wait_until(lambda: self.error or one(
            self.conn, "SELECT EXISTS (SELECT FROM pg_stat_activity WHERE application_name = 'held'"
                       " AND datname = current_database())"))
        return self

    def release(self):
        self.conn.execute("INSERT INTO go DEFAULT VALUES")

    def __exit__(self, failure, *_):
        if failure:  # or it could wait for ever for a transaction that the test has left open
            self.server.value("SELECT pg_terminate_backend(%s)", [self.pid])
        else:
            self.release()
        self.thread.join()
        if self.error and not failure:
            raise self.error


def interrupt(server, conn, routine="copy_index", **call):
    with paused_after(server, conn, routine, **call) as migration:
        conn.execute("SELECT pg_cancel_backend(pid) FROM pg_locks"
                     " WHERE locktype = 'advisory' AND NOT granted")
        assert migration.exception().sqlstate == "57014"


def let_rounds_pass(conn):
    """Returns once three more rounds have been run on t, or it has been swapped."""
    for _ in range(3):
        conn.execute("INSERT INTO t DEFAULT VALUES")
        wait_until(lambda: not one(conn, "SELECT (_snowflake.copy_status('t', 1)).backlog"))
