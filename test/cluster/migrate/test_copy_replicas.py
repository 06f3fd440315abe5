"""What subscribers, change feeds and servers without WAL make of the copy method."""

import re

from copy_helpers import assert_clean, migrate_online, paused_after
from harness import one, wait_until
from shadow_helpers import assert_migrated, make_family

ROWS = "SELECT array_agg(t::text ORDER BY id) FROM t"


def test_feeds_get_the_application_s_changes_and_nothing_else(make_server):
    server = make_server({"wal_level": "logical", "wal_retrieve_retry_interval": "100ms"})
    source, target = server.create_database(), server.create_database()
    big = "(SELECT string_agg(md5(i::text), '') FROM generate_series(1, 300) i)"
    with server.connect(source) as conn, server.connect(target) as subscriber:
        for side, key in (conn, "serial"), (subscriber, "bigserial"):
            side.execute(f"CREATE TABLE t (id {key} PRIMARY KEY, body text);"
                         f"INSERT INTO t (body) SELECT {big} FROM generate_series(1, 20)")
        conn.execute("CREATE PUBLICATION feed FOR ALL TABLES")
        conn.execute("SELECT pg_create_logical_replication_slot('text', 'test_decoding'),"
                     " pg_create_logical_replication_slot('feed', 'pgoutput')")
        with paused_after(server, conn, "copy_index", "'{t}', accept => '{publication}'"):
            subscriber.execute(  # with no first copy, whose snapshot could span the swap
                f"CREATE SUBSCRIPTION feed CONNECTION 'host={server.host} port={server.port} "
                f"dbname={source} user=postgres' PUBLICATION feed "
                "WITH (create_slot = false, copy_data = false)")
            conn.execute(f"UPDATE t SET body = 'x' || {big} WHERE id = 1;"
                         "DELETE FROM t WHERE id = 2")
        conn.execute(f"INSERT INTO t (body) VALUES ('y' || {big})")
        wait_until(lambda: one(subscriber, ROWS) == one(conn, ROWS), "the subscriber")
        feed = one(conn, "SELECT string_agg(data, E'\\n')"
                         " FROM pg_logical_slot_get_changes('text', NULL, NULL)")
    changes = [c for c in re.findall(r"^table (\S+: \w+)", feed, re.M) if "state_store" not in c]
    assert changes == ["public.t: UPDATE", "public.t: DELETE", "public.t: INSERT"]
    assert "body[text]:'yc4ca" in feed  # the new TOAST table is decoded


def test_a_crash_after_it_with_minimal_wal(make_server):
    server = make_server({"wal_level": "minimal", "max_wal_senders": 0})
    name = server.create_database()
    with server.connect(name) as conn:
        make_family(conn, "uuid")
        conn.execute("CHECKPOINT")
        migrate_online(conn, "t")
        conn.execute("INSERT INTO c TABLE c")
    server.kill()
    with server.start().connect(name) as conn:
        assert_migrated(conn, children=1000)
        assert_clean(server, conn)
