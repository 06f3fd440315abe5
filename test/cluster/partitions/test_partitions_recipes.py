"""Runs the SQL of docs/partitions.md and docs/time-queries.md as it is printed there."""

import re
from datetime import timedelta

import pytest

from harness import ROOT, one, wait_until

EVENTS = """CREATE TABLE events (id bigint PRIMARY KEY DEFAULT snowflake_nextval(), body text)
            PARTITION BY RANGE (id)"""


def block(page, containing):
    found = re.findall(r"```\w*\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    return next(text for text in found if containing in text)


def require(server, extension):
    if not server.value("SELECT %s IN (SELECT name FROM pg_available_extensions)", [extension]):
        pytest.skip(f"{extension} is not installed for this server")


def count_partitions(conn):
    return one(conn, "SELECT count(*) FROM snowflake_partitions('events')")


def test_the_first_examples(db):
    db.execute(block("partitions.md", "CREATE TABLE events"))
    db.execute("INSERT INTO events DEFAULT VALUES")
    assert count_partitions(db) == 8

    db.execute(block("time-queries.md", "app_layout"))
    assert one(db, "SELECT snowflake_layout_of('notes') = app_layout()")

    db.execute("""DROP TABLE events, notes; CREATE TABLE events (id bigint PRIMARY KEY);
                  SET enable_bitmapscan = off; ALTER TABLE events ADD body text""")
    plan = [line for line, in db.execute(block("time-queries.md", "EXPLAIN"))]
    assert plan == block("time-queries.md", "Index Cond").splitlines()


def test_the_view_and_the_move(db):
    db.execute(f"{EVENTS}; CREATE TABLE rest PARTITION OF events DEFAULT")
    db.execute(block("partitions.md", "dated_events"))
    db.execute("INSERT INTO dated_events (id) VALUES (snowflake_min_id(now() - interval '1 day'))")
    db.execute(block("partitions.md", "move_rows"))
    assert one(db, "SELECT count(*) FROM rest") == 0
    plan = db.execute("""EXPLAIN (COSTS OFF) SELECT * FROM dated_events
                         WHERE created_at = now() - interval '1 day'""").fetchall()
    assert "Subplans Removed: 4" in str(plan)


def test_partitioning_a_table_that_has_rows(db):
    db.execute("""CREATE TABLE orders (id bigint PRIMARY KEY DEFAULT snowflake_nextval());
                  INSERT INTO orders VALUES (1), (2), (DEFAULT)""")
    db.execute(block("partitions.md", "orders_old"))
    db.execute("INSERT INTO orders SELECT snowflake_min_id(now() + interval '3 days')")
    db.execute("SELECT snowflake_drop_partitions('orders', 'infinity')")
    assert one(db, "SELECT count(*) FROM orders") == 3


def test_pg_cron(server, make_server):
    require(server, "pg_cron")
    scheduler = make_server({"shared_preload_libraries": "pg_cron"}, start=False)
    scheduler.configure({"cron.host": scheduler.host})
    with scheduler.start().connect() as conn:
        conn.execute(f"CREATE EXTENSION snowflake; CREATE EXTENSION pg_cron; {EVENTS}")
        conn.execute("""SELECT snowflake_create_partitions(
                            'events', '1 day', '2020-01-01', '2020-01-02')""")
        conn.execute(block("partitions.md", "cron.schedule"))
        conn.execute("UPDATE cron.job SET schedule = '@reboot'")
    with scheduler.restart().connect() as conn:
        outcomes = wait_until(lambda: one(conn, """
            SELECT CASE WHEN count(end_time) = 2 THEN array_agg(status) END
            FROM cron.job_run_details"""))
        assert outcomes == ["succeeded"] * 2
        assert count_partitions(conn) == 8
        assert not one(conn, "SELECT to_regclass('events_p2020_01_01')")


def test_pg_partman(server, db):
    require(server, "pg_partman")
    if not server.value("""SELECT default_version LIKE '4.%' FROM pg_available_extensions
                           WHERE name = 'pg_partman'"""):
        pytest.skip("the recipe is for pg_partman 4")
    db.execute(f"CREATE SCHEMA partman; CREATE EXTENSION pg_partman SCHEMA partman; {EVENTS}")
    db.execute(block("partitions.md", "partman.create_parent"))
    days = "FROM snowflake_partitions('events') WHERE NOT is_default"
    assert db.execute(f"SELECT DISTINCT to_time - from_time, from_time::time::text {days}"
                      ).fetchall() == [(timedelta(days=1), "01:42:54.657")]

    today = one(db, "INSERT INTO events DEFAULT VALUES RETURNING tableoid::regclass::text")
    plan = str(db.execute("EXPLAIN SELECT * FROM events WHERE snowflake_timestamp(id) = now()"
                          ).fetchall())
    assert today in plan and "Subplans Removed: 8" in plan

    for day in range(7, 99, 7):
        db.execute(f"INSERT INTO events SELECT snowflake_min_id(now() + '{day} days')")
        db.execute("SELECT partman.run_maintenance()")
    assert one(db, "SELECT count(*) FROM events_default") == 0
    assert one(db, "SELECT to_regclass(%s)", [today]) is None
    assert one(db, f"SELECT count(*) {days}") == 90 + 1 + 7
