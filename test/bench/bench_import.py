"""Importing history with snowflake_nextval_at, against the same rows with ready-made IDs.

Each case is one INSERT ... SELECT into a table with a primary key, with its commit, on a new
connection. The smallest size runs every shape, and larger ones only the first.
"""

from bench.memory import peak_kb

BY_ID = "PARTITION BY RANGE (id)"
# The rows' times after START, the table's partitioning, and which batch is timed.
SHAPES = {
    "in time order": ("n * interval '1 s'", "", 1),
    "in random order": ("random() * interval '1000 days'", "", 1),
    "dates only": ("n % 100 * interval '1 day'", "", 1),
    "a second batch, random order": ("random() * interval '1000 days'", "", 2),
    "100 partitions, random order": ("random() * interval '100 days'", BY_ID, 1),
}
START = "timestamptz '2020-01-01 00:00+00'"
INSERT = "INSERT INTO item SELECT {}, made FROM old WHERE batch = {}"
AT = "snowflake_nextval_at(made, 'item')"


def new_table(conn, partitioning):
    conn.execute(f"""DROP TABLE IF EXISTS item;
                     TRUNCATE _snowflake.given_ids, _snowflake.reserved_ids;
                     CREATE TABLE item (id bigint PRIMARY KEY DEFAULT snowflake_nextval(),
                                        made timestamptz) {partitioning}""")
    for day in range(100 if partitioning else 0):
        low, high = (f"snowflake_min_id({START} + '{n} days')" for n in (day, day + 1))
        conn.execute(f"""CREATE TABLE item_{day} PARTITION OF item
                         FOR VALUES FROM ({low}) TO ({high})""")


def measure(bench, server, conn, rows, shape):
    """Seconds with and without ready-made IDs, and the further peak memory in bytes a row."""
    offset, partitioning, batches = shape
    new_table(conn, "")
    conn.execute(f"""DROP TABLE IF EXISTS old; CREATE UNLOGGED TABLE old AS
                     SELECT batch, made, {AT} AS ready FROM (
                         SELECT batch, {START} + {offset} AS made
                         FROM generate_series(1, {batches}) batch,
                              generate_series(1, {rows}) n) t""")
    conn.execute("VACUUM old")
    peaks = {}

    def insert(value):
        new_table(conn, partitioning)
        for batch in range(1, batches):
            conn.execute(INSERT.format(value, batch))
        with server.connect() as fresh:
            seconds = bench.timed(fresh, INSERT.format(value, batches))
            peaks[value] = peak_kb(fresh)
        return seconds

    best = bench.best({value: lambda value=value: insert(value) for value in (AT, "ready")}, 1)
    return best[AT], best["ready"], (peaks[AT] - peaks["ready"]) * 1024 / rows


def run(bench):
    with bench.server() as server, server.connect() as conn:
        conn.execute("CREATE EXTENSION snowflake")
        for rows in bench.rows:
            for name in list(SHAPES)[:None if rows == min(bench.rows) else 1]:
                ours, ready, memory = measure(bench, server, conn, rows, SHAPES[name])
                label = f"{rows:,} rows, {name}"
                bench.figure(label, ours, f"s, and {memory:.0f} bytes of memory a row")
                bench.target(f"{label}, over ready-made IDs", ours / ready, at_most=3)
