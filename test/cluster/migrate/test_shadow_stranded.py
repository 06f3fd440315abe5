"""What is built on a shadow and would fail after finish stops it, until that is mended."""

import pytest

from harness import one
from migration_helpers import fails, new_role
from shadow_helpers import (assert_migrated, both_keys, make_family, problems, run_phase,
                            run_phases)

AUDIT = """
    CREATE TABLE audit (id bigint);
    CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS
        'BEGIN INSERT INTO audit VALUES (NEW.id_new); RETURN NEW; END';
    CREATE TRIGGER audit AFTER INSERT ON t FOR EACH ROW EXECUTE FUNCTION f()"""


@pytest.fixture
def ready(owner):
    make_family(owner, rows=5)
    run_phases(owner, "t", last="verify")
    return owner


@pytest.mark.parametrize("routine", [
    AUDIT,
    "CREATE FUNCTION f(int) RETURNS bigint LANGUAGE sql AS 'SELECT ID_NEW FROM t WHERE n = $1'",
    "CREATE FUNCTION f(r c) RETURNS bigint LANGUAGE sql AS 'SELECT r.\"t_id_new\"'",
    "CREATE FUNCTION f(id_new int) RETURNS int LANGUAGE sql AS 'SELECT t.id_new::int FROM t'"])
def test_a_routine_whose_text_names_a_shadow(ready, routine):
    ready.execute(routine)
    assert "which finish drops" in problems(ready, "t")
    with fails("55000", "function public.f"):
        run_phase(ready, "finish", "t")
    run_phase(ready, "finish", "t", accept=["shadow_in_use"])
    ready.execute("DROP FUNCTION f CASCADE")
    assert_migrated(ready, children=5)


def test_a_variable_or_a_view_s_column_of_the_same_name_is_no_shadow(ready):
    ready.execute("""
        CREATE VIEW v AS SELECT id_new, n FROM t;
        CREATE FUNCTION by_view(int) RETURNS bigint LANGUAGE sql AS
            'SELECT v.id_new FROM v WHERE n = $1';
        CREATE FUNCTION add(OUT id_new bigint) LANGUAGE plpgsql AS
            'BEGIN INSERT INTO t (n) VALUES (6) RETURNING id INTO id_new; END';
        CREATE FUNCTION add_more() RETURNS bigint LANGUAGE plpgsql AS $$ DECLARE id_new bigint;
            BEGIN INSERT INTO t (n) VALUES (7) RETURNING id INTO id_new; RETURN id_new; END $$""")
    run_phase(ready, "finish", "t")
    assert one(ready, "SELECT add()") == one(ready, "SELECT by_view(6)")
    assert one(ready, "SELECT add_more()") == one(ready, "SELECT by_view(7)")


@pytest.mark.parametrize("remedy, may_read", [("GRANT SELECT (id) ON t TO {}", True),
                                              ("REVOKE SELECT (id_new) ON t FROM {}", False)])
def test_a_grant_that_only_a_shadow_has(server, ready, remedy, may_read):
    reader = new_role(server)
    ready.execute(f"GRANT SELECT (id_new, n) ON t TO {reader}")
    with fails("55000", "public.t.id_new"):
        run_phase(ready, "finish", "t")
    ready.execute(remedy.format(reader))
    run_phase(ready, "finish", "t")
    assert one(ready, "SELECT has_column_privilege(%s, 't', 'id', 'SELECT')", [reader]) == may_read


def test_a_narrow_column_that_refers_to_a_shadow(ready):
    ready.execute("CREATE TABLE r (t_id int REFERENCES t (id_new)); INSERT INTO r VALUES (1)")
    with fails("55000", "public.r.t_id"):
        run_phase(ready, "finish", "t")
    ready.execute(one(ready, "SELECT sql FROM snowflake_migration_plan_all(method => 'auto') "
                             "WHERE code = 'shadow_in_use'"))
    run_phase(ready, "finish", "t")
    ready.execute("WITH new AS (INSERT INTO t DEFAULT VALUES RETURNING id) INSERT INTO r TABLE new")
    with fails("23503"):
        ready.execute("INSERT INTO r VALUES (99)")


@both_keys
@pytest.mark.parametrize("then, columns", [("finish", ["(t_id)", "(t_id)"]), ("abort", ["(t_id)"])])
def test_a_partitioned_index_that_has_adopted_a_twin_is_not_stranded(owner, key, then, columns):
    make_family(owner, key, rows=5)
    owner.execute(f"CREATE TABLE l (t_id {key} REFERENCES t, n int) PARTITION BY LIST (n);"
                  "CREATE INDEX ON l (t_id); CREATE TABLE l1 PARTITION OF l DEFAULT;"
                  "INSERT INTO l TABLE t")
    run_phases(owner, "t", last="verify")
    owner.execute("CREATE INDEX mine ON l (t_id_new)")
    run_phase(owner, then, "t")
    assert one(owner, "SELECT array_agg(substring(indexdef FROM '[(].*')) FROM pg_indexes "
                      "WHERE tablename = 'l1'") == columns
    assert one(owner, "SELECT bool_and(indisvalid) FROM pg_index")
    owner.execute("SET enable_seqscan = off")
    assert one(owner, "SELECT count(*) FROM l JOIN t ON (t.id, t.n) = (l.t_id, l.n)") == 5
