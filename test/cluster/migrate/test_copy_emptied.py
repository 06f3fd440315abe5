"""What a swap does with its emptied tables, and what it spares itself."""

import pytest

from copy_helpers import all_rows, assert_clean, assert_same_schema, interrupt, migrate_online
from harness import one
from migration_helpers import column_type, fails, migrate
from shadow_helpers import twin_database

EXECUTE = "SELECT _snowflake.execute(%s, current_user::regrole, false, 'public')"
LONG = "(SELECT string_agg(md5(i::text), '') FROM generate_series(1, 500) i)"
AUDIT = """
    CREATE TABLE log (t_id int REFERENCES t, tag text); ALTER TABLE log OWNER TO {owner};
    CREATE FUNCTION audit() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN {body} END $$;
    CREATE EVENT TRIGGER audit ON {event} EXECUTE FUNCTION audit()"""


@pytest.mark.parametrize("is_emptied", [True, False])
def test_no_file_is_written_for_an_emptied_table(conn, is_emptied):
    conn.execute("CREATE TABLE t (id int)")
    if is_emptied:
        conn.execute("SELECT _snowflake.copy_empty('t')")
    else:
        conn.execute("CREATE TABLE u (); SELECT _snowflake.copy_empty('u')")
    file = one(conn, "SELECT pg_relation_filenode('t')")
    conn.execute(EXECUTE, ["ALTER TABLE t ALTER id TYPE bigint USING id + 1"])
    conn.execute(EXECUTE, ["CREATE INDEX i ON t (id)"])
    assert column_type(conn, "t", "id") == "bigint"
    assert (one(conn, "SELECT pg_relation_filenode('t')") == file) == is_emptied
    assert (one(conn, "SELECT pg_relation_size('i')") == 0) == is_emptied


def test_rows_that_reach_an_emptied_table_are_converted(conn):
    conn.execute("CREATE TABLE t (id int, note text); SELECT _snowflake.copy_empty('t');"
                 "INSERT INTO t VALUES (7, 'seven')")
    conn.execute(EXECUTE, ["ALTER TABLE t ALTER id TYPE bigint"])
    assert conn.execute("TABLE t").fetchall() == [(7, "seven")]


def test_a_column_that_was_added_with_a_default(server, owner):
    def load(conn):
        conn.execute("""
            CREATE TABLE t (id serial PRIMARY KEY); INSERT INTO t DEFAULT VALUES;
            CREATE TABLE c AS SELECT 1 AS n;
            ALTER TABLE c ADD t_id numeric DEFAULT 1, ADD later text DEFAULT 'as before'""")

    with twin_database(server, owner, load) as twin:
        migrate_online(owner, "t", also=["c.t_id"])
        migrate(twin, "t", also=["c.t_id"])
        assert_same_schema(server, owner, twin)
        assert all_rows(server, owner) == all_rows(server, twin)
    assert not one(owner, "SELECT bool_or(atthasmissing) FROM pg_attribute"
                          " WHERE attrelid = 'c'::regclass")
    assert_clean(server, owner)


@pytest.mark.parametrize("change", ["SELECT", f"UPDATE t SET body = {LONG}",
                                    f"UPDATE t SET body = {LONG}; UPDATE t SET body = 'short'"],
                         ids=["nothing toasted", "toasted", "toasted earlier"])
def test_what_a_swap_leaves_for_tidying_up_is_sound(server, owner, change):
    owner.execute("CREATE TABLE t (id serial PRIMARY KEY, body text); INSERT INTO t DEFAULT VALUES")
    owner.execute(change)
    rows = all_rows(server, owner)
    interrupt(server, owner, "copy_tidy")
    server.psql("VACUUM FREEZE; ANALYZE", owner.info.dbname)
    migrate_online(owner, "t")
    assert all_rows(server, owner) == rows
    assert one(owner, "SELECT reltoastrelid::regclass::text = 'pg_toast.pg_toast_' || oid"
                      " FROM pg_class WHERE relname = 't'")
    assert_clean(server, owner)


def audit(server, conn, event, body):
    conn.execute("CREATE TABLE t (id serial PRIMARY KEY); INSERT INTO t DEFAULT VALUES")
    server.psql(AUDIT.format(owner=conn.info.user, event=event, body=body), conn.info.dbname)


def test_an_event_trigger_sees_every_statement(server, owner):
    audit(server, owner, "ddl_command_end", "RAISE WARNING 'saw %', tg_tag;")
    assert migrate_online(owner, "t").count("saw CREATE INDEX") == 2  # rehearsed, and swapped


def test_an_event_trigger_that_writes_to_an_emptied_table_stops_the_swap(server, owner):
    audit(server, owner, "ddl_command_start", """
        IF tg_tag = 'ALTER TABLE' AND pg_relation_size('public.t') = 0 THEN
            INSERT INTO public.log VALUES (1, tg_tag);
        END IF;""")
    with fails("55000", "as by an event trigger"):
        migrate_online(owner, "t")
    assert (column_type(owner, "t", "id"), one(owner, "SELECT count(*) FROM t")) == ("integer", 1)


def test_a_check_may_call_a_function_that_reads_an_emptied_table(server, owner):
    owner.execute("""
        CREATE TABLE t (id serial PRIMARY KEY, n int UNIQUE); INSERT INTO t (n) VALUES (1);
        CREATE FUNCTION root() RETURNS int IMMUTABLE LANGUAGE sql
            AS 'SELECT n FROM public.t WHERE n = 1';
        CREATE TABLE c (n int, t_id int REFERENCES t CHECK (t_id IS NOT NULL OR n >= root()));
        INSERT INTO c VALUES (1, NULL), (0, 1)""")
    migrate_online(owner, "t")
    assert one(owner, "SELECT count(*) FROM c JOIN t ON t_id = id") == 1
