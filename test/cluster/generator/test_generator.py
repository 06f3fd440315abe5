"""The generator on a healthy server."""

import csv
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

import psycopg
import pytest

from harness import ROOT, one, refusal, wait_until

KNOWN_IDS = ROOT.parent / "shared" / "data" / "known_ids.tsv"
NEXT = "SELECT snowflake_nextval()"


@pytest.mark.skipif(not KNOWN_IDS.exists(), reason="the file of real IDs is absent")
def test_real_ids_decode_to_their_published_times(db):
    with open(KNOWN_IDS) as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    assert rows
    for row in rows:
        ts, worker, sequence = db.execute(
            "SELECT ts, worker, sequence FROM snowflake_parts(%s::bigint, %s)",
            [row["id"], row["layout"]]).fetchone()
        published = datetime.fromisoformat(row["created"].replace("Z", "+00:00"))
        # Where a system published only seconds, it read its clock apart from making the ID.
        slack = timedelta(seconds=2 if row["precision"] == "s" else 0)
        assert abs(ts - published) <= slack, row
        if row["worker"]:
            assert (worker, sequence) == (int(row["worker"]), int(row["sequence"])), row


def test_32_backends_in_two_databases_get_unique_ordered_ids(server):
    databases = [server.create_database(), server.create_database()]
    highest = [0]

    def draw(n):
        ids = []
        with server.connect(databases[n % 2]) as conn:
            for _ in range(10):
                returned_before = highest[0]
                batch = one(conn, "SELECT array(SELECT snowflake_nextvals(1000))" if n % 3 == 0 else
                            "SELECT array(SELECT snowflake_nextval() FROM generate_series(1,1000))")
                assert returned_before < batch[0] and batch == sorted(batch)
                highest[0] = max(highest[0], batch[-1])
                ids += batch
        return ids

    with ThreadPoolExecutor(32) as pool:
        ids = [i for batch in pool.map(draw, range(32)) for i in batch]
    assert len(set(ids)) == len(ids) == 320_000


def test_works_in_any_schema_with_an_empty_search_path(server):
    with server.connect(server.create_database(extension=False)) as conn:
        conn.execute('CREATE SCHEMA "Odd; Schema"; CREATE EXTENSION snowflake SCHEMA "Odd; Schema"')
        conn.execute("SET search_path = ''")
        assert one(conn, 'SELECT "Odd; Schema".snowflake_nextval()') > 0
        conn.execute('ALTER SCHEMA "Odd; Schema" RENAME TO other')
        assert one(conn, "SELECT ready FROM other.snowflake_status")
        assert "_snowflake.dumped_marks" in server.run("pg_dump", conn.info.dbname).stdout


def test_layouts_pass_in_binary(db):
    layout = "epoch=2024-01-01T00:00:00Z tick=10ms time=39 sequence=8 worker=16"
    db.execute("CREATE TABLE sent AS SELECT 'sonyflake epoch=2024-01-01'::snowflake_layout l")
    with db.cursor().copy("COPY sent TO STDOUT (FORMAT binary)") as copy:
        data = b"".join(copy)
    with db.cursor().copy("COPY sent FROM STDIN (FORMAT binary)") as copy:
        copy.write(data)
    assert db.execute("SELECT l::text FROM sent").fetchall() == [(layout,), (layout,)]
    with pytest.raises(psycopg.DataError):
        with db.cursor().copy("COPY sent FROM STDIN (FORMAT binary)") as copy:
            copy.write(data.replace(b"time=39", b"time=99"))


def test_recycled_layouts_repeat_nothing(db):
    assert one(db, """
        SELECT count(DISTINCT (n % 700, snowflake_nextval('epoch=' || 1700000000000 + n % 700)))
        FROM generate_series(1, 7000) n""") == 7000


def test_odd_layouts_delay_neither_presets_nor_a_layout_in_use(make_server):
    server = make_server({"snowflake.max_lead": "1h"})
    steady = "SELECT snowflake_nextval('epoch=2020-02-02')"
    server.psql(f"CREATE EXTENSION snowflake; {steady}")
    # Each of these layouts is left with ten minutes of lead, so its counter stays taken.
    greedy = """SELECT count(snowflake_nextval(format('tick=1s time=41 worker=10 epoch=%%s',
                                                      1600000000000 + 1000 * %s + n / 600)))
                FROM generate_series(0, 600000) n"""
    for login in range(20):
        server.psql(f"CREATE ROLE greedy{login} LOGIN")
        with server.connect(user=f"greedy{login}") as conn:
            assert refusal(conn, greedy, [login]).sqlstate == "53400"
    with server.connect() as conn:
        assert refusal(conn, "SELECT snowflake_nextval('epoch=2021-02-02')").sqlstate == "53400"
        waits = "SELECT tick_waits + clock_waits FROM snowflake_status WHERE ready"
        before = one(conn, waits)
        conn.execute(f"{NEXT}, snowflake_nextval('discord'); {steady}")
        assert one(conn, waits) == before


def test_other_roles_backends_need_pg_read_all_stats(server, db):
    db.execute("CREATE ROLE watcher LOGIN")
    last = one(db, NEXT)
    query = f"SELECT last_id, issued FROM snowflake_backends WHERE pid = {db.info.backend_pid}"
    with server.connect(db.info.dbname, "watcher") as conn:
        assert conn.execute(query).fetchall() == []
        db.execute("GRANT pg_read_all_stats TO watcher")
        assert conn.execute(query).fetchall() == [(last, 1)]


def test_counts_outlive_their_backend(server, db):
    issued, waits = db.execute("SELECT issued, tick_waits FROM snowflake_status").fetchone()
    with server.connect(db.info.dbname) as conn:
        pid = conn.info.backend_pid
        conn.execute("SELECT count(*) FROM snowflake_nextvals(2000, 'sonyflake')")
    wait_until(lambda: not one(db, "SELECT count(*) FROM snowflake_backends WHERE pid = %s", [pid]))
    assert one(db, "SELECT issued FROM snowflake_status") == issued + 2000
    assert one(db, "SELECT tick_waits FROM snowflake_status") > waits


def test_generating_takes_no_transaction_id_and_keeps_no_lock(db):
    db.execute(NEXT)  # the transaction that loads the library passes its IDs to lastval() at once
    with db.transaction():
        db.execute(NEXT)
        assert one(db, "SELECT pg_current_xact_id_if_assigned()") is None
        assert not one(db, """SELECT count(*) FROM pg_locks
                              WHERE pid = pg_backend_pid() AND relation >= 16384""")


def test_a_first_insert_looks_up_no_members_of_the_extension(server, db):
    db.execute("CREATE TABLE item (id bigint DEFAULT snowflake_nextval(), n int)")
    db.execute(NEXT)
    opened = """SELECT count(*) FROM pg_backend_memory_contexts
                WHERE ident = 'pg_depend_depender_index'"""
    with server.connect(db.info.dbname) as conn:
        for _ in range(2):
            conn.execute("INSERT INTO item (n) VALUES (1) RETURNING id")
        assert one(conn, opened) == 0
        conn.execute("INSERT INTO item (n) VALUES (snowflake_worker(pg_backend_pid()))")
        assert one(conn, opened) == 1


@pytest.mark.parametrize("name", ["snowflake.so", "snowflake_migrate.so"])
def test_a_library_has_only_c_names_and_needs_only_libc_and_libcrypto(server, name):
    library = server.value("SELECT setting FROM pg_config WHERE name = 'PKGLIBDIR'") + "/" + name
    dynamic = subprocess.check_output(["readelf", "-d", library], text=True)
    needed = {line.split("[")[1].split(".")[0] for line in dynamic.splitlines() if "NEEDED" in line}
    assert needed <= {"libc", "libcrypto"}
    names = subprocess.check_output(["nm", "-D", library], text=True).split()
    assert "Pg_magic_func" in names
    assert [name for name in names if name.startswith(("_Z", "__gxx"))] == []


def test_making_ids_loads_neither_the_migrations_nor_the_leases(server, db):
    with server.connect(db.info.dbname) as conn:
        conn.execute("SELECT snowflake_nextval()")
        mapped = one(conn, "SELECT pg_read_file('/proc/self/maps')")
    assert set(re.findall(r"/(snowflake\w*)\.so", mapped)) == {"snowflake"}
