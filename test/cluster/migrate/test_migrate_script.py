"""A script made on a schema-only copy migrates a database that has the portable edition."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from doc_page import blocks
from migration_helpers import (
    dependants_script,
    fails,
    load_shop,
    migrate,
    new_role,
    schema_dump,
    superuser,
)

from harness import one, portable, refusal, wait_until
from harness.portable import OWNER

RECIPE = blocks("portable.md", "sh", "Migrating serial keys")[0]
# What a restore prints differently, and what could break the script's quoting.
AWKWARD = """
ALTER TABLE customer ADD kind varchar(9) CHECK (kind IN ('a', 'b')),
    ADD CHECK (id BETWEEN 0 AND 1e19 AND name <> '$sql$ $migration$ \\ :x %s');
CREATE VIEW "two\nlines $check$" AS
    SELECT id, 'a'::text AS kind FROM customer UNION SELECT id, 'b'::text FROM customer;
ALTER TABLE customer ADD ticket bigint DEFAULT snowflake_nextval('js53');
CREATE FUNCTION sign_up() RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    new_id customer.id%TYPE;
BEGIN
    INSERT INTO customer (region_id, name) VALUES (1, 'new') RETURNING id INTO new_id;
    RETURN new_id;
END $$"""
SCRIPT = "SELECT snowflake_migration_script(ARRAY[%s]::regclass[])"


def run_recipe(server, recipe, target, copy, folder):
    env = server.client_env(TARGET=target.info.dsn, COPY=copy.info.dsn)
    done = subprocess.run(["sh", "-c", recipe], cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture
def pair(server):
    """The owner's connections to a portable database, and to one with the extension."""
    with server.connect(portable.database(server), OWNER) as target, \
            server.connect(server.create_database(owner=OWNER), OWNER) as copy:
        yield target, copy


def copy_schema(server, pair, folder):
    with superuser(server, pair[1]) as copy:  # who can restore other roles' grants
        run_recipe(server, RECIPE.partition("\n\n")[0], pair[0], copy, folder)


def test_the_manuals_recipe(server, pair, tmp_path):
    target, copy = pair
    load_shop(target)
    target.execute(AWKWARD)
    with server.connect(target.info.dbname, OWNER) as application:
        assert one(application, "SELECT sign_up()") == 1001
        done = run_recipe(server, RECIPE, target, copy, tmp_path)
        assert "audit" in done.stderr and "will generate IDs" in done.stderr
        assert one(application, "SELECT snowflake_worker(sign_up(), 'default')") == 1
    assert one(target, "SELECT count(*) FROM customer") == 1002
    assert one(target, "SELECT pg_typeof(customer_id)::text FROM profile_photo") == "bigint"
    assert one(copy, "SELECT count(*) FROM snowflake_migrations") == 0


def test_it_leaves_the_schema_that_the_extension_would(server, pair, tmp_path):
    target, copy = pair
    target.execute(dependants_script(server, OWNER))
    copy_schema(server, pair, tmp_path)
    target.execute(one(copy, SCRIPT, ["item"]))
    migrate(copy, "item")
    with server.connect(server.create_database(owner=OWNER), OWNER) as migrated:
        copy_schema(server, (target, migrated), tmp_path)
        assert schema_dump(server, migrated.info.dbname) == schema_dump(server, copy.info.dbname)
    assert one(target, "SELECT count(*) FROM stored_twice") == 20
    assert refusal(target, "TABLE never_filled").sqlstate == "55000"


def test_a_target_that_differs_is_refused(server, pair, tmp_path):
    target, copy = pair
    target.execute("""CREATE TABLE item (id bigserial PRIMARY KEY, name text);
                      CREATE TABLE part (item_id int REFERENCES item);
                      CREATE VIEW parts AS SELECT * FROM part WHERE item_id > 0;
                      CREATE TABLE product (id uuid PRIMARY KEY DEFAULT gen_random_uuid());
                      ALTER TABLE item ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY""")
    copy_schema(server, pair, tmp_path)
    with fails("55000", "only widen"):
        copy.execute(SCRIPT, ["product"])
    script = one(copy, SCRIPT, ["item"])
    for change, named in [
            ("CREATE TABLE late (item_id int REFERENCES item)", "late_item_id_fkey"),
            ("CREATE OR REPLACE VIEW parts AS SELECT * FROM part WHERE item_id > 1", "parts"),
            ("GRANT SELECT ON parts TO PUBLIC", "parts"), ("DROP TABLE part CASCADE", "part"),
            ("ALTER TABLE item ALTER id SET DEFAULT 1", "item.id"),
            ("""CREATE POLICY hidden ON item FOR INSERT WITH CHECK (true);
                INSERT INTO item VALUES (9e18); DROP POLICY hidden ON item""", "not below")]:
        with target.transaction(force_rollback=True):
            target.execute(change)
            with fails("55000", named):
                target.execute(script)

    with server.connect(target.info.dbname, OWNER) as other, ThreadPoolExecutor() as pool:
        with other.transaction():
            other.execute("CREATE TABLE late (item_id int REFERENCES item)")
            running = pool.submit(refusal, target, script.replace("'2s'", "'60s'"))
            wait_until(lambda: running.done()
                       or one(other, f"SELECT pg_blocking_pids({target.info.backend_pid})"))
        assert "late_item_id_fkey" in running.result().message_detail
    target.execute(f"DROP TABLE late; {script}")
    assert refusal(target, script).sqlstate == "55000"


@pytest.mark.parametrize("definition", [
    "CREATE POLICY known ON item TO {0}, {1} USING (id > 0);"
    "CREATE POLICY reversed ON item TO {1}, {0} USING (id > 0)",
    "CREATE POLICY repeated ON item TO {0}, {0} USING (id > 0)",
    "CREATE VIEW items WITH (check_option = local, security_barrier) AS TABLE item",
    "ALTER TABLE item ADD a int, ADD b int; CREATE TABLE heir (b int, a int, id int NOT NULL);"
    "ALTER TABLE heir INHERIT item; CREATE STATISTICS both_of ON id, a, b FROM heir",
    "ALTER TABLE item ADD a int; CREATE TABLE heir (a int, id int NOT NULL);"
    "ALTER TABLE heir INHERIT item; CREATE PUBLICATION changes FOR TABLE item",
    "ALTER TABLE item ADD s varchar(9); CREATE STATISTICS kinds ON id, (s IN ('a', 'b')) FROM item",
    "CREATE PUBLICATION changes FOR TABLE item WHERE (id BETWEEN 1 AND 5 AND id <> 3)",
    "CREATE DOMAIN kind AS varchar(9) DEFAULT 'a' CHECK (VALUE IN ('a', 'b'))"
    "CHECK (VALUE BETWEEN 'a' AND 'c' AND VALUE <> 'c'); ALTER TABLE item ADD k kind",
], ids=["roles", "role twice", "options", "statistics", "publication", "expression", "filter",
        "domain"])
def test_what_a_restore_words_otherwise_is_no_difference(server, pair, tmp_path, definition):
    target, copy = pair
    if "WHERE" in definition and target.info.server_version < 150000:
        pytest.skip("row filters came with PostgreSQL 15")
    target.execute("CREATE TABLE item (id serial PRIMARY KEY)")
    target.execute(definition.format(new_role(server), new_role(server)))
    copy_schema(server, pair, tmp_path)
    target.execute(one(copy, SCRIPT, ["item"]))
    assert one(target, "INSERT INTO item DEFAULT VALUES RETURNING id") > 2**31


def test_a_small_change_is_a_difference(server, pair, tmp_path):
    target, copy = pair
    target.execute(f"""CREATE TABLE item (id serial PRIMARY KEY, a int, b int);
                       CREATE POLICY known ON item TO {OWNER} USING (id > 0);
                       CREATE VIEW items WITH (security_barrier) AS TABLE item;
                       CREATE PUBLICATION changes FOR TABLE item;
                       CREATE STATISTICS both_of ON id, a FROM item;
                       CREATE DOMAIN number AS int; CREATE DOMAIN item_id AS number;
                       CREATE TABLE part (id item_id REFERENCES item)""")
    copy_schema(server, pair, tmp_path)
    script = one(copy, SCRIPT, ["item"])
    restate = "DROP STATISTICS both_of; CREATE STATISTICS both_of {} FROM item".format
    changes = [(f"ALTER POLICY known ON item TO {OWNER}, {new_role(server)}", "known"),
               ("ALTER VIEW items SET (check_option = local)", "items"),
               (restate("ON id, b"), "both_of"), (restate("ON id, a, (b + 1)"), "both_of"),
               (restate("(mcv) ON id, a"), "both_of"),
               ("ALTER DOMAIN item_id SET NOT NULL", "part differs"),
               ("ALTER DOMAIN item_id SET DEFAULT 1", "part differs"),
               ("ALTER DOMAIN number ADD CHECK (VALUE > 0)", "part differs")]
    if target.info.server_version >= 150000:
        changes.append(("ALTER PUBLICATION changes SET TABLE item WHERE (id > 1)", "changes"))
    if target.info.server_version >= 180000:
        changes.append(("ALTER TABLE item ALTER CONSTRAINT item_id_not_null NO INHERIT", "_null"))
    for change, named in changes:
        with target.transaction(force_rollback=True):
            target.execute(change)
            with fails("55000", named):
                target.execute(script)


@pytest.mark.parametrize("definition", [
    """CREATE TABLE part (id int NOT NULL REFERENCES item, kind int) PARTITION BY LIST (kind);
       CREATE TABLE heir PARTITION OF part (id NOT NULL) DEFAULT""",
    """CREATE TABLE "it's %s" (id int REFERENCES item, kind int) PARTITION BY LIST (kind);
       CREATE TABLE middle PARTITION OF "it's %s" DEFAULT PARTITION BY LIST (kind);
       CREATE TABLE heir PARTITION OF middle DEFAULT;
       ALTER TABLE heir ALTER id SET NOT NULL;
       ALTER TABLE middle ALTER id SET NOT NULL;
       ALTER TABLE "it's %s" ALTER id SET NOT NULL""",
    "CREATE TABLE heir (id int NOT NULL) INHERITS (item)",
], ids=["partition", "set from below", "child"])
def test_a_childs_own_not_null_is_kept(server, pair, tmp_path, definition):
    target, copy = pair
    target.execute(f"""CREATE TABLE item (id serial PRIMARY KEY); {definition};
                       INSERT INTO item DEFAULT VALUES; INSERT INTO heir (id) VALUES (1)""")
    not_nulls = """SELECT conrelid::regclass::text, conname, conislocal, coninhcount, connoinherit
                   FROM pg_constraint WHERE contype = 'n' AND connamespace = 'public'::regnamespace
                   ORDER BY 1, 2"""
    before = target.execute(not_nulls).fetchall()
    copy_schema(server, pair, tmp_path)
    target.execute(one(copy, SCRIPT, ["item"]))
    assert one(target, "SELECT pg_typeof(id)::text FROM heir") == "bigint"
    assert target.execute(not_nulls).fetchall() == before
    assert refusal(target, "INSERT INTO heir (id) VALUES (NULL)").sqlstate == "23502"
    assert one(target, "SELECT count(*) FROM pg_proc WHERE pronamespace = pg_my_temp_schema()") == 0


def test_the_remedy_for_a_partitions_own_not_null_on_an_identity(server, pair, tmp_path):
    target, copy = pair
    target.execute("""CREATE TABLE item (id int GENERATED BY DEFAULT AS IDENTITY, kind int,
                                         PRIMARY KEY (id, kind)) PARTITION BY LIST (kind);
                      CREATE TABLE heir PARTITION OF item (id NOT NULL) DEFAULT""")
    copy_schema(server, pair, tmp_path)
    script = one(copy, SCRIPT, ["item"])
    if target.info.server_version >= 180000:
        error = refusal(target, script)
        assert error.sqlstate == "55000" and "Detach" in error.message_hint
        target.execute("""ALTER TABLE item DETACH PARTITION heir;
                          ALTER TABLE item ATTACH PARTITION heir DEFAULT""")
    target.execute(script)
    assert one(target, "INSERT INTO item (kind) VALUES (1) RETURNING id") > 2**31
