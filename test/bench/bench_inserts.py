"""Inserts into a table with a primary key: in bulk, and a row at a time under pgbench.

The machine's speed drifts by more than the two keys differ. So pgbench runs them in pairs of
one-second runs, each going first in turn, and a ratio is the median of the pairs'. It is level with
a target that lies within its quartiles, so the lower quartile is what is judged. Each run opens new
connections, which load the library as they go; the tail is also shown without their first rows.
"""

import re
import statistics
import tempfile
from pathlib import Path

from harness import one

KEYS = {
    "snowflake": "bigint DEFAULT snowflake_nextval()",
    "bigserial": "bigserial",
    "UUIDv4": "uuid DEFAULT gen_random_uuid()",
    "PL/pgSQL": "bigint DEFAULT scripted_id()",
}
# The usual do-it-yourself generator. Its 22 sequence bits keep it from colliding at this rate.
SETUP = """
CREATE EXTENSION snowflake;
CREATE SEQUENCE scripted;
CREATE FUNCTION scripted_id() RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    RETURN (date_part('epoch', clock_timestamp()) * 1000 - 1288834974657)::bigint << 22
           | nextval('scripted') % 4194304;
END $$"""
# Clients, synchronous_commit and pairs of runs.
LOADS = [(1, "on", 5), (64, "on", 9), (64, "off", 9)]


def new_table(conn, key):
    conn.execute("DROP TABLE IF EXISTS item")
    conn.execute(f"CREATE TABLE item (id {KEYS[key]} PRIMARY KEY, n int)")
    conn.execute("CHECKPOINT")


def bulk(bench, conn, rows):
    index_mb = {}

    def insert(key):
        new_table(conn, key)
        seconds = bench.timed(conn, f"INSERT INTO item (n) SELECT generate_series(1, {rows})")
        index_mb[key] = one(conn, "SELECT pg_relation_size('item_pkey')") / 1e6
        return seconds

    cases = [(key, lambda key=key: insert(key)) for key in KEYS]
    best = {**bench.best(dict(cases[:2]), 3),
            **bench.best(dict(cases[2:]), 1)}
    for key, seconds in best.items():
        bench.figure(f"{rows:,} rows, {key}", seconds, f"s, index {index_mb[key]:,.1f} MB")
    bench.target(f"{rows:,} rows, snowflake / bigserial", best["snowflake"] / best["bigserial"],
                 at_most=1)


def tail_ms(latencies_us):
    return sorted(latencies_us)[int(len(latencies_us) * 0.999)] / 1000


def pgbench(server, conn, key, clients):
    new_table(conn, key)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "insert.sql").write_text("INSERT INTO item (n) VALUES (1)")
        report = server.run("pgbench", "-n", "-M", "prepared", "-f", "insert.sql", "-c", clients,
                            "-T", 1, "--log", cwd=folder).stdout
        rows = [line.split() for log in Path(folder).glob("pgbench_log*")
                for line in log.read_text().splitlines()]
    later = [row for row in rows if int(row[1]) > 1]  # none if the disk stalls for the whole run
    return {"time a row": 1000 / float(re.search(r"tps = ([\d.]+)", report)[1]),
            "99.9th percentile": tail_ms([int(row[2]) for row in rows]),
            "the same without first rows": tail_ms([int(row[2]) for row in later or rows])}


def single_rows(bench, server, conn, clients, label, pairs):
    runs = {"snowflake": [], "bigserial": []}
    for turn in range(pairs):
        for key in sorted(runs, reverse=turn % 2 == 0):
            runs[key].append(pgbench(server, conn, key, clients))
    for measure, at_most in zip(runs["snowflake"][0], (1, 1.1, 1.1)):
        ours, theirs = ([run[measure] for run in each] for each in runs.values())
        low, middle, high = statistics.quantiles(a / b for a, b in zip(ours, theirs))
        bench.figure(f"{label}, {measure}, over bigserial's", middle,
                     f"({low:.2f} to {high:.2f}); {statistics.median(ours):.3f} ms against "
                     f"{statistics.median(theirs):.3f} ms")
        if clients > 1 or measure == "time a row":
            bench.target(f"{label}, {measure}, lower quartile", low, at_most=at_most)


def first_insert(bench, server, conn):
    seconds = {"snowflake": [], "bigserial": []}
    for key in seconds:
        conn.execute(f"CREATE UNLOGGED TABLE {key} (id {KEYS[key]} PRIMARY KEY, n int)")
    for _ in range(150):
        for key, each in seconds.items():
            with server.connect() as fresh:
                each.append(bench.timed(fresh, f"INSERT INTO {key} (n) VALUES (1)"))
    ours, theirs = (statistics.median(each) * 1000 for each in seconds.values())
    bench.figure("a connection's first insert, median", ours, f"ms, against {theirs:.2f} ms")
    bench.target("a connection's first insert, over bigserial's", ours / theirs, at_most=1.75)


def with_lastval(bench, conn):
    """As a client does that has no RETURNING."""
    def insert_and_ask(key):
        return bench.timed(conn, f"""DO $$ BEGIN FOR i IN 1..20000 LOOP
            INSERT INTO {key} (n) VALUES (1); PERFORM lastval(); END LOOP; END $$""")

    best = bench.best({key: lambda k=key: insert_and_ask(k) for key in ["snowflake", "bigserial"]})
    bench.figure("a one-row INSERT and lastval() in a loop, over bigserial's",
                 best["snowflake"] / best["bigserial"])


def run(bench):
    with bench.server() as server, server.connect() as conn:
        conn.execute(SETUP)
        first_insert(bench, server, conn)
        with_lastval(bench, conn)
        for clients, commit, pairs in LOADS:
            server.reload({"synchronous_commit": commit})
            single_rows(bench, server, conn, clients, f"{clients} clients, sync {commit}", pairs)
        server.reload({"synchronous_commit": "on"})
        bulk(bench, conn, min(bench.rows))
