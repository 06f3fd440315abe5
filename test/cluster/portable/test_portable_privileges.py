"""Default privileges neither open the portable edition's guarded objects nor close the others."""

import pytest

from harness import one, portable, refusal
from harness.portable import OWNER

OPEN = "; ".join(f"ALTER DEFAULT PRIVILEGES {{0}} GRANT ALL ON {kind} TO pg_monitor"
                 for kind in ["FUNCTIONS", "TABLES", "SEQUENCES"])
DEFAULTS = {
    "in the schema": OPEN.format("IN SCHEMA public"),
    "everywhere": OPEN.format("") + "; ALTER DEFAULT PRIVILEGES GRANT ALL ON SCHEMAS TO pg_monitor",
    "restrictive": """ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC;
                      ALTER DEFAULT PRIVILEGES REVOKE USAGE ON TYPES FROM PUBLIC"""}
GUARDED = ["SELECT snowflake_nextval('default', 7)", "SELECT snowflake_reset_clock()",
           "SELECT snowflake_set_worker(1)"]
BY_NAME = """GRANT EXECUTE ON FUNCTION snowflake_nextval(snowflake_layout, int),
                 snowflake_set_worker, snowflake_reset_clock TO pg_monitor"""
OTHER_ROUTES = ["SELECT _snowflake.next_id(_snowflake.parse('default'), 7)",
                "SELECT _snowflake.issue_id(_snowflake.parse('default'), 7)",
                "SELECT _snowflake.set_worker(7)", "SELECT _snowflake.reset_clock_as_owner(true)"]
INTERNALS = ["SELECT setval('_snowflake.counter', 1)", "SELECT nextval('_snowflake.mark')",
             "SELECT _snowflake.merge_mark(4000000000000)",
             "SELECT _snowflake.store_state(7, NULL)",
             "DELETE FROM _snowflake.old_key_records", "TRUNCATE _snowflake.announcements",
             "REFRESH MATERIALIZED VIEW _snowflake.own_state", "CREATE TABLE _snowflake.t ()"]


def assert_refused(app, statements):
    for statement in statements:
        assert refusal(app, statement).sqlstate == "42501", statement


@pytest.mark.parametrize("defaults", DEFAULTS)
@pytest.mark.parametrize("source", ["the file", "--no-acl", "--no-comments"])
def test_only_a_grant_by_name_opens_a_guarded_function(server, defaults, source):
    name = portable.empty_database(server)
    script = portable.script()
    if source != "the file":
        script = server.run("pg_dump", "--no-owner", source, portable.database(server)).stdout
    server.psql(f"{DEFAULTS[defaults]};\n{script}", name, OWNER)
    with server.connect(name, OWNER) as owner, server.connect(name) as app:
        app.execute("SET ROLE pg_monitor")
        assert_refused(app, GUARDED + OTHER_ROUTES)
        owner.execute("SELECT snowflake_set_worker(1)")
        assert_refused(app, GUARDED + OTHER_ROUTES + INTERNALS)
        assert not one(app, "SELECT has_function_privilege('snowflake_reset_clock()', 'EXECUTE')")
        app.execute("""CREATE TEMP TABLE t (id bigint DEFAULT snowflake_nextval(),
                                            layout snowflake_layout DEFAULT 'default')""")
        assert one(app, "INSERT INTO t DEFAULT VALUES RETURNING snowflake_worker(id, layout)") == 1
        assert one(app, "SELECT id = lastval() AND ready FROM t, snowflake_status")

        owner.execute(BY_NAME)
        owner.execute(portable.script())
        for statement in GUARDED * 2:
            app.execute(statement)
        assert_refused(app, INTERNALS)


def test_a_grant_on_all_functions_names_none(server):
    name = portable.database(server)
    with server.connect(name, OWNER) as owner, server.connect(name) as app:
        owner.execute("""
            CREATE FUNCTION imported_id() RETURNS bigint SECURITY DEFINER
                RETURN snowflake_nextval('default', 7);
            GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA public TO pg_monitor""")
        app.execute("SET ROLE pg_monitor")
        assert_refused(app, GUARDED)
        assert one(app, "SELECT snowflake_worker(imported_id())") == 7
        owner.execute(refusal(app, GUARDED[0]).message_hint.split("run: ")[1])
        assert one(app, "SELECT snowflake_worker(snowflake_nextval('default', 7))") == 7
        assert_refused(app, GUARDED[1:])
        owner.execute(refusal(app, OTHER_ROUTES[-1]).message_hint.split("run: ")[1])
        app.execute("; ".join(GUARDED[:2]))


def test_a_grant_to_a_group_outlasts_blanket_grants_to_its_member(server):
    source, name = portable.database(server), portable.empty_database(server)
    server.psql(BY_NAME.replace("pg_monitor", "pg_read_all_stats"), source, OWNER)
    dump = server.run("pg_dump", source).stdout
    server.psql(f"{DEFAULTS['in the schema']};\n{dump}", name, OWNER)
    server.psql("SELECT snowflake_set_worker(2); "
                "GRANT ALL ON ALL FUNCTIONS IN SCHEMA public TO pg_monitor", name, OWNER)
    server.psql("; ".join(["SET ROLE pg_monitor", *GUARDED]), name)


def test_the_guards_return_after_every_function_was_dropped(server):
    name = portable.database(server)
    server.psql("""SELECT format('DROP ROUTINE IF EXISTS %s CASCADE', oid::regprocedure)
                   FROM pg_proc WHERE oid >= 16384 \\gexec""", name, OWNER)
    server.psql(f"{portable.script()}; SELECT snowflake_set_worker(1)", name, OWNER)
    with server.connect(name) as app:
        app.execute("SET ROLE pg_monitor")
        assert_refused(app, GUARDED + OTHER_ROUTES)


def test_a_script_gives_the_public_functions_another_owner(server):
    name = portable.database(server)
    server.psql("""SELECT format('ALTER ROUTINE %s OWNER TO pg_monitor', oid::regprocedure)
                   FROM pg_proc WHERE pronamespace = 2200 \\gexec""", name)
    server.psql("; ".join([portable.script(), "SET ROLE pg_monitor", *GUARDED]), name)
    with server.connect(name) as app:
        app.execute("SET ROLE pg_signal_backend")
        assert_refused(app, GUARDED + OTHER_ROUTES)
