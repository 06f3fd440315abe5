"""Rewrites tables by every method under readers and dumps, on a primary and its standby."""

import contextlib
import itertools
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
from .snapshot_readers import LOST, Place, Readers, Tally
from .snapshot_reads import FUNCTIONS, KINDS, read_all
from .snapshot_steps import ROUNDS, STORAGE, run_statements

# fault:         one of FAULTS.
# reads_primary: if not, only the standby's feedback keeps old row versions on the primary.
# has_oldest:    one reader on each server takes its snapshot first of all, and reads last.
# vacuums:       eagerly, during the step and straight after it, and all that can be is frozen.
Conditions = namedtuple("Conditions", "fault has_feedback reads_primary has_oldest vacuums",
                        defaults=[None, True, True, False, False])

FAULTS = [None, "primary killed in the swap", "primary killed after the swap",
          "primary killed at any time", "standby killed in the swap", "cancelled again and again"]
MOST_REFUSALS = 30
SETTINGS = {"wal_keep_size": "1GB", "jit": "off", "log_min_error_statement": "panic",
            "max_standby_streaming_delay": "300ms", "wal_retrieve_retry_interval": "100ms",
            "wal_receiver_status_interval": "1s", "autovacuum_naptime": "1s",
            "autovacuum_vacuum_threshold": 0, "autovacuum_vacuum_scale_factor": 0.02}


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

    def storage(self):
        return self.primary.server.value(STORAGE, dbname=self.database)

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

    def cancel_repeatedly(self, step, storage):
        """Each try may take longer than the last, until one gets past the swap."""
        timeout_ms = 20
        while self.storage() == storage:
            timeout_ms += self.dice.randrange(timeout_ms // 2)
            with self.as_owner() as conn, contextlib.suppress(psycopg.errors.QueryCanceled):
                conn.execute(f"SET statement_timeout = {timeout_ms}")
                conn.execute(step.statement)

    def hold_in_swap(self, step, readers, fault):
        """Lets the step commit once every reader, and a dump, has a snapshot from before that."""
        with stopped_at(self.as_owner, "conclude", step.statement) as running:
            self.catch_up()
            if fault == "standby killed in the swap":
                self.standby.crash()
            for group in readers:
                wait_until(self.start_dump(group.place).is_queued_or_over, "a dump")
                wait_until(group.have_snapshots, f"the readers of the {group.place.name}")
            if fault == "primary killed in the swap":
                self.primary.crash()
        if fault == "primary killed after the swap":
            self.primary.crash()
        return running

    def swap(self, step, readers, fault):
        storage = self.storage()
        self.start_dump(self.dice.choice(readers).place)
        if fault == "cancelled again and again":
            self.cancel_repeatedly(step, storage)
        else:
            outages = self.primary.outages
            running = (self.kill_at_any_time(step) if fault == "primary killed at any time"
                       else self.hold_in_swap(step, readers, fault))
            error = running.exception()
            if error and not (self.primary.was_down_since(outages) and error.sqlstate in LOST):
                raise error
        if self.storage() == storage:
            self.hold_in_swap(step, readers, None).result()
        elif step.is_online:
            self.execute(step.statement)  # for what follows the swap

    def swap_when_allowed(self, step, readers, fault):
        """A step fails with 40001 while a snapshot sees a deleted row that it cannot convert."""
        for _ in range(MOST_REFUSALS):
            try:
                return self.swap(step, readers, fault)
            except psycopg.errors.SerializationFailure:
                self.tally.count("refused", "primary", "a step")
                for group in readers:
                    group.frees_oldest.set()
        raise AssertionError(f"{step.name} was refused {MOST_REFUSALS} times")

    def start_readers(self, stack, step, conditions):
        """An online method would wait for ever for the primary's oldest reader."""
        places = [self.primary, self.standby] if conditions.reads_primary else [self.standby]
        return [stack.enter_context(Readers(
            place, self.database, self.tally, self.dice.random(), self.pauses_s,
            conditions.has_oldest and not (step.is_online and place is self.primary)))
            for place in places]

    def configure(self, conditions):
        self.standby.server.reload({"hot_standby_feedback": conditions.has_feedback})
        self.primary.server.reload({"autovacuum": conditions.vacuums,
                                    "vacuum_freeze_min_age": 0 if conditions.vacuums else 10 ** 7})
        self.catch_up()
        wait_until(lambda: conditions.has_feedback == self.primary.server.value(
            "SELECT count(backend_xmin) > 0 FROM pg_stat_replication"), "the standby's feedback")

    def run_step(self, step, conditions):
        self.tally.step = step.name
        self.configure(conditions)
        with contextlib.ExitStack() as stack:
            writers = stack.enter_context(
                LedgerWriters(self.as_owner, None, ROWS, self.dice.random()))
            readers = self.start_readers(stack, step, conditions)
            writers.let_write()
            with self.as_owner() as conn:
                run_statements(conn, step.prelude)
            self.swap_when_allowed(step, readers, conditions.fault)
            if conditions.vacuums:
                self.execute("VACUUM parent, child")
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
        """Runs as many steps as there are conditions for, and yields after each."""
        key, steps = ROUNDS[name]
        self.database = self.primary.server.create_database(owner="app")
        with self.as_owner() as conn:
            load(conn, key)
            conn.execute(FUNCTIONS)
        for step, chosen in zip(steps, conditions):
            self.run_step(step, chosen)
            yield step, chosen
        if not Dump(self.primary, self.database, "pg_dump").check(self.primary.server, self.tally):
            self.tally.violate("primary", "pg_dump", "it fails though it began after the swap")
        self.primary.server.drop_database(self.database)


def random_rounds(seed, count):
    """Each of ROUNDS in turn, with conditions for its steps."""
    dice = random.Random(f"conditions {seed}")
    for name in itertools.islice(itertools.cycle(ROUNDS), count):
        yield name, [Conditions(dice.choice(FAULTS), dice.random() < 0.5, dice.random() < 0.6,
                                dice.random() < 0.4, dice.random() < 0.4) for _ in ROUNDS[name][1]]


def describe(conditions):
    flags = [name for name, value in conditions._asdict().items() if value is True]
    return ", ".join([conditions.fault or "no fault", *flags])


def summary(tally):
    def totals(event):
        return " + ".join(str(tally.total(event, place=place)) for place in ("primary", "standby"))

    by_kind = ", ".join(f"{kind} {tally.total('spanned', kind=kind)}" for kind in KINDS)
    return (f"On the primary + the standby: {totals('read')} reads, of which {totals('spanned')} "
            f"spanned a swap ({by_kind}); {totals('40001')} failed with 40001, and "
            f"{totals('lost')} lost their server; {totals('dump restored')} dumps were restored, "
            f"and {totals('dump failed')} failed; {tally.total('refused')} steps were tried "
            "again after 40001")


def run(seed, rounds, say, pauses_s=(0, 0.1, 0.3, 1, 3)):
    """Takes pairs of a round's name and its conditions, and returns the tally."""
    with contextlib.ExitStack() as stack:
        campaign = Campaign(stack, seed, pauses_s)
        tally, spanned = campaign.tally, 0
        for name, conditions in rounds:
            for step, chosen in campaign.run_round(name, conditions):
                say(f"{step.name} ({describe(chosen)}): {tally.total('spanned') - spanned} reads "
                    f"spanned the swap; {len(tally.violations)} violations so far")
                spanned = tally.total("spanned")
    say(summary(tally))
    if not spanned:
        tally.violations.append("no read spanned a swap, so the run proves nothing")
    return tally
