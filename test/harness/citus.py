"""A throwaway Citus cluster on private sockets. PG_CONFIG must name a server that has Citus."""

import itertools

from harness.server import Server

SETTINGS = {"shared_preload_libraries": "citus", "citus.enable_statistics_collection": "off",
            "citus.shard_count": 4, "wal_level": "logical", "max_prepared_transactions": 100,
            "max_worker_processes": 20}
BY_GROUP = {"snowflake.worker_source": "citus", "snowflake.worker_id": None}

_database_numbers = itertools.count(1)


class Cluster:
    """A coordinator and its workers. `settings` are for all nodes, and `each` has more for each.

    The servers beyond `joined` are spares, which join() can add to a database.
    """

    def __init__(self, settings=BY_GROUP, each=({}, {}, {}), joined=3):
        self.nodes = []
        for own in each:
            node = Server({**SETTINGS, **settings, **own})
            node.configure({"citus.local_hostname": node.host})
            self.nodes.append(node)
        self.coordinator = self.nodes[0]
        self.workers = self.nodes[1:joined]
        self.spares = self.nodes[joined:]

    def __enter__(self):
        for node in self.nodes:
            node.start()
        return self

    def __exit__(self, *_):
        for node in self.nodes:
            node.destroy()

    def create_database(self, extension=True, owner="postgres"):
        """Makes a database on every server, joins its nodes, and returns its name."""
        name = f"citus{next(_database_numbers)}"
        for node in self.nodes:
            node.create_database(name, extension=False, owner=owner)
            node.psql("CREATE EXTENSION citus", name)
        self.coordinator.value("SELECT citus_set_coordinator_host(%s, %s)",
                               [self.coordinator.host, self.coordinator.port], name)
        for worker in self.workers:
            self.join(worker, name)
        if extension:
            self.coordinator.psql("CREATE EXTENSION snowflake", name)
        return name

    def join(self, node, dbname):
        self.coordinator.value("SELECT citus_add_node(%s, %s)", [node.host, node.port], dbname)

    def create_role(self, name):
        """A login that is no superuser, on every server."""
        for node in self.nodes:
            node.psql(f"CREATE ROLE {name} LOGIN")

    def drop_database(self, name):
        for node in self.nodes:
            node.drop_database(name)
