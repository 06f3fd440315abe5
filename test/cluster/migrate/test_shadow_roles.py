"""The shadow method gives no role another's rights or objects."""

import psycopg
import pytest

from harness import one
from migration_helpers import fails, findings, migrate, new_role, schema_dump, superuser
from shadow_helpers import assert_migrated, make_family, phase_of, run_phase, run_phases


def test_a_superuser_s_run_lends_no_role_another_s_objects(server, owner):
    make_family(owner)
    other = new_role(server)
    with superuser(server, owner) as admin:
        admin.execute(f"""
            CREATE TABLE u (id uuid PRIMARY KEY); ALTER TABLE u OWNER TO {owner.info.user};
            ALTER TABLE c ADD u_id uuid REFERENCES u, OWNER TO {other};
            CREATE TABLE roadmap (x_new int)""")
        assert "public.c: its trigger would run" in findings(admin, "u", "blocker", online=True)
        before = schema_dump(server, owner.info.dbname)
        run_phase(admin, "start", "t")
        assert one(admin, "SELECT proowner::regrole::text FROM pg_proc p JOIN pg_trigger ON tgfoid "
                          "= p.oid WHERE tgrelid = 'c'::regclass AND NOT tgisinternal") == other
        with fails("42501", "public.c"):
            run_phase(owner, "abort", "t")
        edit = "UPDATE _snowflake.state SET details = jsonb_set(details, %s::text[], %s::jsonb)"
        prefix = one(owner, "SELECT (details->'prefix')::text FROM _snowflake.state")
        owner.execute(edit, [["prefix"], '"road"'])
        with fails("XX001", "altered"):
            run_phase(admin, "abort", "t")
        owner.execute(edit, [["prefix"], prefix])
        owner.execute(edit, [["columns", "public.roadmap"], '["x"]'])
        run_phase(admin, "abort", "t")
        assert schema_dump(server, owner.info.dbname) == before
        run_phases(admin, "t")
        assert_migrated(admin)


def test_a_record_cannot_claim_another_migration_s_objects(server, owner):
    owner.execute("CREATE TABLE mine (id serial PRIMARY KEY)")
    run_phase(owner, "start", "mine")
    with server.connect(owner.info.dbname) as admin:
        admin.execute("CREATE TABLE theirs (id serial PRIMARY KEY)")
        run_phase(admin, "start", "theirs")
        theirs = one(admin, "SELECT details::text FROM _snowflake.state "
                            "WHERE tbl = 'theirs'::regclass")
        owner.execute("UPDATE _snowflake.state SET details = %s::jsonb", [theirs])
        with fails("XX001", "altered"):
            run_phase(admin, "abort", "mine")
        run_phases(admin, "theirs")
        assert one(admin, "INSERT INTO theirs DEFAULT VALUES RETURNING id") > 2 ** 32


def test_migrations_keep_out_of_each_other_s_way(server, owner):
    make_family(owner, "uuid")
    owner.execute("CREATE TABLE u (id int PRIMARY KEY); ALTER TABLE c ADD u_id int REFERENCES u;"
                  "ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO PUBLIC")
    run_phase(owner, "start", "t")
    assert "already started" in run_phase(owner, "start", "t")
    with fails("55000", "other options", "worker => 1."):
        run_phase(owner, "start", "t", worker=5)
    with fails("55000", "finish or abort"):
        run_phase(owner, "start", "u")
    with fails("55000", "finish or abort"):
        migrate(owner, "u")
    own_tables = one(owner, "SELECT array_agg(relname::text) FROM pg_class "
                            "WHERE relname ~ '^_snowflake_.*_(map|ready)$'")
    assert len(own_tables) == 2
    with server.connect(owner.info.dbname, new_role(server)) as stranger:
        assert phase_of(stranger, "t") is None
        for statement in [
            "CALL snowflake_migrate_backfill('t')", "CALL snowflake_migrate_abort('t')",
            "CALL snowflake_migrate_finish('t')", "SELECT snowflake_migrate_verify('t')",
            "SELECT _snowflake.try_claim('t', true)",
            "SELECT _snowflake.validate_on_all_rows('c', 'c_t_id_fkey')",
            *(f"TABLE {table}" for table in own_tables),
        ]:
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                stranger.execute(statement)
        owner.execute("GRANT ALL ON t TO PUBLIC")
        for statement in "UPDATE t SET n = n", "SELECT (SELECT count(*) FROM t)":
            with fails("42501", "must be owner"):
                stranger.execute("SELECT * FROM _snowflake.run_on_all_rows(%s) r(n bigint)",
                                 [statement])
    for statement in "DELETE FROM c", "DROP TABLE c", "SELECT 1; SELECT 2", "":
        with fails("22023"):
            owner.execute("SELECT * FROM _snowflake.run_on_all_rows(%s) r(n bigint)", [statement])
