"""The old keys of tables that a release widened, whose records lack the highest of them."""

from harness import install_current, one, released_bindir

TABLES = """
CREATE EXTENSION snowflake;
CREATE TABLE small (id serial PRIMARY KEY);
CREATE TABLE large (id bigserial PRIMARY KEY);
CREATE TABLE by_hand (id bigserial PRIMARY KEY);
CREATE TABLE waiting (id bigserial PRIMARY KEY);
CREATE TABLE log (what int);
CREATE TABLE renumbered (id uuid PRIMARY KEY);
SELECT setval('large_id_seq', 1e15::bigint), setval('waiting_id_seq', 7e12::bigint);
INSERT INTO small VALUES (2000000000);
INSERT INTO large DEFAULT VALUES;
INSERT INTO by_hand VALUES (7e12);
INSERT INTO waiting DEFAULT VALUES;
INSERT INTO log VALUES (2000000000);
CALL snowflake_migrate('small', also => '{log.what}');
CALL snowflake_migrate('large');
CALL snowflake_migrate('by_hand');
CALL snowflake_migrate('waiting', activate => false);
CALL snowflake_migrate('renumbered');
"""
COLUMNS = [("small", "id"), ("large", "id"), ("by_hand", "id"), ("waiting", "id"), ("log", "what")]


def check(conn):
    for table, column in COLUMNS:
        assert conn.execute(f"""
            SELECT count(*) FILTER (WHERE {column} <= last_key),
                   count(*) FILTER (WHERE {column} > last_key), bool_and(older_than < now())
            FROM {table}, _snowflake.old_keys('{table}', '{column}')""").fetchone() == (
            1, 1, table != "waiting"), table
    assert one(conn, "SELECT last_key FROM _snowflake.old_keys('renumbered', 'id')") is None
    conn.execute("CALL snowflake_migrate_activate('waiting')")
    assert one(conn, "SELECT last_key FROM _snowflake.old_keys('waiting', 'id')") == 7 * 10**12 + 1


def test_old_keys_are_told_from_history_after_an_update_or_a_restore(make_server, release):
    server = make_server(bindir=released_bindir(release))
    server.psql(TABLES + "".join(f"INSERT INTO {table} VALUES (snowflake_min_id('2011-01-01Z'));"
                                 for table, _ in COLUMNS))
    dump = server.run("pg_dump", "-d", "postgres").stdout
    install_current(server)
    restored = server.create_database(extension=False)
    server.psql(dump, restored)
    with server.connect() as updated, server.connect(restored) as copy:
        updated.execute("SELECT snowflake_timestamp(id) FROM small")
        server.psql("ALTER EXTENSION snowflake UPDATE")
        for conn in (updated, copy):
            check(conn)
            if release == "0.2.0":
                assert one(conn, "SELECT last_key FROM _snowflake.old_keys('small', 'id')") < 2**31
