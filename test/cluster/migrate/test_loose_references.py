"""Columns that hold a key with no foreign key follow it, or block, or are left alone."""

import re

import pytest

from application_helpers import found, function, told, trigger
from copy_helpers import migrate_online
from harness import one
from migration_helpers import (call, column_type, fails, migrate, migrate_all, owned_database,
                               superuser, undo)


def books(key):
    return (f"CREATE TABLE books (id {key}, title text, price int, made timestamptz DEFAULT now());"
            "INSERT INTO books (title) SELECT 'no. ' || n FROM generate_series(1, 50) n;")


SERIAL = books("serial PRIMARY KEY")
UUID = books("uuid PRIMARY KEY DEFAULT gen_random_uuid()")
TEXT = books("text PRIMARY KEY DEFAULT 'b' || md5(random()::text)")
CONTENT_TYPES = """
    CREATE TABLE django_content_type (id serial PRIMARY KEY, app_label text, model text);
    INSERT INTO django_content_type VALUES (4, 'shop', 'book'), (5, 'shop', 'shelf');
    CREATE TABLE shop_shelf (id serial PRIMARY KEY);"""
RAILS = """CREATE TABLE photos (id serial PRIMARY KEY);
    CREATE TABLE c AS SELECT 'Shop::Book' AS item_type, id AS item_id, title FROM books;"""
FOLLOWS, BLOCKS, LEFT = "follows", "blocks", "left"

# The schema, the column, and what becomes of it in a widening and in a renumbering. The column's
# table has the title of the book that each row refers to.
COLUMNS = {
    "name": (SERIAL + "CREATE TABLE c AS SELECT id AS book_id, title FROM books",
             "c.book_id", FOLLOWS, BLOCKS),
    "camel case": (SERIAL + 'CREATE TABLE c AS SELECT id AS "firstBookID", title FROM books',
                   'c."firstBookID"', FOLLOWS, BLOCKS),
    "empty table": (SERIAL + "CREATE TABLE c (id_book int, title text)",
                    "c.id_book", FOLLOWS, BLOCKS),
    "wide already": (SERIAL + "CREATE TABLE c AS SELECT id::bigint AS book_id, title FROM books",
                     "c.book_id", LEFT, BLOCKS),
    "short text": (SERIAL + "CREATE TABLE c AS SELECT id::varchar(10) AS book_ref, title"
                   " FROM books", "c.book_ref", FOLLOWS, BLOCKS),
    "array": (SERIAL + "CREATE TABLE c AS SELECT ARRAY[id] AS book_ids, title FROM books",
              "c.book_ids", FOLLOWS, BLOCKS),
    "late rows": (SERIAL + "CREATE TABLE c AS SELECT 9000 + n AS book_id, NULL::text AS title FROM"
                  " generate_series(1, 3000) n; INSERT INTO c SELECT id, title FROM books,"
                  " generate_series(1, 20)", "c.book_id", FOLLOWS, BLOCKS),
    "history": (SERIAL + "CREATE TABLE historicalbook (id int, title text, history_id serial"
                " PRIMARY KEY); INSERT INTO historicalbook SELECT id, title FROM books",
                "historicalbook.id", FOLLOWS, BLOCKS),
    "tombstones": (SERIAL + "CREATE TABLE deleted_books (id int PRIMARY KEY, title text)",
                   "deleted_books.id", FOLLOWS, BLOCKS),
    "audit schema": (SERIAL + "CREATE SCHEMA audit; CREATE TABLE audit.books AS TABLE books",
                     "audit.books.id", FOLLOWS, BLOCKS),
    "same columns": (SERIAL + "CREATE TABLE c AS TABLE books", "c.id", FOLLOWS, BLOCKS),
    "a twin's foreign key": (
        SERIAL + "CREATE TABLE docs (id serial PRIMARY KEY, target_id int REFERENCES books,"
        " title text); CREATE TABLE docs_aud AS SELECT id, id AS target_id, title FROM books",
        "docs_aud.target_id", FOLLOWS, BLOCKS),
    "closure": (SERIAL + "CREATE TABLE book_hierarchies AS SELECT id AS descendant_id, title"
                " FROM books", "book_hierarchies.descendant_id", FOLLOWS, BLOCKS),
    "a history with a key of its own": (
        SERIAL + "CREATE TABLE books_history (LIKE books, book_id int REFERENCES books,"
        " PRIMARY KEY (id))", "books_history.id", LEFT, LEFT),
    "Rails": (SERIAL + RAILS + "INSERT INTO c VALUES ('Photo', 1)", "c.item_id", FOLLOWS, BLOCKS),
    "Django": (SERIAL + CONTENT_TYPES + "CREATE TABLE c AS SELECT 4 AS content_type_id, id AS"
               " object_id, title FROM books; INSERT INTO c VALUES (5, 1)",
               "c.object_id", FOLLOWS, BLOCKS),
    "a type that is no class": (SERIAL + "CREATE TABLE c AS SELECT 'pdf' AS book_type, id AS"
                                " book_id, title FROM books", "c.book_id", FOLLOWS, BLOCKS),
    "joined": (SERIAL + "CREATE TABLE c AS SELECT id AS x, title FROM books;"
               "CREATE VIEW v AS SELECT FROM books JOIN c ON x = id", "c.x", FOLLOWS, FOLLOWS),
    "copied": (SERIAL + "CREATE TABLE c AS SELECT id AS x, title FROM books;"
               + trigger("INSERT INTO c VALUES (NEW.id)", table="books"), "c.x", FOLLOWS, FOLLOWS),
    "joined to one that follows": (
        SERIAL + "CREATE TABLE b AS SELECT id AS y FROM books; CREATE TABLE c AS SELECT id AS x,"
        " title FROM books; CREATE VIEW v AS SELECT FROM books JOIN b ON y = id;"
        "CREATE VIEW w AS SELECT FROM b JOIN c ON x = y", "c.x", FOLLOWS, FOLLOWS),
    "joined by type": (SERIAL + RAILS + "INSERT INTO c VALUES ('Photo', 1); CREATE VIEW v AS"
                       " SELECT FROM books JOIN c ON item_id = id", "c.item_id", FOLLOWS, FOLLOWS),
    "UUIDs": (UUID + "CREATE TABLE c AS SELECT id AS x, title FROM books", "c.x", None, FOLLOWS),
    "UUIDs as text": (UUID + "CREATE SCHEMA far; CREATE TABLE far.c AS SELECT id::text AS x, title"
                      " FROM books", "far.c.x", None, FOLLOWS),
    "rare UUIDs": (UUID + "CREATE TABLE c AS SELECT CASE n WHEN 1500 THEN (SELECT id FROM books"
                   " WHERE title = 'no. 1') END AS x, CASE n WHEN 1500 THEN 'no. 1' END AS title"
                   " FROM generate_series(1, 3000) n", "c.x", None, FOLLOWS),
    "UUID array": (UUID + "CREATE TABLE c AS SELECT ARRAY[id] AS x, title FROM books",
                   "c.x", None, FOLLOWS),
    "UUIDs by type": (UUID + "CREATE TABLE c AS SELECT 'Volume' AS item_type, id::text AS item_id,"
                      " title FROM books; INSERT INTO c VALUES ('Photo', '1')",
                      "c.item_id", None, FOLLOWS),
    "text keys": (TEXT + "CREATE TABLE c AS SELECT id AS x, title FROM books",
                  "c.x", None, FOLLOWS),
    "no UUIDs yet": (UUID + "CREATE TABLE c (book_id uuid, title text)", "c.book_id", None, BLOCKS),
    "small numbers": (SERIAL + "CREATE TABLE c AS SELECT id AS slot_id FROM books",
                      "c.slot_id", LEFT, LEFT),
    "another's parent": (SERIAL + "CREATE TABLE c (id serial PRIMARY KEY, parent_id int);"
                         "INSERT INTO c (parent_id) SELECT id FROM books",
                         "c.parent_id", LEFT, LEFT),
    "other values": (SERIAL + "CREATE TABLE c AS SELECT id + 9000 AS book_id FROM books",
                     "c.book_id", LEFT, LEFT),
    "a longer name": (SERIAL + "CREATE TABLE old_books (id serial PRIMARY KEY);"
                      "CREATE TABLE c (old_book_id int)", "c.old_book_id", LEFT, LEFT),
    "other types": (SERIAL + RAILS + "UPDATE c SET item_type = 'Photo'", "c.item_id", LEFT, LEFT),
    "a price": (SERIAL + "CREATE TABLE c (book numeric(6, 2))", "c.book", LEFT, LEFT),
    "a key of its own": (SERIAL + "CREATE TABLE c (LIKE books, PRIMARY KEY (id))",
                         "c.id", LEFT, LEFT),
    "another tenant": (SERIAL + "CREATE SCHEMA other; SET LOCAL search_path = other;" + SERIAL
                       + "CREATE TABLE c (book_id int); RESET search_path",
                       "other.c.book_id", LEFT, LEFT),
    "other UUIDs": (UUID + "CREATE TABLE c AS SELECT gen_random_uuid() AS book_id",
                    "c.book_id", None, LEFT),
}


def split(column):
    table, _, name = column.rpartition(".")
    return table, name.strip('"')


def advice(conn, findings, option):
    """What the findings say to pass as `option`, read as SQL."""
    arrays = re.findall(option + r" => (ARRAY\['(?:[^']|''|', ')*'\])", told(findings))
    return [entry for array in arrays for entry in one(conn, "SELECT " + array)]


def joined(conn, column):
    """How many of the rows with a title find their book."""
    return conn.execute(f"""
        SELECT count(b.id), count(*) FROM {split(column)[0]} r
        LEFT JOIN public.books b ON btrim(r.{column.rpartition(".")[2]}::text, '{{}}') = b.id::text
             AND b.title = r.title WHERE r.title IS NOT NULL""").fetchone()


def contents(conn, column):
    return column_type(conn, *split(column)), one(
        conn, f"SELECT array_agg(t::text ORDER BY t::text) FROM {split(column)[0]} t")


@pytest.mark.parametrize("case", [case for case in COLUMNS if COLUMNS[case][2]])
def test_widening(conn, case):
    schema, column, outcome, _ = COLUMNS[case]
    conn.execute(schema)
    old_type, rows = contents(conn, column)
    said = migrate(conn, "books")
    new_type, new_rows = contents(conn, column)
    assert new_rows == rows
    assert (new_type != old_type, f"{column}\n" in said) == (outcome == FOLLOWS,) * 2, said


@pytest.mark.parametrize("case", COLUMNS)
def test_renumbering(conn, case):
    schema, column, _, outcome = COLUMNS[case]
    conn.execute(schema)
    before = contents(conn, column)
    blockers = found(conn, ["books"], "blocker", time_from="made")
    assert [row.code for row in blockers] == ["likely_reference"] * (outcome == BLOCKS), told(
        blockers)
    if outcome == BLOCKS:
        with fails("55000", column), conn.transaction():
            migrate(conn, "books", time_from="made", accept=["likely_reference"])
        with conn.transaction(force_rollback=True):
            migrate(conn, "books", time_from="made", exclude=advice(conn, blockers, "exclude"))
            assert contents(conn, column) == before
    migrate(conn, "books", time_from="made", also=advice(conn, blockers, "also"))
    if outcome == LEFT:
        assert contents(conn, column) == before
        return
    matched, total = joined(conn, column)
    assert matched == total and contents(conn, column) != before
    if "type" in schema:  # the rows of other types keep their values
        assert {row for row in before[1] if row.endswith(",)")} <= set(contents(conn, column)[1])


TREE = SERIAL + "ALTER TABLE books ADD {} {}; UPDATE books SET {} = {};"
EMBEDDED = {
    "ancestry": (TREE.format("ancestry", "text", "ancestry", "CASE WHEN id > 1 THEN '1' END"),
                 "books.ancestry"),
    "a path by any name": (TREE.format("x", "text", "x", "CASE id WHEN 1 THEN '1.' ELSE"
                                       " '1.' || id || '.' END"), "books.x"),
    "parents by any name": (TREE.format("x", "text", "x", "CASE WHEN id > 2 THEN '1-2'"
                                        " WHEN id = 2 THEN '1' END"), "books.x"),
    "ltree": ("CREATE EXTENSION ltree;" + TREE.format("path", "ltree", "path",
                                                      "('top.' || id)::ltree"), "books.path"),
    "list": (SERIAL + "CREATE TABLE c AS SELECT '1,' || id AS book_ids FROM books", "c.book_ids"),
    "JSON": (SERIAL + "CREATE TABLE c AS SELECT json_build_array(json_build_object('args',"
             " json_build_object('bookId', id))) AS payload FROM books", "c.payload"),
    "JSON as text": (SERIAL + "CREATE TABLE c AS SELECT json_build_object('book_id', id)::text"
                     " AS payload FROM books", "c.payload"),
    "JSON object": (SERIAL + "CREATE TABLE c AS SELECT jsonb_build_object('book',"
                    " jsonb_build_object('id', id)) AS payload FROM books", "c.payload"),
    "whole rows": (SERIAL + "CREATE TABLE c AS SELECT 'books' AS table_name, to_jsonb(b) AS data"
                   " FROM books b", "c.data"),
    "global ID": (SERIAL + "CREATE TABLE c AS SELECT json_build_array('gid://app/Book/' || id)"
                  " AS args FROM books", "c.args"),
    "UUID in JSON": (UUID + "CREATE TABLE c AS SELECT jsonb_build_object('x', id) AS payload"
                     " FROM books", "c.payload"),
    "UUID in a link": (UUID + "CREATE TABLE c AS SELECT 'gid://app/Book/' || id AS link FROM books",
                       "c.link"),
    "UUID in a file's name": (UUID + "CREATE TABLE c AS SELECT 'cover-' || id || '.png' AS file"
                              " FROM books", "c.file"),
}


@pytest.mark.parametrize("case", EMBEDDED)
def test_keys_inside_values_block_a_renumbering(conn, case):
    schema, column = EMBEDDED[case]
    conn.execute(schema)
    assert [(row.code, row.object) for row in found(conn, ["books"], "blocker", renumber=True)] == [
        ("embedded_key", "public." + column)]
    assert found(conn, ["books"], "blocker", renumber=True, exclude=[column]) == []
    assert found(conn, ["books"], "blocker", renumber=True, accept=["embedded_key"]) == []
    assert "uuid" in schema or found(conn, ["books"], "blocker") == []


@pytest.mark.parametrize("column, value", [
    ("version", "'1.' || id % 7 || '.' || id % 3"), ("day", "'2024-03-' || id % 28 + 1"),
    ("path", "'/covers/' || id || '.png'"), ("settings", "json_build_object('size', id)")])
def test_other_numbers_in_text_do_not(conn, column, value):
    conn.execute(TREE.format(column, "text", column, value))
    assert found(conn, ["books"], "blocker", renumber=True) == []


def test_a_column_that_code_fills_from_two_tables_is_not_renumbered_unasked(conn):
    conn.execute(SERIAL + "CREATE TABLE pens (id serial PRIMARY KEY); CREATE TABLE c (x bigint);"
                 + trigger("INSERT INTO c VALUES (NEW.id)", table="books")
                 + "CREATE TRIGGER g AFTER INSERT ON pens FOR EACH ROW EXECUTE FUNCTION g()")
    blockers = found(conn, ["books"], "blocker", renumber=True)
    assert [row.object for row in blockers] == ["public.c.x"]
    assert advice(conn, blockers, "also") == []


def test_nor_is_one_that_code_joins_in_some_rows(conn):
    conn.execute(SERIAL + "CREATE TABLE c AS SELECT 'pen' AS kind, 1 AS target_id;"
                 "CREATE VIEW v AS SELECT FROM books JOIN c ON target_id = id AND kind = 'book'")
    blockers = found(conn, ["books"], "blocker", renumber=True)
    assert [row.object for row in blockers] == ["public.c.target_id"]
    assert advice(conn, blockers, "also") == []


def test_nor_one_with_a_single_key_among_other_values(conn):
    conn.execute(UUID + "CREATE TABLE c AS SELECT gen_random_uuid() AS x FROM generate_series(1, 9)"
                 " UNION ALL (SELECT id FROM books LIMIT 1)")
    assert [row.code for row in found(conn, ["books"], "blocker")] == ["likely_reference"]


def test_nor_one_that_the_keys_owner_may_not_read(server):
    with owned_database(server) as conn, superuser(server, conn) as admin:
        conn.execute(UUID)
        admin.execute("CREATE TABLE c AS SELECT id AS x FROM books")
        assert [row.code for row in found(admin, ["books"], "blocker")] == ["likely_reference"]


@pytest.mark.parametrize("schema, old", [(SERIAL, "9000 + n"), (UUID, "gen_random_uuid()")])
def test_a_sample_of_deleted_rows_does_not_clear_a_name(conn, schema, old):
    conn.execute(schema + f"""
        CREATE TABLE c0 AS SELECT {old} AS book_id, 0 AS n FROM generate_series(1, 2000) n;
        CREATE TABLE c (LIKE c0) PARTITION BY LIST (n); ALTER TABLE c ATTACH PARTITION c0 DEFAULT;
        INSERT INTO c SELECT id, 0 FROM books""")
    assert advice(conn, found(conn, ["books"], "blocker", renumber=True), "also") == [
        "public.c.book_id -> public.books"]


@pytest.mark.parametrize("schema, options",
                         [(SERIAL, {}), (SERIAL, {"renumber": True}), (UUID, {})],
                         ids=["widened", "renumbered", "uuid"])
def test_tombstones_get_room_though_none_has_a_row(conn, schema, options):
    conn.execute(schema + """CREATE TABLE deleted_books AS WITH gone AS (
        DELETE FROM books WHERE title > 'no. 5' RETURNING id) TABLE gone""")
    for blocker in found(conn, ["books"], "blocker", **options):
        conn.execute(blocker.sql)
    migrate(conn, "books", **options)
    conn.execute("INSERT INTO books DEFAULT VALUES; INSERT INTO deleted_books SELECT id FROM books")


@pytest.mark.parametrize("key", ["serial", "int GENERATED BY DEFAULT AS IDENTITY"])
def test_an_archive_that_has_the_keys_default_too_is_no_key_of_its_own(conn, key):
    conn.execute(books(f"{key} PRIMARY KEY") + "CREATE TABLE books_archive (LIKE books INCLUDING"
                 " ALL); INSERT INTO books_archive TABLE books")
    assert [(row.code, row.object) for row in found(conn, None, "blocker", renumber=True)] == [
        ("own_default", "public.books_archive.id")]
    assert "likely_reference" in told(found(conn, ["books"], "blocker", renumber=True))
    migrate(conn, "books")
    assert column_type(conn, "books_archive", "id") == "bigint"


def test_a_table_with_another_kind_of_key_is_no_copy(conn):
    conn.execute(SERIAL + UUID.replace("books", "books_log"))
    assert "own_default" not in told(found(conn, None, "blocker", renumber=True))


def test_a_reference_in_floating_point_blocks(conn):
    conn.execute(SERIAL + "CREATE TABLE c AS SELECT id::float8 AS book_id FROM books")
    assert [row.code for row in found(conn, ["books"], "blocker")] == ["reference_type"]


def test_a_whole_run_goes_back_with_its_polymorphic_column(conn):
    conn.execute(SERIAL + RAILS + "CREATE TABLE users (id serial PRIMARY KEY)")
    migrate_all(conn)
    conn.execute("""INSERT INTO users DEFAULT VALUES; INSERT INTO photos DEFAULT VALUES;
                    INSERT INTO books (title) VALUES ('new');
                    INSERT INTO c SELECT 'Shop::Book', id, title FROM books WHERE title = 'new';
                    INSERT INTO c SELECT 'Photo', id FROM photos""")
    call(conn, "snowflake_migrate_undo_all", None, renumber=True)
    assert joined(conn, "c.item_id") == (51, 51)
    assert one(conn, "SELECT item_id FROM c WHERE item_type = 'Photo'") == 1
    assert column_type(conn, "c", "item_id") == "integer"


def test_undo_gives_no_orphan_a_parent(conn):
    conn.execute(COLUMNS["name"][0] + "; INSERT INTO c VALUES (51)")
    migrate(conn, "books")
    conn.execute("INSERT INTO books DEFAULT VALUES")
    with fails("55000", "old_or_new"):
        undo(conn, "books", renumber=True)


def test_types_that_name_no_table_get_no_advice_to_guess(conn):
    conn.execute(SERIAL + "CREATE TABLE c AS SELECT id % 2 owner_type, id owner_id FROM books")
    blockers = found(conn, ["books"], "blocker", renumber=True)
    assert [row.object for row in blockers] == ["public.c.owner_id"]
    assert advice(conn, blockers, "also") == []
    migrate(conn, "books")
    assert column_type(conn, "c", "owner_id") == "bigint"


def test_a_type_deep_in_a_large_table_is_seen(conn):
    conn.execute(SERIAL + RAILS + "DELETE FROM c; INSERT INTO c SELECT CASE n WHEN 2000 THEN 'Book'"
                 " ELSE 'Photo' END, 1 FROM generate_series(1, 4000) n")
    assert advice(conn, found(conn, ["books"], "blocker", renumber=True), "also") == [
        "public.c.item_id -> public.books when item_type = 'Book'"]
    migrate(conn, "books")
    assert column_type(conn, "c", "item_id") == "bigint"


def test_a_whole_database_call_makes_room_for_types_that_are_yet_to_come(conn):
    conn.execute(SERIAL + RAILS + "UPDATE c SET item_type = 'Photo', item_id = 9000")
    migrate_all(conn, exclude=["photos"])
    assert column_type(conn, "c", "item_id") == "bigint"


def test_a_key_that_a_log_only_shows_does_not_block(conn):
    conn.execute(UUID + "CREATE TABLE c AS SELECT 'Book object (' || id || ')' AS shown FROM books")
    assert found(conn, ["books"], "blocker") == []


def test_an_empty_polymorphic_column_only_needs_room(conn):
    conn.execute(SERIAL + "CREATE TABLE c (item_type text, item_id int)")
    [blocker] = found(conn, ["books"], "blocker", renumber=True)
    conn.execute(blocker.sql)
    migrate(conn, "books", renumber=True)


def test_what_followed_by_its_name_is_not_renumbered_unasked_later(conn):
    conn.execute(COLUMNS["name"][0])
    migrate(conn, "books", activate=False)
    assert [row.object for row in found(conn, ["books"], "blocker", renumber=True)] == [
        "public.c.book_id"]


def test_what_one_key_has_widened_is_still_suspected_of_another(conn):
    conn.execute(UUID + "CREATE TABLE pens (id serial PRIMARY KEY);"
                 "CREATE TABLE c (item_type text, item_id varchar(9), title text)")
    migrate_all(conn)
    conn.execute("ALTER TABLE c ALTER item_id TYPE text;"
                 "INSERT INTO c SELECT 'Book', id, title FROM books")
    migrate_all(conn, time_from="made")
    assert joined(conn, "c.item_id") == (50, 50)


def test_an_exclusion_is_remembered_and_the_narrow_column_still_listed(conn):
    conn.execute(COLUMNS["name"][0])
    migrate(conn, "books", activate=False, exclude=["c.book_id"])
    call(conn, "snowflake_migrate_activate", "books")
    migrate_all(conn)
    assert column_type(conn, "c", "book_id") == "integer"
    assert "likely_reference public.c.book_id" in told(found(conn, ["books"], "warning"))
    migrate(conn, "books", also=["c.book_id"])
    assert column_type(conn, "c", "book_id") == "bigint"


def test_a_narrow_column_that_comes_later_is_listed_and_widened(conn):
    conn.execute(SERIAL)
    migrate(conn, "books")
    conn.execute("CREATE TABLE c (book_id int)")
    assert "public.c.book_id" in told(found(conn, ["books"]))
    migrate_all(conn)
    assert column_type(conn, "c", "book_id") == "bigint"


def test_after_a_renumbering_such_a_column_is_only_listed(conn):
    conn.execute(UUID)
    migrate(conn, "books")
    conn.execute("CREATE TABLE c (book_id int); CREATE TABLE d AS SELECT id_old AS x FROM books")
    assert "likely_reference public.c.book_id" in told(found(conn, ["books"], "warning"))
    assert "nothing to do" in migrate(conn, "books")


def test_a_column_that_cannot_follow_blocks_and_can_be_excluded(conn):
    conn.execute(SERIAL + "CREATE TABLE c (book_id int) PARTITION BY HASH (book_id)")
    blockers = found(conn, ["books"], "blocker")
    assert [row.code for row in blockers] == ["partition_key"]
    migrate(conn, "books", exclude=advice(conn, blockers, "exclude"))


def test_tenants_share_a_finding_whose_remedy_works(conn):
    for n in range(41):
        conn.execute(f"CREATE SCHEMA s{n}; CREATE TABLE s{n}.post (id serial PRIMARY KEY);"
                     f"CREATE TABLE s{n}.vote (post_id int)")
    [blocker] = found(conn, None, "blocker", renumber=True)
    entries = advice(conn, [blocker], "also")
    assert sorted(entries) == sorted(f"s{n}.vote.post_id -> s{n}.post" for n in range(41))
    assert found(conn, None, "blocker", renumber=True, also=entries) == []


@pytest.mark.parametrize("case", ["Rails", "history", "UUIDs by type", "UUID array"])
@pytest.mark.parametrize("method", ["copy", "shadow"])
def test_the_online_methods_take_the_same_columns(server, owner, case, method):
    schema, column, _, _ = COLUMNS[case]
    owner.execute(schema)
    before = contents(owner, column)
    if method == "shadow":
        call(owner, "snowflake_migrate_start", "books")
    migrate_online(owner, ["books"])
    assert contents(owner, column) != before and joined(owner, column) == (50, 50)


@pytest.mark.parametrize("schema, options", [(SERIAL, {"renumber": True}), (UUID, {})])
def test_undo_takes_back_ids_from_a_column_that_came_later(conn, schema, options):
    conn.execute(schema)
    migrate(conn, "books")
    conn.execute("INSERT INTO books (title) VALUES ('new');"
                 "CREATE TABLE c AS SELECT id AS x, title FROM books")
    undo(conn, "books", **options)
    assert joined(conn, "c.x") == (51, 51)


def test_only_a_renumbering_waits_to_read_a_locked_table(server):
    with owned_database(server) as conn, superuser(server, conn) as other:
        conn.execute(SERIAL + "CREATE TABLE c AS SELECT 9000::bigint AS book_id")
        with other.transaction():
            other.execute("LOCK c")
            assert found(conn, ["books"], "blocker") == []
            with fails("55P03"):
                found(conn, ["books"], renumber=True, lock_timeout="50ms")


def test_row_security_hides_no_reference(conn):
    conn.execute(COLUMNS["UUIDs"][0] + ";" + "".join(
        f"ALTER TABLE {table} ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;"
        for table in ("books", "c")))
    migrate(conn, "books")
    assert column_type(conn, "c", "x") == "bigint"


def test_a_function_that_copies_the_key_works_afterwards(conn):
    conn.execute(SERIAL + "CREATE TABLE c (x int);"
                 + function("f()", "INSERT INTO c SELECT max(id) FROM books", "void", "sql"))
    migrate(conn, "books")
    conn.execute("INSERT INTO books DEFAULT VALUES; SELECT f()")
    assert one(conn, "SELECT x FROM c") > 2**40


def test_a_widening_samples_a_large_table_without_reading_it(conn):
    conn.execute(SERIAL + "CREATE TABLE c AS SELECT 1 + n % 50 AS book_id, 'row ' || n AS title"
                          " FROM generate_series(1, 200000) n; ANALYZE c")
    with conn.transaction():
        fetched = "SELECT pg_stat_get_xact_blocks_fetched('c'::regclass)"
        before = one(conn, fetched)
        assert found(conn, ["books"], "blocker") == []
        pages = one(conn, "SELECT relpages FROM pg_class WHERE oid = 'c'::regclass")
        assert 0 < one(conn, fetched) - before < pages / 10
