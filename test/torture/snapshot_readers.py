"""Runs a reader of each kind on a server, and keeps count of their answers."""

import contextlib
import random
import re
import threading
from collections import Counter

import psycopg

from .snapshot_reads import KINDS, SHAPES

LOST = (None, "57P01", "57P02", "57P03")


class Tally:
    """What happened, by the step of the campaign during which it did."""

    def __init__(self):
        self.step, self.counts, self.violations, self.lock = None, Counter(), [], threading.Lock()

    def count(self, event, place, kind):
        with self.lock:
            self.counts[event, self.step, place, kind] += 1

    def violate(self, place, kind, text):
        self.violations.append(f"{self.step}, {kind} on the {place}: {text}")

    def total(self, event, step=None, place=None, kind=None):
        wanted = (event, step, place, kind)
        return sum(count for key, count in self.counts.items()
                   if all(w in (None, k) for w, k in zip(wanted, key)))


class Place:
    """A server, and whether it has been killed: `outages` is odd while it is down."""

    def __init__(self, name, server):
        self.name, self.server, self.outages = name, server, 0

    def crash(self):
        self.outages += 1
        self.server.kill()
        self.server.start()
        self.outages += 1

    def was_down_since(self, outages):
        return self.outages != outages or outages % 2 == 1

    def ended_for_recovery(self, pid):
        """An idle client may find its connection closed before it has read the 40001."""
        return re.search(rf"\[{pid}\] FATAL: .* conflict with recovery", self.server.log())


class Readers:
    """Read within a `with` block. At its end, each that has a snapshot still reads under it."""

    def __init__(self, place, database, tally, seed, pauses_s, has_oldest):
        self.place, self.database, self.tally = place, database, tally
        self.is_stopping, self.frees_oldest = threading.Event(), threading.Event()
        kinds = [(kind, pauses_s) for kind in KINDS
                 if (kind, place.name) != ("SERIALIZABLE", "standby")]
        self.kind_count = len(kinds)
        if has_oldest:
            kinds.append(("REPEATABLE READ", [None]))
        self.threads = [
            threading.Thread(target=self.run, args=(kind, pauses, random.Random(f"{seed}.{n}")))
            for n, (kind, pauses) in enumerate(kinds)]

    def __enter__(self):
        for thread in self.threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self.is_stopping.set()
        self.frees_oldest.set()
        for thread in self.threads:
            thread.join()

    def have_snapshots(self):
        """The oldest reader is not counted: it does not notice that recovery has ended it."""
        return self.place.server.value(
            "SELECT count(backend_xmin) FROM pg_stat_activity WHERE application_name = 'reader'"
        ) >= self.kind_count

    def read(self, conn, kind, pauses_s, dice):
        def pause():
            pause_s = dice.choice(pauses_s)
            (self.frees_oldest if pause_s is None else self.is_stopping).wait(pause_s)

        for answer in KINDS[kind](conn, dice.sample(list(SHAPES), len(SHAPES)), pause):
            self.tally.count("read", self.place.name, kind)
            if answer.spans_swap:
                self.tally.count("spanned", self.place.name, kind)
            if answer.missing or answer.extra:
                self.tally.violate(self.place.name, kind, answer)

    def judge(self, kind, error, outages, pid):
        if error.sqlstate in LOST and self.place.was_down_since(outages):
            self.tally.count("lost", self.place.name, kind)
        elif error.sqlstate == "40001" or not error.sqlstate and self.place.ended_for_recovery(pid):
            self.tally.count("40001", self.place.name, kind)
        else:
            self.tally.violate(self.place.name, kind, f"error {error.sqlstate}: {error}")

    def run(self, kind, pauses_s, dice):
        name = "oldest reader" if None in pauses_s else "reader"
        while not self.is_stopping.wait(0.05):
            outages, pid = self.place.outages, None
            try:
                with contextlib.closing(self.place.server.connect(
                        self.database, application_name=name, prepare_threshold=None,
                        cursor_factory=psycopg.ClientCursor)) as conn:
                    pid = conn.info.backend_pid
                    while not self.is_stopping.wait(dice.uniform(0, 0.1)):
                        self.read(conn, kind, pauses_s, dice)
            except psycopg.Error as error:
                self.judge(kind, error, outages, pid)
            except Exception as error:  # or the reader would end in silence
                self.tally.violate(self.place.name, kind, repr(error))
