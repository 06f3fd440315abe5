"""Tables of the family that are dropped while an online migration runs."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from copy_helpers import Held, assert_clean, migrate_online, paused_after
from harness import one, wait_until
from migration_helpers import column_type
from shadow_helpers import another, assert_migrated, make_family, phase_of, run_phase, run_phases

STAGES = ["rehearse", "log", "map", "fill", "index", "recount", "catch up", "swap", "tidy"]


def make_partitions(conn):
    conn.execute("""
        CREATE TABLE t (id serial, n int, PRIMARY KEY (id, n)) PARTITION BY LIST (n);
        CREATE TABLE t0 PARTITION OF t FOR VALUES IN (0);
        CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1);
        INSERT INTO t (n) SELECT g % 2 FROM generate_series(1, 1000) g""")


def assert_one_partition_is_migrated(server, conn):
    assert (phase_of(conn, "t"), column_type(conn, "t", "id")) == ("done", "bigint")
    assert one(conn, "SELECT count(*) FROM t") == 500
    assert_clean(server, conn)


@pytest.mark.parametrize("renumber", [False, True])
@pytest.mark.parametrize("stage", STAGES)
def test_a_partition(server, owner, stage, renumber):
    make_partitions(owner)
    with Held(server, owner, stage, renumber=renumber):
        owner.execute("DROP TABLE t0")
    assert_one_partition_is_migrated(server, owner)


@pytest.mark.parametrize("stage", ["log", "fill", "swap", "tidy"])
def test_tables_that_the_call_names(server, owner, stage):
    make_family(owner, "uuid")
    owner.execute("""CREATE TABLE loose AS SELECT id AS ref FROM t; CREATE TABLE alien (t_id uuid);
                     CREATE TABLE tied (id uuid REFERENCES t)""")
    with Held(server, owner, stage, also=["loose.ref"], exclude=["alien.t_id"]):
        owner.execute("DROP TABLE loose, alien, tied")
    assert_migrated(owner)
    assert_clean(server, owner)


@pytest.mark.parametrize("routine", ["copy_watch", "copy_tidy"])
def test_one_key_s_table_leaves_the_other_s_change_as_it_was(server, owner, routine):
    owner.execute("""CREATE TABLE u (id uuid PRIMARY KEY, at timestamptz);
                     CREATE TABLE t (id serial PRIMARY KEY, at timestamptz DEFAULT now());
                     INSERT INTO t DEFAULT VALUES""")
    with another(server, owner) as dropper, ThreadPoolExecutor(1) as pool:
        with paused_after(server, owner, routine, "'{t,u}', time_from => 'at'") as migration:
            dropping = pool.submit(dropper.execute, "DROP TABLE u")
            wait_until(lambda: dropping.done() or is_waited_for(owner))
        migration.result()
        dropping.result()
    assert (one(owner, "SELECT id FROM t"), phase_of(owner, "t")) == (1, "done")
    assert_clean(server, owner)


def test_the_only_key_s_table(server, owner):
    make_family(owner, "uuid")
    with Held(server, owner, "fill"):
        owner.execute("DROP TABLE t CASCADE")
    assert column_type(owner, "c", "t_id") == "uuid"
    assert_clean(server, owner)


def is_waited_for(conn):
    return one(conn, "SELECT EXISTS (SELECT FROM pg_locks WHERE locktype = 'relation'"
                     " AND NOT granted)")


def test_a_drop_that_the_review_waits_for(server, owner):
    make_family(owner)
    owner.execute("CREATE TABLE doomed (t_id int)")
    with another(server, owner) as own, ThreadPoolExecutor(1) as pool:
        with owner.transaction():
            owner.execute("DROP TABLE doomed")
            migration = pool.submit(migrate_online, own, "t", also=["doomed.t_id"],
                                    lock_timeout="1min")
            wait_until(lambda: is_waited_for(owner))
        migration.result()
        assert one(owner, "SELECT _snowflake.claimant('t')") is None
    assert_migrated(owner)


def test_a_partition_during_the_shadow_method_s_backfill(server, owner):
    make_partitions(owner)
    run_phase(owner, "start", "t")
    with paused_after(server, owner, "pause_between_batches", "'t'",
                      "snowflake_migrate_backfill") as backfill:
        owner.execute("DROP TABLE t1")
    backfill.result()
    run_phases(owner, "t", first="indexes")
    assert_one_partition_is_migrated(server, owner)


REBUILD = """CREATE TABLE new (LIKE {0} INCLUDING INDEXES); INSERT INTO new TABLE {0};
             DROP TABLE {0}; ALTER TABLE new RENAME TO {0}"""


@pytest.mark.parametrize("table", ["r", "t"])
def test_a_table_that_takes_a_dropped_one_s_name_takes_its_part(server, owner, table):
    owner.execute("""CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2);
                     CREATE TABLE r AS SELECT id AS thing FROM t""")
    with Held(server, owner, renumber=True, also=["r.thing"]):
        owner.execute(REBUILD.format(table))
    assert one(owner, "SELECT count(*) FROM r JOIN t ON id = thing WHERE id > 2") == 2
