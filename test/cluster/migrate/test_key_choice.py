"""Which keys a whole-database call takes, and what it says of the others."""

import pytest

from application_helpers import found, function, told
from harness import one
from migration_helpers import call, column_type, fails, migrate, migrate_all, plan, plan_all

DJANGO = """
    CREATE TABLE django_migrations (id bigserial PRIMARY KEY, app text);
    CREATE TABLE auth_user (id serial PRIMARY KEY);
    CREATE TABLE auth_user_groups (id bigserial PRIMARY KEY, user_id int REFERENCES auth_user);"""
COUNTER = "CREATE SEQUENCE s;"
CALLER = function("uid()", "SELECT current_setting('app.user', true)::uuid", "uuid", "sql")
OWN_RANDOM = function("token()", "BEGIN RETURN 'usr_' || md5(random()::text); END", "text")
OWN_COUNTER = COUNTER + function("next_no()", "SELECT nextval('s') * 10 + (random() * 9)::int",
                                 "bigint", "sql")

# What comes first, the table's columns, and which calls take it.
KEYS = {
    "serial": ("", "id serial PRIMARY KEY", "always"),
    "identity": ("", "id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY", "always"),
    "numeric": (COUNTER, "id numeric(12) PRIMARY KEY DEFAULT nextval('s')::numeric(12)", "always"),
    "sequence by name": (COUNTER, "id int PRIMARY KEY DEFAULT nextval('s'::text)", "always"),
    "per tenant": ("", "tenant int DEFAULT 1, id serial, PRIMARY KEY (tenant, id)", "always"),
    "UUID": ("", "id uuid PRIMARY KEY DEFAULT gen_random_uuid()", "asked"),
    "uuid-ossp": ('CREATE EXTENSION "uuid-ossp";', "id uuid PRIMARY KEY DEFAULT uuid_generate_v1()",
                  "asked"),
    "random text": (OWN_RANDOM, "id text PRIMARY KEY DEFAULT token()", "asked"),
    "constant": ("", "id int PRIMARY KEY DEFAULT 1", "never"),
    "date": ("", "id int PRIMARY KEY DEFAULT to_char(now(), 'YYYYMMDD')::int", "never"),
    "caller": (CALLER, "id uuid PRIMARY KEY DEFAULT uid()", "never"),
    "own generator": (OWN_COUNTER, "id bigint PRIMARY KEY DEFAULT next_no()", "never"),
    "prefixed": (COUNTER, "id text PRIMARY KEY DEFAULT 'INV-' || nextval('s')", "never"),
    "shifted": (COUNTER, "id bigint PRIMARY KEY DEFAULT nextval('s') << 8", "never"),
    "no default": ("", "id uuid PRIMARY KEY", "named"),
    "placeholder": ("", "id bigint PRIMARY KEY DEFAULT 0", "named"),
}


def migrated(conn):
    return {row[0] for row in conn.execute("SELECT tbl::text FROM snowflake_migrations")}


def left(conn, tables=None, **options):
    return {row.object: row.detail for row in found(conn, tables, **options)
            if row.code == "skipped"}


@pytest.mark.parametrize("case", KEYS)
def test_a_key_is_taken_by_where_its_values_come_from(conn, case):
    before, columns, taken = KEYS[case]
    conn.execute(f"{before} CREATE TABLE t ({columns})")
    for options, takes in [({}, taken == "always"),
                           ({"renumber": True}, taken in ("always", "asked"))]:
        with conn.transaction(force_rollback=True):
            assert list(left(conn, **options)) == ([] if takes else ["public.t.id"])
            said = migrate_all(conn, **options)
            assert migrated(conn) == ({"t"} if takes else set())
            assert takes or "public.t.id: " in said
    if taken == "never":
        with fails("55000", "is no counter", "own_default"), conn.transaction():
            migrate(conn, "t")
    migrate(conn, "t", accept=["own_default"] * (taken == "never"))
    assert migrated(conn) == {"t"}


def test_time_from_takes_random_keys_and_only_widens_counters(conn):
    conn.execute("CREATE TABLE a (id serial PRIMARY KEY, made timestamptz DEFAULT now());"
                 "CREATE TABLE b (id uuid PRIMARY KEY DEFAULT gen_random_uuid());"
                 "INSERT INTO a DEFAULT VALUES")
    migrate_all(conn, time_from="made")
    assert (one(conn, "SELECT id FROM a"), column_type(conn, "b", "id")) == (1, "bigint")


def test_every_surveyed_key_is_taken_or_named(conn):
    conn.execute("""
        CREATE TABLE a (id serial PRIMARY KEY, number serial);
        CREATE TABLE detail (id int PRIMARY KEY REFERENCES a);
        CREATE TABLE country (code text PRIMARY KEY)""")
    reasons = left(conn)
    assert sorted(reasons) == ["public.a.number", "public.country.code"]
    assert "key => 'number'" in reasons["public.a.number"]
    [line] = [row for row in plan_all(conn) if row.code == "key"]
    assert line.object == "public.a.id" and "public.detail.id" in line.detail


def test_a_key_of_two_columns_stays_the_key_once_migrated(conn):
    conn.execute("CREATE TABLE t (tenant int, id serial, PRIMARY KEY (tenant, id))")
    migrate(conn, "t")
    assert one(conn, "INSERT INTO t VALUES (1) RETURNING id") > 2**40
    assert "nothing to do" in migrate(conn, "t")


@pytest.mark.parametrize("entry", ['"Old Log"', 'public."Old Log"', ' PUBLIC."Old Log".ID '])
@pytest.mark.parametrize("procedure", ["snowflake_migrate_all", "snowflake_migrate_online"])
def test_exclude_leaves_a_key(owner, procedure, entry):
    owner.execute('CREATE TABLE "Old Log" (id serial PRIMARY KEY);'
                  "CREATE TABLE t (id serial PRIMARY KEY)")
    assert "exclude" in left(owner, exclude=[entry])['public."Old Log".id']
    call(owner, procedure, None, exclude=[entry])
    assert migrated(owner) == {"t"}


@pytest.mark.parametrize("entry, message", [
    ("nothing", "names no table or column"), ("t.nothing", "names no table or column"),
    (None, "names no table or column"), ("t.id", "both a table and a column"),
    ("child.t_id", "must change with public.t.id")])
def test_a_bad_exclusion_is_refused(conn, entry, message):
    conn.execute("CREATE TABLE t (id serial PRIMARY KEY); CREATE SCHEMA t; CREATE TABLE t.id ();"
                 "CREATE TABLE child (t_id int REFERENCES t)")
    with fails("22023", message):
        migrate_all(conn, exclude=[entry])


def test_djangos_own_tables_are_left(conn):
    conn.execute(DJANGO + "CREATE TABLE shop_order (id bigserial PRIMARY KEY)")
    migrate_all(conn, renumber=True)
    assert migrated(conn) == {"shop_order"}
    with fails("55000", "Django's own", "narrow_model"):
        migrate(conn, "auth_user")


def test_tables_named_like_djangos_are_taken_elsewhere(conn):
    conn.execute("CREATE TABLE auth_user (id serial PRIMARY KEY)")
    migrate_all(conn)
    assert migrated(conn) == {"auth_user"}


def test_a_32_bit_django_model_must_change_first(conn):
    conn.execute(DJANGO + "CREATE TABLE shop_order (id serial PRIMARY KEY)")
    assert [row.code for row in found(conn, None, "blocker")] == ["narrow_model"]
    assert told(found(conn, ["shop_order"], "blocker")) == ""
    assert told(found(conn, None, "blocker", activate=False)) == ""
    migrate_all(conn, accept=["narrow_model"])
    assert migrated(conn) == {"shop_order"}


def test_a_code_that_matches_no_blocker_does_no_harm(conn):
    conn.execute("CREATE TABLE t (id serial PRIMARY KEY)")
    migrate(conn, "t", accept=["orphans", "skipped", "no such code", None])
    assert migrated(conn) == {"t"}


@pytest.mark.parametrize("method, timeout", [("one-call", "2s"), ("auto", "100ms")])
def test_the_plan_has_codes_and_the_lock_timeout_of_its_method(conn, method, timeout):
    conn.execute("CREATE TABLE t (id serial PRIMARY KEY)")
    rows = {row.code: row.detail for row in plan_all(conn, method=method)}
    assert f"({timeout} at a time" in rows["lock"] and rows["totals"].endswith(timeout)
    assert "rewrite" in [row.code for row in plan(conn, "t")]


@pytest.mark.parametrize("key, severity", [("bigint GENERATED BY DEFAULT AS IDENTITY", "blocker"),
                                           ("bigserial", "warning")])
def test_so_must_a_generic_relations_field_under_a_recent_django(conn, key, severity):
    conn.execute(DJANGO + f"CREATE TABLE blog_post (id {key} PRIMARY KEY);"
                 "CREATE TABLE blog_comment (content_type_id int, object_id int)")
    assert [(row.severity, row.object) for row in found(conn, None) if row.code == "narrow_model"
            ] == [(severity, "public.blog_comment.object_id")]
    migrate_all(conn, accept=["narrow_model"])
    assert column_type(conn, "blog_comment", "object_id") == "bigint"


def test_a_sequence_that_a_default_names_as_text_is_the_keys(conn):
    conn.execute(COUNTER + "CREATE TABLE t (id int PRIMARY KEY DEFAULT nextval('s'::text));"
                 + function("f()", "BEGIN INSERT INTO t DEFAULT VALUES; RETURN currval('s'); END",
                            "bigint"))
    assert one(conn, "SELECT source FROM snowflake_survey()") == "sequence"
    assert [row.code for row in found(conn, None, "blocker")] == ["unsafe_use"]


def test_exclude_finds_a_table_in_the_schemas_of_the_call(conn):
    conn.execute('CREATE SCHEMA "Sales"; CREATE TABLE "Sales".t (id serial PRIMARY KEY)')
    assert list(left(conn, schemas=["Sales"], exclude=["t"])) == ['"Sales".t.id']
