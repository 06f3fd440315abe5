"""Whatever hangs on a key is the same after its migration."""

import pytest

from harness import one, wait_until
from harness.server import private_directory
from migration_helpers import (assert_only_widened, checksum, column_type, dependants_script,
                               dump_and_restore, dump_changes, fails, findings, migrate, new_role,
                               schema_dump, superuser)

ROWS = [
    """SELECT i.name, p.place, s.name, sale.year, n.body
       FROM item i JOIN part p ON p.item_id = i.id JOIN item s ON s.id = p.spare
       JOIN sale ON sale.item_id = i.id JOIN refund USING (year)
       LEFT JOIN long_note n ON n.item_id = i.id WHERE refund.item_id = i.id""",
    "SELECT name, ratio, tags, slash, never, span, fragment FROM recent",
    "TABLE stored_twice",
    "SELECT relname, relispopulated FROM pg_class WHERE relkind = 'm'",
    "SELECT conname, convalidated, conislocal, coninhcount FROM pg_constraint "
    "WHERE contype IN ('c', 'f') AND conparentid = 0 OR conname = 'own_reference'",
    "SELECT tgrelid::regclass, tgname, tgenabled FROM pg_trigger WHERE tgconstraint = 0",
    "SELECT description FROM pg_description WHERE objoid >= 16384",
]
ODD_SETTINGS = """
    SET DateStyle = 'SQL, DMY'; SET TimeZone = 'Asia/Kolkata'; SET IntervalStyle = sql_standard;
    SET extra_float_digits = -5; SET standard_conforming_strings = off; SET array_nulls = off;
    SET transform_null_equals = on; SET xmloption = document; SET quote_all_identifiers = on;
    SET row_security = off; SET escape_string_warning = off"""


@pytest.fixture
def items(server, owner):
    owner.execute(dependants_script(server, owner.info.user))
    with superuser(server, owner) as admin:
        admin.execute("ALTER TABLE ONLY sale_1 DISABLE TRIGGER moved")
    return owner


def checksums(conn):
    return [checksum(conn, query) for query in ROWS]


def test_widening_under_odd_settings_keeps_every_dependant(server, items):
    name = items.info.dbname
    before, rows = schema_dump(server, name), checksums(items)
    with server.connect(name, user=items.info.user) as odd:
        odd.execute(ODD_SETTINGS)
        settings = odd.execute("SHOW ALL").fetchall()
        with odd.transaction():
            assert findings(odd, "item", "blocker") == ""
            migrate(odd, "item", activate=False)
            assert set(settings) <= set(odd.execute("SHOW ALL").fetchall())
            assert one(odd, "SELECT current_user = session_user")
    assert_only_widened(before, schema_dump(server, name))
    assert checksums(items) == rows
    assert {column_type(items, table, "item_id")
            for table in ("note", "long_note", "sale_2a", "refund")} == {"bigint"}
    assert one(items, "SELECT count(*) FROM pg_stats WHERE tablename = 'part'") == 3


def test_renumbering_keeps_every_dependant(server, items):
    name = items.info.dbname
    migrate(items, "item", activate=False)
    before, rows = schema_dump(server, name), checksums(items)
    migrate(items, "item", time_from="made", also=["note.item_id"])
    lost, gained = dump_changes(before, schema_dump(server, name))
    assert lost == ["id bigint NOT NULL"]
    reader = one(items, "SELECT grantee FROM information_schema.column_privileges "
                        "WHERE column_name = 'id_old' AND grantee <> current_user")
    gained.remove(f"GRANT SELECT(id_old) ON TABLE public.item TO {reader};")
    assert sorted(gained) == [
        "ADD CONSTRAINT item_id_old_key UNIQUE (id_old);", "ALTER TABLE ONLY public.item",
        "id bigint DEFAULT public.snowflake_nextval() NOT NULL", "id_old bigint"]
    assert checksums(items) == rows
    assert one(items, "SELECT min(item_id) > 2^40 FROM refund")


def test_tablespaces_and_publications_are_kept(server, owner):
    space, name = f"space_{owner.info.dbname}", owner.info.dbname
    with superuser(server, owner) as admin:
        admin.execute(f"CREATE TABLESPACE {space} OWNER {owner.info.user} "
                      f"LOCATION '{private_directory()}'")
    lists = "(id, name) WHERE (id > 5)" if owner.info.server_version >= 150000 else ""
    owner.execute(f"""
        CREATE TABLE t (id int PRIMARY KEY USING INDEX TABLESPACE {space}, name text, other text);
        CREATE INDEX ON t (name) TABLESPACE {space} WHERE id > 0;
        CREATE INDEX ON t (name, id);
        CREATE TABLE p (id int REFERENCES t, k int, UNIQUE (id, k) USING INDEX TABLESPACE {space})
            PARTITION BY LIST (k);
        CREATE TABLE p1 PARTITION OF p DEFAULT;
        CREATE MATERIALIZED VIEW m TABLESPACE {space} AS TABLE t;
        CREATE PUBLICATION feed FOR TABLE t {lists};
        SET default_tablespace = {space}""")
    before = schema_dump(server, name)
    assert "publication feed: subscribers must widen public.t" in findings(owner, "t", "warning")
    migrate(owner, "t", activate=False)
    assert_only_widened(before, schema_dump(server, name))


def test_odd_names_are_data_with_the_extension_off_the_path(server):
    role = new_role(server)
    name = server.create_database(extension=False, owner=role)
    with server.connect(name) as admin:
        admin.execute('CREATE SCHEMA "Snow Flake"; CREATE EXTENSION snowflake SCHEMA "Snow Flake";'
                      'GRANT USAGE ON SCHEMA "Snow Flake" TO PUBLIC')
    schema, key = '"a.b ""%s"', "id'); -- %I $$ \\ é" + "x" * 44
    table, child = f'{schema}."T; DROP $1 (\'"', f'{schema}."select"'
    query = f'SELECT t.n, c.n m FROM {table} t JOIN {child} c ON c."x.y" = t."{key}"'
    with server.connect(name, user=role) as conn:
        conn.execute(f"""
            CREATE SCHEMA {schema};
            CREATE TABLE {table} ("{key}" uuid PRIMARY KEY, n serial, "made at" timestamptz);
            CREATE TABLE {child} ("x.y" uuid, n serial PRIMARY KEY);
            CREATE VIEW {schema}."v %L" AS {query};
            INSERT INTO {table} SELECT gen_random_uuid(), i, now() FROM generate_series(1, 9) i;
            INSERT INTO {child} SELECT "{key}" FROM {table};
            SET search_path = ''""")
        rows = checksum(conn, query)
        options = [table, key, [f'{child}."x.y"'], "made at"]
        assert one(conn, """SELECT count(*)
                            FROM "Snow Flake".snowflake_migration_plan(%s, %s, %s, %s)
                            WHERE severity = 'blocker'""", options) == 0
        conn.execute('CALL "Snow Flake".snowflake_migrate(%s, %s, %s, %s)', options)
        conn.execute('CALL "Snow Flake".snowflake_migrate(%s, activate => false)', [child])
        conn.execute(one(conn, 'SELECT max(next_command) FROM "Snow Flake".snowflake_migrations'))
        assert checksum(conn, query) == rows
    with server.connect(name) as admin:
        admin.execute('ALTER SCHEMA "Snow Flake" RENAME TO renamed')
    with server.connect(dump_and_restore(server, name, dump_as=role)) as copy:
        assert checksum(copy, f'TABLE {schema}."v %L"') == rows
        assert one(copy, "SELECT count(first_id) FROM renamed.snowflake_migrations") == 2


def test_users_functions_find_their_helpers_by_the_callers_path(owner):
    owner.execute("""
        CREATE FUNCTION helper(bigint) RETURNS bool IMMUTABLE LANGUAGE sql AS 'SELECT $1 > 0';
        CREATE FUNCTION valid(bigint) RETURNS bool IMMUTABLE LANGUAGE plpgsql
            AS 'BEGIN RETURN helper($1); END';
        CREATE TABLE t (id serial PRIMARY KEY CHECK (valid(id)));
        INSERT INTO t DEFAULT VALUES""")
    migrate(owner, "t")
    assert column_type(owner, "t", "id") == "bigint"


def test_widening_keeps_a_stale_materialized_view_as_it_was(owner):
    owner.execute("""
        CREATE TABLE t (id int PRIMARY KEY, body text);
        INSERT INTO t SELECT i, 'short' FROM generate_series(1, 1999) i;
        INSERT INTO t SELECT 0, string_agg(md5(i::text), '') FROM generate_series(1, 2000) i;
        CREATE MATERIALIZED VIEW m AS
            SELECT id, body, sum(id), array_agg(id), NULL::char(3) AS code FROM t GROUP BY id;
        CREATE UNIQUE INDEX ON m (id);
        DELETE FROM t WHERE id <> 5""")
    rows = checksum(owner, "TABLE m")
    assert "as by REFRESH" not in findings(owner, "t", "warning")
    migrate(owner, "t")
    assert checksum(owner, "TABLE m") == rows
    assert column_type(owner, "m", "array_agg") == "bigint[]"
    owner.execute("SET enable_seqscan = off")
    assert one(owner, "SELECT length(body) FROM m WHERE id = 0") == 64000
    owner.execute("REFRESH MATERIALIZED VIEW CONCURRENTLY m")
    assert one(owner, "SELECT array_agg(id) FROM m") == [5]


def test_filling_a_view_checks_what_it_is_given(server, owner):
    owner.execute("""
        CREATE MATERIALIZED VIEW empty AS SELECT 1 AS n WITH NO DATA;
        CREATE UNIQUE INDEX ON empty (n);
        CREATE MATERIALIZED VIEW filled AS SELECT 1; CREATE TABLE t (n int);
        CREATE TABLE one AS SELECT 1; CREATE TABLE wide AS SELECT 1 AS a, 2 AS b;
        CREATE TABLE dated AS SELECT now(); CREATE TABLE twice AS VALUES (1), (1);
        CREATE VIEW plain AS SELECT 1""")
    fill = "SELECT _snowflake.copy_versions(%s, %s)"
    for code, source, view in (("55000", "one", "filled"), ("55000", "one", "t"),
                               ("42P01", "one", "1"), ("42804", "dated", "empty"),
                               ("42804", "wide", "empty"), ("23505", "twice", "empty"),
                               ("42809", "plain", "empty")):
        with fails(code):
            owner.execute(fill, [source, view])
    with server.connect(owner.info.dbname, user=new_role(server)) as stranger, fails("42501"):
        stranger.execute(fill, ["one", "empty"])


def test_a_subscriber_of_all_tables_that_widened_first_keeps_up(server, db):
    with server.connect(server.create_database()) as subscriber:
        for conn in (db, subscriber):
            conn.execute("CREATE TABLE t (id serial PRIMARY KEY)")
        db.execute("CREATE PUBLICATION everything FOR ALL TABLES")
        db.execute("SELECT pg_create_logical_replication_slot('migrating', 'pgoutput')")
        subscriber.execute(f"""
            CREATE SUBSCRIPTION migrating CONNECTION 'host={server.host} port={server.port}
                user=postgres dbname={db.info.dbname}'
            PUBLICATION everything WITH (create_slot = false, copy_data = false)""")
        try:
            assert "subscribers need the extension" in findings(db, "t", "warning")
            assert "it fills public.t" in findings(subscriber, "t", "warning")
            migrate(subscriber, "t", activate=False)
            migrate(db, "t", accept=["publication"])
            new_id = one(db, "INSERT INTO t DEFAULT VALUES RETURNING id")
            wait_until(lambda: one(subscriber, "SELECT max(id) FROM t") == new_id, "the row", 30)
            assert one(subscriber, "SELECT phase FROM snowflake_migrations") == "widened"
        finally:
            subscriber.execute("DROP SUBSCRIPTION migrating")


def test_an_owner_who_cannot_create_in_the_schema_can_widen(server, db):
    role = new_role(server)
    db.execute(f"""
        REVOKE CREATE ON SCHEMA public FROM PUBLIC;
        CREATE TABLE t (id serial PRIMARY KEY, boss int REFERENCES t, EXCLUDE (boss WITH =));
        CREATE INDEX next ON t ((id + 1));
        ALTER INDEX next ALTER COLUMN 1 SET STATISTICS 50; COMMENT ON INDEX t_pkey IS 'kept';
        ALTER TABLE t CLUSTER ON next, REPLICA IDENTITY USING INDEX t_pkey, OWNER TO {role};
        SET ROLE {role}""")
    before = schema_dump(server, db.info.dbname)
    migrate(db, "t", activate=False)
    assert_only_widened(before, schema_dump(server, db.info.dbname))
