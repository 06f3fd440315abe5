"""What the copy method does only for large tables."""

import contextlib
from pathlib import Path

import pytest

from copy_helpers import Held, assert_clean, migrate_online, paused_after
from harness import one, wait_until
from migration_helpers import fails, owned_database, plan, superuser

TABLE = """
    CREATE TABLE t (id serial PRIMARY KEY, at timestamptz);
    INSERT INTO t (at) SELECT '2025-01-01Z'::timestamptz + g * interval '1 s'
    FROM generate_series(1, %d) g"""
PARALLEL = """SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0;
              SET min_parallel_table_scan_size = 0; SET parallel_leader_participation = off"""


def write_back_workers(server):
    titles = []
    for pid in Path(f"/proc/{server.process.pid}/task/{server.process.pid}/children") \
            .read_text().split():
        with contextlib.suppress(OSError):
            titles.append(Path(f"/proc/{pid}/cmdline").read_text())
    return sum("snowflake write-back" in title for title in titles)


@pytest.mark.parametrize("end", ["pg_cancel_backend", "pg_terminate_backend", None])
def test_the_write_back_worker_lasts_as_long_as_the_call(make_server, end):
    server = make_server({"fsync": "on"})
    with owned_database(server) as owner:
        owner.execute(TABLE % 400_000)
        with contextlib.ExitStack() as stack:
            if end:
                stack.enter_context(pytest.raises(Exception, match="canceling|terminating"))
            held = stack.enter_context(Held(server, owner, "index"))
            wait_until(lambda: write_back_workers(server) == 1, "the worker to start")
            if end:
                server.value(f"SELECT {end}({held.pid})")
                wait_until(lambda: held.error, "the call to end")
        wait_until(lambda: write_back_workers(server) == 0, "the worker to end")
    assert "write-back" not in server.log()


def test_nothing_lasts_for_a_statement_where_there_is_none(make_server):
    with owned_database(make_server({"fsync": "on"})) as owner:
        owner.execute("""
            CREATE TABLE t (old_id int, new_id bigint);
            CREATE FUNCTION late() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                PERFORM _snowflake.start_write_back('t'), _snowflake.keep_map('t'); RETURN NULL;
            END $$;
            CREATE CONSTRAINT TRIGGER late AFTER INSERT ON t INITIALLY DEFERRED
                FOR EACH ROW EXECUTE FUNCTION late()""")
        with fails("55000", "client's statement"):
            owner.execute("INSERT INTO t DEFAULT VALUES")


def test_a_server_with_no_worker_to_spare(make_server):
    server = make_server({"fsync": "on", "max_worker_processes": 0})
    with owned_database(server) as owner:
        owner.execute(TABLE % 400_000)
        migrate_online(owner, "t")
        assert one(owner, "SELECT phase FROM snowflake_migrations") == "done"


@pytest.mark.parametrize("key", ["int", "text"])
def test_a_map_that_outgrows_the_sort_and_one_part_of_the_cache(server, owner, key):
    rows = 1_100_000 if key == "int" else 150_000
    value = "g * 3 - 2000" if key == "int" else "md5(g::text) || repeat('x', g % 300)"
    owner.execute(f"""
        CREATE TABLE t AS SELECT {value} AS id, g AS n,
            '2025-01-01Z'::timestamptz + g * 7919::bigint % 100003 * interval '1 s' AS at
        FROM generate_series(1, {rows}) g;
        ALTER TABLE t ADD PRIMARY KEY (id);
        CREATE TABLE c AS SELECT id AS t_id, n FROM t WHERE n % 11 = 0;
        ALTER TABLE c ADD FOREIGN KEY (t_id) REFERENCES t;
        SET maintenance_work_mem = '4MB'""")
    migrate_online(owner, "t", time_from="at")
    assert one(owner, "SELECT count(*) FROM t WHERE snowflake_timestamp(id) = at") == rows
    assert one(owner, "SELECT count(*) FROM c JOIN t ON (t.id, t.n) = (c.t_id, c.n)") == rows // 11
    assert one(owner, """SELECT bool_and(id > before) FROM (
        SELECT id, lag(id) OVER (ORDER BY at, id_old) AS before FROM t) ordered""")
    assert_clean(server, owner)


def test_a_maps_cache_gives_its_disk_back_with_the_map(server, owner):
    def caches():
        pid = one(owner, "SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"
                         " AND database = (SELECT oid FROM pg_database"
                         "                 WHERE datname = current_database())")
        return Path(f"/proc/{pid}/maps").read_text().count("/pgsql_tmp/")

    owner.execute(f"{TABLE % 100}; CREATE TABLE u (LIKE t INCLUDING INDEXES);"
                  "INSERT INTO u TABLE t")
    with paused_after(server, owner, "keep_map", "'{t}', time_from => 'at'"):
        assert caches() == 1
    with paused_after(server, owner, "release_claims", "'{u}', time_from => 'at'"):
        assert caches() == 0


def test_rows_are_checked_in_parallel(server, owner):
    owner.execute(f"{TABLE % 1000}; UPDATE t SET at = NULL WHERE id % 100 = 0; {PARALLEL}")
    pid = "SELECT * FROM _snowflake.run_on_all_rows('SELECT min(public.pid(id)) FROM t') r(n int)"
    with superuser(server, owner) as admin:
        admin.execute(f"""{PARALLEL};
            CREATE FUNCTION pid(int) RETURNS int LANGUAGE internal PARALLEL SAFE
                AS 'pg_backend_pid'""")
        assert one(admin, pid) == admin.info.backend_pid, "a worker would run it as the caller"
    wait_until(lambda: one(owner, pid) != owner.info.backend_pid, "a parallel worker")
    blocker, = plan(owner, "t", "blocker", time_from="at")
    assert "10 rows" in blocker.detail
