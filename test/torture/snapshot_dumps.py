"""Dumps that are made during a migration. One that exits 0 must restore, and match its ledgers."""

import itertools
import subprocess

from .snapshot_reads import FUNCTIONS, read_all

SCOPES = {"pg_dump": [], "pg_dump -t": ["-t", "parent*", "-t", "child*", "-t", "ledger_*"]}

_numbers = itertools.count(1)


class Dump:
    """Starts at once, and runs in the background."""

    def __init__(self, place, database, scope):
        self.place, self.scope = place, scope
        self.file = place.server.dir / f"dump{next(_numbers)}"
        self.process = subprocess.Popen(
            [place.server.bindir / "pg_dump", "-Fc", "-Z0", "-f", self.file, *SCOPES[scope],
             "-d", f"dbname={database} application_name={self.file.name}"],
            env=place.server.client_env(), stderr=subprocess.DEVNULL)

    def is_queued_or_over(self):
        return self.process.poll() is not None or self.place.server.value(
            "SELECT EXISTS (SELECT FROM pg_stat_activity"
            " WHERE application_name = %s AND wait_event_type = 'Lock')", [self.file.name])

    def restore(self, server, database):
        """A dump of some tables has no functions, so the triggers that call them are left out."""
        entries = server.run("pg_restore", "--list", self.file).stdout.splitlines()
        wanted = [line for line in entries if self.scope == "pg_dump" or " TRIGGER " not in line]
        return server.run("pg_restore", "--single-transaction", "--use-list=/dev/stdin", "-d",
                          database, self.file, input="\n".join(wanted), check=False)

    def faults(self, server):
        database = server.create_database()
        restored = self.restore(server, database)
        if restored.returncode:
            yield f"it does not restore: {restored.stderr}"
        else:
            with server.connect(database) as conn:
                conn.execute(FUNCTIONS.replace("CREATE", "CREATE OR REPLACE"))
                yield from (answer for answer in read_all(conn) if answer.missing or answer.extra)
        server.drop_database(database)

    def check(self, server, tally):
        """Waits for the dump, and restores it on this server. Returns whether it had exited 0."""
        has_failed = self.process.wait() != 0
        tally.count("dump failed" if has_failed else "dump restored", self.place.name, self.scope)
        if not has_failed and (faults := list(self.faults(server))):
            tally.violate(self.place.name, self.scope, faults[0])
        self.file.unlink(missing_ok=True)
        return not has_failed
