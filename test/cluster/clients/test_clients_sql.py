"""The plain SQL and PgBouncer recipes and traps of docs/clients.md."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from client_run import generated_ids, recipes
from harness import one
from harness.pooler import PGBOUNCER, pooler

INSERT = "INSERT INTO orders DEFAULT VALUES RETURNING id"


@pytest.fixture(autouse=True)
def orders(db):
    db.execute(recipes("Plain SQL", "sql")[0])


@pytest.fixture
def pooled(server, db):
    """Connects through PgBouncer, to a pool of one backend ("single") or of three ("several")."""
    if not PGBOUNCER:
        pytest.skip("needs pgbouncer")
    with pooler(server, db.info.dbname, "postgres", recipes("PgBouncer", "ini")[0]) as connect:
        yield connect


def test_ids_rise_for_each_pooled_client_as_backends_change_hands(pooled, db):
    def insert_many(_):
        with pooled("several") as conn:
            return [conn.execute(INSERT + ", pg_backend_pid()").fetchone() for _ in range(100)]

    with ThreadPoolExecutor(6) as pool:
        clients = list(pool.map(insert_many, range(6)))
    assert all(rows == sorted(rows) for rows in clients)
    assert any(len({pid for _, pid in rows}) > 1 for rows in clients)
    assert sorted(id for rows in clients for id, _ in rows) == generated_ids(db, "orders")[1:]


def test_pooled_snowflake_lastval_holds_only_within_a_transaction(pooled):
    with pooled("single") as mine, pooled("single") as theirs:
        with mine.transaction():
            assert one(mine, INSERT) == one(mine, "SELECT snowflake_lastval()")
        their_id = one(theirs, INSERT)
        assert one(mine, "SELECT snowflake_lastval()") == their_id


def test_a_pooled_set_reaches_other_clients_and_set_local_does_not(pooled):
    worker = "SELECT snowflake_worker(snowflake_nextval())"
    with pooled("single") as mine, pooled("single") as theirs:
        with mine.transaction():
            mine.execute("SET LOCAL snowflake.worker_id = 7")
            assert one(mine, worker) == 7
        assert one(theirs, worker) == 1
        mine.execute("SET snowflake.worker_id = 7")
        assert one(theirs, worker) == 7
