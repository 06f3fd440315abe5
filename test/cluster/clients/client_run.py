"""Runs a recipe of the manual in the client's own interpreter."""

import contextlib
import json
import shutil
import subprocess
import tempfile
import textwrap
from pathlib import Path

import pytest

from doc_page import blocks
from harness import installed
from shadow_helpers import run_command


def recipes(heading, language):
    return blocks("clients.md", language, heading)


def orm_recipes(heading, language):
    return blocks("orms.md", language, heading)


def current_python():
    return installed("conda-package", "django=6", "alembic", "psycopg", "psycopg2") / "python"


class App:
    """A folder of source files, and a database that belongs to a role with no other rights."""

    def __init__(self, server, db):
        self.server, self.db = server, db
        self.name = db.info.dbname
        self.role = f"{self.name}_app"
        self.folder = Path(tempfile.mkdtemp(dir=server.dir))
        db.execute(f"CREATE ROLE {self.role} LOGIN CREATEDB;"
                   f"ALTER DATABASE {self.name} OWNER TO {self.role}")

    def write(self, files):
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)

    def sql(self, script):
        return self.server.psql(script, self.name, self.role)

    def migrate(self, *args, status=0):
        """Runs snowflake-migrate as the owner, and gives what it printed."""
        with self.server.connect(self.name, self.role) as conn:
            return run_command(self.server, conn, *args, status=status)

    def environment(self):
        url = f"postgresql:///{self.name}?host={self.server.host}&user={self.role}"
        return self.server.client_env(PGDATABASE=self.name, PGUSER=self.role, DATABASE_URL=url)

    def start(self, *command):
        """Runs a program that finds the database through its environment."""
        return subprocess.run(command, env=self.environment(), cwd=self.folder, text=True,
                              stdin=subprocess.DEVNULL, capture_output=True, timeout=300)

    @contextlib.contextmanager
    def process(self, *command):
        """Keeps a program running, and gives a function that has it evaluate code.

        The program reads the code and prints its value as JSON, a line for each.
        """
        with subprocess.Popen(command, env=self.environment(), cwd=self.folder, text=True,
                              stdin=subprocess.PIPE, stdout=subprocess.PIPE) as program:
            def evaluate(code):
                print(json.dumps(textwrap.dedent(code)), file=program.stdin, flush=True)
                answer = program.stdout.readline()
                assert answer, "the program failed; see its standard error"
                return json.loads(answer)

            yield evaluate

    def run(self, *command):
        """Gives the JSON that a program prints."""
        result = self.start(*command)
        assert result.returncode == 0, result.stdout + result.stderr
        return json.loads(result.stdout)

    def node(self, program):
        """Runs a JavaScript module that can import the clients."""
        self.write({"main.js": program})
        return self.run(self.node_program("node"), "main.js")

    def node_program(self, name):
        modules = self.folder / "node_modules"
        if not modules.exists():
            modules.symlink_to(installed("node-packages"))
            self.write({"package.json": '{"type": "module"}'})
        return modules / ".bin" / name


def skip_without(name, probe):
    if not shutil.which(probe[0]) or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip(f"needs {name}")


def generated_ids(db, table):
    """The IDs in a table that this server generated in the last few minutes, in order."""
    return [id for (id,) in db.execute(f"""
        SELECT id FROM {table}
        WHERE id > snowflake_min_id(now() - interval '10 min') AND snowflake_worker(id) = 1
        ORDER BY id""")]
