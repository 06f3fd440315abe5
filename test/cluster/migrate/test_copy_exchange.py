"""The copy method's native parts, called directly: what the exchange refuses."""

import pytest

from harness import one, refusal

TABLE = """
CREATE EXTENSION amcheck;
CREATE TABLE t (id int PRIMARY KEY, gone int, body text);
CREATE INDEX ON t (length(body)) WHERE id > 5;
ALTER TABLE t DROP gone;
INSERT INTO t SELECT i, (SELECT string_agg(md5((i * j)::text), '') FROM generate_series(1, i) j)
    FROM generate_series(1, 300) i;
DO $$ BEGIN
    BEGIN
        PERFORM _snowflake.copy_empty('t');
        ALTER TABLE t ALTER id TYPE bigint;
        PERFORM _snowflake.copy_note_shape('t'::regclass, 't');
        RAISE 'undo';
    EXCEPTION WHEN raise_exception THEN NULL;
    END;
    PERFORM _snowflake.copy_create('t');
    PERFORM _snowflake.copy_watch('t', 0);
END $$;
"""
ROUND = """SELECT _snowflake.copy_round(
    't', 'SELECT ctid, id::bigint, NULL::_snowflake.dropped_column, body FROM t',
    99, true, 'public');"""
EMPTY = "SELECT _snowflake.copy_empty('t'); ALTER TABLE t ALTER id TYPE bigint;"
EXCHANGE = "SELECT _snowflake.copy_exchange('t'::regclass, 't');"
ROWS = "SELECT md5(string_agg(t::text, '' ORDER BY id)) FROM t"


@pytest.fixture(scope="module")
def copied(server):
    """A connection to a table whose copy is current. Tests roll their work back."""
    with server.connect(server.create_database()) as conn:
        conn.execute(TABLE)
        conn.execute(ROUND)
        conn.execute("REINDEX TABLE _snowflake.copy_%d" % one(conn, "SELECT 't'::regclass::oid"))
        conn.execute("UPDATE t SET body = 'x' || body WHERE id % 7 = 0")
        conn.execute("DELETE FROM t WHERE id % 11 = 0")
        conn.execute(ROUND)
        yield conn


def test_the_exchange_keeps_rows_toast_and_indexes(copied):
    before = one(copied, ROWS)
    with copied.transaction(force_rollback=True):
        copied.execute(EMPTY)
        assert one(copied, "SELECT count(*) FROM t") == 0
        copied.execute(EXCHANGE)
        assert one(copied, ROWS) == before
        assert one(copied, "SELECT count(*) FROM verify_heapam('t', check_toast => true)") == 0
        copied.execute("SELECT bt_index_parent_check(indexrelid, true) FROM pg_index"
                       " WHERE indrelid = 't'::regclass")
        assert one(copied, "SELECT reltoastrelid::regclass::text = 'pg_toast.pg_toast_' || oid"
                           " FROM pg_class WHERE oid = 't'::regclass")
    assert one(copied, ROWS) == before


@pytest.mark.parametrize("steps, reason", [
    ("", "not emptied"),
    ("DELETE FROM t WHERE id = 1;" + EMPTY, "up to date"),
    ("TRUNCATE t;" + EMPTY, "up to date"),
    ("ALTER TABLE t DISABLE TRIGGER ALL; ALTER TABLE t ENABLE TRIGGER ALL;" + EMPTY, "up to date"),
    ("SELECT _snowflake.copy_empty('t');", "Column 1 differs"),
    (EMPTY + "ALTER TABLE t ADD more int;", "numbers of columns"),
    (EMPTY + "ALTER TABLE t ALTER body SET NOT NULL;", "Column 3 differs"),
    (EMPTY + "ALTER TABLE t ALTER body SET STORAGE PLAIN;", "Column 3 differs"),
    (EMPTY + "ALTER TABLE t SET UNLOGGED;", "persistence"),
    (EMPTY + "INSERT INTO t VALUES (0);", "Rows were written"),
    (EMPTY + "CREATE INDEX ON t (id DESC);", "no built index"),
    (EMPTY + "CREATE UNIQUE INDEX ON t (id);", "no built index"),
    (EMPTY + "DROP INDEX t_length_idx; CREATE INDEX ON t (length(body)) WHERE id > 6;",
     "no built index"),
])
def test_the_exchange_refuses_what_does_not_match(copied, steps, reason):
    before = one(copied, ROWS)
    assert reason in refusal(copied, steps + EXCHANGE).message_detail
    assert one(copied, ROWS) == before


@pytest.mark.parametrize("steps", [
    EMPTY, f"BEGIN; {EMPTY} SAVEPOINT s; {EXCHANGE} ROLLBACK TO s; COMMIT"])
def test_an_emptied_table_cannot_be_committed(copied, steps):
    before = one(copied, ROWS)
    assert refusal(copied, steps).sqlstate == "2D000"
    assert one(copied, ROWS) == before


def test_vacuum_cannot_hide_later_entries_from_a_round(copied):
    copied.execute("UPDATE t SET id = id; UPDATE t SET id = id")
    copied.execute(ROUND)
    copied.execute("VACUUM (TRUNCATE) _snowflake.log_%d" % one(copied, "SELECT 't'::regclass::oid"))
    changed = copied.execute("UPDATE t SET id = id").rowcount
    assert one(copied, ROUND) == changed


@pytest.fixture
def half_copied(db):
    """Copies two of a table's five pages. Gives a function that copies the rest, and compares."""
    def copy(pages):
        db.execute("SELECT _snowflake.copy_round('t', 'SELECT ctid, n FROM t', %s, true, 'public')",
                   [pages])

    def finish():
        copy(9999)
        table = one(db, "SELECT 't'::regclass::oid")
        rows = "SELECT ARRAY[count(*), sum(hashint4(n))] FROM "
        assert one(db, rows + "t") == one(db, f"{rows} _snowflake.copy_{table}")

    db.execute("""
        CREATE TABLE t WITH (autovacuum_enabled = off) AS SELECT generate_series(1, 1000) AS n;
        SELECT _snowflake.copy_note_shape('t'::regclass, 't'), _snowflake.copy_create('t'),
               _snowflake.copy_watch('t', 0)""")
    copy(2)
    return finish


def test_a_piece_of_the_log_with_nothing_to_copy(db, half_copied):
    """The second of three has only addresses that the first had, and pages yet to be copied."""
    for page, rows in (1, 70000), (1, 70000), (0, 1000):
        db.execute("DELETE FROM t WHERE (ctid::text::point)[0] = %s", [page])
        db.execute("VACUUM t")
        db.execute("INSERT INTO t SELECT generate_series(1, %s::int)", [rows])
    half_copied()


def test_vacuum_cuts_the_table_back_past_the_pages_that_were_copied(db, half_copied):
    db.execute("DELETE FROM t WHERE n > 9")
    db.execute("VACUUM t")
    half_copied()
    db.execute("INSERT INTO t SELECT generate_series(2000, 3000)")
    half_copied()


def test_sql_cannot_change_a_work_table(copied):
    copy = "_snowflake.copy_%d" % one(copied, "SELECT 't'::regclass::oid")
    for statement in (f"DELETE FROM {copy}", f"REFRESH MATERIALIZED VIEW {copy}",
                      f"SELECT _snowflake.copy_versions('t', '{copy}')",
                      f"REFRESH MATERIALIZED VIEW CONCURRENTLY {copy}"):
        assert refusal(copied, statement).sqlstate == "42809"


@pytest.mark.parametrize("call", [ROUND, "SELECT _snowflake.copy_empty('t')", EXCHANGE,
                                  "SELECT _snowflake.copy_create('t')"])
def test_only_the_owner_may(copied, call):
    as_stranger = "CREATE ROLE copy_stranger; SET LOCAL ROLE copy_stranger;"
    assert refusal(copied, as_stranger + call).sqlstate == "42501"
