"""References with no parent, in a renumbering and its undo."""

import pytest

from copy_helpers import Held, assert_clean, interrupt, migrate_online, paused_after
from harness import one
from migration_helpers import (call, checksum, column_type, dump_and_restore, fails, migrate,
                               new_role, plan, superuser, undo)
from shadow_helpers import run_phase, run_phases

NIL = "00000000-0000-0000-0000-000000000000"
FINISH = {"arguments": "'t'", "procedure": "snowflake_migrate_finish"}
# The key that each type has for the number n.
KEYS = {"int": "(n)", "uuid": "md5((n)::text)::uuid", "text": "('key ' || (n))"}
ALSO = ["log.t_id", "log.many", "log.spelt -> t when kind = t"]
CLAMPED = {"time_from": "made", "time_zone": "UTC", "bad_time": "clamp", "also": ALSO}
every_key = pytest.mark.parametrize("type", KEYS)
every_method = pytest.mark.parametrize("method", [migrate, migrate_online, run_phases])


def add_log(conn, type, *numbers):
    key = KEYS[type]
    conn.execute(f"INSERT INTO log SELECT {key}, ARRAY[{key}, NULL], {key}, 't', n "
                 f"FROM unnest(%s::int[]) n", [list(numbers)])


def add_parent(conn, type, number):
    conn.execute(f"INSERT INTO t SELECT {KEYS[type]}, n FROM coalesce({number}) n")


def make(conn, type):
    """Rows 1 and 2 of the log have parents."""
    conn.execute(f"""CREATE TABLE t (id {type} PRIMARY KEY, n int, made date DEFAULT '2020-01-01');
                     CREATE TABLE log (t_id {type}, many {type}[], spelt text, kind text, n int)""")
    add_parent(conn, type, 1)
    add_parent(conn, type, 2)
    add_log(conn, type, 1, 2)


def assert_kept(conn, type, orphans):
    """The log's columns agree, with one value for each n, and only `orphans` have no parent."""
    assert column_type(conn, "log", "t_id") == "bigint"
    assert one(conn, """SELECT bool_and(many[1] = t_id AND spelt = t_id::text)
                           AND count(DISTINCT (t_id, n)) = count(DISTINCT t_id)
                           AND count(DISTINCT (t_id, n)) = count(DISTINCT n) FROM log""")
    assert one(conn, "SELECT bool_and(t.n = log.n) FROM log JOIN t ON id = t_id")
    lost = dict(conn.execute("SELECT n, t_id FROM log WHERE t_id NOT IN (SELECT id FROM t)"))
    assert sorted(lost) == orphans
    if type == "int":
        assert list(lost) == list(lost.values())
    else:
        assert 2 ** 40 < min(lost.values()) <= max(lost.values()) < one(
            conn, "SELECT snowflake_nextval()")


def assert_undone(conn, type):
    undo(conn, "t")
    key = KEYS[type]
    assert one(conn, f"SELECT bool_and(t_id = {key} AND many[1] = t_id AND spelt = t_id::text) "
                     "FROM log")
    assert own_tables(conn) == []


def own_tables(conn):
    return one(conn, """SELECT ARRAY(SELECT relname::text FROM pg_class WHERE relkind = 'r'
                                     AND starts_with(relname, '_snowflake'))""")


@every_key
@every_method
def test_they_stay_orphans_and_come_back(owner, type, method):
    make(owner, type)
    add_log(owner, type, -1, 0, 7, 7, 8)
    method(owner, "t", renumber=True, also=ALSO)
    assert_kept(owner, type, [-1, 0, 7, 8])
    assert own_tables(owner) == ([] if type == "int" else ["_snowflake_orphans_t"])
    assert_undone(owner, type)


@every_key
@pytest.mark.parametrize("stage", ["map", "fill", "swap"])
def test_those_written_while_the_tables_are_copied(server, owner, type, stage):
    make(owner, type)
    with Held(server, owner, stage, renumber=True, also=ALSO):
        add_log(owner, type, -1, 3, 7, 8)
        add_parent(owner, type, 3)
        add_parent(owner, type, 8)
        owner.execute("DELETE FROM t WHERE n = 8")
    assert_kept(owner, type, [-1, 7, 8])
    assert one(owner, "SELECT min(id) FROM t") > 2 ** 40
    assert_clean(server, owner)
    assert_undone(owner, type)


@every_key
def test_those_written_during_a_shadow_migration(server, owner, type):
    make(owner, type)
    add_log(owner, type, 0)
    run_phases(owner, "t", last="verify", renumber=True, also=ALSO)
    shown = one(owner, "SELECT t_id_new FROM log WHERE n = 0")
    add_log(owner, type, -1, 3, 7)
    add_parent(owner, type, 3)
    with paused_after(server, owner, "copy_wait", **FINISH) as finish:
        add_log(owner, type, 8)
    finish.result()
    assert_kept(owner, type, [-1, 0, 7, 8])
    assert one(owner, "SELECT t_id FROM log WHERE n = 0") == shown
    assert_clean(server, owner)
    assert_undone(owner, type)


@pytest.mark.parametrize("last, next", [("start", "backfill"), ("verify", "finish")])
def test_a_map_that_an_earlier_release_made_takes_a_negative_one(owner, last, next):
    make(owner, "int")
    run_phases(owner, "t", last=last, renumber=True, also=ALSO)
    (map,) = [name for name in own_tables(owner) if name.endswith("_map")]
    owner.execute(f"ALTER TABLE {map} DROP CONSTRAINT rows_fit_between_epoch_and_now, "
                  "ADD CONSTRAINT rows_fit_between_epoch_and_now CHECK (new_id >= 0)")
    add_log(owner, "int", -1)
    run_phases(owner, "t", first=next)
    assert_kept(owner, "int", [-1])


def test_an_abort_leaves_no_saved_values(server, owner):
    make(owner, "uuid")
    add_log(owner, "uuid", 7)
    run_phase(owner, "start", "t", also=ALSO)
    run_phase(owner, "backfill", "t")
    call(owner, "snowflake_migrate_abort", "t")
    assert own_tables(owner) == []
    interrupt(server, owner, arguments="'{t}', also => '{log.t_id,log.many}', "
                                       "exclude => '{log.spelt}'")
    assert len(own_tables(owner)) == 1
    call(owner, "snowflake_migrate_abort", "t")
    assert own_tables(owner) == []


def test_the_old_values_are_private_and_survive_a_dump(server, owner):
    make(owner, "uuid")
    add_log(owner, "uuid", *range(7, 2000))
    reader = new_role(server)
    owner.execute(f"ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO {reader}")
    assert "no parent in public.t in 1993 rows" in migrate(owner, "t", also=ALSO)
    assert not one(owner, "SELECT has_table_privilege(%s, '_snowflake_orphans_t', 'SELECT')",
                   [reader])
    assert one(owner, "SELECT length(record::text) FROM _snowflake.state") < 5000
    with server.connect(dump_and_restore(server, owner.info.dbname)) as restored:
        assert_undone(restored, "uuid")


@every_method
def test_a_superuser_may_migrate_for_an_owner_who_cannot_create(server, owner, method):
    make(owner, "uuid")
    add_log(owner, "uuid", 7)
    with superuser(server, owner) as admin:
        admin.execute(f"ALTER TABLE log OWNER TO postgres; ALTER SCHEMA public OWNER TO postgres;"
                      f"REVOKE CREATE ON SCHEMA public FROM PUBLIC, {owner.info.user}")
        if method is run_phases:  # whose triggers run as the key's owner
            admin.execute(f"ALTER TABLE log OWNER TO {owner.info.user}")
        method(admin, "t", also=ALSO)
        assert one(owner, "SELECT count(*) FROM _snowflake_orphans_t") == 1
        assert_undone(admin, "uuid")


@every_key
def test_a_late_reference_gets_the_same_values(conn, type):
    make(conn, type)
    add_log(conn, type, 7, 8)
    conn.execute("CREATE TABLE late AS SELECT t_id, n FROM log; DELETE FROM log WHERE n = 8")
    rows = checksum(conn, "TABLE late")
    migrate(conn, "t", renumber=True, also=ALSO, exclude=["late.t_id"])
    migrate(conn, "t", also=["late.t_id"])
    assert one(conn, "SELECT count(*) FROM late JOIN log USING (t_id, n)") == 3
    assert_undone(conn, type)
    assert checksum(conn, "TABLE late") == rows


@pytest.mark.parametrize("type, nothing", [("int", "0"), ("uuid", NIL), ("text", "")])
def test_a_column_that_has_only_no_parent_is_ordinary(conn, type, nothing):
    make(conn, type)
    conn.execute(f"ALTER TABLE t ADD parent {type} NOT NULL DEFAULT '{nothing}'")
    assert "no parent" not in migrate(conn, "t", renumber=True, also=[*ALSO, "t.parent"])
    conn.execute(f"INSERT INTO t (id_old, n) SELECT {KEYS[type]}, n FROM coalesce(3) n")
    assert one(conn, "SELECT array_agg(parent) FROM t") == [0, 0, 0]
    undo(conn, "t")
    add_parent(conn, type, 4)
    assert one(conn, "SELECT array_agg(parent::text) FROM t") == [nothing] * 4


def test_a_default_of_zero_that_is_a_rows_key_blocks(conn):
    make(conn, "int")
    add_parent(conn, "int", 0)
    conn.execute("ALTER TABLE log ALTER t_id SET DEFAULT 0")
    with fails("55000", "its default, '0', is the key of a row"):
        migrate(conn, "t", renumber=True, also=ALSO)


@every_key
def test_a_column_with_no_parent_at_all_blocks(conn, type):
    make(conn, type)
    conn.execute("DELETE FROM log")
    add_log(conn, type, 7)
    with fails("55000", "public.log.t_id", "has one in none"):
        migrate(conn, "t", renumber=True, also=ALSO)


@pytest.mark.parametrize("type", ["uuid", "text"])
@pytest.mark.parametrize("is_renumbered", [False, True])
def test_keys_of_another_table_block(conn, type, is_renumbered):
    make(conn, type)
    conn.execute(f"""CREATE TABLE other (id {type} PRIMARY KEY);
                     INSERT INTO other SELECT {KEYS[type]} FROM coalesce(7) n""")
    if is_renumbered:
        migrate(conn, "other")
    add_log(conn, type, 7, 8)
    with fails("55000", "keys of public.other", "when"), conn.transaction():
        migrate(conn, "t", also=ALSO)
    conn.execute("ALTER TABLE log DROP many, DROP spelt")
    migrate(conn, "t", also=["log.t_id -> t when kind = *"])


def test_text_that_is_no_key_stays_in_a_column_that_stays_text(conn):
    make(conn, "uuid")
    conn.execute("INSERT INTO log (spelt, kind, n) VALUES ('n/a', 't', 9)")
    for action, options in ((migrate, {"also": ALSO}), (undo, {})):
        action(conn, "t", **options)
        assert one(conn, "SELECT spelt FROM log WHERE n = 9") == "n/a"


def test_an_integer_that_would_be_a_new_id_blocks(conn):
    make(conn, "int")
    conn.execute("UPDATE t SET made = '1970-01-01' WHERE n = 1")
    add_log(conn, "int", 4096)
    assert {row.code for row in plan(conn, "t", "blocker", worker=1, **CLAMPED)} == {"old_or_new"}
    migrate(conn, "t", worker=2, **CLAMPED)
    assert_kept(conn, "int", [4096])


def test_so_does_one_that_is_written_meanwhile(server, owner):
    make(owner, "int")
    owner.execute("UPDATE t SET made = '1970-01-01' WHERE n = 1")
    with fails("55000", "would be the new ID"), Held(server, owner, worker=1, **CLAMPED):
        add_log(owner, "int", 4096)


@pytest.mark.parametrize("stage", ["fill", "swap"])
def test_one_that_only_looks_like_a_new_id_may_come_meanwhile(server, owner, stage):
    make(owner, "int")
    with Held(server, owner, stage, worker=1, **CLAMPED):
        add_log(owner, "int", 4096)
    assert_kept(owner, "int", [4096])
    assert_clean(server, owner)


def test_a_late_row_passes_over_the_number_that_an_orphan_keeps(server, owner):
    make(owner, "int")
    kept = one(owner, "SELECT snowflake_compose('2024-05-06Z', 1, 0)")
    owner.execute(f"ALTER TABLE log ALTER t_id TYPE bigint; "
                  f"INSERT INTO log VALUES ({kept}), ({kept + 1})")
    with Held(server, owner, worker=1, **CLAMPED) as held:
        owner.execute("INSERT INTO t VALUES (3, 3, '2024-05-06')")
    assert one(owner, "SELECT id FROM t WHERE n = 3") == kept + 2
    assert "checking the migration again" not in held.notices


@pytest.mark.parametrize("renumber", [False, True])
def test_undo_gives_no_row_the_key_that_an_orphan_has(conn, renumber):
    make(conn, "int")
    add_log(conn, "int", 3)
    migrate(conn, "t", renumber=renumber, also=ALSO)
    conn.execute("INSERT INTO t " + ("(id_old) VALUES (3)" if renumber else "DEFAULT VALUES"))
    with fails("55000", "public.log.t_id", "is the key that a row of public.t would get"):
        undo(conn, "t", renumber=True)


@every_key
def test_undo_keeps_the_history_of_a_row_that_was_deleted_since(conn, type):
    make(conn, type)
    add_log(conn, type, 2)
    migrate(conn, "t", renumber=True, also=ALSO)
    conn.execute("DELETE FROM t WHERE n = 2")
    assert "is the ID of no row of public.t" in undo(conn, "t")
    assert conn.execute("""
        SELECT count(t_id), count(DISTINCT t_id), bool_and(many[1] = t_id AND spelt = t_id::text)
        FROM log WHERE t_id NOT IN (SELECT id FROM t)""").fetchone() == (2, 1, True)


@pytest.mark.parametrize("renumber", [False, True])
def test_a_condition_that_no_row_meets_blocks_until_it_is_recorded(conn, renumber):
    make(conn, "int")
    conn.execute("ALTER TABLE log DROP many, DROP spelt")
    with fails("55000", "no row has kind = 'T'", "values of kind are 't'"), conn.transaction():
        migrate(conn, "t", renumber=renumber, also=["log.t_id -> t when kind = T"])
    migrate(conn, "t", also=["log.t_id -> t when kind = t"], activate=False)
    conn.execute("UPDATE log SET kind = 'other', t_id = 9")
    migrate(conn, "t", renumber=renumber, also=["log.t_id -> t when kind = t"])
