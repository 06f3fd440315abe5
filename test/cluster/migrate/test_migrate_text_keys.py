"""Keys kept as text or numeric."""

from datetime import datetime, timedelta, timezone

import pytest

from harness import one
from migration_helpers import checksum, column_type, migrate, undo


def make(conn, key_type, values):
    conn.execute(f"""CREATE TABLE t (id {key_type} PRIMARY KEY, n serial);
                     CREATE TABLE c (t_id {key_type} REFERENCES t, n int)""")
    conn.execute(f"INSERT INTO t SELECT unnest(%s::text[])::{key_type}", [values])
    conn.execute("INSERT INTO c TABLE t")


def is_intact(conn):
    return one(conn, "SELECT bool_and(t.n IS NOT DISTINCT FROM c.n) FROM c "
                     "LEFT JOIN t ON id = t_id")


@pytest.mark.parametrize("key, unix_ms", [
    ("01ARZ3NDEKTSV4RRFFQ69G5FAV", 1469922850259), ("0ujtsYcgvSTl8PAuAdqWYSMnLOv", 1507608047000),
    ("cjld2cjxh0000qzrmn831i7rn", int("jld2cjxh", 36)),
    ("017f22e2-79b0-7cc3-98c4-dc0c0c07398f", 0x017f22e279b0)])
def test_a_key_that_holds_a_time_gives_it(conn, key, unix_ms):
    make(conn, "text", [key, "V1StGXR8_Z5jdHi6B-myT"])
    migrate(conn, "t")
    dated, undated = one(conn, "SELECT array_agg(snowflake_timestamp(id) ORDER BY n) FROM t")
    assert dated == datetime(1970, 1, 1, tzinfo=timezone.utc) + timedelta(milliseconds=unix_ms)
    assert datetime.now(timezone.utc) - undated < timedelta(minutes=10)
    assert is_intact(conn) and one(conn, "SELECT id_old FROM t WHERE n = 1") == key


def test_random_text_of_a_ksuids_shape_holds_no_time(conn):
    make(conn, "char(27)", [first + "x" * 26 for first in "01289AYZ"])
    migrate(conn, "t")
    assert one(conn, "SELECT min(snowflake_timestamp(id)) > now() - interval '1 hour' FROM t")


def test_any_text_is_renumbered_and_comes_back(conn):
    words = ["a", "A", "a ", "", "it's", "ü", "7", "x" * 2000, *(f"k{n}" for n in range(3000))]
    make(conn, 'varchar(2000) COLLATE "POSIX"', words)
    rows = checksum(conn, "SELECT *, pg_collation_for(t_id) FROM c")
    migrate(conn, "t")
    assert is_intact(conn) and column_type(conn, "c", "t_id") == "bigint"
    undo(conn, "t")
    assert checksum(conn, "SELECT *, pg_collation_for(t_id) FROM c") == rows
    assert column_type(conn, "c", "t_id") == "character varying(2000)"


@pytest.mark.parametrize("key_type", ["numeric(20)", "numeric(22, 2)", "varchar(20)", "char(20)"])
def test_ids_kept_as_digits_keep_their_values(conn, key_type):
    make(conn, key_type, ["175928847299117063", "9", "-4"])
    conn.execute("ALTER TABLE t ALTER id SET DEFAULT '1'")
    migrate(conn, "t", layout="discord", accept=["own_default"])
    assert one(conn, "SELECT array_agg(t_id ORDER BY n) FROM c") == [175928847299117063, 9, -4]
    assert column_type(conn, "c", "t_id") == "bigint"
    assert one(conn, "INSERT INTO t DEFAULT VALUES RETURNING id") > 175928847299117063
    undo(conn, "t", renumber=False)
    assert one(conn, "INSERT INTO t DEFAULT VALUES RETURNING id") == 1


@pytest.mark.parametrize("key_type, values", [("text", ["7", "007"]), ("numeric", ["1.5", "1e30"])])
def test_digits_that_are_no_bigints_can_be_renumbered(conn, key_type, values):
    make(conn, key_type, values)
    migrate(conn, "t", renumber=True)
    assert is_intact(conn) and column_type(conn, "t", "id_old") == key_type


@pytest.mark.parametrize("key_type, value", [("int", "7 * i"), ("uuid", "gen_random_uuid()")])
def test_a_table_big_enough_for_its_map_to_be_cached(conn, key_type, value):
    conn.execute(f"""CREATE TABLE t AS SELECT {value} AS id, i AS n
                         FROM generate_series(1, 20000) i;
                     CREATE TABLE c AS SELECT id AS t_id, n FROM t ORDER BY md5(n::text)""")
    rows = checksum(conn, "TABLE c")
    migrate(conn, "t", key="id", also=["c.t_id"], renumber=True)
    assert is_intact(conn)
    undo(conn, "t")
    assert checksum(conn, "TABLE c") == rows
