"""Runs what docs/sharding.md says of Citus, and an ORM's life cycle there."""

import sqlalchemy
from doc_page import blocks
from sqlalchemy import BigInteger, Column, ForeignKey, Integer, orm

from harness import Server, one
from harness.citus import Cluster


def test_the_first_example():
    settings, = blocks("sharding.md", "ini", "Citus")
    lines = (line.partition("#")[0].split("=") for line in settings.splitlines())
    with Cluster({"snowflake.worker_id": None,
                  **{name.strip(): value.strip(" '") for name, value in lines}}) as cluster:
        script, = blocks("sharding.md", "sql", "Citus")
        assert cluster.coordinator.psql(script, cluster.create_database(False)).split() == ["10"]


def test_a_table_from_a_server_without_citus(cluster, dbname, db):
    with Server() as single:
        single.psql("""CREATE EXTENSION snowflake;
            CREATE TABLE tenant (id serial PRIMARY KEY, made timestamptz DEFAULT '2020-01-01Z');
            CREATE TABLE post (tenant_id int, id serial PRIMARY KEY);
            INSERT INTO tenant DEFAULT VALUES; INSERT INTO post VALUES (1);
            CALL snowflake_migrate('post'); CALL snowflake_migrate('tenant', time_from => 'made',
                                                                   also => '{post.tenant_id}')""")
        cluster.coordinator.psql(single.run("pg_dump").stdout, dbname)
    recipe, = blocks("sharding.md", "sql", "Distributing a migrated table")
    cluster.coordinator.psql(recipe + """SELECT create_distributed_table('tenant', 'id');
                                         SELECT create_distributed_table('post', 'id')""", dbname)
    for node in cluster.workers:  # the first has the number of that server
        with node.connect(dbname) as conn:
            assert one(conn, "SELECT snowflake_timestamp(id) FROM post") is None
            conn.execute("INSERT INTO tenant SELECT snowflake_nextval_at('2020-01-01Z', 'tenant')")


def test_an_orm_works_on_through_a_migration_and_its_undo(cluster, dbname, db):
    base = orm.declarative_base()

    class Plan(base):
        __tablename__ = "plan"
        id = Column(Integer, primary_key=True)

    class Account(base):
        __tablename__ = "account"
        id = Column(BigInteger, primary_key=True)
        plan_id = Column(ForeignKey("plan.id"))
        plan = orm.relationship(Plan)

    engines = [sqlalchemy.create_engine(f"postgresql://app@/{dbname}?host={node.host}")
               for node in (cluster.coordinator, cluster.workers[0])]
    base.metadata.create_all(engines[0])
    db.execute("SELECT create_reference_table('plan')")
    db.execute("SELECT create_distributed_table('account', 'id')")

    def life_cycle(engine):
        with orm.Session(engine) as session:
            session.add(account := Account(plan=Plan()))
            session.commit()
            keys = account.id, session.get(Account, account.id).plan.id
            session.delete(account)
            session.commit()
            session.query(Plan).delete()
            session.commit()
        return keys

    assert life_cycle(engines[0]) == (1, 1)
    db.execute("CALL snowflake_migrate_all()")
    assert all(min(life_cycle(engine)) > 2**60 for engine in engines)
    db.execute("CALL snowflake_migrate_undo_all()")
    assert life_cycle(engines[0]) == (2, 2)
    base.metadata.drop_all(engines[0])
    for engine in engines:
        engine.dispose()
