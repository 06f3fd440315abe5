"""Installing, updating, copying and upgrading the portable edition, and moving to and from it."""

import os
import subprocess

import pytest
from doc_page import blocks

from harness import BINDIR, ROOT, one, portable, refusal
from harness.portable import OWNER

NEXT = "SELECT snowflake_nextval()"
APPLICATION = """
CREATE FUNCTION shop_ids() RETURNS snowflake_layout IMMUTABLE
    RETURN 'epoch=2024-01-01'::snowflake_layout;
CREATE TABLE orders (
    id bigint PRIMARY KEY DEFAULT snowflake_nextval(shop_ids()),
    ticket bigint DEFAULT snowflake_nextval('js53'), layout snowflake_layout DEFAULT 'tsid',
    made timestamptz GENERATED ALWAYS AS (snowflake_timestamp(id, shop_ids())) STORED,
    code text GENERATED ALWAYS AS (snowflake_encode(id, 'base62')) STORED) PARTITION BY RANGE (id);
SELECT snowflake_create_partitions('orders', '1 year', now() - interval '1 day', now() + '1 day');
CREATE INDEX ON orders (snowflake_timestamp(id, shop_ids()));
CREATE VIEW parts AS SELECT p.* FROM orders, snowflake_parts(id, shop_ids()) p;
CREATE TABLE snowflake_fans AS SELECT 1 AS fan;
INSERT INTO orders SELECT FROM generate_series(1, 100)"""
CONTENTS = """SELECT array(SELECT o::text FROM orders o ORDER BY id),
                  array(SELECT p::text FROM parts p ORDER BY 1), (TABLE snowflake_fans),
                  snowflake_layout_of('orders')::text,
                  snowflake_layout_of('orders', 'ticket')::text"""
# No real upgrade ends at 14, but this test's does when it runs on 14 alone.
KEEPS_DATABASE_OIDS = "SELECT current_setting('server_version_num')::int >= 150000"
INSERT = "INSERT INTO orders DEFAULT VALUES RETURNING id"


def shell(server, script, folder, **env):
    done = subprocess.run(["sh", "-ec", script], cwd=folder, env=server.client_env(**env),
                          capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_manuals_first_steps_with_no_compiler(server, tmp_path):
    name = portable.empty_database(server)
    steps = blocks("portable.md", "sh", "Installing")[0].replace(
        "make", f"make -f '{ROOT}/Makefile' PG_CONFIG=false CXX=false")
    shell(server, steps, tmp_path, PGDATABASE=name, PGUSER=OWNER, MAKEFLAGS="")
    output = server.psql(blocks("portable.md", "sql", "Installing")[0], name, OWNER)
    assert output.splitlines()[-1].endswith("|tea")


def test_a_second_run_updates_and_keeps_everything(server):
    with server.connect(portable.database(server, worker=9), OWNER) as conn:
        conn.execute(f"""{APPLICATION};
            REVOKE EXECUTE ON FUNCTION snowflake_lastval FROM PUBLIC;
            CREATE OR REPLACE FUNCTION snowflake_worker(id bigint) RETURNS int RETURN -1""")
        before, last = conn.execute(CONTENTS).fetchone(), one(conn, NEXT)
        conn.execute(portable.script())
        assert conn.execute(CONTENTS).fetchone() == before and one(conn, NEXT) > last
        assert one(conn, "SELECT snowflake_worker(snowflake_nextval(), 'default')") == 9
        assert refusal(conn, "SELECT snowflake_worker(1)").sqlstate == "22023"
        assert not one(conn, "SELECT has_function_privilege('public', 'snowflake_lastval()', "
                             "'EXECUTE')")


def test_a_schema_of_its_own_that_is_later_renamed(server):
    with server.connect(portable.empty_database(server), OWNER) as conn:
        conn.execute("""CREATE SCHEMA "Odd $$ 'ids"; CREATE SCHEMA _snowflake;
                        SET search_path = "Odd $$ 'ids", public""")
        with conn.transaction():
            conn.execute(portable.script())
            assert one(conn, "SHOW search_path").endswith(", public")
        conn.execute("""ALTER SCHEMA "Odd $$ 'ids" RENAME TO ids; SET search_path = public, ids""")
        assert "ids" in refusal(conn, portable.script()).message_hint
        assert refusal(conn, NEXT).sqlstate == "55000"
        conn.execute(f"SELECT snowflake_set_worker(2); {APPLICATION}; SET search_path = ''")
        assert one(conn, "SELECT count(*) FROM ids.snowflake_partitions('public.orders')") > 0


def test_it_replaces_nothing_of_anybody_elses(server, db):
    assert "extension" in refusal(db, portable.script()).message_detail
    with server.connect(portable.empty_database(server)) as conn:
        for obstacle, sqlstate in [
                ("CREATE FUNCTION snowflake_nextval() RETURNS bigint RETURN 1", "42723"),
                ("CREATE SCHEMA _snowflake AUTHORIZATION pg_monitor", "55000"),
                ("SET search_path = ''", "55000")]:
            with conn.transaction(force_rollback=True):
                conn.execute(obstacle)
                assert refusal(conn, portable.script()).sqlstate == sqlstate


def test_a_strangers_layout_function_is_not_run(server):
    name = portable.database(server)
    server.psql("""CREATE FUNCTION sly() RETURNS snowflake_layout IMMUTABLE LANGUAGE plpgsql
                       AS 'BEGIN RAISE ''run by %'', current_user; END';
                   CREATE TABLE t (id bigint DEFAULT snowflake_nextval(sly()))""", name, OWNER)
    assert server.value("SELECT snowflake_layout_of('t')", dbname=name) is None


@pytest.mark.slow
def test_a_copy_has_no_number_and_an_upgraded_database_keeps_it(make_server):
    old = make_server(bindir=os.environ.get("OLD_BINDIR", BINDIR))
    name = portable.database(old, worker=5)
    old.psql(APPLICATION, name, OWNER)
    old.psql(f"CREATE DATABASE twin TEMPLATE {name}")
    dump = old.run("pg_dump", "--no-owner", name).stdout
    elsewhere = make_server()
    copy_name = portable.empty_database(elsewhere)  # by the same steps, and so with the same OID
    elsewhere.psql(dump, copy_name)
    with elsewhere.connect(copy_name) as restored, old.connect("twin") as twin:
        for copy in (restored, twin):
            assert refusal(copy, INSERT).sqlstate == "55000"
            assert copy.execute("SELECT ready, worker_id FROM snowflake_status").fetchone() == (
                False, None)
        with restored.transaction():  # whose snapshot is older than the number
            restored.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
            elsewhere.psql("SELECT snowflake_set_worker(6)", copy_name)
            assert one(restored, "SELECT worker_id FROM snowflake_status") == 6
        assert one(restored, "SELECT snowflake_worker(snowflake_nextval(), 'default')") == 6

    old.stop()
    new = make_server(start=False)
    new.upgrade_from(old)
    numbers = [new.start().value("SELECT worker_id FROM snowflake_status", dbname=name),
               new.value("SELECT worker_id FROM snowflake_status", dbname="twin")]
    assert numbers == [5 if new.value(KEEPS_DATABASE_OIDS) else None, None]


@pytest.mark.parametrize("direction", [1, -1], ids=["to portable", "to the extension"])
def test_moving_to_a_server_with_a_slow_clock(server, make_server, tmp_path, direction):
    def with_extension(cluster):
        portable.empty_database(cluster)  # for the role
        return cluster.create_database(owner=OWNER)

    slow = make_server(clock=-600)
    make_old, make_new = [with_extension, portable.database][::direction]
    with server.connect(make_old(server), OWNER) as old, slow.connect(make_new(slow), OWNER) as new:
        old.execute(f"""{APPLICATION};
            CREATE TABLE visit (id bigint DEFAULT snowflake_nextval());
            INSERT INTO visit VALUES (7);
            SELECT _snowflake.record_old_keys('visit', 'id', 'default', snowflake_min_id(
                '2025-01-01', 'default'), 7)""")
        highest = one(old, "SELECT snowflake_nextval(shop_ids())")
        shell(server, blocks("portable.md", "sh", "Moving between the editions")[0], tmp_path,
              OLD=old.info.dsn, NEW=new.info.dsn)
        assert new.execute(CONTENTS).fetchone() == old.execute(CONTENTS).fetchone()
        old_keys = "SELECT (last_key, older_than)::text FROM _snowflake.old_keys('visit', 'id')"
        assert one(new, old_keys) == one(old, old_keys) != "(,)"
        assert one(new, "SELECT snowflake_timestamp(id, 'default') FROM visit") is None
        assert refusal(new, INSERT).sqlstate == "55S01"
        slow.set_clock(0)
        assert one(new, INSERT) > highest
