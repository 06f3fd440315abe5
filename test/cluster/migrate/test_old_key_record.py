"""Which keys of a column are old: _snowflake.old_keys(), and what others may learn of a record."""

import pytest

from harness import one
from migration_helpers import (call, dump_and_restore, migrate, migrate_all, new_role, superuser,
                               undo)
from shadow_helpers import run_phases

INT_MAX = 2**31 - 1
LARGE = 7 * 10**12
FAMILY = """
CREATE TABLE t (id serial PRIMARY KEY, n bigint);
CREATE TABLE heir () INHERITS (t);
CREATE TABLE c (t_id int PRIMARY KEY REFERENCES t);
CREATE TABLE cc (n int, c_id int REFERENCES c) PARTITION BY LIST (n);
CREATE TABLE cc1 PARTITION OF cc DEFAULT;
CREATE TABLE log (what bigint);
INSERT INTO t DEFAULT VALUES;
"""
MEMBERS = [("t", "id"), ("heir", "id"), ("c", "t_id"), ("cc", "c_id"), ("cc1", "c_id"),
           ("log", "what")]
GUARD = "SELECT first_id FROM snowflake_migrations WHERE tbl = 't'::regclass"


def last(conn, table="t", column="id"):
    return one(conn, "SELECT last_key FROM _snowflake.old_keys(%s, %s)", [table, column])


def older_than(conn, table="t", column="id"):
    return one(conn, "SELECT older_than::text FROM _snowflake.old_keys(%s, %s)", [table, column])


def activate(conn):
    call(conn, "snowflake_migrate_activate", "t")


def test_the_family_has_its_keys_answer_until_undo(conn):
    conn.execute(FAMILY)
    assert {last(conn, *member) for member in MEMBERS} == {None}
    start = one(conn, "SELECT clock_timestamp()")
    migrate(conn, "t", also=["log.what"])
    assert {last(conn, *member) for member in MEMBERS} == {INT_MAX}
    assert one(conn, "SELECT %s::timestamptz BETWEEN %s AND clock_timestamp()",
               [older_than(conn, "cc1", "c_id"), start])
    assert {last(conn, "t", column) for column in ("n", "absent", "ctid")} == {None}
    undo(conn, "t")
    assert {last(conn, *member) for member in MEMBERS} == {None}


def test_it_follows_later_changes_of_schema(conn):
    conn.execute(FAMILY + "CREATE TABLE middle (m bigint UNIQUE);"
                          "CREATE TABLE far (f bigint REFERENCES middle (m))")
    migrate(conn, "t", also=["log.what"])
    assert last(conn, "far", "f") is None
    conn.execute("""ALTER TABLE middle ADD FOREIGN KEY (m) REFERENCES t;
                    ALTER TABLE t RENAME id TO "Key"; ALTER TABLE t RENAME n TO id;
                    ALTER TABLE t RENAME TO "T"; ALTER TABLE log RENAME what TO who""")
    assert last(conn, "far", "f") == last(conn, '"T"', "Key") == last(conn, "log", "who") == INT_MAX
    assert last(conn, '"T"', "id") is None


def test_a_new_parent_has_its_partitions_old_keys_but_a_sibling_has_not(conn):
    conn.execute("""CREATE TABLE t (id serial PRIMARY KEY);
                    CREATE TABLE whole (id bigint NOT NULL) PARTITION BY RANGE (id);
                    CREATE TABLE sibling PARTITION OF whole DEFAULT""")
    migrate(conn, "t")
    assert last(conn, "whole") is None
    conn.execute(f"ALTER TABLE whole ATTACH PARTITION t FOR VALUES FROM (MINVALUE) TO ({LARGE})")
    assert (last(conn, "whole"), last(conn, "sibling")) == (INT_MAX, None)


def test_a_column_with_two_keys_has_the_greatest_of_each_field(conn):
    conn.execute(f"""CREATE TABLE t (id serial PRIMARY KEY); CREATE TABLE u (id bigint PRIMARY KEY);
                     INSERT INTO u VALUES ({LARGE});
                     CREATE TABLE c (id bigint REFERENCES t REFERENCES u)""")
    migrate(conn, "u")
    migrate(conn, "t", activate=False)
    assert (last(conn, "c"), older_than(conn, "c")) == (last(conn), "infinity")
    activate(conn)
    assert (last(conn, "c"), older_than(conn, "c")) == (LARGE, older_than(conn))


@pytest.mark.parametrize("method", ["one-call", "copy", "shadow"])
@pytest.mark.parametrize("setup, layout, expected", [
    ("INSERT INTO t VALUES (-5)", "default", INT_MAX),
    (f"INSERT INTO t VALUES ({LARGE})", "default", LARGE),
    (f"SELECT setval('t_id_seq', {LARGE})", "default", LARGE),
    (f"ALTER SEQUENCE t_id_seq RESTART {LARGE}", "default", LARGE - 1),
    ("INSERT INTO t DEFAULT VALUES", "js53", 1000 * 4096 - 1)])
def test_where_the_old_keys_end(owner, method, setup, layout, expected):
    owner.execute("CREATE TABLE t (id bigserial PRIMARY KEY);"
                  f"CREATE TABLE c (id int REFERENCES t); {setup}")
    if method == "shadow":
        run_phases(owner, "t", layout=layout)
    elif method == "copy":
        call(owner, "snowflake_migrate_online", ["t"], method=method, layout=layout)
    else:
        migrate(owner, "t", layout=layout)
    assert last(owner) == last(owner, "c") == expected


def test_they_end_below_a_young_layouts_first_id(conn):
    conn.execute("CREATE TABLE t (id serial PRIMARY KEY)")
    epoch = one(conn, "SELECT (extract(epoch FROM clock_timestamp()) * 1000)::bigint - 50")
    migrate(conn, "t", layout=f"epoch={epoch}")
    assert 0 < last(conn) < one(conn, GUARD)


def test_until_activation_the_sequence_goes_on_and_ids_keep_their_times(conn):
    conn.execute(f"CREATE TABLE t (id serial PRIMARY KEY); SELECT setval('t_id_seq', {INT_MAX})")
    migrate(conn, "t", activate=False)
    old = one(conn, "INSERT INTO t DEFAULT VALUES RETURNING id")
    conn.execute("INSERT INTO t VALUES (snowflake_nextval()), (%s)", [old + 7])
    imported = one(conn, "INSERT INTO t VALUES (snowflake_min_id('2012-01-01Z')) RETURNING id")
    assert old + 7 <= last(conn) < imported and older_than(conn) == "infinity"
    conn.execute("SELECT setval('t_id_seq', max(id)) FROM t")  # as scripts do after a load
    activate(conn)
    assert last(conn) == old + 7 and older_than(conn) != "infinity"


def test_keys_that_were_renumbered_or_always_generated_have_none(conn):
    conn.execute("""CREATE TABLE t (id serial PRIMARY KEY); CREATE TABLE c (x int);
                    CREATE TABLE u (id bigint PRIMARY KEY DEFAULT snowflake_nextval())""")
    migrate_all(conn, renumber=True)
    migrate(conn, "t", also=["c.x"])
    assert last(conn) is last(conn, "c", "x") is last(conn, "u") is None


def test_any_role_gets_the_answer_whatever_its_snapshot(server, owner):
    owner.execute(FAMILY)
    with server.connect(owner.info.dbname, user=new_role(server)) as early:
        early.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
        assert last(early, "c", "t_id") is None
        migrate(owner, "t", activate=False)
        early.execute("SELECT FROM pg_am")  # a new lock takes in the news
        assert older_than(early, "c", "t_id") == "infinity"
        early.execute("COMMIT")
        activate(owner)
        assert older_than(early, "c", "t_id") == older_than(owner) != "infinity"


def test_a_widening_that_is_rolled_back_leaves_no_answer(owner):
    owner.execute(FAMILY)
    with owner.transaction(force_rollback=True):
        migrate(owner, "t")
        assert last(owner) == INT_MAX
    assert last(owner) is None


def test_cached_plans_go_when_a_record_changes_but_not_with_its_progress(server, owner):
    owner.execute(FAMILY + """
        CREATE FUNCTION folded() RETURNS text IMMUTABLE LANGUAGE plpgsql AS $$
        BEGIN RETURN concat((_snowflake.old_keys('c', 't_id')).older_than, random()); END $$""")
    migrate(owner, "t", activate=False)
    with server.connect(owner.info.dbname) as other:
        last(other)  # loading the library drops plans too
        other.execute("PREPARE q AS SELECT folded()")
        planned = one(other, "EXECUTE q")
        owner.execute("UPDATE _snowflake.state SET rows_done = 1")
        assert planned.startswith("infinity") and one(other, "EXECUTE q") == planned
        activate(owner)
        assert one(other, "EXECUTE q").startswith(older_than(other))


def test_cached_plans_go_when_a_foreign_key_joins_a_chain_to_the_key(server, owner):
    owner.execute(FAMILY + """CREATE TABLE middle (m bigint UNIQUE);
        CREATE TABLE far (f bigint REFERENCES middle (m));
        CREATE FUNCTION folded() RETURNS bigint IMMUTABLE LANGUAGE plpgsql AS $$
        BEGIN RETURN (_snowflake.old_keys('far', 'f')).last_key; END $$""")
    migrate(owner, "t")
    with server.connect(owner.info.dbname) as other:
        last(other)
        other.execute("PREPARE q AS SELECT folded()")
        assert one(other, "EXECUTE q") is None
        owner.execute("ALTER TABLE middle ADD FOREIGN KEY (m) REFERENCES t")
        assert one(other, "EXECUTE q") == INT_MAX


def test_a_standby_learns_of_it(make_server):
    primary = make_server()
    primary.psql("CREATE EXTENSION snowflake;" + FAMILY)
    standby = make_server(copy_of=primary, standby=True)
    with standby.connect() as reader:
        assert last(reader, "c", "t_id") is None
        primary.psql("CALL snowflake_migrate('t', activate => false)")
        standby.catch_up(primary)
        assert older_than(reader, "c", "t_id") == "infinity"
        primary.psql("CALL snowflake_migrate_activate('t')")
        standby.catch_up(primary)
        assert last(reader, "c", "t_id") == INT_MAX


def test_a_restore_brings_the_answer_also_to_an_open_connection(server, owner):
    owner.execute(FAMILY)
    migrate(owner, "t", also=["log.what"])
    name = dump_and_restore(server, owner.info.dbname, options=["--schema-only"])
    with server.connect(name) as copy:
        assert last(copy) is None
        server.psql(server.run("pg_dump", "-a", "-d", owner.info.dbname).stdout, name)
        assert {(last(copy, *member), older_than(copy, *member)) for member in MEMBERS} == {
            (INT_MAX, older_than(owner))}


@pytest.mark.parametrize("damage", [
    '{"highest_old_key": "x", "old_default": 7}', '{"highest_old_key": 1e40, "columns": {}}',
    '{"options": {"change": "widen", "layout": "none"}}', '{"key_attnum": [], "key": null}'])
def test_a_damaged_record_harms_no_other(server, owner, damage):
    owner.execute("CREATE TABLE t (id serial PRIMARY KEY); CREATE TABLE u (id serial PRIMARY KEY)")
    migrate_all(owner)
    with superuser(server, owner) as admin:
        admin.execute("UPDATE _snowflake.state_store SET record = record || %s::jsonb, "
                      "first_id = -1, started_at = '-infinity' WHERE tbl = 'u'::regclass", [damage])
    assert last(owner) == INT_MAX


@pytest.mark.parametrize("grant", ["ON t", "(id) ON t", "ON heir", "ON c", "ON log", "ON v"])
def test_a_reader_of_the_key_gets_its_first_id_and_no_more(server, owner, grant):
    owner.execute(FAMILY + "CREATE VIEW v AS SELECT id FROM t")
    migrate(owner, "t", also=["log.what"])
    role = new_role(server)
    with server.connect(owner.info.dbname, user=role) as reader:
        owner.execute(f"GRANT SELECT (n) ON t TO {role}")
        assert reader.execute(GUARD).fetchall() == []
        owner.execute(f"GRANT SELECT {grant} TO {role}")
        assert one(reader, "SELECT jsonb_strip_nulls(to_jsonb(m)) FROM snowflake_migrations m") == {
            "tbl": "t", "key": "id", "first_id": one(owner, GUARD)}


@pytest.mark.parametrize("key, keeps_time", [("bigint", True), ("bigserial", False)])
def test_ids_of_a_named_layout_keep_their_times(conn, key, keeps_time):
    conn.execute(f"""CREATE TABLE t (id {key} PRIMARY KEY);
                     INSERT INTO t VALUES (5), (snowflake_min_id('2024-01-01Z', 'pgedge'))""")
    migrate(conn, "t", layout="pgedge")
    assert one(conn, "SELECT count(snowflake_timestamp(id, 'pgedge')) FROM t") == int(keeps_time)
