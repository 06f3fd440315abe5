"""Each node of a cluster makes IDs under a number of its own, or makes none."""

import signal

import psycopg
import pytest

from harness import one, refusal, wait_until
from harness.citus import BY_GROUP, Cluster
from harness.stores import RedisStore, lease_settings

TABLES = """
    CREATE TABLE event (tenant int, id bigint DEFAULT snowflake_nextval(),
                        PRIMARY KEY (tenant, id));
    CREATE TABLE account (tenant int);
    CREATE TABLE country (id bigint PRIMARY KEY DEFAULT snowflake_nextval());
    SELECT create_distributed_table('event', 'tenant'), create_reference_table('country');
    SELECT create_distributed_table('account', 'tenant');
    INSERT INTO account SELECT generate_series(1, 20000)"""
ON_THE_SHARDS = "INSERT INTO event (tenant) SELECT tenant FROM account"
COUNTS = "SELECT count(*), count(DISTINCT id) FROM (SELECT id FROM event OFFSET 0) e"
NUMBER = "SELECT snowflake_worker(snowflake_nextval())"
TAKEN = "another node of this cluster has worker number"


def static(*numbers):
    return [{"snowflake.worker_id": number} for number in numbers]


def numbers_in(db):
    return one(db, "SELECT array_agg(DISTINCT snowflake_worker(id)) FROM event")


def why_not(node, dbname, query=NUMBER, user="postgres"):
    with node.connect(dbname, user) as conn:
        return refusal(conn, query)


@pytest.fixture(scope="module")
def numbered():
    """Each node has its own number in its file. The spare has the coordinator's."""
    with Cluster({}, each=static(1, 2, 3, 1)) as running:
        running.create_role("app")
        yield running


def test_defaults_work_from_any_node(cluster, dbname, db):
    db.execute(TABLES)
    for node in [cluster.coordinator, *cluster.workers]:
        with node.connect(dbname, "app") as conn:
            conn.execute(ON_THE_SHARDS)
            conn.execute("INSERT INTO event (tenant) VALUES (1), (2), (3)")
            with conn.cursor().copy("COPY event (tenant) FROM STDIN") as copy:
                copy.write("4\n")
            made = one(conn, "INSERT INTO country DEFAULT VALUES RETURNING id")
            assert one(conn, "SELECT lastval()") == made
    assert db.execute(COUNTS).fetchone() == (60012, 60012)
    assert numbers_in(db) == [0, 1, 2]
    copies = db.execute("""SELECT DISTINCT result FROM run_command_on_placements(
                           'country', 'SELECT array_agg(id ORDER BY id) FROM %s')""").fetchall()
    assert len(copies) == 1 and copies[0][0].count(",") == 2


def test_a_new_node_has_its_number_and_takes_shards(cluster, dbname, db):
    db.execute(TABLES + ";" + ON_THE_SHARDS)
    spare = cluster.spares[0]
    cluster.join(spare, dbname)
    cluster.coordinator.psql("SELECT rebalance_table_shards(shard_transfer_mode => 'block_writes')",
                             dbname)
    db.execute(ON_THE_SHARDS)
    assert db.execute(COUNTS).fetchone() == (40000, 40000)
    assert numbers_in(db) == [1, 2, 3]
    assert spare.value("SELECT (ready, worker_id, worker_source)::text FROM snowflake_status",
                       dbname=dbname) == "(t,3,citus)"


def test_inserts_go_on_through_a_shard_move(cluster, dbname, db):
    db.execute(TABLES)
    db.execute("DROP TABLE account")
    first, second = cluster.workers
    shard = one(db, "SELECT min(shardid) FROM citus_shards WHERE table_name = 'event'::regclass"
                    " AND nodename = %s", [first.host])
    with cluster.coordinator.connect(dbname) as mover:
        mover.pgconn.send_query(f"""SELECT citus_move_shard_placement(
            {shard}, '{first.host}', 5432, '{second.host}', 5432)""".encode())
        rounds = 0
        while rounds == 0 or mover.pgconn.is_busy():
            db.execute("INSERT INTO event VALUES " + ", ".join(f"({n})" for n in range(100)))
            rounds += 1
            mover.pgconn.consume_input()
        assert mover.pgconn.get_result().status == psycopg.pq.ExecStatus.TUPLES_OK
        assert mover.pgconn.get_result() is None
    assert db.execute(COUNTS).fetchone() == (100 * rounds, 100 * rounds)


def test_the_setting_is_added_to_the_group(cluster, dbname, db):
    db.execute(TABLES)
    cluster.coordinator.psql(f"ALTER DATABASE {dbname} SET snowflake.worker_id = 100", dbname)
    with cluster.coordinator.connect(dbname, "app") as conn:
        conn.execute(ON_THE_SHARDS)
        assert one(conn, NUMBER) == 100
    assert numbers_in(db) == [101, 102]


def test_settings_that_differ_cannot_reach_another_groups_number(cluster, dbname):
    with cluster.coordinator.connect(dbname) as conn:
        conn.execute("SET snowflake.worker_id = 2")
        assert refusal(conn, NUMBER).message_primary == f"{TAKEN} 2"
        conn.execute("SET snowflake.worker_id = 1024")
        assert "group ID" in refusal(conn, NUMBER).message_hint


def test_a_server_that_has_not_joined_has_no_number(cluster, dbname):
    cluster.spares[0].psql("CREATE EXTENSION snowflake", dbname)
    error = why_not(cluster.spares[0], dbname)
    assert (error.sqlstate, "citus_add_node()" in error.message_hint) == ("55000", True)


def test_a_node_without_metadata_makes_no_ids(cluster, dbname, db):
    db.execute(TABLES)
    cluster.coordinator.value("SELECT stop_metadata_sync_to_node(%s, 5432)",
                              [cluster.workers[0].host], dbname)
    assert refusal(db, ON_THE_SHARDS).sqlstate == "55000"


def test_a_worker_argument_is_for_one_node(cluster, dbname):
    with cluster.coordinator.connect(dbname) as conn:
        conn.execute(TABLES.replace("snowflake_nextval()", "snowflake_nextval('default', 500)"))
        conn.execute("INSERT INTO event (tenant) VALUES (1)")
        assert refusal(conn, ON_THE_SHARDS).message_primary == f"{TAKEN} 500"


def test_numbers_of_their_own_work(numbered):
    with numbered.coordinator.connect(numbered.create_database()) as conn:
        conn.execute(TABLES + ";" + ON_THE_SHARDS + "; INSERT INTO event (tenant) VALUES (1)")
        assert numbers_in(conn) == [1, 2, 3]


@pytest.mark.parametrize("setting", ["ALTER DATABASE {} SET", "ALTER ROLE app IN DATABASE {} SET"])
def test_a_number_that_citus_sends_to_every_node_is_refused(numbered, setting):
    dbname = numbered.create_database(owner="app")
    numbered.coordinator.psql(TABLES, dbname, "app")
    numbered.coordinator.psql(setting.format(dbname) + " snowflake.worker_id = 7", dbname)
    error = why_not(numbered.coordinator, dbname, ON_THE_SHARDS, "app")
    assert (error.sqlstate, error.message_primary) == ("55000", f"{TAKEN} 7")
    assert "snowflake.worker_source = 'citus'" in error.message_hint
    numbered.coordinator.psql(setting.format(dbname).replace(" SET", " RESET ALL"), dbname)
    numbered.coordinator.psql(ON_THE_SHARDS, dbname, "app")


def test_a_node_that_joins_with_a_taken_number_stops_alone(numbered):
    dbname, spare = numbered.create_database(), numbered.spares[0]
    assert numbered.coordinator.value(NUMBER, dbname=dbname) == 1
    spare.psql("CREATE EXTENSION snowflake", dbname)
    with spare.connect(dbname) as early:
        assert one(early, NUMBER) == 1
        numbered.join(spare, dbname)
        assert refusal(early, NUMBER).message_primary == f"{TAKEN} 1"
        assert one(early, "SELECT reason FROM snowflake_status WHERE NOT ready").startswith(TAKEN)
    assert numbered.coordinator.value(NUMBER, dbname=dbname) == 1


def test_one_file_for_all_is_refused_in_the_transaction_that_installs():
    with Cluster({}) as same, same.coordinator.connect(same.create_database(False)) as conn:
        error = refusal(conn, f"CREATE EXTENSION snowflake; {TABLES}; {ON_THE_SHARDS}")
        assert error.message_primary == f"{TAKEN} 1", error.message_detail


def test_numbers_of_their_own_work_in_the_transaction_that_installs(numbered):
    with numbered.coordinator.connect(numbered.create_database(False)) as conn:
        conn.execute(f"CREATE EXTENSION snowflake; {TABLES}; {ON_THE_SHARDS}; {NUMBER}")
        assert len(numbers_in(conn)) == 2


def test_nodes_can_swap_their_numbers():
    with Cluster({}, each=static(1, 2, 3)) as own:
        dbname = own.create_database()
        assert [node.value(NUMBER, dbname=dbname) for node in own.workers] == [2, 3]
        for node, setting in zip(own.workers, static(3, 2)):
            node.reload(setting)
        assert [node.value(NUMBER, dbname=dbname) for node in own.workers] == [3, 2]


@pytest.mark.parametrize("by_group", [True, False])
def test_a_node_that_is_down_stops_only_a_first_number_from_a_file(by_group):
    with Cluster(BY_GROUP) if by_group else Cluster({}, each=static(0, 1, 2)) as own:
        dbname = own.create_database()
        assert own.coordinator.value(NUMBER, dbname=dbname) == 0
        own.workers[1].stop()
        assert own.coordinator.restart().value(NUMBER, dbname=dbname) == 0
        if not by_group:
            assert "did not answer" in why_not(own.workers[0], dbname).message_detail
            own.workers[1].start()
        assert own.workers[0].value(NUMBER, dbname=dbname) == 1


def test_a_node_that_hangs_is_not_waited_for():
    with Cluster() as own, own.coordinator.connect(own.create_database()) as conn:
        own.workers[1].process.send_signal(signal.SIGSTOP)
        conn.execute("SET statement_timeout = '20s'")  # less than Citus waits for a connection
        assert one(conn, NUMBER) == 0


def test_a_coordinator_that_workers_cannot_ask(numbered):
    dbname = numbered.create_database()
    numbered.coordinator.value("SELECT citus_remove_node(%s, 5432)", [numbered.coordinator.host],
                               dbname)
    assert numbered.coordinator.value(NUMBER, dbname=dbname) == 1
    assert "citus_set_coordinator_host" in why_not(numbered.workers[0], dbname).message_hint


def test_leases_number_the_nodes():
    with RedisStore() as store, Cluster({**lease_settings(store.url(), ttl="30s"),
                                         "shared_preload_libraries": "citus, snowflake"},
                                        each=[{"snowflake.node_name": n} for n in "abc"]) as own:
        dbname = own.create_database()
        for node in own.nodes:
            wait_until(lambda: node.value("SELECT ready FROM snowflake_status", dbname=dbname))
        with own.coordinator.connect(dbname) as conn:
            conn.execute(f"{TABLES}; {ON_THE_SHARDS}; INSERT INTO event (tenant) VALUES (1)")
            assert len(numbers_in(conn)) == 3
