"""What would hide a failure fails the test: an error that nobody read, and in CI a skip."""

import os
from concurrent.futures import Future

import pytest

# The reasons for which CI may skip a test, and why.
ALLOWED_SKIPS = {
    "the file of real IDs is absent": "It is not part of the project, which holds a few of them.",
    "this server was built without ICU": "Debian's has it, and runs the test.",
    "this server has no virtual columns": "They came with 18, which runs the test.",
    "lists of columns came with PostgreSQL 15": "Later servers run the test.",
    "row filters came with PostgreSQL 15": "Later servers run the test.",
    "NOT NULL ... NOT VALID came with PostgreSQL 18": "That server runs the test.",
    "pg_partman is not installed for this server": "Debian's has it, and runs the test.",
    "pglogical is not installed for this server": "Debian's has it, and runs the test.",
}


def fail_if_skipped(report):
    if not (os.environ.get("CI") and report.skipped) or hasattr(report, "wasxfail"):
        return
    reason = report.longrepr[2].removeprefix("Skipped: ")
    if reason not in ALLOWED_SKIPS:
        report.outcome = "failed"
        report.longrepr = f"skipped in CI, for a reason that test/conftest.py lacks: {reason}"


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    fail_if_skipped((yield).get_result())


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_make_collect_report():
    fail_if_skipped((yield).get_result())


@pytest.fixture(autouse=True)
def fail_on_unread_errors(monkeypatch):
    """pytest hears of a plain thread's exception, but a pool keeps its own in a future."""
    callers = {"set_exception": set(), "result": set(), "exception": set()}
    for name, futures in callers.items():
        def noted(future, *args, futures=futures, method=getattr(Future, name), **options):
            futures.add(future)
            return method(future, *args, **options)
        monkeypatch.setattr(Future, name, noted)
    yield
    for future in callers["set_exception"] - callers["result"] - callers["exception"]:
        future.result()
