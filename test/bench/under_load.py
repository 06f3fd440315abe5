"""Runs a command on a copy of a database, while pgbench writes to it."""

import re
import signal
import subprocess
import time

from bench.memory import PeakMemory
from harness import BINDIR, one

REPACK = ["pg_repack", "--no-order", "--no-kill-backend"]
SETTINGS = {"log_line_prefix": "%a "}


class Load:
    """Runs pgbench within a `with` block; then has the failures and the longest delay."""

    def __init__(self, server, name, scripts):
        self.server, self.name = server, name
        self.command = [BINDIR / "pgbench", "-n", "-c4", "-R400", "-T36000", "-Msimple", "-l",
                        f"--log-prefix={server.dir / 'writes'}", name]
        for number, script in enumerate(scripts):
            path = server.dir / f"transaction{number}.sql"
            path.write_text(f"{script}\n")
            self.command.insert(1, f"--file={path}")

    def __enter__(self):
        self.log_start = len(self.server.log())
        self.process = subprocess.Popen(self.command, env=self.server.client_env(),
                                        stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        time.sleep(0.2)
        return self

    def __exit__(self, *_):
        time.sleep(0.2)
        self.failures = self.server.log()[self.log_start:].count("pgbench ERROR:")
        self.process.send_signal(signal.SIGALRM)  # as when its time is up, so that it ends its log
        self.process.wait()
        delays_us = []
        for path in self.server.dir.glob("writes.*"):
            for fields in map(str.split, path.read_text().splitlines()):
                if len(fields) > 6 and fields[2].isdigit():  # Ctrl-C cuts the last line
                    delays_us.append(int(fields[2]) - int(fields[6]))
            path.unlink()
        self.longest_ms = max(delays_us) / 1000


def command_pids(conn):
    return [pid for pid, in conn.execute(
        "SELECT pid FROM pg_stat_activity WHERE backend_type = 'client backend'"
        " AND application_name IN ('snowflake-migrate', 'pg_repack')")]


def fresh_copy(server, template):
    server.psql(f"DROP DATABASE IF EXISTS work; CREATE DATABASE work TEMPLATE {template};"
                "CHECKPOINT")
    return server.connect("work")


def measure(server, conn, scripts, command):
    """The figures of one run in the database of `conn`."""
    with Load(server, "work", scripts) as load:
        start_lsn, start = one(conn, "SELECT pg_current_wal_lsn()::text"), time.perf_counter()
        with PeakMemory(lambda: command_pids(conn)) as memory:
            output = server.run(*command, "-d", "work").stdout
            seconds = time.perf_counter() - start
        wal = one(conn, "SELECT (pg_current_wal_lsn() - %s::pg_lsn)::float8", [start_lsn])
    swap = re.search(r"swapped in (\d+) ms", output)
    return {"time, s": seconds, "WAL, MB": wal / 2 ** 20, "longest write, ms": load.longest_ms,
            "failed": load.failures, "memory, MB": memory.megabytes,
            "swap, ms": int(swap[1]) if swap else 0}
