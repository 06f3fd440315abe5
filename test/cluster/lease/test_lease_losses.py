"""Stores that go back on acknowledged writes, with clocks inside the allowance of ttl / 4."""

import os
import shutil
import signal
import subprocess

import pytest

from harness import wait_until
from harness.leases import (Drawing, Fleet, assert_never_shared, lease_worker, wait_for_number,
                            wait_for_reason)
from harness.stores import (DynamoStore, EtcdStore, PostgresStore, RedisStore, ZooKeeperStore,
                            free_port)


@pytest.fixture(scope="module")
def pool():
    with Fleet(None) as fleet:
        yield fleet


def assert_survives(pool, store, prepare, lose, url_after):
    """`prepare` fixes the past that `lose` returns to, in which number 0 was never leased."""
    pool.reset()
    pool.store = store
    wait_for_number(pool.start(lease_range="9", ttl="10min"))
    prepare()
    holder = pool.start(lease_range="0", ttl="1500ms", clock=-0.3)
    wait_for_number(holder)
    with Drawing(holder) as before:
        before.wait_for_more()
        worker = lease_worker(holder)
        os.kill(worker, signal.SIGSTOP)  # its backends go on, and it cannot learn of the loss
        lease_end = holder.value("SELECT expires_at FROM snowflake_leases() WHERE worker_id = 0")
        pool.servers[0].kill()  # nor can any other server that knew the store before
        lose()
        newcomer = pool.start(url_after(), lease_range="0", ttl="1500ms")
        wait_for_number(newcomer)
        first = newcomer.value("SELECT snowflake_nextval()")
        os.kill(worker, signal.SIGCONT)
    assert "may have forgotten" in newcomer.log()
    assert newcomer.value("SELECT snowflake_timestamp(%s)", [first]) >= lease_end
    assert_never_shared(before.ids, [first])
    pool.reset()


def test_redis_restarted_without_persistence(pool):
    with RedisStore(persistent=False) as store:
        assert_survives(pool, store, lambda: None, store.restart, lambda: pool.url(trust=None))


def test_redis_restarted_from_a_snapshot(pool):
    with RedisStore(persistent=False) as store:
        assert_survives(pool, store, lambda: store.call("SAVE"), store.restart, pool.url)


def test_redis_failed_over_to_a_replica_that_lagged(pool):
    with RedisStore(persistent=False) as store, RedisStore(persistent=False) as replica:
        replica.call("REPLICAOF", "127.0.0.1", store.port)
        wait_until(lambda: "master_link_status:up" in replica.call("INFO", "replication"))

        def lag():
            wait_until(lambda: "9" in replica.records(pool.namespace))
            replica.call("REPLICAOF", "127.0.0.1", free_port())

        def fail_over():
            store.kill()
            replica.call("REPLICAOF", "NO", "ONE")

        assert_survives(pool, store, lag, fail_over,
                        lambda: replica.url(namespace=pool.namespace, trust="new"))


def test_postgresql_restored_from_a_base_backup(pool, make_server):
    with PostgresStore() as store:
        backups = []

        def restore():
            store.stop()
            backups[0].start()

        assert_survives(
            pool, store,
            lambda: backups.append(make_server(copy_of=store.server, port=store.port, start=False)),
            restore, pool.url)


def test_etcd_restored_from_a_snapshot(pool):
    with EtcdStore() as store:
        assert_survives(pool, store, store.save_snapshot, store.restore_snapshot, pool.url)


def test_dynamodb_table_restored_under_its_name(pool):
    with DynamoStore() as store:
        old = {}

        def restore():
            store.drop_table()
            store.create_table()
            for key, value in old.items():
                store.put(key, value, pool.namespace)

        assert_survives(pool, store, lambda: old.update(store.records(pool.namespace)), restore,
                        pool.url)


@pytest.mark.slow
def test_zookeeper_rebuilt_from_old_records(pool):
    with ZooKeeperStore() as store:
        old = {}

        def rebuild():
            store.wipe()
            for key, value in old.items():
                store.put(key, value, pool.namespace)

        assert_survives(pool, store, lambda: old.update(store.records(pool.namespace)), rebuild,
                        pool.url)


@pytest.mark.parametrize("make_store", [
    EtcdStore, PostgresStore, pytest.param(ZooKeeperStore, marks=pytest.mark.slow)])
def test_old_files_put_back_are_noticed_by_a_server_that_lost_nothing(pool, make_store):
    """The incarnation, the guard and the witness's view of its own range all stay as they were."""
    with make_store() as store:
        pool.reset()
        pool.store = store
        data = store.server.data if make_store is PostgresStore else store.dir / "data"
        wait_for_number(pool.start(lease_range="9", ttl="10min"))
        store.stop()
        subprocess.run(["cp", "-a", data, store.dir / "copy"], check=True)
        store.start()
        holder = pool.start(lease_range="0")
        wait_for_number(holder)
        wait_until(lambda: int(store.records(pool.namespace)["0"].split()[3]) > 5, "renewals")
        if make_store is PostgresStore:
            store.server.psql("SELECT pg_switch_wal(); CREATE TABLE more_wal ()")
        witness = pool.start(lease_range="9", ttl="10min")
        wait_for_reason(witness, "is taken")
        holder.kill()
        pool.servers[0].kill()
        guard = store.records(pool.namespace)["guard"]

        store.stop()
        shutil.rmtree(data)
        (store.dir / "copy").rename(data)
        if make_store is EtcdStore:
            store.arguments = ["--force-new-cluster"]
        store.start()
        assert "0" not in store.records(pool.namespace)
        wait_for_reason(witness, "may have forgotten")
        assert store.records(pool.namespace)["guard"].split()[-1] == guard.split()[-1]
        wait_for_reason(pool.start(lease_range="0", ttl="10min"), "may have forgotten")
        pool.reset()


def test_a_holder_keeps_its_number_through_a_loss(pool):
    with RedisStore(persistent=False) as store:
        pool.reset()
        pool.store = store
        holder = pool.start(ttl="10min")
        wait_for_number(holder)
        with Drawing(holder) as drawn:
            store.restart()
            holder.reload({})  # renews now
            wait_until(lambda: "0" in store.records(pool.namespace), "the record to be restored")
            drawn.wait_for_more()
        assert not drawn.sqlstates
        wait_for_reason(pool.start(ttl="10min"), "may have forgotten")
        assert wait_for_number(pool.start(pool.url(trust="all"))) == 1
        pool.reset()
