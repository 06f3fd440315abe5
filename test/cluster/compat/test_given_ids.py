"""The IDs that 0.2.0 gave for past times, in an updated database and in a restored one."""

import pytest

from harness import install_current, one, refusal, released_bindir

LAYOUTS = {"orders": "default", "notes": "default", "small": "js53"}
TABLES = "".join(
    f"CREATE TABLE {name} (id bigint PRIMARY KEY DEFAULT snowflake_nextval('{layout}'));"
    for name, layout in LAYOUTS.items())
RENUMBERED = """
    CREATE TABLE post AS SELECT gen_random_uuid() AS id, timestamptz '2021-01-01Z' AS made
    FROM generate_series(1, 50);
    CALL snowflake_migrate('post', key => 'id', time_from => 'made')"""


def stage(table, rows, time="'2020-01-01Z'", worker=None):
    worker = worker or (31 if table == "small" else 1023)
    return f"""SELECT array(SELECT snowflake_nextval_at({time}, '{table}', worker => {worker})
                            FROM generate_series(1, {rows}))"""


@pytest.mark.parametrize("way", ["update", "dump", "inserts"])
def test_they_are_not_given_again(make_server, way):
    server = make_server(bindir=released_bindir("0.2.0"))
    server.psql(f"CREATE EXTENSION snowflake; {TABLES}; {RENUMBERED}")
    staged = {name: server.value(stage(name, 5000)) for name in LAYOUTS}
    generated = server.value("SELECT snowflake_nextval()")
    dump = server.run("pg_dump", *(["--inserts"] if way == "inserts" else [])).stdout
    install_current(server)
    dbname = "postgres"
    if way == "update":
        with server.connect() as conn:
            assert "ALTER EXTENSION" in refusal(conn, stage("orders", 1)).message_hint
            conn.execute("SELECT count(*) FROM snowflake_nextvals(10000, 'default')")
            conn.execute("ALTER EXTENSION snowflake UPDATE")
    else:
        dbname = server.create_database(extension=False)
        server.psql(dump, dbname)
    with server.connect(dbname) as conn:
        recorded = one(conn, "SELECT array(SELECT unnest(ids) FROM _snowflake.given_ids)")
        assert sorted(recorded) == sorted({*staged["orders"], *staged["small"]})
        for name, earlier in staged.items():
            assert not set(earlier) & set(one(conn, stage(name, 6000)))
        conn.execute("INSERT INTO post (id) SELECT unnest(%s::bigint[])",
                     [one(conn, stage("post", 100, "'2021-01-01Z'"))])
        time = f"snowflake_timestamp({generated}, 'default')"
        assert one(conn, stage("orders", 1, time, worker=1))[0] > generated


def test_a_first_id_that_is_generated_during_the_update(make_server):
    server = make_server(bindir=released_bindir("0.2.0"))
    server.psql(f"CREATE EXTENSION snowflake; {TABLES}")
    install_current(server)
    with server.connect() as conn:
        with conn.transaction():
            conn.execute("ALTER EXTENSION snowflake UPDATE")
            generated = server.value("SELECT snowflake_nextval('default')")
        time = f"snowflake_timestamp({generated}, 'default')"
        assert one(conn, stage("orders", 1, time, worker=1))[0] > generated
