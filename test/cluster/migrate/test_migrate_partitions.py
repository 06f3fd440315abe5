"""Partitions and pg_partman's settings must have room for new IDs."""

import pytest

from harness import one
from migration_helpers import call, fails, migrate, plan, superuser

KEY = "CREATE TABLE t (id bigserial PRIMARY KEY);"
RANGE = """CREATE TABLE t (id bigserial PRIMARY KEY) PARTITION BY RANGE (id);
           CREATE TABLE t0 PARTITION OF t FOR VALUES FROM (1) TO (1000);"""
TENANTS = """CREATE TABLE c (tenant int, x bigint REFERENCES t) PARTITION BY RANGE (tenant, x);
             CREATE TABLE c2 PARTITION OF c FOR VALUES FROM (2, 0) TO (2, MAXVALUE);"""
CHILDREN = KEY + "CREATE TABLE t0 (CHECK (id < 1000)) INHERITS (t);"
NEW = "INSERT INTO t DEFAULT VALUES"
REFER = f"WITH new AS ({NEW} RETURNING id) INSERT INTO c SELECT {{}} id FROM new"

# The schema, the table that lacks room, and a write that must work after the remedy.
FULL = {
    "range": (RANGE, "public.t", NEW),
    "list": ("CREATE TABLE t (id bigserial PRIMARY KEY) PARTITION BY LIST (id);"
             "CREATE TABLE t0 PARTITION OF t FOR VALUES IN (1, 2, 3)", "public.t", NEW),
    "expression": (KEY + "CREATE TABLE c (x bigint REFERENCES t) PARTITION BY LIST ((x / 1000));"
                   "CREATE TABLE c0 PARTITION OF c FOR VALUES IN (0, 1)", "public.c",
                   REFER.format("")),
    "second level": (KEY + '''
        CREATE TABLE c ("a IS NULL'" text, x bigint REFERENCES t) PARTITION BY LIST ("a IS NULL'");
        CREATE TABLE "C's" PARTITION OF c FOR VALUES IN ('%s"') PARTITION BY RANGE (x);
        CREATE TABLE c0 PARTITION OF "C's" FOR VALUES FROM (0) TO (1000);
        CREATE TABLE rest PARTITION OF c DEFAULT''', 'public."C\'s"', REFER.format("'%s\"',")),
    "one tenant": (KEY + TENANTS
                   + "CREATE TABLE c1 PARTITION OF c FOR VALUES FROM (1, 0) TO (1, 9);"
                   + REFER.format("1,"), "public.c", REFER.format("1,")),
}

ROOMY = {
    "open end": RANGE + "CREATE TABLE t1 PARTITION OF t FOR VALUES FROM (1000) TO (MAXVALUE)",
    "full part for old keys": """
        CREATE TABLE t (id bigserial PRIMARY KEY) PARTITION BY RANGE (id);
        CREATE TABLE t0 PARTITION OF t FOR VALUES FROM (1) TO (9) PARTITION BY RANGE (id);
        CREATE TABLE t1 PARTITION OF t FOR VALUES FROM (9) TO (MAXVALUE)""",
    "hash": "CREATE TABLE t (id bigserial PRIMARY KEY) PARTITION BY HASH (id);"
            "CREATE TABLE t0 PARTITION OF t FOR VALUES WITH (MODULUS 1, REMAINDER 0)",
    "remainder": KEY + "CREATE TABLE c (x bigint REFERENCES t) PARTITION BY LIST ((x % 2));"
                       "CREATE TABLE c0 PARTITION OF c FOR VALUES IN (0, 1)",
    "every tenant": KEY + TENANTS + REFER.format("2,"),
    "a partition for each parent": KEY + NEW + """;
        CREATE TABLE c (x bigint REFERENCES t) PARTITION BY LIST (x);
        CREATE TABLE c1 PARTITION OF c FOR VALUES IN (1)""",
    "open child": CHILDREN + "CREATE TABLE t1 (CHECK (id >= 1000)) INHERITS (t)",
    "archive": CHILDREN + "SELECT setval('t_id_seq', 5000)",
}


def coded(conn, code, severity=None, **options):
    return [row for row in plan(conn, "t", severity, **options) if row.code == code]


@pytest.mark.parametrize("case", FULL)
def test_no_room_blocks_and_the_remedy_makes_room(conn, case):
    schema, table, write = FULL[case]
    conn.execute(schema)
    [blocker] = coded(conn, "no_partition", "blocker")
    assert blocker.object == table
    with fails("55000", "no partition takes a new ID"), conn.transaction():
        migrate(conn, "t")
    conn.execute(blocker.sql)
    migrate(conn, "t")
    conn.execute(write)


@pytest.mark.parametrize("case", ROOMY)
def test_tables_with_room_pass(conn, case):
    conn.execute(ROOMY[case])
    assert coded(conn, "no_partition") == []
    migrate(conn, "t")
    conn.execute(NEW)


def test_a_default_partition_only_warns(conn):
    conn.execute(RANGE + "CREATE TABLE rest PARTITION OF t DEFAULT")
    assert [row.severity for row in coded(conn, "no_partition")] == ["warning"]


@pytest.mark.parametrize("schema, fault", [
    (CHILDREN, "the checks of all its children"),
    (KEY + "CREATE TABLE c (x bigint REFERENCES t) PARTITION BY LIST ((x::int % 2));"
     "CREATE TABLE c0 PARTITION OF c FOR VALUES IN (0, 1)", "overflows with a new ID")])
def test_other_ways_to_lack_room(conn, schema, fault):
    conn.execute(schema)
    with fails("55000", fault, "no_partition"):
        migrate(conn, "t")


def test_it_is_activation_that_needs_room(conn):
    conn.execute(RANGE)
    migrate(conn, "t", activate=False)
    with fails("55000", "no partition takes"), conn.transaction():
        call(conn, "snowflake_migrate_activate", "t")
    call(conn, "snowflake_migrate_activate", "t", accept=["no_partition"])


def test_pg_partman_must_let_go_of_the_table_first(server, owner):
    version = server.value("SELECT max(default_version) FROM pg_available_extensions "
                           "WHERE name = 'pg_partman'")
    if not version:
        pytest.skip("pg_partman is not installed for this server")
    kind = "p_type => 'native'," if version.startswith("4.") else ""
    owner.execute("CREATE TABLE t (id bigserial PRIMARY KEY) PARTITION BY RANGE (id);"
                  "CREATE TABLE plain (id serial PRIMARY KEY)")
    with superuser(server, owner) as admin:
        admin.execute(f"""
            CREATE SCHEMA upkeep; CREATE EXTENSION pg_partman SCHEMA upkeep;
            SET search_path = upkeep, public;
            SELECT create_parent('public.t', 'id', {kind} p_interval => '1000');
            UPDATE part_config SET retention = '100000', retention_keep_table = false""")
        for (part,) in admin.execute("SELECT relid FROM pg_partition_tree('t')").fetchall():
            admin.execute(f"ALTER TABLE {part} OWNER TO {owner.info.user}")
        owner.execute("INSERT INTO t SELECT FROM generate_series(1, 10)")
        migrate(owner, "plain")

        [unreadable] = coded(owner, "partman", "blocker")
        admin.execute(unreadable.sql)
        [managed] = coded(owner, "partman", "blocker")
        migrate(owner, "t", activate=False)
        with fails("55000", "drop every old row", "cannot be accepted: partman"):
            call(owner, "snowflake_migrate_activate", "t", accept=["partman"])
        admin.execute(managed.sql)
        migrate(owner, "t")
        owner.execute(NEW)
        admin.execute("SELECT run_maintenance()")
    assert one(owner, "SELECT count(*) FROM t") == 11
