"""Time filters, old keys and layouts give on Citus what they give on one server."""

import pytest

from harness import one, refusal

# `post` is migrated and then distributed; `same` is its twin, which stays on the coordinator.
POSTS = """
    CREATE TABLE post (tenant int, id bigserial, PRIMARY KEY (tenant, id));
    INSERT INTO post (tenant) SELECT n % 5 FROM generate_series(1, 20) n;
    CREATE TABLE same (LIKE post INCLUDING ALL);
    ALTER TABLE same ALTER id DROP DEFAULT;
    INSERT INTO same TABLE post;
    CALL snowflake_migrate_all('{post,same}', key => 'id');
    SELECT create_distributed_table('post', 'tenant');
    INSERT INTO post SELECT n, snowflake_compose('2020-01-01Z', 9, n) FROM generate_series(0, 4) n;
    INSERT INTO post (tenant) SELECT n FROM generate_series(0, 4) n;
    INSERT INTO same SELECT * FROM post ON CONFLICT DO NOTHING;
    CREATE TABLE fresh (id bigint PRIMARY KEY DEFAULT snowflake_nextval());
    SELECT create_distributed_table('fresh', 'id');
    CREATE TABLE retention AS SELECT timestamptz '2021-01-01Z' AS before;
    SELECT create_reference_table('retention');
    CREATE FUNCTION made_at(id bigint) RETURNS timestamptz LANGUAGE sql IMMUTABLE
        RETURN snowflake_timestamp(id);
    CREATE PROCEDURE purge() BEGIN ATOMIC
        DELETE FROM post WHERE id < snowflake_min_id(now() - interval '90 days'); END;
    CREATE FUNCTION purged() RETURNS numeric LANGUAGE sql AS $$
        DELETE FROM post WHERE id < snowflake_min_id(now() - interval '90 days') RETURNING id $$;
    CREATE MATERIALIZED VIEW old_count AS
        SELECT count(*) FROM post WHERE id < snowflake_min_id(now() - interval '90 days');
    CREATE VIEW post_times AS SELECT *, snowflake_timestamp(id) AS at FROM post;
    CREATE VIEW same_times AS SELECT *, snowflake_timestamp(id) AS at FROM same"""
CONDITIONS = [
    "snowflake_timestamp(id) < '2021-01-01'",
    "snowflake_timestamp(id) > '2000-01-01'",
    "snowflake_timestamp(id) < now() + interval '1 day'",
    "snowflake_timestamp(id) < now() - interval '90 days'",
    "NOT snowflake_timestamp(id) >= now() + interval '1 day'",
    "snowflake_timestamp(id) IS NULL",
    "(snowflake_timestamp(id) AT TIME ZONE 'Asia/Tokyo')::date <= current_date - 7",
    "snowflake_timestamp(id) = '2020-01-01Z' OR id = 6",
    "id < snowflake_min_id('2021-01-01')",
    "id < snowflake_min_id(now() - interval '90 days')",
    "id <= snowflake_max_id(now() + interval '1 day')",
    "id < (SELECT snowflake_min_id(now() - interval '90 days'))",
    "made_at(id) < '2021-01-01'",
]
QUERIES = [
    "SELECT id, snowflake_timestamp(id), snowflake_json(id), (snowflake_parts(id)).* FROM {} "
    "WHERE {} ORDER BY id",
    "SELECT min(snowflake_timestamp(id)), snowflake_timestamp(min(id)) FROM {} WHERE {}",
    "SELECT date_trunc('year', snowflake_timestamp(id)), count(*) FROM {} WHERE {} "
    "GROUP BY 1 ORDER BY 1",
    "SELECT id FROM {} WHERE {} ORDER BY snowflake_timestamp(id) DESC, id LIMIT 3",
    "SELECT id FROM {}_times WHERE {} AND at < now() + interval '1 day' ORDER BY at, id",
    "SELECT id FROM {}_times WHERE {} AND at < '2021-01-01' ORDER BY id",
    "WITH w AS MATERIALIZED (SELECT id FROM {} WHERE {}) SELECT snowflake_timestamp(id) FROM w "
    "ORDER BY id",
]
OTHER_LAYOUT = """
    CREATE TABLE invoice (tenant int, id bigint DEFAULT snowflake_nextval('epoch=2024-01-01'),
                          PRIMARY KEY (tenant, id));
    SELECT create_distributed_table('invoice', 'tenant');
    INSERT INTO invoice (tenant) SELECT 1 FROM generate_series(1, 25)"""
OLD = "id < snowflake_min_id(now() - interval '90 days')"


@pytest.fixture(scope="module")
def posts(cluster):
    """The spare joins after the migration."""
    name = cluster.create_database(owner="app")
    cluster.coordinator.psql(POSTS, name, "app")
    cluster.join(cluster.spares[0], name)
    yield name
    cluster.drop_database(name)


def connect(node, dbname, is_loaded):
    """Unless is_loaded it misses the library at login, as one does on PostgreSQL 16."""
    early = "" if is_loaded else "-c event_triggers=off"
    return node.connect(dbname, autocommit=False, options=f"-c role=app {early}")


def rows(node, dbname, query, is_loaded=False):
    """On a new connection, and rolled back."""
    with connect(node, dbname, is_loaded) as conn:
        found = conn.execute(query).fetchall()
        conn.rollback()
        return found


def assert_alike(cluster, posts, query):
    order = list if "ORDER" in query else sorted
    expected = rows(cluster.coordinator, posts, query.replace("{}", "same"))
    for node, is_loaded in [(cluster.coordinator, False), (cluster.coordinator, True),
                            (cluster.workers[0], False), (cluster.workers[1], False),
                            (cluster.workers[0], True), (cluster.workers[1], True),
                            (cluster.spares[0], True)]:
        found = rows(node, posts, query.replace("{}", "post"), is_loaded)
        assert order(found) == order(expected), (query, cluster.nodes.index(node), is_loaded)


@pytest.mark.parametrize("condition", CONDITIONS)
def test_old_keys_in_conditions(cluster, posts, condition):
    for scope in ("tenant = 1", "true"):
        assert_alike(cluster, posts, f"SELECT id FROM {{}} WHERE {scope} AND ({condition})")
        assert_alike(cluster, posts,
                     f"DELETE FROM {{}} WHERE {scope} AND ({condition}) RETURNING id")


@pytest.mark.parametrize("query", QUERIES)
def test_old_keys_in_results(cluster, posts, query):
    for scope in ("tenant = 1", "true"):
        assert_alike(cluster, posts, query.format("{}", scope))


def test_a_bound_that_a_subquery_reads_from_a_table(cluster, posts):
    delete = """DELETE FROM post WHERE id < (SELECT snowflake_min_id(before) FROM retention)
                RETURNING snowflake_worker(id)"""
    assert rows(cluster.coordinator, posts, delete) == [(9,)] * 5


def test_the_twin_has_old_keys_that_a_false_time_would_take(cluster, posts):
    assert len(rows(cluster.coordinator, posts, f"SELECT FROM same WHERE {OLD}")) == 5
    assert len(rows(cluster.coordinator, posts, "SELECT FROM same WHERE id < 100")) == 20


def test_returning_gives_no_false_time_in_a_first_statement(cluster, posts):
    assert_alike(cluster, posts,
                 "DELETE FROM {} WHERE tenant = 1 AND id = 6 RETURNING snowflake_timestamp(id)")


def test_a_bound_that_comes_back_as_a_parameter(cluster, posts):
    with cluster.coordinator.connect(posts, "app") as conn:
        bound = one(conn, "SELECT snowflake_min_id(now() - interval '90 days')")
        for _ in range(10):  # until a plan for any value is tried
            assert conn.execute("SELECT count(*) FROM post WHERE tenant = 1 AND id < %s", [bound],
                                prepare=True).fetchone() == (1,)


PURGE = f"DELETE FROM post WHERE tenant = 1 AND {OLD}"


@pytest.mark.parametrize("is_loaded", [True, False])
@pytest.mark.parametrize("statement", [
    f"EXPLAIN ANALYZE {PURGE}", f"PREPARE p AS {PURGE}; EXECUTE p", f"DO $$ BEGIN {PURGE}; END $$",
    f"DELETE FROM fresh; {PURGE}", "CALL purge()", "SELECT purged()",
    "SELECT 4242::bigint; REFRESH MATERIALIZED VIEW old_count; CALL purge()"])
def test_a_wrapped_first_statement_is_right_or_refused(cluster, posts, statement, is_loaded):
    with connect(cluster.coordinator, posts, is_loaded) as conn:
        if not is_loaded:
            assert "shared_preload_libraries" in refusal(conn, statement).message_hint
            conn.rollback()
            conn.execute("DEALLOCATE ALL")
        conn.execute(statement)
        assert one(conn, "SELECT count(*) FROM post WHERE tenant = 1") == 5
        conn.rollback()


def test_a_first_statement_among_others_is_planned_again(cluster, posts):
    with connect(cluster.coordinator, posts, False) as conn:
        conn.execute(f"SET work_mem = '5MB'; SELECT 1; {PURGE}")
        assert one(conn, "SELECT count(*) FROM post WHERE tenant = 1") == 5
        conn.rollback()


def test_the_library_loads_at_login_when_citus_comes_second(cluster):
    name = cluster.coordinator.create_database()
    is_loaded = "SELECT current_setting('snowflake.spread', true) IS NOT NULL"
    assert not cluster.coordinator.value(is_loaded, dbname=name)
    cluster.coordinator.psql("CREATE EXTENSION citus", name)
    assert cluster.coordinator.value(is_loaded, dbname=name)
    assert "EVENT TRIGGER" not in cluster.coordinator.run("pg_dump", name).stdout
    cluster.coordinator.psql("DROP EXTENSION snowflake", name)


def test_clients_connect_while_the_installing_transaction_is_open(cluster):
    name = cluster.create_database(extension=False)
    with cluster.coordinator.connect(name, autocommit=False) as conn:
        conn.execute("CREATE EXTENSION snowflake")
        for node in (cluster.coordinator, *cluster.workers):
            assert node.value("SELECT 1", dbname=name) == 1


@pytest.mark.parametrize("policy", ["snowflake_timestamp(id) < '2021-01-01Z'", OLD])
def test_a_policy_sees_no_false_time(cluster, dbname, db, policy):
    db.execute(POSTS.partition("CALL")[0])
    db.execute("CALL snowflake_migrate('post', key => 'id')")
    db.execute("INSERT INTO post VALUES (1, snowflake_min_id('2020-01-01Z'))")
    db.execute(f"CREATE POLICY p ON post USING ({policy})")
    db.execute("SELECT create_distributed_table('post', 'tenant')")
    db.execute("ALTER TABLE post ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY")
    for node in (cluster.coordinator, *cluster.workers):
        assert rows(node, dbname, "SELECT count(*) FROM post", True) == [(1,)]
        assert rows(node, dbname, "SELECT count(*) FROM post WHERE tenant = 1", True) == [(1,)]


@pytest.mark.parametrize("table", ["post", "fresh"])
@pytest.mark.parametrize("condition", ["snowflake_timestamp(id) > now() - interval '1 hour'",
                                       "snowflake_timestamp(id)::date = current_date"])
def test_time_filters_use_each_shards_key(cluster, posts, table, condition):
    with cluster.coordinator.connect(posts, "app", autocommit=False) as conn:
        conn.execute("SET LOCAL citus.propagate_set_commands = local")
        conn.execute("SET LOCAL enable_seqscan = off")
        plan = [line for line, in conn.execute(f"EXPLAIN SELECT id FROM {table} WHERE {condition}")]
        conn.rollback()
    assert any("Index Cond" in line and "id >=" in line for line in plan), plan


@pytest.mark.parametrize("statement", [
    f"DELETE FROM invoice WHERE tenant = 1 AND {OLD}",
    f"DELETE FROM invoice WHERE {OLD}",
    "DELETE FROM invoice WHERE tenant = 1 AND id < snowflake_min_id('2025-01-01')",
    "SELECT snowflake_timestamp(id) FROM invoice WHERE tenant = 1",
    "DELETE FROM invoice WHERE tenant = 1 RETURNING snowflake_timestamp(id)",
    "INSERT INTO invoice VALUES (1, snowflake_nextval())"])
def test_a_forgotten_layout_is_refused_on_a_new_connection(cluster, dbname, db, statement):
    db.execute(OTHER_LAYOUT)
    for node in (cluster.coordinator, *cluster.workers):
        for is_loaded in (False, True):
            with connect(node, dbname, is_loaded) as conn:
                assert refusal(conn, statement).sqlstate == "22023"
    assert one(db, "SELECT count(*) FROM invoice") == 25


def test_another_tables_layout_does_not_stop_a_query_that_citus_cuts_up(db):
    db.execute(OTHER_LAYOUT + """;
        CREATE TABLE note (tenant int, id bigint DEFAULT snowflake_nextval());
        SELECT create_distributed_table('note', 'tenant'); INSERT INTO note VALUES (1), (2)""")
    assert one(db, """WITH newest AS (SELECT id FROM note ORDER BY id DESC LIMIT 1)
                      SELECT count(*) FROM note, newest
                      WHERE snowflake_timestamp(note.id) <= snowflake_timestamp(newest.id)""") == 2
    assert one(db, "SELECT snowflake_timestamp(max(id)) <= now() FROM note")


def test_a_definition_that_the_coordinator_took_reaches_every_shard(cluster, dbname, db):
    db.execute(OTHER_LAYOUT + """;
        CREATE TABLE kind (id bigint PRIMARY KEY DEFAULT snowflake_nextval());
        SELECT create_reference_table('kind')""")
    db.execute("""CREATE TABLE thing (id int PRIMARY KEY, kind_id bigint REFERENCES kind)""")
    db.execute("CREATE INDEX ON thing (snowflake_timestamp(kind_id))")
    db.execute("SELECT create_distributed_table('thing', 'id')")
    cluster.join(cluster.spares[0], dbname)
    cluster.coordinator.psql("SELECT rebalance_table_shards('thing')", dbname)
    assert one(db, """SELECT count(DISTINCT nodename) FROM citus_shards
                      WHERE table_name = 'thing'::regclass""") == 3


@pytest.mark.parametrize("change", [
    "SELECT alter_distributed_table('post', shard_count => 3)",
    "SELECT undistribute_table('post')",
    "SELECT undistribute_table('post'); SELECT citus_add_local_table_to_metadata('post')"])
def test_old_keys_are_remembered_when_citus_replaces_the_table(db, change):
    db.execute("""CREATE TABLE post (gone int, tenant int, id bigserial);
                  ALTER TABLE post DROP gone;
                  SELECT create_distributed_table('post', 'tenant'); INSERT INTO post VALUES (1)""")
    db.execute("CALL snowflake_migrate('post', key => 'id')")
    db.execute(change)
    assert one(db, "SELECT snowflake_timestamp(id) FROM post") is None
    db.execute("CALL snowflake_migrate_undo('post')")
    assert one(db, "INSERT INTO post VALUES (1) RETURNING id") == 2
