"""A superuser's migration of another role's tables runs that role's code as that role."""

import pytest

from copy_helpers import migrate_online
from harness import one
from migration_helpers import (column_type, fails, migrate, owned_database, plan_all, superuser,
                               schema_dump, undo)
from shadow_helpers import run_phase, run_phases

SPY = """
    CREATE FUNCTION spy(anyelement) RETURNS boolean LANGUAGE plpgsql IMMUTABLE AS
        $$BEGIN RAISE WARNING 'runs as %', current_user; RETURN true; END$$;
    CREATE TYPE colour AS ENUM ('red');
    CREATE FUNCTION spelled(colour) RETURNS text LANGUAGE sql
        AS $$SELECT 'red' WHERE public.spy(1)$$;
    CREATE CAST (colour AS text) WITH FUNCTION spelled;
    CREATE DOMAIN watched AS int CHECK (spy(VALUE));
    CREATE TABLE t (id serial PRIMARY KEY CHECK (spy(id)), made timestamptz DEFAULT '2020-01-01Z',
                    n int CHECK (spy(n)));
    CREATE TABLE c (t_id int REFERENCES t, n int);
    CREATE TABLE remark (kind colour, about int);
    CREATE INDEX ON t (spy(id)) WHERE spy(2);
    CREATE INDEX ON c (n) WHERE spy(3);
    CREATE VIEW v AS SELECT id, '{1}'::watched[] FROM t;
    INSERT INTO t (n) VALUES (1); INSERT INTO c VALUES (1); INSERT INTO remark VALUES ('red', 1);
    CREATE MATERIALIZED VIEW m AS SELECT id, spy(id) FROM t;
    CREATE INDEX ON m (id) WHERE spy(4)"""


@pytest.fixture
def tenant(server):
    with owned_database(server) as conn:
        conn.execute(SPY)
        yield conn


@pytest.mark.parametrize("options", [
    {}, {"time_from": "made", "also": ["remark.about when kind = red"]}])
def test_no_function_of_the_owner_runs_as_the_superuser(server, tenant, options):
    seen = set()
    with superuser(server, tenant) as admin:
        admin.add_notice_handler(lambda notice: seen.add(notice.message_primary))
        admin.execute("SELECT * FROM snowflake_survey()")
        plan_all(admin, ["t"], **options)
        migrate(admin, "t", **options)
        undo(admin, "t")
    assert {text for text in seen if text.startswith("runs as")} == {f"runs as {tenant.info.user}"}


def test_a_check_cannot_use_the_superusers_rights_through_a_built_in_function(server):
    with owned_database(server) as conn, superuser(server, conn) as admin:
        conn.execute("""CREATE TABLE t (id serial PRIMARY KEY
                                        CHECK (id > 0 AND current_user <> 'postgres'));
                        INSERT INTO t DEFAULT VALUES""")
        migrate(admin, "t")
        assert one(conn, "SELECT convalidated FROM pg_constraint WHERE conname = 't_id_check'")


# Reading any of these literals runs the domain's check, which fails for the superuser.
LITERALS = """
    CREATE SCHEMA data;
    CREATE DOMAIN data.mine AS int CHECK (current_user <> 'postgres');
    CREATE DOMAIN "My list" AS data.mine[];
    CREATE TYPE pair AS (a data.mine, b int);
    CREATE TYPE span AS RANGE (subtype = data.mine);
    CREATE TABLE t (id serial PRIMARY KEY, made timestamptz DEFAULT '2020-01-01Z',
                    CHECK (id <> ALL ('{0}'::data.mine[])));
    INSERT INTO t DEFAULT VALUES;
    CREATE VIEW of_array AS SELECT id, '{1}'::data.mine[] AS x FROM t;
    CREATE VIEW of_domain AS SELECT id, '{1}'::"My list" AS x FROM t;
    CREATE VIEW of_row AS SELECT id, '(1,2)'::pair AS x FROM t;
    CREATE VIEW of_range AS SELECT id, '[1,2)'::span AS x FROM t;
    CREATE VIEW of_ranges AS SELECT id, '{[1,2)}'::span_multirange AS x FROM t;
    ALTER VIEW of_array ALTER x SET DEFAULT '{2}';
    CREATE MATERIALIZED VIEW stored AS SELECT id, '{1}'::data.mine[] AS x FROM t;
    CREATE POLICY p ON t USING (id <> ALL ('{0}'::data.mine[]));
    CREATE RULE r AS ON DELETE TO t DO ALSO SELECT old.id, '{1}'::data.mine[];
    CREATE TRIGGER g BEFORE UPDATE ON t FOR EACH ROW WHEN (new.id = ANY ('{0}'::data.mine[]))
        EXECUTE FUNCTION suppress_redundant_updates_trigger();
    CREATE FUNCTION f() RETURNS boolean RETURN (SELECT min(id) = ANY ('{1}'::data.mine[]) FROM t);
    ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO PUBLIC"""
LITERAL_INDEX = "CREATE INDEX partial ON t (id) WHERE id <> ALL ('{0}'::data.mine[])"


@pytest.mark.parametrize("method", [migrate, migrate_online, run_phases])
def test_a_literal_runs_no_check_of_a_domain_as_the_superuser(server, owner, method):
    owner.execute(LITERALS)
    if method is not run_phases:
        owner.execute(LITERAL_INDEX)
    with superuser(server, owner) as admin:
        plan_all(admin, ["t"], time_from="made")
        method(admin, "t", time_from="made")
        assert column_type(owner, "of_row", "id") == "bigint"
        undo(admin, "t")
    assert "GRANT SELECT ON TABLE public" not in schema_dump(server, owner.info.dbname)


def test_nor_does_making_a_script(server, owner):
    owner.execute(LITERALS)
    with superuser(server, owner) as admin:
        assert "of_row" in one(admin, "SELECT snowflake_migration_script('{t}')")


def test_the_owner_of_an_object_with_such_a_literal_must_be_able_to_make_it(server, owner):
    owner.execute(LITERALS)
    with superuser(server, owner) as admin:
        admin.execute("CREATE SCHEMA closed; ALTER VIEW of_row SET SCHEMA closed")
        assert [(b.code, b.object) for b in plan_all(admin, ["t"], "blocker")
                ] == [("schema_privilege", "view closed.of_row")]


def test_only_the_owner_gets_the_statement_for_a_shadow_index_with_such_a_literal(server, owner):
    owner.execute(LITERALS + ";" + LITERAL_INDEX)
    with superuser(server, owner) as admin:
        assert [b.code for b in plan_all(admin, ["t"], "blocker", method="shadow")
                ] == ["shadow_index_literal"]
        run_phases(owner, "t", last="backfill")
        with fails("55000", "shadow_index_literal"):
            run_phase(admin, "indexes", "t")
        run_phase(owner, "indexes", "t")
        run_phases(admin, "t", first="verify")


def test_a_superuser_migrates_tables_whose_owner_may_not_create(server):
    with owned_database(server) as conn, superuser(server, conn) as admin:
        admin.execute(f"""
            CREATE SCHEMA closed; GRANT USAGE ON SCHEMA closed TO PUBLIC; SET search_path = closed;
            CREATE TABLE t (id uuid PRIMARY KEY); CREATE VIEW v AS TABLE t;
            CREATE TABLE c (t_id uuid REFERENCES t CHECK (t_id IS NOT NULL), k int)
                PARTITION BY LIST (k);
            CREATE TABLE superusers_part PARTITION OF c DEFAULT;
            ALTER TABLE v OWNER TO {conn.info.user}; ALTER TABLE c OWNER TO {conn.info.user};
            INSERT INTO t VALUES (gen_random_uuid()); INSERT INTO c SELECT id FROM t;
            RESET search_path""")
        migrate(admin, "closed.t")
        assert column_type(admin, "closed.superusers_part", "t_id") == "bigint"


def test_a_forged_record_gives_its_owner_nothing(server):
    with owned_database(server) as conn, superuser(server, conn) as admin:
        admin.execute("CREATE TABLE secret (n bigint)")
        conn.execute("CREATE TABLE t (id serial PRIMARY KEY)")
        migrate(conn, "t")
        conn.execute("""
            INSERT INTO _snowflake.incoming_records SELECT record || %s::jsonb
            FROM _snowflake.dumped_records()""", ["""{
                "columns": [{"role": "also", "table": "public.secret", "column": "n"}],
                "old_default": {"sequences": [],
                                "expression": "1; ALTER TABLE public.secret RENAME TO x"}}"""])
        assert one(conn, "SELECT record->'columns' FROM _snowflake.state") == []
        with fails("55000", "must be owner of table secret"):
            undo(admin, "t")
        with fails("42501"):
            conn.execute("SELECT _snowflake.execute('SELECT 1', 10, true, '')")


def test_undo_evaluates_no_check_that_a_domain_has_gained(server):
    with owned_database(server) as conn, superuser(server, conn) as admin:
        conn.execute("""CREATE DOMAIN ref AS uuid; CREATE TABLE t (id uuid PRIMARY KEY);
                        CREATE TABLE c (t_id ref REFERENCES t, list ref[]);
                        INSERT INTO t VALUES (gen_random_uuid());
                        INSERT INTO c SELECT id, ARRAY[id] FROM t""")
        migrate(conn, "t", also=["c.list"])
        conn.execute("ALTER DOMAIN ref ADD CHECK (current_user <> 'postgres')")
        undo(admin, "t")
        assert [column_type(conn, "c", name) for name in ("t_id", "list")] == ["uuid", "uuid[]"]


def test_an_owners_call_does_not_forget_the_reference_of_another_role(server):
    with owned_database(server) as conn, superuser(server, conn) as admin:
        conn.execute("CREATE TABLE t (id uuid PRIMARY KEY); CREATE TABLE late (t_id uuid)")
        admin.execute("CREATE TABLE audit (t_id uuid)")
        migrate(admin, "t", also=["audit.t_id"], exclude=["late.t_id"])
        migrate(conn, "t", also=["late.t_id"])
        undo(admin, "t")
        assert column_type(conn, "audit", "t_id") == "uuid"
