"""A script records the old keys, and the decoders then give them no time."""

import pytest

from harness import one, portable, refusal
from harness.portable import OWNER

VISITS = """CREATE TABLE visit (id serial PRIMARY KEY, note text);
            CREATE TABLE hit (visit_id int REFERENCES visit); CREATE TABLE log (ref int);
            GRANT SELECT ON visit TO PUBLIC"""
ROWS = "INSERT INTO visit SELECT FROM generate_series(1, 5)"
DATED = "SELECT count(snowflake_timestamp(id)) FROM visit"
CUTOFF = "snowflake_min_id(now() - interval '90 days')"
LAST_KEY = "SELECT last_key FROM _snowflake.old_keys(%s, %s)"
LARGE = 10**17  # an ID of August 2011


@pytest.fixture
def conn(server):
    with server.connect(portable.database(server), OWNER) as connection:
        yield connection


@pytest.fixture
def tenant(server, conn):
    """A connection of a role that may make tables, and has no other rights."""
    with server.connect(conn.info.dbname) as admin:
        if not one(admin, "SELECT to_regrole('tenant')"):
            admin.execute("CREATE ROLE tenant LOGIN")
        admin.execute("GRANT CREATE ON SCHEMA public TO tenant")
    with server.connect(conn.info.dbname, "tenant") as connection:
        yield connection


def script_for(server, conn, schema, options=""):
    """Makes the schema here and in a copy, and returns the copy's script for table visit."""
    conn.execute(schema)
    with server.connect(server.create_database(owner=conn.info.user), conn.info.user) as copy:
        copy.execute(schema)
        return one(copy, f"SELECT snowflake_migration_script('{{visit}}'{options})")


def widen(server, conn, schema=VISITS, rows=ROWS, options=""):
    script = script_for(server, conn, schema, options)
    conn.execute(rows)
    conn.execute(script)
    conn.execute("INSERT INTO visit DEFAULT VALUES")


def test_old_keys_have_no_time_for_anybody(server, conn, tenant):
    tenant.execute("PREPARE decode (bigint) AS SELECT snowflake_timestamp($1)")
    for _ in range(7):
        assert one(tenant, "EXECUTE decode(3)").year == 2010
    widen(server, conn, rows=f"{ROWS}; INSERT INTO visit VALUES (-4)")
    assert one(tenant, "EXECUTE decode(3)") is None and one(tenant, DATED) == 1
    assert one(tenant, "SELECT count((snowflake_parts(id)).ts) FROM visit") == 1
    assert one(tenant, "SELECT count(snowflake_json(id)->>'ts') FROM visit") == 1
    assert one(tenant, "SELECT snowflake_timestamp(3, 'discord')").year == 2015
    conn.execute("DELETE FROM visit WHERE snowflake_timestamp(id) < now() - interval '90 days'")
    assert one(conn, "SELECT count(*) FROM visit") == 7

    conn.execute(portable.script())
    restored = portable.empty_database(server)
    server.psql(server.run("pg_dump", conn.info.dbname).stdout, restored)
    for name in [conn.info.dbname, restored]:
        with server.connect(name, "tenant") as reader:
            assert one(reader, DATED) == 1
            assert one(reader, LAST_KEY, ["hit", "visit_id"]) == 2**31 - 1


@pytest.mark.parametrize("edition", ["portable", "extension"])
def test_the_record_covers_the_sequence_and_the_family(server, edition):
    name = portable.database(server)
    if edition == "extension":
        name = server.create_database(owner=OWNER)
    with server.connect(name, OWNER) as conn:
        widen(server, conn, VISITS.replace("serial", "bigserial"),
              f"{ROWS}; SELECT setval('visit_id_seq', 7e12::bigint)", ", also => '{log.ref}'")
        conn.execute("ALTER TABLE visit RENAME id TO key")
        columns = [("visit", "key"), ("hit", "visit_id"), ("log", "ref"), ("visit", "note")]
        assert [one(conn, LAST_KEY, column) for column in columns] == [7 * 10**12] * 3 + [None]
        assert one(conn, """SELECT older_than BETWEEN now() - interval '1 hour' AND now()
                            FROM _snowflake.old_keys('visit', 'key')""")


def test_an_upper_bound_alone_fails_unless_it_settles_the_old_rows(server, conn):
    widen(server, conn)
    conn.execute("CREATE TABLE orders (id bigint DEFAULT snowflake_nextval())")
    purge = f"DELETE FROM visit WHERE id < {CUTOFF}"
    conn.execute(f"PREPARE purge AS {purge}")
    for statement in [purge, "EXECUTE purge", f"DO $$ BEGIN {purge}; END $$",
                      f'DELETE FROM visit v WHERE {CUTOFF} > v."id"',
                      f'DELETE FROM visit WHERE ("visit"."id") < ({CUTOFF})',
                      f"DELETE FROM visit WHERE ({CUTOFF}) > (id)", f"{purge} AND id > 0",
                      f"DELETE FROM visit WHERE id IN (SELECT id FROM visit WHERE id < {CUTOFF})",
                      "SELECT * FROM visit WHERE id <= public.snowflake_max_id('2020-01-01')"]:
        assert refusal(conn, statement).sqlstate == "22023", statement
    for condition, rows in [
            ("id < snowflake_min_id(now() + interval '1 day')", 6), (f"id >= {CUTOFF}", 1),
            (f"id < {CUTOFF} AND snowflake_timestamp(id) IS NOT NULL", 0),
            (f"id >= 1099511627776 AND id < {CUTOFF}", 0),
            (f"id >= 1::bigint << 40 AND id < {CUTOFF}", 0),
            (f"(id) >= ({CUTOFF}) AND (id) < (snowflake_max_id(now()))", 1),
            (f"id BETWEEN {CUTOFF} AND snowflake_max_id(now())", 1),
            (f"id >= snowflake_min_id('2020-01-01') AND id < {CUTOFF}", 0),
            (f"snowflake_min_id('2020-01-01') <= id AND id < {CUTOFF}", 0)]:
        assert one(conn, f"SELECT count(*) FROM visit WHERE {condition}") == rows
    with conn.transaction():
        conn.execute("UPDATE visit SET note = 'seen'")
        conn.execute(f"DELETE FROM orders WHERE id < {CUTOFF}")


def test_large_keys_take_no_time_from_the_ids_between_them(server, conn):
    widen(server, conn, VISITS.replace("serial", "bigserial"),
          f"INSERT INTO visit VALUES (1), ({LARGE}), ({LARGE + 1}), ({3 * LARGE})")
    assert one(conn, DATED) == 1
    for other in [LARGE - 1, LARGE + 2, 2 * LARGE, 3 * LARGE + 1]:
        assert one(conn, "SELECT snowflake_timestamp(%s)", [other]) is not None


def test_an_owner_cannot_take_the_times_of_anothers_table(server, conn, tenant):
    conn.execute(f"""CREATE TABLE orders (id bigint PRIMARY KEY DEFAULT snowflake_nextval());
        CREATE INDEX ON orders (snowflake_timestamp(id)); INSERT INTO orders VALUES ({LARGE})""")
    script = script_for(server, tenant, VISITS.replace("serial", "bigserial"))
    tenant.execute(f"INSERT INTO visit VALUES (5e9), ({LARGE})")
    record = """INSERT INTO _snowflake.old_key_records
                VALUES ('{}', 'id', 'default', true, '{{(,{}]}}', now())"""
    for statement in [script, record.format("orders", 9), record.format("visit", LARGE)]:
        assert refusal(tenant, statement).sqlstate == "42501"
    tenant.execute(f"DELETE FROM visit WHERE id = {LARGE}")
    tenant.execute(script)
    assert one(tenant, DATED) == 0 and one(conn, "SELECT snowflake_timestamp(id) FROM orders")


def test_what_stores_a_time_stays_in_step_with_its_table(server, conn, tenant):
    small = """CREATE TABLE small (id bigint, touched boolean,
                   made timestamptz GENERATED ALWAYS AS (snowflake_timestamp(id)) STORED);
               CREATE INDEX ON small (snowflake_timestamp(id)); INSERT INTO small VALUES (2)"""
    script = script_for(server, conn, VISITS)
    tenant.execute(small)
    assert "small" in refusal(conn, script).message_detail
    tenant.execute("DROP TABLE small")
    conn.execute(f"""{small};
        CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN NEW.touched := true; RETURN NEW; END';
        CREATE TRIGGER touch BEFORE UPDATE ON small FOR EACH ROW EXECUTE FUNCTION touch()""")
    undated = "SELECT count(*) FROM small WHERE snowflake_timestamp(id) IS NULL"
    with server.connect(conn.info.dbname, OWNER) as application:
        application.execute("SET enable_seqscan = off")
        assert one(application, undated) == 0
        conn.execute(script)
        assert one(application, undated) == 1
        assert "Index Cond" in str(application.execute(f"EXPLAIN {undated}").fetchall())
    assert conn.execute("SELECT made, touched FROM small").fetchall() == [(None, None)]
    assert one(conn, "UPDATE small SET id = 3 RETURNING touched")


def test_with_the_extension_a_scripts_record_serves_activation_and_undo(server):
    portable.empty_database(server)  # for the role
    with server.connect(server.create_database(owner=OWNER), OWNER) as conn:
        widen(server, conn, options=", activate => false")
        assert one(conn, DATED) == 0
        conn.execute("CALL snowflake_migrate('visit')")
        conn.execute("INSERT INTO visit DEFAULT VALUES")
        assert one(conn, DATED) == 1
    with server.connect(server.create_database(owner=OWNER), OWNER) as conn:
        conn.execute(script_for(server, conn, VISITS))
        conn.execute("CALL snowflake_migrate_undo('visit')")
        assert one(conn, "INSERT INTO visit DEFAULT VALUES RETURNING id") == 1


def test_retention_keeps_a_partition_of_large_old_keys(server, conn):
    widen(server, conn, """
        CREATE TABLE visit (id bigserial PRIMARY KEY) PARTITION BY RANGE (id);
        CREATE TABLE early PARTITION OF visit FOR VALUES FROM (7e12) TO (8e12);
        CREATE TABLE late PARTITION OF visit FOR VALUES FROM (8e12) TO (MAXVALUE);
        ALTER TABLE visit ENABLE ROW LEVEL SECURITY;
        CREATE TABLE event (id bigint DEFAULT snowflake_nextval('discord'))""",
          f"SELECT setval('visit_id_seq', 7e12::bigint); {ROWS}")
    drop = "SELECT count(*) FROM snowflake_drop_partitions('visit', now() + %s::interval)"
    assert [one(conn, drop, [ahead]) for ahead in ["-90 days", "1 day"]] == [0, 1]


@pytest.mark.parametrize("edition", ["portable", "extension"])
@pytest.mark.parametrize("layout, dated", [("discord", 2), ("default", 1)])
def test_ids_of_a_named_layout_keep_their_times(server, edition, layout, dated):
    name = portable.database(server)
    if edition == "extension":
        name = server.create_database(owner=OWNER)
    with server.connect(name, OWNER) as conn:
        widen(server, conn, "CREATE TABLE visit (id bigint PRIMARY KEY)",
              f"INSERT INTO visit VALUES (3), (5e9), (snowflake_min_id('2024-01-01', '{layout}'))",
              f", layout => '{layout}'")
        assert one(conn, f"SELECT count(snowflake_timestamp(id, '{layout}')) FROM visit") == dated


def test_a_renumbered_key_keeps_its_times(server, conn):
    with server.connect(server.create_database(owner=OWNER), OWNER) as copy:
        copy.execute("CREATE TABLE visit (id bigserial PRIMARY KEY, at timestamptz);"
                     "INSERT INTO visit (at) VALUES ('2024-01-01')")
        copy.execute("CALL snowflake_migrate('visit', time_from => 'at')")
        copy.execute("ALTER TABLE visit ALTER id DROP DEFAULT")
        script = one(copy, "SELECT snowflake_migration_script('{visit}')")
        server.psql(server.run("pg_dump", "--table=visit*", copy.info.dbname).stdout,
                    conn.info.dbname, OWNER)
        for target in [copy, conn]:
            target.execute(script)
            assert one(target, DATED) == 1
