"""The ways to compare the tables with their ledgers under one snapshot.

A shape is a query and its plan. A kind of reader is how it comes by its snapshot: it calls pause()
between taking that and reading, or else it is left to queue behind a migration's locks.
"""

from collections import Counter, namedtuple

from harness import one

Shape = namedtuple("Shape", "found expected plan")
Answer = namedtuple("Answer", "shape missing extra spans_swap")

# The catalog's functions see the present storage, and its tables that of the snapshot.
FUNCTIONS = """
CREATE FUNCTION spans_swap() RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT bool_or(c.oid IS NULL OR c.relfilenode <> pg_relation_filenode(rel)) IS TRUE
    FROM (SELECT 'parent'::regclass UNION SELECT relid FROM pg_partition_tree('parent')) t (rel)
    LEFT JOIN pg_class c ON c.oid = rel $$;
CREATE FUNCTION stable_read(query text, OUT answer text) LANGUAGE plpgsql STABLE
    AS 'BEGIN EXECUTE query INTO answer; END'"""

PLANS = {"Seq Scan": ["seqscan", "hashjoin"], "Index Scan": ["indexscan", "nestloop"],
         "Index Only Scan": ["indexscan", "indexonlyscan"],
         "Bitmap Heap Scan": ["bitmapscan"]}
PLAN_CHOICES = ["seqscan", "indexscan", "indexonlyscan", "bitmapscan", "hashjoin", "mergejoin",
                "nestloop"]

PARENTS = "SELECT label, amount FROM ledger_parent"
JOINED = "SELECT p.label, c.amount FROM child c LEFT JOIN parent p ON p.id = c.parent_id"
CHILDREN = "SELECT label, amount FROM ledger_child"
BODIES = "SELECT label, md5(body) FROM {0}parent UNION ALL SELECT -label, md5(body) FROM {0}child"
SHAPES = {
    "sequential scan": Shape("SELECT label, amount FROM parent", PARENTS, "Seq Scan"),
    "index scan": Shape("SELECT label, amount FROM parent ORDER BY id", PARENTS, "Index Scan"),
    "bitmap scan": Shape("SELECT label, amount FROM parent WHERE label >= 0", PARENTS,
                         "Bitmap Heap Scan"),
    "index-only scan": Shape("SELECT label FROM parent ORDER BY label",
                             "SELECT label FROM ledger_parent", "Index Only Scan"),
    "index-only scan of the key": Shape("SELECT id IS NULL FROM parent ORDER BY id",
                                        "SELECT false FROM ledger_parent", "Index Only Scan"),
    "hash join": Shape(JOINED, CHILDREN, "Seq Scan"),
    "join by index": Shape(JOINED, CHILDREN, "Index Scan"),
    "TOASTed values": Shape(BODIES.format(""), BODIES.format("ledger_"), "Seq Scan")}

COMPARE = """
WITH found AS MATERIALIZED ({0.found}), expected AS MATERIALIZED ({0.expected})
SELECT concat_ws(' ', (SELECT count(*) FROM (TABLE expected EXCEPT ALL TABLE found) missing),
                 (SELECT count(*) FROM (TABLE found EXCEPT ALL TABLE expected) extra),
                 spans_swap()::int)"""


def choose_plan(conn, name):
    """Takes no snapshot. Returns the shape's comparison."""
    allowed = PLANS[SHAPES[name].plan]
    conn.execute("".join(f"SET enable_{choice} = {choice in allowed};" for choice in PLAN_CHOICES))
    return COMPARE.format(SHAPES[name])


def answer(name, text):
    return Answer(name, *map(int, text.split()))


def copied_lines(conn, source):
    with conn.cursor().copy(f"COPY {source} TO STDOUT") as copy:
        return b"".join(copy).decode().splitlines()


def read_all(conn, names=SHAPES):
    for name in names:
        yield answer(name, one(conn, choose_plan(conn, name)))


def at_level(level):
    def read(conn, names, pause):
        conn.execute(f"BEGIN ISOLATION LEVEL {level}; SELECT 1")
        pause()
        yield from read_all(conn, names)
        conn.execute("COMMIT")
    return read


def stable_function(conn, names, pause):
    """A cursor keeps a READ COMMITTED statement's snapshot, and calls the function at a fetch."""
    conn.execute("BEGIN")
    conn.execute("DECLARE reads CURSOR FOR SELECT stable_read(q) FROM unnest(%s::text[]) q",
                 [[COMPARE.format(SHAPES[name]) for name in names]])
    pause()
    for name in names:
        choose_plan(conn, name)
        yield answer(name, one(conn, "FETCH reads"))
    conn.execute("COMMIT")


def copy_table(conn, names, pause):
    conn.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    pause()
    found, expected = (Counter(copied_lines(conn, f"{table} (label, amount, body)"))
                       for table in ("child", "ledger_child"))
    yield Answer("COPY of a table", (expected - found).total(), (found - expected).total(),
                 one(conn, "SELECT spans_swap()"))
    conn.execute("COMMIT")


def queued_select(conn, names, pause):
    yield from read_all(conn, names[:1])


def queued_function(conn, names, pause):
    yield answer(names[0], one(conn, "SELECT stable_read(%s)", [choose_plan(conn, names[0])]))


def queued_copy(conn, names, pause):
    yield answer(names[0], *copied_lines(conn, f"({choose_plan(conn, names[0])})"))


KINDS = {"REPEATABLE READ": at_level("REPEATABLE READ"), "SERIALIZABLE": at_level("SERIALIZABLE"),
         "STABLE function": stable_function, "COPY TO": copy_table, "queued SELECT": queued_select,
         "queued STABLE function": queued_function, "queued COPY TO": queued_copy}
