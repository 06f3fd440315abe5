"""What CREATE EXTENSION puts where, and that the user's schema stays the user's."""

import pytest

from harness import one, refusal


@pytest.fixture
def empty(server):
    with server.connect(server.create_database(extension=False)) as conn:
        yield conn


@pytest.fixture
def role(empty):
    name = f"{empty.info.dbname}_schemas"
    empty.execute(f"CREATE ROLE {name}; ALTER DATABASE {empty.info.dbname} OWNER TO {name};"
                  f"ALTER SCHEMA public OWNER TO {name}")
    return name


def test_the_extensions_schema_holds_only_its_interface(db):
    def names(query):
        return [name for (name,) in db.execute(query)]

    assert set(names("SELECT relkind FROM pg_class WHERE relnamespace = 'public'::regnamespace")
               ) == {"v", "f"}
    assert names("""SELECT typname FROM pg_type WHERE typnamespace = 'public'::regnamespace
                    AND typrelid = 0 AND typcategory <> 'A'""") == ["snowflake_layout"]
    internal = names("""SELECT proname FROM pg_proc WHERE pronamespace = 'public'::regnamespace
                        AND NOT starts_with(proname, 'snowflake_')""")
    assert "_snowflake_lease_exchange" in internal and len(internal) <= 10


def test_no_routine_names_the_extensions_schema(empty):
    empty.execute("CREATE SCHEMA telltale; CREATE EXTENSION snowflake SCHEMA telltale")
    naming = """
        SELECT proname FROM pg_proc WHERE concat(prosrc, proconfig) LIKE '%telltale%'
        UNION ALL SELECT extname FROM pg_extension WHERE extcondition::text LIKE '%telltale%'"""
    assert empty.execute(naming).fetchall() == []
    empty.execute("CREATE FUNCTION f() RETURNS int8 LANGUAGE sql"
                  " AS 'SELECT telltale.snowflake_nextval()'")
    assert empty.execute(naming).fetchall() == [("f",)]


def test_migrating_and_partitions_outlast_a_rename_of_the_schema(empty):
    empty.execute("""
        CREATE SCHEMA ids; CREATE EXTENSION snowflake SCHEMA ids;
        ALTER SCHEMA ids RENAME TO "Our IDs";
        CREATE TABLE a (id serial PRIMARY KEY); CREATE TABLE b (id uuid PRIMARY KEY);
        INSERT INTO b VALUES (gen_random_uuid());
        CALL "Our IDs".snowflake_migrate('a'); CALL "Our IDs".snowflake_migrate('b');
        CREATE TABLE c (id bigint PRIMARY KEY DEFAULT "Our IDs".snowflake_nextval())
            PARTITION BY RANGE (id);
        SELECT "Our IDs".snowflake_create_partitions('c', '1 day', now(), now() + '1 day');
        SELECT "Our IDs"._snowflake_lease_exchange('default', '0', '', 'x')""")
    for table in "abc":
        assert one(empty, f"INSERT INTO {table} DEFAULT VALUES RETURNING id") > 2 ** 32


def test_an_owner_can_grant_on_and_truncate_every_table(empty, role):
    empty.execute(f"CREATE EXTENSION snowflake; CREATE ROLE {role}_reader; SET ROLE {role};"
                  "CREATE TABLE t (id bigint DEFAULT snowflake_nextval(), n serial)")
    for objects in ("TABLES", "SEQUENCES"):
        empty.execute(f"REVOKE ALL ON ALL {objects} IN SCHEMA public FROM PUBLIC")
        empty.execute(f"GRANT SELECT ON ALL {objects} IN SCHEMA public TO {role}_reader")
    assert one(empty, f"SELECT has_table_privilege('{role}_reader', 't', 'SELECT')")
    assert one(empty, "SELECT array_agg(tablename::text) FROM pg_tables WHERE schemaname = 'public'"
               ) == ["t"]
    empty.execute("TRUNCATE t")
    empty.execute("VACUUM ANALYZE")


def test_default_privileges_do_not_reach_the_internals(empty, role):
    empty.execute(f"""
        ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO {role};
        ALTER DEFAULT PRIVILEGES GRANT ALL ON SEQUENCES TO {role};
        ALTER DEFAULT PRIVILEGES GRANT ALL ON FUNCTIONS TO {role};
        ALTER DEFAULT PRIVILEGES GRANT ALL ON SCHEMAS TO {role};
        ALTER DEFAULT PRIVILEGES REVOKE ALL ON FUNCTIONS FROM PUBLIC;
        CREATE EXTENSION snowflake; SET ROLE {role};
        SELECT _snowflake.extension_schema();
        CREATE TABLE t (id serial PRIMARY KEY); CALL snowflake_migrate('t')""")
    for statement in ["DELETE FROM _snowflake.spare_mark", "TABLE _snowflake.state_store",
                      "DELETE FROM _snowflake.lease_registry", "CREATE TABLE _snowflake.t ()",
                      "SELECT _snowflake.receive(('a', 'b', 'c')::snowflake_lease_registry)"]:
        assert refusal(empty, statement).sqlstate == "42501"


def test_an_empty_internal_schema_is_adopted_and_goes_with_the_extension(empty):
    empty.execute("CREATE SCHEMA _snowflake; CREATE EXTENSION snowflake")
    assert one(empty, "SELECT snowflake_nextval()")
    empty.execute("DROP EXTENSION snowflake")
    assert one(empty, "SELECT to_regnamespace('_snowflake')") is None


def test_any_other_internal_schema_is_refused(empty, role):
    for setup, words in [(f"ALTER SCHEMA _snowflake OWNER TO {role}", "not a superuser"),
                         (f"GRANT CREATE ON SCHEMA _snowflake TO {role}", "may create"),
                         ("CREATE DOMAIN _snowflake.d AS int", "not empty"),
                         ("SET LOCAL search_path = _snowflake", "own schema")]:
        error = refusal(empty, f"CREATE SCHEMA _snowflake; {setup}; CREATE EXTENSION snowflake")
        assert error.sqlstate == "42P06" and words in error.message_detail
