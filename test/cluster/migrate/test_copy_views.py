"""Materialized views across an online renumbering: never unpopulated, and never with old keys."""

import pytest

from copy_helpers import Held, assert_clean, interrupt, migrate_online
from harness import one
from migration_helpers import checksum, column_type, fails, plan_all
from shadow_helpers import another, assert_migrated, both_keys, make_family, run_phase, run_phases

both_methods = pytest.mark.parametrize("method", ["copy", "shadow"])
# A refresh of a view with this condition fails once the table `broken` has a row.
WORKS = "1 / (SELECT 1 - count(*) FROM broken) = 1"
SETUP = """
    CREATE TABLE broken ();
    CREATE VIEW pairs AS SELECT t.id AS parent, c.t_id, t.n, t.id::text || '!' AS label
                         FROM t JOIN c ON t.id = c.t_id;
    CREATE FUNCTION key_of(wanted int) RETURNS text LANGUAGE sql STABLE
        AS 'SELECT id::text FROM public.t WHERE n = wanted'"""
COPIED = {
    "plain": "SELECT id, n FROM t",
    "through_view": "SELECT parent, t_id, n FROM pairs",
    "through_stored": "SELECT n, id FROM plain",
    "grouped": "SELECT t_id, count(t.id), sum(c.n) FROM c JOIN t ON id = t_id GROUP BY ROLLUP (1)",
    "merged": "SELECT id FROM t FULL JOIN c AS c(id, m) USING (id)",
    "united": "SELECT id, n FROM t UNION SELECT t_id, -n FROM c",
    "chosen": "SELECT CASE WHEN t_id IS NOT NULL AND n > 3 THEN t_id"
              " ELSE first_value(t_id) OVER (ORDER BY n) END AS id, t_id IS NULL AS b,"
              " rank() OVER (PARTITION BY t_id ORDER BY n) FROM c",
    "nested": "SELECT (SELECT id FROM t WHERE t.n = c.n + 1), x.k"
              " FROM c, LATERAL (SELECT c.t_id AS k OFFSET 0) x",
    "as_text": "SELECT id::text FROM t UNION ALL SELECT NULL",
    "gathered": "SELECT n % 2 AS odd, array_agg(id ORDER BY n) FROM t GROUP BY 1",
    "spread": "SELECT u.* FROM gathered, unnest(array_agg) WITH ORDINALITY u(id, place)",
    "chained": "WITH RECURSIVE r AS (SELECT id, ARRAY[id] AS path, n FROM t WHERE n = 1 UNION ALL"
               " SELECT t.id, path || t.id, t.n FROM r JOIN t ON t.n = r.n + 1) TABLE r",
    "counted": "SELECT count(DISTINCT id) FROM t"}
COMPUTED = {
    "label": "SELECT label FROM pairs",
    "document": "SELECT jsonb_build_object('id', id) FROM t",
    "whole_row": "SELECT to_jsonb(x) FROM (SELECT id FROM t) x",
    "listed": "SELECT array_agg(id ORDER BY n)::text FROM t",
    "mixed": "SELECT 'none' AS id UNION SELECT id::text FROM t",
    "fetched": "SELECT id, key_of(n) FROM t",
    "queried": "SELECT n, query_to_xml('SELECT min(id::text) FROM public.t', false, true, '')"
               "::text FROM t WHERE n = 1 AND id IS NOT NULL",
    "in_values": "SELECT v.* FROM t, LATERAL (VALUES (id::text), ('none')) v",
    "late_in_recursion": "WITH RECURSIVE r(a, b, n) AS (SELECT 'none', id::text, 1 FROM t UNION ALL"
                         " SELECT b, b, n + 1 FROM r WHERE n < 2) SELECT a FROM r",
    "from_stale": "SELECT md5(id::text) FROM plain"}


def create_views(conn, views, condition="true"):
    for name, query in views.items():
        conn.execute(f"CREATE MATERIALIZED VIEW {name} AS"
                     f" SELECT * FROM ({query}) q WHERE {condition}")


def renumber(conn, method):
    if method == "copy":
        return migrate_online(conn, "t", renumber=True, accept=["unsafe_use"])
    run_phases(conn, "t", last="verify", renumber=True, accept=["unsafe_use"])
    return run_phase(conn, "finish", "t")


@both_keys
@both_methods
def test_a_view_whose_refresh_fails_has_its_rows_with_new_ids(server, owner, key, method):
    make_family(owner, key, rows=20)
    owner.execute(SETUP)
    create_views(owner, COPIED, WORKS)
    owner.execute("CREATE UNIQUE INDEX ON plain (id); INSERT INTO broken DEFAULT VALUES")
    notices = renumber(owner, method)
    for name, query in COPIED.items():
        assert f"could not refresh materialized view public.{name}" in notices
        assert checksum(owner, f"TABLE {name}") == checksum(owner, query), name
    assert "division by zero" in notices and "within the swap" not in notices
    assert_migrated(owner, children=20)
    assert_clean(server, owner)


@both_methods
def test_all_views_end_up_fresh_and_the_plan_names_those_that_hold_the_locks(owner, method):
    make_family(owner, "uuid", rows=20)
    owner.execute(SETUP)
    create_views(owner, COPIED | COMPUTED)
    owner.execute("DELETE FROM c WHERE n = 20; DELETE FROM t WHERE n = 20")
    rows = plan_all(owner, ["t"], method=method, accept=["unsafe_use"])
    for severity in "warning", "step":
        assert {row.object.rpartition(".")[2] for row in rows
                if row.severity == severity and "within the swap" in row.detail} == set(COMPUTED)
    assert "could not refresh" not in renumber(owner, method)
    for name, query in (COPIED | COMPUTED).items():
        assert checksum(owner, f"TABLE {name}") == checksum(owner, query), name


@both_methods
def test_a_computed_view_whose_refresh_fails_stops_the_swap(server, owner, method):
    make_family(owner, "uuid", rows=20)
    owner.execute(SETUP)
    create_views(owner, {"m": COMPUTED["label"]}, WORKS)
    before = checksum(owner, "TABLE m")
    owner.execute("INSERT INTO broken DEFAULT VALUES")
    with fails("55000", "materialized view public.m", "division by zero"):
        renumber(owner, method)
    assert (column_type(owner, "t", "id"), checksum(owner, "TABLE m")) == ("uuid", before)
    owner.execute("DELETE FROM broken")
    migrate_online(owner, "t")
    assert checksum(owner, "TABLE m") == checksum(owner, COMPUTED["label"])
    assert_clean(server, owner)


@both_keys
def test_stopped_after_the_swap_a_stale_view_is_readable_and_resuming_refreshes_it(
        server, owner, key):
    make_family(owner, key)
    owner.execute("""
        CREATE MATERIALIZED VIEW m AS SELECT id, ARRAY[id, id] AS ids, n FROM t;
        CREATE UNIQUE INDEX ON m (id); CREATE INDEX ON m (n);
        DELETE FROM c WHERE n > 490; DELETE FROM t WHERE n > 490""")
    interrupt(server, owner, "copy_tidy", arguments="'{t}', renumber => true")
    assert owner.execute("""
        SELECT count(*) FILTER (WHERE ids = ARRAY[m.id, m.id]),
               count(*) FILTER (WHERE snowflake_timestamp(m.id) > now() + '10 years'),
               count(*) FILTER (WHERE m.n = t.n)
        FROM m LEFT JOIN t USING (id)""").fetchone() == (500, 10, 490)
    owner.execute(one(owner, "SELECT next_command FROM snowflake_migrations"))
    assert checksum(owner, "SELECT id, n FROM m") == checksum(owner, "SELECT id, n FROM t")
    assert_clean(server, owner)


def test_a_view_that_is_refreshed_with_new_keys_just_before_it_is_copied(server, owner):
    make_family(owner, "uuid")
    owner.execute(SETUP)
    create_views(owner, {"m": "TABLE t"}, WORKS)
    with Held(server, owner, "fill", when="(plan.sources[run.place]).is_view"):
        owner.execute("INSERT INTO t (n) VALUES (0); REFRESH MATERIALIZED VIEW m;"
                      "INSERT INTO broken DEFAULT VALUES")
    assert one(owner, "SELECT count(*) FROM m JOIN t USING (id, n)") == 501


@pytest.mark.parametrize("index", ["INDEX", "UNIQUE INDEX"])
def test_a_reader_costs_only_a_warning_and_not_even_that_with_a_unique_index(server, owner, index):
    make_family(owner, "uuid")
    owner.execute(f"CREATE MATERIALIZED VIEW m AS TABLE t; CREATE {index} ON m (id);"
                  "INSERT INTO t (n) VALUES (0)")
    with another(server, owner) as reader:
        with Held(server, owner, "tidy", retries=3) as migration:
            reader.execute("BEGIN; TABLE m")
    is_refreshed = "could not refresh materialized view public.m" not in migration.notices
    assert is_refreshed == (index == "UNIQUE INDEX")
    assert one(owner, "SELECT count(*) FROM m JOIN t USING (id, n)") == 500 + is_refreshed
    assert one(owner, "SELECT count(*) FROM pg_stats WHERE tablename = 'm'") == 2
    assert_migrated(owner)


def test_a_view_that_is_renamed_after_the_swap_is_refreshed_all_the_same(server, owner):
    make_family(owner, "uuid")
    owner.execute("CREATE MATERIALIZED VIEW m AS SELECT id FROM t; INSERT INTO t DEFAULT VALUES")
    with Held(server, owner, "tidy"):
        owner.execute("ALTER MATERIALIZED VIEW m RENAME TO renamed")
    assert one(owner, "SELECT count(*) FROM (SELECT id FROM t EXCEPT TABLE renamed) missing") == 0
