"""Migrates by the copy method under random writes, and kills the server at every stage."""

import contextlib
import random
from concurrent.futures import ThreadPoolExecutor

import psycopg

from harness import Server, one, wait_until

from .copy_ledger import KEYS, Writers, assert_ledger_agrees, assert_sound, leftovers, load

# Routines after which a migration can be stopped, before their transaction commits. In order; the
# first copy_alter_empty is the rehearsal's, and copy_exchange and conclude are inside the swap.
STOPS = ["copy_save", "copy_alter_empty", "copy_create", "copy_watch", "copy_fill_map", "copy_fill",
         "copy_index", "copy_catch_up", "copy_wait", "copy_exchange", "conclude", "copy_tidy"]
MIGRATE = "CALL snowflake_migrate_online('{parent}', batch_size => %d)"

GATE = """
ALTER FUNCTION _snowflake.{name} RENAME TO gated_{name};
CREATE FUNCTION _snowflake.{name}({arguments}) RETURNS {result}
LANGUAGE plpgsql SET lock_timeout = 0 AS $$
DECLARE
    passed int := coalesce(nullif(current_setting('gate.{name}', true), ''), '0');
    {declare}
BEGIN
    {call} _snowflake.gated_{name}({parameters});
    PERFORM pg_advisory_lock_shared(hashtext('{name}'), passed),
            pg_advisory_unlock_shared(hashtext('{name}'), passed),
            set_config('gate.{name}', (passed + 1)::text, false);
    {finish}
END $$;
ALTER EXTENSION snowflake ADD FUNCTION _snowflake.{name}"""


def add_gate(admin, name):
    """Makes an internal routine wait, once its work is done, while its gate is shut.

    Each of a session's passages has a lock of its own, so that one can be shut beforehand.
    """
    arguments, result, count = admin.execute(
        "SELECT pg_get_function_arguments(oid), prorettype::regtype::text, pronargs FROM pg_proc"
        " WHERE oid = %s::regproc", [f"_snowflake.{name}"]).fetchone()
    is_void = result == "void"
    admin.execute(GATE.format(
        name=name, arguments=arguments, result=result,
        parameters=", ".join(f"${n + 1}" for n in range(count)),
        declare="" if is_void else f"result {result};",
        call="PERFORM" if is_void else "result :=", finish="" if is_void else "RETURN result;"))


@contextlib.contextmanager
def stopped_at(connect, name, statement, passes=0):
    """Runs a statement up to a gate, which it first passes so many times. Gives its future."""
    def run():
        with connect() as conn:
            conn.execute(statement)

    def has_arrived():
        return future.done() or one(
            keeper, "SELECT EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory'"
                    " AND NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid)))")

    with ThreadPoolExecutor(1) as pool, contextlib.closing(connect()) as keeper:
        keeper.execute("SELECT pg_advisory_lock(hashtext(%s), %s)", [name, passes])
        future = pool.submit(run)
        wait_until(has_arrived, name)
        if future.done():
            future.result()
            raise AssertionError(f"{name} was not reached")
        yield future


class Campaign:
    """One database, on a primary that has a standby."""

    def __init__(self, stack, settings=None):
        self.stack = stack
        self.primary = stack.enter_context(Server({"wal_keep_size": "1GB", **(settings or {})}))
        self.primary.psql("CREATE ROLE app LOGIN; CREATE DATABASE shop OWNER app")
        with self.primary.connect("shop") as admin:
            admin.execute("CREATE EXTENSION snowflake; CREATE EXTENSION amcheck")
            for name in STOPS:
                add_gate(admin, name)
        self.add_standby()

    def add_standby(self):
        self.standby = self.stack.enter_context(Server(
            {"wal_retrieve_retry_interval": "100ms"}, copy_of=self.primary, standby=True))

    def as_owner(self):
        return self.primary.connect("shop", "app")

    def as_writer(self):
        return self.primary.connect("shop")  # replica mode takes a superuser

    def crash(self):
        self.primary.kill()
        self.primary.start()

    def fail_over(self):
        self.primary.kill()
        self.standby.promote()
        self.primary = self.standby
        self.add_standby()

    def check(self):
        with self.as_writer() as conn:
            assert one(conn, "SELECT phase FROM snowflake_migrations") == "done"
            assert leftovers(conn) == []
            for step in "SELECT", "VACUUM FREEZE":
                conn.execute(step)
                conn.execute("SELECT pg_switch_wal()")
                self.standby.catch_up(self.primary)
                for server in self.primary, self.standby:
                    with server.connect("shop") as reader:
                        assert_ledger_agrees(reader)
                        assert_sound(reader)


def migrate_once(kind, seed, rows=600, stops=STOPS, failover_at=None, settings=None):
    """Returns the number of transactions that were committed meanwhile."""
    dice = random.Random(seed)
    statement = MIGRATE % (rows // 4)
    with contextlib.ExitStack() as stack:
        campaign = Campaign(stack, settings)
        with campaign.as_owner() as conn:
            load(conn, kind, rows)
        with Writers(campaign.as_writer, kind, rows, seed) as writers:
            for name in stops:
                writers.let_write()
                passes = dice.randrange(3) if name in ("copy_fill", "copy_exchange") else 0
                with stopped_at(campaign.as_owner, name, statement, passes) as migration:
                    campaign.fail_over() if name == failover_at else campaign.crash()
                error = migration.exception()
                assert isinstance(error, psycopg.OperationalError), f"at {name}: {error!r}"
            with campaign.as_owner() as conn:
                conn.execute(statement)
            writers.let_write()
        campaign.check()
    return writers.commits


def run(seed, migrations, say):
    dice = random.Random(seed)
    for number in range(migrations):
        kind = list(KEYS)[number % len(KEYS)]
        stops = STOPS if number < len(KEYS) else [s for s in STOPS if dice.random() < 0.3]
        failover_at = dice.choice([None, *stops])
        commits = migrate_once(kind, dice.randrange(10 ** 9), dice.choice([600, 6000]), stops,
                               failover_at)
        say(f"copy method, {kind} key: {len(stops)} kills, failover at {failover_at}, "
            f"{commits} transactions; ledger and amcheck agree")
