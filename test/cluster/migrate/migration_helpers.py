"""What the tests of both migration methods share: owners, dumps, checksums and plans."""

import contextlib
import difflib
import itertools
import re
from collections import namedtuple
from pathlib import Path

import psycopg
import pytest
from psycopg import sql

from harness import one

FIXTURES = Path(__file__).parent / "fixtures"
PlanRow = namedtuple("PlanRow", "step severity object detail sql code")
CodedRow = namedtuple("CodedRow", "step severity code object detail sql")

_role_numbers = itertools.count(1)


def new_role(server):
    """Makes a login role with no privileges, and returns its name."""
    name = f"migration_role{next(_role_numbers)}"
    with server.connect() as conn:
        conn.execute(f"CREATE ROLE {name} LOGIN")
    return name


@contextlib.contextmanager
def owned_database(server):
    """A connection to a new database with the extension, as its owner, who is no superuser."""
    role = new_role(server)
    name = server.create_database(owner=role)
    with server.connect(name, user=role, prepare_threshold=None) as conn:
        yield conn
    server.drop_database(name)


def superuser(server, conn):
    """A superuser's connection to the same database."""
    return server.connect(conn.info.dbname)


def load_shop(conn):
    """Loads fixtures/shop.sql as conn's role. Forced row-level security would refuse its rows."""
    script = (FIXTURES / "shop.sql").read_text()
    force = 'ALTER TABLE "Order" FORCE ROW LEVEL SECURITY;'
    conn.execute(script.replace(force, ""))
    conn.execute(force)


def dependants_script(server, owner):
    """fixtures/dependants.sql, for two new roles of which `owner` is a member."""
    reader, deputy = new_role(server), new_role(server)
    server.psql(f"GRANT {reader}, {deputy} TO {owner}")
    return (FIXTURES / "dependants.sql").read_text().format(reader=reader, deputy=deputy)


def _arguments(table, options):
    named = [sql.SQL("{} => {}").format(sql.Identifier(name), sql.Literal(value))
             for name, value in options.items()]
    return sql.SQL(", ").join([sql.Literal(table), *named])


def call(conn, procedure, table, **options):
    """Calls a migration procedure, and returns the text of its notices."""
    notices = []

    def keep(notice):
        parts = (notice.message_primary, notice.message_detail, notice.message_hint)
        notices.append("\n".join(filter(None, parts)))

    conn.add_notice_handler(keep)
    try:
        conn.execute(sql.SQL("CALL {}({})").format(sql.SQL(procedure), _arguments(table, options)))
    finally:
        conn.remove_notice_handler(keep)
    return "\n".join(notices)


def migrate(conn, table, **options):
    return call(conn, "snowflake_migrate", table, **options)


def migrate_all(conn, tables=None, **options):
    return call(conn, "snowflake_migrate_all", tables, **options)


def undo(conn, table, **options):
    return call(conn, "snowflake_migrate_undo", table, **options)


def plan_all(conn, tables=None, severity=None, **options):
    """The rows of the plan for many keys, or those of one severity."""
    query = sql.SQL("SELECT * FROM snowflake_migration_plan_all({})").format(
        _arguments(tables, options))
    rows = [CodedRow(*row) for row in conn.execute(query)]
    return [row for row in rows if severity in (None, row.severity)]


def plan(conn, table, severity=None, **options):
    """The plan's rows, or those of one severity."""
    query = sql.SQL("SELECT * FROM snowflake_migration_plan({})").format(_arguments(table, options))
    rows = [PlanRow(*row) for row in conn.execute(query)]
    return [row for row in rows if severity in (None, row.severity)]


def findings(conn, table, severity, **options):
    """The plan's rows of one severity, as lines of "object: detail"."""
    return "\n".join(f"{row.object}: {row.detail}" for row in plan(conn, table, severity,
                                                                   **options))


@contextlib.contextmanager
def fails(sqlstate, *fragments):
    """Expects an error with this code, whose message, detail and hint hold all the fragments."""
    with pytest.raises(psycopg.Error) as caught:
        yield
    diag = caught.value.diag
    text = f"{diag.message_primary}\n{diag.message_detail}\n{diag.message_hint}"
    assert caught.value.sqlstate == sqlstate, text
    for fragment in fragments:
        assert fragment in text, text


def column_type(conn, table, column):
    return one(conn, "SELECT format_type(atttypid, atttypmod) FROM pg_attribute "
                     "WHERE attrelid = %s::regclass AND attname = %s", [table, column])


def checksum(conn, query):
    """The number of a query's rows, which must be some, and a digest of them in any order."""
    count, digest = conn.execute(
        f"SELECT count(*), md5(string_agg(q::text, '|' ORDER BY q::text)) FROM ({query}) q"
    ).fetchone()
    assert count > 0, f"no rows to compare in: {query}"
    return count, digest


def schema_dump(server, dbname):
    """pg_dump's statements, without comments and blank lines."""
    dump = server.run("pg_dump", "--schema-only", "-d", dbname).stdout
    return "\n".join(line for line in dump.splitlines()
                     if line and not re.match(r"--|\\(un)?restrict ", line))


def dump_changes(before, after):
    """The lines lost and gained between two schema dumps, without indents and final commas."""
    old, new = ([line.strip().rstrip(",") for line in d.splitlines()] for d in (before, after))
    lost, gained = [], []
    for tag, a, b, c, d in difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        if tag != "equal":
            lost += old[a:b]
            gained += new[c:d]
    return lost, gained


def assert_only_widened(before, after):
    """Two schema dumps differ, and in nothing but integer types."""
    def blurred(dump):
        return re.sub(r"\b(smallint|integer)\b", "bigint", re.sub(r"\n +AS (smallint|integer)$",
                                                                  "", dump, flags=re.M))
    assert before != after, "nothing changed"
    lost, gained = dump_changes(blurred(before), blurred(after))
    assert not lost and not gained, f"lost {lost}, gained {gained}"


def dump_and_restore(server, dbname, dump_as="postgres", options=()):
    """Restores a dump into a new database, and returns its name."""
    dump = server.run("pg_dump", "-d", dbname, "-U", dump_as, *options).stdout
    copy = server.create_database(extension=False)
    server.psql(dump, dbname=copy)
    return copy
