"""A partition gives no role more than its parent does, in both editions."""

import pytest

from harness import Server, one, portable, refusal, wait_until

CREATE = """SELECT count(*) FROM snowflake_create_partitions(
                '"Mail"', '1 day', '2025-01-01Z', '2025-01-03Z', move_rows => true)"""
FIRST, SECOND = '"Mail_p2025_01_01"', '"Mail_p2025_01_02"'
ROWS = """INSERT INTO "Mail" VALUES (snowflake_min_id('2025-01-01 12:00Z'), 'anon'),
                                    (snowflake_min_id('2025-01-01 12:00Z'), 'other')"""
SECURE = """ALTER TABLE "Mail" ENABLE ROW LEVEL SECURITY;
            CREATE POLICY own ON "Mail" USING (author = current_user)"""
# As the releases made them.
EARLIER = ";".join(
    f"""CREATE TABLE "Mail_p2025_01_0{day}" PARTITION OF "Mail" FOR VALUES
        FROM (snowflake_min_id('2025-01-0{day}Z')) TO (snowflake_min_id('2025-01-0{day + 1}Z'))"""
    for day in (1, 2))
OWNER = portable.OWNER


@pytest.fixture(scope="module")
def hosted():
    with Server({"wal_level": "logical"}) as server:
        server.psql(f"""CREATE ROLE {OWNER} LOGIN; CREATE ROLE anon LOGIN;
                        CREATE ROLE auditor LOGIN; CREATE ROLE backup LOGIN REPLICATION BYPASSRLS;
                        CREATE ROLE visitor; CREATE ROLE readers ROLE auditor;
                        CREATE ROLE reads_all LOGIN IN ROLE pg_read_all_data""")
        yield server


@pytest.fixture(params=["extension", "portable"])
def conn(hosted, request):
    """The owner's connection, under default privileges that give the API's roles everything."""
    name = portable.database(hosted) if request.param == "portable" else (
        hosted.create_database(owner=OWNER))
    with hosted.connect(name, OWNER) as owner:
        owner.execute("""
            ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT ALL ON TABLES TO anon, backup;
            CREATE TABLE "Mail" ("Id" bigint DEFAULT snowflake_nextval(), author text)
                PARTITION BY RANGE ("Id")""")
        owner.notices = []
        owner.add_notice_handler(lambda n: owner.notices.append(
            f"{n.message_primary} {n.message_detail}"))
        yield owner


def authors(hosted, conn, role, table=FIRST):
    with hosted.connect(conn.info.dbname, role) as other:
        return one(other, f"SELECT array(SELECT author FROM {table} ORDER BY 1)")


def may(conn, role, privilege, table=FIRST):
    return one(conn, "SELECT has_table_privilege(%s, %s, %s)", [role, table, privilege])


def test_a_partition_shows_the_rows_that_its_parent_shows(hosted, conn):
    conn.execute(f"{SECURE}; {CREATE}; {ROWS}")
    assert conn.notices == []
    assert authors(hosted, conn, "anon") == authors(hosted, conn, "anon", '"Mail"') == ["anon"]
    assert authors(hosted, conn, "reads_all") == []
    conn.execute(f"GRANT ALL ON {FIRST} TO anon")
    with hosted.connect(conn.info.dbname, "anon") as anon:
        assert anon.execute(f"DELETE FROM {FIRST}").rowcount == 0
        assert refusal(anon, ROWS.replace('"Mail"', FIRST)).sqlstate == "42501"
    conn.execute("""ALTER POLICY own ON "Mail" USING (author = 'other')""")
    assert authors(hosted, conn, "anon") == ["other"]
    conn.execute('DROP TABLE "Mail"')


def test_closing_the_parent_later_leaves_no_way_round_it(conn):
    conn.execute(f"""ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO visitor;
                     GRANT SELECT ON "Mail" TO visitor; {CREATE}; {SECURE}""")
    for role in ("anon", "visitor"):
        assert not may(conn, role, "SELECT, INSERT, UPDATE, DELETE, TRUNCATE, TRIGGER, REFERENCES")


def test_roles_that_make_backups_can_read_new_partitions(hosted, conn):
    conn.execute(f"""ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO readers;
                     GRANT SELECT ON "Mail" TO readers; {CREATE}; {ROWS}""")
    for role in ("auditor", "backup"):
        dump = hosted.run("pg_dump", "-t", '"Mail"*', "-U", role, conn.info.dbname)
        assert "\tother\n" in dump.stdout


def test_a_partition_keeps_only_the_default_privileges_that_the_parent_gives(conn):
    conn.execute(f"""
        ALTER DEFAULT PRIVILEGES GRANT TRUNCATE ON TABLES TO PUBLIC;
        ALTER DEFAULT PRIVILEGES GRANT INSERT ON TABLES TO anon WITH GRANT OPTION;
        REVOKE ALL ON "Mail" FROM anon; GRANT INSERT, SELECT (author) ON "Mail" TO anon;
        {EARLIER}; {CREATE}""")
    assert may(conn, "anon", "INSERT") and may(conn, "backup", "SELECT")
    assert not may(conn, "anon", "SELECT, UPDATE, DELETE, TRUNCATE, INSERT WITH GRANT OPTION")


def test_the_tables_above_the_parent_count_too(hosted, conn):
    conn.execute(f"""
        CREATE TABLE top (LIKE "Mail") PARTITION BY LIST (author);
        ALTER TABLE top ATTACH PARTITION "Mail" DEFAULT; REVOKE TRUNCATE ON top FROM anon;
        {SECURE.replace('"Mail"', "top")}; {CREATE}; {ROWS}""")
    assert authors(hosted, conn, "anon") == ["anon"] and not may(conn, "anon", "TRUNCATE")


def test_row_security_that_a_higher_table_gets_later_counts_at_once(hosted, conn):
    conn.execute(f"""
        CREATE TABLE top (LIKE "Mail") PARTITION BY LIST (author);
        ALTER TABLE top ATTACH PARTITION "Mail" DEFAULT; {SECURE}; {CREATE}; {ROWS};
        ALTER TABLE top ENABLE ROW LEVEL SECURITY""")
    assert authors(hosted, conn, "anon") == []


def test_forced_security_does_not_hide_rows_from_a_detach(hosted, conn):
    conn.execute(f"""
        ALTER TABLE "Mail" ADD UNIQUE ("Id", author); {CREATE}; {ROWS};
        CREATE TABLE reply AS SELECT * FROM "Mail";
        ALTER TABLE reply ADD FOREIGN KEY ("Id", author) REFERENCES "Mail" ("Id", author);
        {SECURE}; ALTER TABLE "Mail" FORCE ROW LEVEL SECURITY; {CREATE}""")
    detach = f'ALTER TABLE "Mail" DETACH PARTITION {FIRST}'
    for statement in ("""SELECT snowflake_drop_partitions('"Mail"', now())""", detach,
                      f"{detach} CONCURRENTLY"):
        assert refusal(conn, statement).sqlstate == "23503"
    conn.execute(f"DELETE FROM reply; {detach}")
    assert authors(hosted, conn, OWNER) == ["anon", "other"]
    assert authors(hosted, conn, "reads_all") == []


def test_moved_rows_are_hidden_and_forced_security_binds_the_owner(hosted, conn):
    conn.execute(f"""CREATE TABLE rest PARTITION OF "Mail" DEFAULT; {ROWS}; {SECURE};
                     ALTER TABLE "Mail" FORCE ROW LEVEL SECURITY""")
    conn.execute(CREATE)
    assert authors(hosted, conn, "anon") == ["anon"] and authors(hosted, conn, OWNER) == []
    conn.execute("""SELECT snowflake_drop_partitions('"Mail"', now(), detach_only => true);
                    DROP TABLE "Mail" """)
    assert authors(hosted, conn, "anon") == [] and authors(hosted, conn, OWNER) == ["anon", "other"]


def test_hidden_rows_that_are_referred_to_can_move(conn):
    conn.execute(f"""
        ALTER TABLE "Mail" ADD PRIMARY KEY ("Id"); CREATE TABLE rest PARTITION OF "Mail" DEFAULT;
        INSERT INTO "Mail" VALUES (snowflake_min_id('2025-01-01 12:00Z'), 'other');
        CREATE TABLE reply (mail bigint REFERENCES "Mail");
        INSERT INTO reply SELECT "Id" FROM "Mail";
        {SECURE}; ALTER TABLE "Mail" FORCE ROW LEVEL SECURITY; {CREATE}""")
    assert one(conn, 'SELECT count(*) FROM "Mail"') == one(conn, "SELECT count(*) FROM rest") == 0
    assert refusal(conn, "INSERT INTO reply VALUES (1)").sqlstate == "23503"


def test_forced_security_does_not_hide_keys_of_a_sequence_from_retention(conn):
    conn.execute(f"""
        SELECT snowflake_create_partitions('"Mail"', '1 year', '2010-01-01Z', '2011-01-01Z');
        INSERT INTO "Mail" VALUES (7, 'other'); {SECURE};
        ALTER TABLE "Mail" FORCE ROW LEVEL SECURITY; {CREATE}""")
    assert one(conn, """SELECT count(*) FROM snowflake_drop_partitions('"Mail"', now())""") == 2
    assert one(conn, 'SELECT count(*) FROM "Mail_p2010"') == 0


def test_backups_hold_every_row_and_restore(hosted, conn):
    conn.execute(f"""{SECURE}; CREATE POLICY everything ON "Mail" TO reads_all USING (true);
                     {CREATE}; {ROWS}""")
    for options in (["-U", "backup"], ["-U", "reads_all", "--enable-row-security"]):
        assert "\tother\n" in hosted.run("pg_dump", "-t", '"Mail"*', *options,
                                         conn.info.dbname).stdout
    copy = hosted.create_database(extension=False, owner=OWNER)
    hosted.psql(hosted.run("pg_dump", conn.info.dbname).stdout, copy)
    with hosted.connect(copy, OWNER) as restored:
        assert authors(hosted, restored, "anon") == ["anon"]


def test_earlier_partitions_are_mended_by_a_call_that_creates_nothing(hosted, conn):
    conn.execute(f'{EARLIER}; {ROWS}; {SECURE}; REVOKE TRUNCATE ON "Mail" FROM anon')
    assert authors(hosted, conn, "anon") == ["anon", "other"]
    assert one(conn, CREATE) == 0
    assert authors(hosted, conn, "anon") == ["anon"] and not may(conn, "anon", "TRUNCATE")
    assert f"REVOKE TRUNCATE ON public.{FIRST} FROM anon" in conn.notices.pop()
    conn.execute(CREATE)
    assert conn.notices == []
    conn.execute(f'ALTER TABLE "Mail" DISABLE ROW LEVEL SECURITY; {CREATE}')
    assert not one(conn, "SELECT relrowsecurity FROM pg_class WHERE oid = %s::regclass", [FIRST])


def test_they_are_mended_after_the_default_privileges_have_gone(conn):
    conn.execute(f"""{EARLIER}; {CREATE.replace("01-03Z", "01-04Z")};
                     REVOKE ALL ON "Mail" FROM anon;
                     ALTER DEFAULT PRIVILEGES IN SCHEMA public REVOKE ALL ON TABLES FROM anon;
                     {CREATE}""")
    assert not may(conn, "anon", "SELECT")


def test_the_users_own_grants_policies_and_partitions_stay(hosted, conn):
    conn.execute(f"""
        {EARLIER}; {ROWS}; {SECURE}; CREATE TABLE rest PARTITION OF "Mail" DEFAULT;
        REVOKE ALL ON "Mail" FROM anon; GRANT SELECT ON {FIRST} TO auditor;
        CREATE POLICY audit ON {FIRST} TO auditor USING (true); {CREATE}""")
    assert authors(hosted, conn, "auditor") == ["anon", "other"]
    assert may(conn, "anon", "SELECT", "rest") and not may(conn, "anon", "SELECT", SECOND)
    assert "a grant on public.rest can read all" in conn.notices[-1].lower()


def test_only_a_change_of_row_security_waits_for_readers(hosted, conn):
    conn.execute(f"""{EARLIER}; REVOKE ALL ON "Mail" FROM anon; SET lock_timeout = '50ms'""")
    with hosted.connect(conn.info.dbname, autocommit=False) as reader:
        reader.execute(f"TABLE {FIRST}")
        conn.execute(CREATE)
        assert not may(conn, "anon", "SELECT")
        conn.execute(SECURE)
        assert refusal(conn, CREATE).sqlstate == "55P03"


def test_a_superusers_call_runs_the_owners_functions_as_the_owner(hosted):
    name = hosted.create_database(owner=OWNER)
    hosted.psql("""
        CREATE FUNCTION who() RETURNS int LANGUAGE plpgsql IMMUTABLE
            AS $$BEGIN RAISE WARNING 'as %', current_user; RETURN 1; END$$;
        CREATE TABLE "Mail" ("Id" bigint DEFAULT snowflake_nextval() CHECK ("Id" > who()),
                             n int GENERATED ALWAYS AS (who()) STORED) PARTITION BY RANGE ("Id");
        CREATE INDEX ON "Mail" (("Id" + who()))""", name, OWNER)
    for lock in ("", 'LOCK "Mail";'):
        with hosted.connect(name) as admin, admin.transaction(force_rollback=True):
            said = set()
            admin.add_notice_handler(lambda n, said=said: said.add(n.message_primary))
            admin.execute(lock + CREATE)
            assert said == {f"as {OWNER}"}


def test_a_migration_keeps_the_partitions_closed(hosted):
    name = hosted.create_database(owner=OWNER)
    with hosted.connect(name, OWNER) as conn:
        conn.execute(f"""
            ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO anon;
            CREATE TABLE sender (id serial PRIMARY KEY); INSERT INTO sender DEFAULT VALUES;
            CREATE TABLE "Mail" ("Id" bigint DEFAULT snowflake_nextval(), author text,
                sender int DEFAULT 1 REFERENCES sender) PARTITION BY RANGE ("Id");
            {SECURE}; {CREATE}; {ROWS}; ALTER TABLE "Mail" FORCE ROW LEVEL SECURITY; {CREATE}""")
        for call in ["snowflake_migrate('sender')", "snowflake_migrate_undo('sender')",
                     "snowflake_migrate_online('{sender}')"]:
            conn.execute(f"CALL {call}")
            assert authors(hosted, conn, "anon") == ["anon"]
            assert authors(hosted, conn, "postgres") == ["anon", "other"]


def test_a_subscription_carries_every_row_of_a_table_with_forced_security(hosted, conn):
    source = conn.info.dbname
    conn.execute(f'{SECURE}; {CREATE}; {ROWS}; ALTER TABLE "Mail" FORCE ROW LEVEL SECURITY')
    conn.execute(f'{CREATE}; CREATE PUBLICATION mail FOR TABLE "Mail"')
    target = hosted.create_database(extension=False, owner=OWNER)
    hosted.psql(hosted.run("pg_dump", "--schema-only", source).stdout, target)
    hosted.psql(f"SELECT pg_create_logical_replication_slot('{target}', 'pgoutput')", source)
    with hosted.connect(target) as admin:
        admin.execute(f"""
            CREATE SUBSCRIPTION {target} CONNECTION
                'host={conn.info.host} port={conn.info.port} dbname={source} user=backup'
            PUBLICATION mail WITH (create_slot = false, enabled = false)""")
        admin.execute(f"{CREATE}; ALTER SUBSCRIPTION {target} ENABLE")
        wait_until(lambda: one(admin, 'SELECT count(*) FROM "Mail"') == 2)
        assert authors(hosted, admin, "anon") == ["anon"]
        admin.execute(f"ALTER SUBSCRIPTION {target} DISABLE")


def test_more_partitions_than_the_lock_table_holds_are_mended_in_turn(make_server):
    small = make_server()
    name = small.create_database()
    small.configure({"max_locks_per_transaction": 10, "max_connections": 10,
                     "max_worker_processes": 0, "max_wal_senders": 0})
    small.restart()
    with small.connect(name) as conn:
        conn.execute("""CREATE TABLE "Mail" ("Id" bigint DEFAULT snowflake_nextval(), author text)
                        PARTITION BY RANGE ("Id")""")
        for hour in range(0, 72, 6):
            conn.execute(f"""SELECT snowflake_create_partitions('"Mail"', '1 hour', t, t + '6 h')
                             FROM (SELECT timestamptz '2025-01-01Z' + '{hour} h') s(t)""")
        conn.execute(SECURE)
        for secured in (50, 72):
            conn.execute(CREATE.replace("1 day", "1 hour"))
            assert one(conn, """SELECT count(*) FROM pg_class
                                WHERE relispartition AND relrowsecurity""") == secured
