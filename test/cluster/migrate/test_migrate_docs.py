"""The examples in docs/migrating.md and migration-details.md, run in order on the shop."""

from doc_page import blocks
from harness import one
from migration_helpers import load_shop, owned_database


def test_the_examples_work(server):
    with owned_database(server) as conn:
        load_shop(conn)
        conn.execute("""
            CREATE TABLE ticket (id bigint PRIMARY KEY DEFAULT 0);
            INSERT INTO ticket VALUES (snowflake_min_id('2024-01-01Z', 'pgedge'));
            CREATE TABLE event (id serial PRIMARY KEY, body text) PARTITION BY RANGE (id);
            CREATE TABLE event_all PARTITION OF event DEFAULT;
            INSERT INTO event DEFAULT VALUES""")
        examples = [*blocks("migrating.md", "sql"), *blocks("migration-details.md", "sql")]
        server.psql("".join(examples), conn.info.dbname, conn.info.user)
        done = ("SELECT array_agg(tbl::text ORDER BY updated_at) FROM snowflake_migrations "
                "WHERE phase = 'done'")
        assert one(conn, done) == ["customer", '"Order"', "event", "ticket"]
        assert one(conn, "SELECT pg_typeof(id)::text FROM product") == "uuid"
        insert = "INSERT INTO event DEFAULT VALUES RETURNING tableoid::regclass"
        assert one(conn, insert) == "event_new"
        assert one(conn, "SELECT snowflake_worker(7, 'pgedge time=41 sequence=12 worker=10')") == 7
