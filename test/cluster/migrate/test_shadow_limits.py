"""The kinds of key and reference that the shadow method takes, and writes by position."""

import pytest

from harness import one
from migration_helpers import checksum, fails, migrate, plan_all, undo
from shadow_helpers import assert_migrated, columns, make_family, phase_of, run_phase, run_phases


def blockers(conn, tables, **options):
    return {(row.code, row.object) for row in
            plan_all(conn, tables, "blocker", method="shadow", **options)}


def test_a_trigger_that_copies_a_whole_row_blocks_until_accepted(owner):
    make_family(owner, rows=5)
    owner.execute("""
        CREATE TABLE history (id bigint, n bigint);
        CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql AS
            'BEGIN INSERT INTO history SELECT NEW.*; RETURN NULL; END';
        CREATE TRIGGER keep AFTER DELETE ON t FOR EACH ROW EXECUTE FUNCTION keep();
        CREATE FUNCTION add(bigint) RETURNS void LANGUAGE sql AS 'INSERT INTO c VALUES ($1, 1)'""")
    assert blockers(owner, ["t"]) == {("trigger_fails", "trigger keep on table public.t")}
    assert plan_all(owner, ["t"], "blocker", method="copy") == []
    with fails("55000", "SELECT NEW.*", "accept => '{trigger_fails}'"):
        run_phase(owner, "start", "t")
    assert "accepted" in run_phase(owner, "start", "t", accept=["trigger_fails"])
    run_phases(owner, "t", first="backfill")
    owner.execute("SELECT add(1)")
    assert_migrated(owner, children=6)


def test_a_code_that_only_an_earlier_release_had_can_still_be_accepted(owner):
    make_family(owner, rows=5)
    assert "no blocker has" in run_phase(owner, "start", "t", accept=["positional_write"])
    run_phases(owner, "t", first="backfill")
    assert_migrated(owner, children=5)


def test_each_table_keeps_its_column_order(owner):
    owner.execute("""
        CREATE TABLE t (a int, id uuid PRIMARY KEY, boss uuid REFERENCES t, z int);
        CREATE TABLE base (t_id uuid REFERENCES t, n int);
        CREATE TABLE heir (extra uuid REFERENCES t, m int) INHERITS (base)""")
    before = {table: columns(owner, table) for table in ("t", "base", "heir")}
    before["t"].append("id_old")
    run_phases(owner, "t")
    assert {table: columns(owner, table) for table in before} == before


@pytest.mark.parametrize("renumber", [False, True])
def test_references_that_can_have_no_shadow_change_at_finish(owner, renumber):
    owner.execute("""
        CREATE TABLE t (id serial PRIMARY KEY, n int); INSERT INTO t (n) VALUES (1), (2);
        CREATE TABLE r (ids int[], as_text varchar(9), one int, kind text, amount numeric, n int);
        INSERT INTO r VALUES ('{1,1}', '1', 1, 't', 1, 1), (NULL, NULL, 77, 'other', NULL, 0)""")
    run_phases(owner, "t", last="verify", renumber=renumber,
               also=["r.ids", "r.as_text", "r.one when kind = 't'", "r.amount"])
    assert columns(owner, "r")[6:] == ["amount_new"]
    owner.execute("INSERT INTO t (n) VALUES (3);"
                  "INSERT INTO r SELECT ARRAY[id, id], id, id, 't', id, n FROM t WHERE n > 1")
    shown = checksum(owner, "SELECT id_new, n FROM t")
    run_phase(owner, "finish", "t")
    assert checksum(owner, "SELECT id, n FROM t JOIN r USING (n) WHERE ids = ARRAY[id, id] "
                           "AND (as_text, one, amount) = (id::text, id, id)") == shown
    assert one(owner, "SELECT one FROM r WHERE kind = 'other'") == 77


@pytest.mark.parametrize("type, keys", [('text COLLATE "POSIX"', ["a", "B", "c"]),
                                        ("varchar(9)", ["1", "22", "333"]),
                                        ("numeric", [1, 22, 333])])
def test_text_and_numeric_keys(owner, type, keys):
    def add(key):
        owner.execute("INSERT INTO t (id, n) VALUES (%s, %s)", [key, keys.index(key)])
        owner.execute("INSERT INTO c (t_id, n) VALUES (%s, %s)", [key, keys.index(key)])

    owner.execute(f"CREATE TABLE t (id {type} PRIMARY KEY, n int);"
                  f"CREATE TABLE c (t_id {type} REFERENCES t, n int)")
    add(keys[0])
    run_phase(owner, "start", "t")
    add(keys[1])
    run_phases(owner, "t", first="backfill", last="verify")
    add(keys[2])
    shown = checksum(owner, "SELECT id_new, n FROM t JOIN c USING (n) WHERE id_new = t_id_new")
    run_phase(owner, "finish", "t")
    assert checksum(owner, "TABLE c") == shown and shown[0] == 3
    assert_migrated(owner, children=3)


def test_text_that_is_no_bigint_stops_finish_and_not_the_write(owner):
    owner.execute("CREATE TABLE t (id text PRIMARY KEY); INSERT INTO t VALUES ('7')")
    run_phases(owner, "t", last="verify")
    owner.execute("INSERT INTO t VALUES ('007')")
    with fails("55000", "not_a_bigint", "007"):
        run_phase(owner, "finish", "t")


def test_one_key_at_a_time(owner):
    owner.execute("CREATE TABLE t (id serial PRIMARY KEY); CREATE TABLE u (id serial PRIMARY KEY)")
    assert blockers(owner, ["t", "u"]) == {("shadow_several_keys", "2 keys")}


def test_text_that_holds_uuids_and_an_empty_text_key(owner):
    owner.execute("""
        CREATE TABLE t (id uuid PRIMARY KEY); INSERT INTO t VALUES (gen_random_uuid());
        CREATE TABLE note AS SELECT upper(id::text) AS t_id FROM t;
        CREATE TABLE empty (id varchar(36) PRIMARY KEY DEFAULT gen_random_uuid())""")
    run_phases(owner, "t", also=["note.t_id"])
    assert one(owner, "SELECT count(*) FROM note JOIN t ON t.id = t_id") == 1
    run_phases(owner, "empty")
    assert one(owner, "INSERT INTO empty DEFAULT VALUES RETURNING id") > 2 ** 32


def test_a_late_reference_is_widened_unless_it_holds_old_keys(owner):
    owner.execute("CREATE TABLE t (id serial PRIMARY KEY, at timestamptz DEFAULT now());"
                  "INSERT INTO t DEFAULT VALUES; CREATE TABLE late AS SELECT id AS t_id FROM t")
    migrate(owner, "t", time_from="at", exclude=["late.t_id"])
    with fails("55000", "shadow_late_reference", "id_old", "snowflake_migrate()"):
        run_phase(owner, "start", "t", also=["late.t_id"])
    owner.execute("UPDATE late SET t_id = NULL")
    run_phases(owner, "t", also=["late.t_id"])
    owner.execute("INSERT INTO late SELECT id FROM t")
    assert phase_of(owner, "t") == "done"


def test_undo_afterwards(owner):
    owner.execute("""
        CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY);
        CREATE TABLE u (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), boss uuid REFERENCES u);
        INSERT INTO t DEFAULT VALUES; INSERT INTO u DEFAULT VALUES; UPDATE u SET boss = id""")
    old = one(owner, "SELECT id FROM u")
    for table in "tu":
        run_phases(owner, table)
        undo(owner, table)
    assert one(owner, "INSERT INTO t DEFAULT VALUES RETURNING id") == 2
    assert owner.execute("SELECT id, boss FROM u").fetchall() == [(old, old)]
