"""PostgreSQL's own lastval() gives the last ID, in both editions, to a role with no grants."""

import pytest

from harness import one, portable, refusal

LAST = "SELECT lastval()"
NEXT = "SELECT snowflake_nextval()"
INSERT = "INSERT INTO orders DEFAULT VALUES RETURNING id"
TABLES = """
CREATE TABLE orders (id bigint PRIMARY KEY DEFAULT snowflake_nextval(), n bigint);
CREATE TABLE visit (id serial);
CREATE TABLE ticket (id int GENERATED ALWAYS AS IDENTITY, n bigint);
CREATE FUNCTION last_value() RETURNS bigint LANGUAGE plpgsql AS 'BEGIN RETURN lastval(); END';
CREATE FUNCTION next_visit() RETURNS bigint LANGUAGE plpgsql
    AS $$BEGIN RETURN nextval('visit_id_seq'); END$$;
CREATE FUNCTION next_id() RETURNS bigint LANGUAGE plpgsql
    AS 'BEGIN RETURN snowflake_nextval(); END';
CREATE FUNCTION buy() RETURNS bigint LANGUAGE sql
    AS 'INSERT INTO orders DEFAULT VALUES RETURNING id'"""
# Each gives the last value that it drew.
DRAWS = [
    INSERT, NEXT, "SELECT next_id()", "SELECT buy()", "SELECT snowflake_nextval('js53')",
    "SELECT max(id) FROM snowflake_nextvals(300) id",
    "WITH made AS (INSERT INTO orders SELECT FROM generate_series(1, 300) RETURNING id) "
    "SELECT max(id) FROM made",
    "INSERT INTO visit DEFAULT VALUES RETURNING id",
    "INSERT INTO ticket DEFAULT VALUES RETURNING id",
    "INSERT INTO ticket (n) SELECT * FROM next_id() RETURNING id",
    f"WITH made AS ({INSERT}) INSERT INTO ticket (n) SELECT id FROM made RETURNING id",
    f"WITH made AS ({INSERT}) INSERT INTO visit SELECT FROM made RETURNING id",
    "WITH made AS (INSERT INTO visit DEFAULT VALUES RETURNING id) "
    "INSERT INTO orders (n) SELECT id FROM made RETURNING id",
    "SELECT next_visit()",
    "SELECT nextval('visit_id_seq') FROM snowflake_nextval()",
    "SELECT snowflake_nextval() FROM nextval('visit_id_seq')",
]


def application(server, edition):
    """A way to connect to a new database as a role that owns only its tables."""
    name = server.create_database() if edition == "extension" else portable.database(server)
    role = f"app_{name}"
    server.psql(f"CREATE ROLE {role} LOGIN; GRANT CREATE ON SCHEMA public TO {role}", name)
    server.psql(TABLES, name, role)
    return lambda user=role: server.connect(name, user)


@pytest.fixture(params=["extension", "portable"])
def connect(request, server):
    return application(server, request.param)


@pytest.fixture
def connect_to_extension(server):
    return application(server, "extension")


@pytest.fixture
def app(connect):
    """Past the transaction that loaded the library, which takes another path."""
    with connect() as conn:
        conn.execute(NEXT)
        yield conn


@pytest.mark.parametrize("read", [LAST, "SELECT last_value()"])
@pytest.mark.parametrize("begin", ["SELECT", "BEGIN"])
def test_the_later_of_any_two_draws_wins(app, begin, read):
    app.execute(begin)
    for first in DRAWS:
        for second in DRAWS:
            app.execute(first)
            assert one(app, second) == one(app, read), (first, second)


def test_a_connections_first_statement(connect):
    for draw in DRAWS:
        with connect() as conn:
            assert one(conn, draw) == one(conn, LAST), draw
    with connect() as conn:
        assert one(conn, "SELECT buy() = lastval()")
    with connect() as conn, conn.transaction():
        assert one(conn, "SELECT next_visit() = last_value()")
        conn.execute("SELECT snowflake_nextvals(1000)")
        assert one(conn, "SELECT next_id() = last_value()")


def test_within_a_statement(app):
    assert one(app, "SELECT bool_and(snowflake_nextval() = lastval()) FROM generate_series(1, 300)")
    assert set(app.execute("INSERT INTO orders SELECT FROM generate_series(1, 300) "
                           "RETURNING id = lastval()")) == {(True,)}
    app.execute("""
        DO $$ DECLARE x bigint; BEGIN
            FOR i IN 1..3 LOOP
                x := snowflake_nextval(); ASSERT x = lastval();
                x := nextval('visit_id_seq'); ASSERT x = lastval();
                INSERT INTO orders DEFAULT VALUES RETURNING id INTO x; ASSERT x = lastval();
                IF i = 2 THEN COMMIT; END IF;
            END LOOP;
        END $$""")
    app.execute("""
        DO $$ DECLARE x bigint; BEGIN
            FOR i IN 1..3 LOOP x := snowflake_nextval(); x := nextval('visit_id_seq'); END LOOP;
        END $$""")
    assert one(app, "SELECT lastval() = currval('visit_id_seq')")


@pytest.mark.parametrize("when", ["BEFORE", "AFTER"])
def test_a_trigger_sees_the_id_and_its_own_draw_is_later(app, when):
    app.execute(f"""
        CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            ASSERT lastval() = NEW.id;
            INSERT INTO visit DEFAULT VALUES;
            RETURN NEW;
        END $$;
        CREATE TRIGGER audit {when} INSERT ON orders FOR EACH ROW EXECUTE FUNCTION audit()""")
    with app.transaction():
        for visit in [1, 2, 3]:
            app.execute(INSERT)
            assert one(app, LAST) == visit


def test_a_lone_write_in_with_gives_the_id_before_the_rows_number(connect_to_extension):
    with connect_to_extension() as conn:
        conn.execute("ALTER TABLE orders ADD old_id serial")
        assert one(conn, f"WITH made AS ({INSERT}) TABLE made") == one(conn, LAST)


def copy_rows(conn, table):
    with conn.cursor().copy(f"COPY {table} (n) FROM STDIN") as copy:
        copy.write("1\n2\n3\n")


def test_copy(app):
    copy_rows(app, "orders")
    assert one(app, "SELECT max(id) = lastval() FROM orders")
    app.execute(NEXT)
    copy_rows(app, "ticket")
    assert one(app, LAST) == 3


def test_it_is_the_connections_own_and_outlasts_all_but_discard(connect, app):
    with app.transaction(), app.transaction(force_rollback=True):
        id = one(app, INSERT)
    with connect() as other:
        assert one(other, INSERT) == one(other, LAST)
    app.execute("BEGIN READ ONLY")
    assert one(app, LAST) == id
    assert refusal(app, "CREATE TABLE t ()").sqlstate == "25006"
    app.execute("ROLLBACK")
    for discard in ["DISCARD SEQUENCES", "DISCARD ALL"]:
        app.execute("SELECT snowflake_nextval('tick=1s')")
        app.execute(discard)
        assert refusal(app, LAST).sqlstate == "55000"
        assert one(app, "SELECT snowflake_nextval('tick=1s')") == one(app, LAST)
        assert one(app, "SELECT lastval() = snowflake_lastval()")


def test_after_set_role(connect, app):
    with connect("postgres") as conn:
        id = one(conn, NEXT)
        conn.execute(f"SET ROLE {app.info.user}")
        assert conn.execute("SELECT lastval(), current_user").fetchone() == (id, app.info.user)


def test_moving_the_sequence_does_no_harm(connect, app):
    with connect("postgres") as owner:
        for statement in [f"SELECT setval('_snowflake.last_id', {2**63 - 1})",
                          "ALTER SEQUENCE _snowflake.last_id RESTART"]:
            owner.execute(statement)
            assert one(app, INSERT) == one(app, LAST)


@pytest.mark.parametrize("old_key", ["serial", "int GENERATED BY DEFAULT AS IDENTITY"])
def test_a_rows_id_beats_its_other_defaults(connect_to_extension, old_key):
    is_last = "SELECT max(id) = last_value() FROM orders"
    with connect_to_extension() as conn:
        conn.execute(f"ALTER TABLE orders ADD id_old {old_key}")
        for begin in ["SELECT", "BEGIN"]:
            conn.execute(begin)
            for rows in [1, 300, 1]:
                conn.execute(f"INSERT INTO orders SELECT FROM generate_series(1, {rows})")
                assert one(conn, is_last)
                copy_rows(conn, "orders")
                assert one(conn, is_last)


def test_an_id_for_a_past_time_and_id_zero(connect_to_extension):
    with connect_to_extension("postgres") as conn:
        for time in ["now() - interval '1 day'", "snowflake_timestamp(0)"]:
            id = one(conn, f"SELECT snowflake_nextval_at({time}, 'orders', worker => 0)")
            assert one(conn, LAST) == id
        assert id == 0


def test_the_sequence_keeps_no_id_and_plain_inserts_do_not_need_it(connect_to_extension):
    with connect_to_extension() as conn, connect_to_extension("postgres") as other:
        assert one(conn, INSERT) == one(conn, LAST)
        assert one(other, "SELECT last_value FROM _snowflake.last_id") == 0
        conn.execute("SET lock_timeout = 1")
        with other.transaction(force_rollback=True):
            other.execute("ALTER SEQUENCE _snowflake.last_id RENAME TO locked")
            id = one(conn, INSERT)
        assert one(conn, LAST) == id


@pytest.mark.parametrize("version", ["0.1.0", "0.2.0"])
def test_an_open_connection_gains_it_with_the_update(server, version):
    name = server.create_database(extension=False)
    with server.connect(name) as conn:
        conn.execute(f"CREATE EXTENSION snowflake VERSION '{version}'")
        conn.execute(NEXT)
        assert refusal(conn, LAST).sqlstate == "55000"
        server.psql("ALTER EXTENSION snowflake UPDATE", name)
        assert one(conn, NEXT) == one(conn, LAST)
        conn.execute(NEXT)
        server.psql("DROP EXTENSION snowflake", name)
        assert refusal(conn, LAST).sqlstate == "55000"


@pytest.mark.parametrize("edition", ["extension", "portable"])
def test_after_a_crash_and_a_promotion(make_server, edition):
    server = make_server()
    standby = make_server(copy_of=server, standby=True)
    with application(server, edition)() as conn:
        name, role = conn.info.dbname, conn.info.user
        assert one(conn, INSERT) == one(conn, LAST)
    standby.catch_up(server)
    standby.psql("TABLE pg_sequences", name)
    server.kill()
    standby.promote()
    for survivor in [standby, server.start()]:
        with survivor.connect(name, role) as conn:
            assert one(conn, INSERT) == one(conn, LAST)
