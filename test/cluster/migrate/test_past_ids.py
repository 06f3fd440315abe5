"""IDs for the past are unique in the database, whatever gives them."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from copy_helpers import Held, migrate_online
from harness import one, refusal
from migration_helpers import fails, findings, migrate, migrate_all, superuser, undo
from shadow_helpers import another, run_phases

MIDNIGHT = "timestamptz '2024-05-01Z'"
RECORD_BYTES = "SELECT pg_total_relation_size('_snowflake.reserved_ids')"
METHODS = {"one-call": migrate, "copy": migrate_online, "shadow": run_phases}


def make(conn, name, rows, time=MIDNIGHT):
    conn.execute(f"""
        CREATE TABLE {name} (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), at timestamptz);
        INSERT INTO {name} (at) SELECT {time} FROM generate_series(1, {rows}) n""")


def make_new(conn, name, layout="default"):
    conn.execute(f"""CREATE TABLE {name} (
        id bigint PRIMARY KEY DEFAULT snowflake_nextval('{layout}'), at timestamptz)""")


def load(name, rows, time=MIDNIGHT):
    return f"""INSERT INTO {name} SELECT snowflake_nextval_at(at, '{name}'), at
               FROM (SELECT {time} AS at FROM generate_series(1, {rows}) n) old"""


def together(tables):
    return "(" + " UNION ALL ".join(f"SELECT id, at FROM {name}" for name in tables) + ") every"


def assert_unique(conn, *tables):
    counts = f"SELECT count(*), count(DISTINCT id) FROM {together(tables)}"
    rows, ids = conn.execute(counts).fetchone()
    assert rows == ids > 0


def furthest_ms(conn, layout, *tables):
    return one(conn, f"""
        SELECT max(abs(extract(epoch FROM snowflake_timestamp(id, %s) - at))) * 1000
        FROM {together(tables)}""", [layout])


@pytest.mark.parametrize("layout, spill_ms", [("default", 0), ("js53", 20), ("sonyflake", 110)])
def test_every_way_to_get_one_at_the_same_midnights(owner, layout, spill_ms):
    days = f"{MIDNIGHT} + n % 3 * interval '1 day'"
    for name in ("before", "after"):
        make_new(owner, name, layout)
    owner.execute(load("before", 900, days))
    for number, renumber in enumerate(METHODS.values()):
        make(owner, f"t{number}", 1500, days)
        renumber(owner, f"t{number}", time_from="at", layout=layout)
    owner.execute(load("after", 900, days))
    tables = ["before", "t0", "t1", "t2", "after"]
    assert_unique(owner, *tables)
    assert furthest_ms(owner, layout, *tables) <= spill_ms
    assert one(owner, f"SELECT bool_and(snowflake_worker(id, %s) = 1) FROM {together(tables)}",
               [layout])


def test_a_layout_with_no_worker(server, owner):
    for name in "ab":
        make(owner, name, 100)
    with superuser(server, owner) as admin:
        admin.execute("SET snowflake.worker_id = 0")
        migrate_all(admin, ["a", "b"], time_from="at", layout="mastodon")
    owner.execute(load("a", 100))
    assert_unique(owner, "a", "b")
    assert furthest_ms(owner, "mastodon", "a", "b") == 0


@pytest.mark.parametrize("layout, rows", [("js53", 20000), ("sonyflake", 5000)])
def test_many_tables_with_no_time_in_one_call(owner, layout, rows):
    tables = [f"t{n}" for n in range(10)]
    for name in tables:
        make(owner, name, rows, "NULL")
    began = one(owner, "SELECT now()")
    migrate_all(owner, tables, layout=layout)
    assert_unique(owner, *tables)
    assert one(owner, f"""SELECT min(snowflake_timestamp(id, %(l)s)) > %(t)s - interval '5 s'
                                 AND max(id) < snowflake_nextval(%(l)s) FROM {together(tables)}""",
               {"l": layout, "t": began})


def test_a_crowd_at_the_present_keeps_its_order_and_its_worker(owner):
    layout = "epoch=2020-01-01 time=45 worker=4 sequence=3"
    make(owner, "t", 30000, "now() - n * interval '1 us'")
    migrate(owner, "t", time_from="at", layout=layout, worker=9)
    assert owner.execute("""
        SELECT count(*) FILTER (WHERE is_back), array_agg(DISTINCT snowflake_worker(id, %(l)s)),
               max(id) < snowflake_nextval(%(l)s)
        FROM (SELECT id, at < lag(at) OVER (ORDER BY id) AS is_back FROM t) ordered""",
                         {"l": layout}).fetchone() == (0, [9], True)


@pytest.mark.parametrize("method", ["copy", "shadow"])
def test_late_rows_and_orphans_beside_imports_and_other_renumberings(server, owner, method):
    def meanwhile():
        with another(server, owner) as conn:
            for number in range(2):
                conn.execute(f"INSERT INTO t (at) SELECT {MIDNIGHT} FROM generate_series(1, 200)")
                conn.execute(load("imported", 200))
                make(conn, f"u{number}", 200)
                migrate(conn, f"u{number}", time_from="at", layout="js53")

    make(owner, "t", 200)
    make_new(owner, "imported", "js53")
    owner.execute("CREATE TABLE log AS SELECT id AS t_id FROM t UNION SELECT gen_random_uuid()")
    options = {"time_from": "at", "layout": "js53", "also": ["log.t_id"]}
    if method == "copy":
        with Held(server, owner, **options):
            meanwhile()
    else:
        run_phases(owner, "t", last="backfill", **options)
        meanwhile()
        run_phases(owner, "t", first="indexes")
    owner.execute("CREATE VIEW orphan AS SELECT t_id AS id, now() AS at FROM log "
                  "WHERE t_id NOT IN (SELECT id FROM t)")
    assert_unique(owner, "t", "imported", "u0", "u1", "orphan")
    assert furthest_ms(owner, "js53", "t", "imported", "u0", "u1") < 30


def test_undo_and_a_second_renumbering(owner):
    make(owner, "t", 100)
    migrate(owner, "t", time_from="at")
    first = one(owner, "SELECT max(id) FROM t")
    undo(owner, "t")
    migrate(owner, "t", time_from="at")
    assert one(owner, "SELECT min(id) FROM t") > first
    assert furthest_ms(owner, "default", "t") == 0


def test_a_renumbering_that_rolls_back_leaves_its_ids_free(server, owner):
    make(owner, "t", 3000)
    make_new(owner, "imported")
    with another(server, owner) as other:
        with owner.transaction(force_rollback=True):
            migrate(owner, "t", time_from="at")
            other.execute(load("imported", 1))
            assert one(other, "SELECT snowflake_sequence(id) FROM imported") == 3000
        other.execute(load("imported", 4095))
        assert furthest_ms(other, "default", "imported") == 0


def test_open_imports_and_a_renumbering_neither_collide_nor_wait(server, owner):
    make(owner, "old", 600)
    for name in "ab":
        make_new(owner, name, "js53")
    with another(server, owner) as other, owner.transaction(), other.transaction():
        for conn, name, rows in [(owner, "a", 20), (other, "b", 600)]:
            conn.execute("SET LOCAL lock_timeout = '5s'")
            conn.execute(load(name, rows))
        migrate(owner, "old", time_from="at", layout="js53")
        for conn, name in [(other, "b"), (owner, "a")]:
            conn.execute(load(name, 600))
    assert_unique(owner, "old", "a", "b")


def test_more_importers_than_lanes_in_any_order_of_tables(server, owner):
    def work(seed):
        chance, given = random.Random(seed), []
        with another(server, owner) as conn:
            for _ in range(8):
                with conn.transaction():
                    for name in chance.sample("abc", 3):
                        with conn.transaction(force_rollback=chance.random() < 0.3):
                            given += one(conn, f"""SELECT array(
                                SELECT snowflake_nextval_at({MIDNIGHT} + n %% 4 * interval '1 ms',
                                                            '{name}')
                                FROM generate_series(1, %s) n)""", [chance.choice([1, 5, 200])])
        return given

    for name in "abc":
        make_new(owner, name, "js53")
    with ThreadPoolExecutor(20) as pool:
        given = sum(pool.map(work, range(20)), [])
    assert len(given) == len(set(given))


@pytest.mark.parametrize("time", [
    "n * interval '1 s'", "random() * interval '1000 days'", "n / 3 * interval '1 min'",
    "floor(random() ^ 4 * 1e6) * interval '1 s'"])
def test_a_large_tables_record_is_small_and_leaves_room(server, owner, time):
    time = f"timestamptz '2020-01-01Z' + {time}"
    owner.execute(f"CREATE TABLE t AS SELECT date_trunc('ms', {time}) AS at "
                  "FROM generate_series(1, 500000) n")
    for name in "ab":
        owner.execute(f"""CREATE TABLE {name} AS SELECT at, _snowflake.renumbered_id(
            _snowflake.microseconds(at, epoch), 't', 'default', NULL, false) OVER (ORDER BY at)
            AS id FROM t, snowflake_layout_info('default')""")
    make_new(owner, "c")
    owner.execute("INSERT INTO c SELECT snowflake_nextval_at(at, 'c'), at "
                  "FROM t TABLESAMPLE SYSTEM (5)")
    assert_unique(owner, "a", "b", "c")
    assert furthest_ms(owner, "default", "a", "b", "c") < 10
    assert one(owner, RECORD_BYTES) < 2 * 800_000


def test_slices_never_use_up_a_span_of_time(owner):
    layout = "epoch=2020-01-01 time=45 worker=4 sequence=3"
    owner.execute("CREATE TABLE t AS SELECT n * 1000000::bigint AS us "
                  "FROM generate_series(1, 120000) n")
    ticks = [one(owner, f"""SELECT max((id >> 7) - us / 1000) FROM (
        SELECT us, _snowflake.renumbered_id(us, 't', '{layout}', NULL, false) OVER (ORDER BY us)
        AS id FROM t) given""") for _ in range(10)]
    assert ticks == [0] * 8 + [1, 2]


@pytest.mark.parametrize("event", ["restart", "crash", "failover", "restore", "upgrade", "vacuum"])
def test_all_that_was_given_stays_taken(make_server, event):
    server = make_server()
    server.psql("CREATE EXTENSION snowflake")
    with server.connect() as conn:
        make(conn, "renumbered", 300)
        migrate(conn, "renumbered", time_from="at", layout="js53")
        make_new(conn, "imported", "js53")
        conn.execute(load("imported", 300))
        given = one(conn, f"SELECT array(SELECT id FROM {together(['renumbered', 'imported'])})")
        conn.execute("DROP TABLE renumbered; TRUNCATE imported")
        with conn.transaction(force_rollback=True):  # only the client has these
            given += one(conn, "SELECT array(SELECT snowflake_nextvals(3000, 'js53'))")
        if event == "vacuum":
            conn.execute("VACUUM (FULL, FREEZE) _snowflake.reserved_ids")
        if event == "crash":
            server.kill()
    if event == "failover":
        server = make_server(copy_of=server, standby=True)
        server.promote()
    elif event == "restore":
        dump = server.run("pg_dump").stdout
        server = make_server()
        server.psql(dump)
    elif event == "upgrade":
        server.stop()
        old, server = server, make_server(start=False)
        server.upgrade_from(old)
    if event in ("crash", "upgrade"):
        server.start()
    elif event == "restart":
        server.restart()
    with server.connect() as conn:
        conn.execute("""CREATE TABLE again AS
                        SELECT gen_random_uuid() AS id, snowflake_timestamp(given, 'js53') AS at
                        FROM unnest(%s::bigint[]) given""" % f"'{{{','.join(map(str, given))}}}'")
        conn.execute("INSERT INTO imported SELECT snowflake_nextval_at(at, 'imported'), at "
                     "FROM again")
        migrate(conn, "again", key="id", time_from="at", layout="js53")
        later = one(conn, f"SELECT array(SELECT id FROM {together(['again', 'imported'])})")
        assert len({*given, *later}) == 3 * len(given)
        conn.execute("CREATE EXTENSION amcheck")
        assert one(conn, "SELECT count(*) FROM verify_heapam('_snowflake.reserved_ids')") == 0


def test_a_quiet_generators_ticks_keep_their_upper_halves(owner):
    make_new(owner, "live")
    make_new(owner, "imported")
    for _ in range(20):
        owner.execute("INSERT INTO live DEFAULT VALUES")
    owner.execute("UPDATE live SET at = snowflake_timestamp(id)")
    owner.execute("INSERT INTO imported SELECT snowflake_nextval_at(at, 'imported'), at FROM live")
    assert_unique(owner, "live", "imported")
    assert furthest_ms(owner, "default", "imported") == 0


def test_the_generator_goes_on_while_its_reservations_are_locked(server, owner):
    owner.execute("SELECT snowflake_nextval('js53')")
    with superuser(server, owner) as admin, admin.transaction():
        admin.execute("LOCK _snowflake.reserved_ids")
        assert one(owner, "SELECT max(snowflake_sequence(id, 'js53')) "
                          "FROM snowflake_nextvals(1000, 'js53') id") == 63
    assert one(owner, "SELECT max(snowflake_sequence(id, 'js53')) "
                      "FROM snowflake_nextvals(100000, 'js53') id") == 127


def test_the_default_worker_number(make_server):
    at = f"SELECT snowflake_nextval_at({MIDNIGHT}, 't') >> 7 & 31"
    server = make_server({"snowflake.worker_id": -1})
    with server.connect() as conn:
        conn.execute("CREATE EXTENSION snowflake")
        make_new(conn, "t", "js53")
        assert one(conn, at) == 31
        conn.execute("SET snowflake.worker_id = 5")
        assert one(conn, at) == 5
        conn.execute("SET snowflake.worker_id = 32")
        assert refusal(conn, at).sqlstate == "22003"
    server.configure({"shared_preload_libraries": "snowflake", "snowflake.worker_source": "lease"})
    with server.restart().connect() as conn:
        assert refusal(conn, at).sqlstate in ("55000", "55S02")
        assert one(conn, at.replace("'t'", "'t', worker => 3")) == 3


def test_only_another_worker_number_is_warned_of(owner):
    make(owner, "t", 1)
    for worker, is_warned in [(None, False), (1, False), (7, True)]:
        assert ("not this server's" in findings(owner, "t", "warning", worker=worker)) == is_warned


def test_no_row_gets_the_id_that_stands_for_no_parent(owner):
    make(owner, "t", 1, "'-infinity'::timestamptz")
    migrate(owner, "t", time_from="at", bad_time="clamp", worker=0)
    assert one(owner, "SELECT id FROM t") == 1


def test_an_import_stays_above_the_old_keys(owner):
    epoch = "timestamptz '2010-11-04 01:42:54.657Z'"
    for name, layout in [("wide", "default"), ("narrow", "js53")]:
        owner.execute(f"CREATE TABLE {name} (id serial PRIMARY KEY, at timestamptz);"
                      f"INSERT INTO {name} VALUES (2147483647)")
        migrate(owner, name, layout=layout)
    assert one(owner, f"SELECT snowflake_nextval_at({epoch}, 'wide')") > 2 ** 31
    with fails("22008", "old keys", "greatest()"):
        owner.execute(f"SELECT snowflake_nextval_at({epoch}, 'narrow')")
    assert one(owner, f"SELECT snowflake_nextval_at({epoch} + '8 min', 'narrow')") >= 2 ** 31


def test_a_restore_refuses_a_reservation_that_makes_no_sense(owner):
    for values in ["0, 12, 0, 5, 5, 0, 1, ''", "0, 12, 0, 0, 1, 0, 4097, ''",
                   "0, 12, 0, 0, 1, 0, 1, NULL"]:
        insert = f"INSERT INTO _snowflake.restored_reservations VALUES ({values})"
        assert refusal(owner, insert).sqlstate == "23514"
