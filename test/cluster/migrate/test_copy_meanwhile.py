"""What happens while the copy method runs: changes of schema and storage, snapshots, aborts."""

import pytest

from copy_helpers import (Held, assert_clean, interrupt, let_rounds_pass, migrate_online,
                          paused_after)
from harness import one, wait_until
from migration_helpers import (call, column_type, dump_and_restore, fails, findings, new_role,
                               schema_dump, superuser)
from shadow_helpers import another, assert_migrated, make_family, phase_of


def test_the_application_sees_no_change_before_the_swap_and_keeps_its_positions(server, owner):
    make_family(owner)
    owner.execute("""
        CREATE TABLE history (id bigint, n bigint);
        CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN INSERT INTO history SELECT NEW.*; RETURN NULL; END';
        CREATE TRIGGER keep AFTER INSERT ON t FOR EACH ROW EXECUTE FUNCTION keep()""")
    before = schema_dump(server, owner.info.dbname)
    with Held(server, owner):
        dump = schema_dump(server, owner.info.dbname)
        assert set(before.splitlines()) <= set(dump.splitlines())
        assert "snowflake_copy" not in dump and "MATERIALIZED" not in dump
        owner.execute("SELECT * FROM t", prepare=True)
        owner.execute("INSERT INTO t VALUES (900, 901)")
    owner.execute("BEGIN; SET CONSTRAINTS ALL DEFERRED; INSERT INTO c VALUES (902, 903);"
                  "INSERT INTO t VALUES (902, 903); COMMIT")
    with owner.cursor().copy("COPY t FROM STDIN") as copy:
        copy.write_row((904, 905))
    assert owner.execute("TABLE history").fetchall() == [(900, 901), (902, 903), (904, 905)]
    assert_migrated(owner, children=501)


def test_schema_changes_are_kept(server, owner):
    make_family(owner, "uuid")
    owner.execute("CREATE VIEW v AS SELECT id FROM t WHERE n < 10")
    with Held(server, owner) as migration:
        owner.execute("""
            CREATE OR REPLACE VIEW v AS SELECT id FROM t WHERE n < 21;
            COMMENT ON CONSTRAINT t_pkey ON t IS 'meanwhile';
            ALTER TABLE c ADD extra int DEFAULT 7; CREATE INDEX by_extra ON c (extra);
            CREATE TABLE late (t_id uuid REFERENCES t); INSERT INTO late SELECT id FROM t""")
    assert "schema has changed" in migration.notices
    assert owner.execute("""
        SELECT (SELECT count(*) FROM v), (SELECT sum(extra) FROM c), 'by_extra'::regclass::text,
               (SELECT count(*) FROM late JOIN t ON id = t_id),
               obj_description(oid, 'pg_constraint')
        FROM pg_constraint WHERE conname = 't_pkey'""").fetchone() == (20, 3500, "by_extra", 500,
                                                                       "meanwhile")
    assert_migrated(owner)
    assert_clean(server, owner)


@pytest.mark.parametrize("change", [
    "COMMENT ON VIEW v IS 'x'", "GRANT SELECT ON v TO PUBLIC", "ALTER VIEW v RENAME id TO k",
    "ALTER TABLE other RENAME TO another", "ALTER INDEX t_pkey SET (fillfactor = 50)",
    "ALTER TABLE c ALTER CONSTRAINT c_t_id_fkey INITIALLY DEFERRED", "CREATE VIEW w AS TABLE v",
    "ALTER TABLE t CLUSTER ON t_pkey", "ALTER TABLE t ALTER id SET DEFAULT 5",
    "ALTER SEQUENCE numbers INCREMENT 2", "ALTER TABLE t SET (toast.autovacuum_enabled = off)",
    "CREATE POLICY p ON c USING (t_id > 0)", "COMMENT ON INDEX t_pkey IS 'x'"])
def test_the_stamp_notices(stamped, change):
    conn, stamp = stamped
    before = stamp()
    with conn.transaction(force_rollback=True):
        conn.execute("TRUNCATE t, c; ANALYZE t")
        assert stamp() == before
        conn.execute(change)
        assert stamp() != before


@pytest.fixture(scope="module")
def stamped(server):
    with server.connect(server.create_database()) as conn:
        make_family(conn, rows=1)
        conn.execute("ALTER TABLE t ADD body text; CREATE TABLE other ();"
                     "CREATE VIEW v AS SELECT id FROM t, other")
        objects = one(conn, "SELECT _snowflake.stamped_objects(_snowflake.discover("
                            "_snowflake.job_of(_snowflake.request_of('copy', '{t}'))))::text")
        yield conn, lambda: one(conn, "SELECT _snowflake.catalog_stamp(%s)", [objects])


@pytest.mark.parametrize("key, statements", [
    ("uuid", ["INSERT INTO t (n) VALUES (0)", "DELETE FROM c WHERE n % 2 = 0", "VACUUM FULL t, c",
              "INSERT INTO c SELECT * FROM t WHERE n % 2 = 0 AND n > 0"]),
    ("int", ["TRUNCATE t, c", "INSERT INTO t (n) SELECT generate_series(1, 500)",
             "INSERT INTO c TABLE t"]),
    ("int", ["DELETE FROM c WHERE n > 9", "VACUUM FULL t, c, {work_tables}",
             "INSERT INTO c SELECT * FROM t WHERE n > 9"]),
    ("uuid", ["ALTER TABLE t DISABLE TRIGGER ALL", "ALTER TABLE c DISABLE TRIGGER ALL",
              "UPDATE t SET id = md5(n::text)::uuid", "UPDATE c SET t_id = md5(n::text)::uuid",
              "ALTER TABLE t ENABLE TRIGGER ALL", "ALTER TABLE c ENABLE TRIGGER ALL"])],
    ids=["rewrite", "truncate", "rewrite of the work tables", "disabled triggers"])
def test_writes_that_the_log_misses(server, owner, key, statements):
    make_family(owner, key)
    with Held(server, owner), superuser(server, owner) as admin:
        work_tables = one(owner, "SELECT string_agg(rel::text, ',') FROM _snowflake.work_tables()")
        for statement in statements:
            admin.execute(statement.format(work_tables=work_tables))
    assert_migrated(owner)
    assert_clean(server, owner)


def test_more_changes_than_one_piece_of_the_log(server, owner):
    make_family(owner)
    with Held(server, owner, "recount"):
        owner.execute("INSERT INTO c SELECT t.* FROM t, generate_series(1, 140)")
        owner.execute("DELETE FROM c WHERE ctid > '(3,0)'")
        owner.execute("VACUUM c")
        owner.execute("INSERT INTO c SELECT t.* FROM t, generate_series(1, 140)")
        children = one(owner, "SELECT count(*) FROM c")
    assert_migrated(owner, children)


def test_rounds_skip_the_emptied_log_but_not_an_open_transaction_s_entries(server, owner):
    def start_after_a_round():
        owner.execute("UPDATE c SET n = n WHERE n > 1")
        wait_until(lambda: one(owner, "SELECT (_snowflake.copy_status('c', 1)).backlog") == 0)
        return one(owner, "SELECT ((_snowflake.copy_status('c')).log_start::text::point)[0]")

    make_family(owner)
    with another(server, owner) as slow, another(server, owner) as reader, \
            Held(server, owner, "wait") as migration:
        reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        migration.release()
        start = start_after_a_round()
        slow.execute("BEGIN; DELETE FROM c WHERE n = 1")
        assert 0 < start <= start_after_a_round() <= start + 1
        slow.execute("COMMIT")
        assert start_after_a_round() > start + 3
        reader.execute("COMMIT")
    assert_migrated(owner, children=499)


def test_it_waits_for_an_older_snapshot(server, owner):
    make_family(owner)
    with another(server, owner) as reader, Held(server, owner, "wait") as migration:
        reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        migration.release()
        let_rounds_pass(owner)
        assert column_type(owner, "t", "id") == "integer"
        assert one(reader, "SELECT count(*) FROM t") == 500
        reader.execute("COMMIT")
    assert_migrated(owner)


def test_it_says_when_writers_outrun_it(server, owner):
    make_family(owner)
    with superuser(server, owner) as admin:  # each round takes long, and brings more to do
        admin.execute("""
            ALTER FUNCTION _snowflake.copy_read RENAME TO plain_read;
            CREATE FUNCTION _snowflake.copy_read(_snowflake.copy_plan, _snowflake.copy_run,
                                                 _snowflake.copy_source[], bigint)
            RETURNS _snowflake.copy_run
            LANGUAGE sql AS 'UPDATE public.c SET n = n; SELECT pg_sleep(0.06);
                             SELECT _snowflake.plain_read($1, $2, $3, $4)'""")
    with fails("55000", "outrun the migration", "500 changes"):
        migrate_online(owner, "t")
    migrate_online(owner, "t", lock_timeout="20s")
    assert_migrated(owner)


def test_a_lock_that_stays_busy_is_named_and_writes_get_through(server, owner):
    make_family(owner)
    with another(server, owner) as holder, fails("55P03", "could not lock", "holds AccessShare"):
        with Held(server, owner, retries=6):
            holder.execute("BEGIN; LOCK c IN ACCESS SHARE MODE")
    owner.execute("DELETE FROM c WHERE n = 1")
    migrate_online(owner, "t")
    assert_migrated(owner, children=499)


def test_rows_that_cannot_be_converted_stop_it(server, owner):
    make_family(owner, "uuid")
    owner.execute("CREATE TABLE audit (t_id uuid CHECK (n IS NULL OR t_id::text ~ '-'), n int)")
    with pytest.raises(Exception, match="audit_check"), Held(server, owner, also=["audit.t_id"]):
        owner.execute("INSERT INTO audit SELECT id, n FROM t LIMIT 1")
    owner.execute("UPDATE audit SET n = NULL")
    migrate_online(owner, "t")
    assert one(owner, "SELECT count(*) FROM audit JOIN t ON id = t_id") == 1


def test_resuming_keeps_the_work_and_the_options(server, owner):
    make_family(owner, "uuid")
    owner.execute("CREATE TABLE u (id serial PRIMARY KEY); CREATE TABLE r AS "
                  "SELECT id AS t_id, 'it''s, T' AS kind FROM t")
    interrupt(server, owner, arguments="""'{t,u}', keep_old_as => 'was',
              also => ARRAY['r.t_id -> t when kind = ''it''''s, T''']""")
    work = "SELECT array_agg(rel::oid ORDER BY rel) FROM _snowflake.work_tables()"
    before = one(owner, work)
    with fails("55000", "another value for keep_old_as"):
        migrate_online(owner, "t", keep_old_as="other")
    with fails("55000", "under_way"):
        call(owner, "snowflake_migrate", "t")
    with paused_after(server, owner, "copy_wait", "'{u}'"):
        assert one(owner, work) == before
    assert one(owner, "SELECT count(was) FROM r JOIN t ON id = t_id") == 500
    assert phase_of(owner, "u") == "done"
    assert_clean(server, owner)


def test_resuming_does_not_activate_what_the_first_call_would_not(server, owner):
    make_family(owner)
    interrupt(server, owner, arguments="'{t}', activate => false")
    owner.execute(one(owner, "SELECT next_command FROM snowflake_migrations"))
    assert one(owner, "INSERT INTO t DEFAULT VALUES RETURNING id") == 501
    migrate_online(owner, "t")
    assert_migrated(owner)


def test_work_tables_that_outlived_their_swap_are_not_used_again(server, owner):
    owner.execute("CREATE TABLE t (id serial PRIMARY KEY, a timestamptz, b timestamptz);"
                  "INSERT INTO t (a, b) VALUES ('2025-01-01Z', '2025-06-01Z')")
    interrupt(server, owner, "copy_tidy", arguments="'{t}', time_from => 'a'")
    call(owner, "snowflake_migrate_undo", "t")
    migrate_online(owner, "t", time_from="b")
    assert one(owner, "SELECT snowflake_timestamp(id) = b FROM t")


def test_resuming_with_a_map_that_has_no_index_as_after_pg_upgrade(server, owner):
    make_family(owner, "uuid")
    interrupt(server, owner, "copy_watch")
    table = one(owner, "SELECT 't'::regclass::oid")
    owner.execute(f"DROP INDEX _snowflake.ids1_{table}_old_id_idx")
    migrate_online(owner, "t")
    assert_migrated(owner)


def test_abort_and_restore_leave_nothing(server, owner):
    make_family(owner, "uuid")
    interrupt(server, owner)
    restored = dump_and_restore(server, owner.info.dbname)
    with server.connect(restored) as conn:
        conn.execute(one(conn, "SELECT next_command FROM snowflake_migrations"))
        assert_migrated(conn)
        assert_clean(server, conn)
    server.drop_database(restored)
    assert "aborted" in call(owner, "snowflake_migrate_abort", "t")
    assert (phase_of(owner, "t"), column_type(owner, "t", "id")) == (None, "uuid")
    assert_clean(server, owner)


@pytest.mark.parametrize("ends_by", ["abort", "resuming"])
def test_a_new_owner_can_end_a_stopped_migration(server, owner, ends_by):
    make_family(owner, "uuid")
    interrupt(server, owner)
    heir = new_role(server)
    with superuser(server, owner) as admin:
        admin.execute(f"GRANT ALL ON SCHEMA public TO {heir};"
                      f"ALTER TABLE t OWNER TO {heir}; ALTER TABLE c OWNER TO {heir}")
    with server.connect(owner.info.dbname, heir) as conn:
        if ends_by == "abort":
            call(conn, "snowflake_migrate_abort", "t")
            assert column_type(conn, "t", "id") == "uuid"
        else:
            migrate_online(conn, "t")
            assert_migrated(conn)
    assert_clean(server, owner)


def test_dropping_its_schema_spares_the_extension(server, owner):
    owner.execute("CREATE SCHEMA s; CREATE TYPE s.mood AS ENUM ('fine');"
                  "CREATE TABLE s.t (id serial PRIMARY KEY, m s.mood)")
    interrupt(server, owner, arguments="'{s.t}'")
    owner.execute("DROP SCHEMA s CASCADE")
    owner.execute("CALL snowflake_migrate_abort(NULL)")
    assert_clean(server, owner)


def test_what_it_refuses(owner):
    owner.execute("""
        CREATE TABLE t (id serial PRIMARY KEY);
        CREATE TABLE span (a int REFERENCES t, b int REFERENCES t,
                           EXCLUDE USING gist (int8range(a, b) WITH &&))""")
    with fails("55000", "more than equality"):
        migrate_online(owner, "t", renumber=True)
    with fails("2D000"), owner.transaction():
        migrate_online(owner, "t")
    assert findings(owner, "t", "blocker") == ""
    steps = one(owner, "SELECT array_agg(code) FROM snowflake_migration_plan_all(method => 'copy')")
    assert {"rehearse", "copy", "rewrite", "exchange", "activate"} <= set(steps)
    migrate_online(owner, "t")
    assert "already migrated" in migrate_online(owner, "t")
