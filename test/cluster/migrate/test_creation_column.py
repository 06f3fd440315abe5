"""A renumbering with no time_from is dated by its table's creation column."""

from datetime import datetime, timedelta, timezone

import pytest

from copy_helpers import Held
from harness import one
from migration_helpers import call, column_type, fails, findings, migrate, migrate_all, plan_all
from shadow_helpers import run_phases

THEN = datetime(2021, 3, 4, 5, 6, 7, tzinfo=timezone.utc)
EPOCH = datetime(2010, 11, 4, 1, 42, 54, 657000, timezone.utc)
V7 = "017f22e2-79b0-7cc3-98c4-dc0c0c07398f"  # RFC 9562's example
V7_TIME = datetime(2022, 2, 22, 19, 22, 22, tzinfo=timezone.utc)


def make(conn, columns, *rows):
    conn.execute("CREATE TABLE t (n serial, id uuid PRIMARY KEY DEFAULT gen_random_uuid(),"
                 f"{columns})")
    for row in rows:
        conn.execute(f"INSERT INTO t VALUES (DEFAULT, {row})")


def times(conn):
    return one(conn, "SELECT array_agg(snowflake_timestamp(id) ORDER BY n) FROM t")


def is_recent(time):
    return abs(time - datetime.now(timezone.utc)) < timedelta(hours=1)


def test_names(conn):
    yes = ["created_at", "createdAt", "Created At", "created-on", "created", "inserted_at",
           "date_created", "DateCreated", "creation_time", "create_date", "CreatedDateUtc",
           "created_ts", "creation_timestamp", "date_joined", "date_added", "gmt_create", "ctime",
           "date_of_creation", "order_created_at", "whenCreated"]
    no = ["updated_at", "deleted_at", "date", "at", "timestamp", "account_created_at",
          "recreated_at", "created_until", "birth_date", "last_inserted_at", "order_date", "order"]
    assert one(conn, "SELECT array_agg(n) FROM unnest(%s::text[]) n "
                     "WHERE _snowflake.is_creation_name('orders', n)", [yes + no]) == yes


@pytest.mark.parametrize("method", ["one-call", "copy", "shadow"])
def test_every_method_uses_it_and_no_value_blocks(owner, method):
    owner.execute("CREATE DOMAIN moment AS timestamptz")
    make(owner, '"createdAt" moment, created_by int, updated_at timestamptz',
         f"DEFAULT, '{THEN}'", "DEFAULT, '1999-01-01Z'", f"'{V7}', NULL", "DEFAULT, NULL",
         "DEFAULT, 'infinity'")
    rows = plan_all(owner, ["t"], method=method)
    assert any('renumbered by "createdAt"' in row.detail for row in rows)
    (warning,) = [row for row in rows if row.code == "bad_time"]
    assert warning.severity == "warning" and "4 rows" in warning.detail
    if method == "shadow":
        run_phases(owner, "t")
    else:
        name = "snowflake_migrate_online" if method == "copy" else "snowflake_migrate_all"
        assert 'times from public.t."createdAt"' in call(owner, name, ["t"])
    assert times(owner)[:3] == [THEN, EPOCH, V7_TIME] and all(map(is_recent, times(owner)[3:]))


def test_naming_it_still_blocks_on_a_bad_value(conn):
    make(conn, "created_at timestamptz", "DEFAULT, NULL")
    with fails("55000", "clamp"):
        migrate(conn, "t", time_from="created_at")


@pytest.mark.parametrize("default, options, zone, hours", [
    ("NULL", {}, "UTC", 0), ("now()", {}, "Asia/Tokyo", 9), ("LOCALTIMESTAMP", {}, "Asia/Tokyo", 9),
    ("(now() AT TIME ZONE 'utc')", {}, "UTC", 0), ("'2000-01-01'", {}, "UTC", 0),
    ("now()", {"time_zone": "Etc/GMT-2"}, None, 2)])
def test_the_zone_of_a_timestamp(conn, default, options, zone, hours):
    conn.execute("SET LOCAL TimeZone = 'Asia/Tokyo'")
    make(conn, f"inserted_at timestamp DEFAULT {default}", "DEFAULT, '2021-03-04 05:06:07'")
    notices = migrate(conn, "t", **options)
    assert f"is read as {zone}" in notices if zone else "is read as" not in notices
    assert times(conn) == [THEN - timedelta(hours=hours)]


@pytest.mark.parametrize("column_type, value, expected", [
    ("date", "2022-02-22", V7_TIME), ("timestamp", "2022-02-23 04:22:22", V7_TIME),
    ("timestamp", THEN, THEN), ("timestamptz", "2022-02-22Z", V7_TIME.replace(hour=0, minute=0,
                                                                              second=0))])
def test_a_keys_own_time_only_refines_a_vague_column(conn, column_type, value, expected):
    make(conn, f"created {column_type}", f"'{V7}', '{value}'")
    migrate(conn, "t")
    assert times(conn) == [expected]


def test_of_several_none_is_used(conn):
    make(conn, "created_at timestamptz, inserted_at timestamptz", f"DEFAULT, '{THEN}', '{THEN}'")
    assert "created_at and inserted_at" in findings(conn, "t", "warning")
    migrate(conn, "t")
    assert is_recent(times(conn)[0])


def test_it_changes_no_choice_of_keys(conn):
    make(conn, "created_at timestamptz", f"DEFAULT, '{THEN}'")
    conn.execute(f"""CREATE TABLE u (id serial PRIMARY KEY, created_at timestamp, made timestamptz);
                     INSERT INTO u VALUES (DEFAULT, '{THEN}', '{THEN}')""")
    with conn.transaction(force_rollback=True):
        assert "created_at" not in migrate_all(conn)
        assert (one(conn, "SELECT id FROM u"), column_type(conn, "t", "id")) == (1, "uuid")
    migrate_all(conn, renumber=True, time_from="made")
    assert times(conn) == [THEN] == [one(conn, "SELECT snowflake_timestamp(id) FROM u")]


def test_rows_written_during_a_copy_are_dated_too(server, owner):
    make(owner, "created_at timestamp", f"DEFAULT, '{THEN}'")
    with Held(server, owner, "catch up"):
        owner.execute(f"""INSERT INTO t (id, created_at) VALUES (DEFAULT, '{THEN}'), ('{V7}', NULL),
                          (DEFAULT, '1999-01-01'), (DEFAULT, NULL), (DEFAULT, '2999-01-01')""")
    assert times(owner)[:4] == [THEN, THEN, V7_TIME, EPOCH]
    assert all(map(is_recent, times(owner)[4:]))


@pytest.mark.parametrize("had_column", [True, False])
def test_a_shadow_migration_keeps_the_choice_that_it_started_with(owner, had_column):
    make(owner, "created_at timestamp" if had_column else "made timestamp", f"DEFAULT, '{THEN}'")
    call(owner, "snowflake_migrate_start", "t")
    owner.execute(f"""INSERT INTO t VALUES (DEFAULT, DEFAULT, '{THEN}'), (DEFAULT, DEFAULT, NULL);
                      ALTER TABLE t ADD inserted_at timestamptz DEFAULT '2015-01-01Z'""")
    run_phases(owner, "t")
    *dated, undated = times(owner)
    assert is_recent(undated)
    assert dated == [THEN, THEN] if had_column else all(map(is_recent, dated))
