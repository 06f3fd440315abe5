"""What snowflake-migrate reads and writes: times, encodings, and output that cannot be written."""

import fcntl
import os
import signal
import subprocess
import termios

import pytest

from harness import one, portable, wait_until
from shadow_helpers import COMMAND, as_in_a_terminal, make_family, run_command, running_command


def test_a_time_needs_its_unit(server, db):
    for option in "--lock-timeout", "--pause", "--max-lag":
        for time in "5", "0.5", "5 ", "1:30", "1,5h", "1 500ms":
            assert "its unit" in run_command(server, db, "t", option, time, status=2)


def test_every_option_takes_the_same_times(server, db):
    make_family(db)
    for time, read in [("0", "0"), ("250 MS", "250ms"), ("1.5s", "1500ms"), ("2 seconds", "2s"),
                       ("1m", "1min"), ("1m30s", "90s"), ("00:00:05", "5s"), ("10us", "1ms")]:
        page = run_command(server, db, "t", "--dry-run", f"--lock-timeout={time}",
                           f"--pause={time}", f"--max-lag={time}")
        assert f"lock timeout: {read}" in page


@pytest.mark.parametrize("args", ["--help", "--version", "--survey", "--dry-run t", "--script t",
                                  "--abort t", "t"])
def test_output_that_cannot_be_written_is_a_failure(server, db, args):
    make_family(db)
    reader, unread = os.pipe()
    os.close(reader)
    with open("/dev/full", "w") as full, open(unread, "w") as pipe:
        for output in {"stdout": full}, {"stdout": pipe}, {"preexec_fn": lambda: os.close(1)}:
            with running_command(server, db, *args.split(), stderr=subprocess.PIPE,
                                 **output) as process:
                assert "could not write the output" in process.communicate(timeout=60)[1]
                assert process.returncode == 1


def test_a_missing_table_is_named_without_our_sql(server, db):
    shown = run_command(server, db, "missing", status=1)
    assert shown == 'ERROR:  relation "missing" does not exist\n'


def test_an_interrupted_password_prompt_leaves_the_terminal_as_it_was(server, db):
    def echoes():
        return termios.tcgetattr(terminal)[3] & termios.ECHO

    def take_the_terminal():
        as_in_a_terminal()
        fcntl.ioctl(terminal, termios.TIOCSCTTY)

    keyboard, terminal = os.openpty()
    with open(keyboard), open(terminal), running_command(
            server, db, "-W", "--survey", preexec_fn=take_the_terminal) as process:
        wait_until(lambda: not echoes(), "the prompt")
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
        assert echoes()


def database_in(server, encoding, setup):
    name = f"{encoding}_{os.urandom(4).hex()}".lower()
    server.psql(f"CREATE DATABASE {name} ENCODING {encoding} TEMPLATE template0")
    server.psql(setup, name)
    return name


@pytest.mark.parametrize("encoding, word, typed_in, env", [
    ("LATIN1", "café", "utf8", {"LC_ALL": "C.UTF-8"}),
    ("LATIN1", "café", "utf8", {"LC_ALL": "C"}),
    ("LATIN1", "café", "utf8", {"LC_ALL": "C.UTF-8", "PGCLIENTENCODING": "LATIN1"}),
    ("LATIN1", "café", "latin1", {"LC_ALL": "C"}),
    ("UTF8", "café", "latin1", {"LC_ALL": "C", "PGCLIENTENCODING": "LATIN1"}),
    ("EUC_JP", "注文", "utf8", {"LC_ALL": "C"}),
    ("SQL_ASCII", "café", "utf8", {"LC_ALL": "C.UTF-8"}),
    ("SQL_ASCII", "café", "latin1", {"LC_ALL": "C.UTF-8"})])
def test_names_outside_ascii(server, encoding, word, typed_in, env):
    def run(program, database, *args, **options):
        done = subprocess.run([program, "-d", database, *(arg.encode(typed_in) for arg in args)],
                              env=server.client_env(**env), capture_output=True, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    copy = database_in(server, encoding, "CREATE EXTENSION snowflake")
    target = database_in(server, encoding, portable.script() + "SELECT snowflake_set_worker(1)")
    for database in copy, target:
        run("psql", database, "-Xv", "ON_ERROR_STOP=1", input=f"""
            SET client_encoding = {typed_in};
            CREATE TABLE {word} (n_{word} serial PRIMARY KEY);
            CREATE TABLE c (r_{word} int);
            CREATE VIEW v AS SELECT *, '{word}'::text AS word FROM {word}""".encode(typed_in))
    key = [word, f"--key=n_{word}", f"--also=c.r_{word}"]
    assert f"n_{word}".encode(typed_in) in run(COMMAND, copy, "--survey", word)
    assert f"n_{word}".encode(typed_in) in run(COMMAND, copy, "--dry-run", *key)
    run("psql", target, "-Xv", "ON_ERROR_STOP=1", input=run(COMMAND, copy, "--script", *key))
    assert f"n_{word}".encode(typed_in) in run(COMMAND, target, "--survey", word)
    run(COMMAND, copy, "--method=shadow", *key)
    for database in copy, target:
        assert server.psql("SELECT pg_typeof((SELECT c.* FROM c))", database) == "bigint\n"
        server.drop_database(database)


def test_output_is_utf8_though_no_argument_says_so(server):
    name = database_in(server, "LATIN1", "CREATE EXTENSION snowflake")
    with server.connect(name) as conn:
        conn.execute("CREATE TABLE café (id serial PRIMARY KEY)")
        assert "café" in run_command(server, conn, "--survey")


def test_without_the_extension_it_says_what_to_do(server):
    with server.connect(server.create_database(extension=False)) as conn:
        assert "CREATE EXTENSION" in run_command(server, conn, "--survey", status=1)
    with server.connect(portable.database(server), portable.OWNER) as conn:
        make_family(conn)
        for action in [], ["--dry-run"], ["--script"], ["--abort"], ["--undo"]:
            assert "run --script there" in run_command(server, conn, "t", *action, status=1)
        conn.execute("DROP FUNCTION snowflake_survey")
        assert "to update it" in run_command(server, conn, "--survey", status=1)
        assert one(conn, "SELECT pg_typeof(max(id))::text FROM t") == "integer"
