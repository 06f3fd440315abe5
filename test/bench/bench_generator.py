"""The cost of an ID alone, the sustained rate, and the generator's WAL and memory."""

import re
import time
from pathlib import Path

from bench.memory import peak_kb
from harness import one

CALLS = 4_000_000
SERIES = f"(SELECT generate_series(1, {CALLS}::bigint) AS n) series"
SETUP = "CREATE EXTENSION snowflake; CREATE SEQUENCE plain; CREATE SEQUENCE cached CACHE 1000"


def cost(bench, conn):
    expressions = {"nothing": "n", "a clock read": "clock_timestamp()",
                   "snowflake_nextval()": "snowflake_nextval()",
                   "snowflake_nextval('discord')": "snowflake_nextval('discord')",
                   "nextval, CACHE 1000": "nextval('cached')", "nextval": "nextval('plain')"}
    # Many short rounds, so that each case gets one that nothing disturbs.
    calls = CALLS // 10
    series = SERIES.replace(str(CALLS), str(calls))
    best = bench.best({name: lambda e=e: bench.timed(conn, f"SELECT count({e}) FROM {series}")
                       for name, e in expressions.items()}, 50)
    empty_s = best.pop("nothing")
    net = {name: (s - empty_s) / calls * 1e9 for name, s in best.items()}
    for name, ns in net.items():
        bench.figure(f"net cost of {name}", ns, "ns")
    ours = net["snowflake_nextval()"]
    bench.target("snowflake_nextval / nextval", ours / net["nextval"], at_most=0.2)
    bench.target("snowflake_nextval / a clock read", ours / net["a clock read"], at_most=1.15)


def batch(bench, conn):
    sets = {"ours": f"snowflake_nextvals({5 * CALLS})",
            "series": f"generate_series(1, {5 * CALLS}::bigint)"}
    before_kb = peak_kb(conn)
    best = bench.best({name: lambda s=s: bench.timed(conn, f"SELECT count(n) FROM (SELECT {s} n) t")
                       for name, s in sets.items()})
    bench.target("snowflake_nextvals / generate_series", best["ours"] / best["series"],
                 at_most=1.25)
    bench.target("growth of the backend's peak memory, kB", peak_kb(conn) - before_kb, at_most=0)


def wal_bytes_a_second(conn, action):
    start, began = one(conn, "SELECT pg_current_wal_insert_lsn()"), time.perf_counter()
    action()
    written = one(conn, "SELECT pg_current_wal_insert_lsn() - %s::pg_lsn", [start])
    return float(written) / (time.perf_counter() - began)


def sustained(bench, conn):
    query = f"SELECT count(snowflake_nextval()) FROM {SERIES}"
    rate = CALLS / bench.best({"rate": lambda: bench.timed(conn, query)})["rate"]
    bench.figure("sustained rate, default settings", rate, "IDs/s")
    bench.target("sustained rate / 4,096,000", rate / 4_096_000, at_least=0.97)
    busy = wal_bytes_a_second(conn, lambda: [conn.execute(query) for _ in range(4)])
    bench.target("WAL while busy, bytes a second", busy, at_most=1000)
    # The server logs its running transactions every 15 s, so take the quietest of three spells.
    idle = min(wal_bytes_a_second(conn, lambda: time.sleep(1.2)) for _ in range(3))
    bench.target("WAL while idle, bytes a second", idle, at_most=0)


def segment_bytes(bench, connections):
    with bench.server({"max_connections": connections}) as server, server.connect() as conn:
        def segments():
            maps = Path(f"/proc/{conn.info.backend_pid}/maps").read_text()
            return set(re.findall(r"/dev/shm/PostgreSQL\S+", maps))

        before = segments()
        conn.execute("CREATE EXTENSION snowflake; SELECT snowflake_nextval()")
        (ours,) = segments() - before
        return Path(ours).stat().st_size


def run(bench):
    with bench.server() as server, server.connect() as conn:
        conn.execute(SETUP)
        sustained(bench, conn)
        server.reload({"snowflake.max_lead": "1h"})
        cost(bench, conn)
        batch(bench, conn)
    few, many = segment_bytes(bench, 100), segment_bytes(bench, 1100)
    bench.target("shared memory a backend, bytes", (many - few) / 1000, at_most=128)
    bench.figure("shared memory in all, 100 connections", few / 1000, "kB")
