"""Each way of getting the current commit installs away from the checkout and runs the README."""

import json
import os
import re
import subprocess
import zipfile

from harness import ROOT

MAKE_INSTALL = 'make -s -j2 && make -s install DESTDIR="$PG_STAGE"'
ENV = {**os.environ, "MAKEFLAGS": "", "PATH": os.environ["PATH"].partition(":")[2]}


def run(*command, **options):
    return subprocess.run(command, text=True, stdout=subprocess.PIPE, check=True, env=ENV,
                          **options).stdout.strip()


def assert_runs_the_first_example(install, folder):
    """`install` is a shell command that installs into a copy of PostgreSQL that lacks snowflake."""
    example = re.search(r"```sql\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[1]
    script = f"""{install} </dev/null && "$PG_BINDIR/snowflake-migrate" --version &&
                 /usr/bin/python3 -m harness psql -XqAt -v ON_ERROR_STOP=1"""
    output = run(ROOT / "scripts/with-postgres", "--bare", "sh", "-c", script, cwd=folder,
                 input=example)
    assert re.search(r"^\d{19}\|\d{4}-\d\d-\d\d", output, re.M), output
    assert f"snowflake-migrate {run(ROOT / 'scripts/version')}" in output.splitlines()


def test_a_clone(tmp_path):
    run("git", "clone", "-q", ROOT.as_uri(), tmp_path / "clone")
    assert_runs_the_first_example(MAKE_INSTALL, tmp_path / "clone")
    assert "events_pkey" in run("make", "-s", "demo", cwd=tmp_path / "clone")  # after that make
    run("make", "-s", "clean", cwd=tmp_path / "clone")
    assert run("git", "status", "--porcelain", "--ignored", cwd=tmp_path / "clone") == ""


def test_the_pgxn_zip(tmp_path):
    archive = run("make", "-s", "dist", cwd=ROOT)
    version = run(ROOT / "scripts/version")
    meta = json.loads(zipfile.ZipFile(archive).read(f"snowflake-{version}/META.json"))
    assert meta["version"] == meta["provides"]["snowflake"]["version"] == version
    run("unzip", "-q", archive, cwd=tmp_path)
    assert_runs_the_first_example(MAKE_INSTALL, tmp_path / f"snowflake-{version}")


def test_the_debian_package(tmp_path):
    major = re.search(r"\d+", run(os.environ["PG_CONFIG"], "--version"))[0]
    packages = run("make", "-s", "deb", cwd=ROOT).splitlines()
    (package,) = [name for name in packages if f"postgresql-{major}-snowflake_" in name]
    assert f"postgresql-{major}" in run("dpkg-deb", "--field", package, "Depends")
    (tmp_path / "package.deb").symlink_to(package)
    assert_runs_the_first_example('dpkg-deb --extract package.deb "$PG_STAGE"', tmp_path)
