"""The order of updates that CHANGELOG.md gives for a publication of all tables."""

import pytest

from harness import install_current, released_bindir, wait_until

SCHEMA = "CREATE EXTENSION snowflake; CREATE TABLE item (id bigint PRIMARY KEY);"


@pytest.mark.slow
def test_a_subscriber_waits_for_its_own_update_and_loses_nothing(make_server):
    released = released_bindir("0.1.0")
    publisher = make_server({"wal_level": "logical"}, bindir=released)
    subscriber = make_server({"wal_retrieve_retry_interval": "100ms"}, bindir=released)
    publisher.psql(SCHEMA + "CREATE PUBLICATION everything FOR ALL TABLES")
    subscriber.psql(SCHEMA + f"""CREATE SUBSCRIPTION everything
        CONNECTION 'host={publisher.host} user=postgres dbname=postgres' PUBLICATION everything""")
    copied = "SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel"
    wait_until(lambda: subscriber.value(copied), "the first copy")
    publisher.psql("SELECT _snowflake_lease_exchange('default', '1', '', 'held')")

    install_current(publisher).psql("ALTER EXTENSION snowflake UPDATE; INSERT INTO item VALUES (1)")
    wait_until(lambda: '"_snowflake' in subscriber.log(), "the subscriber to miss the new tables")
    install_current(subscriber).psql("ALTER EXTENSION snowflake UPDATE")
    wait_until(lambda: subscriber.value("SELECT count(*) FROM item") == 1, "the row")
