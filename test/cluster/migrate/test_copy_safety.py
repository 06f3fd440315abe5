"""The copy method against changes that leave the schema as it was, and its parts against misuse."""

import pytest

from copy_helpers import Held, assert_clean, let_rounds_pass, migrate_online
from harness import one
from migration_helpers import column_type, fails, new_role, superuser
from shadow_helpers import another

NORMAL = ("CREATE OR REPLACE FUNCTION normal(text) RETURNS text IMMUTABLE LANGUAGE plpgsql "
          "AS 'BEGIN RETURN {}($1); END'")
TABLE = """CREATE TABLE t (id serial PRIMARY KEY, a text, b text,
                           made timestamptz DEFAULT '2025-06-01Z');
           INSERT INTO t (a, b) SELECT 'Ab' || n, 'b' FROM generate_series(1, 50) n"""


def test_an_index_that_is_rebuilt_for_a_changed_function_is_rebuilt_in_the_copy(server, owner):
    owner.execute(f"{TABLE}; {NORMAL.format('lower')}; CREATE INDEX by_a ON t (normal(a))")
    with Held(server, owner):
        owner.execute(f"{NORMAL.format('upper')}; REINDEX INDEX by_a")
    assert_clean(server, owner)
    owner.execute("SET enable_seqscan = off")
    assert one(owner, "SELECT id FROM t WHERE normal(a) = 'AB7'") == 7


def test_a_rewritten_table_waits_again_for_older_snapshots(server, owner):
    owner.execute(f"{TABLE}; CLUSTER t USING t_pkey")
    with another(server, owner) as reader, Held(server, owner) as held:
        with reader.transaction():
            reader.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
            owner.execute("CLUSTER t")
            held.release()
            let_rounds_pass(owner)
            assert one(reader, "SELECT count(*) FROM t") == 50
    assert column_type(owner, "t", "id") == "bigint"


def test_rows_are_not_taken_from_a_table_or_column_that_has_borrowed_a_name(server, owner):
    owner.execute(f"{TABLE}; CREATE TABLE other AS TABLE t")
    query = "SELECT ctid, id::bigint, a, b, made FROM "
    copy = "SELECT _snowflake.copy_round('t', %s, 99, false, 'public')"
    swap = "ALTER TABLE t RENAME a TO x; ALTER TABLE t RENAME b TO a; ALTER TABLE t RENAME x TO b"
    with Held(server, owner, "fill"):
        with fails("55000", "does not read the rows"):
            owner.execute(copy, [query + "other"])
        with owner.transaction():
            owner.execute(swap)
            owner.execute(copy, [query + "t"])
            owner.execute(swap)
    assert one(owner, "SELECT a FROM t WHERE id = 7") == "Ab7"


def test_time_from_counts_after_the_empty_map_was_reindexed(server, owner):
    owner.execute(TABLE)
    with Held(server, owner, "map", time_from="made"), superuser(server, owner) as admin:
        admin.execute("REINDEX SCHEMA _snowflake")
    assert one(owner, "SELECT bool_and(snowflake_timestamp(id) = made) FROM t")


def test_a_map_that_is_filled_cannot_be_filled_again(server, owner):
    owner.execute(TABLE)
    with Held(server, owner, time_from="made"), fails("55000", "has been filled"):
        owner.execute("SELECT _snowflake.copy_give_ids('t', 1::int2, "
                      "'SELECT id::bigint, 0::bigint FROM t', 'default', NULL)")


def test_a_foreign_key_on_a_polymorphic_column_is_a_blocker(owner):
    owner.execute(TABLE + """;
        CREATE TABLE thread (kind text, ref int, PRIMARY KEY (kind, ref));
        CREATE TABLE post (kind text, ref int, FOREIGN KEY (kind, ref) REFERENCES thread);
        INSERT INTO thread VALUES ('t', 1); INSERT INTO post VALUES ('t', 1)""")
    with fails("55000", "post_kind_ref_fkey", "only some rows"):
        migrate_online(owner, "t", renumber=True, also=["thread.ref when kind = t"])


def test_a_foreign_key_that_ignores_case_is_a_blocker(owner):
    """A parent's key could change its case, and so its ID, and leave its children behind."""
    if not one(owner, "SELECT count(*) FROM pg_collation WHERE collname = 'und-x-icu'"):
        pytest.skip("this server was built without ICU")
    owner.execute("""
        CREATE COLLATION any_case (provider = icu, locale = 'und-u-ks-level2',
                                   deterministic = false);
        CREATE TABLE t (id text COLLATE any_case PRIMARY KEY);
        CREATE TABLE c (t_id text COLLATE any_case REFERENCES t)""")
    with fails("55000", "c_t_id_fkey", "its collation"):
        migrate_online(owner, "t")


def test_an_exclusion_constraint_on_values_that_would_become_equal_is_a_blocker(owner):
    owner.execute("""
        CREATE TABLE t AS SELECT 1 AS id, '2025-06-01Z'::timestamptz AS made;
        CREATE TABLE u AS SELECT 2 AS id, made FROM t;
        CREATE TABLE r (kind text, ref int, EXCLUDE (ref WITH =));
        INSERT INTO r VALUES ('t', 1), ('u', 2);
        CREATE TABLE v AS SELECT 'abcdef00-0000-4000-8000-000000000000'::uuid AS id;
        CREATE TABLE s (spelt text, EXCLUDE (spelt WITH =));
        INSERT INTO s SELECT unnest(ARRAY[id::text, upper(id::text)]) FROM v""")
    with fails("55000", "r_ref_excl", "only some rows"):
        migrate_online(owner, "t", "u", key="id", renumber=True, time_from="made",
                       also=["r.ref -> t when kind = t", "r.ref -> u when kind = u"])
    with fails("55000", "s_spelt_excl", "two spellings"):
        migrate_online(owner, "v", key="id", also=["s.spelt"])


@pytest.fixture
def stranger(server, owner):
    """Another role's connection, with a schema, a table `mine.x` and that table's map."""
    role = new_role(server)
    with superuser(server, owner) as admin:
        admin.execute(f"CREATE SCHEMA mine AUTHORIZATION {role}")
    with server.connect(owner.info.dbname, role) as conn:
        conn.execute("CREATE TABLE mine.x (n int)")
        yield conn, one(conn, "SELECT _snowflake.copy_create_map('mine.x', 1::int2, 'int8')::text")


def test_filling_a_map_shows_nothing_that_row_security_hides(owner, stranger):
    conn, _ = stranger
    owner.execute("""
        CREATE TABLE secret AS SELECT 1::bigint AS id, 4242::bigint AS n;
        ALTER TABLE secret ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
        CREATE VIEW shown AS TABLE secret; GRANT SELECT ON shown TO PUBLIC""")
    conn.execute("CREATE FUNCTION mine.peek() RETURNS SETOF shown LANGUAGE plpgsql "
                 "AS 'BEGIN RETURN QUERY TABLE public.shown; END'")
    add = "SELECT _snowflake.copy_add_ids('mine.x', 1::int2, %s)"
    with fails("42501"):
        conn.execute(add, ["TABLE shown"])
    assert one(conn, add, ["SELECT * FROM mine.peek()"]) is None


def test_a_work_table_cannot_be_tied_to_what_its_owner_may_drop(stranger):
    conn, map_name = stranger
    with fails("42809", "cannot depend on an extension"):
        conn.execute(f"ALTER MATERIALIZED VIEW {map_name} DEPENDS ON EXTENSION plpgsql")
    for kind in ("TABLE", "MATERIALIZED VIEW"):
        with fails("XX000", "schema dependency"):
            conn.execute(f"ALTER {kind} {map_name} SET SCHEMA mine")


def test_a_tables_rows_cannot_be_exchanged_into_a_view(owner):
    owner.execute("""
        CREATE TABLE u (id int); INSERT INTO u VALUES (1);
        CREATE MATERIALIZED VIEW m AS TABLE u WITH NO DATA""")
    with fails("55000", "copy is of another table"), owner.transaction():
        for call in ("copy_note_shape('u'::regclass, 'm')", "copy_create('u')",
                     "copy_watch('u', 1)",
                     "copy_round('u', 'SELECT ctid, id FROM u', 9, false, 'public')",
                     "copy_empty('u')", "copy_exchange('u'::regclass, 'm')"):
            owner.execute(f"SELECT _snowflake.{call}")
