"""The portable edition on Citus, installed on the coordinator by an owner who is no superuser."""

import threading

import pytest

from harness import one, portable, refusal, wait_until

OTHER = "epoch=2024-01-01"
NUMBER = "SELECT snowflake_worker(snowflake_nextval('default'), 'default')"
TABLES = """
CREATE TABLE source (tenant int);
CREATE TABLE item (tenant int, id bigint DEFAULT snowflake_nextval());
SELECT create_distributed_table('source', 'tenant'), create_distributed_table('item', 'tenant');
INSERT INTO source SELECT generate_series(1, 4000)"""
COLOCATED = "INSERT INTO item (tenant) SELECT tenant FROM source"
NUMBERS_USED = "SELECT array_agg(DISTINCT snowflake_worker(id, 'default')) FROM item"
REPEATS = "SELECT count(*) - count(DISTINCT id) FROM item"


@pytest.fixture
def dbname(cluster):
    name = cluster.create_database(extension=False, owner="app")
    yield name
    cluster.drop_database(name)


@pytest.fixture
def numbered(db):
    install(db)
    db.execute(TABLES)
    return db


@pytest.fixture
def unjoined(cluster):
    """A database on each server, with no Citus in the coordinator's."""
    for node in cluster.nodes:
        node.create_database("unjoined", extension=False, owner="app")
    for node in cluster.nodes[1:]:
        node.psql("CREATE EXTENSION citus", "unjoined")
    yield "unjoined"
    cluster.drop_database("unjoined")


@pytest.fixture(scope="module")
def clerk(cluster):
    cluster.create_role("portable_clerk")
    return "portable_clerk"


def install(conn, number=10):
    conn.execute(portable.script())
    conn.execute(f"SELECT snowflake_set_worker({number})")


def on(node, dbname, query, user="app"):
    with node.connect(dbname, user) as conn:
        return one(conn, query)


def refusal_on(node, dbname, query):
    with node.connect(dbname, "app") as conn:
        return refusal(conn, query)


def numbers(nodes, dbname):
    return [on(node, dbname, NUMBER) for node in nodes]


def move_a_shard(cluster, dbname, target, table="item"):
    cluster.coordinator.value("""
        SELECT citus_move_shard_placement(shardid, nodename, nodeport, %s, %s, 'block_writes')
        FROM citus_shards WHERE table_name = %s::regclass LIMIT 1""",
                              [target.host, target.port, table], dbname)


def test_one_installation_numbers_every_node(cluster, db, dbname, clerk):
    notices = []
    db.add_notice_handler(lambda notice: notices.append(notice.message_primary))
    db.execute(portable.script())
    error = refusal_on(cluster.workers[0], dbname, NUMBER)
    assert error.sqlstate == "55000" and "snowflake_set_worker" in error.message_hint
    db.execute("SELECT snowflake_set_worker(10)")
    assert notices == []
    db.execute(f"""{TABLES};
        CREATE TABLE kind (id bigint PRIMARY KEY DEFAULT snowflake_nextval('js53'));
        CREATE TABLE keyed (id bigint PRIMARY KEY DEFAULT snowflake_nextval())""")
    db.execute("SELECT create_reference_table('kind')")
    db.execute("SELECT create_distributed_table('keyed', 'id')")
    db.execute(f"GRANT ALL ON source, item, kind, keyed TO {clerk}")
    with cluster.coordinator.connect(dbname, clerk) as conn:
        conn.execute(COLOCATED)
    assert one(db, NUMBERS_USED) == [11, 12] and one(db, REPEATS) == 0
    for number, node in enumerate(cluster.nodes[:3], 10):
        for table, layout in [("kind", "js53"), ("keyed", "default")]:
            assert on(node, dbname, f"""INSERT INTO {table} DEFAULT VALUES
                RETURNING snowflake_worker(id, '{layout}')""", clerk) == number
        assert on(node, dbname, "SELECT worker_id FROM snowflake_status WHERE ready",
                  clerk) == number
        with node.connect(dbname, clerk) as conn:
            assert refusal(conn, "SELECT snowflake_set_worker(1)").sqlstate == "42501"


def test_a_migration_tool_does_it_all_in_one_transaction(db):
    with db.transaction():
        install(db)
        db.execute(f"{TABLES}; {COLOCATED}")
    db.execute(COLOCATED)
    assert one(db, NUMBERS_USED) == [11, 12] and one(db, REPEATS) == 0


def test_a_second_run_updates_every_node(cluster, numbered, dbname):
    numbered.execute("CREATE VIEW made AS SELECT (snowflake_parts(id)).ts FROM item")
    ticks = "RETURN (layout).epoch_ms + CASE (layout).tick_ms WHEN 1"
    numbered.execute(portable.script().replace(ticks, ticks.replace("+", "+ 1000 +")))
    with cluster.workers[0].connect(dbname, "app") as worker:
        first = "SELECT snowflake_timestamp(0) - (snowflake_layout_info()).epoch"
        assert one(worker, first).seconds == 1
        last = one(worker, "SELECT snowflake_nextval()")
        numbered.execute(portable.script())
        assert one(worker, first).seconds == 0
        assert one(worker, f"SELECT snowflake_nextval() > {last}")
    cluster.join(cluster.spares[0], dbname)
    assert numbers(cluster.nodes, dbname) == [10, 11, 12, 13]


def test_a_new_node_decodes_takes_shards_and_generates(cluster, numbered, dbname):
    numbered.execute("CREATE INDEX ON item (snowflake_timestamp(id))")
    numbered.execute(f"CREATE TABLE event (id bigint DEFAULT snowflake_nextval('{OTHER}'))")
    numbered.execute("SELECT create_distributed_table('event', 'id')")
    numbered.execute(COLOCATED)
    spare = cluster.spares[0]
    cluster.join(spare, dbname)
    move_a_shard(cluster, dbname, spare)
    assert one(numbered, """
        SELECT count(*) FROM item WHERE id >= snowflake_min_id(now() - interval '1 hour', 'default')
            AND snowflake_timestamp(id, 'default') <= now()""") == 4000
    numbered.execute(COLOCATED)
    assert one(numbered, NUMBERS_USED) == [11, 12, 13] and one(numbered, REPEATS) == 0


def test_a_node_that_is_synced_or_added_again_goes_on(cluster, numbered, dbname):
    spare = cluster.spares[0]
    cluster.join(spare, dbname)
    with spare.connect(dbname, "app") as conn:
        assert one(conn, NUMBER) == 13
        cluster.coordinator.psql("SELECT start_metadata_sync_to_all_nodes()", dbname)
        assert one(conn, NUMBER) == 13
        cluster.coordinator.value("SELECT citus_remove_node(%s, %s)", [spare.host, spare.port],
                                  dbname)
        cluster.join(spare, dbname)
        assert one(conn, NUMBER) == 14


def test_a_number_from_before_joining_counts_for_nothing(cluster, numbered, dbname):
    spare = cluster.spares[0]
    with spare.connect(dbname, "app") as conn:
        install(conn, 11)
        assert one(conn, NUMBER) == 11
        cluster.join(spare, dbname)
        assert one(conn, NUMBER) == 13
        cluster.coordinator.value("SELECT stop_metadata_sync_to_node(%s, %s)",
                                  [spare.host, spare.port], dbname)
        assert "start_metadata_sync" in refusal(conn, NUMBER).message_hint
        assert "coordinator" in refusal(conn, "SELECT snowflake_set_worker(11)").message_hint


def test_a_worker_takes_no_number_of_its_own(cluster, numbered, dbname):
    worker = cluster.workers[0]
    for statement in ["SELECT snowflake_set_worker(12)", portable.script(),
                      "SELECT snowflake_nextval('default', 500)"]:
        error = refusal_on(worker, dbname, statement)
        assert error.sqlstate == "55000" and "coordinator" in error.message_hint
    assert refusal(numbered, "SELECT snowflake_nextval('default', 11)").sqlstate == "55000"
    assert one(numbered, "SELECT snowflake_worker(snowflake_nextval('default', 500))") == 500
    cluster.coordinator.value("SELECT stop_metadata_sync_to_node(%s, %s)",
                              [worker.host, worker.port], dbname)
    assert refusal(numbered, COLOCATED).sqlstate == "55000"
    assert refusal_on(worker, dbname, "SELECT snowflake_set_worker(12)").sqlstate == "55000"


def test_a_new_number_waits_for_those_who_use_the_old(cluster, numbered, dbname):
    numbered.execute("SET citus.enable_ddl_propagation = off")
    change = threading.Thread(target=numbered.execute, args=["SELECT snowflake_set_worker(11)"])
    with cluster.workers[1].connect(dbname, "app") as conn:
        with conn.transaction():
            assert one(conn, NUMBER) == 12
            change.start()
            wait_until(lambda: one(conn, "SELECT count(*) FROM pg_locks WHERE NOT granted"))
            assert one(conn, NUMBER) == 12
        change.join()
        assert one(conn, NUMBER) == 13
    with numbered.transaction(force_rollback=True):
        numbered.execute("SELECT snowflake_set_worker(50)")
    assert numbers(cluster.nodes[:3], dbname) == [11, 12, 13]


@pytest.mark.parametrize("citus_first", [False, True], ids=["before Citus", "before its nodes"])
def test_an_installation_from_one_server(cluster, unjoined, citus_first):
    coordinator = cluster.coordinator
    with coordinator.connect(unjoined, "app") as conn:
        if citus_first:
            coordinator.psql("CREATE EXTENSION citus", unjoined)
        install(conn)
        assert one(conn, NUMBER) == 10
        coordinator.psql("CREATE EXTENSION IF NOT EXISTS citus", unjoined)
        for worker in cluster.workers:
            cluster.join(worker, unjoined)
        conn.execute(TABLES)
        conn.execute("INSERT INTO item VALUES (1)")
        if not citus_first:
            assert "snowflake_set_worker" in refusal(conn, COLOCATED).message_hint
            conn.execute("SELECT snowflake_set_worker(10)")
        conn.execute(COLOCATED)
        assert one(conn, NUMBERS_USED) == [10, 11, 12]
        conn.execute("CREATE INDEX ON item (snowflake_timestamp(id))")
        cluster.join(cluster.spares[0], unjoined)
        assert numbers(cluster.spares, unjoined) == [13]


def test_a_restored_cluster_has_no_numbers(cluster, numbered, dbname):
    dump = cluster.coordinator.run("pg_dump", "--exclude-extension=citus*", dbname).stdout
    copy = cluster.create_database(extension=False, owner="app")
    try:
        cluster.coordinator.psql(dump, copy)
        for node in cluster.nodes[:3]:
            assert "snowflake_set_worker" in refusal_on(node, copy, NUMBER).message_hint
        on(cluster.coordinator, copy, "SELECT snowflake_set_worker(20)")
        assert numbers(cluster.nodes[:3], copy) == [20, 21, 22]
    finally:
        cluster.drop_database(copy)


def test_a_forgotten_layout_is_refused_on_every_node(cluster, numbered, dbname):
    numbered.execute(f"""
        CREATE TABLE event (tenant int, id bigint DEFAULT snowflake_nextval('{OTHER}'))""")
    numbered.execute("SELECT create_distributed_table('event', 'tenant')")
    numbered.execute("INSERT INTO event (tenant) SELECT tenant FROM source")
    for node in cluster.nodes[:3]:
        for statement in ["DELETE FROM event WHERE id < snowflake_min_id(now() - interval '1 day')",
                          "SELECT snowflake_timestamp(id) FROM event WHERE tenant = 1"]:
            assert refusal_on(node, dbname, statement).sqlstate == "22023"
    assert refusal(numbered, "CREATE INDEX ON event (snowflake_timestamp(id))").sqlstate == "22023"
    assert one(numbered, f"""SELECT count(*) FROM event
        WHERE snowflake_timestamp(id, '{OTHER}') > now() - interval '1 hour'""") == 4000


def test_old_keys_have_no_time_on_any_node(cluster, numbered, dbname):
    numbered.execute("""ALTER TABLE item
        ADD made timestamptz GENERATED ALWAYS AS (snowflake_timestamp(id)) STORED""")
    numbered.execute("CREATE INDEX ON item (snowflake_timestamp(id))")
    numbered.execute("INSERT INTO item SELECT tenant, tenant FROM source")
    numbered.execute(COLOCATED)
    assert one(numbered, "SELECT snowflake_record_old_keys('item', 'id')") >= 4000
    cluster.join(cluster.spares[0], dbname)
    move_a_shard(cluster, dbname, cluster.spares[0])
    numbered.execute(f"ALTER DATABASE {dbname} SET enable_seqscan = off")
    for node in cluster.nodes:
        for time in ["snowflake_timestamp(id)", "made"]:
            assert on(node, dbname, f"SELECT count(*) FROM item WHERE {time} IS NULL") == 4000
        for rows in ["true", "tenant = 1"]:
            delete = f"""DELETE FROM item
                WHERE {rows} AND id < snowflake_min_id(now() - interval '1 day')"""
            assert refusal_on(node, dbname, delete).sqlstate == "22023"
    assert numbered.execute("""DELETE FROM item WHERE id <= snowflake_max_id(now())
        AND snowflake_timestamp(id) IS NOT NULL""").rowcount == 4000


def test_bounds_are_those_of_one_server_and_work_in_a_delete(cluster, numbered, unjoined):
    bounds = """SELECT array_agg(ARRAY[snowflake_min_id(t, l), snowflake_max_id(t, l)])
        FROM unnest('{NULL, -infinity, 1999-01-01Z, 2026-01-01 00:00:00.0005Z, 2026-01-01Z,
                      2500-01-01Z, infinity}'::timestamptz[]) t,
            unnest('{NULL, default, sonyflake}'::text[]) l"""
    with cluster.coordinator.connect(unjoined, "app") as plain:
        install(plain)
        assert one(numbered, bounds) == one(plain, bounds)
    numbered.execute(COLOCATED)
    delete = "DELETE FROM item WHERE {} AND id < snowflake_min_id(now() + interval '{}')"
    assert [numbered.execute(delete.format(*case)).rowcount for case in [
        ("true", "-1 hour"), ("tenant = 1", "1 hour"), ("true", "1 hour")]] == [0, 1, 3999]


def test_a_schema_of_its_own_that_a_reset_drops(cluster, db, dbname):
    db.execute('CREATE SCHEMA "Ids"; SET search_path = "Ids"')
    assert "quotes" in refusal(db, portable.script()).message_hint
    db.execute('ALTER SCHEMA "Ids" RENAME TO ids; SET search_path = ids')
    install(db)
    db.execute(TABLES)
    db.execute("DROP SCHEMA ids CASCADE")
    db.execute("CREATE SCHEMA ids")
    db.execute(portable.script())
    db.execute(f"{TABLES}; {COLOCATED}")
    assert one(db, NUMBERS_USED) == [11, 12]
    layout = "SELECT ids.snowflake_layout_of('ids.item')::text"
    assert on(cluster.workers[0], dbname, layout) == "default"
