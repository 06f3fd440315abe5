"""The portable edition's survey, for an owner who is no superuser, against the extension's."""

import re

import pytest

from harness import one, portable, refusal
from harness.portable import OWNER
from migration_helpers import load_shop
from shadow_helpers import run_command

SURVEY = """SELECT tbl::text, key, key_type, source, used, family_tables, family_bytes
            FROM public.snowflake_survey()"""
KEYS = """
    CREATE SCHEMA "S 1";
    CREATE TABLE "S 1"."Order" ("Id" bigint GENERATED ALWAYS AS IDENTITY (START 30000) PRIMARY KEY,
                                ticket smallserial);
    CREATE TABLE line (parent smallint PRIMARY KEY REFERENCES "S 1"."Order");
    CREATE TABLE imported (id smallserial PRIMARY KEY); INSERT INTO imported VALUES (16000);
    CREATE TABLE tenants (tenant int DEFAULT NULL::int2, n serial, PRIMARY KEY (tenant, n))
        PARTITION BY LIST (tenant);
    CREATE TABLE tenant_1 PARTITION OF tenants FOR VALUES IN (1);
    CREATE TABLE twice (half int, id int GENERATED ALWAYS AS (half * 2) STORED PRIMARY KEY);
    CREATE TABLE token (id uuid PRIMARY KEY DEFAULT gen_random_uuid());
    CREATE TABLE event (id bigint PRIMARY KEY DEFAULT snowflake_nextval());
    CREATE TABLE narrow (parent int REFERENCES event);
    SET search_path = ''"""


@pytest.fixture
def plain(server):
    with server.connect(portable.database(server, worker=None), OWNER) as conn:
        yield conn


def test_it_agrees_with_the_extension(plain, owner):
    for conn in plain, owner:
        conn.execute(KEYS)
    rows = plain.execute(SURVEY).fetchall()
    assert rows == owner.execute(SURVEY).fetchall()
    assert [(row[0], round(row[4], 2)) for row in rows[:3]] == [
        ("public.event", 1), ('"S 1"."Order"', 0.92), ("public.imported", 0.49)]
    assert one(plain, "SELECT count(*) FROM public.snowflake_survey('{S 1}')") == 2
    assert refusal(plain, "SELECT public.snowflake_survey('{missing}')").sqlstate == "22023"


def test_hidden_rows_leave_the_sequence_to_judge_by(plain):
    plain.execute("CREATE TABLE t (id smallserial PRIMARY KEY); SELECT setval('t_id_seq', 16384);"
                  "ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY")
    assert one(plain, "SELECT used FROM snowflake_survey()") == pytest.approx(0.5, abs=0.001)


def test_a_locked_table_is_refused_with_the_remedy(server, plain):
    plain.execute("CREATE TABLE t (id serial PRIMARY KEY)")
    with server.connect(plain.info.dbname, autocommit=False) as holder:
        holder.execute("LOCK t")
        error = refusal(plain, "SELECT snowflake_survey()")
    assert error.sqlstate == "55P03" and "Let that transaction end" in error.message_hint


def test_the_command(server, plain):
    load_shop(plain)
    plain.execute(portable.script())
    for args in [], ["customer"], ["--schema=public"]:
        assert re.search(r"^ customer +\| id +\| integer +\| \w+ +\| 0.0%",
                         run_command(server, plain, "--survey", *args), re.M)
