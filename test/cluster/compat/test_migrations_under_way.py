"""Migrations that a real release left in each phase carry on, or abort, under today's build."""

import contextlib
import re
import threading
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from harness import Server, install_current, one, released_bindir, wait_until
from migration_helpers import call, fails, new_role
from shadow_helpers import (PHASES, assert_migrated, make_family, phase_of, run_command, run_phase,
                            run_phases)
from torture.copy_ledger import leftovers

pytestmark = pytest.mark.slow

ROWS = 20
UPDATE = "ALTER EXTENSION snowflake UPDATE"
VERSION = "SELECT extversion FROM pg_extension WHERE extname = 'snowflake'"


class Family(namedtuple("Family", "method key stop")):
    """The tables of make_family(), in a schema of their own. An int is widened, a uuid renumbered.

    The shadow method stopped after the phase `stop`, and the copy method before that stage.
    """

    def __str__(self):
        return "_".join(self).replace("_log", "_logging")  # or it would look like an archive

    @property
    def is_swapped(self):
        return self.stop in ("swapped", "tidy", "widened")


KEYS = ("int", "uuid")
SHADOWED = [*(Family("shadow", key, stop) for stop in [*PHASES[:-1], "swapped"] for key in KEYS),
            Family("shadow", "int", "widened")]
COPIED = [Family("copy", key, stop) for key in KEYS
          for stop in ("rehearse", "log", "map", "fill", "index", "recount", "wait", "swap")]
# Last, because the start of another migration would tidy up after it.
COPIED += [Family("copy", key, "tidy") for key in KEYS]

STOP_AFTER_SWAP = """
    CREATE FUNCTION stop() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
        IF EXISTS (SELECT FROM ext.snowflake_migrations WHERE phase = 'swapped'
                   AND tbl = to_regclass(current_setting('stop.at', true) || '.t')) THEN
            RAISE query_canceled;
        END IF;
    END $$;
    CREATE EVENT TRIGGER stop ON ddl_command_end EXECUTE FUNCTION stop()"""
# For the head of a release's _snowflake.copy_next(). It lets the first table be filled.
STOP_BEFORE_STAGE = """
BEGIN
    IF stage = current_setting('stop.before') AND (stage <> 'fill' OR run.place > 1) THEN
        RAISE query_canceled;
    END IF;
"""
WRITE = """
    WITH new AS (INSERT INTO {0}.t (n) SELECT min(n) - 1 FROM {0}.t RETURNING id, n)
    INSERT INTO {0}.c (t_id, n) TABLE new"""


def enter(conn, family, extension="ext"):
    conn.execute(f"SET search_path = {family}, {extension}")


def create(conn, family):
    conn.execute(f"CREATE SCHEMA {family}")
    enter(conn, family)
    make_family(conn, family.key, ROWS)
    conn.execute("ALTER TABLE c ADD gone int; ALTER TABLE c DROP gone,"
                 "    ADD own_id bigint DEFAULT snowflake_nextval(),"
                 "    ADD tag varchar CONSTRAINT fits CHECK (tag IN ('a', 'b') OR t_id IS NULL);"
                 "CREATE MATERIALIZED VIEW seen AS SELECT id, n FROM t")


def leave_under_way(conn, family):
    enter(conn, family)
    if family.method == "copy":
        conn.execute(f"SET stop.before = '{family.stop}'")
        with fails("57014"):
            call(conn, "snowflake_migrate_online", ["t"])
    elif family.stop == "swapped":
        run_phases(conn, "t", last="verify")
        conn.execute(f"SET stop.at = '{family}'")
        with fails("57014"):
            run_phase(conn, "finish", "t")
        conn.execute("SET stop.at = 'none'")
    elif family.stop == "widened":
        run_phases(conn, "t", activate=False)
    else:
        run_phases(conn, "t", last=family.stop)
        conn.execute("CREATE VIEW by_id AS SELECT id_new AS id, n FROM t")


@contextlib.contextmanager
def stoppable(admin):
    """Lets a release's migrations be stopped, and then leaves its catalog as it was."""
    stages = one(admin, "SELECT pg_get_functiondef(to_regproc('_snowflake.copy_next'))") or ""
    admin.execute(stages.replace("\nBEGIN\n", STOP_BEFORE_STAGE, 1) + ";" + STOP_AFTER_SWAP)
    yield
    admin.execute(stages + "; DROP FUNCTION stop CASCADE")


def rows_of(conn, family):
    """The first rows of its table t, each as a dictionary."""
    return one(conn, f"SELECT jsonb_agg(t ORDER BY n) FROM {family}.t WHERE n > 0")


def columns(conn, table):
    return [column.name for column in conn.execute(f"TABLE {table}").description]


class Release:
    """A server that a release has filled, now running today's build."""

    def __init__(self, server, version):
        self.server, self.version = server, version
        self.families = SHADOWED if version == "0.1.0" else SHADOWED + COPIED
        self.role = new_role(server)
        self.name = server.create_database(extension=False, owner=self.role)
        server.psql("CREATE SCHEMA ext; CREATE EXTENSION snowflake SCHEMA ext;"
                    "GRANT USAGE ON SCHEMA ext TO PUBLIC", self.name)
        with server.connect(self.name) as admin, server.connect(self.name, self.role) as conn:
            for family in self.families:
                create(conn, family)
            self.first_schemas = {family: self.schema(conn, family) for family in self.families}
            with stoppable(admin):
                for family in self.families:
                    leave_under_way(conn, family)
            self.rows = {family: rows_of(conn, family) for family in self.families}
        self.dump = server.run("pg_dump", "-d", self.name).stdout
        install_current(server)

    def schema(self, conn, family):
        """Without the casts of the check, which a restore spells in another way."""
        dump = self.server.run("pg_dump", "-s", "-n", str(family), conn.info.dbname).stdout
        return [re.sub(r"::[a-z ]+(\[\])?|[()]", "", line) if "CONSTRAINT fits" in line else line
                for line in dump.splitlines() if not line.startswith(("--", "\\"))]

    @contextlib.contextmanager
    def database(self, way):
        """A connection to a copy of its database: "updated", "restored" or "as it was"."""
        name = f"{self.name}_copy"
        template = "template0" if way == "restored" else self.name
        self.server.psql(f"CREATE DATABASE {name} TEMPLATE {template} OWNER {self.role}")
        try:
            self.server.psql({"updated": UPDATE, "restored": self.dump, "as it was": ""}[way], name)
            with self.server.connect(name, self.role, prepare_threshold=None) as conn:
                assert (one(conn, VERSION) == self.version) == (way == "as it was")
                yield conn
        finally:
            self.server.drop_database(name)

    def finish_all(self, conn, finish, extension="ext"):
        for family in self.families:
            enter(conn, family, extension)
            conn.execute(WRITE.format(family))
            children = one(conn, "SELECT count(*) FROM c")
            finish(conn, family)
            assert_migrated(conn, children)
            assert one(conn, "SELECT count(*) FROM seen JOIN t USING (id, n)") >= ROWS
            assert_keys_kept(family, self.rows[family], rows_of(conn, family))
            if not family.is_swapped:
                assert columns(conn, "t")[:2] == ["id", "n"], family
                assert columns(conn, "c")[:4] == ["t_id", "n", "own_id", "tag"], family
            if family.stop in PHASES:
                assert one(conn, "SELECT count(*) FROM by_id JOIN t USING (id, n)") > ROWS
        assert leftovers(conn) == []


@pytest.fixture(scope="module")
def release(release):
    # The generator waits for the update, which is slow on a busy machine.
    with Server({"snowflake.max_wait": "60s"}, bindir=released_bindir(release)) as server:
        yield Release(server, release)


def assert_keys_kept(family, before, after):
    assert len(before) == len(after) == ROWS
    for was, now in zip(before, after):
        if family.key == "int" or family.is_swapped:
            assert now == {name: was[name] for name in was if name != "id_new"}, family
        else:
            assert now["id_old"] == was["id"] and now["id"] > 2 ** 32, family
            if family.method == "shadow" and family.stop != "start":
                assert now["id"] == was["id_new"], family


def finish_in_sql(conn, family):
    if family.method == "copy":
        call(conn, "snowflake_migrate_online", ["t"])
        return
    if family.stop in PHASES[:-2]:
        run_phases(conn, "t", first=PHASES[PHASES.index(family.stop) + 1], last="verify")
    run_phase(conn, "finish", "t", activate=True)


def test_an_update_under_writers(release):
    writes, is_over = [], threading.Event()

    def write(name):
        with release.server.connect(name, release.role) as app:
            while not is_over.is_set():
                for family in release.families:
                    app.execute(WRITE.format(family))
                writes.append(None)

    def let_write():
        goal = len(writes) + 2
        wait_until(lambda: len(writes) >= goal or writer.done())

    with release.database("as it was") as conn, ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write, conn.info.dbname)
        try:
            let_write()
            release.server.psql(UPDATE, conn.info.dbname)
            let_write()
            release.server.psql("ALTER SCHEMA ext RENAME TO moved", conn.info.dbname)
            let_write()
        finally:
            is_over.set()
        writer.result()
        release.finish_all(conn, finish_in_sql, extension="moved")


@pytest.mark.parametrize("way", ["updated", "restored"])
def test_the_command_finishes_them(release, way):
    with release.database(way) as conn:
        release.finish_all(conn, lambda _, family: run_command(release.server, conn, f"{family}.t"))


def test_sql_finishes_them_in_a_restored_dump(release):
    with release.database("restored") as conn:
        release.finish_all(conn, finish_in_sql)


@pytest.mark.parametrize("way", ["updated", "restored"])
def test_abort_leaves_the_tables_as_they_first_were(release, way):
    with release.database(way) as conn:
        for family in release.families:
            enter(conn, family)
            if family.is_swapped:
                finish_in_sql(conn, family)
                continue
            conn.execute("DROP VIEW IF EXISTS by_id")
            run_phase(conn, "abort", "t")
            assert phase_of(conn, "t") is None
            assert release.schema(conn, family) == release.first_schemas[family]
            assert rows_of(conn, family) == [{"id": row["id"], "n": row["n"]}
                                             for row in release.rows[family]]
        assert leftovers(conn) == []


def test_a_change_of_schema_before_the_update_is_kept(release):
    with release.database("as it was") as conn:
        conn.execute("ALTER TABLE shadow_int_verify.t ADD extra int DEFAULT 7;"
                     "ALTER TABLE shadow_uuid_verify.c DROP CONSTRAINT fits,"
                     "    ADD CONSTRAINT fits CHECK (tag IN ('a ', 'b') OR t_id IS NULL)")
        release.server.psql(UPDATE, conn.info.dbname)
        for key in KEYS:
            enter(conn, Family("shadow", key, "verify"))
            run_phases(conn, "t", first="indexes")
            assert_migrated(conn, ROWS)
        assert one(conn, "SELECT sum(extra) FROM shadow_int_verify.t WHERE n > 0") == 7 * ROWS
        conn.execute("UPDATE shadow_uuid_verify.c SET tag = 'a '")
        with fails("23514", "fits"):
            conn.execute("UPDATE shadow_uuid_verify.c SET tag = 'a'")


def test_a_view_that_was_left_unpopulated_is_filled_under_a_new_name(release):
    with release.database("updated") as conn:
        for family in filter(lambda family: family.is_swapped, release.families):
            enter(conn, family)
            conn.execute("ALTER MATERIALIZED VIEW seen RENAME TO renamed")
            finish_in_sql(conn, family)
            assert one(conn, "SELECT count(*) FROM renamed JOIN t USING (id, n)") == ROWS


def test_before_the_update_a_migration_finishes_or_asks_for_it(release):
    with release.database("as it was") as conn:
        for family in release.families:
            enter(conn, family)
            try:
                finish_in_sql(conn, family)
            except psycopg.errors.ObjectNotInPrerequisiteState as error:
                assert UPDATE in error.diag.message_hint
        release.server.psql(UPDATE, conn.info.dbname)
        release.finish_all(conn, lambda _, family: phase_of(conn, "t") == "done"
                           or finish_in_sql(conn, family))


@pytest.mark.parametrize("key", KEYS)
def test_a_reference_whose_type_is_a_domain(release, key):
    with Server({"snowflake.max_wait": "60s"}, bindir=released_bindir(release.version)) as server:
        name = server.create_database()
        with server.connect(name) as conn:
            make_family(conn, key, ROWS)
            conn.execute(f"CREATE DOMAIN ref AS {key}; ALTER TABLE c ALTER t_id TYPE ref")
            run_phases(conn, "t", last="verify")
        install_current(server)
        with server.connect(name) as conn:
            conn.execute(UPDATE)
            run_phase(conn, "finish", "t")
            conn.execute(WRITE.format("public"))
            assert_migrated(conn, ROWS + 1)


def stop_before(conn, stage, tables, **options):
    """Has a release's copy method stop, as if it were cancelled."""
    stages = one(conn, "SELECT pg_get_functiondef('_snowflake.copy_next'::regproc)")
    conn.execute(stages.replace("\nBEGIN\n", STOP_BEFORE_STAGE, 1))
    conn.execute(f"SET stop.before = '{stage}'")
    with fails("57014"):
        call(conn, "snowflake_migrate_online", tables, **options)
    conn.execute(stages)


def test_keys_that_a_release_copied_together_are_swapped_apart():
    with Server(bindir=released_bindir("0.2.0")) as server:
        name = server.create_database()
        with server.connect(name) as conn:
            for table in "ab":
                conn.execute(f"CREATE TABLE {table} (id serial PRIMARY KEY, n int);"
                             f"INSERT INTO {table} (n) SELECT generate_series(1, {ROWS})")
            stop_before(conn, "swap", None, renumber=True)
        install_current(server)
        with server.connect(name) as conn:
            conn.execute(UPDATE)
            conn.execute("INSERT INTO a (n) VALUES (21); INSERT INTO b (n) VALUES (21)")
            assert "group 2 of 2: public.b.id" in call(conn, "snowflake_migrate_online", ["b"])
            assert one(conn, "SELECT count(*) FROM (TABLE a UNION ALL TABLE b) both_tables"
                             " WHERE id > 2 ^ 32 AND id_old = n") == 2 * (ROWS + 1)
            assert leftovers(conn) == []


def test_a_late_row_passes_over_the_unrecorded_ids_of_a_releases_map():
    with Server(bindir=released_bindir("0.2.0")) as server:
        name = server.create_database()
        with server.connect(name) as conn:
            conn.execute("""
                CREATE TABLE t (id serial PRIMARY KEY, at timestamptz DEFAULT '2025-01-01Z');
                INSERT INTO t SELECT FROM generate_series(1, 5000)""")
            stop_before(conn, "index", ["t"], time_from="at", worker=5)
        install_current(server)
        with server.connect(name) as conn:
            conn.execute(f"{UPDATE}; INSERT INTO t DEFAULT VALUES")
            notices = call(conn, "snowflake_migrate_online", ["t"])
            assert "checking the migration again" not in notices
            assert one(conn, "SELECT count(DISTINCT id) FROM t WHERE id > 2 ^ 32") == 5001
