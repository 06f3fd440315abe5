"""Rewrites tables by every method under readers and dumps, on a primary and its standby."""

import contextlib
import random
import time
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import psycopg

from harness import Server, wait_until

from .copy_campaign import add_gate, stopped_at
from .copy_ledger import assert_sound, leftovers
from .snapshot_dumps import SCOPES, Dump
from .snapshot_ledger import ROWS, LedgerWriters, load
from .snapshot_readers import Place, Readers, Tally
from .snapshot_reads import FUNCTIONS, KINDS, read_all
from .snapshot_steps import ROUNDS, STORAGE, run_statements

# kill is one of KILLS. With no reader on the primary, only feedback keeps old row versions there.
Conditions = namedtuple("Conditions", "kill has_feedback reads_primary")

KILLS = [None, "primary in the swap", "primary after the swap", "primary at any time",
         "standby in the swap"]
SETTINGS = {"wal_keep_size": "1GB", "jit": "off", "log_min_error_statement": "panic",
            "max_standby_streaming_delay": "300ms", "wal_retrieve_retry_interval": "100ms",
            "wal_receiver_status_interval": "1s"}


class Campaign:
    def __init__(self, stack, seed, pauses_s):
        self.dice, self.pauses_s, self.tally = random.Random(seed), pauses_s, Tally()
        server = stack.enter_context(Server(SETTINGS))
        server.psql("CREATE ROLE app LOGIN")
        server.template = server.create_database("installed")
        with server.connect(server.template) as admin:
            admin.execute("CREATE EXTENSION amcheck")
            add_gate(admin, "conclude")
        self.primary = Place("primary", server)
        self.standby = Place("standby", stack.enter_context(Server(copy_of=server, standby=True)))
        self.database, self.dumps = None, []

    def as_owner(self):
        return self.primary.server.connect(self.database, "app")

    def execute(self, statement):
        with self.as_owner() as conn:
            conn.execute(statement)

    def catch_up(self):
        self.primary.server.value("SELECT pg_logical_emit_message(true, 'flush', '')")
        self.standby.server.catch_up(self.primary.server)

    def start_dump(self, place):
        self.dumps.append(Dump(place, self.database, self.dice.choice(list(SCOPES))))
        return self.dumps[-1]

    def kill_at_any_time(self, step):
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(self.execute, step.statement)
            time.sleep(self.dice.uniform(0, 2 if step.is_online else 0.5))
            self.primary.crash()
        return running

    def hold_in_swap(self, step, readers, kill):
        """Lets the step commit once every reader, and a dump, has a snapshot from before that."""
        with stopped_at(self.as_owner, "conclude", step.statement) as running:
            self.catch_up()
            if kill == "standby in the swap":
                self.standby.crash()
            for group in readers:
                wait_until(self.start_dump(group.place).is_queued_or_over, "a dump")
                wait_until(group.have_snapshots, f"the readers of the {group.place.name}")
            if kill == "primary in the swap":
                self.primary.crash()
        if kill == "primary after the swap":
            self.primary.crash()
        return running

    def swap(self, step, readers, kill):
        storage = self.primary.server.value(STORAGE, dbname=self.database)
        self.start_dump(self.dice.choice(readers).place)
        running = (self.kill_at_any_time(step) if kill == "primary at any time"
                   else self.hold_in_swap(step, readers, kill))
        if not (kill and isinstance(running.exception(), psycopg.OperationalError)
                and running.exception().sqlstate is None):
            running.result()
        elif self.primary.server.value(STORAGE, dbname=self.database) == storage:
            self.hold_in_swap(step, readers, None).result()
        elif step.is_online:
            self.execute(step.statement)

    def run_step(self, step, conditions):
        self.tally.step, seed = step.name, self.dice.random()
        self.standby.server.reload({"hot_standby_feedback": conditions.has_feedback})
        self.catch_up()
        places = [self.primary, self.standby] if conditions.reads_primary else [self.standby]
        with contextlib.ExitStack() as stack:
            writers = stack.enter_context(LedgerWriters(self.as_owner, None, ROWS, seed))
            readers = [stack.enter_context(
                Readers(place, self.database, self.tally, seed, self.pauses_s)) for place in places]
            writers.let_write()
            with self.as_owner() as conn:
                run_statements(conn, step.prelude)
            self.swap(step, readers, conditions.kill)
            writers.let_write(10)
            self.catch_up()
        for error in writers.errors:
            self.tally.violate("primary", "a writer", f"error {error.sqlstate}: {error}")
        self.check_storage()
        while self.dumps:
            self.dumps.pop().check(self.primary.server, self.tally)

    def check_storage(self):
        for upkeep in "SELECT", "VACUUM FREEZE parent, child":
            self.execute(upkeep)
            self.catch_up()
            for place in self.primary, self.standby:
                with place.server.connect(self.database) as conn:
                    assert leftovers(conn) == []
                    assert_sound(conn)
                    for answer in read_all(conn):
                        if answer.missing or answer.extra:
                            self.tally.violate(place.name, f"a new snapshot after {upkeep}", answer)

    def run_round(self, name, conditions):
        """Takes the conditions for each step from an iterator. Gives each that has been run."""
        key, steps = ROUNDS[name]
        self.database = self.primary.server.create_database(owner="app")
        with self.as_owner() as conn:
            load(conn, key)
            conn.execute(FUNCTIONS)
        for step, chosen in zip(steps, conditions):
            self.run_step(step, chosen)
            yield step, chosen
        self.primary.server.drop_database(self.database)


def random_conditions(dice):
    while True:
        yield Conditions(dice.choice([None, *KILLS]), dice.random() < 0.5, dice.random() < 0.7)


def summary(tally):
    def totals(event):
        return " + ".join(str(tally.total(event, place=place)) for place in ("primary", "standby"))

    by_kind = ", ".join(f"{kind} {tally.total('spanned', kind=kind)}" for kind in KINDS)
    return (f"On the primary + the standby: {totals('read')} reads, of which {totals('spanned')} "
            f"spanned a swap ({by_kind}); {totals('40001')} failed with 40001, and "
            f"{totals('lost')} lost their server; {totals('dump restored')} dumps were restored, "
            f"and {totals('dump failed')} failed")


def run(seed, rounds, say, conditions=None, pauses_s=(0, 0.1, 0.3, 1, 3)):
    """Runs the rounds of ROUNDS that are named, and returns the tally."""
    conditions = iter(conditions or random_conditions(random.Random(f"conditions {seed}")))
    with contextlib.ExitStack() as stack:
        campaign = Campaign(stack, seed, pauses_s)
        tally, spanned = campaign.tally, 0
        for name in rounds:
            for step, chosen in campaign.run_round(name, conditions):
                say(f"{step.name}, {chosen}: {tally.total('spanned') - spanned} reads spanned the "
                    f"swap; {len(tally.violations)} violations so far")
                spanned = tally.total("spanned")
    say(summary(tally))
    if not spanned:
        tally.violations.append("no read spanned a swap, so the run proves nothing")
    return tally
