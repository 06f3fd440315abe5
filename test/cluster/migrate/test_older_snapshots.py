"""A snapshot from before a migration sees the rows that it should, or fails with 40001."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from copy_helpers import Held, assert_clean
from harness import one, wait_until
from migration_helpers import column_type, fails, migrate, superuser, undo
from shadow_helpers import another
from snapshot_helpers import CONTENTS, Snapshots, change, make_family, take_snapshot


def assert_sound_after_vacuum(server, conn):
    rows = one(conn, CONTENTS)
    assert_clean(server, conn)
    conn.execute("VACUUM FREEZE t, c")
    assert_clean(server, conn)
    assert one(conn, CONTENTS) == rows
    with superuser(server, conn) as admin:  # a removed row's TOAST values went with it
        toast = one(admin, "SELECT reltoastrelid::regclass::text FROM pg_class WHERE relname = 't'")
        assert (one(admin, f"SELECT count(DISTINCT chunk_id) FROM {toast}")
                == one(admin, "SELECT count(body) FROM t"))


@pytest.mark.parametrize("key", ["serial", "uuid"])
def test_one_call(server, owner, key):
    make_family(owner, key)
    with Snapshots(owner, lambda: another(server, owner)) as snapshots:
        snapshots.take_between_changes()
        migrate(owner, "t")
        snapshots.check()
    assert column_type(owner, "c", "t_id") == "bigint"
    assert_sound_after_vacuum(server, owner)


@pytest.mark.parametrize("key", ["serial", "uuid"])
def test_online(server, owner, key):
    make_family(owner, key)
    with Snapshots(owner, lambda: another(server, owner)) as snapshots:
        with Held(server, owner):
            snapshots.take_between_changes()
        snapshots.check()
    assert column_type(owner, "c", "t_id") == "bigint"
    assert_sound_after_vacuum(server, owner)


def test_undo_gives_deleted_rows_their_old_keys_too(server, owner):
    make_family(owner, "uuid")
    keys = "SELECT array_agg(id ORDER BY name) FROM t"
    before = one(owner, keys)
    migrate(owner, "t")
    with Snapshots(owner, lambda: another(server, owner)) as snapshots:
        snapshots.take_between_changes()
        undo(owner, "t")
        snapshots.check()
        assert one(snapshots.readers[0][0], keys) == before
    assert_sound_after_vacuum(server, owner)


def test_the_migration_s_own_transaction_is_unseen_as_a_whole(server, owner):
    make_family(owner, "uuid")
    with another(server, owner) as reader:
        before = one(owner, CONTENTS)
        with owner.transaction():
            owner.execute("UPDATE t SET body = noise() WHERE name < 30")
            with owner.transaction():
                owner.execute("DELETE FROM t WHERE name % 10 = 0")
            with owner.transaction(force_rollback=True):
                owner.execute("DELETE FROM t")
            after = one(owner, CONTENTS)
            migrate(owner, "t")
            assert one(owner, CONTENTS) == after
            take_snapshot(reader)
        assert one(reader, CONTENTS) == before != after
    assert_sound_after_vacuum(server, owner)


def test_children_and_a_materialized_view(server, owner):
    owner.execute("""
        CREATE TABLE t (id serial PRIMARY KEY, n int);
        CREATE TABLE kid (gone int, more text, LIKE t);
        ALTER TABLE kid DROP gone, INHERIT t;
        INSERT INTO t (n) VALUES (1), (2); INSERT INTO kid VALUES ('three', 3, 3), ('four', 4, 4);
        ALTER TABLE t ADD late int DEFAULT 9;
        CREATE MATERIALIZED VIEW m AS TABLE t; CREATE UNIQUE INDEX ON m (id)""")
    rows = """SELECT array(SELECT t::text FROM t ORDER BY id) || array(SELECT more FROM kid)
                     || array(SELECT m::text FROM m ORDER BY id)"""
    before = one(owner, rows)
    with another(server, owner) as reader:
        take_snapshot(reader)
        owner.execute("DELETE FROM t WHERE n % 2 = 0; REFRESH MATERIALIZED VIEW CONCURRENTLY m")
        after = one(owner, rows)
        migrate(owner, "t")
        assert (one(reader, rows), one(owner, rows)) == (before, after)


@pytest.mark.parametrize("write, sqlstate", [
    ("UPDATE t SET body = 'x' WHERE name = 7", "40001"),
    ("DELETE FROM t WHERE name = 9", "40001"),
    ("INSERT INTO c SELECT id, 0 FROM t WHERE name = 9", "40001"),
    ("INSERT INTO t (name) VALUES (121)", "23505")])
def test_an_older_writer_overwrites_nothing(server, owner, write, sqlstate):
    make_family(owner, "serial")
    with another(server, owner) as writer:
        take_snapshot(writer)
        change(owner, 0)
        migrate(owner, "t")
        assert writer.execute("UPDATE t SET body = 'x' WHERE name = 1").rowcount == 1
        with fails(sqlstate):
            writer.execute(write)


def test_a_read_committed_lock_does_not_pass_over_a_row_that_has_changed(server, owner):
    make_family(owner, "serial")
    with another(server, owner) as writer, ThreadPoolExecutor() as pool:
        writer.execute("PREPARE write(text) AS SELECT $1 FROM t WHERE name = 7 FOR UPDATE")
        owner.execute("SELECT pg_advisory_lock(1)")
        writing = pool.submit(writer.execute, "EXECUTE write(pg_advisory_lock(1)::text)")
        wait_until(lambda: one(owner, f"SELECT pg_blocking_pids({writer.info.backend_pid})"))
        change(owner, 0)
        migrate(owner, "t")
        owner.execute("SELECT pg_advisory_unlock(1)")
        with fails("40001"):
            writing.result()


def test_write_skew_is_still_caught(server, owner):
    owner.execute("CREATE TABLE t (id serial PRIMARY KEY, is_on bool);"
                  "INSERT INTO t (is_on) VALUES (true), (true)")
    leave = "UPDATE t SET is_on = false WHERE id = %s AND (SELECT count(*) FROM t WHERE is_on) > 1"
    with another(server, owner) as first, another(server, owner) as second:
        take_snapshot(second, "SERIALIZABLE")
        take_snapshot(first, "SERIALIZABLE").execute(leave, [1])
        first.execute("COMMIT")
        migrate(owner, "t")
        with fails("40001"):
            second.execute(leave, [2])
            second.execute("COMMIT")


def test_a_queued_statement_reads_through_a_stable_function(server, owner):
    make_family(owner, "serial")
    owner.execute("CREATE FUNCTION size() RETURNS bigint STABLE LANGUAGE plpgsql"
                  " AS 'BEGIN RETURN (SELECT count(*) FROM t); END'")
    with another(server, owner) as reader, ThreadPoolExecutor() as pool:
        with owner.transaction():
            migrate(owner, "t")
            size = pool.submit(one, reader, "SELECT size()")
            wait_until(lambda: one(owner, f"SELECT pg_blocking_pids({reader.info.backend_pid})"))
        assert size.result() == 120


def test_a_table_that_event_triggers_write_to(server, owner):
    owner.execute("CREATE TABLE t (id serial PRIMARY KEY, tag text); CREATE INDEX ON t (tag);"
                  "INSERT INTO t (tag) VALUES ('first')")
    with superuser(server, owner) as admin:
        admin.execute("""
            CREATE FUNCTION audit() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
                INSERT INTO public.t SELECT -currval, tg_event FROM nextval('public.own') currval;
            END $$;
            CREATE SEQUENCE own; GRANT ALL ON own TO PUBLIC;
            CREATE EVENT TRIGGER ends ON ddl_command_end EXECUTE FUNCTION audit();
            CREATE EVENT TRIGGER starts ON ddl_command_start EXECUTE FUNCTION audit()""")
    migrate(owner, "t")
    assert one(owner, "SELECT count(*) = currval('own') + 1 FROM t")
    assert_clean(server, owner)


def test_a_rewrite_lets_no_foreign_key_go_unchecked(owner):
    make_family(owner, "serial")
    with fails("2BP01"):
        owner.execute("SELECT _snowflake.execute('ALTER TABLE c ALTER t_id TYPE int USING -t_id',"
                      " current_user::regrole, false, 'public')")


@pytest.fixture
def outgrown(server, owner):
    """A widened table with one row whose ID does not fit an integer, and another connection."""
    make_family(owner, "serial")
    migrate(owner, "t")
    owner.execute("INSERT INTO t (name) VALUES (0)")
    with another(server, owner) as reader:
        yield reader


def test_a_deleted_row_that_cannot_be_converted_must_be_out_of_sight(owner, outgrown):
    take_snapshot(outgrown)
    owner.execute("DELETE FROM t WHERE name = 0")
    with fails("40001", "cannot be converted", "integer out of range"):
        undo(owner, "t")
    outgrown.execute("COMMIT")
    undo(owner, "t")
    assert column_type(owner, "t", "id") == "integer"


def test_an_undo_that_renumbers_gives_that_row_an_old_key_last(owner, outgrown):
    owner.execute("INSERT INTO t (name) VALUES (-1)")
    take_snapshot(outgrown)
    owner.execute("DELETE FROM t WHERE name = 0")
    undo(owner, "t", renumber=True)
    assert dict(outgrown.execute("SELECT name, id FROM t WHERE name < 1")) == {-1: 121, 0: 122}


def test_one_that_the_migration_s_transaction_deleted_counts_until_it_commits(owner, outgrown):
    script = "BEGIN; DELETE FROM t WHERE name = 0; CALL snowflake_migrate_undo('t')"
    owner.execute(script)
    take_snapshot(outgrown)
    with fails("40001", "Commit that change first"):
        owner.execute("COMMIT")
    assert one(outgrown, "SELECT count(*) FROM t") == 121
    outgrown.execute("COMMIT")
    assert one(owner, "SELECT count(*) FROM pg_policy") == 0
    owner.execute(script + "; COMMIT")
    assert column_type(owner, "t", "id") == "integer"


def test_online_waits_again_for_whoever_sees_a_row_that_cannot_be_converted(server, owner):
    owner.execute("CREATE TABLE t (id text PRIMARY KEY); INSERT INTO t VALUES ('1')")
    with another(server, owner) as reader, Held(server, owner) as migration:
        owner.execute("INSERT INTO t VALUES ('word')")
        take_snapshot(reader)
        owner.execute("DELETE FROM t WHERE id = 'word'")
        migration.release()
        for number in range(2, 6):  # rounds go on, and no swap comes
            owner.execute("INSERT INTO t VALUES (%s)", [str(number)])
            wait_until(lambda: one(owner, "SELECT (_snowflake.copy_status('t', 1)).backlog") == 0)
        assert one(reader, "SELECT array_agg(id ORDER BY id) FROM t") == ["1", "word"]
        reader.execute("COMMIT")
    assert one(owner, "SELECT array_agg(id ORDER BY id) FROM t") == [1, 2, 3, 4, 5]


@pytest.fixture
def pair(make_server):
    """Makes a primary that has the family, and its standby."""
    def make(feedback, **settings):
        primary = make_server({"autovacuum": "off", **settings})
        with primary.connect() as conn:
            conn.execute("CREATE EXTENSION snowflake")
            make_family(conn, "uuid")
        standby = make_server({"hot_standby_feedback": feedback, "max_standby_streaming_delay": 0,
                               "wal_receiver_status_interval": 1}, copy_of=primary, standby=True)
        return primary, standby

    return make


def test_a_standby_with_feedback(pair):
    primary, standby = pair("on", wal_consistency_checking="all")
    with primary.connect() as conn:
        wait_until(lambda: one(conn, "SELECT max(backend_xmin::text) FROM pg_stat_replication"))
        with Snapshots(conn, standby.connect, lambda: standby.catch_up(primary)) as snapshots:
            snapshots.take_between_changes()
            migrate(conn, "t")
            snapshots.check()


def test_a_standby_without_it_cancels_only_those_that_would_miss_a_row(pair):
    primary, standby = pair("off")
    with primary.connect() as conn, standby.connect() as late:
        early = take_snapshot(standby.connect())
        conn.execute("DELETE FROM c WHERE amount = 1")
        standby.catch_up(primary)
        take_snapshot(late)
        rows = one(conn, CONTENTS)
        conn.execute("INSERT INTO c SELECT id, 0 FROM t")
        migrate(conn, "t")
        standby.catch_up(primary)
        assert one(late, CONTENTS) == rows
        wait_until(lambda: "conflict with recovery" in standby.log())
        with pytest.raises(psycopg.OperationalError):
            early.execute(CONTENTS)
