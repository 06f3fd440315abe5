"""The one-call migration.

A parent and a child table each have the given number of rows, with a primary key, a foreign key
and an index on it; the child's references are in random order. Each case builds its tables afresh,
checkpoints, and is timed once a round; cases alternate and the best round counts. work_mem and
maintenance_work_mem are PostgreSQL's defaults.

Widening is compared with the two ALTER TABLE statements that a user would write, which do not
analyze the tables, and with renumbering the same tables. UUID keys are renumbered from a time
column at a tenth of the rows and at all of them, and the time a row is compared, with itself and
with a widening's; the backend's private memory is sampled meanwhile. The plan is timed on a new
connection, for a key that 199 other tables and 50 views depend on. Three keys of one table are
compared with one hand-written ALTER TABLE that widens the same three columns. The record of a
renumbering is measured for ten million times in several distributions, with no table to rewrite.
"""

from bench.memory import PeakMemory
from harness import one

TABLES = """
    DROP TABLE IF EXISTS child, parent;
    CREATE TABLE parent (id {type} NOT NULL, made timestamptz NOT NULL, name text);
    CREATE TABLE child (parent_id {type} NOT NULL, cents int);
    INSERT INTO parent SELECT {id}, timestamptz '2020-01-01Z' + i * interval '1 s', 'name ' || i
        FROM generate_series(1, {rows}) i;
    INSERT INTO child SELECT id, 1 FROM parent ORDER BY random();
    ALTER TABLE parent ADD PRIMARY KEY (id);
    ALTER TABLE child ADD FOREIGN KEY (parent_id) REFERENCES parent;
    CREATE INDEX ON child (parent_id)"""
BY_HAND = "ALTER TABLE parent ALTER id TYPE bigint; ALTER TABLE child ALTER parent_id TYPE bigint"
RENUMBER = "CALL snowflake_migrate('parent', time_from => 'made')"
THREE_KEYS = """
    CREATE TABLE a (id serial PRIMARY KEY); INSERT INTO a SELECT FROM generate_series(1, 1000);
    CREATE TABLE b (id serial PRIMARY KEY); INSERT INTO b SELECT FROM generate_series(1, 1000);
    CREATE TABLE fact (id serial, a int, b int, note text);
    INSERT INTO fact (a, b, note) SELECT 1 + i % 1000, 1 + i % 997, 'note ' || i
        FROM generate_series(1, {rows}) i;
    ALTER TABLE fact ADD PRIMARY KEY (id), ADD FOREIGN KEY (a) REFERENCES a,
                     ADD FOREIGN KEY (b) REFERENCES b;
    CREATE INDEX ON fact (a); CREATE INDEX ON fact (b)"""
# Microseconds since the epoch, for row n.
TIMES = {
    "a row a second": "n * 1e6",
    "at random in ten years": "random() * 3e14",
    "ever busier": "sqrt(random()) * 1e11",
    "dates only": "n % 3650 * 864e8",
    "crowds of 100": "n / 100 * 3e9",
    "crowds of every size": "floor(random() ^ 3 * 3e6) * 1e8",
    "all at once": "0",
}


def build(conn, rows, key_type):
    conn.execute(TABLES.format(type=key_type, rows=rows,
                               id="i" if key_type == "int" else "gen_random_uuid()"))
    conn.execute("VACUUM ANALYZE parent, child")
    conn.execute("CHECKPOINT")


def widening(bench, conn, rows):
    def case(statement):
        build(conn, rows, "int")
        return bench.timed(conn, statement)

    seconds = bench.best({"hand": lambda: case(BY_HAND),
                          "ours": lambda: case("CALL snowflake_migrate('parent')"),
                          "renumbered": lambda: case(RENUMBER)},
                         rounds=3 if rows <= 1_000_000 else 2)
    bench.figure(f"{rows:,} rows: widening by hand", seconds["hand"], "s")
    bench.figure(f"{rows:,} rows: snowflake_migrate", seconds["ours"], "s")
    bench.target(f"{rows:,} rows: widening / by hand", seconds["ours"] / seconds["hand"],
                 at_most=1.25)
    bench.target(f"{rows:,} rows: renumbering the same integers / widening",
                 seconds["renumbered"] / seconds["ours"], at_most=3)
    return seconds["ours"] / rows


def three_keys(bench, conn, rows):
    def case(statement):
        conn.execute("DROP TABLE IF EXISTS fact, a, b")
        conn.execute(THREE_KEYS.format(rows=rows))
        conn.execute("VACUUM ANALYZE fact, a, b")
        conn.execute("CHECKPOINT")
        return bench.timed(conn, statement)

    seconds = bench.best({
        "hand": lambda: case("ALTER TABLE fact ALTER id TYPE bigint, ALTER a TYPE bigint, "
                             "ALTER b TYPE bigint"),
        "ours": lambda: case("CALL snowflake_migrate_all('{fact,a,b}')")}, rounds=3)
    bench.target(f"{rows:,} rows: three keys of a table / one ALTER TABLE",
                 seconds["ours"] / seconds["hand"], at_most=1.25)


def renumbering(bench, server, dbname, rows):
    """Seconds a row."""
    with server.connect(dbname) as conn:
        build(conn, rows, "uuid")
    with server.connect(dbname) as conn:
        pid = conn.info.backend_pid
        with PeakMemory(lambda: [pid]) as memory:
            seconds = bench.timed(conn, RENUMBER)
    bench.figure(f"{rows:,} rows: renumbering UUIDs", seconds, "s")
    bench.figure(f"{rows:,} rows: the backend's peak private memory", memory.megabytes, "MB")
    return seconds / rows


def record_size(bench, server):
    for name, time in TIMES.items():
        dbname = server.create_database()
        with server.connect(dbname) as conn:
            conn.execute(f"""
                CREATE TABLE t (); SET work_mem = '512MB';
                SELECT max(id) FROM (
                    SELECT _snowflake.renumbered_id(us, 't', 'default', NULL, false)
                           OVER (ORDER BY us) AS id
                    FROM (SELECT ({time})::bigint AS us
                          FROM (SELECT generate_series(1, 10000000) AS n) numbers) timed) given""")
            size = one(conn, "SELECT pg_total_relation_size('_snowflake.reserved_ids')")
        server.drop_database(dbname)
        bench.target(f"10,000,000 rows, {name}: MB of record", size / 1e6, at_most=1)


def planning(bench, server):
    dbname = server.create_database()
    with server.connect(dbname) as conn:
        conn.execute("CREATE TABLE t0 (id serial PRIMARY KEY, name text)")
        for n in range(1, 200):
            conn.execute(f"""CREATE TABLE t{n} (id serial PRIMARY KEY, root int REFERENCES t0,
                                                previous int REFERENCES t{n - 1}, name text);
                             CREATE INDEX ON t{n} (root)""")
        for n in range(1, 51):
            conn.execute(f"CREATE VIEW v{n} AS SELECT a.id, b.name "
                         f"FROM t0 a JOIN t{n} b ON root = a.id")

    def case():
        with server.connect(dbname) as conn:
            return bench.timed(conn, "SELECT * FROM snowflake_migration_plan('t0')")

    bench.target("a plan on 200 tables, seconds", bench.best({"plan": case}, 3)["plan"], at_most=1)


def run(bench):
    with bench.server() as server:
        planning(bench, server)
        record_size(bench, server)
        dbname = server.create_database()
        with server.connect(dbname) as conn:
            three_keys(bench, conn, min(bench.rows))
            widened = {rows: widening(bench, conn, rows) for rows in bench.rows}
        sizes = sorted({*bench.rows, *(rows // 10 for rows in bench.rows)})
        per_row = {rows: renumbering(bench, server, dbname, rows) for rows in sizes}
        for rows in bench.rows:
            bench.target(f"{rows:,} rows: UUID time a row / the same at a tenth of the rows",
                         per_row[rows] / per_row[rows // 10], at_most=1.5)
            bench.target(f"{rows:,} rows: renumbering UUIDs / widening",
                         per_row[rows] / widened[rows], at_most=3)
