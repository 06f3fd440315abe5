"""The manual's examples of the shadow method."""

from doc_page import blocks
from harness import one, wait_until
from shadow_helpers import phase_of, run_phases

PAGE = "migrating-online.md"


def test_the_phases(server, db):
    db.execute("CREATE TABLE orders (id serial PRIMARY KEY); INSERT INTO orders DEFAULT VALUES")
    server.psql(blocks(PAGE, "sql", "Phases")[0], db.info.dbname)
    assert phase_of(db, "orders") == "done"


def test_the_old_column_wins(db):
    db.execute("""
        CREATE TABLE product (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), name text);
        CREATE TABLE line (n int, product_id uuid REFERENCES product);
        INSERT INTO product (name) VALUES ('pen'), ('ink')""")
    run_phases(db, "product", last="verify")
    db.execute(blocks(PAGE, "sql", "Moving an application gradually")[0])
    lines = db.execute("SELECT n, name FROM line JOIN product p ON (p.id, p.id_new) = "
                       "(product_id, product_id_new) ORDER BY n")
    assert lines.fetchall() == [(1, "pen"), (2, "pen")]
    assert one(db, "SELECT min(id_new) FROM product") > 42


def test_the_recipe_for_a_subscriber(make_server):
    server = make_server({"wal_level": "logical", "wal_retrieve_retry_interval": "100ms"})
    source, target = server.create_database(), server.create_database(extension=False)
    before, after = blocks(PAGE, "sql", "Subscribers of shadowed tables")
    with server.connect(source) as conn, server.connect(target) as subscriber:
        for side in conn, subscriber:
            side.execute("CREATE TABLE orders (id serial PRIMARY KEY)")
        conn.execute("CREATE PUBLICATION feed FOR TABLE orders")
        conn.execute("SELECT pg_create_logical_replication_slot('feed', 'pgoutput')")
        subscriber.execute(
            f"CREATE SUBSCRIPTION feed CONNECTION 'host={server.host} port={server.port} "
            f"dbname={source} user=postgres' PUBLICATION feed "
            f"WITH (create_slot = false, copy_data = false)")
        conn.execute("INSERT INTO orders SELECT generate_series(1, 99)")
        subscriber.execute(before)
        run_phases(conn, "orders", accept=["publication"])
        new_id = one(conn, "INSERT INTO orders DEFAULT VALUES RETURNING id")
        wait_until(lambda: one(subscriber, "SELECT max(id) FROM orders") == new_id)
        subscriber.execute(after)
        assert subscriber.execute("SELECT * FROM orders ORDER BY 1").fetchall() == [
            (i,) for i in [*range(1, 100), new_id]]
