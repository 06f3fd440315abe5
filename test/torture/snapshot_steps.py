"""The ways to rewrite the ledger's tables. A round is a kind of key, and two steps."""

from collections import namedtuple

from .snapshot_ledger import ROWS

# Any rows that a statement of the prelude returns are statements too.
Step = namedtuple("Step", "name statement is_online prelude", defaults=[()])

# A step waits here with its locks held and its work done. The online methods do so in conclude().
GATE = "SELECT pg_advisory_xact_lock_shared(hashtext('conclude'), 0)"
# Every step changes this.
STORAGE = """SELECT array_agg(relfilenode ORDER BY oid) FROM pg_class
             WHERE relname LIKE 'parent%' AND relkind = 'r'"""
BATCH = f"batch_size => {ROWS // 3}"
CHANGES = {"widening": ("int", ""), "renumbering": ("int", ", renumber => true"),
           "renumbering UUIDs": ("uuid", ", renumber => true")}


def in_transaction(name, statement):
    return Step(name, f"BEGIN; {statement}; {GATE}; COMMIT", False)


def migration(method, change):
    """The kind of key, and the steps of a round: there and back."""
    key, options = CHANGES[change]
    name = f"{method} {change}"
    if options:
        options += ", keep_old_as => 'old_id'"
    if method == "one-call":
        step = in_transaction(name, f"CALL snowflake_migrate('parent', retries => 50{options})")
    elif method == "copy":
        step = Step(name, f"CALL snowflake_migrate_online('{{parent}}', {BATCH}{options})", True)
    else:
        step = Step(name, f"CALL snowflake_migrate_finish('parent', {BATCH})", True,
                    [f"CALL snowflake_migrate_start('parent'{options})",
                     f"CALL snowflake_migrate_backfill('parent', {BATCH})",
                     "SELECT snowflake_migrate_indexes('parent')"])
    choice = "" if options else ", renumber => true"
    return key, [step, in_transaction(
        f"undo of {change}", f"CALL snowflake_migrate_undo('parent', retries => 50{choice})")]


def move_rows(first_day):
    return in_transaction("move_rows", f"""SELECT snowflake_create_partitions(
        'parent', '1 day', '2025-01-0{first_day}Z', '2025-01-0{first_day + 3}Z',
        layout => 'default', move_rows => true)""")


ROUNDS = {f"{method} {change}": migration(method, change)
          for change in CHANGES for method in ("one-call", "copy", "shadow")}
ROUNDS["move_rows"] = ("timed", [move_rows(1), move_rows(4)])


def run_statements(conn, statements):
    for statement in statements:
        cursor = conn.execute(statement)
        for returned, in cursor.fetchall() if cursor.description else ():
            conn.execute(returned)
