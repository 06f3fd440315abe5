"""A disk that fills up during a rewrite. Each try has more room, until one succeeds."""

import itertools
import random

import psycopg
import pytest

from harness import Server
from harness.full_disk import Disk
from harness.server import private_directory
from torture.copy_campaign import add_gate, stopped_at
from torture.copy_ledger import assert_sound, leftovers
from torture.snapshot_ledger import load, random_transaction
from torture.snapshot_reads import FUNCTIONS, read_all
from torture.snapshot_steps import ROUNDS, STORAGE, run_statements

# How many more writes each try may make than the last.
STRIDES = pytest.mark.parametrize("stride", [29, pytest.param(3, marks=pytest.mark.slow)])


@pytest.fixture(scope="module")
def host():
    server = Server({"autovacuum": "off", "jit": "off"})
    server.disk, server.tablespace = Disk(server), private_directory()
    with server:
        server.psql(f"CREATE ROLE app LOGIN; CREATE TABLESPACE far OWNER app"
                    f" LOCATION '{server.tablespace}'")
        server.template = server.create_database("installed")
        server.psql("CREATE EXTENSION amcheck", server.template)
        yield server


class Shop:
    """A database with the ledger's tables, of which one kind of file runs out of room."""

    def __init__(self, server, key, files="data"):
        self.server, self.name = server, server.create_database(owner="app")
        self.folder = {"data": "/base/", "temporary": "/pgsql_tmp/",
                       "tablespace": server.tablespace}[files]
        self.options = "-c work_mem=64kB" if files == "temporary" else ""
        self.dice = random.Random(1)
        with self.connect() as conn:
            if files == "tablespace":
                conn.execute("SET default_tablespace = far")
            load(conn, key)
            conn.execute(FUNCTIONS)

    def connect(self, **options):
        return self.server.connect(self.name, "app", prepare_threshold=None, **options)

    def value(self, query):
        return self.server.value(query, dbname=self.name)

    def assert_whole(self):
        with self.connect() as conn:
            assert [a for a in read_all(conn, ["hash join", "index scan", "TOASTed values"])
                    if a.missing or a.extra] == []

    def assert_clean(self):
        self.assert_whole()
        with self.server.connect(self.name) as conn:
            assert leftovers(conn) == []
            assert_sound(conn)

    def failures(self, statements, stride):
        """Yields after each try that ran out of room, while the disk is still full."""
        for writes in itertools.count(0, stride):
            with self.connect() as conn:
                for _ in range(3):
                    conn.execute(random_transaction(0, self.dice))
            with self.server.disk.full(self.folder, writes):
                try:
                    with self.connect(options=self.options) as conn:
                        run_statements(conn, statements)
                    return
                except psycopg.errors.DiskFull as error:
                    assert "No space left on device" in str(error)
                self.assert_whole()
                yield

    def abort(self):
        with self.connect() as conn:
            conn.execute("CALL snowflake_migrate_abort('parent')")
            assert leftovers(conn) == []
            assert conn.execute("TABLE parent").pgresult.nfields == 4

    def count_failures(self, statements, stride):
        return sum(1 for _ in self.failures(statements, stride))


def run_round(server, name, files, stride):
    """Returns, for each step, how often it ran out of room."""
    key, steps = ROUNDS[name]
    shop, counts = Shop(server, key, files), []
    for step in steps:
        storage = shop.value(STORAGE)
        counts.append(sum(shop.count_failures([statement], stride)
                          for statement in (*step.prelude, step.statement)))
        shop.assert_clean()
        assert shop.value(STORAGE) != storage
    server.drop_database(shop.name)
    return counts


@STRIDES
@pytest.mark.parametrize("name", ["one-call renumbering UUIDs", "copy renumbering UUIDs",
                                  "shadow widening", "move_rows"])
def test_it_resumes(host, name, stride):
    assert min(run_round(host, name, "data", stride)) > 0


@pytest.mark.parametrize("name, files", [
    ("one-call widening", "tablespace"), ("copy widening", "tablespace"),
    ("move_rows", "tablespace"), ("one-call renumbering", "temporary"),
    ("shadow renumbering", "temporary")])
def test_it_resumes_after_other_files_ran_out_of_room(host, name, files):
    assert run_round(host, name, files, 41)[0] > 0


@STRIDES
@pytest.mark.parametrize("name", ["copy widening", "shadow renumbering UUIDs"])
def test_it_aborts_while_the_disk_is_full(host, name, stride):
    key, (step, _) = ROUNDS[name]
    shop, aborts = Shop(host, key), 0
    storage = shop.value(STORAGE)
    for _ in shop.failures([*step.prelude, step.statement], stride):
        if shop.value(STORAGE) != storage:
            break
        aborts += shop.value("SELECT count(*) FROM snowflake_migrations")
        try:
            shop.abort()
        except psycopg.errors.DiskFull:
            # Dropping a column writes to the catalog, which now and then needs a page for that.
            assert name.startswith("shadow")
            host.disk.fill(shop.folder, after_writes=8)
            shop.abort()
    assert aborts > 1


def test_no_room_for_the_index_entry_of_a_toast_value(host):
    shop = Shop(host, "int")
    statement = "CALL snowflake_migrate_online('{parent}')"
    with host.connect(shop.name) as admin:
        add_gate(admin, "copy_fill_map")
    with stopped_at(shop.connect, "copy_fill_map", statement) as migration:
        host.disk.fill(shop.value("""
            SELECT pg_relation_filepath(indexrelid) FROM pg_index JOIN pg_class c
            ON indrelid = c.reltoastrelid WHERE c.relname = 'copy_' || 'parent'::regclass::oid"""))
    host.disk.free()
    assert migration.exception().sqlstate == "53100"
    with shop.connect() as conn:
        conn.execute(statement)
    shop.assert_clean()
