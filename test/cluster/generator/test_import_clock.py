"""snowflake_nextval_at and the generator, with one worker number, whatever the clock does."""

import pytest

from harness import one, refusal

BEHIND = "55S01"
# A tick lasts far longer than a statement, and holds 32 IDs.
LAYOUT = "'epoch=2020-01-01 tick=1s time=41 worker=10 sequence=5'"
SCHEMA = f"""CREATE EXTENSION snowflake;
             CREATE TABLE item (id bigint PRIMARY KEY DEFAULT snowflake_nextval({LAYOUT}))"""


@pytest.fixture
def node(make_server):
    server = make_server({"snowflake.max_wait": "2s"}, clock=0)
    server.psql(SCHEMA)
    return server


def generate(server, count):
    return server.value(f"SELECT array(SELECT snowflake_nextvals({count}, {LAYOUT}))")


def import_beside(server, ids):
    """For each of these IDs, one of the same time and worker number."""
    return server.value(f"""SELECT array(
        SELECT snowflake_nextval_at(snowflake_timestamp(id, {LAYOUT}), 'item', worker => 1)
        FROM unnest(%s::bigint[]) id)""", [ids])


@pytest.mark.parametrize("event", ["nothing", "crash", "failover", "restore"])
@pytest.mark.parametrize("worker", [1, 7])
def test_a_clock_set_back_cannot_bring_the_generator_onto_an_import(
        make_server, node, worker, event):
    if event != "nothing":  # another database moves the counter, but not this one's mark
        node.value(f"SELECT snowflake_nextval({LAYOUT})", dbname=node.create_database())
    node.value(f"SELECT snowflake_nextval_at(now() - interval '600 s', 'item', NULL, {worker})")
    node.set_clock(-900)
    if event == "crash":
        node.kill()
        node.start()
    elif event == "failover":
        node = make_server(clock=-900, copy_of=node, standby=True)
        node.promote()
    elif event == "restore":
        dump = node.run("pg_dump").stdout
        node = make_server(clock=-900)
        node.psql(dump)
    with node.connect() as conn:
        conn.execute(f"SET snowflake.worker_id = {worker}")
        assert refusal(conn, "INSERT INTO item DEFAULT VALUES").sqlstate == BEHIND


@pytest.mark.parametrize("event", ["back", "forward", "crash"])
def test_an_import_avoids_generated_ids_that_are_not_yet_in_the_table(node, event):
    if event == "back":
        node.set_clock(-600)  # to before the server's start
    held = generate(node, 40 if event == "forward" else 10)
    node.set_clock(600)
    if event == "crash":
        node.kill()
        node.start()
    imported = import_beside(node, held)
    assert len({*held, *imported}) == 2 * len(held)
    assert max(imported) >> 15 <= (max(held) >> 15) + 4


def test_a_generator_that_takes_up_the_number_does_not_repeat_an_import_of_the_present(node):
    with node.connect() as conn:
        imported = one(conn, """SELECT snowflake_nextval_at(clock_timestamp(), 'item', NULL, 7)
                                FROM pg_sleep(1 - extract(epoch FROM clock_timestamp()) % 1)""")
        conn.execute("SET snowflake.worker_id = 7")
        assert imported not in one(conn, f"SELECT array(SELECT snowflake_nextvals(32, {LAYOUT}))")


def test_an_import_never_spills_far_past_the_generators_ticks(node):
    node.reload({"snowflake.max_lead": "100s"})
    held = generate(node, 32 * 90)
    node.set_clock(600)
    with node.connect() as conn:
        time = f"snowflake_timestamp({held[200]}, {LAYOUT})"
        call = f"SELECT snowflake_nextval_at({time}, 'item'{{}})"
        imported = one(conn, call.format(""))
        assert imported not in held and (imported >> 15) - (held[200] >> 15) <= 32
        assert one(conn, call.format(", worker => 7")) >> 15 == held[200] >> 15


def test_importing_works_while_the_clock_is_behind_and_after_a_layouts_end(node):
    generate(node, 1)
    node.set_clock(-600)
    node.restart().value("SELECT snowflake_nextval_at(now(), 'item', worker => 1)")
    node.psql("""CREATE TABLE spent (
            id bigint DEFAULT snowflake_nextval('epoch=2001-01-01 time=35 worker=10 sequence=12'));
        SELECT snowflake_nextval_at('2001-02-03', 'spent')""", node.create_database())
