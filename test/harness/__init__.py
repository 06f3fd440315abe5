"""Real PostgreSQL servers for the tests, benchmarks and demos."""

from .released import RELEASES, install_current, released_bindir, released_source
from .server import BINDIR, ROOT, Server, installed, one, refusal, wait_until

__all__ = ["BINDIR", "RELEASES", "ROOT", "Server", "install_current", "installed", "one", "refusal",
           "released_bindir", "released_source", "wait_until"]
