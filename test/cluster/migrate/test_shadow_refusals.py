"""What the shadow method refuses at start and at finish, and what its plan warns of."""

from harness import one
from migration_helpers import fails, findings, schema_dump
from shadow_helpers import (assert_migrated, index_statements, make_family, phase_of, problems,
                            run_phase, run_phases)


def test_finish_is_refused_until_verification_holds(owner):
    make_family(owner, "uuid")
    owner.execute("CREATE TABLE audit AS SELECT id AS t_id FROM t")
    with fails("55000", "no online migration"):
        run_phase(owner, "finish", "t")
    run_phase(owner, "start", "t", also=["audit.t_id"])
    with fails("55000", "backfill is not complete"):
        run_phase(owner, "finish", "t")
    with fails("55000", "backfill"):
        index_statements(owner, "t")
    run_phase(owner, "backfill", "t")
    with fails("55000", "snowflake_migrate_indexes"):
        run_phase(owner, "finish", "t")
    run_phases(owner, "t", first="indexes", last="verify")

    owner.execute("""CREATE TABLE other AS SELECT md5('other')::uuid AS id;
                     ALTER TABLE other ADD PRIMARY KEY (id); INSERT INTO audit TABLE other""")
    with fails("55000", "public.audit.t_id", "keys of public.other"):
        run_phase(owner, "finish", "t")
    owner.execute("DELETE FROM audit WHERE t_id = md5('other')::uuid")

    trigger = one(owner, "SELECT tgname FROM pg_trigger WHERE tgrelid = 'c'::regclass "
                         "AND NOT tgisinternal")
    owner.execute("ALTER TABLE c DISABLE TRIGGER USER")
    owner.execute("UPDATE c SET (t_id, n) = (SELECT id, n FROM t WHERE n = 1) WHERE n = 2")
    owner.execute("ALTER TABLE c ENABLE TRIGGER USER")
    assert "ENABLE ALWAYS TRIGGER" in problems(owner, "t")
    owner.execute(f"ALTER TABLE c ENABLE ALWAYS TRIGGER {trigger}")
    with fails("55000", "public.c.t_id", "wrong in 1 rows"):
        run_phase(owner, "finish", "t")
    run_phases(owner, "t", first="backfill", last="indexes")
    run_phase(owner, "finish", "t")  # verifies by itself
    assert_migrated(owner)
    with fails("55000", "cannot be aborted"):
        run_phase(owner, "abort", "t")


def test_abort_finds_a_renamed_table(server, owner):
    make_family(owner)
    before = schema_dump(server, owner.info.dbname)
    run_phases(owner, "t", last="verify")
    owner.execute("ALTER TABLE c RENAME TO renamed")
    run_phase(owner, "abort", "t")
    owner.execute("ALTER TABLE renamed RENAME TO c")
    assert schema_dump(server, owner.info.dbname) == before
    assert phase_of(owner, "t") is None


def test_what_cannot_be_done_online_is_a_blocker_at_start(server, owner):
    make_family(owner, "uuid")
    owner.execute("""
        ALTER TABLE c ADD t_id_new int, ADD CONSTRAINT apart EXCLUDE ((t_id::text) WITH =);
        CREATE TABLE edge (a uuid REFERENCES t, b uuid REFERENCES t);
        CREATE RULE mirror AS ON UPDATE TO edge DO NOTIFY changed;
        ALTER TABLE edge ENABLE ALWAYS RULE mirror;
        CREATE PUBLICATION feed FOR TABLE edge""")
    before = schema_dump(server, owner.info.dbname)
    names = ["t_id_new", "apart", "mirror", "feed"]
    with fails("55000", *names):
        run_phase(owner, "start", "t")
    assert schema_dump(server, owner.info.dbname) == before
    blockers = findings(owner, "t", "blocker", online=True)
    assert [name for name in names if name not in blockers] == []


def test_a_rule_that_needs_the_old_type_is_found_at_start(server, owner):
    make_family(owner, "uuid")
    owner.execute("""
        CREATE VIEW grouped AS SELECT id, n FROM t GROUP BY id;
        CREATE VIEW on_top AS TABLE grouped;
        CREATE TABLE gone (id uuid);
        CREATE RULE remember AS ON DELETE TO t DO INSERT INTO gone VALUES (OLD.id)""")
    before = schema_dump(server, owner.info.dbname)
    with fails("55000", "blocked by rule remember on table public.t\n"):
        run_phase(owner, "start", "t", exclude=["gone.id"])
    assert schema_dump(server, owner.info.dbname) == before
    run_phases(owner, "t", also=["gone.id"])
    assert_migrated(owner)


def test_the_plan_warns_of_what_applications_will_meet(owner):
    make_family(owner)
    owner.execute("CREATE PUBLICATION feed FOR TABLE t")
    warnings = findings(owner, "t", "warning", online=True)
    for phrase in "COPY without a column list", "cached plan must not change", "change first":
        assert phrase in warnings
    owner.execute("PREPARE key AS SELECT id FROM t")
    run_phases(owner, "t")
    with fails("0A000", "cached plan must not change result type"):
        owner.execute("EXECUTE key")
