"""Databases with the portable edition, installed by an owner who is no superuser."""

import subprocess
from functools import cache

from .server import ROOT, one

OWNER = "portable_owner"


@cache
def script():
    return subprocess.run([ROOT / "scripts/portable"], check=True, capture_output=True,
                          text=True).stdout


def empty_database(server):
    with server.connect() as conn:
        if not one(conn, "SELECT to_regrole(%s)", [OWNER]):
            conn.execute(f"CREATE ROLE {OWNER} LOGIN")
    return server.create_database(extension=False, owner=OWNER)


def database(server, worker=1):
    """Makes a database, and returns its name."""
    name = empty_database(server)
    with server.connect(name, OWNER) as conn:
        conn.execute(script())
        if worker is not None:
            conn.execute(f"SELECT snowflake_set_worker({worker})")
    return name


def sequence_script(margin):
    """What a DBA runs at a cutover: reads every sequence, then sets each with a margin."""
    return f"""
        SELECT format('SELECT setval(%L, %s)', format('%I.%I', schemaname, sequencename),
                      last_value + {margin})
        FROM pg_sequences WHERE last_value IS NOT NULL \\gexec
    """


def schema(server, name):
    """The lines of a database's schema, as pg_dump writes it."""
    dump = server.run("pg_dump", "--schema-only", name).stdout
    return [line for line in dump.splitlines() if not line.startswith(("--", "\\"))]
