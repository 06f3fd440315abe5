"""The portable edition, against what people write by hand where they cannot install extensions."""

import subprocess

from harness import one, portable, released_source

CALLS = 300_000
ROWS = 2_000_000
SETUP = f"""
CREATE SEQUENCE usual_sequence;
CREATE FUNCTION usual_id(OUT result bigint) LANGUAGE plpgsql AS $$
DECLARE
    epoch bigint := 1288834974657;
    worker int := 1;
    sequence bigint;
    now_ms bigint;
BEGIN
    SELECT nextval('usual_sequence') % 4096 INTO sequence;
    SELECT floor(extract(epoch FROM clock_timestamp()) * 1000) INTO now_ms;
    result := (now_ms - epoch) << 22;
    result := result | (worker << 12);
    result := result | sequence;
END $$;
CREATE TABLE ids AS SELECT snowflake_min_id(now()) + n * 1000003::bigint AS id
FROM generate_series(1, {ROWS}) n;
CREATE TABLE ours (id bigint PRIMARY KEY DEFAULT snowflake_nextval());
CREATE TABLE usual (id bigint PRIMARY KEY DEFAULT usual_id())"""
OWN_LAYOUT = "'epoch=2024-01-01'"
DECODERS = {
    "snowflake_timestamp(id)": "to_timestamp(((id >> 22) + 1288834974657)::float8 / 1000)",
    f"snowflake_timestamp(id, {OWN_LAYOUT})":
        "to_timestamp(((id >> 22) + 1704067200000)::float8 / 1000)",
    "snowflake_worker(id)": "(id >> 12) & 1023",
    "snowflake_sequence(id, 'instagram')": "id & 1023",
}

# A query's cost for a row, and those of a statement that is planned each time.
ROW_COSTS = [
    "snowflake_timestamp(id)", "snowflake_timestamp(old_key)", "snowflake_timestamp(id, layout)",
    "snowflake_worker(id)", "snowflake_worker(id, layout)", "snowflake_min_id(ts)",
    "snowflake_max_id(ts)", "snowflake_min_id(ts, layout)", "snowflake_min_id(clock_timestamp())"]
STATEMENT_COSTS = ["INSERT INTO ours DEFAULT VALUES", "INSERT INTO dated DEFAULT VALUES",
                   "SELECT FROM ours WHERE id > snowflake_min_id(now())"]
MIXED_ROWS = 50_000
MIXED = f"""
SELECT snowflake_set_worker(1);
SET synchronous_commit = off;
CREATE TABLE ours (id bigint PRIMARY KEY DEFAULT snowflake_nextval());
CREATE TABLE dated (id bigint DEFAULT snowflake_nextval(),
    made timestamptz GENERATED ALWAYS AS (snowflake_timestamp(id)) STORED);
CREATE TABLE mixed AS SELECT snowflake_min_id(now()) + n AS id, n::bigint AS old_key,
    now() + n * interval '1 s' AS ts, 'default'::snowflake_layout AS layout
FROM generate_series(1, {MIXED_ROWS}) n"""


def generating(bench, conn):
    series = f"(SELECT generate_series(1, {CALLS})) series"
    calls = ["usual_id()", "snowflake_nextval()", f"snowflake_nextval({OWN_LAYOUT})"]
    best = bench.best({call: lambda c=call: bench.timed(conn, f"SELECT count({c}) FROM {series}")
                       for call in calls}, rounds=5)
    for call in calls:
        bench.figure(f"cost of {call}", best[call] / CALLS * 1e6, "µs")
    for call in calls[1:]:
        bench.target(f"{call} / the usual", best[call] / best["usual_id()"], at_most=1.25)
    narrow = bench.timed(conn, f"SELECT count(snowflake_nextval('js53')) FROM {series}")
    bench.figure("cost of snowflake_nextval('js53')", narrow / CALLS * 1e6, "µs")
    before = one(conn, "SELECT pg_current_wal_insert_lsn()")
    conn.execute(f"SELECT count(snowflake_nextval()) FROM {series}")
    written = one(conn, "SELECT pg_current_wal_insert_lsn() - %s::pg_lsn", [before])
    bench.figure("WAL for an ID, in bulk", written / CALLS, "bytes")


def inserting(bench, conn):
    def one_row_transactions(table):
        return sum(bench.timed(conn, f"INSERT INTO {table} DEFAULT VALUES") for _ in range(2000))

    conn.execute("SET synchronous_commit = off")  # or the disk would hide the difference
    best = bench.best({table: lambda t=table: one_row_transactions(t)
                       for table in ["ours", "usual"]})
    bench.figure("a one-row INSERT / with the usual function", best["ours"] / best["usual"])


def decoding(bench, conn):
    for ours, by_hand in DECODERS.items():
        best = bench.best({call: lambda c=call: bench.timed(conn, f"SELECT count({c}) FROM ids")
                           for call in [ours, by_hand]})
        bench.target(f"{ours} / by hand", best[ours] / best[by_hand], at_most=2)


def against_the_release(bench, server):
    """What the checks for old keys and forgotten layouts add to release 0.2.0, which had none."""
    script = subprocess.check_output([released_source("0.2.0") / "scripts/portable"], text=True)
    with server.connect(portable.empty_database(server), portable.OWNER) as released, \
            server.connect(portable.database(server), portable.OWNER) as present:
        released.execute(script)
        for conn in [released, present]:
            conn.execute(MIXED)
            conn.execute("VACUUM ANALYZE mixed")
        present.execute("SELECT snowflake_record_old_keys('ours', 'id', snowflake_nextval())")

        def costs(statement, times, rounds):
            best = bench.best({
                conn: lambda c=conn: sum(bench.timed(c, statement) for _ in range(times))
                for conn in [present, released]}, rounds)
            return best[present] / times, best[released] / times

        for call in ROW_COSTS:
            now, before = costs(f"SELECT count({call}) FROM mixed", 1, 15)
            bench.target(f"{call} / 0.2.0", now / before, at_most=1.05)
        for statement in STATEMENT_COSTS:
            now, before = costs(statement, 200, 7)
            bench.figure(f"added to {statement}", (now - before) * 1e6, "µs")


def run(bench):
    with bench.server() as server:
        with server.connect(portable.database(server), portable.OWNER) as conn:
            conn.execute(SETUP)
            conn.execute("VACUUM ids")
            generating(bench, conn)
            inserting(bench, conn)
            decoding(bench, conn)
        against_the_release(bench, server)
