"""Each folder of src/sql uses only the folders below it."""

import re

from harness import ROOT

SQL = ROOT / "src/sql"
# From the top. A folder that is not listed, such as generator/, is below all of these.
ORDER = ["migrate/api", "migrate/shadow", "migrate/copy", "migrate/script", "migrate/one_call",
         "stored", "migrate/conclude", "migrate/checks", "migrate/checks/application",
         "migrate/checks/references", "migrate/steps", "migrate/discover", "migrate/run",
         "migrate/model"]


def sources():
    for line in (SQL / "parts.txt").read_text().splitlines():
        if re.match(r"[a-z]", line):
            path = line.split()[0]
            yield path, re.sub(r"-- .*", "", (SQL / path).read_text())


def folder_of(path):
    return path.rpartition("/")[0]


def may_use(user, used):
    if used == "partitions":
        return user == used
    return used not in ORDER or user in ORDER and ORDER.index(user) <= ORDER.index(used)


def test_no_folder_uses_one_above_it():
    homes = {name: path for path, text in sources()
             for name in re.findall(r"^CREATE \w+ _snowflake\.(\w+)", text, re.M)}
    assert {folder_of(path) for path in homes.values() if "migrate" in path} <= set(ORDER)
    uses = {(path, name) for path, text in sources()
            for name in re.findall(r"\b_snowflake\.(\w+)", text)
            if name in homes and path != "api/privileges.sql"}  # it grants on those of all folders
    assert sorted((path, name) for path, name in uses
                  if not may_use(folder_of(path), folder_of(homes[name]))) == []
