"""The partition functions on tables of Citus, as their owner who is no superuser."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import one, refusal, wait_until

EVENTS = '"Shop"."Events of a name so long that no shard number fits after it"'
SCHEMA = f"""
CREATE SCHEMA "Shop";
SET search_path = "Shop", public;
CREATE TABLE public.kinds (id int PRIMARY KEY);
CREATE TABLE tenants (tenant int PRIMARY KEY);
CREATE TABLE {EVENTS} (
    gone int, tenant int REFERENCES tenants, "Id" bigint DEFAULT snowflake_nextval(), kind int,
    number bigint GENERATED ALWAYS AS IDENTITY, twice int GENERATED ALWAYS AS (tenant * 2) STORED,
    cause bigint, "the $1 body" text, PRIMARY KEY (tenant, "Id")) PARTITION BY RANGE ("Id");
ALTER TABLE {EVENTS} DROP gone;
CREATE INDEX ON {EVENTS} (kind);
CREATE TABLE rest PARTITION OF {EVENTS} DEFAULT;
CREATE TABLE notes (tenant int, event bigint, CONSTRAINT "Noted"
    FOREIGN KEY (tenant, event) REFERENCES {EVENTS} ON DELETE CASCADE);
COMMENT ON CONSTRAINT "Noted" ON notes IS 'it''s kept';
INSERT INTO kinds VALUES (1);
INSERT INTO tenants SELECT generate_series(1, 8)"""
KEYS = [f"{tenant}, snowflake_min_id('2025-01-0{day} {hour}:00Z')"
        for tenant in range(1, 9) for day in (1, 2, 3) for hour in (0, 12)]
ROWS = f"""
INSERT INTO {EVENTS} (tenant, "Id", kind, "the $1 body")
VALUES {", ".join(f"({key}, 1, repeat('body', 2000))" for key in KEYS)};
INSERT INTO notes VALUES {", ".join(f"({key})" for key in KEYS)}"""
KINDS = {
    "distributed": f"""ALTER TABLE {EVENTS} ADD CHECK (tenant > 0);
                       SELECT create_distributed_table('tenants', 'tenant');
                       SELECT create_distributed_table('{EVENTS}', 'tenant');
                       SELECT create_distributed_table('notes', 'tenant')""",
    "schema": """SELECT citus_schema_distribute('"Shop"')""",
    "local": "SELECT citus_add_local_table_to_metadata('notes', cascade_via_foreign_keys => true)",
    "local by its key": "SELECT",
}
CREATE = f"""SELECT array_agg(p::text) FROM snowflake_create_partitions(
                 '{EVENTS}', '1 day', '2025-01-01Z', '2025-01-03Z', move_rows => false) p"""
MOVE = CREATE.replace("false", "true")
DROP = f"SELECT count(*) FROM snowflake_drop_partitions('{EVENTS}', '2025-01-02Z')"
DETACH = DROP.replace("Z')", "Z', detach_only => true)")
LIST = f"SELECT partition::text FROM snowflake_partitions('{EVENTS}')"


@pytest.fixture(scope="module", autouse=True)
def reader(cluster):
    cluster.create_role("partition_reader")


def run(conn, script):
    """One statement at a time, as Citus needs."""
    for statement in script.split(";\n"):
        conn.execute(statement)


def build(db, kind="distributed", before="SELECT", after=ROWS):
    run(db, f"""{SCHEMA};
                {before};
                SET citus.multi_shard_modify_mode = sequential;
                SELECT create_reference_table('kinds');
                {KINDS[kind]};
                ALTER TABLE {EVENTS} ADD CONSTRAINT known FOREIGN KEY (kind) REFERENCES kinds;
                RESET citus.multi_shard_modify_mode;
                {after}""")


def column(conn, query):
    return [row[0] for row in conn.execute(query)]


def count(conn, rows):
    return one(conn, f"SELECT count(*) FROM {rows}")


def state(conn):
    return [sorted(conn.execute(query).fetchall()) for query in (
        f"SELECT * FROM {EVENTS}", 'SELECT * FROM "Shop".notes',
        """SELECT conrelid, conname, pg_get_constraintdef(oid), obj_description(oid)
           FROM pg_constraint WHERE contype IN ('f', 'c') AND conislocal""")]


@pytest.mark.parametrize("kind", KINDS)
def test_a_life_cycle(cluster, dbname, db, kind):
    build(db, kind)
    before = state(db)
    assert "move_rows" in refusal(db, CREATE).message_hint
    made = one(db, MOVE)
    assert column(db, LIST) == [*made, "rest"]
    assert [count(db, table) for table in column(db, LIST)] == [16, 16, 16]
    assert state(db) == before
    assert one(db, MOVE) is None
    later = one(db, CREATE.replace("2025", "2026"))
    assert column(db, LIST) == [*made, *later, "rest"]
    with cluster.workers[0].connect(dbname, "app") as worker:
        assert state(worker)[:2] == before[:2]
        assert len(column(worker, LIST)) == 5
        for call in (MOVE, DROP):
            error = refusal(worker, call)
            assert error.sqlstate == "55000" and "coordinator" in error.message_hint

    assert refusal(db, "INSERT INTO notes VALUES (1, 1)").sqlstate == "23503"
    assert refusal(db, f"UPDATE {EVENTS} SET kind = 2").sqlstate == "23503"
    assert refusal(db, DROP).sqlstate == "23503"
    assert state(db) == before
    db.execute(f"""DELETE FROM {EVENTS} WHERE "Id" = snowflake_min_id('2025-01-01Z')""")
    assert count(db, "notes") == 40
    db.execute("DELETE FROM notes")
    assert one(db, DETACH) == 1
    assert (count(db, made[0]), count(db, EVENTS)) == (8, 32)
    assert one(db, DROP.replace("01-02", "01-03")) == 1
    assert column(db, LIST) == [*later, "rest"]
    assert count(db, EVENTS) == 16


@pytest.mark.parametrize("kind", ["distributed", "schema", "local"])
def test_partitions_are_made_with_the_table_locked(db, kind):
    build(db, kind, after="SELECT")
    with db.transaction():
        db.execute(f"LOCK TABLE {EVENTS}")
        made = one(db, CREATE)
    run(db, ROWS)
    assert [count(db, table) for table in made] == [16, 16]


@pytest.mark.parametrize("call, left", [(MOVE, 8), (CREATE, 0)], ids=["move", "create"])
def test_rows_from_before_the_distribution_do_not_count(db, call, left):
    build(db, before=ROWS, after=f"""
        DELETE FROM {EVENTS} WHERE tenant > {left} / 2 AND "Id" < snowflake_min_id('2025-01-03Z');
        UPDATE {EVENTS} SET "the $1 body" = 'new'""")
    assert one(db, "SELECT pg_relation_size('rest')") > 0
    before = state(db)
    assert [count(db, table) for table in one(db, call)] == [left, left]
    assert state(db) == before
    assert count(db, "tenants") == 8


@pytest.mark.parametrize("kind", ["distributed", "local"])
def test_a_move_fires_no_trigger(cluster, dbname, db, kind):
    build(db, kind)
    cluster.coordinator.psql(f"ALTER DATABASE {dbname} SET citus.enable_unsafe_triggers = on")
    with cluster.coordinator.connect(dbname, "app") as conn:
        run(conn, f"""
            CREATE FUNCTION forbid() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''no''; END';
            CREATE TRIGGER inherited BEFORE INSERT OR DELETE ON {EVENTS}
                FOR EACH ROW EXECUTE FUNCTION forbid();
            CREATE TRIGGER own AFTER DELETE ON "Shop".rest EXECUTE FUNCTION forbid()""")
    before = state(db)
    made = one(db, MOVE)
    assert state(db) == before
    assert refusal(db, f"DELETE FROM {made[0]}").message_primary == "no"
    assert refusal(db, "DELETE FROM rest WHERE tenant = 99").message_primary == "no"


def test_keys_from_the_table_itself_and_to_its_default_partition_stay(db):
    build(db, after=f"""{ROWS};
        UPDATE {EVENTS} SET cause = snowflake_min_id('2025-01-02Z');
        ALTER TABLE {EVENTS} ADD CONSTRAINT caused FOREIGN KEY (tenant, cause)
            REFERENCES {EVENTS} ON DELETE CASCADE;
        ALTER TABLE notes ADD CONSTRAINT direct FOREIGN KEY (tenant, event)
            REFERENCES rest ON DELETE CASCADE""")
    before = state(db)
    assert refusal(db, MOVE).sqlstate == "23503"
    assert state(db) == before
    db.execute("ALTER TABLE notes DROP CONSTRAINT direct")
    before = state(db)
    assert len(one(db, MOVE)) == 2
    assert state(db) == before


def test_small_keys_are_looked_for_in_the_shards(db):
    build(db, after=f"""
        CREATE TABLE early PARTITION OF {EVENTS} FOR VALUES FROM (0) TO (100);
        CREATE TABLE unused PARTITION OF {EVENTS} FOR VALUES FROM (100) TO (200);
        INSERT INTO {EVENTS} (tenant, "Id") VALUES (3, 42);
        ALTER TABLE early ENABLE ROW LEVEL SECURITY;
        ALTER TABLE early FORCE ROW LEVEL SECURITY""")
    assert one(db, DROP) == 1
    assert column(db, LIST) == ["early", "rest"]
    assert count(db, "early") == 0
    assert one(db, DROP.replace("Z')", "Z', include_old_keys => true)")) == 1
    assert count(db, EVENTS) == 0


SECURE = f"""
GRANT USAGE ON SCHEMA "Shop" TO partition_reader;
GRANT SELECT ON {EVENTS} TO partition_reader;
ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO partition_reader;
ALTER TABLE {EVENTS} ENABLE ROW LEVEL SECURITY;
CREATE POLICY few ON {EVENTS} USING (tenant <= 2)"""


@pytest.mark.parametrize("kind", ["distributed", "schema", "local"])
def test_a_partition_gives_no_more_than_its_parent_on_any_node(cluster, dbname, db, kind):
    build(db, kind, after=f"{ROWS};\n{SECURE};\nALTER TABLE {EVENTS} FORCE ROW LEVEL SECURITY")
    made = ['"Shop".' + name for name in one(db, MOVE)]
    for node in cluster.nodes[:2]:
        for role in ("app", "partition_reader"):
            with node.connect(dbname, role) as conn:
                assert (count(conn, EVENTS), count(conn, made[0])) == (12, 4)
                if role != "app":
                    assert refusal(conn, f"TRUNCATE {made[0]}").sqlstate == "42501"

    db.execute("DELETE FROM notes WHERE tenant <= 2")
    assert refusal(db, DROP).sqlstate == "23503"  # rows that the owner cannot see are referred to
    db.execute("DELETE FROM notes")
    assert one(db, DETACH) == 1
    assert count(db, made[0]) == 16
    db.execute(f"ALTER TABLE {EVENTS} DISABLE ROW LEVEL SECURITY")
    db.execute(f"REVOKE SELECT ON {EVENTS} FROM partition_reader")
    one(db, CREATE.replace("01-01", "01-02"))
    assert count(db, made[1]) == 16
    with cluster.workers[0].connect(dbname, "partition_reader") as conn:
        assert count(conn, made[0]) == 0
        assert refusal(conn, f"TABLE {made[1]}").sqlstate == "42501"


def test_partitions_under_row_security_can_be_distributed_later(cluster, dbname, db):
    build(db, before=f"{SECURE};\n{CREATE}")
    with cluster.workers[0].connect(dbname, "partition_reader") as conn:
        assert count(conn, column(conn, LIST)[0]) == 4


def test_a_superuser_leaves_the_partitions_to_the_owner(cluster, dbname, db):
    build(db)
    before = state(db)[:2]
    with cluster.coordinator.connect(dbname) as admin:
        assert len(one(admin, MOVE)) == 2
    assert state(db)[:2] == before
    db.execute("DELETE FROM notes")
    assert one(db, DROP) == 1


def test_a_call_leaves_the_callers_settings(db):
    build(db)
    settings = """SELECT name, setting FROM pg_settings
                  WHERE name ~ '^citus|timeout' AND name !~ 'multi_shard_modify_mode' ORDER BY 1"""
    with db.transaction():
        db.execute("SET LOCAL lock_timeout = '20s'")
        before = db.execute(settings).fetchall()
        assert len(one(db, MOVE)) == 2
        assert db.execute(settings).fetchall() == before


def test_shards_move_with_partitions_under_row_security(cluster, dbname, db):
    build(db, after=f"{ROWS};\n{SECURE};\nALTER TABLE {EVENTS} FORCE ROW LEVEL SECURITY")
    made = one(db, MOVE)
    db.execute('ALTER TABLE notes DROP CONSTRAINT "Noted"')  # Citus checks it as the owner
    with cluster.coordinator.connect(dbname) as admin:
        before = state(admin)
        admin.execute("""
            SELECT citus_move_shard_placement(p.shardid, here.nodeid, there.nodeid, 'block_writes')
            FROM pg_dist_placement p JOIN pg_dist_node here USING (groupid)
                JOIN pg_dist_node there ON there.groupid NOT IN (0, here.groupid)
            WHERE p.shardid = get_shard_id_for_distribution_column('"Shop".tenants', 1)""")
        assert state(admin) == before
    assert count(db, made[0]) == 4


def test_the_manuals_recipe_replaces_a_policy_that_citus_refuses(db):
    run(db, f"{SCHEMA};\n{SECURE}")
    for table in one(db, CREATE):
        db.execute(f"DROP POLICY snowflake_as_parent ON {table}")
        db.execute(one(db, "SELECT _snowflake.parent_policy_sql(%s, %s)", [EVENTS, table]))
    db.execute("SET citus.multi_shard_modify_mode = sequential")
    assert refusal(db, KINDS["schema"]).sqlstate == "0A000"
    with db.transaction():
        for switch in ("DISABLE", "ENABLE"):
            db.execute(f"ALTER TABLE {EVENTS} {switch} ROW LEVEL SECURITY")
            db.execute(CREATE)
    db.execute(KINDS["schema"])
    assert count(db, "pg_policy WHERE polname = 'snowflake_as_parent'") == 2


@pytest.mark.parametrize("held, call, sqlstate", [
    (f"SELECT count(*) FROM {EVENTS}", CREATE, "55P03"),
    ("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1", MOVE, "55006"),
], ids=["lock", "snapshot"])
def test_a_transaction_on_a_worker_is_waited_for_until_lock_timeout(
        cluster, dbname, db, held, call, sqlstate):
    build(db)
    before = state(db)
    db.execute("SET lock_timeout = '500ms'")
    db.execute("SET statement_timeout = '30s'")
    with cluster.workers[1].connect(dbname, "app") as worker, worker.transaction():
        worker.execute(held)
        assert refusal(db, call).sqlstate == sqlstate
    assert (state(db), column(db, LIST)) == (before, ["rest"])
    db.execute("RESET lock_timeout")
    assert len(one(db, MOVE)) == 2


def test_a_row_that_a_worker_is_writing_moves_too(cluster, dbname, db):
    build(db)
    with ThreadPoolExecutor() as pool, cluster.workers[0].connect(dbname, "app") as worker:
        with worker.transaction():
            worker.execute(f"""INSERT INTO {EVENTS} (tenant, "Id")
                               VALUES (1, snowflake_min_id('2025-01-01 01:00Z'))""")
            move = pool.submit(one, db, MOVE)
            waits = "SELECT bool_or(NOT granted) FROM pg_locks"
            wait_until(lambda: cluster.workers[0].value(waits), "the move to wait")
            time.sleep(3)  # longer than an attempt
        assert [count(db, table) for table in move.result()] == [17, 16]


def test_writers_on_every_node_lose_nothing(cluster, dbname, db):
    build(db)
    first = one(db, "SELECT snowflake_min_id('2025-01-01Z')")
    stop = threading.Event()

    def write(number):
        written = 0
        with cluster.nodes[number].connect(dbname, "app") as conn:
            while not stop.is_set():
                written += 1
                key = [random.randint(1, 8), first + 3 * written + number]
                with conn.transaction():
                    conn.execute(f'INSERT INTO {EVENTS} (tenant, "Id") VALUES (%s, %s)', key)
                    conn.execute('INSERT INTO "Shop".notes VALUES (%s, %s)', key)
                assert conn.execute(f'UPDATE {EVENTS} SET kind = 1 WHERE tenant = %s AND "Id" = %s',
                                    key).rowcount == 1
        return written

    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(write, number) for number in range(3)]
        try:
            wait_until(lambda: count(db, EVENTS) > 100, "some writes")
            made = one(db, MOVE)
            assert len(one(db, CREATE.replace("2025", "2024"))) == 2
            assert one(db, DROP.replace("2025-01-02", "2024-02-01")) == 2
        finally:
            stop.set()
        written = sum(writer.result() for writer in writers)
    assert [count(db, table) for table in (*made, "rest")] == [16 + written, 16, 16]
    assert count(db, "notes") == 48 + written
