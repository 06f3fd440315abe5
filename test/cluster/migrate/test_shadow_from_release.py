"""Migrations that the real 0.1.0 left in each phase carry on, or abort, under today's build."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Server, install_current, one, released_bindir, wait_until
from migration_helpers import fails, new_role, schema_dump
from shadow_helpers import (PHASES, assert_migrated, make_family, phase_of, problems, run_phase,
                            run_phases)

pytestmark = pytest.mark.slow

ROWS = 20
VERSION = "SELECT extversion FROM pg_extension WHERE extname = 'snowflake'"
# Each has a schema of its own, named key_stop, with the family of make_family().
PREPARING = [(key, stop) for key in ("int", "uuid") for stop in PHASES[:-1]]
FAMILIES = [*PREPARING, ("int", "swapped"), ("uuid", "swapped"), ("int", "widened")]

STOP_AFTER_SWAP = """
    CREATE FUNCTION stop() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
        IF EXISTS (SELECT FROM ext.snowflake_migrations
                   WHERE phase = 'swapped' AND tbl = to_regclass(current_setting('stop.at'))) THEN
            RAISE query_canceled;
        END IF;
    END $$;
    CREATE EVENT TRIGGER stop ON ddl_command_end EXECUTE FUNCTION stop()"""
WRITE = """
    WITH new AS (INSERT INTO {0}.t (n) SELECT min(n) - 1 FROM {0}.t RETURNING id, n)
    INSERT INTO {0}.c (t_id, n) TABLE new"""


def enter(conn, key, stop, extension="ext"):
    conn.execute(f"SET search_path = {key}_{stop}, {extension}")


def leave_in_phase(conn, key, stop):
    conn.execute(f"CREATE SCHEMA {key}_{stop}")
    enter(conn, key, stop)
    make_family(conn, key, ROWS)
    conn.execute("ALTER TABLE c ADD own_id bigint DEFAULT snowflake_nextval(),"
                 "    ADD tag varchar CONSTRAINT fits CHECK (tag IN ('a', 'b') OR t_id IS NULL);"
                 "CREATE MATERIALIZED VIEW seen AS SELECT id, n FROM t")
    if stop == "swapped":
        run_phases(conn, "t", last="verify")
        conn.execute(f"SET stop.at = '{key}_{stop}.t'")
        with fails("57014"):
            run_phase(conn, "finish", "t")
        conn.execute("SET stop.at = 'none'")
    elif stop == "widened":
        run_phases(conn, "t", activate=False)
    else:
        run_phases(conn, "t", last=stop)


class Release:
    """A server that 0.1.0 has filled, now running today's build."""

    def __init__(self, server):
        self.server = server
        self.role = new_role(server)
        self.name = server.create_database(extension=False, owner=self.role)
        server.psql("CREATE SCHEMA ext; CREATE EXTENSION snowflake SCHEMA ext;"
                    f"GRANT USAGE ON SCHEMA ext TO PUBLIC; {STOP_AFTER_SWAP}", self.name)
        with server.connect(self.name, self.role) as conn:
            conn.execute("SET stop.at = 'none'")
            for family in FAMILIES:
                leave_in_phase(conn, *family)
        server.psql("DROP FUNCTION stop CASCADE", self.name)
        self.dump = server.run("pg_dump", "-d", self.name).stdout
        install_current(server)

    @contextlib.contextmanager
    def copy(self, update=True):
        name = f"{self.name}_copy"
        self.server.psql(f"CREATE DATABASE {name} TEMPLATE {self.name} OWNER {self.role}")
        if update:
            self.server.psql("ALTER EXTENSION snowflake UPDATE", name)
        try:
            with self.server.connect(name, self.role, prepare_threshold=None) as conn:
                yield conn
        finally:
            self.server.drop_database(name)


@pytest.fixture(scope="module")
def release():
    # The generator waits for the update, which is slow on a busy machine.
    with Server({"snowflake.max_wait": "60s"}, bindir=released_bindir()) as server:
        yield Release(server)


def carry_on(conn, families=FAMILIES, extension="ext"):
    for key, stop in families:
        enter(conn, key, stop, extension)
        conn.execute(WRITE.format(f"{key}_{stop}"))
        children = one(conn, "SELECT count(*) FROM c")
        if stop in PHASES[:-2]:
            run_phases(conn, "t", first=PHASES[PHASES.index(stop) + 1], last="verify")
        run_phase(conn, "finish", "t", activate=True)
        assert_migrated(conn, children)
        assert one(conn, "SELECT count(*) FROM seen JOIN t USING (id, n)") >= ROWS


def test_an_update_under_writers(release):
    writes, is_over = [], threading.Event()

    def write(name):
        with release.server.connect(name, release.role) as app:
            while not is_over.is_set():
                for key, stop in FAMILIES:
                    app.execute(WRITE.format(f"{key}_{stop}"))
                writes.append(None)

    def let_write():
        goal = len(writes) + 2
        wait_until(lambda: len(writes) >= goal or writer.done())

    with release.copy(update=False) as conn, ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write, conn.info.dbname)
        try:
            let_write()
            release.server.psql("ALTER EXTENSION snowflake UPDATE", conn.info.dbname)
            let_write()
            release.server.psql("ALTER SCHEMA ext RENAME TO moved", conn.info.dbname)
            let_write()
        finally:
            is_over.set()
        writer.result()
        carry_on(conn, extension="moved")


def test_abort_after_an_update(release):
    with release.copy() as conn:
        for family in PREPARING:
            enter(conn, *family)
            run_phase(conn, "abort", "t")
            assert phase_of(conn, "t") is None
        dump = schema_dump(release.server, conn.info.dbname)
    assert [line for line in dump.splitlines()
            if ("_snowflake_" in line or "_new" in line) and "ext._snowflake_" not in line] == []


def test_a_catalog_that_is_not_updated(release):
    with release.copy(update=False) as conn:
        carry_on(conn)
        assert one(conn, VERSION) == "0.1.0"


def test_a_dump(release):
    name = release.server.create_database(extension=False, owner=release.role)
    release.server.psql(release.dump, name)
    with release.server.connect(name, release.role) as conn:
        assert one(conn, VERSION) != "0.1.0"
        carry_on(conn)


def test_the_old_record_still_notices_changes(release):
    with release.copy(update=False) as conn:
        conn.execute("ALTER TABLE int_verify.t ADD extra int")
        # 0.1.0's hashes ignore spaces, also those in a string.
        conn.execute("ALTER TABLE uuid_verify.c DROP CONSTRAINT fits,"
                     "    ADD CONSTRAINT fits CHECK (tag IN ('a ', 'b') OR t_id IS NULL)")
        release.server.psql("ALTER EXTENSION snowflake UPDATE", conn.info.dbname)
        enter(conn, "int", "verify")
        with fails("55000", "schema has changed", "column extra"):
            run_phase(conn, "finish", "t")
        conn.execute("ALTER TABLE t DROP extra")
        carry_on(conn, [("int", "verify")])

        enter(conn, "uuid", "verify")
        assert "fits" in problems(conn, "t")
        with fails("55000", "fits"):
            run_phase(conn, "finish", "t")
