"""How long the online migration holds a reader, beside plain ALTER TABLE.

The tables are empty, so that only their number counts: a key that 151 tables refer to, each with a
key of its own and an indexed reference, and a table of 200 partitions. The plain statements make
the same change in one transaction. A reader asks for the key's table every 2 ms, and its longest
wait is the hold, commit included. The migration holds it twice, to rehearse and to swap, and the
longer counts. Each run has a fresh copy of the database and a new connection. Figures are medians
of three interleaved runs.

Then one call migrates 20 tables that share nothing, and so swap apart, and another 200. Each is run
once.
"""

import statistics
import threading
import time

RUNS = 3
WIDEN = "ALTER TABLE t ALTER id TYPE bigint, ALTER id SET DEFAULT snowflake_nextval()"


def referred_key(tables):
    """The statements that make the tables, and those that change them by hand."""
    schema = ["CREATE TABLE t (id serial PRIMARY KEY, note text)"]
    by_hand = [WIDEN, "DROP SEQUENCE t_id_seq"]
    for n in range(tables):
        schema += [f"CREATE TABLE c{n} (id bigint PRIMARY KEY, t_id int REFERENCES t, note text)",
                   f"CREATE INDEX ON c{n} (t_id)"]
        by_hand += [f"ALTER TABLE c{n} ALTER t_id TYPE bigint"]
    return schema, by_hand


def partitioned_table(partitions):
    schema = ["CREATE TABLE t (id serial, day int, note text, PRIMARY KEY (id, day))"
              " PARTITION BY LIST (day)"]
    schema += [f"CREATE TABLE p{n} PARTITION OF t FOR VALUES IN ({n})" for n in range(partitions)]
    return schema, [WIDEN, "DROP SEQUENCE t_id_seq"]


CASES = {"151 referring tables": referred_key(151), "200 partitions": partitioned_table(200)}


def waits_during(server, dbname, statement):
    """The seconds that each of a reader's queries takes while a statement runs."""
    waits, is_over = [], threading.Event()

    def read():
        while not is_over.wait(0.002):
            start = time.perf_counter()
            reader.execute("SELECT FROM ONLY t", prepare=False)
            waits.append(time.perf_counter() - start)

    with server.connect(dbname) as reader, server.connect(dbname) as conn:
        thread = threading.Thread(target=read)
        thread.start()
        try:
            conn.execute(statement)
        finally:
            is_over.set()
            thread.join()
    return waits


def longest_hold(server, template, statement):
    server.psql(f"CREATE DATABASE work TEMPLATE {template}; CHECKPOINT")
    seconds = max(waits_during(server, "work", statement))
    server.drop_database("work")
    return seconds


def measure(bench, server, name, schema, by_hand):
    template = server.create_database()
    server.psql(";".join(["SET synchronous_commit = off", *schema, "VACUUM ANALYZE"]), template)
    statements = {"online migration": "CALL snowflake_migrate_online('{t}')",
                  "ALTER TABLE": ";".join(by_hand)}
    runs = [{way: longest_hold(server, template, statement)
             for way, statement in statements.items()} for _ in range(RUNS)]
    holds = {way: statistics.median(run[way] for run in runs) for way in statements}
    for way, seconds in holds.items():
        bench.figure(f"{name}, {way}: longest hold", 1000 * seconds, "ms")
    bench.target(f"{name}: hold / ALTER TABLE's",
                 holds["online migration"] / holds["ALTER TABLE"], at_most=1.0)


def time_apart(bench, server, tables):
    """Seconds a table."""
    dbname = server.create_database()
    server.psql("".join(f"CREATE TABLE t{n} (id serial PRIMARY KEY);" for n in range(tables)),
                dbname)
    with server.connect(dbname) as conn:
        seconds = bench.timed(conn, "CALL snowflake_migrate_online()")
    bench.figure(f"{tables} tables that share nothing: the whole call", seconds, "s")
    return seconds / tables


def run(bench):
    with bench.server({"max_locks_per_transaction": 1024, "shared_buffers": "128MB"}) as server:
        for name, (schema, by_hand) in CASES.items():
            measure(bench, server, name, schema, by_hand)
        few, many = (time_apart(bench, server, tables) for tables in (20, 200))
    bench.target("time a table at 200 that share nothing / at 20", many / few, at_most=1.5)
