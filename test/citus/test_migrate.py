"""Migrating the keys of Citus's tables, with the application's connections open throughout."""

import psycopg
import pytest
from doc_page import blocks

from harness import one, refusal

ID = 2**60
SHOP = """
    CREATE TABLE country (id serial PRIMARY KEY, name text);
    CREATE TABLE "Account" (id bigserial PRIMARY KEY, country_id int REFERENCES country);
    CREATE TABLE orders (account_id bigint, id serial CHECK (id > 0), PRIMARY KEY (account_id, id));
    CREATE TABLE line (account_id bigint, id bigint GENERATED ALWAYS AS IDENTITY, order_id int,
                       country_id int, PRIMARY KEY (account_id, id));
    CREATE INDEX by_order ON line (order_id) WHERE order_id > 0;
    CREATE TABLE office (id serial PRIMARY KEY, country_id int REFERENCES country);
    INSERT INTO country (name) VALUES ('left behind in the shell');
    SELECT create_reference_table('country');
    SELECT create_distributed_table('"Account"', 'id');
    SELECT create_distributed_table('orders', 'account_id');
    SELECT create_distributed_table('line', 'account_id');
    ALTER TABLE orders ADD FOREIGN KEY (account_id) REFERENCES "Account";
    ALTER TABLE line ADD FOREIGN KEY (account_id, order_id) REFERENCES orders ON DELETE CASCADE;
    CREATE VIEW order_list AS SELECT account_id, id FROM orders;
    CREATE POLICY positive ON orders USING (id > 0)"""
SHAPE = """
    SELECT array_agg(concat_ws(' ', attrelid::regclass, attname, atttypid::regtype, attidentity,
                               pg_get_expr(adbin, adrelid),
                               pg_get_serial_sequence(attrelid::regclass::text, attname))
                     ORDER BY attrelid::regclass::text, attnum)
    FROM pg_attribute JOIN pg_dist_partition ON logicalrelid = attrelid
    LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum) WHERE attnum > 0"""


def buy(conn):
    """One new row in each table. Returns their keys."""
    country = one(conn, "INSERT INTO country DEFAULT VALUES RETURNING id")
    account = one(conn, 'INSERT INTO "Account" (country_id) VALUES (%s) RETURNING id', [country])
    order = one(conn, "INSERT INTO orders VALUES (%s) RETURNING id", [account])
    line = one(conn, """INSERT INTO line (account_id, order_id, country_id) VALUES (%s, %s, %s)
                        RETURNING id""", [account, order, country])
    office = one(conn, "INSERT INTO office (country_id) VALUES (%s) RETURNING id", [country])
    assert one(conn, "SELECT id FROM order_list WHERE account_id = %s", [account]) == order
    return [country, account, order, line, office]


def wide_keys(conn):
    """Keys that a worker can give too."""
    account = one(conn, 'INSERT INTO "Account" DEFAULT VALUES RETURNING id')
    return [account, one(conn, "INSERT INTO line (account_id) VALUES (1) RETURNING id")]


def blockers(db, arguments):
    return db.execute(f"""SELECT code, object, sql FROM snowflake_migration_plan_all({arguments})
                          WHERE severity = 'blocker'""").fetchall()


@pytest.fixture
def shop(db):
    for statement in SHOP.split(";"):
        db.execute(statement)
    buy(db)
    return db


@pytest.fixture
def on_workers(cluster, dbname):
    with cluster.workers[0].connect(dbname, "app") as first, \
            cluster.workers[1].connect(dbname, "app") as second:
        yield [first, second]


@pytest.mark.parametrize("role", ["app", "postgres"])
def test_a_whole_schema_is_widened(cluster, dbname, shop, on_workers, role):
    _, old = wide_keys(on_workers[0])
    assert one(on_workers[1], "SELECT count(snowflake_timestamp(id)) FROM line") == 2
    assert blockers(shop, "") == []
    cluster.coordinator.psql("CALL snowflake_migrate_all()", dbname, role)
    cluster.join(cluster.spares[0], dbname)
    with cluster.spares[0].connect(dbname, "app") as added:
        for conn in [shop, *on_workers, added]:
            assert min(buy(conn)) > ID
            assert one(conn, f"SELECT snowflake_timestamp(id) FROM line WHERE id = {old}") is None
            assert one(conn, SHAPE) == one(shop, SHAPE)
    assert refusal(shop, "INSERT INTO line VALUES (1, DEFAULT, 99)").sqlstate == "23503"
    assert refusal(shop, "INSERT INTO orders VALUES (1, -1)").sqlstate == "23514"
    assert one(shop, "SELECT count(*) FROM country") == 6


@pytest.mark.parametrize("role", ["app", "postgres"])
@pytest.mark.parametrize("activate", ["true", "false"])
def test_undo_lets_each_node_carry_on(cluster, dbname, shop, on_workers, role, activate):
    before = [wide_keys(conn) for conn in on_workers]
    shop.execute('DELETE FROM line WHERE id = %s', before[0][1:])
    shapes = [one(conn, SHAPE) for conn in [shop, *on_workers]]
    cluster.coordinator.psql(f"CALL snowflake_migrate_all(activate => {activate})", dbname, role)
    cluster.coordinator.psql("CALL snowflake_migrate_undo_all()", dbname, role)
    assert [one(conn, SHAPE) for conn in [shop, *on_workers]] == shapes
    assert buy(shop) == [3, 2, 2, 2, 2]
    assert [wide_keys(conn) for conn in on_workers] == [[a + 1, b + 1] for a, b in before]
    refusal(on_workers[0], "INSERT INTO orders VALUES (1)")  # as Citus has it for an int
    shop.execute("ALTER TABLE orders ADD note text")
    cluster.join(cluster.spares[0], dbname)
    with cluster.spares[0].connect(dbname, "app") as added:
        assert wide_keys(added) == [3 * 2**48 + 1] * 2
    shop.execute("CALL snowflake_migrate_all()")
    assert min(buy(on_workers[0])) > ID


def test_widening_and_activating_apart(shop, on_workers):
    shop.execute("CALL snowflake_migrate_all(activate => false)")
    assert max(buy(shop)) < 10
    keys = buy(on_workers[1])
    assert all(2 * 2**48 < key < ID for key in keys)
    assert one(shop, "SELECT count(snowflake_timestamp(id)) FROM orders") == 0
    shop.execute("CALL snowflake_migrate_all()")
    assert min(buy(on_workers[0])) > ID
    assert one(on_workers[1], "SELECT count(snowflake_timestamp(id)) FROM orders") == 1


def test_a_call_that_rolls_back_changes_no_node(shop, on_workers):
    shapes = [one(conn, SHAPE) for conn in [shop, *on_workers]]
    with shop.transaction(force_rollback=True):
        shop.execute("CALL snowflake_migrate_all()")
    assert [one(conn, SHAPE) for conn in [shop, *on_workers]] == shapes
    assert max(buy(shop)) < 10


def test_a_failure_on_a_worker_undoes_it_all(cluster, dbname, shop):
    cluster.workers[1].psql("""SET citus.enable_ddl_propagation = off;
                               CREATE VIEW stray AS SELECT nextval('line_id_seq')""", dbname)
    assert "another node" in refusal(shop, "CALL snowflake_migrate_all()").message_primary
    assert max(buy(shop)) < 10


def test_undo_with_new_rows(shop):
    shop.execute("CALL snowflake_migrate_all()")
    buy(shop)
    assert "new_rows" in refusal(shop, "CALL snowflake_migrate_undo_all()").message_detail
    assert "undistribute" in refusal(
        shop, "CALL snowflake_migrate_undo_all(renumber => true)").message_detail
    shop.execute("CALL snowflake_migrate_undo_all(renumber => false)")
    assert buy(shop) == [3, 2, 2, 2, 2]


def test_schema_sharded_tables(cluster, dbname, db, on_workers):
    db.execute("""CREATE SCHEMA acme; SELECT citus_schema_distribute('acme')""")
    db.execute("CREATE TABLE acme.team (id serial PRIMARY KEY)")
    db.execute("""CREATE TABLE acme.member (id bigint GENERATED BY DEFAULT AS IDENTITY PRIMARY KEY,
                                            team_id int REFERENCES acme.team)""")
    join = """WITH t AS (INSERT INTO acme.team DEFAULT VALUES RETURNING id)
              INSERT INTO acme.member (team_id) SELECT id FROM t RETURNING least(id, team_id)"""
    assert one(db, join) == 1
    db.execute("CALL snowflake_migrate_all(schemas => '{acme}')")
    db.execute("CALL snowflake_migrate_undo_all()")
    assert one(db, join) == 2
    db.execute("CALL snowflake_migrate_all(schemas => '{acme}')")
    assert min(one(conn, join) for conn in [db, *on_workers]) > ID


@pytest.mark.parametrize("activate", ["true", "false"])
def test_an_int_identity(db, on_workers, activate):
    db.execute("""CREATE TABLE item (tenant int,
                                     id int GENERATED ALWAYS AS IDENTITY (INCREMENT 10));
                  SELECT create_distributed_table('item', 'tenant')""")
    add = "INSERT INTO item VALUES (1) RETURNING id"
    shapes = [one(conn, SHAPE) for conn in [db, *on_workers]]
    assert one(db, add) == 1
    db.execute(f"CALL snowflake_migrate('item', key => 'id', activate => {activate})")
    assert one(on_workers[0], add) > 2**48
    db.execute("DELETE FROM item")
    db.execute("CALL snowflake_migrate_undo('item')")
    assert [one(conn, SHAPE) for conn in [db, *on_workers]] == shapes
    assert one(db, add) == 11
    refusal(on_workers[0], add)


def test_a_sequence_is_not_left_to_columns_of_two_types(db):
    db.execute("""CREATE TABLE a (t int, id serial);
                  CREATE TABLE b (t int, id int DEFAULT nextval('a_id_seq'));
                  SELECT create_distributed_table('a', 't'), create_distributed_table('b', 't')""")
    (_, name, _), = blockers(db, "'{a}', key => 'id', activate => false")
    assert name == "sequence public.a_id_seq"
    db.execute("CALL snowflake_migrate_all('{a,b}', key => 'id', activate => false)")
    db.execute("ALTER TABLE b ADD note text")


def test_undo_off_the_cluster_does_not_forget_the_workers_keys(db, on_workers):
    db.execute("CREATE TABLE o (t int, id bigserial); SELECT create_distributed_table('o', 't')")
    add = "INSERT INTO o VALUES (1) RETURNING id"
    first = one(on_workers[0], add)
    db.execute("SELECT undistribute_table('o')")
    db.execute("CALL snowflake_migrate('o', key => 'id')")
    assert "worker_keys" in refusal(db, "CALL snowflake_migrate_undo('o')").message_detail
    with db.transaction(force_rollback=True):
        db.execute("CALL snowflake_migrate_undo('o', accept => '{worker_keys}')")
        assert one(db, add) == 1
    db.execute("SELECT create_distributed_table('o', 't')")
    db.execute("CALL snowflake_migrate_undo('o')")
    assert [one(db, add), one(on_workers[0], add)] == [1, first + 1]


def test_a_partitioned_table(db, on_workers):
    db.execute("""CREATE TABLE hit (tenant int, id serial, day int, PRIMARY KEY (tenant, id, day))
                      PARTITION BY LIST (day);
                  CREATE INDEX ON hit (id);
                  CREATE TABLE hit_1 PARTITION OF hit FOR VALUES IN (1);
                  SELECT create_distributed_table('hit', 'tenant')""")
    db.execute("INSERT INTO hit (tenant, day) VALUES (1, 1)")
    db.execute("CALL snowflake_migrate('hit', key => 'id')")
    for conn in (db, on_workers[0]):
        for table in ("hit", "hit_1"):
            assert one(conn, f"INSERT INTO {table} (tenant, day) VALUES (1, 1) RETURNING id") > ID
    db.execute("ALTER TABLE hit DETACH PARTITION hit_1")
    db.execute("DROP INDEX hit_1_id_idx")  # on the shards too, by their names


@pytest.mark.parametrize("key, options", [
    ("serial", ""), ("serial", ", renumber => true"),
    ("uuid DEFAULT gen_random_uuid()", ", renumber => true"),
    ("int GENERATED BY DEFAULT AS IDENTITY", ", renumber => true")])
def test_the_recipe_for_what_citus_forbids(db, on_workers, key, options):
    kind = key.split()[0].replace("serial", "int")
    db.execute(f"""CREATE TABLE tenant (id {key} PRIMARY KEY);
                   CREATE TABLE visit (tenant_id {kind} REFERENCES tenant);
                   INSERT INTO tenant DEFAULT VALUES; INSERT INTO visit SELECT id FROM tenant""")
    recipe, = blocks("sharding.md", "sql", "What Citus cannot change")
    distribute = "".join(recipe.splitlines()[2:])
    db.execute(distribute)
    found = blockers(db, "'{tenant}'" + options)
    assert [row[:2] for row in found] == [("distributed", "public.tenant.id"),
                                          ("distributed", "public.visit.tenant_id")]
    assert refusal(db, f"CALL snowflake_migrate('tenant'{options})").sqlstate == "55000"
    assert (found[0][2].replace("public.", "") in recipe) == ("IDENTITY" not in key)
    db.execute(found[0][2])
    db.execute(f"CALL snowflake_migrate('tenant'{options})")
    db.execute(distribute)
    assert one(db, "SELECT count(*) FROM visit JOIN tenant ON id = tenant_id") == 1
    assert one(on_workers[0], "INSERT INTO tenant DEFAULT VALUES RETURNING id") > ID
    dated = one(on_workers[0], "SELECT count(snowflake_timestamp(tenant_id)) FROM visit")
    assert dated == (1 if options else 0)


@pytest.mark.parametrize("distribute", [
    "SELECT create_distributed_table('shop.tenant', 'id'), "
    "create_distributed_table('shop.visit', 'tenant_id')",
    "SELECT citus_schema_distribute('shop')"])
def test_the_recipe_keeps_other_identities(db, distribute):
    db.execute("""CREATE SCHEMA shop;
                  CREATE TABLE shop.tenant (id serial PRIMARY KEY);
                  CREATE TABLE shop.visit (tenant_id int REFERENCES shop.tenant,
                                           "N" bigint GENERATED ALWAYS AS IDENTITY (INCREMENT 5));
                  INSERT INTO shop.tenant DEFAULT VALUES""")
    db.execute(f"SET citus.multi_shard_modify_mode = sequential; {distribute}")
    visit = 'INSERT INTO shop.visit SELECT min(id) FROM shop.tenant RETURNING "N"'
    remedy = blockers(db, "'{shop.tenant}', renumber => true")[0][2]
    assert one(db, 'INSERT INTO shop.visit VALUES (1) RETURNING "N"') == 1
    db.execute(remedy)
    db.execute("CALL snowflake_migrate('shop.tenant', renumber => true)")
    assert one(db, visit) == 6
    db.execute(distribute)
    assert one(db, "SELECT count(*) FROM shop.visit JOIN shop.tenant ON id = tenant_id") == 2


def test_a_table_that_was_distributed_is_widened_and_undone(db, on_workers):
    db.execute("""CREATE TABLE tenant (id serial PRIMARY KEY);
                  SELECT create_distributed_table('tenant', 'id')""")
    db.execute("SELECT undistribute_table('tenant')")
    db.execute("CALL snowflake_migrate('tenant', renumber => true)")
    db.execute("CALL snowflake_migrate_undo('tenant')")
    db.execute("CALL snowflake_migrate('tenant', activate => false)")
    db.execute("SELECT create_distributed_table('tenant', 'id')")
    add = "INSERT INTO tenant DEFAULT VALUES RETURNING id"
    assert len({one(conn, add) for conn in [db, *on_workers]}) == 3


def test_a_reference_in_a_distributed_table_stops_a_renumbering(db):
    db.execute("""CREATE TABLE person (id uuid PRIMARY KEY DEFAULT gen_random_uuid());
                  CREATE TABLE audit (tenant int, actor uuid);
                  SELECT create_distributed_table('audit', 'tenant');
                  INSERT INTO person DEFAULT VALUES; INSERT INTO audit SELECT 1, id FROM person""")
    (code, column, _), = blockers(db, "'{person}'")
    assert (code, column) == ("distributed", "public.audit.actor")


def test_blocked_keys_do_not_stop_the_others(shop):
    shop.execute("""CREATE TABLE visit (id uuid PRIMARY KEY DEFAULT gen_random_uuid());
                    CREATE TABLE code (id text PRIMARY KEY DEFAULT gen_random_uuid());
                    SELECT create_distributed_table('visit', 'id');
                    SELECT create_distributed_table('code', 'id');
                    CREATE TABLE job (id uuid PRIMARY KEY DEFAULT gen_random_uuid())""")
    shop.execute("INSERT INTO visit DEFAULT VALUES; INSERT INTO code DEFAULT VALUES")
    assert one(shop, "SELECT bool_and(family_bytes > 0) FROM snowflake_survey()")
    shop.execute("CALL snowflake_migrate_all(renumber => true, skip_blocked => true)")
    assert one(shop, "INSERT INTO job DEFAULT VALUES RETURNING id") > ID


def test_online_only_where_no_shard_is_rewritten(shop, on_workers):
    for method in ("copy", "shadow"):
        found = blockers(shop, f"'{{orders}}', method => '{method}'")
        assert {row[0] for row in found} == {"cannot_copy"}
    assert "Citus" in refusal(shop, "CALL snowflake_migrate_online('{orders}')").message_detail
    assert "Citus" in refusal(shop, "CALL snowflake_migrate_start('orders')").message_detail
    shop.execute("""CREATE TABLE plain (id serial PRIMARY KEY); INSERT INTO plain DEFAULT VALUES;
                    CREATE VIEW plain_list AS TABLE plain""")
    files = "SELECT array_agg(result ORDER BY shardid) FROM run_command_on_shards('line', " \
            "'SELECT pg_relation_filenode(%L)')"
    before = one(shop, files)
    shop.execute("""CALL snowflake_migrate_online('{"\\"Account\\"",line,plain}')""")
    assert one(shop, files) == before
    assert min(wide_keys(on_workers[0])) > ID
    assert one(shop, "INSERT INTO plain_list DEFAULT VALUES RETURNING id") > ID


def test_a_lock_on_a_worker_is_waited_for_only_so_long(shop, on_workers):
    with on_workers[0].transaction():
        on_workers[0].execute("SELECT count(*) FROM orders")
        with pytest.raises(psycopg.errors.LockNotAvailable):
            shop.execute("CALL snowflake_migrate_all(lock_timeout => '100ms', retries => 1)")
    with on_workers[0].transaction():
        on_workers[0].execute("SELECT nextval('line_id_seq')")
        refusal(shop, "CALL snowflake_migrate_all(lock_timeout => '100ms')")
    shop.execute("CALL snowflake_migrate_all('{orders}')")


def test_a_worker_says_where_to_migrate(shop, on_workers):
    assert "coordinator" in refusal(on_workers[0], "CALL snowflake_migrate_all()").message_detail


def test_a_node_that_cannot_generate_blocks(cluster, dbname, shop):
    cluster.workers[0].psql(f"""SET citus.enable_ddl_propagation = off;
                                ALTER DATABASE {dbname} SET snowflake.worker_id = 5000""", dbname)
    assert [row[0] for row in blockers(shop, "'{orders}'")] == ["generator"]


def test_forced_row_security_is_lifted_for_the_call(shop):
    shop.execute("ALTER TABLE orders ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY")
    (code, _, remedy), = blockers(shop, "'{orders}'")
    assert code == "distributed"
    with shop.transaction():
        for statement in remedy.split(";"):
            shop.execute(statement)
        shop.execute("CALL snowflake_migrate_all('{orders}')")
        shop.execute("ALTER TABLE orders FORCE ROW LEVEL SECURITY")
    assert buy(shop)[2] > ID


def test_an_owners_function_does_not_run_as_a_superuser(cluster, dbname, shop):
    shop.execute("""CREATE FUNCTION fine(bigint) RETURNS boolean LANGUAGE sql IMMUTABLE RETURN true;
                    CREATE DOMAIN checked AS bigint CHECK (fine(VALUE))""")
    shop.execute("ALTER TABLE orders ADD CHECK (id::checked > 0)")
    with cluster.coordinator.connect(dbname) as admin:
        (code, _, remedy), = blockers(admin, "'{orders}'")
        admin.execute(remedy)
        admin.execute("CALL snowflake_migrate_all('{orders}')")
    assert (code, buy(shop)[2] > ID) == ("distributed", True)
