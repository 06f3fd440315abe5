"""Inserts into a table with a primary key: in bulk, and a row at a time under pgbench.

The machine's speed drifts by more than the two keys differ. So pgbench runs them in pairs of
one-second runs, each going first in turn, and a ratio is the median of the pairs'. Its quartiles
show how far it can be trusted.

A run has fewer than a thousand rows for each of 64 clients. So their first and last rows, which
wait while all the other backends start up or exit, would fill its slowest thousandth. A run is
therefore judged while every client is at work, and its whole tail is shown beside that. What a new
connection costs is measured apart, with the library loaded on first use and preloaded.
"""

import statistics
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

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


class Row(NamedTuple):
    client: int
    start_us: int
    end_us: int


def logged_row(line):
    client, _, latency_us, _, seconds, microseconds = map(int, line.split())
    end_us = seconds * 1_000_000 + microseconds
    return Row(client, end_us - latency_us, end_us)


def while_all_work(rows):
    """The rows that begin after every client's first, and end before any client has left."""
    first_ends = {row.client: row.end_us for row in reversed(rows)}
    last_ends = {row.client: row.end_us for row in rows}
    from_us, until_us = max(first_ends.values()), min(last_ends.values())
    return [row for row in rows if row.start_us >= from_us and row.end_us <= until_us]


def ms_a_row(rows):
    span_us = max(row.end_us for row in rows) - min(row.start_us for row in rows)
    return span_us / len(rows) / 1000


def tail_ms(rows):
    return sorted(row.end_us - row.start_us for row in rows)[int(len(rows) * 0.999)] / 1000


def pgbench(server, conn, key, clients):
    new_table(conn, key)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "insert.sql").write_text("INSERT INTO item (n) VALUES (1)")
        server.run("pgbench", "-n", "-M", "prepared", "-f", "insert.sql", "-c", clients,
                   "-T", 1, "--log", cwd=folder)
        rows = [logged_row(line) for log in Path(folder).glob("pgbench_log*")
                for line in log.read_text().splitlines()]
    steady = while_all_work(rows) or rows  # none if the disk stalls for the whole run
    return {"time a row": ms_a_row(steady),
            "99.9th percentile": tail_ms(steady),
            "the whole run's tail": tail_ms(rows)}


def single_rows(bench, server, conn, clients, label, pairs):
    runs = {"snowflake": [], "bigserial": []}
    for turn in range(pairs):
        for key in sorted(runs, reverse=turn % 2 == 0):
            runs[key].append(pgbench(server, conn, key, clients))
    targets = {"time a row": 1, "99.9th percentile": 1.1} if clients > 1 else {"time a row": 1}
    for measure in runs["snowflake"][0]:
        ours, theirs = ([run[measure] for run in each] for each in runs.values())
        low, middle, high = statistics.quantiles(a / b for a, b in zip(ours, theirs))
        bench.figure(f"{label}, {measure}, over bigserial's", middle,
                     f"({low:.2f} to {high:.2f}); {statistics.median(ours):.3f} ms against "
                     f"{statistics.median(theirs):.3f} ms")
        if measure in targets:
            bench.target(f"{label}, {measure}, median", middle, at_most=targets[measure])


def new_connections(bench, server, label):
    seconds = {"snowflake": [], "bigserial": []}
    for _ in range(75):
        for key, each in seconds.items():
            start = time.perf_counter()
            with server.connect() as fresh:
                fresh.execute(f"INSERT INTO {key} (n) VALUES (1)")
                each.append(time.perf_counter() - start)
    ours, theirs = (statistics.median(each) * 1000 for each in seconds.values())
    bench.figure(f"connecting and inserting, {label}, over bigserial's", ours / theirs,
                 f"({ours:.2f} ms against {theirs:.2f} ms)")


def with_lastval(bench, conn):
    """As a client does that has no RETURNING."""
    def insert_and_ask(key):
        return bench.timed(conn, f"""DO $$ BEGIN FOR i IN 1..20000 LOOP
            INSERT INTO {key} (n) VALUES (1); PERFORM lastval(); END LOOP; END $$""")

    best = bench.best({key: lambda k=key: insert_and_ask(k) for key in ["snowflake", "bigserial"]})
    bench.figure("a one-row INSERT and lastval() in a loop, over bigserial's",
                 best["snowflake"] / best["bigserial"])


def run(bench):
    with bench.server() as server:
        with server.connect() as conn:
            conn.execute(SETUP)
            for key in "snowflake", "bigserial":
                conn.execute(f"CREATE UNLOGGED TABLE {key} (id {KEYS[key]} PRIMARY KEY, n int)")
            new_connections(bench, server, "not preloaded")
            with_lastval(bench, conn)
            for clients, commit, pairs in LOADS:
                server.reload({"synchronous_commit": commit})
                label = f"{clients} clients, sync {commit}"
                single_rows(bench, server, conn, clients, label, pairs)
            server.reload({"synchronous_commit": "on"})
            bulk(bench, conn, min(bench.rows))
        server.configure({"shared_preload_libraries": "snowflake"})
        new_connections(bench, server.restart(), "preloaded")
