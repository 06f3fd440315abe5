"""What is computed with no plan, and stored, must not give an old key a time."""

import pytest

from harness import one, refusal

ADD = "ALTER TABLE visit ADD made timestamptz GENERATED ALWAYS AS ({}) STORED"


@pytest.fixture(scope="module")
def database(server):
    name = server.create_database()
    with server.connect(name) as conn:
        conn.execute("""
            CREATE TABLE visit (id serial PRIMARY KEY, seen text);
            INSERT INTO visit SELECT FROM generate_series(1, 20);
            CREATE FUNCTION time_of(bigint) RETURNS timestamptz IMMUTABLE
                RETURN snowflake_timestamp($1)""")
        conn.execute("CALL snowflake_migrate('visit')")
        conn.execute("INSERT INTO visit DEFAULT VALUES")
    return name


@pytest.fixture
def conn(server, database):
    with server.connect(database, autocommit=False) as fresh:
        yield fresh
        fresh.rollback()


@pytest.mark.parametrize("statement", [
    ADD.format("snowflake_timestamp(id)"),
    ADD.format("snowflake_timestamp(id, 'default')"),
    ADD.format("(snowflake_parts(id)).ts"),
    ADD.format("time_of(id)"),
    ADD.format("CASE WHEN id > 3 THEN snowflake_timestamp(id) END"),
    ADD.format("CASE WHEN id > 4000000000 THEN NULL ELSE snowflake_timestamp(id) END"),
    "ALTER TABLE visit ALTER seen TYPE timestamptz USING snowflake_timestamp(id)",
    "ALTER TABLE visit ALTER seen TYPE jsonb USING snowflake_json(id, 'default')",
])
def test_it_is_refused(conn, statement):
    error = refusal(conn, statement)
    assert error.sqlstate == "22023" and "old keys" in error.message_primary


def test_the_hint_is_accepted(conn):
    hint = refusal(conn, ADD.format("snowflake_timestamp(id)")).message_hint
    conn.rollback()
    conn.execute(ADD.format(hint.removeprefix("Write ").removesuffix(".")))
    assert one(conn, "SELECT array_agg(made > '2020-01-01') FROM visit WHERE made IS NOT NULL") == [
        True]


@pytest.mark.parametrize("statement", [
    ADD.format("CASE WHEN id < 4000000000 THEN NULL ELSE time_of(id) END"),
    "ALTER TABLE visit ADD worker int GENERATED ALWAYS AS ((snowflake_parts(id)).worker) STORED",
    "CREATE INDEX ON visit (snowflake_timestamp(id))",
    "SET check_function_bodies = off; " + ADD.format("snowflake_timestamp(id)"),
])
def test_it_is_allowed(conn, statement):
    conn.execute(statement)
