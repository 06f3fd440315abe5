"""A dump whose snapshot is from before a migration fails; any other is whole."""

import pytest

from copy_helpers import Held
from harness import one
from migration_helpers import fails, migrate, superuser, undo
from shadow_helpers import another
from snapshot_helpers import make_family, take_snapshot


def dump(server, conn, *options):
    return server.run("pg_dump", "-d", conn.info.dbname, *options, check=False)


def export_snapshot(reader):
    return "--snapshot=" + one(take_snapshot(reader), "SELECT pg_export_snapshot()")


def assert_refused(result):
    assert result.returncode != 0 and "has been migrated since" in result.stderr


@pytest.mark.parametrize("key", ["serial", "uuid"])
def test_one_call(server, owner, key):
    make_family(owner, key)
    owner.execute("CREATE TABLE other AS SELECT 'kept' AS word")
    with another(server, owner) as reader:
        older = export_snapshot(reader)
        migrate(owner, "t")
        assert_refused(dump(server, owner, older, "-t", "c"))
        assert_refused(dump(server, owner, older, "-t", "c", "--data-only"))
        assert dump(server, owner, older).returncode != 0
        assert "kept" in dump(server, owner, older, "-t", "other").stdout
    later = dump(server, owner)
    assert later.returncode == 0 and "POLICY" not in later.stdout
    assert one(owner, "SELECT count(*) FROM pg_policy") == 0


def test_online_and_undo(server, owner):
    make_family(owner, "uuid")
    with another(server, owner) as reader:
        with Held(server, owner):
            older = export_snapshot(reader)
        assert_refused(dump(server, owner, older, "-t", "c"))
        reader.execute("COMMIT")
        older = export_snapshot(reader)
        undo(owner, "t")
        assert_refused(dump(server, owner, older, "-t", "c"))


def test_a_migration_that_is_rolled_back_troubles_no_dump(server, owner):
    make_family(owner, "uuid")
    with another(server, owner) as reader:
        older = export_snapshot(reader)
        with owner.transaction(), owner.transaction(force_rollback=True):
            migrate(owner, "t")
        assert dump(server, owner, older).returncode == 0
    assert one(owner, "SELECT count(*) FROM pg_policy") == 0


def test_the_catalog_stays_sound(server, owner):
    make_family(owner, "serial")
    migrate(owner, "t")
    with superuser(server, owner) as admin:
        admin.execute("CREATE EXTENSION amcheck")
        for _ in range(2):
            assert one(admin, "SELECT count(*) FROM verify_heapam('pg_policy')") == 0
            admin.execute("SELECT bt_index_parent_check(indexrelid, true) FROM pg_index"
                          " WHERE indrelid = 'pg_policy'::regclass")
            admin.execute("VACUUM FREEZE pg_policy")


def test_a_migration_cannot_be_prepared(owner):
    make_family(owner, "serial")
    with fails("0A000", "ends with COMMIT"):
        owner.execute("BEGIN; CALL snowflake_migrate('t'); PREPARE TRANSACTION 'migration'")
