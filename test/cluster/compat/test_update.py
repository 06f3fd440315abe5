"""Databases that a real release made, served by today's library and then updated."""

import itertools
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import (ROOT, Server, install_current, one, refusal, released_bindir, released_source,
                     wait_until)

UPDATE = "ALTER EXTENSION snowflake UPDATE"
VERSION = "SELECT extversion FROM pg_extension WHERE extname = 'snowflake'"
APPLICATION = """
CREATE EXTENSION snowflake;
CREATE TABLE item (id bigint PRIMARY KEY DEFAULT snowflake_nextval('epoch=2024-01-01'));
CREATE INDEX ON item (snowflake_timestamp(id, 'epoch=2024-01-01'));
INSERT INTO item SELECT FROM generate_series(1, 1000);
CREATE TABLE layouts AS SELECT 'sonyflake'::snowflake_layout AS layout;
CREATE TABLE log (id bigint PRIMARY KEY DEFAULT snowflake_nextval()) PARTITION BY RANGE (id);
"""
MIGRATIONS = """
GRANT CREATE ON SCHEMA public TO app;
SET ROLE app;
CREATE TABLE "Widened" (id serial PRIMARY KEY);
CALL snowflake_migrate('"Widened"', activate => false, layout => 'js53');
CREATE TABLE renumbered (id uuid PRIMARY KEY);
INSERT INTO renumbered VALUES (gen_random_uuid());
CALL snowflake_migrate('renumbered');
CREATE TABLE dropped (id serial PRIMARY KEY);
CALL snowflake_migrate('dropped');
DROP TABLE dropped;
RESET ROLE;
"""
numbers = itertools.count()


@pytest.fixture(scope="module")
def server(release):
    with Server(bindir=released_bindir(release), clock=0) as running:
        running.psql('CREATE ROLE app; CREATE ROLE "Ops Team"; CREATE ROLE intern')
        for name, script in [("released", ""), ("migrated", MIGRATIONS)]:
            running.psql(APPLICATION + script, running.create_database(name, extension=False))
        yield install_current(running)


@pytest.fixture
def db(server, release):
    """A copy of that database, not yet updated."""
    name = f"copy{next(numbers)}"
    server.psql(f"CREATE DATABASE {name} TEMPLATE released")
    with server.connect(name) as conn:
        assert one(conn, VERSION) == release
        yield conn


def test_the_frozen_script_is_the_one_that_was_released(release):
    name = f"snowflake--{release}.sql"
    (built,) = (released_source(release).parent / "installed").rglob(name)
    assert (ROOT / "src/sql/released" / name).read_bytes() == built.read_bytes()


def released_blocks(page):
    text = (released_source("0.1.0") / page).read_text()
    return re.findall(r"^```sql\n(.*?)^```", text, re.M | re.S)


# Each page of 0.1.0's manual, with what its examples presume.
MANUAL = {
    "layouts": "",
    "operations": "",
    "clients": "",
    "text-forms": "CREATE ROLE shop_app;",
    "clusters": "",
    "partitions": "ALTER TABLE orders RENAME TO earlier;"
                  "CREATE TABLE orders (id bigint PRIMARY KEY DEFAULT snowflake_nextval());",
    "time-queries": "",
    "migrating": """
        CREATE TABLE customer (id serial PRIMARY KEY); CREATE TABLE audit (customer_id int);
        CREATE TABLE "Order" (id serial PRIMARY KEY); CREATE TABLE ticket (id bigint PRIMARY KEY);
        CREATE TABLE product (id uuid PRIMARY KEY, created_at timestamp);
        CREATE TABLE event (id int PRIMARY KEY, body text);
        INSERT INTO product VALUES (gen_random_uuid(), '2020-01-01');""",
    "migrating-online": "DROP TABLE orders; CREATE TABLE orders (id serial PRIMARY KEY);"
                        "INSERT INTO orders DEFAULT VALUES;",
}
# These need another extension or a lease store, which test_released_leases.py has.
ELSEWHERE = ("cron.schedule", "partman.", "snowflake_leases()")


def examples(pages):
    return "\n".join(MANUAL[page] + "\n".join(
        block.replace("CREATE EXTENSION snowflake;\n", "")
        for block in released_blocks(f"docs/{page}.md")
        if not any(name in block for name in ELSEWHERE)) for page in pages)


def test_the_first_manual_still_runs(server, db):
    output = server.psql(f"""{UPDATE}; {examples(MANUAL)}
        TRUNCATE snowflake_lease_incarnation;
        DROP OWNED BY shop_app, leaser; DROP ROLE shop_app, leaser;
        SELECT string_agg(tbl::text, ' ' ORDER BY tbl::text) FROM snowflake_migrations
        WHERE phase = 'done'""", db.info.dbname)
    assert "Czks0tP37X" in output
    assert output.endswith('"Order" customer event orders product ticket\n')


def test_all_but_its_migrations_run_before_the_update(server, db):
    pages = [page for page in MANUAL if not page.startswith("migrating")]
    assert "Czks0tP37X" in server.psql(
        f"{examples(pages)} DROP OWNED BY shop_app, leaser; DROP ROLE shop_app, leaser",
        db.info.dbname)


def test_the_first_catalog_filters_as_written_and_asks_for_the_update_to_migrate(server):
    with server.connect(server.create_database(extension=False)) as db:
        db.execute(APPLICATION.replace("snowflake;", "snowflake VERSION '0.1.0';"))
        db.execute("CREATE TABLE log_all PARTITION OF log DEFAULT; INSERT INTO log DEFAULT VALUES;"
                   "CREATE TABLE old (id serial PRIMARY KEY)")
        recent = "SELECT count(*) FROM log WHERE snowflake_timestamp(id) > now() - interval '1 day'"
        assert one(db, recent) == 1
        assert "bound(" not in str(db.execute("EXPLAIN " + recent).fetchall())
        assert one(db, "SELECT snowflake_layout_of('item') = 'epoch=2024-01-01'")
        error = refusal(db, "CALL snowflake_migrate('old')")
        assert error.sqlstate == "55000" and UPDATE in error.message_hint
        db.execute(UPDATE)
        db.execute("CALL snowflake_migrate('old')")


def test_the_mark_and_stored_values_outlast_the_update_in_an_open_connection(server, db):
    insert = "INSERT INTO item DEFAULT VALUES RETURNING id"
    plan = "EXPLAIN SELECT * FROM log WHERE snowflake_timestamp(id) > now()"
    db.execute("CREATE TABLE log_all PARTITION OF log DEFAULT")
    with server.connect(db.info.dbname, prepare_threshold=0) as app:
        highest = one(app, insert)
        app.execute(plan)
        mark = one(db, "SELECT mark FROM snowflake_status")
        db.execute(UPDATE)
        assert one(db, "SELECT mark FROM snowflake_status") == mark
        assert one(app, insert) > highest
        assert "_snowflake.lower_bound(" in str(app.execute(plan).fetchall())
    assert one(db, "SELECT layout::text FROM layouts WHERE layout = 'sonyflake'") == "sonyflake"
    server.stop()
    server.set_clock(-600)
    try:
        with server.start().connect(db.info.dbname) as conn:
            assert refusal(conn, insert).sqlstate == "55S01"
    finally:
        server.set_clock(0)


def test_writers_carry_on_through_the_update(server, db):
    def write(reconnect):
        ids = []
        while not updated.is_set():
            with server.connect(db.info.dbname) as conn:
                while not updated.is_set():
                    ids.append(one(conn, "INSERT INTO item DEFAULT VALUES RETURNING id"))
                    conn.execute("SELECT FROM item"
                                 " WHERE snowflake_timestamp(id, 'epoch=2024-01-01') > now()")
                    if reconnect:
                        break
        return ids

    updated = threading.Event()
    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(write, reconnect) for reconnect in (False, False, True)]
        try:
            wait_until(lambda: one(db, "SELECT count(*) FROM item") > 1020)
            db.execute(UPDATE)
            count = one(db, "SELECT count(*) FROM item")
            wait_until(lambda: one(db, "SELECT count(*) FROM item") > count + 20
                       or any(writer.done() for writer in writers))
        finally:
            updated.set()
    assert all(writer.result() == sorted(writer.result()) for writer in writers)


def test_the_record_of_migrations_stays_and_a_widened_key_activates(server):
    records = "SELECT to_jsonb(m) - 'time_left' FROM snowflake_migrations m ORDER BY 1"
    with server.connect("migrated") as db:
        db.execute("SET DateStyle = 'SQL, DMY'")
        before = db.execute(records).fetchall()
        db.execute(UPDATE + "; SET ROLE app")
        assert db.execute(records).fetchall() == before and len(before) == 2
        db.execute(one(db, "SELECT next_command FROM snowflake_migrations WHERE phase = 'widened'"))
        assert 2 ** 32 < one(db, 'INSERT INTO "Widened" DEFAULT VALUES RETURNING id') < 2 ** 53


GRANTS = """
GRANT EXECUTE ON FUNCTION snowflake_nextval(snowflake_layout, int) TO app;
GRANT EXECUTE ON FUNCTION snowflake_reset_clock TO PUBLIC;
REVOKE EXECUTE ON FUNCTION snowflake_leases FROM pg_monitor;
REVOKE EXECUTE ON ROUTINE snowflake_create_partitions, snowflake_migrate FROM PUBLIC;
GRANT EXECUTE ON ROUTINE snowflake_create_partitions, snowflake_migrate
    TO "Ops Team" WITH GRANT OPTION;
SET ROLE "Ops Team"; GRANT EXECUTE ON ROUTINE snowflake_create_partitions TO intern; RESET ROLE;
REVOKE SELECT ON snowflake_backends, snowflake_migrations FROM PUBLIC;
GRANT SELECT (phase), SELECT (key) ON snowflake_migrations TO app;
GRANT SELECT, UPDATE ON snowflake_lease_registry TO app;
"""


def dumped_privileges(server, name):
    """Without routines' arguments, which may have grown."""
    dump = server.run("pg_dump", "--schema-only", name).stdout
    return sorted(re.sub(r"(?<=\w)\(\w+ .*\)", "", line) for line in dump.splitlines()
                  if line.startswith(("GRANT", "REVOKE", "SET SESSION AUTH")))


def test_users_privileges_stay_and_are_still_dumped(server, db):
    db.execute(GRANTS)
    before = dumped_privileges(server, db.info.dbname)
    assert len(before) > 12
    db.execute(UPDATE)
    assert dumped_privileges(server, db.info.dbname) == before
    assert db.execute("""
        SELECT pronargs > 6, has_function_privilege('intern', oid, 'EXECUTE'),
               has_function_privilege('app', oid, 'EXECUTE')
        FROM pg_proc WHERE proname = 'snowflake_create_partitions'""").fetchall() == [
            (True, True, False)]


def test_default_privileges_open_and_close_nothing_that_was_there(server, db):
    db.execute("ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO app;"
               "ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC;"
               "ALTER TABLE log OWNER TO app; GRANT CREATE ON SCHEMA public TO app")
    db.execute(UPDATE)
    db.execute("SET ROLE app")
    db.execute("SELECT snowflake_create_partitions('log', '1 day', now(), now() + '1 day')")
    for table in ("snowflake_lease_registry", "_snowflake.lease_registry",
                  "_snowflake.state_store"):
        assert refusal(db, f"DELETE FROM {table}").sqlstate == "42501"


USERS_OBJECTS = """
GRANT CREATE ON SCHEMA public TO app;
GRANT SELECT ON snowflake_lease_registry TO app;
INSERT INTO snowflake_lease_registry VALUES ('default', '7', 'held');
ALTER TABLE log OWNER TO app;
SET ROLE app;
CREATE VIEW health AS SELECT s.*, (SELECT count(*) FROM snowflake_backends) AS backends,
                             (SELECT count(m.layout) FROM snowflake_migrations m)
                      FROM snowflake_status s;
CREATE MATERIALIZED VIEW last_health AS SELECT ready FROM snowflake_status;
CREATE MATERIALIZED VIEW parts AS SELECT count(*) FROM snowflake_partitions('log');
CREATE VIEW leases WITH (security_barrier) AS SELECT key FROM snowflake_lease_registry;
CREATE VIEW plan AS SELECT * FROM snowflake_migration_plan('layouts');
CREATE VIEW extend AS SELECT snowflake_create_partitions('log', '1 day', now(), now() + '1 hour');
CREATE VIEW extended AS SELECT count(*) FROM extend;
GRANT SELECT ON extend TO intern;
CREATE FUNCTION extend() RETURNS bigint
    RETURN (SELECT count(*) FROM snowflake_create_partitions('log', '1 day', now() + '5 days',
                                                             now() + '6 days'));
RESET ROLE;
"""


def test_users_views_and_functions_stay_and_restore(server, db):
    def dump():
        text = server.run("pg_dump", "--schema-only", db.info.dbname).stdout
        return [line for line in text.splitlines() if not line.startswith(("\\", "--"))]

    db.execute(USERS_OBJECTS)
    before = dump()
    db.execute(UPDATE)
    # The plan has gained a column, which the view does not select.
    assert sorted(line.replace("sql, code)", "sql)") for line in dump()) == sorted(before)
    assert one(db, "SELECT ready FROM health") and one(db, "TABLE leases") == "7"
    assert one(db, "TABLE extended") > 0 and one(db, "SELECT extend()") > 0
    server.psql("\n".join(before), server.create_database(extension=False))


def test_what_cannot_be_kept_stops_the_update_and_loses_nothing(db, release):
    changing = {"0.1.0": "snowflake_lease_registry", "0.2.0": "_snowflake.state"}[release]
    db.execute(f"CREATE MATERIALIZED VIEW held AS SELECT key FROM {changing}")
    error = refusal(db, UPDATE)
    assert error.sqlstate == "2BP01" and "materialized view public.held" in error.message_detail
    assert "CASCADE" not in error.message_hint
    assert one(db, "INSERT INTO item DEFAULT VALUES RETURNING id")
    db.execute("DROP MATERIALIZED VIEW held")
    db.execute("SET default_transaction_isolation = serializable")
    assert refusal(db, UPDATE).sqlstate == "25000"
    db.execute(f"BEGIN ISOLATION LEVEL READ COMMITTED; {UPDATE}; COMMIT")


def test_a_users_event_trigger_may_make_ids(db):
    db.execute("""
        CREATE TABLE audit (id bigint);
        CREATE FUNCTION audit() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
            INSERT INTO public.audit VALUES (public.snowflake_nextval());
        END $$;
        CREATE EVENT TRIGGER audit ON ddl_command_end WHEN TAG IN ('CREATE FUNCTION')
            EXECUTE FUNCTION audit()""")
    db.execute(UPDATE)
    assert one(db, "SELECT count(*) = count(DISTINCT id) AND count(*) > 0 FROM audit")


@pytest.mark.parametrize("release", ["0.2.0"], indirect=True)
def test_privileges_on_the_internals_stay(server, db):
    db.execute("REVOKE USAGE ON SCHEMA _snowflake FROM PUBLIC;"
               "GRANT USAGE ON SCHEMA _snowflake TO app;"
               "GRANT SELECT ON ALL TABLES IN SCHEMA _snowflake TO app")
    privileges = dumped_privileges(server, db.info.dbname)
    db.execute(UPDATE)
    assert dumped_privileges(server, db.info.dbname) == privileges and len(privileges) > 8


def test_a_renamed_schema_updates(db):
    db.execute(f'ALTER SCHEMA public RENAME TO "New Name"; SET search_path = pg_temp; {UPDATE}')
    assert db.execute("""SELECT "New Name".snowflake_create_partitions(
                             '"New Name".log', '1 day', now(), now() + '1 day')""").fetchall()
