"""A backend's memory, as Linux reports it."""

import contextlib
import re
from pathlib import Path

from bench.sampler import Sampler


def peak_kb(conn):
    status = Path(f"/proc/{conn.info.backend_pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1])


def private_mb(pid):
    return int(re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


class PeakMemory(Sampler):
    """Samples the private memory of the backends that `pids` returns, within a `with` block."""

    def __init__(self, pids):
        super().__init__()
        self.pids, self.megabytes = pids, 0

    def run(self):
        while not self.ended.wait(0.05):
            for pid in self.pids():
                with contextlib.suppress(OSError, TypeError):  # it has ended, or is ending
                    self.megabytes = max(self.megabytes, private_mb(pid))
