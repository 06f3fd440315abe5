"""The scripts that DBAs run over all sequences succeed, and leave the mark and the IDs alone."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import BINDIR, RELEASES, install_current, one, refusal, released_bindir, wait_until

TABLE = "CREATE TABLE invoice (id bigint DEFAULT snowflake_nextval(), number bigserial);"
INSERT = "INSERT INTO invoice DEFAULT VALUES RETURNING id"
MARK = "SELECT mark FROM snowflake_status"
# One ID a second, so each call takes a second of lead and has to raise the mark.
RAISE = "SELECT snowflake_nextval('tick=1s time=41 worker=10') FROM generate_series(1, 5)"
AHEAD = "(extract(epoch FROM now()) * 1000)::bigint + 600000"  # another server's mark

# In each, %1$s is a sequence and %2$s its value.
LOWERING = ["ALTER SEQUENCE %1$s RESTART", "SELECT setval('%1$s', 1, false)",
            "SELECT setval('%1$s', 1)"]
RAISING = [*(f"SELECT setval('%1$s', %2$s + {10 ** power})" for power in [0, 3, 6, 9, 12]),
           "SELECT setval('%1$s', %2$s * 2::bigint)",
           "SELECT setval('%1$s', nextval('%1$s') + 1000000)",
           "SELECT count(nextval('%1$s')) FROM generate_series(1, 20000)",
           "ALTER SEQUENCE %1$s INCREMENT BY 1000000 CACHE 50; SELECT nextval('%1$s')",
           "ALTER SEQUENCE %1$s RESTART WITH 5000000000000",
           f"SELECT setval('%1$s', {AHEAD})"]
MARGIN = RAISING[2]


def statements(template):
    return f"""SELECT format($f${template}$f$, format('%I.%I', schemaname, sequencename),
                             coalesce(last_value, 1))
               FROM pg_sequences ORDER BY schemaname, sequencename"""


def by_gexec(template):
    return statements(template) + " \\gexec\n"


def in_a_block(template):
    return f"""DO $$ DECLARE s text; BEGIN
                   FOR s IN {statements(template)} LOOP EXECUTE s; END LOOP;
               END $$;"""


def assert_goes_on(server, highest=0, dbname="postgres"):
    """With no leave to wait or to lead, only an ID of the present can be had."""
    with server.connect(dbname) as conn:
        conn.execute("SET snowflake.max_wait = 0")
        assert one(conn, INSERT) > highest


def test_no_script_moves_the_mark(server, db):
    db.execute(TABLE)
    highest, mark = one(db, INSERT), one(db, MARK)
    for template in LOWERING + RAISING:
        for script in [by_gexec(template), in_a_block(template)]:
            server.psql(script, db.info.dbname)
            assert one(db, MARK) == mark, script
    assert f"\n{round(mark.timestamp() * 1000)}\n" in server.run("pg_dump", db.info.dbname).stdout
    assert_goes_on(server, highest, db.info.dbname)


def test_a_script_before_the_first_id(server, db):
    server.psql(TABLE + by_gexec(RAISING[-1]), db.info.dbname)
    assert_goes_on(server, dbname=db.info.dbname)


def test_a_crash_or_a_promotion_after_a_script(make_server):
    server = make_server()
    server.psql("CREATE EXTENSION snowflake;" + TABLE)
    standby = make_server(copy_of=server, standby=True)
    highest = server.value(INSERT)
    server.psql(by_gexec(MARGIN))
    standby.catch_up(server)
    server.kill()
    standby.promote()
    for survivor in [standby, server.start()]:
        assert_goes_on(survivor, highest)


def test_scripts_while_inserts_run(server, db):
    db.execute(TABLE)
    done = threading.Event()

    def insert():
        with server.connect(db.info.dbname) as conn:
            conn.execute("SET snowflake.max_wait = 0")
            while not done.is_set():
                with conn.transaction():
                    assert one(conn, INSERT) == one(conn, "SELECT lastval()")

    with ThreadPoolExecutor(2) as pool:
        writers = [pool.submit(insert) for _ in range(2)]
        try:
            wait_until(lambda: one(db, "SELECT count(*) FROM invoice"))
            for template in LOWERING + RAISING:
                server.psql(f"BEGIN; {by_gexec(template)} COMMIT;", db.info.dbname)
        finally:
            done.set()
    for writer in writers:
        writer.result()
    assert one(db, """SELECT count(*) = count(DISTINCT id) AND snowflake_timestamp(max(id)) <= now()
                      FROM invoice""")


@pytest.mark.parametrize("role", ["origin", "replica"])
def test_an_open_alter_holds_up_nobody(make_server, role):
    server = make_server({"snowflake.max_lead": "1h", "lock_timeout": "1s"})
    server.psql("CREATE EXTENSION snowflake")
    with server.connect(autocommit=False) as script, server.connect() as other:
        script.execute(f"SET session_replication_role = {role}")
        script.execute(in_a_block("ALTER SEQUENCE %1$s RESTART"))
        for conn in [other, script]:
            assert conn.execute(RAISE).fetchall()[-1] == (one(conn, "SELECT lastval()"),)


def test_an_ordinary_owner_alters_its_own_sequences_and_passes_over_ours(server):
    server.psql("CREATE ROLE script_owner LOGIN")
    name = server.create_database(owner="script_owner")
    script = "CREATE SEQUENCE mark;" + by_gexec("ALTER SEQUENCE %1$s RESTART WITH 70")
    assert server.psql(script + "SELECT nextval('mark')", name, "script_owner") == "70\n"


@pytest.mark.parametrize("release", [None, *RELEASES])
def test_any_role_may_run_a_script(server, release):
    name = server.create_database(extension=False)
    owner, app = f"owner_{name}", f"app_{name}"
    version = f"VERSION '{release}'" if release else ""
    server.psql(f"""CREATE ROLE {owner} LOGIN; ALTER DATABASE {name} OWNER TO {owner};
                    CREATE ROLE {app} LOGIN; GRANT CREATE ON SCHEMA public TO {app};
                    GRANT {app} TO {owner};
                    CREATE EXTENSION snowflake {version}; ALTER EXTENSION snowflake UPDATE""", name)
    with server.connect(name, app) as conn:
        conn.execute(TABLE)
        highest, mark = one(conn, INSERT), one(conn, MARK)
        for role in [owner, app]:
            server.psql("".join(map(by_gexec, LOWERING + RAISING)), name, role)
            assert (one(conn, "SELECT lastval()"), one(conn, MARK)) == (highest, mark)
    assert_goes_on(server, highest, name)


def upgraded(make_server, old):
    """The upgraded server, with its clock ten minutes behind."""
    old.stop()
    new = make_server(clock=-600, start=False)
    new.upgrade_from(old)
    return new.start()


def assert_has_mark(server, dbname, mark):
    assert server.value(MARK, dbname=dbname) == mark, dbname
    with server.connect(dbname) as conn:
        assert refusal(conn, INSERT).sqlstate == "55S01"


def test_scripts_on_either_side_of_pg_upgrade(make_server):
    old = make_server(bindir=os.environ.get("OLD_BINDIR", BINDIR))
    cases = {}
    for template in [MARGIN, LOWERING[-1]]:
        for version in ["", *(f"VERSION '{release}'" for release in RELEASES)]:
            name = old.create_database(extension=False)
            old.psql(f"CREATE EXTENSION snowflake {version}; {TABLE} {INSERT}", name)
            cases[name] = template, old.value(MARK, dbname=name)
            if not version:  # an earlier catalog has only last_value to carry the mark
                old.psql("VACUUM FULL _snowflake.spare_mark;" + by_gexec(template), name)
    old.kill()
    new = upgraded(make_server, old.start())
    for name, (template, mark) in cases.items():
        new.psql(by_gexec(template), name)
        assert_has_mark(new, name, mark)
    new.set_clock(0)
    for name in cases:
        assert_goes_on(new, dbname=name)


def test_pg_upgrade_after_an_earlier_release_let_a_script_set_the_start(make_server):
    old = make_server(bindir=os.environ.get("OLD_BINDIR", BINDIR))
    marks = {}
    for update in ["", "ALTER EXTENSION snowflake UPDATE;"]:
        name = old.create_database(extension=False)
        old.psql("CREATE EXTENSION snowflake VERSION '0.2.0';"
                 + by_gexec("ALTER SEQUENCE %1$s START 1000") + update + TABLE + INSERT, name)
        marks[name] = old.value(MARK, dbname=name)
    new = upgraded(make_server, old)
    for name, mark in marks.items():
        assert_has_mark(new, name, mark)


def test_scripts_over_all_tables_on_either_side_of_pg_upgrade(make_server):
    old = make_server(bindir=os.environ.get("OLD_BINDIR", BINDIR))
    cases = {}
    for change in ["TRUNCATE {}", "DELETE FROM {}", "UPDATE {} SET mark_ms = 0"]:
        for role in ["origin", "replica"]:
            name = old.create_database()
            old.psql(TABLE + INSERT, name)
            script = f"""SET session_replication_role = {role};
                         {change.format("_snowflake.spare_mark")};
                         VACUUM _snowflake.spare_mark; {by_gexec(MARGIN)}"""
            cases[name] = script, old.value(MARK, dbname=name)
            old.psql(script, name)
    new = upgraded(make_server, old)
    for name, (script, mark) in cases.items():
        new.psql(script, name)
        assert_has_mark(new, name, mark)


def test_a_locked_spare_mark_holds_up_a_reset_but_no_id(make_server):
    old = make_server(bindir=os.environ.get("OLD_BINDIR", BINDIR), clock=86400)
    old.psql(f"CREATE EXTENSION snowflake; {TABLE} {INSERT}")
    old.set_clock(0)
    with old.connect() as cleaner, cleaner.transaction(), old.connect() as conn:
        cleaner.execute("LOCK _snowflake.spare_mark")
        conn.execute("SET lock_timeout = 1")
        assert refusal(conn, "SELECT snowflake_reset_clock()").sqlstate == "55P03"
    old.psql("SELECT snowflake_reset_clock()")
    assert old.value("SELECT mark_ms = _snowflake.read_mark() FROM _snowflake.spare_mark")
    with old.connect() as cleaner, cleaner.transaction():
        cleaner.execute("TRUNCATE _snowflake.spare_mark")
        assert_goes_on(old)
    old.reload({"snowflake.max_lead": "1h"})
    old.psql(f"{RAISE};" + by_gexec(MARGIN))
    mark = old.value(MARK)
    assert_has_mark(upgraded(make_server, old), "postgres", mark)


@pytest.mark.slow
@pytest.mark.parametrize("release", RELEASES)
def test_a_script_over_what_a_release_stored(make_server, release):
    server = make_server(bindir=released_bindir(release))
    server.psql("CREATE EXTENSION snowflake;" + TABLE)
    highest, mark = server.value(INSERT), server.value(MARK)
    install_current(server)
    if release == "0.1.0":  # it stored nothing but last_value
        server.psql("ALTER EXTENSION snowflake UPDATE")
    for template in [LOWERING[-1], MARGIN, RAISING[-1]]:
        server.psql(by_gexec(template))
        assert server.value(MARK) == mark
    server.psql("ALTER EXTENSION snowflake UPDATE")
    assert_goes_on(server, highest)
