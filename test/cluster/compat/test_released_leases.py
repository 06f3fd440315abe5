"""Servers and a PostgreSQL registry of different versions."""

from harness import BINDIR, install_current, one, released_bindir
from harness.leases import Drawing, assert_never_shared, wait_for_number
from harness.stores import lease_settings

REGISTRY = """
CREATE EXTENSION snowflake;
CREATE ROLE leaser LOGIN;
GRANT SELECT, INSERT, UPDATE ON snowflake_lease_registry, snowflake_lease_incarnation TO leaser;
"""
INCARNATION = "SELECT id FROM snowflake_lease_incarnation"


def test_old_and_new_servers_lease_before_and_after_the_registrys_update(make_server, release):
    released = released_bindir(release)
    registry = make_server(bindir=released)
    registry.psql(REGISTRY)
    url = f"postgresql:///postgres?host={registry.host}&user=leaser&trust=new"

    def start(bindir):
        server = make_server(lease_settings(url, ttl="10s"), bindir=bindir)
        server.psql("CREATE EXTENSION snowflake")
        return server, wait_for_number(server)

    (old, old_number), (new, new_number) = start(released), start(BINDIR)
    incarnation = registry.value(INCARNATION)
    with Drawing(old) as from_old, Drawing(new) as from_new:
        install_current(registry).psql("ALTER EXTENSION snowflake UPDATE")
        assert registry.value(INCARNATION) == incarnation
        _, late_number = start(released)
        from_old.wait_for_more()
        from_new.wait_for_more()
    assert_never_shared(from_old.ids, from_new.ids)
    held = "SELECT array_agg(worker_id ORDER BY worker_id) FROM snowflake_leases()"
    assert old.value(held) == new.value(held) == sorted({old_number, new_number, late_number})
    assert len(old.value(held)) == 3

    old.stop()  # which writes its release
    with new.connect() as conn:
        assert one(conn, "SELECT state FROM snowflake_leases() WHERE worker_id = %s",
                   [old_number]) == "released"
