"""A server whose disk can be full: full_disk.c fails its writes with ENOSPC."""

import contextlib
import mmap
import struct
from pathlib import Path

STATE = struct.Struct("q256s")


class Disk:
    """Made before the server is started."""

    def __init__(self, server):
        file = server.dir / "disk"
        file.write_bytes(bytes(STATE.size))
        file.chmod(0o666)
        with open(file, "r+b") as opened:
            self.state = mmap.mmap(opened.fileno(), STATE.size)
        server.server_env["FULL_DISK"] = str(file)
        server.preload(Path(__file__).with_name("full_disk.c"))

    @property
    def writes_left(self):
        return STATE.unpack(self.state)[0]

    def fill(self, folder, after_writes=0):
        """After so many writes that make a file longer, no file in this folder can grow."""
        self.state[:] = STATE.pack(after_writes, str(folder).encode())

    def free(self):
        self.state[:] = bytes(STATE.size)

    @contextlib.contextmanager
    def full(self, folder, after_writes=0):
        self.fill(folder, after_writes)
        try:
            yield
        finally:
            self.free()
