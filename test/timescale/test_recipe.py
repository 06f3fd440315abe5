"""Runs the recipe of docs/timescaledb.md over a hundred days of readings."""

import pytest
from doc_page import blocks

from harness import one

SETUP, QUERIES = blocks("timescaledb.md", "sql", "A hypertable partitioned by the ID")
AGE = "now() - snowflake_timestamp(id)"


@pytest.fixture
def readings(server, db):
    server.psql(SETUP, db.info.dbname, "app")
    db.execute("""INSERT INTO reading SELECT snowflake_nextval_at(now() - n * interval '6 hours',
                                                                  'reading'), 1, n
                  FROM generate_series(1, 400) n;
                  INSERT INTO reading (device, value) VALUES (1, 0)""")
    jobs = db.execute("""SELECT job_id FROM timescaledb_information.jobs
                         WHERE hypertable_name IS NOT NULL""").fetchall()
    assert len(jobs) == 3
    for job, in jobs:
        db.execute(f"CALL run_job({job})")
    return db


def test_retention_and_compression_go_by_the_ids_time(readings):
    assert one(readings, f"SELECT extract(day FROM max({AGE})) FROM reading") in (89, 90)
    assert one(readings, f"SELECT count(*) FROM reading WHERE {AGE} < '89 days 1 hour'") == 357
    chunks = "SELECT count(*) FROM timescaledb_information.chunks WHERE hypertable_name = 'reading'"
    assert one(readings, chunks + " AND NOT is_compressed") in (7, 8)
    assert one(readings, chunks) in (90, 91)


def test_the_aggregate_has_whole_hours(readings):
    hours = readings.execute(QUERIES.splitlines()[1]).fetchall()
    assert len(hours) == 119
    assert {(hour.minute, hour.second, hour.microsecond) for hour, _, _ in hours} == {(0, 0, 0)}


def test_a_time_filter_reads_few_chunks(readings):
    query = QUERIES.splitlines()[0]
    assert one(readings, query) == 1
    plan = [line for line, in readings.execute("EXPLAIN ANALYZE " + query)]
    assert 1 <= sum(" on _hyper" in line and "Index Scan on" not in line and "never" not in line
                    for line in plan) <= 2, plan
