"""The examples of the general pages run, and the manual's links lead somewhere."""

import re

import pytest
from doc_page import blocks

from harness import ROOT

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("src/**/README.md")]


def test_the_layout_examples(server, db):
    output = server.psql("".join(blocks("layouts.md", "sql")), db.info.dbname)
    assert output.splitlines()[-1].startswith("epoch=2024-01-01T00:00:00Z")


def test_the_monitoring_queries_are_quiet_until_the_clock_goes_wrong(make_server):
    alerts, *others = blocks("operations.md", "sql", "Monitoring")
    server = make_server(clock=0)
    server.psql("CREATE EXTENSION snowflake; SELECT snowflake_nextval();" + "".join(others))
    assert server.psql(alerts) == ""
    server.set_clock(-3600)
    assert [line[:14] for line in server.psql(alerts).splitlines()] == [
        "page: cannot g", "page: the mark", "warn: IDs lead"]


def test_the_demo_selects_by_time_on_the_key(server):
    output = server.psql((ROOT / "scripts/demo.sql").read_text(),
                         server.create_database(extension=False))
    assert re.search(r"^\d+\|paid$", output, re.M) and "events_pkey" in output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
