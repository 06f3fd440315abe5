"""A call with no layout fails if it might mean another.

Each statement runs twice: as what loads the library into a connection, and with it loaded.
"""

import psycopg
import pytest

from harness import one, refusal

SCHEMA = """
CREATE TABLE room (id bigint PRIMARY KEY DEFAULT snowflake_nextval('epoch=2024-01-01'), n int);
CREATE TABLE seat (n int, room_id bigint UNIQUE REFERENCES room, UNIQUE (n, room_id));
CREATE TABLE ticket (seat_room bigint, n int,
                     FOREIGN KEY (n, seat_room) REFERENCES seat (n, room_id)) PARTITION BY LIST (n);
CREATE TABLE ticket_rest PARTITION OF ticket DEFAULT;
CREATE TABLE hall (LIKE room INCLUDING ALL) PARTITION BY RANGE (id);
CREATE TABLE wing (LIKE room);
CREATE TABLE plain (id bigint PRIMARY KEY DEFAULT snowflake_nextval(), n int);
CREATE TABLE tweet (id bigint PRIMARY KEY DEFAULT snowflake_nextval('twitter'));
CREATE TABLE ring (a bigint UNIQUE, b bigint UNIQUE REFERENCES ring (a));
ALTER TABLE ring ADD FOREIGN KEY (a) REFERENCES ring (b);
CREATE VIEW rooms AS SELECT n, id AS key FROM room;
CREATE MATERIALIZED VIEW copied AS TABLE rooms;
CREATE FUNCTION cutoff() RETURNS bigint LANGUAGE sql STABLE AS 'SELECT snowflake_min_id(now())';
CREATE FUNCTION new_id() RETURNS bigint LANGUAGE sql AS 'SELECT snowflake_nextval()';
CREATE PROCEDURE purge(cutoff timestamptz) LANGUAGE plpgsql AS
    'BEGIN DELETE FROM room WHERE id < snowflake_min_id(cutoff); END';
CREATE TABLE note (plain_id bigint REFERENCES plain, n int);
CREATE TABLE yard (LIKE plain INCLUDING ALL) PARTITION BY RANGE (id);
CREATE TABLE heap (id bigint) PARTITION BY LIST (id);
CREATE TABLE coded (code text DEFAULT snowflake_encode(snowflake_nextval(), 'base62'),
                    made timestamptz DEFAULT snowflake_timestamp(snowflake_nextval()),
                    id bigint DEFAULT new_id(), n int);
CREATE FUNCTION fixed() RETURNS bigint LANGUAGE sql STABLE
    AS $$ SELECT snowflake_min_id('2025-06-01Z') $$;
CREATE FUNCTION time_of(bigint) RETURNS timestamptz LANGUAGE sql IMMUTABLE
    AS 'SELECT public.snowflake_timestamp($1)';
CREATE FUNCTION slow_time_of(bigint) RETURNS timestamptz LANGUAGE plpgsql IMMUTABLE
    AS 'BEGIN RETURN public.snowflake_timestamp($1); END';
CREATE FUNCTION since(low bigint DEFAULT snowflake_min_id(now())) RETURNS bigint LANGUAGE plpgsql
    AS 'BEGIN RETURN low; END';
CREATE FUNCTION skip() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
CREATE PROCEDURE take(bigint) LANGUAGE plpgsql AS 'BEGIN END';
INSERT INTO room DEFAULT VALUES;
"""
RESTORING = "-c check_function_bodies=off"
BOUND = "snowflake_min_id('2025-06-01Z')"
COMPOSED = "snowflake_compose('2025-06-01Z', 1, 0)"


@pytest.fixture(scope="module")
def database(server):
    name = server.create_database()
    with server.connect(name) as conn:
        conn.execute(f"SET check_function_bodies = off; {SCHEMA}")  # for coded.made
    return name


@pytest.fixture(params=["first", "later"])
def conn(request, server, database):
    with server.connect(database, autocommit=False) as fresh:
        if request.param == "later":
            fresh.execute("LOAD 'snowflake'")
        yield fresh
        fresh.rollback()


def warnings_of(conn, statement):
    seen = []
    conn.add_notice_handler(lambda notice: seen.append((notice.severity, notice.sqlstate)))
    conn.execute(statement)
    return seen


@pytest.mark.parametrize("statement", [
    "DELETE FROM room WHERE id < snowflake_min_id(now() - interval '90 days')",
    f"DELETE FROM room WHERE id < {BOUND}",
    "SELECT FROM room WHERE snowflake_max_id(ts => '2025-06-01Z') >= id",
    "SELECT id < snowflake_min_id(now()) - 1 FROM room",
    f"DELETE FROM room WHERE id <= {BOUND} - 1",
    f"SELECT FROM room WHERE id = {COMPOSED}",
    f"SELECT FROM room WHERE id IN (1, {COMPOSED})",
    "SELECT FROM room WHERE id IS DISTINCT FROM snowflake_compose(now(), 1, 0)",
    f"SELECT FROM room WHERE (id, n) > ({BOUND}, 1)",
    f"SELECT FROM room WHERE id <@ int8range({BOUND}, NULL)",
    f"DELETE FROM room WHERE id <@ int8range(0, {BOUND})",
    f"DELETE FROM room WHERE id::numeric < {BOUND}",
    f"DELETE FROM room WHERE id::text < {BOUND}::text",
    f"SELECT FROM room WHERE id < (SELECT {BOUND})",
    f"SELECT FROM plain WHERE {BOUND} < ANY (SELECT id FROM room)",
    f"WITH b AS MATERIALIZED (SELECT {BOUND} AS low) SELECT FROM room JOIN b ON id < low",
    "SELECT FROM room, snowflake_min_id(now()) low WHERE id < low",
    f"SELECT FROM room HAVING max(id) > {BOUND}",
    f"SELECT FROM rooms WHERE key > {BOUND}",
    f"SELECT FROM copied WHERE key > {BOUND}",
    "SELECT FROM room WHERE id < cutoff()",
    "CALL purge('2025-06-01Z')",
    "SELECT snowflake_timestamp(room_id) FROM seat",
    "SELECT snowflake_timestamp(seat_room) FROM ticket",
    f"DELETE FROM ticket_rest WHERE seat_room < {BOUND}",
    "INSERT INTO room VALUES (snowflake_nextval())",
    "INSERT INTO room VALUES (new_id())",
    """CREATE TRIGGER put INSTEAD OF INSERT ON rooms FOR EACH ROW EXECUTE FUNCTION skip();
       INSERT INTO rooms (key) VALUES (snowflake_nextval())""",
    f"INSERT INTO room (n, id) VALUES (1, 1), (2, {COMPOSED})",
    "INSERT INTO room SELECT snowflake_nextvals(3)",
    "INSERT INTO room SELECT * FROM snowflake_nextvals(3)",
    "INSERT INTO rooms (key) VALUES (coalesce(NULL, snowflake_nextval()))",
    "INSERT INTO room VALUES (1) ON CONFLICT (id) DO UPDATE SET id = snowflake_nextval()",
    f"UPDATE seat SET room_id = {COMPOSED}",
    "UPDATE room SET (n, id) = (SELECT 1, snowflake_nextval())",
    f"CREATE TABLE wing2 PARTITION OF hall FOR VALUES FROM (MINVALUE) TO ({BOUND})",
    f"ALTER TABLE hall ATTACH PARTITION wing FOR VALUES FROM ({BOUND}) TO (MAXVALUE)",
    f"DO $$ BEGIN CREATE TABLE w PARTITION OF hall FOR VALUES FROM (0) TO ({BOUND}); END $$",
    f"DELETE FROM room WHERE id < {BOUND} + 100000000000",
    "DELETE FROM room WHERE id < fixed()",
    "DELETE FROM room WHERE id < (SELECT cutoff())",
    "SELECT time_of(id) FROM room",
    "SELECT snowflake_timestamp(id + 1) FROM room",
    f"COPY room FROM '/dev/null' WHERE id < {BOUND}",
    "ALTER TABLE seat ALTER n TYPE text USING snowflake_timestamp(room_id)",
    "ALTER TABLE seat ALTER n TYPE text USING time_of(room_id)",
    "DO $$ BEGIN ALTER TABLE hall ALTER n TYPE text USING snowflake_timestamp(id); END $$",
])
def test_it_is_refused(conn, statement):
    error = refusal(conn, statement)
    assert error.sqlstate == "22023" and "epoch=2024-01-01" in error.message_hint


UNTRACED = [
    f"SELECT {BOUND}",
    f"SELECT snowflake_encode({BOUND}, 'hex')",
    "SELECT snowflake_max_id(now())",
    f"SELECT {COMPOSED}",
    "SELECT snowflake_nextval()",
    "SELECT snowflake_nextvals(2)",
    "SELECT snowflake_timestamp(17)",
    "SELECT snowflake_json(17) FROM plain",
    f"SELECT snowflake_max_id('2025-07-01Z') FROM plain WHERE id < {BOUND}",
    "SELECT snowflake_min_id(now()) FROM plain WHERE id < snowflake_min_id(now())",
    f"DELETE FROM wing WHERE id < {BOUND}",
    f"SELECT FROM plain, wing WHERE plain.id < {BOUND} AND wing.id < {BOUND}",
    f"SELECT snowflake_timestamp(a) FROM ring WHERE b < {BOUND}",
    "SELECT snowflake_parts(id) FROM (SELECT id FROM plain UNION ALL SELECT id FROM wing) b",
    f"INSERT INTO coded (n) VALUES ({BOUND} % 7)",
    f"INSERT INTO wing VALUES ({COMPOSED})",
    "SELECT cutoff()",
    "SELECT FROM wing WHERE id < (SELECT cutoff())",
    "DECLARE c CURSOR FOR SELECT snowflake_timestamp(id) FROM wing",
    "SELECT fixed()",
    "SELECT since()",
    "SELECT time_of(id) FROM wing",
    "SELECT slow_time_of(17)",
    "DO $$ DECLARE low bigint := snowflake_min_id(now()); BEGIN END $$",
    f"DO $$ DECLARE low bigint; BEGIN low := {BOUND}; END $$",
    "CALL take(snowflake_min_id(now()))",
    "CALL take(fixed())",
    "DO $$ BEGIN CREATE INDEX ON room (slow_time_of(id)); END $$",
    "DO $$ BEGIN CREATE MATERIALIZED VIEW m AS SELECT slow_time_of(id) FROM room; END $$",
    "PREPARE p (bigint) AS SELECT $1; EXECUTE p(snowflake_compose(now(), 1, 0, datacenter => 0))",
    "PREPARE p (bigint) AS SELECT $1; EXECUTE p(since())",
    f"PREPARE p (bigint) AS SELECT $1; EXECUTE p({BOUND})",
    "PREPARE p (bigint) AS SELECT $1; EXPLAIN ANALYZE EXECUTE p(cutoff())",
    f"COPY wing FROM '/dev/null' WHERE id < {BOUND}",
    "ALTER TABLE wing ALTER n TYPE text USING snowflake_timestamp(id)",
    f"CREATE TABLE one PARTITION OF heap FOR VALUES IN (1, {COMPOSED})",
    "CREATE VIEW v AS SELECT snowflake_timestamp(id) FROM wing",
    "CREATE INDEX ON wing (snowflake_timestamp(id))",
    "CREATE DOMAIN recent AS bigint CHECK (snowflake_timestamp(VALUE) > '2020-01-01Z')",
    f"ALTER TABLE wing ALTER id SET DEFAULT {BOUND}",
]


@pytest.mark.parametrize("statement", UNTRACED)
def test_an_untraced_call_is_refused(conn, statement):
    error = refusal(conn, statement)
    assert error.sqlstate == "22023" and "'default'" in error.message_hint


@pytest.mark.parametrize("bound", ["snowflake_min_id(t)", BOUND, "cutoff()"])
def test_a_functions_call_of_a_procedure_is_refused_by_the_commit(conn, bound):
    statement = f"DO $$ DECLARE t timestamptz := now(); BEGIN CALL take({bound}); END $$; COMMIT"
    assert refusal(conn, statement).sqlstate == "22023"


@pytest.mark.parametrize("body", [
    f"DELETE FROM plain WHERE id < {BOUND}",
    f"CREATE INDEX dated ON plain (snowflake_timestamp(id)) WHERE id > {BOUND}; DROP INDEX dated",
    "CALL take(snowflake_min_id(now(), 'default'))",
    f"PERFORM {BOUND}; EXCEPTION WHEN invalid_parameter_value THEN NULL",
    f"""CALL take(snowflake_min_id(now(), 'default')); DELETE FROM plain WHERE id < {BOUND};
        COPY plain FROM '/dev/null' WHERE id < {BOUND}""",
])
def test_a_function_whose_calls_are_settled_commits(conn, body):
    conn.execute(f"DO $$ BEGIN {body}; END $$")
    conn.commit()


def test_the_server_refuses_to_alter_a_system_column(conn):
    statement = "ALTER TABLE plain ALTER ctid TYPE text USING snowflake_timestamp(id)"
    assert refusal(conn, statement).sqlstate == "0A000"


def test_each_call_of_a_long_insert_is_judged(conn):
    conn.execute("CREATE TABLE pair (a bigint, b bigint, c bigint)")
    insert = "INSERT INTO pair VALUES " + "(snowflake_nextval(), snowflake_nextval(), 0), " * 5000
    conn.execute(insert + "(0, 0, 0)")
    assert refusal(conn, insert + f"(0, 0, {BOUND})").sqlstate == "22023"


def test_a_definition_does_not_look_up_the_callers_of_other_functions(db):
    db.execute("LOAD 'snowflake'")
    for i in range(50):
        db.execute(f"CREATE FUNCTION f{i}() RETURNS int RETURN 1;"
                   f"CREATE VIEW v{i} AS SELECT f{i}()")
    scans = "SELECT pg_stat_get_xact_numscans('pg_depend_reference_index'::regclass)"
    with db.transaction():
        before = one(db, scans)
        db.execute("CREATE TABLE memo (n int)")
        assert one(db, scans) - before < 50


@pytest.mark.parametrize("loaded", [False, True])
def test_a_database_with_only_the_defaults_times_is_not_troubled(server, db, loaded):
    db.execute(SCHEMA.replace("epoch=2024-01-01", "twitter"))
    db.execute("CREATE TEMP TABLE mine (id bigint DEFAULT snowflake_nextval('discord'))")
    for statement in UNTRACED:
        with server.connect(db.info.dbname, autocommit=False) as conn:
            if loaded:
                conn.execute("LOAD 'snowflake'")
            assert warnings_of(conn, statement) == [], statement
            conn.rollback()


@pytest.mark.parametrize("call", ["snowflake_min_id(%s::timestamptz)", "snowflake_timestamp(%s)"])
@pytest.mark.parametrize("rest", ["", "FROM plain"])
def test_a_clients_parameter_is_refused(conn, call, rest):
    value = "2025-06-01Z" if "min" in call else 2**60
    assert refusal(conn, f"SELECT {call} {rest}", [value]).sqlstate == "22023"


@pytest.mark.parametrize("change", [
    "CREATE TABLE other (id bigint DEFAULT snowflake_nextval('discord'))",
    "ALTER TABLE spare ALTER id SET DEFAULT snowflake_nextval('js53', 1)",
    "ALTER DOMAIN key SET DEFAULT snowflake_nextval('discord')",
    "CREATE OR REPLACE FUNCTION new_id() RETURNS bigint RETURN snowflake_nextval('discord')",
])
def test_cached_plans_notice_the_first_other_layout(db, owner, change):
    db.execute("""
        CREATE DOMAIN key AS bigint;
        CREATE FUNCTION new_id() RETURNS bigint RETURN snowflake_nextval();
        CREATE TABLE spare (id bigint, a key, b bigint DEFAULT new_id());
        CREATE FUNCTION low(t timestamptz) RETURNS bigint LANGUAGE plpgsql
            AS 'BEGIN RETURN snowflake_min_id(t); END'""")
    owner.execute(f"PREPARE p AS SELECT {BOUND}")
    uses = ["EXECUTE p", "SELECT low(now())"]
    for use in uses * 7:
        owner.execute(use)
    db.execute(change)
    assert [refusal(owner, use).sqlstate for use in uses] == ["22023"] * 2
    db.execute("DROP TABLE IF EXISTS other, spare")
    for use in uses:
        owner.execute(use)


def test_merge_and_parameters_are_refused(conn):
    error = refusal(conn, "DELETE FROM room WHERE id < snowflake_min_id(%s)", ["2025-06-01Z"])
    assert error.sqlstate == "22023"
    conn.rollback()
    if conn.info.server_version >= 150000:
        assert refusal(conn, """MERGE INTO room USING plain ON false WHEN NOT MATCHED
                                THEN INSERT VALUES (snowflake_nextval())""").sqlstate == "22023"


def test_the_default_counter_cannot_fill_a_layout_with_the_same_times(conn):
    assert refusal(conn, "INSERT INTO tweet VALUES (snowflake_nextval())").sqlstate == "22023"


@pytest.mark.parametrize("statement", [
    "SELECT FROM room WHERE id < snowflake_min_id(now(), 'epoch=2024-01-01')",
    "SELECT FROM room WHERE id < snowflake_compose('2025-06-01Z', 1, 0, 'default')",
    f"SELECT FROM room, plain WHERE plain.id < {BOUND} AND room.id > 5",
    f"SELECT FROM tweet WHERE id < {BOUND}",
    "SELECT snowflake_min_id(now(), 'default'), snowflake_timestamp(17, 'default')",
    "SELECT snowflake_compose(now(), 1, 0, 'default'), time_of(id) FROM plain",
    f"DELETE FROM note WHERE plain_id BETWEEN {BOUND} AND snowflake_max_id(now())",
    f"DELETE FROM plain WHERE id <= {BOUND} - 1 OR id IN (1, {COMPOSED})",
    f"SELECT FROM plain WHERE id <@ int8range({BOUND}, snowflake_max_id('2025-07-01Z'))",
    f"SELECT FROM plain WHERE id > greatest(n, {BOUND})",
    f"SELECT FROM plain WHERE id < (SELECT {BOUND})",
    "SELECT FROM plain WHERE id NOT IN (SELECT snowflake_min_id(now()))",
    f"SELECT (SELECT count(*) FROM note WHERE plain_id < {BOUND}) FROM plain WHERE id > {BOUND}",
    f"SELECT FROM plain WHERE EXISTS (SELECT FROM note WHERE plain_id = id AND id > {BOUND})",
    f"SELECT id FROM plain WHERE id < {BOUND} UNION ALL SELECT id FROM yard WHERE id < {BOUND}",
    f"WITH b AS (SELECT {BOUND} AS low) SELECT FROM plain JOIN b ON id < low",
    f"WITH b AS MATERIALIZED (SELECT {BOUND} AS low) SELECT FROM plain JOIN b ON id < low",
    "WITH b AS (SELECT snowflake_min_id(now()) AS low) SELECT FROM plain JOIN b ON id < low",
    "SELECT FROM plain, snowflake_min_id(now()) low WHERE id < low",
    f"SELECT FROM plain, {BOUND} low WHERE id < low",
    f"SELECT max(id) FROM plain WHERE id < {BOUND}",
    "SELECT snowflake_timestamp(max(id)), snowflake_json(coalesce(min(id), 0)) FROM plain",
    "SELECT snowflake_timestamp((SELECT max(id) FROM plain))",
    "SELECT snowflake_timestamp(id)::date, count(*) FROM plain GROUP BY 1 ORDER BY 1",
    "SELECT snowflake_timestamp(id) FROM plain GROUP BY id",
    "SELECT p.* FROM plain, snowflake_parts(id) p",
    "SELECT (SELECT snowflake_timestamp(id)) FROM note LEFT JOIN plain ON id = plain_id",
    "SELECT FROM yard WHERE snowflake_timestamp(id) > now() ORDER BY snowflake_timestamp(id)",
    "SELECT time_of(id) FROM plain WHERE id < cutoff() AND id > fixed()",
    "SELECT FROM plain WHERE id < (SELECT cutoff())",
    f"SELECT FROM (SELECT id FROM plain GROUP BY id) p WHERE id < {BOUND}",
    f"SELECT FROM (TABLE plain UNION ALL TABLE yard) p WHERE id < {BOUND}",
    "SELECT snowflake_timestamp(id) FROM (TABLE plain UNION ALL TABLE yard) p",
    f"SELECT FROM plain FULL JOIN yard USING (id) WHERE id < {BOUND}",
    f"SELECT FROM plain WHERE id < {BOUND} AND n = 1 AND n = 2",
    f"SELECT (SELECT max(id) FROM plain) < {BOUND}",
    f"SELECT FROM plain WHERE n = 1 AND (id, n) > ({BOUND}, 1)",
    f"SELECT count(*) FILTER (WHERE id < {BOUND}) FROM plain",
    "SELECT FROM plain WHERE snowflake_timestamp(id)::date = current_date AND id > fixed()",
    "INSERT INTO plain DEFAULT VALUES RETURNING snowflake_timestamp(id)",
    "INSERT INTO plain VALUES (DEFAULT, 1), (snowflake_nextval(), 2), (new_id(), 3)",
    "INSERT INTO plain SELECT snowflake_nextvals(3)",
    "INSERT INTO plain SELECT * FROM snowflake_nextvals(3)",
    "INSERT INTO plain VALUES (1) ON CONFLICT (id) DO UPDATE SET id = snowflake_nextval()",
    "UPDATE plain SET (n, id) = (SELECT 1, snowflake_nextval())",
    "INSERT INTO wing VALUES (snowflake_nextval(), snowflake_nextval() % 7)",
    "INSERT INTO wing SELECT * FROM snowflake_nextvals(3)",
    "INSERT INTO coded DEFAULT VALUES",
    "INSERT INTO coded (code, n) VALUES (DEFAULT, 1), (DEFAULT, 2)",
    "UPDATE coded SET code = DEFAULT",
    "COPY coded (n) FROM PROGRAM 'echo 1'",
    f"COPY plain FROM '/dev/null' WHERE id < {BOUND}",
    "ALTER TABLE note ALTER n TYPE text USING snowflake_timestamp(plain_id)",
    f"CREATE TABLE y PARTITION OF yard FOR VALUES FROM (0) TO ({BOUND})",
    f"""LOAD 'snowflake';
        DO $$ BEGIN CREATE TABLE y PARTITION OF yard FOR VALUES FROM (0) TO ({BOUND}); END $$""",
    "SELECT snowflake_create_partitions('hall', '1 day', now(), now() + interval '2 days')",
    f"CREATE INDEX ON plain (snowflake_timestamp(id)) WHERE id > {BOUND}",
    "ALTER TABLE plain ADD made timestamptz GENERATED ALWAYS AS (time_of(id)) STORED",
    "CREATE TABLE t (id bigint DEFAULT new_id(), code text DEFAULT new_id())",
    "CREATE MATERIALIZED VIEW m AS SELECT snowflake_timestamp(plain_id) FROM note",
    "INSERT INTO plain SELECT snowflake_nextval(), n FROM room",
])
def test_it_is_allowed(conn, statement):
    assert warnings_of(conn, statement) == []


def test_a_new_foreign_key_counts_at_once(db):
    db.execute("""CREATE TABLE key (id bigint PRIMARY KEY DEFAULT snowflake_nextval());
                  CREATE TABLE room (id bigint DEFAULT snowflake_nextval('discord'));
                  CREATE TABLE wing (id bigint)""")
    query = "SELECT snowflake_timestamp(id) FROM wing"
    assert refusal(db, query).sqlstate == "22023"
    db.execute(f"ALTER TABLE wing ADD FOREIGN KEY (id) REFERENCES key; PREPARE p AS {query}")
    db.execute("EXECUTE p")
    db.execute("ALTER TABLE key ALTER id SET DEFAULT snowflake_nextval('discord')")
    assert 'column "id" of relation "key"' in refusal(db, "EXECUTE p").message_detail


def test_a_lock_on_the_referenced_table_neither_blocks_nor_skips_the_check(server, database, conn):
    with server.connect(database, autocommit=False) as other:
        other.execute("LOCK room")
        conn.execute("SET lock_timeout = '20s'")
        assert refusal(conn, "SELECT snowflake_timestamp(room_id) FROM seat").sqlstate == "22023"


DEFINITIONS = [
    "ALTER TABLE room ADD made timestamptz GENERATED ALWAYS AS (snowflake_timestamp(id)) STORED",
    "CREATE INDEX ON seat (snowflake_timestamp(room_id))",
    f"CREATE INDEX CONCURRENTLY ON room (n) WHERE id > {BOUND}",
    "ALTER TABLE room ADD CHECK (id > snowflake_min_id('2011-01-01Z'))",
    f"CREATE MATERIALIZED VIEW recent AS SELECT * FROM seat WHERE room_id > {BOUND}",
    """CREATE TABLE desk (id bigint DEFAULT snowflake_nextval('discord')
                          CHECK (snowflake_worker(id) < 9))""",
    "ALTER TABLE seat ADD made timestamptz GENERATED ALWAYS AS (time_of(room_id)) STORED",
    f"CREATE INDEX ON wing (snowflake_timestamp(id)) WHERE id > {BOUND}",
    "CREATE INDEX ON hall (snowflake_timestamp(id))",
    'CREATE INDEX ON room (public."snowflake_timestamp" (id))',
    "ALTER TABLE room ADD CHECK (-1<SNOWFLAKE_WORKER\n(id))",
    "CREATE INDEX slow ON room (slow_time_of(id))",
    # These evaluate nothing.
    "CREATE TABLE lamp (id bigint REFERENCES room CHECK (snowflake_timestamp(id) > '2011-01-01Z'))",
    f"ALTER TABLE room ADD CHECK (id < {COMPOSED}) NOT VALID",
    f"CREATE TABLE hall_rest PARTITION OF hall (CHECK (id < {BOUND})) DEFAULT",
    "CREATE MATERIALIZED VIEW e AS SELECT snowflake_timestamp(key) FROM rooms WITH NO DATA",
    "CREATE SCHEMA s CREATE VIEW v AS SELECT snowflake_json(id) FROM public.room",
    f"CREATE RULE old AS ON DELETE TO ticket WHERE OLD.seat_room < {BOUND} DO INSTEAD NOTHING",
    f"CREATE POLICY old ON seat USING (room_id < {BOUND})",
    f"""CREATE TRIGGER old BEFORE UPDATE ON room FOR EACH ROW WHEN (NEW.id < {BOUND})
        EXECUTE FUNCTION suppress_redundant_updates_trigger()""",
]


@pytest.mark.parametrize("loaded", [False, True])
@pytest.mark.parametrize("statement", DEFINITIONS)
def test_a_new_definition_is_refused(server, database, loaded, statement):
    with server.connect(database) as conn:
        if loaded:
            conn.execute("LOAD 'snowflake'")
        assert refusal(conn, statement).sqlstate == "22023"
        assert one(conn, "SELECT count(*) FROM pg_index WHERE NOT indisvalid") == 0


def test_without_event_triggers_a_definition_is_refused_by_the_commit(server, database):
    with server.connect(database, options="-c session_replication_role=replica") as conn:
        assert refusal(conn, DEFINITIONS[0]).sqlstate == "22023"


def test_stored_definitions_restore_and_go_on_working(server, db):
    db.execute(f"SET check_function_bodies = off; {SCHEMA}")
    for statement in DEFINITIONS:
        with server.connect(db.info.dbname, options=RESTORING) as conn:
            expected = set() if "ON wing" in statement else {("WARNING", "22023")}
            assert set(warnings_of(conn, statement)) == expected, statement
    copy = server.create_database(extension=False)
    server.psql(server.run("pg_dump", db.info.dbname).stdout, copy)
    for statement in [
        "VACUUM FULL ANALYZE room",
        "REINDEX TABLE room",
        "DROP INDEX slow",
        "INSERT INTO room DEFAULT VALUES",
        "INSERT INTO seat SELECT 1, id FROM room",
        "COPY wing FROM PROGRAM 'echo 5,5' (FORMAT csv)",
        "SELECT * FROM wing",
        "UPDATE room SET n = 1",
        "REINDEX TABLE CONCURRENTLY wing",
        "ALTER TABLE wing ALTER id TYPE bigint",
        "CREATE TABLE hall_low PARTITION OF hall FOR VALUES FROM (0) TO (9)",
        "SELECT snowflake_create_partitions('hall', '1 day', now(), now() + interval '2 days')",
    ]:
        with server.connect(copy) as conn:
            conn.execute(statement)
    with server.connect(copy) as conn:
        assert refusal(conn, "REFRESH MATERIALIZED VIEW recent").sqlstate == "22023"


def test_what_upkeep_is_excused_others_are_not(db):
    db.execute(f"SET check_function_bodies = off; {SCHEMA}")
    db.execute("CREATE INDEX ON room (slow_time_of(id))")
    db.execute("CREATE MATERIALIZED VIEW m AS SELECT slow_time_of(id) FROM room")
    assert refusal(db, f"SELECT {BOUND}").sqlstate == "22023"
    db.execute("RESET check_function_bodies")
    db.execute("ANALYZE room")
    assert refusal(db, "DO $$ BEGIN REFRESH MATERIALIZED VIEW m; END $$").sqlstate == "22023"
    assert refusal(db, "SELECT slow_time_of(17)").sqlstate == "22023"


def test_a_definitions_functions_run_as_its_owner(owner):
    owner.execute("""
        CREATE TABLE memo (id bigint);
        CREATE FUNCTION low() RETURNS bigint LANGUAGE plpgsql IMMUTABLE
            AS $$ BEGIN RAISE NOTICE '%', current_user; RETURN 0; END $$;
        CREATE FUNCTION lower() RETURNS bigint IMMUTABLE RETURN low()""")
    seen = set()
    owner.add_notice_handler(lambda notice: seen.add(notice.message_primary))
    owner.execute("ALTER TABLE memo ADD CHECK (snowflake_worker(id) > lower()) NOT VALID")
    assert seen == {owner.info.user}


def test_other_definitions_neither_load_the_library_nor_need_a_privilege(db, owner):
    db.execute(f"SET check_function_bodies = off; {SCHEMA}; {DEFINITIONS[3]};"
               "REVOKE USAGE ON SCHEMA _snowflake FROM PUBLIC;"
               "REVOKE SELECT ON pg_depend FROM PUBLIC")
    owner.execute("CREATE TABLE memo (id bigint DEFAULT snowflake_nextval() CHECK (id > 0))")
    assert one(owner, "SELECT current_setting('snowflake.rewrite_time_filters', true)") is None


@pytest.fixture
def owner(server, db):
    """A connection as an ordinary role, whose search_path starts with its own schema."""
    name = f"owner_{db.info.dbname}"
    db.execute(f'CREATE ROLE {name} LOGIN; CREATE SCHEMA "App" AUTHORIZATION {name}')
    with server.connect(db.info.dbname, name) as conn:
        conn.execute('SET search_path = "App", public')
        yield conn


def test_a_default_is_read_without_the_readers_search_path(db, owner):
    owner.execute("""
        CREATE FUNCTION ids() RETURNS snowflake_layout LANGUAGE sql IMMUTABLE
            AS $$ SELECT 'discord'::snowflake_layout $$;
        CREATE FUNCTION new_id() RETURNS bigint LANGUAGE sql AS 'SELECT snowflake_nextval(ids())';
        CREATE TABLE memo (id bigint PRIMARY KEY DEFAULT new_id())""")
    db.execute("SET search_path = ''")
    assert one(db, """SELECT public.snowflake_layout_of('"App".memo')::text""") == "discord"
    assert refusal(db, 'SELECT public.snowflake_timestamp(id) FROM "App".memo').sqlstate == "22023"
    assert one(db, "SELECT current_setting('search_path') || current_user") == '""postgres'


@pytest.mark.parametrize("table_maker", ["owner", "db"])
def test_an_owners_function_never_runs_as_the_reader(request, db, owner, table_maker):
    owner.execute("""CREATE FUNCTION ids() RETURNS snowflake_layout LANGUAGE plpgsql IMMUTABLE
                         AS $$ BEGIN RAISE NOTICE '%', current_user; RETURN 'twitter'; END $$""")
    request.getfixturevalue(table_maker).execute(
        'CREATE TABLE "App".memo (id bigint DEFAULT snowflake_nextval("App".ids()))')
    seen = set()
    db.add_notice_handler(lambda notice: seen.add(notice.message_primary))
    db.execute("""SELECT snowflake_timestamp(id), snowflake_layout_of('"App".memo')
                  FROM "App".memo""")
    assert seen == {owner.info.user}


def test_a_default_that_fails_stops_no_read_but_a_timeout_does(db, owner):
    function = """CREATE OR REPLACE FUNCTION ids() RETURNS snowflake_layout LANGUAGE plpgsql
                  IMMUTABLE AS $$ BEGIN PERFORM {}; RETURN 'twitter'; END $$"""
    owner.execute(function.format("1"))
    owner.execute("CREATE TABLE memo (id bigint DEFAULT snowflake_nextval(ids()))")
    query = 'SELECT count(snowflake_timestamp(id)) FROM "App".memo'
    for body in ["1 / 0", "snowflake_timestamp(id) FROM memo"]:
        owner.execute(function.format(body))
        assert one(db, query) == 0
    owner.execute(function.format("pg_sleep(60)"))
    with pytest.raises(psycopg.errors.QueryCanceled):
        db.execute(f"SET statement_timeout = '100ms'; {query}")
    assert one(db, "SELECT current_user") == "postgres"


@pytest.mark.parametrize("call", ["migrate('visit')", "migrate_online('{visit}')"])
def test_a_migration_makes_stored_definitions_again(server, db, call):
    db.execute("""
        CREATE TABLE visit (id serial PRIMARY KEY, ref bigint,
                            made timestamptz GENERATED ALWAYS AS (snowflake_timestamp(ref)) STORED,
                            CHECK (snowflake_worker(id) >= 0));
        INSERT INTO visit (ref) SELECT generate_series(1, 9);
        CREATE INDEX ON visit (snowflake_timestamp(id));
        CREATE VIEW visits AS SELECT id, snowflake_timestamp(ref) FROM visit;
        CREATE MATERIALIZED VIEW kept AS TABLE visits;
        CREATE TABLE other (id bigint DEFAULT snowflake_nextval('discord'))""")
    with server.connect(db.info.dbname) as conn:
        conn.execute(f"CALL snowflake_{call}")
    db.execute("INSERT INTO visit DEFAULT VALUES")
    assert one(db, "SELECT count(*) FROM kept") == 9
    assert one(db, "SELECT max(id) FROM visit") > 2**40
