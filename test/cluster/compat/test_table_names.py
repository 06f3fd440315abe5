"""The foreign tables that bear the names of 0.1.0's tables, and the releases' dumps."""

import pytest

from harness import Server, one, refusal, released_bindir

EXCHANGE = "SELECT key, value FROM _snowflake_lease_exchange('default', %s, %s, %s)"
CARRIED = """SELECT mark > snowflake_timestamp(id) AND (phase, layout::text) = ('widened', 'js53')
             FROM snowflake_status, item, snowflake_migrations WHERE tbl = 'widened'::regclass"""
BOTH = "snowflake_lease_registry, snowflake_lease_incarnation"


@pytest.fixture
def role(db):
    name = f"{db.info.dbname}_names"
    db.execute(f"CREATE ROLE {name} LOGIN")
    return name


def exchange(db, *arguments):
    return dict(db.execute(EXCHANGE, arguments).fetchall())


def test_grants_on_the_registrys_names_decide_who_may_lease(db, role):
    db.execute(f"SET ROLE {role}")
    for statement in ["TABLE snowflake_lease_registry", "TRUNCATE snowflake_lease_incarnation",
                      "INSERT INTO snowflake_lease_registry VALUES ('a', 'b', 'c')",
                      "SELECT _snowflake.receive(('a', 'b', 'c')::snowflake_lease_registry)",
                      "SELECT _snowflake_lease_exchange('a', 'b', '', 'c')"]:
        assert refusal(db, statement).sqlstate == "42501"
    db.execute(f"RESET ROLE; GRANT SELECT, INSERT, UPDATE ON {BOTH} TO {role}; SET ROLE {role}")
    assert exchange(db, "1", "", "mine")["1"] == "mine"
    assert exchange(db, "1", "", "theirs")["1"] == "mine"
    assert exchange(db, "1", "stale", "theirs")["1"] == "mine"
    assert exchange(db, "1", "mine", "renewed")["1"] == "renewed"
    assert refusal(db, "DELETE FROM snowflake_lease_registry").sqlstate == "42501"


def test_statements_on_the_registrys_names_reach_its_rows(db):
    first = exchange(db, "1", "", "mine")
    db.execute("TRUNCATE snowflake_lease_incarnation")
    second = exchange(db, None, None, None)
    assert second[None] != first[None] and second["1"] == "mine"

    insert = "INSERT INTO snowflake_lease_registry VALUES ('default', '2', 'x') RETURNING key"
    assert one(db, insert) == "2"
    assert refusal(db, insert).sqlstate == "23505"
    for change, count in [("UPDATE {} SET value = 'y'", 2),
                          ("UPDATE {} SET key = '' WHERE false", 0),
                          ("UPDATE ONLY {} SET value = 'z'", 0), ("SELECT FROM {} FOR UPDATE", 2),
                          ("DELETE FROM {} WHERE false", 0), ("DELETE FROM {} WHERE key = '2'", 1)]:
        assert db.execute(change.format("snowflake_lease_registry")).rowcount == count
    db.execute(f"TRUNCATE {BOTH}")
    assert list(exchange(db, None, None, None)) == [None]


def test_another_table_on_our_server_is_refused(db):
    db.execute("CREATE FOREIGN TABLE stray (n int) SERVER _snowflake")
    assert refusal(db, "INSERT INTO stray VALUES (1)").sqlstate == "42809"


@pytest.fixture(scope="module")
def dump(release, tmp_path_factory):
    """A dump by a release, whose clock was an hour ahead."""
    file = tmp_path_factory.mktemp("dump") / "released.dump"
    with Server(bindir=released_bindir(release), clock=3600) as old:
        old.psql("""
            CREATE EXTENSION snowflake;
            CREATE TABLE item (id bigint PRIMARY KEY DEFAULT snowflake_nextval());
            INSERT INTO item DEFAULT VALUES;
            CREATE TABLE widened (id serial PRIMARY KEY);
            CALL snowflake_migrate('widened', activate => false, layout => 'js53')""")
        old.run("pg_dump", "-Fc", "-f", file)
    return file


@pytest.mark.parametrize("passes", [
    [[]], [["--jobs=2"]], [["--schema-only"], ["--data-only", "--disable-triggers"]],
], ids=["whole", "parallel", "without triggers"])
def test_a_released_dump_brings_its_mark_and_migrations(server, dump, passes):
    name = server.create_database(extension=False)
    for options in passes:
        server.run("pg_restore", "--exit-on-error", "-d", name, *options, dump)
    with server.connect(name) as conn:
        assert one(conn, CARRIED)
        assert refusal(conn, "INSERT INTO item DEFAULT VALUES").sqlstate == "55S01"


def test_the_databases_owner_restores_a_released_dump(server, db, role, dump):
    db.execute(f"ALTER DATABASE {db.info.dbname} OWNER TO {role}")
    server.run("pg_restore", "--exit-on-error", "--no-owner", "--no-comments", "-U", role,
               "-d", db.info.dbname, dump)
    assert one(db, CARRIED)


def test_a_released_dump_restores_into_its_own_version_and_updates(server, release, dump):
    name = server.create_database(extension=False)
    server.psql(f"CREATE EXTENSION snowflake VERSION '{release}'", name)
    server.run("pg_restore", "--exit-on-error", "-d", name, dump)
    server.psql("ALTER EXTENSION snowflake UPDATE", name)
    copy = server.create_database(extension=False)
    server.psql("DROP SCHEMA public;"
                + server.run("pg_dump", "-n", "public", "--extension=snowflake", name).stdout, copy)
    assert server.value(CARRIED, dbname=copy)
