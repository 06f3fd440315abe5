"""Default privileges open nothing that a migration makes, or makes again."""

import pytest

from copy_helpers import migrate_online
from harness import one
from migration_helpers import migrate, new_role, superuser, undo
from shadow_helpers import run_phases

SCHEMA = """
CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
                made timestamptz DEFAULT '2020-01-01Z');
CREATE TABLE c (t_id int REFERENCES t);
CREATE VIEW v AS SELECT id FROM t;
CREATE FUNCTION f() RETURNS bigint RETURN (SELECT max(id) FROM t);
REVOKE ALL ON FUNCTION f FROM PUBLIC;
INSERT INTO t DEFAULT VALUES; INSERT INTO c VALUES (1);
CREATE MATERIALIZED VIEW m AS SELECT id FROM t"""
OPEN = """
SELECT array(SELECT c.relname FROM pg_class c, aclexplode(c.relacl) a WHERE a.grantee = %(role)s
             UNION
             SELECT p.proname FROM pg_proc p, aclexplode(p.proacl) a WHERE a.grantee = %(role)s)"""


@pytest.fixture
def opened(server, owner):
    """Gives a role default privileges on everything, and returns a function that lists its own."""
    role = new_role(server)

    def start():
        with superuser(server, owner) as admin:
            for kind in ("TABLES", "SEQUENCES", "FUNCTIONS"):
                admin.execute(f"ALTER DEFAULT PRIVILEGES FOR ROLE postgres, {owner.info.user}"
                              f" GRANT ALL ON {kind} TO {role}")
        oid = one(owner, "SELECT %s::regrole::oid", [role])
        return lambda: one(owner, OPEN, {"role": oid})

    return start


@pytest.mark.parametrize("options", [{}, {"time_from": "made"}], ids=["widen", "renumber"])
@pytest.mark.parametrize("method", [migrate, migrate_online, run_phases])
def test_a_migration_and_its_undo(server, owner, opened, method, options):
    owner.execute(SCHEMA + "; GRANT SELECT ON SEQUENCE t_id_seq TO pg_monitor")
    held = opened()
    with superuser(server, owner) as admin:
        method(admin, "t", **options)
    assert held() == []
    if options:
        assert one(owner, """SELECT has_sequence_privilege(
            'pg_monitor', pg_get_serial_sequence('t', 'id_old'), 'SELECT')""")
    undo(owner, "t")
    assert held() == []


def test_a_sequence_that_undo_makes_again(owner, opened):
    owner.execute("CREATE TABLE t (id serial PRIMARY KEY)")
    held = opened()
    migrate(owner, "t")
    owner.execute("DROP SEQUENCE IF EXISTS t_id_seq")
    undo(owner, "t")
    assert one(owner, "INSERT INTO t DEFAULT VALUES RETURNING id") == 1 and held() == []


def test_a_script_and_a_migration_under_way(owner, opened):
    owner.execute(SCHEMA)
    held = opened()
    with owner.transaction(force_rollback=True):
        owner.execute(one(owner, "SELECT snowflake_migration_script('{t}')"))
        assert held() == []
    owner.execute("CALL snowflake_migrate_start('t', time_from => 'made')")
    assert held() == []


def test_the_default_partition_that_a_plan_suggests(owner, opened):
    owner.execute("""
        CREATE TABLE t (id bigserial, n int, PRIMARY KEY (id, n)) PARTITION BY RANGE (id, n);
        CREATE TABLE low PARTITION OF t FOR VALUES FROM (0, 0) TO (100, 0);
        ALTER TABLE t ENABLE ROW LEVEL SECURITY""")
    held = opened()
    owner.execute(one(owner, """SELECT sql FROM snowflake_migration_plan('t', 'id')
                                WHERE code = 'no_partition'"""))
    assert held() == []
    assert one(owner, "SELECT relrowsecurity FROM pg_class WHERE relname ~ '^t_default_[0-9]+$'")
