"""Readers and dumps across every kind of rewrite. `make torture` runs many more."""

import pytest

from harness import one
from torture import snapshot_campaign, snapshot_reads
from torture.snapshot_campaign import Conditions
from torture.snapshot_ledger import load
from torture.snapshot_steps import ROUNDS

SHORT = {
    "one-call widening": [Conditions(has_oldest=True, vacuums=True)],
    "copy renumbering UUIDs": [Conditions(has_oldest=True), Conditions(has_feedback=False)],
    "shadow renumbering": [Conditions("primary killed in the swap")],
    "move_rows": [Conditions(has_oldest=True)]}


def test_a_short_campaign():
    tally = snapshot_campaign.run(1, SHORT.items(), print, pauses_s=(0.1, 0.4))
    assert tally.violations == []
    for step in *SHORT, "undo of renumbering UUIDs":
        assert tally.total("spanned", step=step) > 0, step
    for kind in snapshot_reads.KINDS.keys() - {"queued SELECT"}:  # which takes a new snapshot
        assert tally.total("spanned", kind=kind) > 0, kind


@pytest.mark.slow
def test_every_round_under_random_conditions():
    rounds = snapshot_campaign.random_rounds(2, len(ROUNDS))
    assert snapshot_campaign.run(2, rounds, print, pauses_s=(0, 0.1, 1)).violations == []


@pytest.fixture
def ledger(db):
    load(db, "int")
    db.execute(f"SET jit = off; {snapshot_reads.FUNCTIONS}")
    return db


def test_each_shape_has_the_plan_that_it_names(ledger):
    for name, shape in snapshot_reads.SHAPES.items():
        snapshot_reads.choose_plan(ledger, name)
        assert shape.plan in str(one(ledger, f"EXPLAIN (FORMAT JSON) {shape.found}")), name


@pytest.mark.parametrize("kind", ["REPEATABLE READ", "SERIALIZABLE", "STABLE function", "COPY TO"])
def test_a_reader_notices_a_plain_rewrite(server, ledger, kind):
    def rewrite():
        server.psql("ALTER TABLE child ALTER parent_id TYPE bigint;"
                    "ALTER TABLE parent ALTER id TYPE bigint", ledger.info.dbname)

    answers = list(snapshot_reads.KINDS[kind](ledger, list(snapshot_reads.SHAPES), rewrite))
    assert answers and all(answer.missing and answer.spans_swap for answer in answers)
