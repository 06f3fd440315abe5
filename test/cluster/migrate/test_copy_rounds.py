"""Rounds write under other transactions' IDs, so a rollback leaves their work on the copy."""

import random

import pytest

from harness import one, refusal
from snapshot_helpers import take_snapshot

TABLE = """
CREATE EXTENSION amcheck;
CREATE FUNCTION noise(int) RETURNS text LANGUAGE sql
    RETURN (SELECT string_agg(md5(random()::text), '') FROM generate_series(1, $1));
CREATE TABLE t (n serial PRIMARY KEY, body text) WITH (autovacuum_enabled = off);
INSERT INTO t (body) SELECT noise(g % 90) FROM generate_series(1, 150) g;
SELECT _snowflake.copy_note_shape('t'::regclass, 't'), _snowflake.copy_create('t'),
       _snowflake.copy_watch('t', 0)"""
ROUND = "SELECT _snowflake.copy_round('t', 'SELECT ctid, n, body FROM t', {}, true, 'public')"
ROWS = "SELECT array_agg((n, md5(body))::text ORDER BY n) FROM "


@pytest.fixture
def copy(db):
    db.execute(TABLE)
    name = "_snowflake.copy_%d" % one(db, "SELECT 't'::regclass::oid")
    db.execute(f"REINDEX TABLE {name}")
    return name


def assert_sound(db, copy):
    assert one(db, ROWS + copy) == one(db, ROWS + "t")
    assert one(db, "SELECT count(*) FROM verify_heapam(%s, check_toast => true)", [copy]) == 0
    db.execute("SELECT bt_index_parent_check(indexrelid, true) FROM pg_index"
               " WHERE indrelid = %s::regclass", [copy])
    toast = one(db, "SELECT reltoastrelid::regclass::text FROM pg_class WHERE oid = %s::regclass",
                [copy])
    assert (one(db, f"SELECT count(DISTINCT chunk_id) FROM {toast}")
            == one(db, "SELECT count(*) FROM t WHERE pg_column_size(body) > 2000"))


@pytest.mark.parametrize("seed", range(4))
def test_any_mix_of_writes_rollbacks_and_vacuums(server, db, copy, seed):
    choose = random.Random(seed)
    statements = [
        "INSERT INTO t (body) SELECT noise(g * 9) FROM generate_series(1, 12) g",
        "UPDATE t SET body = noise(n % 90) WHERE n % 11 = {}",
        "DELETE FROM t WHERE n % 11 = {}", "DELETE FROM t WHERE n > (SELECT max(n) - 30 FROM t)",
        ROUND, f"BEGIN; {ROUND}; ROLLBACK", f"BEGIN; DELETE FROM t WHERE n % 2 = 0; {ROUND}; ABORT",
        "VACUUM t", f"VACUUM {copy}", f"VACUUM FREEZE {copy}"]
    with server.connect(db.info.dbname) as reader:
        for step in range(150):
            if step == 110:
                seen = one(take_snapshot(reader), ROWS + "t")
            statement = choose.choice(statements)
            if step < 110 or statement != "VACUUM t":  # it would wait to cut the table back
                db.execute(statement.format(*[choose.randrange(6)] * 2))
        db.execute(ROUND.format(9999))
        assert one(reader, ROWS + copy) == seen
    assert_sound(db, copy)
    db.execute(f"VACUUM FREEZE {copy}")
    assert_sound(db, copy)


def test_a_round_under_an_older_snapshot_is_refused(server, db, copy):
    with server.connect(db.info.dbname) as other:
        take_snapshot(other)
        db.execute(ROUND.format(9999))
        assert refusal(other, ROUND.format(9999)).sqlstate == "40001"
    assert_sound(db, copy)


def test_rows_older_than_the_copy_may_hold_are_frozen(db):
    db.execute("SET vacuum_freeze_min_age = 0")
    db.execute(TABLE.replace("SELECT _snowflake.copy_note", "COMMIT; SELECT _snowflake.copy_note"))
    copy = "_snowflake.copy_%d" % one(db, "SELECT 't'::regclass::oid")
    db.execute(ROUND.format(9999))
    db.execute(f"REINDEX TABLE {copy}")
    assert_sound(db, copy)
