"""The current file of the portable edition, run where a release's was."""

import re
import subprocess

import pytest

from harness import one, portable, refusal, released_source
from harness.portable import OWNER

APPLICATION = """
SELECT snowflake_set_worker(9);
CREATE TABLE orders (id bigint PRIMARY KEY DEFAULT snowflake_nextval()) PARTITION BY RANGE (id);
SELECT snowflake_create_partitions('orders', '1 year', now() - interval '1 day', now() + '1 day');
CREATE INDEX ON orders (snowflake_timestamp(id));
CREATE VIEW parts AS SELECT id, p.* FROM orders, snowflake_parts(id) p;
INSERT INTO orders SELECT FROM generate_series(1, 100);
REVOKE EXECUTE ON FUNCTION snowflake_lastval FROM PUBLIC;
GRANT EXECUTE ON FUNCTION snowflake_lastval TO pg_monitor"""
INSERT = "INSERT INTO orders DEFAULT VALUES RETURNING id"


@pytest.fixture(scope="module")
def released_script():
    return subprocess.check_output([released_source("0.2.0") / "scripts/portable"], text=True)


def schema(server, name):
    dump = server.run("pg_dump", "--schema-only", name).stdout
    dump = re.sub(r"'\d+'::oid", "the database", dump)
    return [line for line in dump.splitlines() if not line.startswith(("--", "\\"))]


def database(server, script):
    name = portable.empty_database(server)
    with server.connect(name, OWNER) as conn:
        conn.execute(script)
        conn.execute(APPLICATION)
    return name


def test_an_update_keeps_everything_and_equals_a_first_run(server, released_script):
    name, fresh = database(server, released_script), database(server, portable.script())
    assert schema(server, name) != schema(server, fresh)
    with server.connect(name, OWNER) as conn, server.connect(name, OWNER) as app:
        last = one(app, INSERT)
        parts = conn.execute("TABLE parts ORDER BY id").fetchall()
        conn.execute(portable.script())
        assert conn.execute("TABLE parts ORDER BY id").fetchall() == parts
        assert last < one(app, INSERT) == one(app, "SELECT lastval()") < one(conn, INSERT)
        assert one(conn, "SELECT array_agg(DISTINCT worker) FROM parts") == [9]
    assert schema(server, name) == schema(server, fresh)
    assert any(line.endswith("snowflake_lastval() TO pg_monitor;") for line in schema(server, name))


def test_an_update_remembers_the_last_id_when_the_clock_goes_back(make_server, released_script):
    server = make_server(clock=0)
    name = database(server, released_script)
    server.set_clock(-600)
    with server.connect(name, OWNER) as conn:
        conn.execute(portable.script())
        assert refusal(conn, INSERT).sqlstate == "55S01"
