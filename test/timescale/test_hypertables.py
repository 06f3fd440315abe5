"""Migrating and importing where TimescaleDB stores the rows."""

import psycopg
import pytest
from doc_page import blocks

from harness import one, refusal

ID = 2**60
COMPRESS = """
    ALTER TABLE metric SET (timescaledb.compress, timescaledb.compress_segmentby = 'device_id');
    SELECT compress_chunk(c) FROM show_chunks('metric') c"""


def make_metrics(db, device="serial", reference="int", own="serial"):
    db.execute(f"""
        CREATE TABLE device (id {device} PRIMARY KEY, created_at timestamptz DEFAULT '2024-01-01Z');
        CREATE TABLE metric (id {own}, at timestamptz NOT NULL,
                             device_id {reference} REFERENCES device,
                             PRIMARY KEY (id, at), CHECK (device_id IS NOT NULL));
        SELECT create_hypertable('metric', by_range('at'));
        CREATE INDEX by_device ON metric (device_id, at);
        CREATE VIEW latest AS SELECT device_id, max(at) FROM metric GROUP BY 1;
        INSERT INTO device DEFAULT VALUES;
        INSERT INTO metric (at, device_id)
        SELECT timestamptz '2025-01-01Z' + n * interval '10 days', id
        FROM device, generate_series(0, 2) n""")


def measure(db):
    """A new device with a row in an old chunk. Returns both keys."""
    return db.execute("""WITH d AS (INSERT INTO device DEFAULT VALUES RETURNING id)
                         INSERT INTO metric (at, device_id) SELECT '2025-01-01Z', id FROM d
                         RETURNING device_id, id""").fetchone()


def blockers(db, arguments=""):
    return db.execute(f"""SELECT code, object, sql FROM snowflake_migration_plan_all({arguments})
                          WHERE severity = 'blocker'""").fetchall()


def assert_whole(db, rows):
    db.execute("SET enable_seqscan = off")
    assert one(db, "SELECT count(*) FROM metric JOIN device d ON d.id = device_id") == rows
    assert refusal(db, "DELETE FROM device").sqlstate == "23503"
    again = "INSERT INTO metric OVERRIDING SYSTEM VALUE TABLE metric"
    assert refusal(db, again).sqlstate == "23505"
    assert one(db, "SELECT count(*) FROM latest") > 0


@pytest.mark.parametrize("own", ["serial", "int GENERATED ALWAYS AS IDENTITY"])
def test_both_keys_are_widened_and_go_back(db, own):
    make_metrics(db, own=own)
    assert blockers(db) == []
    db.execute("CALL snowflake_migrate_all()")
    assert min(measure(db)) > ID
    assert one(db, "SELECT count(snowflake_timestamp(id)) FROM metric") == 1
    assert_whole(db, 4)
    db.execute("CALL snowflake_migrate_undo_all(renumber => true)")
    assert measure(db) == (3, 5)
    assert_whole(db, 5)


def test_both_keys_are_renumbered_and_go_back(db):
    random = "uuid DEFAULT gen_random_uuid()"
    make_metrics(db, random, "uuid", random)
    before = db.execute("SELECT * FROM metric ORDER BY at").fetchall()
    db.execute("CALL snowflake_migrate('device')")
    db.execute("CALL snowflake_migrate('metric', key => 'id', time_from => 'at')")
    assert one(db, "SELECT bool_and(snowflake_timestamp(id) = at) FROM metric")
    assert_whole(db, 3)
    db.execute("CALL snowflake_migrate_undo_all()")
    assert db.execute("SELECT * FROM metric ORDER BY at").fetchall() == before


def test_an_older_snapshot_keeps_its_rows(server, db):
    make_metrics(db)
    with server.connect(db.info.dbname, "app", autocommit=False) as reader:
        reader.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        reader.execute("SELECT 1")
        db.execute("CALL snowflake_migrate_all()")
        assert one(reader, "SELECT count(*) FROM metric") == 3


def test_a_key_that_is_wide_already_migrates_while_compressed(db):
    make_metrics(db, "serial", "bigint", "bigserial")
    db.execute(COMPRESS)
    db.execute("CALL snowflake_migrate_all()")
    assert min(measure(db)) > ID
    assert one(db, "SELECT count(snowflake_timestamp(device_id)) FROM metric") == 1
    assert_whole(db, 4)


@pytest.mark.parametrize("own", ["bigserial", "bigint GENERATED ALWAYS AS IDENTITY"])
def test_what_compression_forbids_has_a_remedy(db, own):
    make_metrics(db, own=own)
    db.execute(COMPRESS + "; SELECT add_compression_policy('metric', interval '1 day')")
    found = blockers(db)
    assert {row[0] for row in found} == {"hypertable"}
    assert refusal(db, "CALL snowflake_migrate_all()").sqlstate == "55000"
    for _, _, remedy in found:
        db.execute(remedy)
    db.execute("CALL snowflake_migrate_all()")
    db.execute(COMPRESS)
    assert min(measure(db)) > ID
    assert_whole(db, 4)


def test_a_continuous_aggregate_of_the_column_has_a_remedy(db):
    make_metrics(db)
    db.execute("""CREATE MATERIALIZED VIEW daily WITH (timescaledb.continuous) AS
                  SELECT time_bucket('1 day', at), device_id, count(*) FROM metric GROUP BY 1, 2""")
    db.execute("CALL snowflake_migrate('metric', key => 'id')")
    (code, name, remedy), = blockers(db)
    assert (code, name) == ("hypertable", "continuous aggregate public.daily")
    db.execute(remedy)
    db.execute("CALL snowflake_migrate_all()")


def test_a_hypertable_is_not_migrated_online(db):
    make_metrics(db)
    for call in ("snowflake_migrate_online('{device}')", "snowflake_migrate_start('device')"):
        assert "TimescaleDB" in refusal(db, f"CALL {call}").message_detail


def test_a_table_that_refers_to_a_hypertable(db):
    make_metrics(db)
    db.execute("""CREATE TABLE alarm (metric_id int, at timestamptz,
                                      FOREIGN KEY (metric_id, at) REFERENCES metric);
                  INSERT INTO alarm SELECT id, at FROM metric""")
    db.execute("CALL snowflake_migrate_all()")
    db.execute("INSERT INTO alarm VALUES (%s, '2025-01-01Z')", measure(db)[1:])
    assert refusal(db, "DELETE FROM metric WHERE id = 2").sqlstate == "23503"


def test_the_partitioning_key_is_a_blocker_with_a_remedy(server, db):
    db.execute("""CREATE TABLE log (id bigserial PRIMARY KEY, at timestamptz DEFAULT now());
                  SELECT create_hypertable('log', by_range('id', 100000));
                  INSERT INTO log SELECT FROM generate_series(1, 1000)""")
    assert [row[:2] for row in blockers(db)] == [("hypertable", "public.log.id")]
    assert "copy the rows" in refusal(db, "CALL snowflake_migrate_online('{log}')").message_detail
    server.psql(*blocks("timescaledb.md", "sql", "Migrating"), db.info.dbname, "app")
    assert one(db, "INSERT INTO log DEFAULT VALUES RETURNING id") > ID
    assert one(db, "SELECT count(*) FROM log") == 1001


def test_undo_does_not_send_new_rows_to_the_oldest_chunk(db):
    db.execute("CREATE TABLE log (id bigserial PRIMARY KEY)")
    db.execute("CALL snowflake_migrate('log')")
    db.execute("SELECT create_hypertable('log', by_range('id', 86400000::bigint << 22))")
    assert "partitioned by it" in refusal(db, "CALL snowflake_migrate_undo('log')").message_detail


def test_an_import_sees_compressed_rows(db):
    db.execute("""CREATE TABLE trade (id bigint DEFAULT snowflake_nextval(), at timestamptz);
                  SELECT create_hypertable('trade', by_range('at'));
                  CREATE TABLE days AS
                  SELECT timestamptz '2020-01-01Z' + n * n * interval '1 day' AS at
                  FROM generate_series(0, 20) n ORDER BY n % 3, -n;
                  INSERT INTO trade SELECT snowflake_compose(at, 1, n), at
                  FROM days, generate_series(0, 4095) n;
                  ALTER TABLE trade SET (timescaledb.compress);
                  SELECT compress_chunk(c) FROM show_chunks('trade') c""")
    db.execute("INSERT INTO trade SELECT snowflake_nextval_at(at, 'trade'), at FROM days")
    assert one(db, "SELECT count(DISTINCT id) FROM trade") == 21 * 4097
