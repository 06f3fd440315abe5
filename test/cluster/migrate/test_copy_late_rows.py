"""What the copy method must check for each row, and rows that are written after its review."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from copy_helpers import Held, migrate_online
from harness import one, wait_until
from migration_helpers import fails, superuser
from shadow_helpers import another, make_family
from torture.copy_campaign import add_gate


@pytest.mark.parametrize("key, fault", [("007", "would not stay the same"),
                                        ("abc", "started to widen")])
def test_a_text_key_that_is_widened_keeps_its_values(server, owner, key, fault):
    owner.execute("CREATE TABLE t (id text PRIMARY KEY); INSERT INTO t VALUES ('1'), ('2')")
    with fails("55000", fault), Held(server, owner):
        owner.execute("INSERT INTO t VALUES (%s)", [key])
    owner.execute("UPDATE t SET id = '7' WHERE id = %s", [key])
    migrate_online(owner, "t")
    assert one(owner, "SELECT array_agg(id ORDER BY id) FROM t") == [1, 2, 7]


@pytest.mark.parametrize("row", ["'007', NULL, 't'", "NULL, '{1,+7}', 'other'"])
def test_a_number_in_another_spelling_is_not_taken_for_a_reference(server, owner, row):
    make_family(owner, rows=9)
    owner.execute("""CREATE TABLE r (single text, many varchar[], kind text);
                     INSERT INTO r VALUES ('7', '{7,NULL}', 't'), ('', '{}', 't'),
                                          ('007', NULL, 'other'), ('x', NULL, NULL)""")
    with fails("55000", "has no parent"), \
            Held(server, owner, renumber=True, also=["r.single when kind = t", "r.many"]):
        owner.execute(f"INSERT INTO r VALUES ({row})")


def test_a_check_that_reads_a_virtual_column(owner):
    if owner.info.server_version < 180000:
        pytest.skip("this server has no virtual columns")
    owner.execute("""
        CREATE TABLE t (id serial PRIMARY KEY, n int, most int GENERATED ALWAYS AS (n * 2) VIRTUAL,
                        CONSTRAINT small CHECK (id < most));
        INSERT INTO t (n) VALUES (5)""")
    with fails("23514", "small"):
        migrate_online(owner, "t", renumber=True)
    owner.execute("ALTER TABLE t DROP CONSTRAINT small, ADD CHECK (id <> most)")
    migrate_online(owner, "t")
    assert one(owner, "SELECT most FROM t") == 10


def test_locking_with_a_snapshot_from_before_the_swap_does_not_skip_its_row(server, owner):
    def wait_for_a_request(kind):
        wait_until(lambda: one(owner, "SELECT count(*) FROM pg_locks"
                                      " WHERE locktype = %s AND NOT granted", [kind]))

    make_family(owner)
    with superuser(server, owner) as admin:
        add_gate(admin, "copy_exchange")
    with another(server, owner) as writer, ThreadPoolExecutor(1) as pool:
        writer.execute("PREPARE take AS SELECT FROM t WHERE id = 1 FOR UPDATE")
        with Held(server, owner) as held, another(server, owner) as keeper:
            keeper.execute("SELECT pg_advisory_lock(hashtext('copy_exchange'), 0)")
            owner.execute("UPDATE t SET n = -1 WHERE id = 1")
            held.release()
            wait_for_a_request("advisory")
            taking = pool.submit(writer.execute, "EXECUTE take")  # takes its snapshot, then locks
            wait_for_a_request("relation")
        assert taking.result().rowcount == 1
