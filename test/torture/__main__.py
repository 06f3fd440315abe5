"""make torture TORTURE="--seed 7". A seed replays the faults; the clients' timing will differ."""

import argparse
import random
import sys
from functools import partial

from harness.stores import STORES

from . import copy_campaign, portable_campaign, snapshot_campaign
from .campaign import run
from .snapshot_steps import ROUNDS

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seed", type=int, default=random.randrange(1_000_000))
parser.add_argument("--rounds", type=int, default=200)
parser.add_argument("--ids", type=int, default=100_000_000)
parser.add_argument("--edition", choices=["extension", "portable"], help="default: both")
parser.add_argument("--stores", nargs="+", choices=STORES, default=list(STORES),
                    help="the lease stores that share the rounds; default: all")
parser.add_argument("--migrations", type=int, default=8, help="by the copy method")
parser.add_argument("--rewrites", type=int, default=2 * len(ROUNDS),
                    help="rounds of two swaps, by each method in turn, under readers and dumps")
parser.add_argument("--only", choices=["ids", "migrations", "rewrites"],
                    help="one part of the extension's campaign")
options = parser.parse_args()
narrowed = "".join(f" --{name} {getattr(options, name)}" for name in ("edition", "only")
                   if getattr(options, name))
print(f'Replay with: make torture TORTURE="--seed {options.seed} --rounds {options.rounds} '
      f'--ids {options.ids} --migrations {options.migrations} --rewrites {options.rewrites} '
      f'--stores {" ".join(options.stores)}{narrowed}"', flush=True)
say, violations = partial(print, flush=True), []


def is_wanted(part):
    return options.edition != "portable" and options.only in (None, part)


if is_wanted("ids"):
    for turn, store in enumerate(options.stores):
        violations += run(options.seed + turn, max(options.rounds // len(options.stores), 1),
                          options.ids // len(options.stores), store, say).violations
if is_wanted("migrations"):
    copy_campaign.run(options.seed, options.migrations, say)
if is_wanted("rewrites") and options.rewrites:
    rounds = snapshot_campaign.random_rounds(options.seed, options.rewrites)
    violations += snapshot_campaign.run(options.seed, rounds, say).violations
if options.edition != "extension" and not options.only:
    violations += portable_campaign.run(options.seed, options.rounds, say).violations
print("\n".join(violations[:20]) or "Every promise held.")
sys.exit(bool(violations))
