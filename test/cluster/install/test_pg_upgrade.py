"""pg_upgrade from the server in OLD_BINDIR (scripts/test-all sets it), or else from this one."""

import os

import pytest

from harness import BINDIR, RELEASES, one, refusal, released_bindir

SCHEMA = """
CREATE EXTENSION snowflake;
CREATE TABLE item (id bigint PRIMARY KEY DEFAULT snowflake_nextval('epoch=2024-01-01'));
INSERT INTO item SELECT FROM generate_series(1, 1000);
CREATE TABLE layouts AS SELECT 'sonyflake'::snowflake_layout AS layout;
SELECT _snowflake_lease_exchange('default', '7', '', 'held');
CREATE TABLE widened (id serial PRIMARY KEY);
"""
WIDEN = "CALL snowflake_migrate('widened', activate => false);"
UPDATE = "ALTER EXTENSION snowflake UPDATE;"
KEPT = """SELECT value FROM _snowflake_lease_exchange('default', '7', 'held', 'renewed')
          WHERE key = '7' UNION ALL SELECT tbl::text FROM snowflake_migrations"""


def test_upgrade_with_the_clock_set_back(make_server):
    old = make_server(bindir=os.environ.get("OLD_BINDIR", BINDIR))
    old.psql(SCHEMA + WIDEN)
    for number, release in enumerate(RELEASES):
        schema = SCHEMA.replace("snowflake;", f"snowflake VERSION '{release}';")
        for name, script in [("released", schema), ("updated", schema + UPDATE + WIDEN)]:
            old.psql(script, old.create_database(f"{name}_{number}", extension=False))
    highest = old.value("SELECT snowflake_nextval('epoch=2024-01-01')")
    old.stop()
    new = make_server(clock=-600, start=False)
    new.upgrade_from(old)

    with new.start().connect() as conn:
        insert = "INSERT INTO item DEFAULT VALUES RETURNING id"
        assert refusal(conn, insert).sqlstate == "55S01"
        new.set_clock(0)
        assert one(conn, insert) == one(conn, "SELECT lastval()") > highest
        assert one(conn, "SELECT count(*) FROM item") == 1001
        assert one(conn, "SELECT layout::text FROM layouts") == "sonyflake"
        conn.execute("CALL snowflake_migrate_activate('widened')")
        assert one(conn, "INSERT INTO widened DEFAULT VALUES RETURNING id") > 2 ** 32
    assert "COPY _snowflake.dumped_marks" in new.run("pg_dump").stdout

    assert new.psql(KEPT) == "renewed\nwidened\n"
    for number in range(len(RELEASES)):
        assert new.psql(KEPT, f"updated_{number}") == "renewed\nwidened\n"
        assert new.psql(UPDATE + KEPT, f"released_{number}") == "renewed\n"


@pytest.mark.slow
@pytest.mark.parametrize("release", RELEASES)
def test_upgrade_from_a_real_release_and_then_update(make_server, release):
    old = make_server(bindir=released_bindir(release))
    old.psql(SCHEMA + WIDEN)
    old.stop()
    new = make_server(start=False)
    new.upgrade_from(old)
    assert new.start().psql(UPDATE + KEPT) == "renewed\nwidened\n"
