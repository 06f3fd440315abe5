"""The table of codes, the checks and docs/migration-findings.md agree."""

import re

from application_helpers import SERIAL
from doc_page import blocks
from harness import ROOT, one

PAGE = (ROOT / "docs/migration-findings.md").read_text()
SECTIONS = {"acceptable": "Blockers that you can accept", "blocker": "Blockers that you must fix",
            "warning": "Warnings"}


def test_the_page_lists_each_code_once_under_its_kind(db):
    listed = [(code, kind) for kind, title in SECTIONS.items() for code in re.findall(
        r"^\| `(\w+)` \|", PAGE.split(f"\n## {title}\n")[1].split("\n## ")[0], re.M)]
    assert sorted(listed) == sorted(db.execute("SELECT code, kind FROM _snowflake.finding_codes()"))


def test_a_check_gives_each_code(db):
    """The other way round is asserted whenever a migration is reviewed."""
    assert db.execute("""
        SELECT code FROM _snowflake.finding_codes() WHERE NOT EXISTS (
            SELECT FROM pg_proc WHERE pronamespace = '_snowflake'::regnamespace
                                  AND strpos(prosrc, quote_literal(code)) > 0)""").fetchall() == []


def test_the_examples_run(server, db):
    db.execute(SERIAL + "ALTER TABLE t ADD CHECK (id < 1000000); ALTER TABLE t RENAME TO orders")
    output = server.psql("".join(blocks("migration-findings.md", "sql")), db.info.dbname)
    assert "blocker|check_fails|" in output
    assert one(db, "SELECT phase FROM snowflake_migrations") == "done"
