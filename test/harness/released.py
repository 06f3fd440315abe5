"""The real builds of the releases.

    server = make_server(bindir=released_bindir("0.2.0"))   # its library, scripts and command
    ...
    install_current(server)                                 # today's files; catalogs stay at 0.2.0
    server.psql("ALTER EXTENSION snowflake UPDATE")
"""

import fcntl
import os
import subprocess
from pathlib import Path
from unittest import SkipTest

from .server import BINDIR, ROOT

RELEASES = {"0.1.0": "183e32b", "0.2.0": "15ec8ef"}


def _build(release):
    result = subprocess.run([ROOT / "scripts/released-build", RELEASES[release]],
                            stdout=subprocess.PIPE, text=True)
    if result.returncode == 77:
        raise SkipTest(f"needs the project's history, to build release {release}")
    result.check_returncode()
    return Path(result.stdout.strip())


def released_source(release):
    """The folder of a release's source tree."""
    return _build(release) / "source"


def released_bindir(release):
    """The programs of another copy of the server's installation, with a release installed in it."""
    current = Path(os.environ["PG_STAGE"])
    copy = current / f"released-{release}"
    with open(f"{copy}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not copy.exists():
            built = _build(release)
            subprocess.run([ROOT / "scripts/copy-postgres", copy], check=True)
            subprocess.run(["cp", "-r", f"{built}/installed/.", copy], check=True)
    return copy / BINDIR.relative_to(current)


def install_current(server):
    """Restarts a release's server with the current build's files, as a package upgrade would."""
    server.stop()
    server.bindir = BINDIR
    return server.start()
