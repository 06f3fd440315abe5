"""No statement that reaches the mark's sequence lowers the mark, or stalls a call for long.

ALTER SEQUENCE reaches it in an earlier release's catalog, or with the event trigger disabled.
"""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Server, one, refusal, wait_until

NEXT = "SELECT snowflake_nextval()"
MARK = "SELECT mark FROM snowflake_status"
# One ID a second, so each call takes a second of lead and has to raise the mark.
RAISE = "SELECT snowflake_nextval('tick=1s time=41 worker=10') FROM generate_series(1, 40)"
ALTER = "ALTER SEQUENCE _snowflake.mark"
UNHIDE = "ALTER EVENT TRIGGER snowflake_hide_sequences DISABLE"
STATEMENTS = [
    "SELECT setval('_snowflake.mark', 0)",
    "SELECT setval('_snowflake.mark', 1, false)",
    f"{ALTER} CACHE 100",
    f"{ALTER} RESTART",
    f"{ALTER} INCREMENT -1000000; SELECT nextval('_snowflake.mark')",
    f"{ALTER} AS smallint RESTART CYCLE",
    f"{ALTER} AS bigint INCREMENT 1 NO CYCLE",
    f"""CREATE TABLE _snowflake.owner (id bigint); {ALTER} OWNED BY _snowflake.owner.id;
        TRUNCATE _snowflake.owner RESTART IDENTITY; {ALTER} OWNED BY NONE""",
    f"BEGIN; {ALTER} RESTART; ROLLBACK",
]


@pytest.fixture(scope="module")
def server():
    with Server({"snowflake.max_lead": "1h"}) as running:
        yield running


@pytest.fixture
def db(db):
    db.execute(UNHIDE)
    return db


@pytest.fixture
def other(server, db):
    """A second connection, which has not loaded the library."""
    with server.connect(db.info.dbname) as conn:
        yield conn


def test_no_statement_lowers_the_mark_here_or_on_a_standby(make_server):
    server = make_server({"snowflake.max_lead": "1h"})
    server.psql(f"CREATE EXTENSION snowflake; {UNHIDE}")
    standby = make_server(copy_of=server, standby=True)
    highest = max(map(int, server.psql(RAISE).split()))
    mark = server.value(MARK)
    statements = list(STATEMENTS)
    if int(server.value("SHOW server_version_num")) >= 150000:
        statements.insert(1, f"{ALTER} SET UNLOGGED; {ALTER} SET LOGGED")
    for statement in statements:
        server.psql(statement)
        assert server.value(MARK) == mark, statement
    assert f"\n{round(mark.timestamp() * 1000)}\n" in server.run("pg_dump").stdout
    server.psql("CREATE TABLE flushes_the_wal ()")
    standby.catch_up(server)
    assert standby.value(MARK) == mark
    server.kill()
    assert min(map(int, server.start().psql(RAISE).split())) > highest
    assert server.value("SELECT to_timestamp(last_value / 1000.0) FROM _snowflake.mark") > mark


def test_a_raise_waits_for_an_alter_and_is_not_discarded_by_it(server, db, other):
    db.execute(NEXT)
    with ThreadPoolExecutor(1) as pool:
        with other.transaction():
            other.execute(f"{ALTER} CACHE 10")
            call = pool.submit(db.execute, RAISE)
            wait_until(lambda: server.value("SELECT count(*) FROM pg_locks WHERE NOT granted"))
        (highest,) = call.result().fetchall()[-1]
    assert one(db, "SELECT mark > snowflake_timestamp(%s, 'tick=1s time=41 worker=10') "
                   "FROM snowflake_status", [highest])


@pytest.mark.parametrize("change", ["CACHE 10", "RENAME TO other"])
def test_a_wait_for_the_mark_is_bounded_and_names_who_blocks(db, other, change):
    db.execute("SET snowflake.max_wait = 0")
    blocker = f"process {other.info.backend_pid}"
    with other.transaction(force_rollback=True):
        other.execute(f"{ALTER} {change}")
        error = refusal(db, NEXT)
        assert error.sqlstate == "55P03" and blocker in error.message_detail
        assert blocker in one(db, "SELECT reason FROM snowflake_status WHERE NOT ready")
        assert one(db, "SHOW lock_timeout") == "0"
        db.execute("SET snowflake.max_wait = '1h'; SET lock_timeout = 1")
        assert blocker in refusal(db, NEXT).message_detail
    assert one(db, NEXT) > 0


def test_a_waiter_in_the_queue_is_named_too(server, db, other):
    with server.connect(db.info.dbname, autocommit=False) as reader, ThreadPoolExecutor(1) as pool:
        reader.execute("SELECT last_value FROM pg_sequences")
        pid = other.info.backend_pid
        alter = pool.submit(other.execute, f"{ALTER} CACHE 10")
        wait_until(lambda: server.value("SELECT count(*) FROM pg_locks WHERE NOT granted"))
        db.execute("SET lock_timeout = 1")
        detail = refusal(db, NEXT).message_detail
        reader.rollback()
        alter.result()
    assert detail == f"Its sequence is locked by process {pid}."


def test_a_transaction_that_altered_the_mark_cannot_raise_it(db):
    error = refusal(db, f"{ALTER} CACHE 10; {RAISE}")
    assert error.sqlstate == "55000" and "altered in this transaction" in error.message_primary
    assert one(db, NEXT) > 0


def test_a_sequence_put_in_the_marks_place_is_not_believed(db):
    db.execute(NEXT)
    db.execute(f"{ALTER} RENAME TO real; CREATE SEQUENCE _snowflake.mark")
    assert refusal(db, NEXT).sqlstate == "55000"
    assert "unusable" in one(db, "SELECT reason FROM snowflake_status WHERE NOT ready")
    db.execute("DROP SEQUENCE _snowflake.mark; ALTER SEQUENCE _snowflake.real RENAME TO mark")
    assert one(db, NEXT) > 0


def test_a_catalog_at_the_first_version_is_guarded_too(server):
    with server.connect(server.create_database(extension=False)) as conn:
        conn.execute("""CREATE EXTENSION snowflake VERSION '0.1.0';
                        CREATE SCHEMA _snowflake; CREATE SEQUENCE _snowflake.mark""")
        conn.execute(RAISE)
        mark = one(conn, MARK)
        assert one(conn, "SELECT _snowflake_mark.last_value > 0 AND NOT mark.is_called "
                         "FROM _snowflake_mark, _snowflake.mark")
        conn.execute("ALTER SEQUENCE _snowflake_mark RESTART")
        assert one(conn, MARK) == mark
