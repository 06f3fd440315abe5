"""A colocated INSERT ... SELECT on a Citus cluster, whose default runs on the two workers.

The keys take turns on one cluster, each going first in turn, and the ratio is the median of the
pairs'. It needs a PG_CONFIG that has Citus.
"""

import statistics
import subprocess
from pathlib import Path

from harness.citus import BY_GROUP, Cluster

KEYS = {"snowflake": "bigint DEFAULT snowflake_nextval()", "bigserial": "bigserial"}
PAIRS = 7


def insert(bench, conn, key):
    conn.execute("DROP TABLE IF EXISTS item")
    conn.execute(f"CREATE TABLE item (tenant int, id {KEYS[key]}, PRIMARY KEY (tenant, id))")
    conn.execute("SELECT create_distributed_table('item', 'tenant')")
    conn.execute("SELECT run_command_on_workers('CHECKPOINT')")
    return bench.timed(conn, "INSERT INTO item (tenant) SELECT tenant FROM source")


def run(bench):
    shared = subprocess.check_output(["pg_config", "--sharedir"], text=True).strip()
    if not Path(shared, "extension/citus.control").exists():
        print("  skipped: this PostgreSQL has no Citus")
        return
    settings = {**BY_GROUP, "fsync": "on", "shared_buffers": "1GB", "max_wal_size": "16GB",
                "autovacuum": "off"}
    for rows in bench.rows:
        with Cluster(settings) as cluster, \
                cluster.coordinator.connect(cluster.create_database()) as conn:
            conn.execute("CREATE TABLE source (tenant int)")
            conn.execute("SELECT create_distributed_table('source', 'tenant')")
            conn.execute(f"INSERT INTO source SELECT n / 100 FROM generate_series(1, {rows}) n")
            seconds = {key: [] for key in KEYS}
            for turn in range(PAIRS):
                for key in sorted(KEYS, reverse=turn % 2 == 0):
                    seconds[key].append(insert(bench, conn, key))
        for key, each in seconds.items():
            bench.figure(f"{rows:,} rows, {key}", statistics.median(each), "s")
        bench.target(f"{rows:,} rows, snowflake / bigserial",
                     statistics.median(a / b for a, b in zip(*seconds.values())), at_most=1)
