"""snowflake-migrate beside pg_repack on one large table, under 400 inserts a second.

The table is narrow: a serial primary key, a number and a time that rises with the key. It has the
largest number of rows that was asked for, and then ten times as many. The server has 512 MB of
maintenance_work_mem and its default parallel workers. Each case starts from a fresh copy of the
database, and figures are medians of three runs under 50M rows. See under_load.py for the rest.

Disk is the most by which the database's files and the temporary ones outgrew their first size. The
progress is that of snowflake_migrations, read five times a second: its error is the furthest that
it lay from the share of the time that had passed, and the error of the time left is the median of
its misses, as a share of the whole time. At 100M rows this needs 50 GB of disk.
"""

import contextlib
import statistics
import time

from bench.sampler import Sampler
from bench.under_load import REPACK, SETTINGS, fresh_copy, measure

SCHEMA = """
CREATE EXTENSION pg_repack;
CREATE TABLE item (id serial, n int, created_at timestamptz NOT NULL DEFAULT now());
INSERT INTO item SELECT i, i, timestamptz '2020-01-01Z' + i * interval '1 s'
    FROM (SELECT generate_series(1, {rows}) AS i) numbers;
SELECT setval('item_id_seq', {rows});
ALTER TABLE item ADD PRIMARY KEY (id);
VACUUM ANALYZE;
"""
INSERT = ["INSERT INTO item (n) VALUES (1);"]
CASES = {
    "pg_repack": [*REPACK, "-t", "item"],
    "widening": ["snowflake-migrate", "item"],
    "renumbering": ["snowflake-migrate", "item", "--time-from=created_at"],
}
PROGRESS = """SELECT progress::float8, extract(epoch FROM time_left)::float8
              FROM snowflake_migrations"""


class Watch(Sampler):
    """Samples the disk and the progress within a `with` block."""

    def __init__(self, server):
        super().__init__()
        self.server, self.began = server, time.perf_counter()
        self.sizes, self.reports = [], []

    def run(self):
        with self.server.connect("work") as conn:
            base = self.server.data / "base"
            database = conn.execute("SELECT oid::text FROM pg_database WHERE datname = 'work'")
            folders = base / database.fetchone()[0], base / "pgsql_tmp"
            while not self.ended.wait(0.2):
                with contextlib.suppress(OSError):  # a file has just been removed
                    self.sizes.append(sum(file.stat().st_size for folder in folders
                                          for file in folder.rglob("*")))
                self.reports += [(time.perf_counter() - self.began, *report)
                                 for report in conn.execute(PROGRESS)]

    def figures(self, seconds):
        return {
            "disk, MB": (max(self.sizes) - self.sizes[0]) / 2 ** 20,
            "error of progress, points": max(
                (abs(percent - min(100, 100 * at / seconds)) for at, percent, _ in self.reports
                 if percent is not None), default=0),
            "error of time left, %": statistics.median(
                [100 * abs(at + left - seconds) / seconds for at, _, left in self.reports
                 if left is not None] or [0])}


def measure_case(server, template, command):
    with fresh_copy(server, template) as conn, Watch(server) as watch:
        figures = measure(server, conn, INSERT, command)
    return {**figures, **watch.figures(figures["time, s"])}


def measure_size(bench, server, rows):
    template = server.create_database()
    server.psql(SCHEMA.format(rows=rows), template)
    runs = [{name: measure_case(server, template, command) for name, command in CASES.items()}
            for _ in range(3 if rows < 50_000_000 else 1)]
    server.psql(f"DROP DATABASE work; DROP DATABASE {template}")
    results = {name: {what: statistics.median(run[name][what] for run in runs) for what in figures}
               for name, figures in runs[0].items()}
    for name, figures in results.items():
        for what, value in figures.items():
            if value:
                bench.figure(f"{rows:,} rows, {name}: {what}", value)
    repack, widening, renumbering = results.values()
    bench.target(f"{rows:,} rows: widening / pg_repack", widening["time, s"] / repack["time, s"],
                 at_most=0.7)
    bench.target(f"{rows:,} rows: renumbering / widening",
                 renumbering["time, s"] / widening["time, s"], at_most=3)
    for name in "widening", "renumbering":
        bench.target(f"{rows:,} rows, {name}: longest write / pg_repack's",
                     results[name]["longest write, ms"] / repack["longest write, ms"],
                     at_most=1 if rows < 50_000_000 else 0.25)
        bench.target(f"{rows:,} rows, {name}: failed transactions", at_most=0,
                     value=sum(run[name]["failed"] for run in runs))
    return results


def run(bench):
    rows = max(bench.rows)
    with bench.server({**SETTINGS, "maintenance_work_mem": "512MB", "max_wal_size": "8GB",
                       "max_parallel_workers_per_gather": 2}) as server:
        small, large = (measure_size(bench, server, count) for count in (rows, 10 * rows))
    for name in "widening", "renumbering":
        bench.target(f"{name}: time a row, at ten times the rows",
                     large[name]["time, s"] / small[name]["time, s"] / 10, at_most=1.25)
        bench.target(f"{name}: private memory, at ten times the rows",
                     large[name]["memory, MB"] / small[name]["memory, MB"], at_most=1.25)
