"""The portable edition's record of old keys."""

from harness import portable
from harness.portable import OWNER


def test_the_record_covers_the_family(server):
    with server.connect(portable.database(server), OWNER) as conn:
        conn.execute("""
            CREATE TABLE visit (id bigint PRIMARY KEY DEFAULT snowflake_nextval(), other bigint);
            CREATE TABLE hit (visit_id bigint REFERENCES visit) PARTITION BY RANGE (visit_id);
            CREATE TABLE hits PARTITION OF hit DEFAULT;
            INSERT INTO _snowflake.old_key_records
            VALUES ('visit', 'id', true, 'default', '{(,99]}', now());
            ALTER TABLE visit RENAME id TO key""")
        assert conn.execute("""
            SELECT last_key FROM (VALUES ('visit', 'key'), ('hits', 'visit_id'), ('visit', 'other'))
                c (t, c), _snowflake.old_keys(t::regclass, c::name)""").fetchall() == [
            (99,), (99,), (None,)]
