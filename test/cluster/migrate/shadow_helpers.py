"""Drives the shadow method, by SQL and by its command, and compares what it leaves."""

import contextlib
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from psycopg import sql

from harness import one
from harness.server import BINDIR
from migration_helpers import call

COMMAND = BINDIR / "snowflake-migrate"
PHASES = ["start", "backfill", "indexes", "verify", "finish"]
both_keys = pytest.mark.parametrize("key", ["int", "uuid"])

FAMILY = """
    CREATE TABLE t (id {type} PRIMARY KEY DEFAULT {default}, n int UNIQUE);
    CREATE TABLE c (t_id {type} REFERENCES t DEFERRABLE, n int);
    INSERT INTO t (n) SELECT generate_series(1, {rows});
    INSERT INTO c TABLE t"""


def make_family(conn, key="int", rows=500):
    """A table t and its child c, in which a child's n is its parent's."""
    conn.execute("CREATE SEQUENCE numbers")
    default = {"int": "nextval('numbers')", "uuid": "gen_random_uuid()"}[key]
    conn.execute(FAMILY.format(type=key, default=default, rows=rows))


def assert_migrated(conn, children=500):
    """The family of make_family() is bigint and whole, and generates IDs."""
    assert phase_of(conn, "t") == "done"
    assert conn.execute("SELECT count(*), count(t.id), min(pg_typeof(t_id)::text) FROM c "
                        "LEFT JOIN t ON (t.id, t.n) = (c.t_id, c.n)"
                        ).fetchone() == (children, children, "bigint")
    assert one(conn, "INSERT INTO t DEFAULT VALUES RETURNING id") > 2 ** 32


def _select(conn, function, table):
    query = sql.SQL("SELECT * FROM {}({})").format(sql.SQL(function), sql.Literal(table))
    return conn.execute(query).fetchall()


def index_statements(conn, table):
    return [statement for statement, in _select(conn, "snowflake_migrate_indexes", table)]


def problems(conn, table):
    """What verification finds, as lines of "object: problem"."""
    return "\n".join(map(": ".join, _select(conn, "snowflake_migrate_verify", table)))


def run_phase(conn, phase, table, **options):
    if phase == "indexes":
        for statement in index_statements(conn, table):
            conn.execute(statement)
    elif phase == "verify":
        assert problems(conn, table) == ""
    else:
        return call(conn, f"snowflake_migrate_{phase}", table, **options)


def run_phases(conn, table, first="start", last="finish", **start_options):
    for phase in PHASES[PHASES.index(first):PHASES.index(last) + 1]:
        run_phase(conn, phase, table, **(start_options if phase == "start" else {}))


def another(server, conn):
    """A second connection, as conn's role to its database."""
    return server.connect(conn.info.dbname, conn.info.user)


def in_background(server, conn, phase, **options):
    """Runs a phase on table t. The future's result() waits for it, and raises what it raised."""
    def run():
        with another(server, conn) as own:
            run_phase(own, phase, "t", **options)

    pool = ThreadPoolExecutor(1)
    future = pool.submit(run)
    pool.shutdown(wait=False)
    return future


def phase_of(conn, table):
    return one(conn, "SELECT (SELECT phase FROM snowflake_migrations WHERE tbl = %s::regclass)",
               [table])


def columns(conn, table):
    return [column.name for column in conn.execute(f"TABLE {table} LIMIT 0").description]


def _environment(server, info):
    return server.client_env(PGDATABASE=info.dbname, PGUSER=info.user)


def run_command(server, conn, *args, status=0):
    """Runs snowflake-migrate as conn's role on its database, and returns all that it printed."""
    result = subprocess.run([COMMAND, *args], env=_environment(server, conn.info), text=True,
                            stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=120)
    assert result.returncode == status, result.stdout
    return result.stdout


def as_in_a_terminal():
    """A process group of its own, and no SIGINT ignored for a test run in the background."""
    os.setsid()
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@contextlib.contextmanager
def running_command(server, conn, *args, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, **options}
    with subprocess.Popen([COMMAND, *args], env=_environment(server, conn.info), text=True,
                          **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextlib.contextmanager
def twin_database(server, conn, load):
    """A connection, as conn's role, to another database; load(connection) has filled both."""
    name = server.create_database(owner=conn.info.user)
    with server.connect(name, user=conn.info.user, prepare_threshold=None) as twin:
        load(conn)
        load(twin)
        yield twin
    server.drop_database(name)
