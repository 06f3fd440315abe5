"""snowflake_create_partitions(..., move_rows => true), as a table's owner who is no superuser."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import one, refusal, wait_until

MOVE = """SELECT count(*) FROM snowflake_create_partitions(
              '"Events"', '1 day', '2025-01-01Z', '2025-01-04Z', move_rows => true)"""
SCHEMA = """
CREATE TABLE owners (id int PRIMARY KEY);
CREATE TABLE "Events" (
    gone int, "Id" bigint PRIMARY KEY DEFAULT snowflake_nextval(), owner int REFERENCES owners,
    number int GENERATED ALWAYS AS IDENTITY, twice int GENERATED ALWAYS AS (owner * 2) STORED,
    cause bigint REFERENCES "Events" ON DELETE SET NULL, "the %s body" text)
    PARTITION BY RANGE ("Id");
ALTER TABLE "Events" DROP gone;
CREATE TABLE rest PARTITION OF "Events" DEFAULT;
CREATE TABLE notes (event bigint REFERENCES "Events" ON DELETE CASCADE);
CREATE TABLE tags (event bigint REFERENCES "Events" DEFERRABLE INITIALLY DEFERRED)
    PARTITION BY HASH (event);
CREATE TABLE all_tags PARTITION OF tags FOR VALUES WITH (MODULUS 1, REMAINDER 0);
ALTER TABLE notes ADD FOREIGN KEY (event) REFERENCES "Events" ON UPDATE CASCADE;
COMMENT ON CONSTRAINT notes_event_fkey ON notes IS 'it''s kept';
INSERT INTO owners VALUES (1);
INSERT INTO "Events" ("Id", owner, "the %s body")
SELECT snowflake_min_id(t), 1, repeat(t::text, 500)
FROM generate_series(timestamptz '2025-01-02Z', '2025-01-05Z', '12 hours') t;
UPDATE "Events" SET cause = (SELECT min("Id") FROM "Events");
INSERT INTO notes SELECT "Id" FROM "Events";
INSERT INTO tags SELECT "Id" FROM "Events";

CREATE FUNCTION forbid() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''fired''; END';
CREATE TRIGGER inherited BEFORE INSERT OR DELETE ON "Events" FOR EACH ROW EXECUTE FUNCTION forbid();
CREATE TRIGGER own AFTER DELETE ON rest EXECUTE FUNCTION forbid();
CREATE TRIGGER "Off" AFTER DELETE ON rest EXECUTE FUNCTION forbid();
CREATE CONSTRAINT TRIGGER late AFTER DELETE ON rest FOR EACH ROW EXECUTE FUNCTION forbid();
CREATE RULE keep AS ON DELETE TO rest DO INSTEAD NOTHING;
ALTER TABLE rest ENABLE ALWAYS TRIGGER own, DISABLE TRIGGER "Off";
"""
STATE = """
SELECT array(SELECT e::text FROM "Events" e ORDER BY 1), array(SELECT event FROM notes ORDER BY 1),
    array(SELECT (conrelid, conname, pg_get_constraintdef(oid), obj_description(oid))::text
          FROM pg_constraint WHERE contype IN ('f', 'c') AND conparentid = 0 ORDER BY 1),
    array(SELECT (tgname, tgenabled)::text FROM pg_trigger
          WHERE tgrelid = 'rest'::regclass AND tgfoid = 'forbid'::regproc ORDER BY 1),
    array(SELECT ev_enabled FROM pg_rewrite WHERE rulename = 'keep')"""


@pytest.fixture(scope="module")
def shared(server):
    server.psql("CREATE ROLE row_mover")
    with server.connect(server.create_database(owner="row_mover")) as conn:
        conn.execute(f"SET ROLE row_mover; {SCHEMA}")
        yield conn


@pytest.fixture
def events(shared):
    with shared.transaction(force_rollback=True):
        yield shared


def places(conn):
    return dict(conn.execute('SELECT tableoid::regclass::text, count(*) FROM "Events" GROUP BY 1'))


def test_rows_move_and_nothing_else_changes(events):
    before = events.execute(STATE).fetchone()
    assert one(events, MOVE) == 3
    assert places(events) == {'"Events_p2025_01_02"': 2, '"Events_p2025_01_03"': 2, "rest": 3}
    assert events.execute(STATE).fetchone() == before
    assert one(events, MOVE) == 0
    assert refusal(events, 'DELETE FROM "Events_p2025_01_02"').message_primary == "fired"


@pytest.mark.parametrize("obstacle, sqlstate", [
    ('ALTER TABLE notes ADD FOREIGN KEY (event) REFERENCES rest ON DELETE CASCADE', "23503"),
    ('ALTER TABLE notes ADD FOREIGN KEY (event) REFERENCES rest NOT VALID', "55000"),
    ('ALTER TABLE "Events" ADD CHECK (owner > 1) NOT VALID', "23514"),
    ("ALTER TABLE rest ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY", "42501"),
    ("RESET ROLE; CREATE PUBLICATION part FOR TABLE rest; SET ROLE row_mover", "55000")])
def test_a_move_that_cannot_be_safe_changes_nothing(events, obstacle, sqlstate):
    events.execute(obstacle)
    before = events.execute(STATE).fetchone()
    with events.transaction(force_rollback=True):
        assert refusal(events, MOVE).sqlstate == sqlstate
    assert places(events) == {"rest": 7} and events.execute(STATE).fetchone() == before


@pytest.mark.parametrize("oddity", [
    """CREATE FUNCTION rate() RETURNS int IMMUTABLE LANGUAGE sql RETURN 1;
       ALTER TABLE "Events" ADD fee int GENERATED ALWAYS AS (owner * rate()) STORED;
       CREATE OR REPLACE FUNCTION rate() RETURNS int IMMUTABLE LANGUAGE sql RETURN 2""",
    'ALTER TABLE "Events" ADD late int NOT NULL DEFAULT 7',
    "RESET ROLE; CREATE PUBLICATION everything FOR ALL TABLES; SET ROLE row_mover",
    """RESET ROLE; ALTER TABLE notes OWNER TO postgres; GRANT SELECT ON notes TO row_mover;
       SET ROLE row_mover"""], ids=["stale value", "added column", "published", "owners"])
def test_rows_keep_their_values(events, oddity):
    events.execute(oddity)
    before = events.execute(STATE).fetchone()
    assert one(events, MOVE) == 3
    assert places(events)["rest"] == 3 and events.execute(STATE).fetchone() == before


def test_a_trigger_that_an_event_trigger_puts_on_new_tables_loses_no_row(events):
    events.execute("""
        RESET ROLE;
        CREATE FUNCTION skip() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
        CREATE FUNCTION equip() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
            EXECUTE format('CREATE TRIGGER skip BEFORE INSERT ON %s
                            FOR EACH ROW EXECUTE FUNCTION public.skip()', min(object_identity))
            FROM pg_event_trigger_ddl_commands();
        END $$;
        CREATE EVENT TRIGGER equip ON ddl_command_end WHEN TAG IN ('CREATE TABLE')
            EXECUTE FUNCTION equip();
        DROP TABLE notes, tags;
        ALTER TABLE "Events" DROP cause;
        SET ROLE row_mover""")
    assert one(events, MOVE) == 3
    assert places(events) == {'"Events_p2025_01_02"': 2, '"Events_p2025_01_03"': 2, "rest": 3}
    assert one(events, "SELECT array_agg(tgenabled::text) FROM pg_trigger WHERE tgname = 'skip'"
               ) == ["O"] * 3


def test_an_old_snapshot_is_refused(shared):
    with shared.transaction(force_rollback=True):
        shared.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        assert "READ COMMITTED" in refusal(shared, MOVE).message_hint


NESTED = """
CREATE TABLE "Events" (id bigint PRIMARY KEY DEFAULT snowflake_nextval()) PARTITION BY RANGE (id);
CREATE TABLE rest PARTITION OF "Events" DEFAULT PARTITION BY HASH (id);
CREATE TABLE all_rest PARTITION OF rest FOR VALUES WITH (MODULUS 1, REMAINDER 0)"""
INSERT = """INSERT INTO "Events" VALUES (snowflake_min_id('2025-01-02Z'))"""


def test_a_row_written_meanwhile_moves_too(server, db):
    db.execute(NESTED)
    with server.connect(db.info.dbname) as writer, ThreadPoolExecutor() as pool:
        with writer.transaction():
            writer.execute(INSERT)
            moving = pool.submit(one, db, MOVE)
            wait_until(lambda: one(writer, f"SELECT pg_blocking_pids({db.info.backend_pid})"))
        assert moving.result() == 3
    assert places(db) == {'"Events_p2025_01_02"': 1}


def test_subscribers_see_no_move(db):
    db.execute(f'{NESTED}; CREATE PUBLICATION events FOR TABLE "Events"')
    db.execute("SELECT pg_create_logical_replication_slot('moved_rows', 'pgoutput')")
    db.execute(INSERT)
    assert one(db, MOVE) == 3
    messages = one(db, """SELECT string_agg(chr(get_byte(data, 0)), '')
                          FROM pg_logical_slot_get_binary_changes('moved_rows', NULL, NULL,
                              'proto_version', '1', 'publication_names', 'events')""")
    db.execute("SELECT pg_drop_replication_slot('moved_rows')")
    assert (messages.count("I"), messages.count("D")) == (1, 0)
