"""What a migration says of logical replication, and that its advice works on real subscribers."""

import pytest

from harness import one, wait_until
from migration_helpers import call, fails, migrate, plan

TABLE = "CREATE TABLE t (id serial PRIMARY KEY, body text);"
PUBLISH = "CREATE PUBLICATION feed FOR TABLE t;"
ROWS = "SELECT array_agg((id, body)::text ORDER BY id) FROM t"
ACCEPT = ["publication"]


def blockers(conn, **options):
    return [row for row in plan(conn, "t", "blocker", **options) if row.code == "publication"]


def caught_up(publisher, subscriber):
    wait_until(lambda: one(subscriber, ROWS) == one(publisher, ROWS), "the subscriber", 60)


# The schema, the plugin of a slot, whether a widening is blocked, and whether a renumbering is.
CASES = {
    "read": (TABLE + PUBLISH, "pgoutput", True, True),
    "no slot": (TABLE + PUBLISH, None, False, True),
    "not published": (TABLE, "pgoutput", False, False),
    "bigint already": (TABLE.replace("serial", "bigserial") + PUBLISH, "pgoutput", False, True),
    "a reference": (TABLE + """CREATE TABLE c (x int REFERENCES t, k int) PARTITION BY LIST (k);
                               CREATE TABLE c1 PARTITION OF c DEFAULT;
                               CREATE PUBLICATION feed FOR TABLE c""", "pgoutput", True, True),
    "not in the list": (TABLE + "CREATE PUBLICATION feed FOR TABLE t (body)", "pgoutput",
                        False, False),
    "in the list": (TABLE + "CREATE PUBLICATION feed FOR TABLE t (id)", "pgoutput", True, True),
    "decoded": (TABLE, "test_decoding", True, True),
    "unlogged": (TABLE.replace("TABLE", "UNLOGGED TABLE"), "test_decoding", False, False),
}


@pytest.mark.parametrize("case", CASES)
def test_only_what_a_consumer_gets_blocks(db, case):
    schema, plugin, widening, renumbering = CASES[case]
    if "list" in case and db.info.server_version < 150000:
        pytest.skip("lists of columns came with PostgreSQL 15")
    db.execute(schema)
    if plugin:
        db.execute("SELECT pg_create_logical_replication_slot('consumer', %s, true)", [plugin])
    try:
        assert (bool(blockers(db)), bool(blockers(db, renumber=True))) == (widening, renumbering)
    finally:
        db.execute("SELECT pg_drop_replication_slot('consumer') WHERE %s", [bool(plugin)])


def test_an_undo_that_changes_published_values_blocks_too(db):
    db.execute(TABLE + "INSERT INTO t DEFAULT VALUES")
    migrate(db, "t", renumber=True)
    db.execute(PUBLISH)
    with fails("55000", "publication feed", "accept"):
        call(db, "snowflake_migrate_undo", "t")
    call(db, "snowflake_migrate_undo", "t", accept=ACCEPT)
    assert one(db, "SELECT id FROM t") == 1


@pytest.fixture
def pair(make_server):
    """A publisher and a subscriber of table t, and a function that subscribes."""
    server = make_server({"wal_level": "logical", "wal_retrieve_retry_interval": "100ms"})
    with server.connect(server.create_database()) as publisher, \
            server.connect(server.create_database()) as subscriber:
        publisher.execute(TABLE + PUBLISH + "INSERT INTO t (body) VALUES ('first')")
        subscriber.execute(TABLE)

        def subscribe(binary):
            publisher.execute("SELECT pg_create_logical_replication_slot('feed', 'pgoutput')")
            subscriber.execute(f"""
                CREATE SUBSCRIPTION feed CONNECTION 'host={server.host} port={server.port}
                    user=postgres dbname={publisher.info.dbname}'
                PUBLICATION feed WITH (create_slot = false, binary = {binary})""")
            wait_until(lambda: one(subscriber, "SELECT srsubstate = 'r' FROM pg_subscription_rel"),
                       "the first copy", 60)

        yield publisher, subscriber, subscribe


def test_a_binary_subscriber_keeps_up_by_the_advice(pair):
    publisher, subscriber, subscribe = pair
    subscribe(binary=True)
    [here], [there] = blockers(publisher), blockers(subscriber, activate=False)
    assert "SET (binary = false)" in here.detail
    subscriber.execute(there.sql)
    assert blockers(subscriber, activate=False) == []
    subscriber.execute(here.sql)
    publisher.execute("INSERT INTO t (body) VALUES ('meanwhile')")
    migrate(publisher, "t", activate=False, accept=ACCEPT)
    with fails("55000", "subscribers must widen public.t.id first"):
        call(publisher, "snowflake_migrate_activate", "t")
    call(publisher, "snowflake_migrate_activate", "t", accept=ACCEPT)
    publisher.execute("INSERT INTO t (body) VALUES ('after')")
    caught_up(publisher, subscriber)
    subscriber.execute("ALTER SUBSCRIPTION feed SET (binary = true)")
    publisher.execute("INSERT INTO t (body) VALUES ('in binary')")
    caught_up(publisher, subscriber)


def test_a_subscriber_is_copied_afresh_after_a_renumbering(pair):
    publisher, subscriber, subscribe = pair
    subscribe(binary=False)
    with fails("55000", "its publisher would go on sending the old keys"):
        migrate(subscriber, "t", renumber=True)
    with fails("55000", "Drop each subscription"):
        migrate(publisher, "t", renumber=True)
    subscriber.execute("DROP SUBSCRIPTION feed")
    migrate(publisher, "t", renumber=True, accept=ACCEPT)
    subscriber.execute("ALTER TABLE t ALTER id TYPE bigint, ADD id_old bigint; TRUNCATE t")
    subscribe(binary=False)
    publisher.execute("UPDATE t SET body = 'changed'")
    caught_up(publisher, subscriber)


@pytest.mark.slow
def test_a_pglogical_subscriber_keeps_up_by_the_advice(server, make_server):
    if not server.value("SELECT 'pglogical' IN (SELECT name FROM pg_available_extensions)"):
        pytest.skip("pglogical is not installed for this server")
    settings = {"wal_level": "logical", "shared_preload_libraries": "pglogical"}
    if server.value("SELECT current_setting('output_plugin_libraries', true)"):
        settings["output_plugin_libraries"] = "pglogical_output"
    own = make_server(settings)
    with own.connect(own.create_database()) as provider, \
            own.connect(own.create_database()) as subscriber:
        dsn = f"host={own.host} port={own.port} user=postgres dbname="
        for conn in (provider, subscriber):
            conn.execute(TABLE + "CREATE EXTENSION pglogical; SET statement_timeout = '20s'")
            conn.execute("SELECT pglogical.create_node(%s, %s)",
                         [conn.info.dbname, dsn + conn.info.dbname])
        subscriber.execute("SELECT pglogical.create_subscription('feed', %s)",
                           [dsn + provider.info.dbname])
        subscriber.execute("SELECT pglogical.wait_for_subscription_sync_complete('feed')")
        assert blockers(provider, renumber=True) == []
        provider.execute("SELECT pglogical.replication_set_add_table('default', 't')")
        provider.execute("INSERT INTO t (body) VALUES ('first')")

        [blocker] = blockers(provider)
        assert blocker.object == 'replication set "default"'
        provider.execute("CREATE ROLE app; ALTER TABLE t OWNER TO app; SET ROLE app")
        [unreadable] = blockers(provider)
        assert unreadable.detail == blocker.detail
        provider.execute("RESET ROLE")
        provider.execute("SELECT pglogical.wait_slot_confirm_lsn(NULL, NULL)")
        subscriber.execute(blocker.sql)
        migrate(provider, "t", accept=ACCEPT)
        provider.execute("INSERT INTO t (body) VALUES ('after')")
        caught_up(provider, subscriber)
