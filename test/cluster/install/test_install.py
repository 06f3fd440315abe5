"""`make install`, released scripts and updates between them."""

import difflib
import hashlib
import re
import subprocess
from pathlib import Path

import pytest

from harness import ROOT

VERSION = subprocess.check_output([ROOT / "scripts/version"], text=True).strip()
RELEASED = dict(reversed(line.split())
                for line in (ROOT / "src/sql/released/SHA256SUMS").read_text().splitlines())


@pytest.fixture(scope="module")
def installed(server):
    return Path(server.value("SELECT setting FROM pg_config WHERE name = 'SHAREDIR'"), "extension")


def test_install_and_uninstall_spare_another_projects_extension(server, tmp_path):
    def make(goal):
        return server.make(goal, f"DESTDIR={tmp_path}")

    assert make("install").returncode == make("install").returncode == 0
    (control,) = tmp_path.rglob("snowflake.control")
    assert make("uninstall").returncode == 0
    control.write_text("comment = 'Snowflake style IDs'\n")
    for goal in ("install", "uninstall"):
        result = make(goal)
        assert result.returncode != 0 and "another extension" in result.stderr
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [control]
    assert control.read_text() == "comment = 'Snowflake style IDs'\n"


def test_the_build_refuses_a_server_that_it_was_not_ported_to(server, tmp_path):
    pg_config = tmp_path / "pg_config"
    pg_config.write_text('#!/bin/sh\n[ "$1" = --version ] && echo "PostgreSQL 19beta1" ||'
                         ' exec pg_config "$@"\n')
    pg_config.chmod(0o755)
    result = server.make("all", f"PG_CONFIG={pg_config}")
    assert result.returncode != 0 and "supports PostgreSQL 14 to 18" in result.stderr


@pytest.mark.parametrize("script", RELEASED)
def test_a_released_script_never_changes(installed, script):
    assert hashlib.sha256((installed / script).read_bytes()).hexdigest() == RELEASED[script], (
        "SQL changes need a new version and an update script: see docs/development.md")


def catalog(server, version):
    """The definitions of the extension's objects, once it is updated from `version`."""
    name = server.create_database(extension=False)
    server.psql(f"CREATE EXTENSION snowflake VERSION '{version}'; ALTER EXTENSION snowflake UPDATE",
                name)
    # Only this mode of pg_dump shows an extension's members. It adds their OIDs, which may differ.
    dump = server.run("pg_dump", "--binary-upgrade", "--schema-only", name).stdout
    noise = r"^--|^\\|binary_upgrade_set_next|relfrozenxid|^WHERE oid = '"
    # An empty pair is what remains of a release's grant that gave only what is the default.
    dump = re.sub(r".*record_init_privs\(true\);\n.*record_init_privs\(false\);\n", "", dump)
    return [re.sub(r"'\{[\d,]+\}'", "OIDS", line) for line in dump.splitlines()
            if line and not re.search(noise, line)]


def differences(server, version):
    lines = difflib.unified_diff(catalog(server, version), catalog(server, VERSION))
    return [line for line in lines if re.match(r"[-+][^-+]", line)]


@pytest.mark.parametrize("script", RELEASED)
def test_an_updated_catalog_equals_a_fresh_one(server, script):
    assert differences(server, script.removeprefix("snowflake--").removesuffix(".sql")) == []


def test_the_comparison_notices_what_an_update_forgot(server, installed):
    old, update = installed / "snowflake--old.sql", installed / f"snowflake--old--{VERSION}.sql"
    try:
        old.write_text((installed / f"snowflake--{VERSION}.sql").read_text()
                       + "ALTER FUNCTION snowflake_lastval() STABLE;")
        update.write_text("")
        assert any("STABLE" in line for line in differences(server, "old"))
        update.write_text("ALTER FUNCTION snowflake_lastval() VOLATILE;")
        assert differences(server, "old") == []
    finally:
        old.unlink()
        update.unlink()
