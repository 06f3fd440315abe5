"""What concerns Citus and needs none. test/citus has the rest."""

import os
import subprocess

import pytest

from harness import ROOT, one, refusal


@pytest.mark.parametrize("call", ["snowflake_nextval()", "snowflake_nextval_at('2020-01-01', 't')"])
def test_the_source_citus_gives_no_number_outside_a_cluster(make_server, call):
    with make_server({"snowflake.worker_source": "citus"}).connect() as conn:
        conn.execute("""CREATE EXTENSION snowflake;
                        CREATE TABLE t (id bigint DEFAULT snowflake_nextval())""")
        error = refusal(conn, f"SELECT {call}")
        assert (error.sqlstate, "CREATE EXTENSION citus" in error.message_hint) == ("55000", True)
        assert one(conn, "SELECT (ready, worker_id, worker_source)::text FROM snowflake_status") \
            == "(f,,citus)"


def test_the_library_leaves_citus_its_callbacks(make_server):
    """A process has ten for changes of relations, and Citus takes five."""
    server = make_server()
    five = server.build_module("five", """
        #include "postgres.h"
        #include "fmgr.h"
        #include "utils/inval.h"
        PG_MODULE_MAGIC;
        static void ignore(Datum argument, Oid relation) {}
        PGDLLEXPORT void _PG_init(void) {
            for (int i = 0; i < 5; i++) CacheRegisterRelcacheCallback(ignore, 0);
        }""")
    assert server.psql(f"""LOAD '{five}'; CREATE EXTENSION snowflake;
        CREATE TABLE t (id serial PRIMARY KEY); CALL snowflake_migrate('t');
        SELECT pg_filenode_relation(0, 1) IS NULL AND snowflake_min_id(now()) > 0;
        INSERT INTO t DEFAULT VALUES RETURNING snowflake_timestamp(id) <= clock_timestamp()
        """).split() == ["t", "t"]


@pytest.mark.parametrize("extension", ["citus", "timescaledb"])
def test_the_other_suites_say_what_is_missing(tmp_path, extension):
    pg_config = tmp_path / "pg_config"
    pg_config.write_text(f"#!/bin/sh\necho {tmp_path}\n")
    pg_config.chmod(0o755)
    result = subprocess.run([ROOT / "scripts/test-with", extension], capture_output=True, text=True,
                            env={**os.environ, "PG_CONFIG": str(pg_config)})
    assert result.returncode == 1 and f"{extension}.control is missing" in result.stderr
