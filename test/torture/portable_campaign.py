"""The portable edition's campaign. It promises only IDs that committed, and records only those."""

import os
import random
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import numpy as np
import psycopg

from harness import Server, portable, wait_until

from .ledger import Ledger, time_ms

CLIENTS = 4
ALLOWED = {"55S01", "57014", "57P01", "57P02", "57P03", None}  # None: connection lost
QUERIES = [
    (2000, "SELECT array(SELECT snowflake_nextvals(%s))"),
    (3, "SELECT array(SELECT snowflake_nextval('twitter') FROM generate_series(1, %s))"),
    (20, """WITH made AS (INSERT INTO item SELECT FROM generate_series(1, %s) RETURNING id)
            SELECT array_agg(id ORDER BY id) FROM made"""),
]


class Campaign:
    def __init__(self, seed):
        self.rng, self.ledger = random.Random(seed), Ledger()
        self.offsets_s = [0.0]  # every offset that the clock has had; the last two may be in force
        self.server = Server({"wal_writer_delay": "10s"}, clock=0).start()
        self.database = portable.database(self.server)
        self.server.psql("CREATE TABLE item (id bigint PRIMARY KEY DEFAULT snowflake_nextval())",
                         self.database, portable.OWNER)
        self.stopped = threading.Event()
        self.calling = [threading.Lock() for _ in range(CLIENTS)]

    def client(self, calling, rng):
        while not self.stopped.is_set():
            try:
                with self.server.connect(self.database, portable.OWNER) as conn:
                    while not self.stopped.is_set():
                        with calling:
                            self.draw(conn, rng)
                        time.sleep(0.001)
            except psycopg.Error as error:
                self.ledger.refusals[error.sqlstate] += 1
                if error.sqlstate not in ALLOWED:
                    self.ledger.violations.append(f"{error.sqlstate} {error}")
                time.sleep(0.05)

    def draw(self, conn, rng):
        most, query = rng.choice(QUERIES)
        highest_before = self.ledger.snapshot()
        first_offset, began_s = max(len(self.offsets_s) - 2, 0), time.time()
        ids = np.array(conn.execute(query, [rng.randint(1, most)]).fetchone()[0])
        offsets_s, ended_s = self.offsets_s[first_offset:], time.time()
        self.ledger.add("portable", ids, highest_before)
        if (time_ms(ids.min()) < (began_s + min(offsets_s)) * 1000 - 2
                or time_ms(ids.max()) > (ended_s + max(offsets_s)) * 1000 + 1):
            self.ledger.violations.append(f"truthful: near {ids[0]}")

    def next_offset_s(self):
        self.offsets_s.append(self.rng.uniform(-1, 1))
        return self.offsets_s[-1]

    def step_clock(self):
        self.server.set_clock(self.next_offset_s())

    def crash(self):
        self.server.kill()
        self.step_clock()
        self.server.start()

    def promote(self):
        """The standby gets the WAL that commits have flushed, and no more."""
        old, new = self.server, Server(copy_of=self.server, standby=True, clock=0)
        with ExitStack() as stack:
            stack.callback(old.destroy)
            for calling in self.calling:
                stack.enter_context(calling)
            self.server = new
            new.set_clock(self.next_offset_s())
            new.start().catch_up(old)
            old.kill()
            new.promote()

    def backends(self):
        return self.server.value(
            "SELECT array(SELECT pid FROM pg_stat_activity WHERE usename = %s)", [portable.OWNER])

    def stall(self):
        """Stops backends at random points, at times between reading the counter and setting it."""
        for pid in self.backends() * 10:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGSTOP)
                time.sleep(0.005)
                os.kill(pid, signal.SIGCONT)

    def cancel(self):
        for pid in self.backends():
            self.server.value("SELECT pg_cancel_backend(%s)", [pid])

    def scripts(self):
        self.server.psql(portable.sequence_script(self.rng.choice([0, 1000, 10**6])) * 50,
                         self.database, portable.OWNER)

    def restart_sequences(self):
        self.server.psql("""
            BEGIN;
            SELECT format('ALTER SEQUENCE %I.%I RESTART', schemaname, sequencename)
            FROM pg_sequences ORDER BY 1 \\gexec
            COMMIT""", self.database, portable.OWNER)

    def update(self):
        self.server.psql(portable.script(), self.database, portable.OWNER)


def run(seed, rounds, say=print):
    """Runs `rounds` faults under load, and returns the ledger."""
    campaign, done = Campaign(seed), Counter()
    ledger = campaign.ledger
    faults = [campaign.crash, campaign.step_clock, campaign.stall, campaign.crash, campaign.cancel,
              campaign.promote, campaign.update, campaign.scripts, campaign.restart_sequences]
    with ExitStack() as stack:
        stack.callback(lambda: campaign.server.destroy())
        pool = stack.enter_context(ThreadPoolExecutor(CLIENTS))
        stack.callback(campaign.stopped.set)
        clients = [pool.submit(campaign.client, calling, random.Random(campaign.rng.random()))
                   for calling in campaign.calling]
        for number in range(rounds):
            fault = faults[number % len(faults)]
            fault()
            done[fault.__name__] += 1
            goal = ledger.count + 20_000
            wait_until(lambda: ledger.count >= goal or ledger.violations
                       or any(client.done() for client in clients), f"IDs after {fault.__name__}")
            if ledger.violations or any(client.done() for client in clients):
                break
    for client in clients:
        client.result()
    ledger.check_unique()
    say(f"seed {seed}, portable edition: {dict(done)}; {ledger.count:,} IDs; "
        f"refusals by SQLSTATE {dict(ledger.refusals)}")
    return ledger
