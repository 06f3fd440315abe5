"""A cutover to a subscriber of all tables, which gets the extension's tables too."""

import pytest

from harness import one, wait_until

SCHEMA = """CREATE EXTENSION snowflake;
            CREATE TABLE item (id bigint PRIMARY KEY DEFAULT snowflake_nextval(), number serial);
            CREATE TABLE other (id bigint PRIMARY KEY DEFAULT snowflake_nextval());"""
INSERT = "INSERT INTO item DEFAULT VALUES RETURNING id"
SEQUENCES = """SELECT format('SELECT setval(%L, %s);', schemaname || '.' || sequencename,
                             last_value + 1000) FROM pg_sequences WHERE last_value IS NOT NULL"""


def past_ids(server, count, time="'2020-01-01'"):
    """They go into no table, so only the record keeps them from being given again."""
    return set(server.value(f"""SELECT array_agg(snowflake_nextval_at({time}, 'other', worker => 9))
                                FROM generate_series(1, {count})"""))


@pytest.fixture
def publisher(make_server):
    """Its clock is ten minutes ahead."""
    server = make_server({"wal_level": "logical"}, clock=600)
    server.psql(SCHEMA + "CREATE PUBLICATION everything FOR ALL TABLES")
    return server


@pytest.fixture
def subscriber(make_server):
    server = make_server({"snowflake.worker_id": 2, "wal_retrieve_retry_interval": "50ms"})
    server.psql(SCHEMA)
    return server


def wait_for(subscriber, query):
    wait_until(lambda: "ERROR" in subscriber.log() or subscriber.value(query), query)
    assert "ERROR" not in subscriber.log()


def subscribe(subscriber, publisher):
    subscriber.psql(f"""CREATE SUBSCRIPTION everything
        CONNECTION 'host={publisher.host} user=postgres dbname=postgres' PUBLICATION everything""")
    wait_for(subscriber, "SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel")


def cut_over(subscriber, publisher):
    wait_for(subscriber, f"SELECT count(*) FROM item WHERE id = {publisher.value(INSERT)}")
    subscriber.psql("DROP SUBSCRIPTION everything;" + publisher.psql(SEQUENCES))


def test_ids_are_timely_and_past_ids_are_not_given_again(publisher, subscriber):
    publisher.psql(INSERT)
    given = past_ids(publisher, 5000)  # more than a tick, and so of every lane
    subscribe(subscriber, publisher)
    given |= past_ids(publisher, 5000)
    cut_over(subscriber, publisher)
    with subscriber.connect() as conn:
        conn.execute("SET snowflake.max_wait = 0")
        assert one(conn, "SELECT snowflake_timestamp(%s) <= now()", [one(conn, INSERT)])
    assert not past_ids(subscriber, 12000) & given
    assert publisher.value("SELECT count(*) FROM _snowflake.restored_ids") == 0


def test_records_with_the_same_keys_do_not_stop_the_subscription(publisher, subscriber):
    own = past_ids(subscriber, 10, "'2019-01-01'")
    given = past_ids(publisher, 10)
    subscribe(subscriber, publisher)
    given |= past_ids(publisher, 10)
    cut_over(subscriber, publisher)
    assert not (past_ids(subscriber, 10) | past_ids(subscriber, 10, "'2019-01-01'")) & (given | own)


def test_a_reservation_does_not_lapse_with_a_transaction_of_the_subscriber(publisher, subscriber):
    # The subscriber is to abort a transaction of the reservation's number, so that must lie ahead.
    ahead = subscriber.value("SELECT txid_current()") + 200
    with publisher.connect() as conn:
        while one(conn, "SELECT txid_current()") < ahead:
            pass
    given = past_ids(publisher, 4096)
    last = publisher.value("SELECT max(transaction::text::int) FROM _snowflake.reserved_ids")
    with subscriber.connect(autocommit=False) as conn:
        assert one(conn, "SELECT txid_current()") <= last
        while one(conn, "SELECT txid_current()") < last:
            conn.rollback()
        conn.rollback()
    subscribe(subscriber, publisher)
    assert not past_ids(subscriber, 4096) & given


def test_a_published_truncate_leaves_the_subscriber_its_own_spare_mark(publisher, subscriber):
    subscriber.psql("INSERT INTO other DEFAULT VALUES")
    subscribe(subscriber, publisher)
    publisher.psql("TRUNCATE _snowflake.spare_mark")
    cut_over(subscriber, publisher)
    assert subscriber.value("SELECT mark_ms = _snowflake.read_mark() FROM _snowflake.spare_mark")


def test_a_publisher_whose_first_id_follows_the_first_copy(publisher, subscriber):
    subscribe(subscriber, publisher)
    publisher.set_clock(0)
    cut_over(subscriber, publisher)
    same_time = "snowflake_nextval_at(snowflake_timestamp(id), 'other', worker => 1)"
    assert subscriber.value(f"SELECT {same_time} <> id FROM item")
