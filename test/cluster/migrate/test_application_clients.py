"""The statements in pg_stat_statements are judged as stored code is."""

import re

import pytest

from application_helpers import SERIAL, UUID, found, told
from harness import Server, one
from migration_helpers import fails, migrate_all, owned_database, superuser

CHILD = "CREATE TABLE c (t_id int REFERENCES t, note text);"


@pytest.fixture(scope="module")
def watched():
    with Server({"shared_preload_libraries": "pg_stat_statements",
                 "pg_stat_statements.track": "all"}) as server:
        yield server


@pytest.fixture
def client(watched):
    with owned_database(watched) as conn:
        with superuser(watched, conn) as admin:
            admin.execute("""CREATE SCHEMA "Stats"; GRANT USAGE ON SCHEMA "Stats" TO PUBLIC;
                             CREATE EXTENSION pg_stat_statements SCHEMA "Stats" """)
            # A full store would evict the statements that have run only once.
            admin.execute('SELECT "Stats".pg_stat_statements_reset()')
        yield conn


def about_clients(conn, **options):
    return [row for row in found(conn, **options) if row.object.startswith("client statement ")]


def summary(conn):
    [row] = [row for row in found(conn) if row.code == "client_statements"]
    assert row.severity == "warning" and "pg_stat_statements" in row.detail
    return row.detail


@pytest.mark.parametrize("schema, statement, text", [
    (SERIAL, "SELECT lpad(id::text, 8, '0') FROM t", "lpad(id::text, $1, $2)"),
    (SERIAL, "SELECT id::int FROM t WHERE made > now() - interval '1 day'", "casts"),
    (SERIAL, "SELECT id * 10, 1 + 2, extract(year FROM made), date '2020-01-01' FROM t", "applies"),
    (SERIAL, "SELECT name FROM t WHERE id = '5'::int", "as integer"),
    (SERIAL, "SELECT name FROM t WHERE id = ANY ('{5}'::int[])", "as integer[]"),
    (SERIAL + CHILD, "INSERT INTO c SELECT * FROM unnest('{}'::int[], '{}'::text[])", "integer[]"),
    (SERIAL, "SELECT pg_try_advisory_xact_lock(9, id) FROM t", "one bigint"),
    (SERIAL, "PREPARE q(int) AS SELECT FROM t WHERE id = $1 LIMIT 3; EXECUTE q(1)", "parameter $1"),
    (SERIAL, "INSERT INTO t (id) VALUES (nextval('t_id_seq'))", "sequence public.t_id_seq"),
    (SERIAL + CHILD + "INSERT INTO t DEFAULT VALUES",
     "INSERT INTO c VALUES (currval(pg_get_serial_sequence('t', 'id')))", "t_id_seq"),
    (SERIAL + "CREATE TABLE log (what int)", "INSERT INTO log SELECT id FROM t", "log.what"),
    (SERIAL, "DELETE FROM t WHERE id < (SELECT max(id) FROM t) - 1000", "subtracting"),
    (SERIAL + "INSERT INTO t DEFAULT VALUES", "SELECT lastval()::int", "casts"),
    (UUID, "DELETE FROM t WHERE id = gen_random_uuid()", "bigint = uuid")])
def test_an_unsafe_statement_blocks_until_accepted(client, schema, statement, text):
    client.execute(schema)
    for part in statement.split("; "):
        client.execute(part)
    [row] = about_clients(client)
    assert (row.severity, row.code) == ("blocker", "unsafe_use") and text in row.detail
    with fails("55000", "unsafe_use"):
        migrate_all(client, ["t"])
    migrate_all(client, ["t"], accept=["unsafe_use"])


@pytest.mark.parametrize("kind, key", [("int", "99"), ("uuid", f"'{'a' * 32}'")])
def test_ordinary_statements_are_parsed_and_pass(client, kind, key):
    client.execute((SERIAL if kind == "int" else UUID) + CHILD.replace("int", kind))
    for statement in [
            f"INSERT INTO t (id, name) VALUES ({key}, 'a'), (DEFAULT, 'b') RETURNING id",
            f"INSERT INTO c VALUES ({key}, 'a'), ({key}, NULL)",
            f"UPDATE c SET t_id = {key} WHERE t_id IN ({key}, {key}) OR t_id = ANY ('{{}}')",
            f"SELECT * FROM t WHERE (made, id) > (now(), {key}) ORDER BY 1 LIMIT 5 OFFSET 2 * 3",
            "SELECT json_build_object('id', id, 'n', 1), count(*) FROM t JOIN c ON t_id = id "
            "WHERE made AT TIME ZONE 'UTC' > timestamp '2020-01-01' GROUP BY id",
            "INSERT INTO t (name) SELECT 'n' || g FROM generate_series(1, 3) g",
            "SELECT oid::int FROM pg_class t", "ANALYZE t",
            "DO $$ BEGIN PERFORM lpad(id::text, 3) FROM t; END $$"]:
        client.execute(statement)
    assert told(about_clients(client, renumber=True)) == ""
    assert "parsed" not in summary(client)
    assert one(client, "SELECT count(*) FROM t") == 5


def test_lastval_and_paging_pass(client):
    client.execute(SERIAL + "CREATE TABLE u (id serial, n int); INSERT INTO u DEFAULT VALUES")
    for statement in ["SELECT lastval()", "INSERT INTO u (n) VALUES (lastval())",
                      "SELECT FROM t WHERE id >= 5 + 1 ORDER BY id LIMIT 9"]:
        client.execute(statement)
    assert told(about_clients(client)) == ""


def test_a_sequence_with_no_name_only_warns(client):
    client.execute(SERIAL)
    client.execute("SELECT nextval('t_id_seq')")
    assert [(row.severity, row.code) for row in about_clients(client)] == [
        ("warning", "unread_code")]


def test_a_statement_that_no_longer_parses_is_counted(client):
    client.execute(SERIAL)
    client.execute("SELECT id::int, name FROM t")
    client.execute("ALTER TABLE t DROP name")
    assert about_clients(client) == [] and "1 could not be parsed" in summary(client)


def test_the_remedy_forgets_a_statement(watched, client):
    client.execute(SERIAL)
    client.execute("SELECT id::int FROM t")
    [reset] = re.findall(r"pg_stat_statements_reset\(.*\)", told(about_clients(client)))
    with superuser(watched, client) as admin:
        admin.execute(f'SELECT "Stats".{reset}')
    migrate_all(client, ["t"])


def test_only_this_databases_visible_statements_are_read(watched, client):
    client.execute(SERIAL)
    with owned_database(watched) as other, superuser(watched, other) as there:
        there.execute(SERIAL)
        there.execute("SELECT id * 2 FROM t")
    with superuser(watched, client) as admin:
        admin.execute("SELECT id::int FROM t")
        assert ["casts" in row.detail for row in about_clients(admin)] == [True]
        assert about_clients(client) == [] and "pg_read_all_stats" in summary(client)
        admin.execute('REVOKE USAGE ON SCHEMA "Stats" FROM PUBLIC')
    assert "may not be read" in summary(client)


def test_the_plan_says_why_it_could_not_read_them(server):
    with owned_database(server) as conn, superuser(server, conn) as admin:
        conn.execute(SERIAL)
        assert "is not installed" in summary(conn)
        admin.execute("CREATE EXTENSION pg_stat_statements")
        assert "shared_preload_libraries" in summary(conn)
