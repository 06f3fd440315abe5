"""Finish copies the tables: what is written, switched off or stopped while it does."""

import pytest

from copy_helpers import assert_clean, interrupt, paused_after
from harness import one
from migration_helpers import checksum, fails, new_role, schema_dump, superuser
from shadow_helpers import (assert_migrated, both_keys, make_family, phase_of, run_phase,
                            run_phases)

WRITE = "WITH new AS (INSERT INTO t (n) VALUES (%s) RETURNING id, n) INSERT INTO c TABLE new"
FINISH = {"procedure": "snowflake_migrate_finish", "arguments": "'t'"}


@both_keys
def test_a_write_by_position_means_the_same_in_every_phase(owner, key):
    make_family(owner, key, rows=600)
    for phase in "start", "backfill", "indexes", "verify", "finish":
        run_phase(owner, phase, "t")
        owner.execute("INSERT INTO c VALUES ((SELECT id FROM t WHERE n = 7), 7)")
    assert_migrated(owner, children=605)


def test_exclusions_and_what_counts_on_the_order_of_columns(owner):
    make_family(owner, "uuid", rows=5)
    owner.execute("""
        ALTER TABLE c ADD CONSTRAINT apart EXCLUDE (t_id WITH =);
        CREATE TABLE edge (a uuid REFERENCES t, b uuid REFERENCES t, CHECK (a < b));
        CREATE VIEW by_alias AS SELECT x, y FROM t AS renamed(x, y);
        CREATE VIEW child_by_alias AS SELECT x, y FROM c AS renamed(x, y)""")
    if owner.info.server_version >= 150000:  # 14 does not record which columns such a view uses
        owner.execute("CREATE FUNCTION all_t() RETURNS SETOF t LANGUAGE sql AS 'TABLE t';"
                      "CREATE VIEW by_function AS SELECT id, n FROM all_t()")
    run_phases(owner, "t")
    for view, in owner.execute("SELECT viewname FROM pg_views WHERE viewname ~ 'by_'").fetchall():
        assert checksum(owner, f"TABLE {view}") == checksum(owner, "SELECT id, n FROM t")
    with fails("23P01", "apart"):
        owner.execute("INSERT INTO c TABLE c")


@pytest.mark.parametrize("routine", ["copy_fill_map", "copy_index", "copy_wait"])
def test_rows_that_are_written_meanwhile_keep_the_ids_that_they_showed(server, owner, routine):
    make_family(owner, "uuid")
    owner.execute("CREATE TABLE audit AS SELECT id AS t_id, n FROM t")
    run_phases(owner, "t", last="verify", also=["audit.t_id"])
    with paused_after(server, owner, routine, **FINISH) as finish:
        owner.execute(WRITE, [-1])
        owner.execute("INSERT INTO c (t_id_new, n) SELECT id_new, n FROM t WHERE n = -1;"
                      "DELETE FROM c WHERE n < 3 AND n > 0; DELETE FROM t WHERE n = 1;"
                      "UPDATE t SET id = gen_random_uuid() WHERE n = 2")
        assert phase_of(owner, "t") == "ready"
        shown = [checksum(owner, f"SELECT {column}_new, n FROM {table}")
                 for table, column in [("t", "id"), ("c", "t_id"), ("audit", "t_id")]]
    finish.result()
    assert [checksum(owner, rows)
            for rows in ("SELECT id, n FROM t", "TABLE c", "TABLE audit")] == shown
    assert_migrated(owner)
    assert_clean(server, owner)


def test_a_write_that_gets_past_a_trigger_meanwhile_stops_it(server, owner):
    """The backfill that mends it moves the row, which the copy must follow."""
    make_family(owner, "uuid", rows=50)
    run_phases(owner, "t", last="verify")
    trigger = one(owner, "SELECT tgname FROM pg_trigger WHERE tgrelid = 'c'::regclass "
                         "AND NOT tgisinternal")
    with paused_after(server, owner, "copy_wait", **FINISH) as finish:
        owner.execute(f"""
            ALTER TABLE c DISABLE TRIGGER USER;
            UPDATE c SET (t_id, n) = (SELECT id, n FROM t WHERE n = 1) WHERE n = 2;
            ALTER TABLE c ENABLE ALWAYS TRIGGER {trigger}""")
    with fails("55000", "wrong in 1 rows"):
        finish.result()
    run_phases(owner, "t", first="backfill", last="verify")
    owner.execute("DELETE FROM c WHERE n = 1")
    run_phase(owner, "finish", "t")
    assert_migrated(owner, children=48)


@pytest.mark.parametrize("then", ["finish", "abort"])
def test_a_finish_that_was_stopped(server, owner, then):
    make_family(owner, "uuid")
    before = schema_dump(server, owner.info.dbname)
    run_phases(owner, "t", last="verify")
    interrupt(server, owner, "copy_wait", **FINISH)
    work = "SELECT array_agg(rel::oid ORDER BY rel) FROM _snowflake.work_tables()"
    copies = one(owner, work)
    owner.execute("CALL snowflake_migrate_abort(NULL)")
    assert copies and one(owner, work) == copies
    owner.execute(WRITE, [-1])
    run_phase(owner, then, "t")
    assert_clean(server, owner)
    if then == "abort":
        assert schema_dump(server, owner.info.dbname) == before
    else:
        assert_migrated(owner, children=501)


def test_a_finish_that_was_stopped_after_its_swap(server, owner):
    make_family(owner, "uuid")
    owner.execute("CREATE MATERIALIZED VIEW m AS TABLE c")
    run_phases(owner, "t", last="verify")
    interrupt(server, owner, "copy_tidy", **FINISH)
    assert phase_of(owner, "t") == "swapped"
    with fails("55000", "cannot be aborted"):
        run_phase(owner, "abort", "t")
    owner.execute(one(owner, "SELECT next_command FROM snowflake_migrations"))
    assert checksum(owner, "TABLE m") == checksum(owner, "TABLE c")
    assert one(owner, "SELECT next_command FROM snowflake_migrations") is None
    assert_migrated(owner)
    assert_clean(server, owner)


def test_finish_with_nothing_left_to_change(owner):
    owner.execute("CREATE TABLE t (id bigserial PRIMARY KEY)")
    run_phases(owner, "t")
    owner.execute("CREATE TABLE late (t_id int REFERENCES t)")
    run_phases(owner, "t", last="verify")
    owner.execute("DROP TABLE late")
    run_phase(owner, "finish", "t")
    assert phase_of(owner, "t") == "done"


def test_a_trigger_that_is_added_behind_the_migration_s_has_the_rows_verified_again(owner):
    make_family(owner, "uuid", rows=5)
    run_phases(owner, "t", last="verify")
    owner.execute("""
        CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS
            'BEGIN NEW.t_id := (SELECT id FROM t WHERE n = NEW.n); RETURN NEW; END';
        CREATE TRIGGER zzz BEFORE INSERT ON c FOR EACH ROW EXECUTE FUNCTION f();
        INSERT INTO c (n) VALUES (1)""")
    with fails("55000", "missing or wrong in 1 rows"):
        run_phase(owner, "finish", "t")
    run_phases(owner, "t", first="backfill")
    assert_migrated(owner, children=6)


@pytest.mark.parametrize("then", ["finish", "abort"])
def test_nothing_is_left_behind_when_the_tables_have_changed_hands(server, owner, then):
    make_family(owner, "uuid", rows=5)
    run_phases(owner, "t", last="verify")
    heir = new_role(server)
    with superuser(server, owner) as admin:
        admin.execute(f"GRANT ALL ON SCHEMA public TO {heir};"
                      f"ALTER TABLE t OWNER TO {heir}; ALTER TABLE c OWNER TO {heir}")
        run_phase(admin, then, "t")
    assert "_snowflake_" not in schema_dump(server, owner.info.dbname)
