"""snowflake_nextval_at: IDs for past times."""

import random
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta, timezone

import pytest
from doc_page import blocks

from harness import one, refusal

T = "'2020-03-04 05:06:07.008+00'::timestamptz"
AT = f"SELECT snowflake_nextval_at({T}, 'item')"
TABLE = "CREATE TABLE item (id bigint PRIMARY KEY DEFAULT snowflake_nextval({}), made timestamptz)"
TINY = "'time=41 worker=10 sequence=5'"  # 32 IDs a tick, two to a lane
SLOW = "'tick=1s'"
TRIGGER = """
    CREATE FUNCTION date_id() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN NEW.id := snowflake_nextval_at(NEW.made, TG_RELID); RETURN NEW; END $$;
    CREATE TRIGGER date_id BEFORE INSERT ON item FOR EACH ROW EXECUTE FUNCTION date_id()"""


def load(rows, time=T):
    return f"""INSERT INTO item (id, made) SELECT snowflake_nextval_at(made, 'item'), made
               FROM (SELECT {time} AS made FROM generate_series(1, {rows}) n) old"""


def misdated(conn):
    return one(conn, """SELECT count(*) FROM item
                        WHERE snowflake_timestamp(id, snowflake_layout_of('item')) <> made""")


@pytest.fixture
def item(db):
    db.execute(TABLE.format(""))
    return db


@pytest.fixture
def other(server, db):
    with server.connect(db.info.dbname) as conn:
        conn.execute("SET lock_timeout = '30s'")
        yield conn


@pytest.mark.parametrize("layout, worker", [
    ("default", 1), ("twitter", 1), ("sonyflake", 1), ("js53", 1), ("time=48 sequence=9", None),
    ("epoch=2019-01-01 tick=1s time=31 worker=4", 1)])
def test_ids_are_dense_from_their_tick_on_across_batches(db, layout, worker):
    db.execute(TABLE.format(f"'{layout}'"))
    per_tick = 1 << one(db, "SELECT sequence_bits FROM snowflake_layout_info(%s)", [layout])
    for rows in (per_tick // 2 + 1, 1, per_tick + 3):
        db.execute(load(rows))
    found = db.execute(f"""
        SELECT (extract(epoch FROM p.ts - min(p.ts) OVER ()) / extract(epoch FROM tick))::int,
               coalesce(p.sequence, 0), p.worker, min(p.ts) OVER () > {T} - tick
               AND min(p.ts) OVER () <= {T}
        FROM item, snowflake_parts(id, %(l)s) p, snowflake_layout_info(%(l)s) ORDER BY id""",
                       {"l": layout}).fetchall()
    assert found == [(n // per_tick, n % per_tick, worker, True) for n in range(len(found))]


def test_recycled_counters_cost_history_no_room(make_server):
    with make_server().connect() as conn:
        conn.execute(f"CREATE EXTENSION snowflake; {TABLE.format(TINY)}")
        conn.execute("""SELECT snowflake_nextval(format('epoch=%s', 1600000000000 + n)),
                               pg_sleep(0.001) FROM generate_series(1, 700) n""")
        conn.execute(load(32))
        assert misdated(conn) == 0


def test_matches_a_model_through_random_batches_rollbacks_and_foreign_rows(db, other):
    db.execute(TABLE.format(TINY))
    first = one(db, f"SELECT snowflake_compose({T}, 1, 0, {TINY})")
    chance, taken = random.Random(7), set()
    for _ in range(60):
        conn, before = chance.choice([db, other]), set(taken)
        ticks = [chance.randrange(chance.choice([3, 300])) for _ in range(chance.randrange(1, 120))]
        undo = chance.random() < 0.2
        with conn.transaction(force_rollback=undo):
            ids = one(conn, f"""SELECT array(SELECT snowflake_nextval_at(
                {T} + n * interval '1 ms', 'item') FROM unnest(%s::int[]) n)""", [ticks])
            conn.execute("INSERT INTO item SELECT unnest(%s::bigint[])", [ids[::2]])
        for tick, given in zip(ticks, ids):
            slot = (given - first >> 15) * 32 + (given - first) % 2**15
            assert slot >= tick * 32 and slot not in taken
            # Only the common lane, the last two of a tick, may have slots that nobody got.
            assert all(s in taken or s % 32 >= 30 for s in range(tick * 32, slot))
            taken.add(slot)
        taken = before if undo else taken
        if (slot := chance.randrange(300 * 32)) not in taken:
            taken.add(slot)
            conn.execute("INSERT INTO item VALUES (%s)", [first + (slot // 32 << 15) + slot % 32])


def test_an_id_is_not_given_again_after_its_row_or_savepoint_is_gone(item, other):
    item.execute(load(3))
    seen = set(one(item, "SELECT array_agg(id) FROM item"))
    item.execute("TRUNCATE item")
    with item.transaction():
        with item.transaction(force_rollback=True):
            seen.add(one(item, AT))
        seen.add(one(other, AT))
    seen |= {one(item, AT), one(other, AT)}
    assert len(seen) == 7


@pytest.mark.parametrize("level", ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"])
def test_open_transactions_neither_collide_nor_wait(item, other, level):
    for conn in (item, other):
        conn.execute(f"BEGIN ISOLATION LEVEL {level}; SELECT 1")
    for conn in (item, other, item, other):
        conn.execute(load(100))
    item.execute("COMMIT")
    item.execute(f"INSERT INTO item SELECT max(id) + 300, {T} FROM item")  # on `other`'s path
    item.execute(load(100))
    other.execute(load(200))
    other.execute("COMMIT")
    assert (one(item, "SELECT count(*) FROM item"), misdated(item)) == (701, 0)


def test_a_row_that_is_not_yet_committed_is_avoided(item, other):
    with other.transaction():
        held = one(other, f"INSERT INTO item VALUES (snowflake_compose({T}, 1, 0)) RETURNING id")
        assert one(item, AT) == held + 1


def test_a_row_that_this_function_has_just_inserted_is_avoided(item):
    item.execute(f"""DO $$ BEGIN INSERT INTO item VALUES (snowflake_nextval_at({T}, 'item') + 1);
                                 {load(5)}; END $$""")
    assert one(item, "SELECT count(*) FROM item") == 6


def test_an_import_does_not_wait_for_one_that_holds_every_lane(item, other):
    with item.transaction():
        item.execute(load(5000))
        other.execute(load(5000))
        item.execute(load(5000))
    assert one(item, "SELECT count(*) FROM item") == 15000


def test_lanes_that_come_free_are_taken_up(item, other):
    other.execute(f"BEGIN; {load(256 * 15)}")
    with item.transaction():
        item.execute(load(1))
        other.execute("ROLLBACK")
        item.execute(load(4000))
    assert one(item, "SELECT count(DISTINCT id >> 22) FROM item") == 2


def test_many_connections_at_once(server, db):
    db.execute(TABLE.format(TINY))

    def work(seed):
        chance = random.Random(seed)
        with server.connect(db.info.dbname) as conn:
            for _ in range(25):
                with conn.transaction(force_rollback=(undo := chance.random() < 0.2)):
                    rows = chance.randrange(1, 40)
                    conn.execute(load(rows, f"{T} + n % 5 * interval '1 ms'"))
                yield 0 if undo else rows

    with ThreadPoolExecutor(8) as pool:
        rows = sum(pool.map(lambda seed: sum(work(seed)), range(8)))
    assert one(db, "SELECT count(*) FROM item") == rows


def test_crashes_and_prepared_transactions(make_server):
    server = make_server({"max_prepared_transactions": 1})
    server.psql(f"CREATE EXTENSION snowflake; {TABLE.format('')}; {load(10)}")
    staged = server.value(AT)
    prepared = int(server.psql(f"BEGIN; {AT}; PREPARE TRANSACTION 'p'"))
    lost = server.connect(autocommit=False)
    lost.execute(load(10))
    server.kill()
    lost.close()
    server.start().psql(f"{load(300)}; COMMIT PREPARED 'p'; {load(300)}")
    server.psql(f"INSERT INTO item VALUES ({staged}, {T}), ({prepared}, {T})")
    with server.connect() as conn:
        assert (one(conn, "SELECT count(*) FROM item"), misdated(conn)) == (612, 0)


def test_a_restored_table_is_checked_by_its_rows(server, item):
    item.execute(load(5000))
    item.execute("TRUNCATE _snowflake.given_ids")
    with server.connect(server.create_database(extension=False)) as restored:
        server.psql(server.run("pg_dump", item.info.dbname).stdout, restored.info.dbname)
        restored.execute(load(5000))
        assert one(restored, "SELECT count(*) FROM item") == 10000


def test_update_of_a_key_and_of_a_new_column_without_an_index(item):
    item.execute(f"INSERT INTO item (made) SELECT {T} FROM generate_series(1, 2000)")
    item.execute("ALTER TABLE item ADD \"New ID\" bigint, "
                 "ALTER \"New ID\" SET DEFAULT snowflake_nextval('discord')")
    for _ in range(2):
        item.execute("""UPDATE item SET id = snowflake_nextval_at(made, 'item'),
                        "New ID" = snowflake_nextval_at(made, 'item', 'New ID', 3)""")
        item.execute("TRUNCATE _snowflake.given_ids")
    assert misdated(item) == 0
    assert one(item, """SELECT count(DISTINCT "New ID")
                        FROM item, snowflake_parts("New ID", 'discord') p
                        WHERE p.ts = made AND p.worker = 3 AND p.sequence >= 2000""") == 2000


@pytest.mark.parametrize("method, key, bounds", [
    ("RANGE (id)", "id", [f"FROM (0) TO (snowflake_min_id({T} + '2 ms'))",
                          f"FROM (snowflake_min_id({T} + '2 ms')) TO (MAXVALUE)"]),
    ("HASH (id)", "id", [f"WITH (MODULUS 2, REMAINDER {n})" for n in (0, 1)]),
    ("LIST (shop)", "shop, id", ["IN (0)", "IN (1)"])])
def test_copy_with_a_trigger_into_partitions_as_a_plain_role(server, db, method, key, bounds):
    role = f"copier_{method.split()[0].lower()}"
    db.execute(f"""
        CREATE TABLE item (id bigint DEFAULT snowflake_nextval(), made timestamptz, shop int,
                           PRIMARY KEY ({key})) PARTITION BY {method};
        CREATE TABLE one PARTITION OF item FOR VALUES {bounds[0]};
        CREATE TABLE two (shop int NOT NULL, made timestamptz, id bigint NOT NULL);
        ALTER TABLE item ATTACH PARTITION two FOR VALUES {bounds[1]};
        CREATE ROLE {role} LOGIN; GRANT INSERT ON item TO {role}""")
    start = datetime(2020, 3, 4, 5, 6, 7, 8000, timezone.utc)
    with server.connect(db.info.dbname, role) as conn:
        if "(id)" in method:  # a trigger cannot move a row to another partition
            db.execute(f"""CREATE VIEW feed AS SELECT made, shop FROM item;
                GRANT INSERT ON feed TO {role};
                CREATE FUNCTION feed() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                    INSERT INTO item VALUES (snowflake_nextval_at(NEW.made, 'item'), NEW.*);
                    RETURN NEW; END $$;
                CREATE TRIGGER feed INSTEAD OF INSERT ON feed
                    FOR EACH ROW EXECUTE FUNCTION feed()""")
        else:
            db.execute(TRIGGER)
        for _ in range(2):
            into = "feed" if "(id)" in method else "item"
            with conn.cursor().copy(f"COPY {into} (made, shop) FROM STDIN") as copy:
                for n in range(600):
                    copy.write_row([start + timedelta(milliseconds=n % 5), n % 2])
            db.execute("TRUNCATE _snowflake.given_ids")
    assert (one(db, "SELECT count(DISTINCT id) FROM item"), misdated(db)) == (1200, 0)
    assert one(db, "SELECT count(DISTINCT tableoid) FROM item") == 2


def test_only_the_partition_that_covers_an_id_is_locked_and_read(db):
    ms = [f"snowflake_min_id({T} + '{n} ms')" for n in range(6)]
    db.execute(f"""{TABLE.format('')} PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF item FOR VALUES FROM (MINVALUE) TO ({ms[1]});
        CREATE TABLE mid PARTITION OF item FOR VALUES FROM ({ms[2]}) TO ({ms[4]})
            PARTITION BY HASH (id);
        CREATE TABLE sub PARTITION OF mid FOR VALUES WITH (MODULUS 1, REMAINDER 0);
        CREATE TABLE rest PARTITION OF item DEFAULT;
        INSERT INTO item SELECT snowflake_compose({T} + n * interval '1 ms', 1, 0)
        FROM generate_series(-1, 5) n""")
    with db.transaction(force_rollback=True):
        db.execute(AT)
        locked = "SELECT relation::regclass::text FROM pg_locks WHERE pid = pg_backend_pid()"
        assert {"low", "mid", "rest"} & {name for (name,) in db.execute(locked)} == {"low"}
    assert one(db, f"""SELECT array(SELECT snowflake_sequence(snowflake_nextval_at(
        {T} + n * interval '1 ms', 'item')) FROM generate_series(-1, 6) n)""") == [1] * 7 + [0]


def test_rows_that_security_hides_are_avoided_and_rights_are_needed(server, item):
    item.execute(f"""
        INSERT INTO item SELECT snowflake_compose({T}, 1, n), {T} FROM generate_series(0, 99) n;
        CREATE ROLE tenant LOGIN; GRANT SELECT ON item TO tenant;
        ALTER TABLE item ENABLE ROW LEVEL SECURITY;
        CREATE POLICY blind ON item USING (false) WITH CHECK (true)""")
    with server.connect(item.info.dbname, "tenant") as conn:
        assert refusal(conn, AT).sqlstate == "42501"
        for record in ("given_ids", "reserved_ids"):
            assert refusal(conn, f"TABLE _snowflake.{record}").sqlstate == "42501"
        item.execute("GRANT INSERT (id, made) ON item TO tenant")
        conn.execute(load(100))
    assert (one(item, "SELECT count(*) FROM item"), misdated(item)) == (200, 0)


def test_the_manuals_recipes(server, db):
    server.psql("".join(blocks("importing.md", "sql")), db.info.dbname)
    assert one(db, "SELECT count(*) FROM orders WHERE snowflake_timestamp(id) = placed_at") == 6
    assert one(db, "SELECT count(*) FROM order_lines JOIN orders ON id = order_id") == 2


def test_bad_input(item):
    item.execute("""CREATE TABLE plain (id bigint PRIMARY KEY); CREATE VIEW v AS TABLE item;
                    CREATE TABLE pair (a bigint DEFAULT snowflake_nextval(), b bigint DEFAULT
                        snowflake_nextval());
                    CREATE FOREIGN DATA WRAPPER w; CREATE SERVER s FOREIGN DATA WRAPPER w;
                    CREATE TABLE far (LIKE item INCLUDING DEFAULTS) PARTITION BY RANGE (id);
                    CREATE FOREIGN TABLE away PARTITION OF far DEFAULT SERVER s""")
    assert one(item, "SELECT snowflake_nextval_at(NULL, 'item')") is None
    for arguments, sqlstate in {
        "'2010-11-04 01:42:54.656+00', 'item'": "22008", "'-infinity', 'item'": "22008",
        "now() + '1 min', 'item'": "22008", "'infinity', 'item'": "22008",
        "now(), NULL": "22004", "now(), 0": "42P01", "now(), 'v'": "42809", "now(), 'far'": "0A000",
        "now(), 'plain'": "22023", "now(), 'pair'": "22023", "now(), 'item', 'made'": "22023",
        "now(), 'item', 'ctid'": "22023", "now(), 'item', 'nope'": "42703",
        "now(), 'item', worker => 1024": "22003", "now(), 'item', worker => -1": "22003",
    }.items():
        assert refusal(item, f"SELECT snowflake_nextval_at({arguments})").sqlstate == sqlstate
    epoch = "'2010-11-04 01:42:54.657+00'"
    assert one(item, f"SELECT snowflake_nextval_at({epoch}, 'item', NULL, 0)") == 0
    assert refusal(item, f"SET TRANSACTION READ ONLY; {AT}").sqlstate == "25006"


def test_the_ids_of_a_dropped_table_stay_taken(item):
    item.execute("CREATE TABLE kept (LIKE item INCLUDING ALL)")
    with item.transaction():
        gone = one(item, AT)
        item.execute("DROP TABLE item")
    assert one(item, AT.replace("item", "kept")) == gone + 1
    item.execute(f"SELECT snowflake_nextval_at({T}, 'kept'); DROP EXTENSION snowflake CASCADE")


def test_a_spill_never_passes_the_clock(db):
    db.execute(TABLE.format("'epoch=2020-01-01 time=41 worker=10 sequence=1'"))
    db.execute(load(200, "now()"))
    assert one(db, """SELECT snowflake_timestamp(max(id), snowflake_layout_of('item'))
                             BETWEEN min(made) + '98 ms' AND clock_timestamp() FROM item""")


@pytest.mark.parametrize("held", [1, 20, 100])
def test_the_generators_ids_are_avoided_before_they_reach_the_table(db, other, held):
    layout = f"'epoch=2021-01-0{held % 7} time=41 worker=10 sequence=5'"
    db.execute(TABLE.format(layout))
    live = one(other, f"SELECT array(SELECT snowflake_nextvals({held}, {layout}))")
    db.execute("SET snowflake.worker_id = 2")  # it is another connection that has number 1
    imported = one(db, f"""SELECT array(
        SELECT snowflake_nextval_at(snowflake_timestamp(id, {layout}), 'item', worker => 1)
        FROM unnest(%s::bigint[]) id)""", [live])
    live += one(other, f"SELECT array(SELECT snowflake_nextvals(100, {layout}))")
    assert len({*live, *imported}) == 2 * held + 100
    assert min(imported) > live[0]
    if held == 1:
        assert imported[0] >> 15 == live[0] >> 15


def test_importing_the_present_beside_live_inserts_of_the_same_worker(server, db):
    db.execute(TABLE.format(TINY))
    times = ["now()", "clock_timestamp()", "clock_timestamp() - n * interval '1 ms'"]
    statements = ["INSERT INTO item (made) SELECT now() FROM generate_series(1, 30)"] + [
        load(30, time).replace("'item'", "'item', worker => 1") for time in times]

    def work(statement):
        with server.connect(db.info.dbname) as conn:
            for _ in range(20):
                conn.execute(statement)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, statements))
    assert one(db, f"""SELECT count(*) FROM item
                       WHERE snowflake_timestamp(id, {TINY}) > made - interval '1 ms'""") == 2400


def test_a_staged_id_from_the_generator_is_not_given_again_after_a_restart(make_server):
    server = make_server({"snowflake.worker_id": 1023}, clock=0)
    server.psql(f"CREATE EXTENSION snowflake; {TABLE.format(SLOW)}")
    staged = server.value("SELECT snowflake_nextval_at(clock_timestamp(), 'item')")
    server.set_clock(10)
    again = server.restart().value(
        f"SELECT snowflake_nextval_at(snowflake_timestamp({staged}, {SLOW}), 'item')")
    assert int(again) > int(staged)


@pytest.mark.parametrize("options", [[], ["--inserts"], ["--data-only", "--disable-triggers"]])
def test_staged_ids_are_not_given_again_after_a_restore(server, item, options):
    item.execute("""ALTER TABLE item ADD gone int, ADD "Key" bigint DEFAULT snowflake_nextval();
                    ALTER TABLE item DROP gone; CREATE TABLE left_out (LIKE item INCLUDING ALL)""")
    stage = f"""SELECT array(SELECT snowflake_nextval_at({T}, 'item', 'Key')
                             FROM generate_series(1, 600))"""
    staged = one(item, stage)
    staged.append(one(item, AT.replace("item", "left_out")))
    copy = server.create_database(extension=False)
    dump = ["pg_dump", "--exclude-table=left_out", item.info.dbname]
    if "--data-only" in options:
        server.psql(server.run(*dump, "--schema-only").stdout, copy)
        server.value(stage.replace("600", "200"), dbname=copy)
    server.psql(server.run(*dump, *options).stdout, copy)
    assert min(server.value(stage, dbname=copy)) == max(staged) + 1
    assert server.value("SELECT count(*) FROM _snowflake.restored_ids", dbname=copy) == 0


def test_a_databases_owner_imports_dumps_and_restores(server):
    server.psql("CREATE ROLE id_owner LOGIN")
    old, new = (server.create_database(owner="id_owner") for _ in range(2))
    staged = int(server.psql(f"{TABLE.format('')}; {AT}", old, "id_owner"))
    dump = server.run("pg_dump", "-U", "id_owner", "--no-comments", old).stdout
    server.psql(dump, new, "id_owner")
    assert int(server.psql(AT, new, "id_owner")) == staged + 1


def test_a_dump_shows_a_role_only_the_ids_that_it_may_read(server, item):
    staged = one(item, AT)
    item.execute("CREATE ROLE id_dumper LOGIN")
    dump = ["pg_dump", "-U", "id_dumper", "--exclude-table=item", item.info.dbname]
    for change, shown in [("SELECT", False), ("GRANT SELECT ON item TO id_dumper", True),
                          ("ALTER TABLE item ENABLE ROW LEVEL SECURITY", False)]:
        item.execute(change)
        assert (str(staged) in server.run(*dump).stdout) == shown


@pytest.mark.parametrize("method", ["RANGE", "LIST"])
def test_staged_ids_stay_taken_when_their_table_is_attached(item, method):
    item.execute(f"CREATE TABLE whole (LIKE item INCLUDING ALL) PARTITION BY {method} (id)")
    with item.transaction():
        staged = one(item, AT)
        item.execute("ALTER TABLE whole ATTACH PARTITION item DEFAULT")
        assert one(item, AT.replace("item", "whole")) == staged + 1
    assert one(item, AT) == staged + 2


def test_a_parent_and_its_heirs_are_one_table(item):
    item.execute("CREATE TABLE heir () INHERITS (item); CREATE TABLE twin () INHERITS (item)")
    assert len({one(item, AT.replace("item", name)) for name in ("heir", "twin", "item")}) == 3
