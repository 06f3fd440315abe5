import pytest

from harness.citus import Cluster


@pytest.fixture(scope="session")
def cluster():
    """A coordinator, two workers and a spare, numbered by their groups. Nothing is preloaded but
    Citus. The role `app` is no superuser."""
    with Cluster(each=[{}] * 4) as running:
        running.create_role("app")
        yield running


@pytest.fixture
def dbname(cluster):
    """A new database on all of its nodes, which has the extension and belongs to `app`."""
    name = cluster.create_database(owner="app")
    yield name
    cluster.drop_database(name)


@pytest.fixture
def db(cluster, dbname):
    """The owner's autocommit connection to the coordinator."""
    with cluster.coordinator.connect(dbname, "app") as conn:
        yield conn
