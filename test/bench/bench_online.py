"""snowflake-migrate beside pg_repack, on the same tables under the same load.

A table `item` has the given number of rows and refers to two tables a tenth and a hundredth its
size. Four pgbench clients (simple protocol, 400 transactions a second in all) write to all three,
in either order, from before the command starts until after it ends. Each case starts from a fresh
copy of the database. pg_repack rewrites the tables that the migration does, in their physical
order. A write's delay counts from its start. The swap is timed by the server, from holding its
locks to just before its commit. Memory is the backend's peak of private memory. Under 5M rows,
figures are medians of three runs.
"""

import statistics

from bench.under_load import REPACK, SETTINGS, fresh_copy, measure
from harness import one

SCHEMA = """
CREATE EXTENSION pg_repack;
CREATE TABLE shop (id serial, amount int NOT NULL DEFAULT 0);
CREATE TABLE buyer (id serial, amount int NOT NULL DEFAULT 0);
CREATE TABLE item (id serial, buyer_id int NOT NULL, shop_id int NOT NULL, n int,
                   amount int NOT NULL DEFAULT 0, created_at timestamptz NOT NULL DEFAULT now(),
                   note text);
INSERT INTO shop SELECT FROM generate_series(1, {rows} / 100);
INSERT INTO buyer SELECT FROM generate_series(1, {rows} / 10);
INSERT INTO item (buyer_id, shop_id, n, created_at, note)
    SELECT 1 + i * 7919::bigint % ({rows} / 10), 1 + i % ({rows} / 100), i,
           timestamptz '2020-01-01Z' + i * interval '1 s', md5(i::text)
    FROM generate_series(1, {rows}) i;
ALTER TABLE shop ADD PRIMARY KEY (id);
ALTER TABLE buyer ADD PRIMARY KEY (id);
ALTER TABLE item ADD PRIMARY KEY (id), ADD FOREIGN KEY (buyer_id) REFERENCES buyer,
    ADD FOREIGN KEY (shop_id) REFERENCES shop;
CREATE INDEX ON item (buyer_id);
CREATE INDEX ON item (n) WHERE n % 100 = 0;
VACUUM ANALYZE;
"""

# Items are found by n, which a renumbering leaves alone.
NEW_ITEM = "n = -100 * (:client_id + 1) AND n % 100 = 0"
TRANSACTIONS = [
    "UPDATE item SET amount = amount + 1 WHERE n = :n * 100 AND n % 100 = 0;",
    "INSERT INTO item (buyer_id, shop_id, n) VALUES (:n, :n, 1);",
    "UPDATE shop SET amount = amount + 1 WHERE id = :n;",
    "BEGIN;\nUPDATE buyer SET amount = amount + 1 WHERE id = :n;\n"
    "INSERT INTO item (buyer_id, shop_id, n) VALUES (:n, :n, -100 * (:client_id + 1));\n"
    f"DELETE FROM item WHERE {NEW_ITEM};\nCOMMIT;",
]

CASES = {
    "pg_repack, one table": [*REPACK, "-t", "item"],
    "one key": ["snowflake-migrate", "item"],
    "pg_repack, three tables": [*REPACK, "-t", "item", "-t", "buyer", "-t", "shop"],
    "three keys": ["snowflake-migrate", "--all"],
    "renumbering": ["snowflake-migrate", "item", "--time-from=created_at"],
}
SIZE = """SELECT sum(pg_total_relation_size(t))::float8
          FROM unnest('{item,buyer,shop}'::regclass[]) t"""


def measure_case(server, template, rows, command):
    scripts = [f"\\set n random(1, {max(rows // 100, 1)})\n{script}" for script in TRANSACTIONS]
    with fresh_copy(server, template) as conn:
        return {**measure(server, conn, scripts, command), "size": one(conn, SIZE)}


def measure_all(bench, server, rows):
    template = server.create_database()
    server.psql(SCHEMA.format(rows=rows), template)
    runs = [{name: measure_case(server, template, rows, command) for name, command in CASES.items()}
            for _ in range(3 if rows < 5_000_000 else 1)]
    results = {name: {what: statistics.median(run[name][what] for run in runs) for what in figures}
               for name, figures in runs[0].items()}
    with fresh_copy(server, template) as conn:
        conn.execute("CALL snowflake_migrate_all()")
        one_call_size = one(conn, SIZE)
    server.psql(f"DROP DATABASE work; DROP DATABASE {template}")

    for name, figures in results.items():
        for what in "time, s", "WAL, MB", "longest write, ms", "swap, ms", "memory, MB":
            if figures[what]:
                bench.figure(f"{rows:,} rows, {name}: {what}", figures[what])
    for ours, theirs in [("one key", "pg_repack, one table"),
                         ("three keys", "pg_repack, three tables")]:
        for what, most in ("time, s", 1.5), ("WAL, MB", 1.25), ("longest write, ms", 1.25):
            bench.target(f"{rows:,} rows, {ours}: {what.split(',')[0]} / pg_repack's",
                         results[ours][what] / results[theirs][what], at_most=most)
    bench.target(f"{rows:,} rows: size afterwards / one call's",
                 results["three keys"]["size"] / one_call_size, at_most=1.1)
    bench.target(f"{rows:,} rows: renumbering / widening",
                 results["renumbering"]["time, s"] / results["one key"]["time, s"], at_most=3)
    bench.target(f"{rows:,} rows: failed transactions", at_most=0, value=sum(
        run[name]["failed"] for run in runs for name in CASES if "pg_repack" not in name))
    return results


def run(bench):
    with bench.server({**SETTINGS, "maintenance_work_mem": "32MB"}) as server:
        results = [measure_all(bench, server, rows) for rows in sorted(bench.rows)]
    if len(results) > 1:
        for name in "three keys", "renumbering":
            for what in "swap, ms", "memory, MB":
                bench.target(f"{name}: {what.split(',')[0]}, largest to smallest",
                             results[-1][name][what] / results[0][name][what], at_most=1.5)
