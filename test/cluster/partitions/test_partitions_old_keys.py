"""Retention, and the times of partitions, where a table has old keys."""

import pytest

from harness import one

READINGS = """
CREATE TABLE reading (id bigserial PRIMARY KEY) PARTITION BY RANGE (id);
CREATE TABLE lowest PARTITION OF reading FOR VALUES FROM (MINVALUE) TO (7000000000000);
CREATE TABLE large PARTITION OF reading FOR VALUES FROM (7000000000000) TO (8000000000000);
CREATE TABLE history PARTITION OF reading
    FOR VALUES FROM (80000000000000000) TO (snowflake_min_id('2020-01-01Z'));
SELECT setval('reading_id_seq', 7000000000000);
INSERT INTO reading VALUES (-1), (DEFAULT);
CREATE TABLE recent PARTITION OF reading
    FOR VALUES FROM (snowflake_min_id('2020-01-01Z')) TO (MAXVALUE);
"""
ACTIVATION = "(_snowflake.old_keys('reading', 'id')).older_than"


@pytest.fixture
def readings(db):
    db.execute(READINGS)
    return db


def drop(conn, before, table="reading", more=""):
    return [name.removeprefix("public.") for name, in conn.execute(
        f"SELECT snowflake_drop_partitions('{table}', {before}, 'default' {more})")]


def test_old_keys_go_when_the_cutoff_reaches_the_activation(readings):
    readings.execute("CALL snowflake_migrate('reading')")
    assert drop(readings, f"{ACTIVATION} - interval '1 microsecond'") == ["history"]
    assert drop(readings, ACTIVATION) == ["lowest", "large"]


def test_before_activation_they_go_only_if_asked_for(readings):
    readings.execute("CALL snowflake_migrate('reading', activate => false)")
    assert drop(readings, "'infinity'") == ["history"]
    assert drop(readings, "now()", more=", include_old_keys => true") == ["lowest", "large"]


def test_a_table_that_is_partitioned_by_a_reference(readings):
    readings.execute("""
        CREATE TABLE note (reading_id bigint REFERENCES reading) PARTITION BY RANGE (reading_id);
        CREATE TABLE notes PARTITION OF note FOR VALUES FROM (7000000000000) TO (8000000000000);
        CREATE TABLE later_notes PARTITION OF note DEFAULT""")
    readings.execute("CALL snowflake_migrate('reading')")
    assert drop(readings, "now() - interval '90 days'", "note") == []
    assert drop(readings, "clock_timestamp()", "note") == ["notes"]


def test_with_no_record_small_keys_stay(db):
    db.execute("""CREATE TABLE t (id bigint) PARTITION BY RANGE (id);
                  CREATE TABLE open PARTITION OF t FOR VALUES FROM (MINVALUE) TO (0);
                  CREATE TABLE used PARTITION OF t FOR VALUES FROM (0) TO (100);
                  CREATE TABLE unused PARTITION OF t FOR VALUES FROM (100) TO (200);
                  INSERT INTO t VALUES (42)""")
    assert drop(db, "now()", "t") == ["unused"]


def test_their_partitions_run_from_any_time_to_the_activation(readings):
    readings.execute("CALL snowflake_migrate('reading')")
    assert one(readings, f"""SELECT array_agg(partition::text) FROM snowflake_partitions('reading')
                             WHERE from_time = '-infinity' AND to_time = {ACTIVATION}""") == [
        "lowest", "large"]
    assert one(readings, "SELECT to_time = '2020-01-01Z' FROM snowflake_partitions('reading') "
                         "WHERE partition = 'history'::regclass")
