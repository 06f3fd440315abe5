"""The folders of src/pg depend one way: see src/README.md."""

import re
from pathlib import Path

from harness import ROOT

PG = ROOT / "src/pg"
# A folder may include its own files, and those of later lines.
ORDER = [
    ["."],
    ["migrate", "lease", "import", "partitions", "stored"],
    ["planner"],
    ["planner/layout_check"],
    ["columns"],
    ["generator"],
    ["worker_number"],
    ["types"],
    ["base"],
]
RANK = {folder: rank for rank, folders in enumerate(ORDER) for folder in folders}


def folder_of(path):
    """The listed folder that holds a file, which is named from src/pg."""
    for folder in map(str, path.parents[:-1] or path.parents):
        if folder in RANK:
            return folder
    raise AssertionError(f"the folder of {path} has no place in the order")


def test_no_include_goes_against_the_order():
    uses = {(folder_of(source.relative_to(PG)), folder_of(Path(header)), source.name)
            for source in [*PG.rglob("*.cpp"), *PG.rglob("*.h")]
            for header in re.findall(r'^#include "pg/(.*)"', source.read_text(), re.M)}
    assert ("generator", "worker_number", "generate.cpp") in uses
    assert [f"{name} in {user} includes {used}" for user, used, name in sorted(uses)
            if user != used and RANK[user] >= RANK[used]] == []
