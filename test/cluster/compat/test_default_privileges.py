"""Default privileges neither open nor close the extension: when it is made, updated or restored."""

import pytest

from harness import RELEASES, Server, install_current, one, released_bindir

KINDS = ["TABLES", "SEQUENCES", "FUNCTIONS", "TYPES"]
DEFAULTS = {
    "hosted": "".join(f"ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT ALL ON {kind} TO anon;"
                      for kind in KINDS),
    "global": "".join(f"""ALTER DEFAULT PRIVILEGES GRANT ALL ON {kind} TO PUBLIC;
                          ALTER DEFAULT PRIVILEGES GRANT ALL ON {kind} TO anon, pg_signal_backend
                              WITH GRANT OPTION;""" for kind in [*KINDS, "SCHEMAS"]),
    "closed": "".join(f"ALTER DEFAULT PRIVILEGES REVOKE ALL ON {kind} FROM PUBLIC;"
                      for kind in KINDS),
}
ROLES = "CREATE ROLE anon; CREATE ROLE app; CREATE ROLE leaser;"
INSTALL = "CREATE EXTENSION snowflake;"
UPDATE = "ALTER EXTENSION snowflake UPDATE;"
GRANTS = """
GRANT EXECUTE ON FUNCTION snowflake_nextval(snowflake_layout, int) TO app;
GRANT SELECT ON snowflake_status TO leaser;
GRANT SELECT, INSERT, UPDATE ON snowflake_lease_registry, snowflake_lease_incarnation TO leaser;
"""
# All that each role may do with the extension's objects.
RIGHTS = """
SELECT role, pg_describe_object(classid, objid, 0), privilege
FROM pg_depend, unnest('{anon,app,leaser,pg_signal_backend}'::text[]) role,
     unnest('{EXECUTE,USAGE,CREATE,SELECT,INSERT,UPDATE,DELETE,TRUNCATE,TRIGGER}'::text[]) privilege
WHERE refobjid = (SELECT oid FROM pg_extension WHERE extname = 'snowflake') AND deptype = 'e'
  AND CASE WHEN (classid, privilege) = ('pg_proc'::regclass, 'EXECUTE')
           THEN has_function_privilege(role, objid, privilege)
           WHEN (classid, privilege) = ('pg_type'::regclass, 'USAGE')
           THEN has_type_privilege(role, objid, privilege)
           WHEN classid = 'pg_namespace'::regclass AND privilege IN ('USAGE', 'CREATE')
           THEN has_schema_privilege(role, objid, privilege)
           WHEN classid = 'pg_class'::regclass AND privilege NOT IN ('EXECUTE', 'USAGE', 'CREATE')
           THEN has_table_privilege(role, objid, privilege) END"""
RESETS = "SELECT has_function_privilege(%s, 'snowflake_reset_clock()', 'EXECUTE')"


@pytest.fixture(scope="module")
def server():
    with Server() as running:
        running.psql(ROLES)
        yield running


def made(server, script, name=None):
    name = server.create_database(name, extension=False)
    server.psql(script, name)
    return name


def rights(server, name):
    with server.connect(name) as conn:
        return set(conn.execute(RIGHTS))


@pytest.fixture(scope="module")
def expected(server):
    return rights(server, made(server, INSTALL + GRANTS))


@pytest.mark.parametrize("defaults", DEFAULTS)
def test_they_change_nothing_in_an_installation_or_its_restore(server, expected, defaults):
    name = made(server, DEFAULTS[defaults] + INSTALL + GRANTS)
    assert rights(server, name) == expected
    dump = server.run("pg_dump", name).stdout
    assert rights(server, made(server, DEFAULTS[defaults] + dump)) == expected


@pytest.mark.parametrize("defaults", ["hosted", "global"])
def test_an_update_closes_what_they_opened(server, expected, release, defaults):
    name = made(server, f"{DEFAULTS[defaults]} CREATE EXTENSION snowflake VERSION '{release}';"
                        + GRANTS)
    with server.connect(name) as conn:
        assert one(conn, RESETS, ["anon"])
        said = []
        conn.add_notice_handler(lambda notice: said.append(notice.message_detail or ""))
        conn.execute(UPDATE)
    assert "anon on ROUTINE public.snowflake_reset_clock()" in "".join(said)
    assert rights(server, name) == expected
    assert rights(server, made(server, server.run("pg_dump", name).stdout)) == expected


def test_an_update_keeps_grants_that_can_be_told_from_them(server, release):
    later = made(server, f"""CREATE EXTENSION snowflake VERSION '{release}'; {DEFAULTS['hosted']}
        GRANT EXECUTE ON FUNCTION snowflake_reset_clock TO anon; {UPDATE}""")
    assert server.value(RESETS, ["anon"], later)
    passed_on = made(server, f"""{DEFAULTS['closed']}
        ALTER DEFAULT PRIVILEGES GRANT ALL ON FUNCTIONS TO anon WITH GRANT OPTION;
        CREATE EXTENSION snowflake VERSION '{release}';
        SET ROLE anon; GRANT EXECUTE ON FUNCTION snowflake_reset_clock TO app; RESET ROLE;
        {UPDATE} SET ROLE anon; SELECT snowflake_nextval()""")
    assert server.value(RESETS, ["app"], passed_on)
    assert not server.value(RESETS, ["anon"], passed_on)


def test_what_came_through_both_releases_and_pg_upgrade_is_closed(make_server, expected):
    first, second = RELEASES
    old = make_server(bindir=released_bindir(second))
    old.psql(ROLES)
    made(old, f"""{DEFAULTS['hosted']} CREATE EXTENSION snowflake VERSION '{first}';
                  {GRANTS} {UPDATE}""", "released")
    made(install_current(old), DEFAULTS["global"] + INSTALL + GRANTS, "present")
    old.stop()
    new = make_server(start=False)
    new.upgrade_from(old)
    new.start().psql(UPDATE, "released")
    assert rights(new, "released") == rights(new, "present") == expected
