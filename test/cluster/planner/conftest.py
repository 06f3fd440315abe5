"""A database with old keys, for the tests that make no tables of their own."""

import pytest
from old_key_tables import SCHEMA


@pytest.fixture(scope="module")
def dbname(server):
    name = server.create_database()
    server.psql(SCHEMA, name)
    return name


@pytest.fixture
def conn(server, dbname):
    with server.connect(dbname, prepare_threshold=None) as session:
        with session.transaction(force_rollback=True):
            yield session
