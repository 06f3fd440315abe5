"""The IDs of rows that are written during an online renumbering, by either method."""

import contextlib
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from copy_helpers import Held, assert_clean, interrupt, migrate_online, paused_after
from harness import one
from migration_helpers import checksum, superuser, undo
from shadow_helpers import another, run_phase, run_phases

both_methods = pytest.mark.parametrize("method", ["copy", "shadow"])
# Eight IDs a tick.
NARROW = "epoch=2020-01-01T00:00:00Z time=45 worker=1 sequence=3"
TABLE = """
    CREATE TABLE t (id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
                    at timestamptz DEFAULT clock_timestamp());
    INSERT INTO t (at) SELECT '2025-01-01Z'::timestamptz + g * interval '1 h'
    FROM generate_series(1, 100) g"""
ADD = "INSERT INTO t (at) SELECT %s::timestamptz FROM generate_series(1, %s)"


@contextlib.contextmanager
def meanwhile(server, conn, method, **options):
    """For `with`: a renumbering of t that has filled its map, and ends after the block."""
    if method == "copy":
        with Held(server, conn, **options):
            yield
    else:
        run_phases(conn, "t", last="backfill", **options)
        yield
        run_phases(conn, "t", first="indexes")


def misdated(conn, layout="default"):
    return one(conn, "SELECT count(*) FROM t WHERE snowflake_timestamp(id, %s)"
                     " <> date_trunc('milliseconds', at)", [layout])


def out_of_order(conn):
    return one(conn, "SELECT count(*) FROM (SELECT at < lag(at) OVER (ORDER BY id) AS is_back"
                     " FROM t) ordered WHERE is_back")


@both_methods
def test_present_and_past_rows_get_their_times_in_order(server, owner, method):
    owner.execute(TABLE)
    with meanwhile(server, owner, method, time_from="at"):
        for _ in range(50):
            owner.execute("INSERT INTO t DEFAULT VALUES")
        owner.execute(ADD, ["2025-01-01 02:00Z", 3])  # the time of an old row
        owner.execute(ADD, ["2024-06-01 00:00:00.000999Z", 1500])
        for microseconds in (900, 100, 500):
            owner.execute(ADD, [f"2024-01-01 00:00:00.000{microseconds}Z", 2])
    assert (misdated(owner), out_of_order(owner)) == (0, 0)
    assert one(owner, "INSERT INTO t DEFAULT VALUES RETURNING id > (SELECT max(id) FROM t)")
    assert_clean(server, owner)


def test_a_crowd_that_fits_its_tick_stays_in_it(server, owner):
    owner.execute(TABLE)
    with Held(server, owner, time_from="at"):
        owner.execute(ADD, ["2024-06-01 00:00:00.000999Z", 4096])
    assert misdated(owner) == 0


@both_methods
def test_crowds_spill_past_the_ids_that_are_taken(server, owner, method):
    owner.execute(TABLE)
    owner.execute(ADD, ["2024-01-01Z", 100])
    owner.execute(ADD, ["2024-01-01 00:00:00.020Z", 3])
    with meanwhile(server, owner, method, time_from="at", layout=NARROW):
        owner.execute(ADD, ["2024-01-01Z", 200])
        owner.execute("INSERT INTO t (at) SELECT now() FROM generate_series(1, 300)")
        owner.execute(ADD, [None, 50])
    assert one(owner, "SELECT max(snowflake_timestamp(id, %s)) - min(at) FROM t"
                      " WHERE at < '2024-02-01'", [NARROW]).total_seconds() == 0.037
    assert one(owner, "INSERT INTO t DEFAULT VALUES RETURNING id > (SELECT max(id) FROM t)")
    assert one(owner, "SELECT count(DISTINCT id) FROM t") == 754


@both_methods
def test_bad_times_are_clamped_and_an_update_keeps_the_id(server, owner, method):
    owner.execute(TABLE)
    with meanwhile(server, owner, method, time_from="at"):
        owner.execute("INSERT INTO t (at) VALUES ('-infinity'), (NULL), ('infinity')")
        owner.execute("UPDATE t SET at = '2020-01-01Z' WHERE at = '2025-01-01 01:00Z'")
    times = dict(owner.execute("SELECT at::text, snowflake_timestamp(id) FROM t").fetchall())
    assert (times["-infinity"].year, times["2020-01-01 00:00:00+00"].year) == (2010, 2025)
    for at in (None, "infinity"):
        assert abs(times[at] - one(owner, "SELECT now()")).total_seconds() < 3600


@both_methods
def test_a_date_in_a_time_zone_under_a_domain(server, owner, method):
    owner.execute("""CREATE DOMAIN day AS date;
                     CREATE TABLE t (id serial PRIMARY KEY, "On" day)""")
    with meanwhile(server, owner, method, time_from="On", time_zone="Asia/Tokyo"):
        owner.execute("""INSERT INTO t ("On") SELECT '2024-01-02' FROM generate_series(1, 9)""")
    assert owner.execute("""SELECT array_agg(id_old ORDER BY id),
                                   bool_and(snowflake_timestamp(id) = '2024-01-01 15:00Z')
                            FROM t""").fetchone() == (list(range(1, 10)), True)


@both_methods
@pytest.mark.parametrize("column, old, new", [
    ("uuid", uuid.uuid4(), "018cc251-f400-7000-8000-000000000000"),
    ("char(26)", "01JGFJJZ000000000000000000", "01HK153X000000000000000000")],
    ids=["uuid", "ulid"])
def test_the_time_in_a_key(server, owner, method, column, old, new):
    owner.execute(f"CREATE TABLE t (id {column} PRIMARY KEY); INSERT INTO t VALUES ('{old}')")
    with meanwhile(server, owner, method):
        owner.execute(f"INSERT INTO t VALUES ('{new}')")
    assert one(owner, "SELECT snowflake_timestamp(min(id)) = '2024-01-01Z' FROM t")


@both_methods
def test_random_text_that_looks_dated_is_not(server, owner, method):
    owner.execute("CREATE TABLE t (id text PRIMARY KEY); INSERT INTO t VALUES (repeat('Z', 27))")
    with meanwhile(server, owner, method):
        owner.execute("INSERT INTO t VALUES ('0ujtsYcgvSTl8PAuAdqWYSMnLOv')")  # a KSUID of 2017
    assert one(owner, "SELECT snowflake_timestamp(min(id)) > now() - interval '1 h' FROM t")


def test_a_row_is_dated_by_the_version_that_a_round_finds(server, owner):
    owner.execute(TABLE)
    with Held(server, owner, time_from="at"):
        owner.execute("INSERT INTO t (at) VALUES (NULL), ('2019-01-01Z');"
                      "UPDATE t SET at = '2020-01-01Z' WHERE (at > '2025-01-01Z') IS NOT TRUE")
    assert misdated(owner) == 0


def test_an_older_snapshot_sees_a_late_row_that_has_gone_with_its_time(server, owner):
    owner.execute(TABLE)
    with another(server, owner) as reader:
        with Held(server, owner, time_from="at"):
            owner.execute(ADD, ["2020-01-01Z", 1])
            reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
            owner.execute("DELETE FROM t WHERE at = '2020-01-01Z'")
        assert (one(reader, "SELECT count(*) FROM t"), misdated(reader)) == (101, 0)


def test_partitions_children_and_undo(server, owner):
    owner.execute("""
        CREATE TABLE t (id uuid DEFAULT gen_random_uuid(), n int, at timestamptz,
                        PRIMARY KEY (id, n)) PARTITION BY LIST (n);
        CREATE TABLE t0 PARTITION OF t FOR VALUES IN (0);
        CREATE TABLE t1 (at timestamptz, n int NOT NULL, id uuid NOT NULL);
        ALTER TABLE t ATTACH PARTITION t1 FOR VALUES IN (1);
        CREATE TABLE c (t_id uuid, n int, FOREIGN KEY (t_id, n) REFERENCES t)""")
    with Held(server, owner, "fill", time_from="at", key="id", layout=NARROW, batch_size=1):
        owner.execute("""INSERT INTO t (n, at) SELECT g % 2, '2024-01-01Z'::timestamptz
                             + g * interval '10 microseconds' FROM generate_series(1, 500) g;
                         INSERT INTO c SELECT id, n FROM t""")
        before = checksum(owner, "TABLE c")
    assert out_of_order(owner) == 0
    assert one(owner, "SELECT to_regclass('_snowflake_orphans_t')") is None
    undo(owner, "t")
    assert checksum(owner, "TABLE c") == before


@pytest.mark.parametrize("change", ["SELECT", "VACUUM FULL t"], ids=["as it was", "rewritten"])
def test_rows_that_are_written_while_it_is_stopped(server, owner, change):
    owner.execute(TABLE)
    interrupt(server, owner, arguments="'{t}', time_from => 'at'")
    owner.execute("INSERT INTO t (at) SELECT at FROM t")
    owner.execute(change)
    migrate_online(owner, "t")
    assert (misdated(owner), one(owner, "SELECT count(*) FROM t")) == (0, 200)


def test_rows_of_a_table_that_is_rewritten_before_a_round(server, owner):
    owner.execute(TABLE)
    with Held(server, owner, time_from="at"):
        owner.execute("INSERT INTO t (at) SELECT at FROM t")
        owner.execute("VACUUM FULL t")
    assert misdated(owner) == 0


@both_methods
def test_rows_that_are_written_all_the_while(server, owner, method):
    def write():
        with another(server, owner) as conn:
            while not is_done:
                conn.execute("INSERT INTO t DEFAULT VALUES; SELECT pg_sleep(0.002)")

    owner.execute(TABLE)
    is_done = False
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write)
        try:
            with meanwhile(server, owner, method, time_from="at"):
                is_done = True
                writing.result()
        finally:
            is_done = True
    assert (misdated(owner), out_of_order(owner)) == (0, 0)


def test_keys_that_no_shadow_trigger_could_map(server, owner):
    owner.execute(TABLE)
    run_phase(owner, "start", "t", time_from="at")
    with paused_after(server, owner, "shadow_fill_map", "'t'",
                      "snowflake_migrate_backfill") as backfill:
        owner.execute("INSERT INTO t (at) SELECT at FROM t")
    backfill.result()
    run_phases(owner, "t", first="indexes")
    assert misdated(owner) == 0


def test_a_child_that_asks_first_dates_such_a_key_by_its_parent(server, owner):
    owner.execute(f"{TABLE}; CREATE TABLE c (t_id uuid REFERENCES t)")
    run_phases(owner, "t", last="backfill", time_from="at")
    with superuser(server, owner) as admin:  # as for a row from before the map was ready
        admin.execute("ALTER TABLE t DISABLE TRIGGER USER")
        admin.execute(ADD, ["2024-01-01Z", 1])
    child = one(owner, "INSERT INTO c SELECT id FROM t ORDER BY at LIMIT 1 RETURNING t_id_new")
    assert one(owner, "SELECT snowflake_timestamp(%s::bigint) = '2024-01-01Z'", [child])


@pytest.mark.parametrize("level", ["READ COMMITTED", "REPEATABLE READ"])
def test_writers_with_the_same_time_do_not_wait_for_each_other(server, owner, level):
    owner.execute(TABLE)
    with meanwhile(server, owner, "shadow", time_from="at"), another(server, owner) as other:
        for conn in (owner, other):
            conn.execute(f"BEGIN ISOLATION LEVEL {level}; SET LOCAL lock_timeout = '1s'")
        for conn in (owner, other, owner, other):
            with conn.transaction():
                conn.execute(ADD, ["2024-01-01Z", 300])
        other.execute("COMMIT")
        owner.execute(ADD, ["2024-01-01Z", 1])
        owner.execute("COMMIT")
    assert misdated(owner) == 0


def test_writes_go_on_when_the_time_column_has_gone(server, owner):
    owner.execute(TABLE)
    run_phases(owner, "t", last="backfill", time_from="at")
    for change in ("RENAME at TO since", "ADD at text DEFAULT 'x'"):
        owner.execute(f"ALTER TABLE t {change}")
        assert one(owner, "INSERT INTO t DEFAULT VALUES RETURNING id_new") > 0
