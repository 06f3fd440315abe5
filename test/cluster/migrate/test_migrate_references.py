"""References without a foreign key: polymorphic, text, arrays and those named late."""

import pytest

from harness import one
from migration_helpers import (call, checksum, column_type, dump_and_restore, fails, findings,
                               migrate, migrate_all, owned_database, undo)

KEYS = {"int": "serial", "uuid": "uuid DEFAULT gen_random_uuid()",
        "text": "text DEFAULT md5(random()::text) || '!'"}
PAIRS = """SELECT r.n, coalesce(p.n, v.n) FROM remark r
           LEFT JOIN photo p ON owner_type = 'Photo' AND p.id::text = owner_id::text
           LEFT JOIN video v ON owner_type = 'Video' AND v.id::text = owner_id::text"""
PHOTO, VIDEO = (f"remark.owner_id -> {name.lower()} when owner_type = '{name}'"
                for name in ("Photo", "Video"))
# As a renumbering by an earlier release left two tables with the same times.
SAME_IDS = "UPDATE video v SET id = p.id FROM photo p WHERE p.n = v.n"


def make_parent(conn, name="photo", key="int"):
    conn.execute(f"""CREATE TABLE {name} (id {KEYS[key]} PRIMARY KEY, n int,
                                          made timestamptz DEFAULT '2020-01-01Z');
                     INSERT INTO {name} (n) SELECT generate_series(3, 1, -1)""")


def make_remarks(conn, key, holder):
    make_parent(conn, "photo", key)
    make_parent(conn, "video", key)
    conn.execute(f"""
        CREATE TABLE remark (owner_type text, owner_id {holder}, n int) PARTITION BY HASH (n);
        CREATE TABLE remark_all PARTITION OF remark FOR VALUES WITH (MODULUS 1, REMAINDER 0);
        CREATE INDEX ON remark (owner_type, owner_id);
        INSERT INTO remark SELECT 'Photo', id, n FROM photo
            UNION ALL SELECT 'Video', id, -n FROM video UNION ALL SELECT NULL, NULL, 0""")


@pytest.mark.parametrize("key, holder, after", [
    ("int", "int", "bigint"), ("int", "varchar(9)", "character varying(20)"),
    ("uuid", "uuid", "bigint"), ("uuid", "text", "text"), ("text", "text", "text")])
def test_a_polymorphic_column_follows_each_of_its_parents(conn, key, holder, after):
    make_remarks(conn, key, holder)
    rows = checksum(conn, PAIRS)
    migrate_all(conn, also=[PHOTO, VIDEO], renumber=True)
    assert checksum(conn, PAIRS) == rows
    assert column_type(conn, "remark_all", "owner_id") == after


@pytest.mark.parametrize("key, holder", [("int", "int"), ("uuid", "text")])
def test_rows_of_another_type_keep_their_values_until_their_turn(conn, key, holder):
    make_remarks(conn, key, holder)
    rows = checksum(conn, PAIRS)
    for action in (lambda: migrate(conn, "photo", also=[PHOTO], time_from="made"),
                   lambda: migrate(conn, "video", also=[VIDEO], time_from="made"),
                   lambda: undo(conn, "photo")):
        action()
        assert checksum(conn, PAIRS) == rows


def test_rows_of_another_type_block_when_the_column_must_change_type(conn):
    make_remarks(conn, "uuid", "uuid")
    with fails("55000", "covers the owner_type of 3 rows (such as Video"), conn.transaction():
        migrate(conn, "photo", also=[PHOTO])


def test_a_polymorphic_column_without_when_blocks_only_a_renumbering(conn):
    make_remarks(conn, "int", "int")
    rows = checksum(conn, PAIRS)
    options = {"also": ["remark.owner_id"], "time_from": "made"}
    with fails("55000", "-> public.photo when owner_type = "), conn.transaction():
        migrate(conn, "photo", **options)
    migrate(conn, "photo", also=["remark.owner_id"], activate=False)
    with fails("55000", "it looks polymorphic"), conn.transaction():
        migrate(conn, "photo", time_from="made")
    migrate(conn, "photo", also=[PHOTO], time_from="made")
    undo(conn, "photo")
    assert checksum(conn, PAIRS) == rows


def test_a_star_says_that_every_row_refers_to_the_key(conn):
    make_parent(conn)
    conn.execute("CREATE TABLE print AS SELECT id AS photo_id, 'matte' AS photo_type FROM photo")
    migrate(conn, "photo", also=["print.photo_id when photo_type = *"], time_from="made")
    assert one(conn, "SELECT count(*) FROM print JOIN photo ON id = photo_id") == 3


def test_a_generic_relation_whose_content_types_are_renumbered_in_the_same_call(conn):
    make_parent(conn)
    conn.execute("""
        CREATE TABLE content_type (id serial PRIMARY KEY);
        INSERT INTO content_type SELECT FROM generate_series(1, 5);
        CREATE TABLE entry (content_type_id int REFERENCES content_type, object_id text, n int);
        INSERT INTO entry SELECT 4, id, n FROM photo;
        INSERT INTO entry VALUES (5, '1', 0), (5, 'a slug', 0), (4, '', 0)""")
    migrate_all(conn, also=["entry.object_id -> photo when content_type_id = 4"], renumber=True)
    assert one(conn, "SELECT count(*) FROM entry e JOIN photo p ON p.id::text = object_id "
                     "AND p.n = e.n") == 3
    assert one(conn, "SELECT array_agg(object_id ORDER BY 1) FROM entry WHERE n = 0"
               ) == ["1", "a slug", ""]
    undo(conn, "content_type")
    undo(conn, "photo")
    assert one(conn, "SELECT count(*) FROM entry WHERE object_id = '1'") == 2


@pytest.mark.parametrize("written, value", [
    ("'It''s'", "It's"), ("Admin::Photo", "Admin::Photo"), ("'*'", "*"),
    ("'a -> b when '", "a -> b when "),
    ("x'; DROP TABLE photo; --", "x'; DROP TABLE photo; --"), ("'%s\\'", "%s\\")])
def test_the_value_of_when_is_data(conn, written, value):
    make_parent(conn)
    conn.execute('CREATE TABLE "a -> b" ("when" text, "x.y" int)')
    conn.execute("""INSERT INTO "a -> b" VALUES (%s, 1), ('other', 1)""", [value])
    migrate(conn, "photo", time_from="made",
            also=[f' public . "a -> b"."x.y"->PHOTO  WHEN "when"={written} '])
    assert one(conn, 'SELECT array_agg("when") FROM "a -> b" WHERE "x.y" > 1') == [value]


@pytest.mark.parametrize("entry", [
    "remark.owner_id when absent = 1", "remark.owner_id when owner_type", "remark.owner_id ->",
    "remark.owner_id when owner_type = 'a' OR true", "remark.owner_id -> video"])
def test_an_entry_that_cannot_be_read(conn, entry):
    make_remarks(conn, "int", "int")
    with fails("22023"):
        migrate(conn, "photo", also=[entry])


def test_a_value_that_no_row_has_blocks(conn):
    make_remarks(conn, "int", "int")
    with fails("55000", "no row has owner_type = 'photo'", "'Photo', 'Video'"):
        migrate(conn, "photo", also=[PHOTO.replace("'Photo'", "'photo'")], time_from="made")


@pytest.mark.parametrize("key, element, after", [
    ("int", "int", "bigint[]"), ("int", "text", "text[]"), ("uuid", "uuid", "bigint[]"),
    ("uuid", "text", "text[]"), ("text", "text", "bigint[]")])
def test_arrays_keep_their_shape_and_their_empty_default(conn, key, element, after):
    make_parent(conn, key=key)
    conn.execute(f"""
        CREATE TABLE album (photos {element}[] DEFAULT '{{}}', n int);
        CREATE INDEX ON album USING gin (photos);
        INSERT INTO album SELECT ARRAY[[id, NULL], [id, id]], n FROM photo;
        INSERT INTO album VALUES (NULL, 0), (DEFAULT, 0)""")
    query = ("SELECT a.n, p.n, array_dims(photos), photos[1][2] FROM album a "
             "LEFT JOIN photo p ON p.id::text = photos[2][1]::text")
    rows = checksum(conn, query)
    migrate(conn, "photo", also=["album.photos"], time_from="made")
    assert checksum(conn, query) == rows and column_type(conn, "album", "photos") == after
    assert one(conn, "INSERT INTO album DEFAULT VALUES RETURNING photos") == []
    conn.execute("DELETE FROM album WHERE n IS NULL")
    undo(conn, "photo")
    assert checksum(conn, query) == rows
    assert column_type(conn, "album", "photos") == element.replace("int", "integer") + "[]"


def test_a_widening_gives_text_and_arrays_room_and_leaves_long_text_alone(conn):
    make_parent(conn)
    conn.execute("""CREATE TABLE tight (short varchar(10) COLLATE "C", list smallint[]);
                    CREATE TABLE roomy (x text); INSERT INTO tight VALUES ('1', '{1}')""")
    file = one(conn, "SELECT pg_relation_filenode('roomy')")
    migrate(conn, "photo", also=["tight.short", "tight.list", "roomy.x"])
    conn.execute("INSERT INTO tight SELECT id, ARRAY[id] FROM snowflake_nextval() id")
    assert one(conn, "SELECT pg_collation_for(short) FROM tight") == '"C"'
    assert one(conn, "SELECT pg_relation_filenode('roomy')") == file


@pytest.mark.parametrize("key, holder", [
    ("int", "int"), ("int", "bigint"), ("int", "text"), ("uuid", "uuid"), ("uuid", "text"),
    ("text", "text")])
def test_a_late_reference_is_remapped_once_after_renames(conn, key, holder):
    make_parent(conn, key=key)
    conn.execute(f"CREATE TABLE late AS SELECT id::{holder} AS photo, n FROM photo")
    migrate(conn, "photo", time_from="made", exclude=["late.photo"])
    conn.execute("ALTER TABLE photo RENAME id TO number; ALTER TABLE photo RENAME id_old TO was;"
                 "ALTER TABLE photo RENAME TO picture; INSERT INTO picture (n) VALUES (4)")
    if holder in ("bigint", "text"):  # the application has written new IDs there since
        conn.execute("INSERT INTO late SELECT number, n FROM picture WHERE n = 4")
    migrate(conn, "picture", also=["late.photo"])
    conn.execute("ALTER TABLE late RENAME photo TO picture")
    assert "already migrated" in migrate(conn, "picture", also=["late.picture"])
    assert one(conn, "SELECT bool_and(p.n IS NOT DISTINCT FROM l.n) FROM late l "
                     "LEFT JOIN picture p ON number::text = l.picture::text")
    assert one(conn, "SELECT key FROM snowflake_migrations") == "number"


@pytest.mark.parametrize("key", KEYS)
def test_a_late_array_of_text_may_mix_old_keys_and_new_ids(conn, key):
    make_parent(conn, key=key)
    migrate(conn, "photo", time_from="made")
    rows = """SELECT ARRAY[[{0}::text, NULL], [id::text, {0}::text]] AS a, ARRAY[id::text] AS b,
                     ARRAY[]::text[] AS c, NULL::text[] AS d, n FROM photo"""
    conn.execute("CREATE TABLE late AS " + rows.format("id_old"))
    migrate(conn, "photo", also=[f"late.{column}" for column in "abcd"])
    assert checksum(conn, "TABLE late") == checksum(conn, rows.format("id"))


def test_a_late_reference_that_cannot_be_remapped_blocks(conn):
    make_parent(conn)
    migrate(conn, "photo", time_from="made")
    conn.execute("CREATE TABLE late AS SELECT 1::bigint AS photo;"
                 "INSERT INTO photo (id) VALUES (1)")
    with fails("55000", "both an ID of public.photo and an old key"), conn.transaction():
        migrate(conn, "photo", also=["late.photo"])
    conn.execute("ALTER TABLE photo DROP id_old; UPDATE late SET photo = 2")
    with fails("55000", "no parent in public.photo"), conn.transaction():
        migrate(conn, "photo", also=["late.photo"])


def test_the_notice_names_no_column_of_old_keys_once_it_is_dropped(conn):
    make_parent(conn)
    assert "old keys are in column id_old." in migrate(conn, "photo", time_from="made")
    conn.execute("ALTER TABLE photo DROP id_old, ALTER id DROP DEFAULT")
    assert "old keys has been dropped" in migrate(conn, "photo")


def test_a_record_follows_renames_through_a_dump_and_keeps_fields_that_it_does_not_know(server):
    with owned_database(server) as conn:
        make_remarks(conn, "int", "int")
        rows = checksum(conn, PAIRS)
        migrate(conn, "photo", also=[PHOTO], time_from="made")
        put = ("INSERT INTO _snowflake.incoming_records "
               "SELECT record || %s::jsonb FROM _snowflake.dumped_records()")
        conn.execute(put, ['{"from the future": 7}'])
        with fails("0A000", "unknown version, 2"):
            conn.execute(put, ['{"version": 2}'])
        conn.execute("ALTER TABLE photo RENAME id_old TO was; ALTER TABLE remark RENAME owner_type "
                     "TO kind")
        with server.connect(dump_and_restore(server, conn.info.dbname)) as copy:
            assert one(copy, "SELECT record->'from the future' FROM _snowflake.state") == 7
            call(copy, "snowflake_migrate_undo", "photo")
            assert checksum(copy, PAIRS.replace("owner_type", "kind")) == rows
            assert one(copy, "SELECT max(id) FROM photo") == 3


def make_remarks_by_type(conn):
    """Each type has a partition, and only the photos' has a foreign key."""
    make_parent(conn, "photo")
    make_parent(conn, "video")
    conn.execute("""
        CREATE TABLE remark (owner_type text, owner_id int, n int) PARTITION BY LIST (owner_type);
        CREATE TABLE on_photo PARTITION OF remark (owner_id REFERENCES photo)
            FOR VALUES IN ('Photo');
        CREATE TABLE on_video PARTITION OF remark FOR VALUES IN ('Video');
        INSERT INTO remark SELECT 'Photo', id, n FROM photo
            UNION ALL SELECT 'Video', id, -n FROM video""")


def test_a_foreign_key_on_one_partition_does_not_claim_the_others(conn):
    make_remarks_by_type(conn)
    rows = checksum(conn, PAIRS)
    with fails("55000", "it looks polymorphic"), conn.transaction():
        migrate(conn, "photo", time_from="made")
    conn.execute("ALTER TABLE on_video ADD FOREIGN KEY (owner_id) REFERENCES video")
    for action in (lambda: migrate(conn, "photo", also=[PHOTO], time_from="made"),
                   lambda: undo(conn, "photo"),
                   lambda: migrate_all(conn, also=[PHOTO, VIDEO], renumber=True)):
        action()
        assert checksum(conn, PAIRS) == rows


@pytest.mark.parametrize("value", ["'Photo'", "*"])
def test_nor_does_it_in_undo_for_a_table_made_since(conn, value):
    make_parent(conn, "photo")
    make_parent(conn, "video")
    migrate_all(conn, time_from="made", renumber=True)
    conn.execute(SAME_IDS)
    conn.execute("""
        CREATE TABLE remark (owner_type text, owner_id bigint) PARTITION BY LIST (owner_type);
        CREATE TABLE on_photo PARTITION OF remark (owner_id REFERENCES photo)
            FOR VALUES IN ('Photo');
        CREATE TABLE on_video PARTITION OF remark FOR VALUES IN ('Video');
        INSERT INTO remark SELECT 'Photo', id FROM photo UNION ALL SELECT 'Video', id FROM video""")
    with fails("55000", "it looks polymorphic"), conn.transaction():
        undo(conn, "photo")
    migrate(conn, "photo", also=[f"remark.owner_id when owner_type = {value}"])
    if value != "*":
        migrate(conn, "video", also=[VIDEO])
    undo(conn, "photo")
    assert one(conn, "SELECT max(owner_id) FROM on_photo") == 3
    assert one(conn, "SELECT max(owner_id) = 3 FROM on_video") == (value == "*")


def test_a_foreign_key_to_another_table_does_not_excuse_a_polymorphic_column(conn):
    make_remarks(conn, "int", "int")
    conn.execute("""CREATE TABLE thread AS SELECT owner_type AS a, owner_id AS b FROM remark;
                    ALTER TABLE thread ADD UNIQUE (a, b);
                    ALTER TABLE remark ADD FOREIGN KEY (owner_type, owner_id)
                        REFERENCES thread (a, b)""")
    with fails("55000", "it looks polymorphic"):
        migrate(conn, "photo", also=["remark.owner_id"], time_from="made")


def test_small_numbers_in_a_sibling_with_no_foreign_key_are_not_taken_on_trust(conn):
    make_parent(conn)
    conn.execute("""CREATE TABLE note (about int); CREATE TABLE on_video () INHERITS (note);
                    CREATE TABLE on_photo (FOREIGN KEY (about) REFERENCES photo) INHERITS (note)""")
    doubt = "only some of its tables have the foreign key"
    assert doubt in findings(conn, "photo", "blocker", time_from="made")
    conn.execute("DROP TABLE note CASCADE")
    conn.execute("""CREATE TABLE pin (board text, about int) PARTITION BY LIST (board);
                    CREATE TABLE photos PARTITION OF pin (about REFERENCES photo)
                        FOR VALUES IN ('photos');
                    CREATE TABLE videos PARTITION OF pin DEFAULT;
                    INSERT INTO pin VALUES ('photos', 1), ('videos', 1)""")
    with fails("55000", f"public.pin.about: {doubt}"), conn.transaction():
        migrate(conn, "photo", time_from="made")
    migrate(conn, "photo", also=["pin.about when board = 'photos'"], time_from="made")
    assert one(conn, "SELECT array_agg(about = 1 ORDER BY board) FROM pin") == [False, True]


def test_naming_one_child_does_not_renumber_its_siblings(conn):
    make_parent(conn)
    conn.execute("""CREATE TABLE note (about int); CREATE TABLE on_photo () INHERITS (note);
                    CREATE TABLE on_video () INHERITS (note); INSERT INTO on_video VALUES (1)""")
    with fails("55000", "only public.on_photo is named"), conn.transaction():
        migrate(conn, "photo", also=["on_photo.about"], time_from="made")
    migrate(conn, "photo", also=["note.about"], time_from="made")
    assert one(conn, "SELECT count(*) FROM note JOIN photo ON id = about") == 1


def test_a_condition_reads_an_inherited_column_before_that_is_renumbered(conn):
    make_parent(conn)
    conn.execute("""
        CREATE TABLE kind (id serial PRIMARY KEY); INSERT INTO kind DEFAULT VALUES;
        CREATE TABLE base (kind_id int REFERENCES kind);
        CREATE TABLE entry (about int) INHERITS (base); INSERT INTO entry VALUES (1, 2)""")
    migrate_all(conn, also=["entry.about -> photo when kind_id = 1"], renumber=True)
    assert one(conn, "SELECT array_agg(id_old) FROM entry JOIN photo ON id = about") == [2]


def test_a_late_reference_cannot_overwrite_the_old_keys(conn):
    conn.execute("CREATE TABLE t (id uuid PRIMARY KEY); INSERT INTO t VALUES (gen_random_uuid());"
                 "CREATE TABLE late AS SELECT id AS t_id FROM t")
    migrate(conn, "t", exclude=["late.t_id"])
    conn.execute("ALTER TABLE late ADD FOREIGN KEY (t_id) REFERENCES t (id_old)")
    with fails("55000", "t.id_old: it has the old keys"):
        migrate(conn, "t", also=["late.t_id"])


@pytest.mark.parametrize("ids_are_shared", [False, True])
def test_undo_leaves_no_row_of_a_newer_type_behind(conn, ids_are_shared):
    make_remarks(conn, "int", "int")
    migrate_all(conn, also=[PHOTO, VIDEO], time_from="made", renumber=True)
    conn.execute("UPDATE remark SET owner_type = 'Scan' WHERE n = 3")
    if ids_are_shared:
        conn.execute(SAME_IDS)
        with fails("55000", "no migration was given, in 1 row"), conn.transaction():
            undo(conn, "photo")
        migrate(conn, "photo", also=[PHOTO.replace("'Photo'", "'Scan'")])
    undo(conn, "photo")
    assert one(conn, "SELECT owner_id FROM remark WHERE n = 3") == 1


def test_uuid_parents_go_back_one_by_one_once_their_column_is_text(conn):
    make_remarks(conn, "uuid", "uuid")
    rows = checksum(conn, PAIRS)
    migrate_all(conn, ["photo", "video"], also=[PHOTO, VIDEO])
    with fails("55000", "change the column to text first"), conn.transaction():
        undo(conn, "photo")
    conn.execute("ALTER TABLE remark ALTER owner_id TYPE text")
    undo(conn, "photo")
    undo(conn, "video")
    assert checksum(conn, PAIRS) == rows


def test_a_condition_replaces_the_star_that_a_widening_was_given(conn):
    make_remarks(conn, "int", "int")
    rows = checksum(conn, PAIRS)
    migrate(conn, "photo", also=["remark.owner_id when owner_type = *"], activate=False)
    for action in (lambda: migrate(conn, "photo", also=[PHOTO], time_from="made"),
                   lambda: undo(conn, "photo")):
        action()
        assert checksum(conn, PAIRS) == rows


@pytest.mark.parametrize("holder", ["int", "bigint"])
def test_a_late_reference_to_a_key_whose_record_is_gone_is_warned_of(conn, holder):
    make_parent(conn)
    conn.execute(f"CREATE TABLE late AS SELECT id::{holder} AS photo FROM photo")
    migrate(conn, "photo", time_from="made", exclude=["late.photo"])
    conn.execute("DELETE FROM _snowflake.state")
    assert "has no parent in 3 rows" in migrate(conn, "photo", also=["late.photo"])
