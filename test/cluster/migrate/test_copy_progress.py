"""What snowflake_migrations and the notices say of a migration that is under way."""

import json
import re
from datetime import timedelta

import pytest

from copy_helpers import Held, interrupt, migrate_online, paused_after
from harness import one, wait_until

# Large enough that each of its steps is reported.
TABLE = """
    CREATE TABLE t (id serial PRIMARY KEY, at timestamptz);
    INSERT INTO t (at) SELECT '2025-01-01Z'::timestamptz + g * interval '1 s'
    FROM generate_series(1, 20000) g;
    CREATE INDEX ON t (at)"""
SLOWLY = "'{t}', time_from => 'at', pause => '0.55 s'"


def state(conn):
    return conn.execute("SELECT progress, time_left FROM snowflake_migrations").fetchone()


def test_the_map_and_the_indexes_count(owner):
    owner.execute(TABLE)
    notices = migrate_online(owner, "t", time_from="at", pause="0.55 s")
    reports = [(int(percent), int(rows))
               for percent, rows in re.findall(r"copy: (\d+)% \((\d+) of", notices)]
    percents = [percent for percent, _ in reports]
    assert percents == sorted(percents) and percents.count(100) == 1
    assert max(percent for percent, rows in reports if rows == 0) > 15
    assert min(percent for percent, rows in reports if rows == 20000) < 60
    assert notices.index("swapped in") < notices.index("copy: 100%")
    assert state(owner) == (100, None)


def test_time_is_left_only_while_it_runs(server, owner):
    owner.execute(TABLE)
    with paused_after(server, owner, "copy_index", arguments=SLOWLY) as migration:
        progress, time_left = state(owner)
        assert 15 < progress < 60 and time_left > timedelta(0)
        owner.execute("SELECT pg_cancel_backend(pid) FROM pg_locks"
                      " WHERE locktype = 'advisory' AND NOT granted")
        assert migration.exception().sqlstate == "57014"
        wait_until(lambda: state(owner)[1] is None, "the claim to end")
        assert 15 < state(owner)[0] <= progress


def test_a_resumed_migration_goes_on_from_its_share(server, owner):
    owner.execute(TABLE)
    interrupt(server, owner, arguments=SLOWLY)
    notices = migrate_online(owner, "t", pause="0.55 s")
    assert int(re.search(r"copy: (\d+)%", notices)[1]) > 20
    assert set(re.findall(r"\((\d+) of", notices)) == {"20000"}


def test_no_time_is_promised_while_it_depends_on_others(server, owner):
    owner.execute(TABLE)
    with Held(server, owner, "wait"):
        progress, time_left = state(owner)
        assert 50 < progress < 100 and time_left is None


@pytest.mark.parametrize("elapsed, percent, seconds", [
    (0, 50, 1000), (400, 70, 600), (3000, 86, 651)], ids=["begun", "under way", "overdue"])
def test_a_long_step_moves_on_by_the_clock(db, elapsed, percent, seconds):
    forecast = {"total": 1000, "rest": 500, "step": 400, "done": 500, "spent": 1000,
                "at": one(db, "SELECT extract(epoch FROM now())::float8") - elapsed}
    progress, time_left = db.execute("SELECT * FROM _snowflake.read_forecast(%s, true)",
                                     [json.dumps(forecast)]).fetchone()
    assert (float(progress), time_left.total_seconds()) == pytest.approx((percent, seconds), 0.05)
