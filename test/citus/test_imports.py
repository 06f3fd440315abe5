"""IDs for past times are distinct, whichever nodes give them."""

import pytest

from harness import one, refusal

TABLES = """
    CREATE TABLE orders (tenant int, id bigint DEFAULT snowflake_nextval(),
                         PRIMARY KEY (tenant, id));
    CREATE TABLE old_orders (tenant int, placed timestamptz);
    CREATE TABLE staged (tenant int, placed timestamptz);
    SELECT create_distributed_table('orders', 'tenant');
    SELECT create_distributed_table('old_orders', 'tenant');
    INSERT INTO staged SELECT n, timestamptz '2020-01-01Z' + n % 3 * interval '200 days'
    FROM generate_series(1, 3000) n;
    INSERT INTO old_orders TABLE staged"""
IMPORT = "INSERT INTO orders SELECT tenant, snowflake_nextval_at(placed, 'orders') FROM {}"
# As an import on other servers with these numbers leaves them.
FROM_ELSEWHERE = """INSERT INTO orders SELECT -n, snowflake_compose(placed, w, n)
                    FROM (SELECT DISTINCT placed FROM staged) t, generate_series(0, 2) w,
                         generate_series(0, 4095) n"""


def assert_distinct(db, count):
    assert db.execute("""SELECT count(*), count(DISTINCT id) FROM (SELECT id FROM orders OFFSET 0) o
                      """).fetchone() == (count, count)


def test_imports_on_the_shards_and_from_each_node(cluster, dbname, db):
    db.execute(TABLES)
    db.execute(IMPORT.format("staged"))
    for node in [cluster.coordinator, *cluster.workers]:
        node.psql(IMPORT.format("old_orders"), dbname, "app")
    assert_distinct(db, 12000)
    assert one(db, "SELECT count(DISTINCT snowflake_timestamp(id)::date) FROM orders") == 3


@pytest.mark.parametrize("source", ["staged", "old_orders"])
def test_ids_from_elsewhere_are_not_given_again(db, source):
    db.execute(TABLES + ";" + FROM_ELSEWHERE)
    db.execute(IMPORT.format(source))
    assert_distinct(db, 9 * 4096 + 3000)


@pytest.mark.parametrize("before", ["TRUNCATE orders;", ""])
def test_an_import_sees_the_rows_of_its_own_transaction(db, before):
    db.execute(TABLES)
    db.execute(f"{before} {FROM_ELSEWHERE}; {IMPORT.format('staged')}")
    assert_distinct(db, 9 * 4096 + 3000)


def test_only_the_coordinator_imports_under_another_number(db):
    db.execute(TABLES)
    as_nine = IMPORT.replace("'orders'", "'orders', worker => 9")
    assert "Leave the worker argument out" in refusal(db, as_nine.format("old_orders")).message_hint
    assert refusal(db, as_nine.replace("9", "1").format("staged")).sqlstate == "55000"
    db.execute(as_nine.format("staged"))
    assert_distinct(db, 3000)
