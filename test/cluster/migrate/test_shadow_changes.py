"""What is made or changed between the phases of the shadow method is there after finish."""

import pytest

from copy_helpers import assert_clean, assert_same_schema
from migration_helpers import checksum, dump_and_restore, fails, migrate, schema_dump
from shadow_helpers import (assert_migrated, both_keys, columns, index_statements, make_family,
                            phase_of, problems, run_phase, run_phases, twin_database)

CHANGES = """
    CREATE INDEX late_index ON c (n, t_id); ALTER TABLE t ADD extra int;
    ALTER TABLE c ALTER t_id SET NOT NULL;
    ALTER TABLE c DROP CONSTRAINT fits, ADD CONSTRAINT fits CHECK (t_id IS NOT NULL AND n > -5);
    DROP INDEX partial; CREATE INDEX partial ON c (t_id) WHERE n > 7;
    CREATE TABLE late AS SELECT id AS t_id, n FROM t;
    ALTER TABLE late ADD FOREIGN KEY (t_id) REFERENCES t;
    CREATE VIEW late_view AS SELECT id FROM t;
    ALTER TABLE c RENAME TO renamed"""

ON_SHADOWS = """
    CREATE VIEW plain AS SELECT id_new, n FROM t;
    CREATE VIEW stacked AS SELECT p.id_new AS id, t.n FROM plain p JOIN t USING (n)
        WHERE t.id IS NOT NULL;
    CREATE VIEW joined AS SELECT t_id_new, n FROM c JOIN e USING (t_id_new, n);
    CREATE VIEW mixed AS SELECT t_id_new, t.n FROM c JOIN t USING (n) WHERE id IS NOT NULL;
    CREATE MATERIALIZED VIEW stored AS SELECT id_new, n FROM t;
    CREATE FUNCTION id_of(int) RETURNS bigint RETURN (SELECT id_new FROM t WHERE n = $1);
    CREATE VIEW called AS SELECT id_of(n), n FROM t;
    CREATE TABLE review (t_id bigint REFERENCES t (id_new), n int);
    INSERT INTO review TABLE plain;
    CREATE INDEX by_shadow ON c (n, t_id_new);
    CREATE POLICY positive ON c USING (t_id_new > 0);
    COMMENT ON COLUMN plain.id_new IS 'the ID'; GRANT SELECT (id_new) ON plain TO PUBLIC"""


@both_keys
def test_schema_changes_are_kept(server, owner, key):
    def load(conn):
        make_family(conn, key, rows=20)
        conn.execute("ALTER TABLE c ADD CONSTRAINT fits CHECK (t_id IS NOT NULL OR n > 0);"
                     "CREATE INDEX partial ON c (t_id) WHERE n > 3")

    with twin_database(server, owner, load) as twin:
        run_phases(owner, "t", last="verify")
        for conn in owner, twin:
            conn.execute(CHANGES)
        shown = checksum(owner, "SELECT id_new, n FROM t")
        run_phase(owner, "finish", "t")
        migrate(twin, "t")
        assert_same_schema(server, owner, twin)
    assert checksum(owner, "TABLE late") == checksum(owner, "TABLE renamed") == shown
    assert_clean(server, owner)


@both_keys
def test_what_uses_the_shadows_carries_on(server, owner, key):
    make_family(owner, key, rows=20)
    owner.execute("CREATE TABLE e AS TABLE c; ALTER TABLE e ADD FOREIGN KEY (t_id) REFERENCES t")
    run_phases(owner, "t", last="verify")
    owner.execute(ON_SHADOWS)
    shown = checksum(owner, "TABLE plain")
    owner.execute("INSERT INTO t (n) VALUES (0)")  # which the materialized view has not seen
    run_phase(owner, "finish", "t")
    owner.execute("DELETE FROM t WHERE n = 0")
    restored = dump_and_restore(server, owner.info.dbname)
    assert checksum(owner, "TABLE stored") == shown
    with server.connect(restored) as copy:
        for conn in owner, copy:
            for rows in "plain", "stacked", "joined", "mixed", "called", "review", "c":
                assert checksum(conn, f"TABLE {rows}") == shown, rows
    server.drop_database(restored)
    assert (columns(owner, "plain"), columns(owner, "c")) == (["id_new", "n"], ["t_id", "n"])
    dump = schema_dump(server, owner.info.dbname)
    for kept in ["btree (n, t_id)", "USING ((t_id > 0))", "IS 'the ID'", "GRANT SELECT(id_new)",
                 "review_t_id_fkey FOREIGN KEY (t_id) REFERENCES public.t(id)"]:
        assert kept in dump
    assert_clean(server, owner)


def test_a_view_of_a_partition_s_shadow(owner):
    make_family(owner, "uuid", rows=20)
    owner.execute("CREATE TABLE log (t_id uuid REFERENCES t, n int) PARTITION BY LIST (n)")
    run_phases(owner, "t", last="verify")
    owner.execute("CREATE TABLE part PARTITION OF log DEFAULT;"
                  "INSERT INTO log (t_id, n) SELECT id, n FROM t;"
                  "CREATE VIEW v AS SELECT t_id_new, n FROM part")
    shown = checksum(owner, "TABLE v")
    run_phase(owner, "finish", "t")
    assert checksum(owner, "TABLE v") == checksum(owner, "SELECT id, n FROM t") == shown


def test_a_view_of_a_column_and_its_shadow_stops_finish(server, owner):
    make_family(owner, "uuid", rows=5)
    run_phases(owner, "t", last="verify")
    owner.execute("CREATE VIEW everything AS TABLE t")
    before = schema_dump(server, owner.info.dbname)
    with fails("55000", "everything", "both public.t.id and its shadow"):
        run_phase(owner, "finish", "t")
    assert "everything" in problems(owner, "t")
    assert schema_dump(server, owner.info.dbname) == before
    owner.execute("DROP VIEW everything")
    run_phase(owner, "finish", "t")
    assert_migrated(owner, children=5)


def test_a_column_whose_foreign_key_was_dropped_keeps_the_ids_that_it_showed(owner):
    make_family(owner, "uuid", rows=5)
    run_phases(owner, "t", last="verify")
    owner.execute("ALTER TABLE c DROP CONSTRAINT c_t_id_fkey")
    run_phase(owner, "finish", "t")
    assert_migrated(owner, children=5)


def test_a_blocker_that_appears_meanwhile_can_be_accepted(owner):
    make_family(owner, rows=5)
    run_phases(owner, "t", last="verify")
    owner.execute("ALTER TABLE c ADD CONSTRAINT small CHECK (t_id < 1000)")
    with fails("55000", "small", "accept => '{check_fails}'"):
        run_phase(owner, "finish", "t")
    assert "small" in problems(owner, "t")
    run_phase(owner, "start", "t", accept=["check_fails"])
    assert problems(owner, "t") == ""
    owner.execute("CREATE VIEW narrow AS SELECT id::smallint FROM t")
    run_phase(owner, "finish", "t", accept=["cast_overflows"])
    assert phase_of(owner, "t") == "done"


@pytest.mark.parametrize("column", ["id", "id_new"])
def test_a_renamed_key_or_shadow_stops_finish(owner, column):
    make_family(owner, "uuid", rows=5)
    run_phases(owner, "t", last="verify")
    owner.execute(f"ALTER TABLE t RENAME {column} TO other")
    with fails("55000", "renamed or dropped"):
        run_phase(owner, "finish", "t")
    owner.execute(f"ALTER TABLE t RENAME other TO {column}")
    run_phase(owner, "finish", "t")
    assert_migrated(owner, children=5)


def test_the_shadows_are_indexed_as_their_originals_are(owner):
    make_family(owner, "uuid", rows=5)
    owner.execute("""
        ALTER TABLE c ADD tag text, ADD place int, ADD UNIQUE (t_id, place) DEFERRABLE;
        CREATE UNIQUE INDEX ON c (lower(tag) text_pattern_ops, t_id DESC) WHERE n > 0""")
    run_phases(owner, "t", last="verify")
    assert index_statements(owner, "t") == []
    assert owner.execute("SELECT indexdef ~ 'UNIQUE', split_part(indexdef, 'USING btree ', 2) "
                         "FROM pg_indexes WHERE indexname ~ '^c_.*_snowflake_' ORDER BY 1"
                         ).fetchall() == [
        (False, "(t_id_new, place)"),
        (True, "(lower(tag) text_pattern_ops, t_id_new DESC) WHERE (n > 0)")]
