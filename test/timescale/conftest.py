import pytest

from harness import Server


@pytest.fixture(scope="session")
def server():
    """Jobs run only when a test runs them. The role `app` is no superuser."""
    with Server({"shared_preload_libraries": "timescaledb", "timescaledb.telemetry_level": "off",
                 "timescaledb.max_background_workers": 0}) as running:
        running.psql("CREATE ROLE app LOGIN")
        yield running


@pytest.fixture
def db(server):
    """The owner's autocommit connection to a new database that has both extensions."""
    name = server.create_database(owner="app")
    server.psql("CREATE EXTENSION timescaledb", name)
    with server.connect(name, "app") as conn:
        yield conn
    server.drop_database(name)
