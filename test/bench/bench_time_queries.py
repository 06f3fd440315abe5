"""A ten-minute window by snowflake_timestamp(id), against the other ways to ask for it.

Two tables hold the same rows, spread evenly over 30 days and cached: one with only its primary key,
and one that also has an indexed created_at. Each query sums a column over the window. A PL/pgSQL
loop parses, plans and runs it anew for each of 200 windows, so planning is counted and the network
is not. The hand-written range is `id >= snowflake_min_id(a) AND id < snowflake_min_id(b)`; it is
also timed with its bounds worked out beforehand. Each figure is the best of 40 interleaved rounds.

Each other shape of filter is timed in the same way against a range of `snowflake_min_id` calls that
selects the same rows: 20 windows of a day (of an hour where the shape allows), best of 5 rounds.

A widened key is a third table, with a thousand old keys before the same rows. Its windows are timed
against the first table's, in both spellings, with constant times and with times from now().

The cost to other queries is the time to EXPLAIN a two-table join that has no decoder in it, on
connections that have loaded the library, over that on connections that have not. Processes differ
by more than the target allows, so it compares the medians of 15 connections of each kind, taking
each one's best of 40 interleaved rounds of 100.
"""

from contextlib import ExitStack
from functools import partial
from statistics import median

from harness import one

WINDOWS = 200

TABLES = """
DROP TABLE IF EXISTS events, dated;
CREATE TABLE dated (id bigint DEFAULT snowflake_nextval(), created_at timestamptz, amount int,
                    body text);
INSERT INTO dated
    SELECT snowflake_compose(at, 1, 0), date_trunc('milliseconds', at), i % 100, md5(i::text)
    FROM generate_series(0, {rows} - 1) i,
        LATERAL (SELECT timestamptz '2025-01-01Z' + i * (interval '720 hours' / {rows})) t (at);
CREATE TABLE events (id bigint DEFAULT snowflake_nextval(), amount int, body text);
INSERT INTO events SELECT id, amount, body FROM dated;
ALTER TABLE events ADD PRIMARY KEY (id);
ALTER TABLE dated ADD PRIMARY KEY (id);
CREATE INDEX ON dated (created_at);
"""

# The seconds that each of some statements takes, on average.
TIMER = """
CREATE FUNCTION seconds_each(statements text[]) RETURNS float8 LANGUAGE plpgsql AS $$
DECLARE
    started timestamptz := clock_timestamp();
    statement text;
BEGIN
    FOREACH statement IN ARRAY statements LOOP
        EXECUTE statement;
    END LOOP;
    RETURN extract(epoch FROM clock_timestamp() - started) / cardinality(statements);
END $$
"""

# Arguments 1 and 2 are the window's times, and 3 and 4 its IDs.
DECODED = "events WHERE snowflake_timestamp(id) >= %1$L AND snowflake_timestamp(id) < %2$L"
WAYS = {
    "snowflake_timestamp(id)": DECODED,
    "hand-written range":
        "events WHERE id >= snowflake_min_id(%1$L) AND id < snowflake_min_id(%2$L)",
    "range of literal IDs": "events WHERE id >= %3$s AND id < %4$s",
    "indexed created_at": "dated WHERE created_at >= %1$L AND created_at < %2$L",
}

# Each with the length of its window, and the most that it may cost. A shape that reads a time zone
# keeps its filter, in case the clocks change. Arguments 1 and 2 are the window's times.
A, B, T = "%1$L::timestamptz", "%2$L::timestamptz", "snowflake_timestamp(id)"
SHAPES = {
    "::date": (f"{T}::date = {A}::date", "1 day", 2),
    "AT TIME ZONE, ::date": (f"({T} AT TIME ZONE 'Atlantic/Reykjavik')::date"
                             f" BETWEEN {A}::date AND {A}::date", "1 day", 2),
    "::timestamp": (f"{T}::timestamp >= {A}::timestamp AND {T}::timestamp < {B}::timestamp",
                    "1 hour", 2),
    "date_trunc": (f"date_trunc('hour', {T}) = {A}", "1 hour", 2),
    "extract(year)": (f"extract(year FROM {T}) = 2025 AND {T} >= {A} AND {T} < {B}", "1 day", 2),
    "plus a day": (f"{T} + interval '1 day' >= {A} + interval '1 day' AND {T} < {B}",
                   "1 day", 1.25),
    "plus an hour": (f"{T} + interval '1 hour' >= {B} AND {T} < {B}", "1 hour", 1.25),
    "extract(epoch)": (f"extract(epoch FROM {T}) >= extract(epoch FROM {A})"
                       f" AND extract(epoch FROM {T}) < extract(epoch FROM {B})", "1 hour", 1.25),
    "now() minus": (f"now() - {T} <= now() - {A} AND now() - {T} > now() - {B}", "1 hour", 1.25),
    "<@ a range": (f"{T} <@ tstzrange({A}, {B})", "1 hour", 1.25),
    "row comparison": (f"({T}, id) >= ({A}, 0) AND {T} < {B}", "1 hour", 1.25),
}
RANGE = f"id >= snowflake_min_id({A}) AND id < snowflake_min_id({B})"
TICK = "id BETWEEN snowflake_min_id({0}) AND snowflake_max_id({0})"

# Whole queries, each beside its hand-written form.
QUERIES = {
    "IN": (f"events WHERE {T} IN ({A}, {B})", f"events WHERE {TICK.format(A)} OR {TICK.format(B)}"),
    "a keyset page": tuple(f"(SELECT * FROM events WHERE {rest} LIMIT 100) page" for rest in (
        f"({T}, id) < ({A}, 0) ORDER BY {T} DESC, id DESC",
        f"id < snowflake_min_id({A}) ORDER BY id DESC")),
    "NULLS LAST": tuple(f"(SELECT * FROM events ORDER BY {order} LIMIT 100) page"
                        for order in (f"{T} DESC NULLS LAST", "id DESC")),
}

WIDENED = """
DROP TABLE IF EXISTS widened;
CREATE TABLE widened (id serial PRIMARY KEY, amount int, body text);
INSERT INTO widened (amount) SELECT generate_series(1, 1000);
CALL snowflake_migrate('widened');
INSERT INTO widened TABLE events;
REINDEX TABLE widened;
"""
AGO = "now() - (now() - {})"
WIDENED_FILTERS = {
    "the time": f"{T} >= {A} AND {T} < {B}",
    "the time, from now()": f"{T} >= {AGO.format(A)} AND {T} < {AGO.format(B)}",
    "bounds": RANGE,
    "bounds, from now()":
        f"id >= snowflake_min_id({AGO.format(A)}) AND id < snowflake_min_id({AGO.format(B)})",
}


def statements(conn, way):
    return one(conn, f"""
        SELECT array_agg(format('SELECT sum(amount) FROM ' || %s, a, b,
                                snowflake_min_id(a), snowflake_min_id(b)))
        FROM generate_series(1, {WINDOWS}) i,
            LATERAL (SELECT timestamptz '2025-01-01Z' + i * interval '3 hours') s (a),
            LATERAL (SELECT a + interval '10 minutes') e (b)""", [way])


def timer(conn, queries):
    return partial(one, conn, "SELECT seconds_each(%s)", [queries])


def windows(bench, conn, rows):
    conn.execute(TABLES.format(rows=rows))
    conn.execute("VACUUM ANALYZE events, dated")
    queries = {name: statements(conn, way) for name, way in WAYS.items()}
    assert len({one(conn, each[0]) for each in queries.values()}) == 1

    seconds = bench.best({name: timer(conn, each) for name, each in queries.items()}, rounds=40)
    conn.execute("SET snowflake.rewrite_time_filters = off")
    seconds["with the rewriting off"] = timer(conn, statements(conn, DECODED)[:2])()
    conn.execute("RESET snowflake.rewrite_time_filters")

    label = f"{rows:,} rows"
    for name, value in seconds.items():
        bench.figure(f"{label}, window: {name}", value * 1e6, "us")
    for name, limit in [("hand-written range", 1.25), ("range of literal IDs", 1.25),
                        ("indexed created_at", 1.0)]:
        bench.target(f"{label}, window over {name}",
                     seconds["snowflake_timestamp(id)"] / seconds[name], at_most=limit)

    lean, full = (one(conn, "SELECT pg_total_relation_size(%s)", [t]) for t in ("events", "dated"))
    bench.figure(f"{label}, space that created_at and its index take",
                 (full - lean) / 1e6, "MB")
    bench.figure(f"{label}, the same, of the table with its indexes", 100 * (1 - lean / full), "%")


def daily_statements(conn, source, length):
    return one(conn, """
        SELECT array_agg(format('SELECT sum(amount) FROM ' || %s, a, a + %s::interval))
        FROM generate_series(timestamptz '2025-01-02Z', '2025-01-21Z', '1 day') a""",
               [source, length])


def shapes(bench, conn, rows):
    cases = {name: (f"events WHERE {condition}", f"events WHERE {RANGE}", length, limit)
             for name, (condition, length, limit) in SHAPES.items()}
    cases.update({name: (*pair, "1 hour", 1.25) for name, pair in QUERIES.items()})
    for name, (shape, by_hand, length, limit) in cases.items():
        queries = [daily_statements(conn, source, length) for source in (shape, by_hand)]
        assert one(conn, queries[0][0]) == one(conn, queries[1][0]), name
        seconds = bench.best(dict(enumerate(timer(conn, each) for each in queries)), rounds=5)
        bench.target(f"{rows:,} rows, {name} over a hand-written range", seconds[0] / seconds[1],
                     at_most=limit)


def widened(bench, conn, rows):
    conn.execute(WIDENED)
    conn.execute("VACUUM ANALYZE widened")
    for name, condition in WIDENED_FILTERS.items():
        queries = [statements(conn, f"{table} WHERE {condition}")
                   for table in ("widened", "events")]
        assert one(conn, queries[0][0]) == one(conn, queries[1][0]), name
        seconds = bench.best(dict(enumerate(timer(conn, each) for each in queries)), rounds=20)
        bench.target(f"{rows:,} rows, widened key over new table, {name}", seconds[0] / seconds[1],
                     at_most=1.1)


def other_queries(bench, server, database):
    queries = ["EXPLAIN SELECT * FROM a JOIN b USING (id) WHERE a.n = 1 ORDER BY id"] * 100
    with ExitStack() as stack:
        cases = {}
        for number in range(30):
            conn = stack.enter_context(server.connect(database))
            conn.execute("""CREATE TABLE IF NOT EXISTS a (id bigint PRIMARY KEY, n int);
                            CREATE TABLE IF NOT EXISTS b (id bigint PRIMARY KEY, n int)""")
            if number % 2:
                conn.execute("LOAD 'snowflake'")
            cases[number] = timer(conn, queries)
        seconds = list(bench.best(cases, rounds=40).values())
    bench.target("planning other queries, library loaded over not",
                 median(seconds[1::2]) / median(seconds[0::2]), at_most=1.01)


def run(bench):
    with bench.server() as server:
        database = server.create_database()
        with server.connect(database) as conn:
            conn.execute(TIMER)
            for rows in bench.rows:
                windows(bench, conn, rows)
                shapes(bench, conn, rows)
                widened(bench, conn, rows)
        other_queries(bench, server, database)
