"""Servers and registries of a release beside today's, as in a rolling upgrade."""

import pytest

from harness import BINDIR, released_bindir
from harness.leases import wait_for_number, wait_for_reason
from harness.stores import EtcdStore, PostgresStore, RedisStore, lease_settings

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("kind", ["redis", "etcd", "registry", "released registry"])
def test_both_versions_share_a_store_without_a_wait(make_server, release, kind):
    released = released_bindir(release)
    make_store = {"redis": RedisStore, "etcd": EtcdStore, "registry": PostgresStore,
                  "released registry": lambda: PostgresStore(bindir=released)}[kind]
    with make_store() as store:
        def start(bindir):
            server = make_server(lease_settings(store.url(trust="new"), "10min", lease_range="0"),
                                 bindir=bindir)
            server.psql("CREATE EXTENSION snowflake")
            return server

        holder = start(released)
        assert wait_for_number(holder) == 0
        guard = store.records()["guard"]
        for bindir in [BINDIR, released]:
            heir = start(bindir)
            wait_for_reason(heir, "is taken")
            last = holder.value("SELECT snowflake_nextval()")
            holder.stop()
            assert wait_for_number(heir) == 0
            assert heir.value("SELECT snowflake_nextval()") > last
            holder = heir
        assert store.records()["guard"] == guard
        holder.stop()
