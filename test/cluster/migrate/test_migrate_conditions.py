"""The recorded `when` of a polymorphic reference, when the column that it reads changes."""

import pytest

from copy_helpers import migrate_online
from harness import one
from migration_helpers import (checksum, fails, migrate, migrate_all, new_role, plan_all, superuser,
                               undo)
from shadow_helpers import run_phases

PAIRS = """SELECT e.n, k.model, p.n FROM entry e JOIN kind k ON k.id = kind_id
           LEFT JOIN photo p ON model = 'photo' AND p.id = about"""
VIDEOS = "SELECT n, about FROM entry WHERE n < 0"


def make(conn, key="int"):
    """Returns the entry of "also" for photos."""
    value = {"int": "n", "uuid": "md5(n::text)::uuid", "text": "'kind''s ' || n"}[key]
    conn.execute(f"""
        CREATE TABLE kind (id {key} PRIMARY KEY, model text, made timestamptz DEFAULT '2020-1-1Z');
        CREATE TABLE photo (id serial PRIMARY KEY, n int, made timestamptz DEFAULT '2021-1-1Z');
        CREATE TABLE entry (kind_id {key} REFERENCES kind, about int, n int);
        INSERT INTO kind SELECT {value}, model FROM (VALUES (7, 'photo'), (8, 'video')) v(n, model);
        INSERT INTO photo (n) VALUES (1), (2);
        INSERT INTO entry SELECT k.id, p.id, CASE model WHEN 'photo' THEN n ELSE -n END
            FROM kind k, photo p""")
    return photo_entry(conn)


def photo_entry(conn):
    value = one(conn, "SELECT quote_literal(id) FROM kind WHERE model = 'photo'")
    return f"entry.about -> photo when kind_id = {value}"


def check_each(conn, *actions):
    rows = checksum(conn, PAIRS), checksum(conn, VIDEOS)
    for action in actions:
        action()
        assert (checksum(conn, PAIRS), checksum(conn, VIDEOS)) == rows


@pytest.mark.parametrize("method, key", [
    (migrate, "int"), (migrate, "uuid"), (migrate, "text"), (migrate_online, "int"),
    (run_phases, "uuid")])
def test_it_follows_a_later_renumbering_and_its_undo(owner, method, key):
    migrate(owner, "photo", also=[make(owner, key)], activate=False)
    check_each(owner,
               lambda: method(owner, "kind", time_from="made"),
               lambda: migrate(owner, "photo", time_from="made"),
               lambda: undo(owner, "kind"),
               lambda: undo(owner, "photo"))


@pytest.mark.parametrize("method", [migrate_all, migrate_online])
def test_it_follows_a_renumbering_in_the_same_call(owner, method):
    also = [make(owner)]
    owner.execute("ALTER TABLE kind ALTER id SET DEFAULT 0")
    check_each(owner,
               lambda: method(owner, also=also, renumber=True, time_from="made"),
               lambda: undo(owner, "photo"))


def test_it_follows_a_column_that_is_named_late(conn):
    also = [make(conn)]
    conn.execute("ALTER TABLE entry DROP CONSTRAINT entry_kind_id_fkey")
    rows = checksum(conn, PAIRS)
    migrate(conn, "photo", also=also, activate=False)
    migrate(conn, "kind", time_from="made", exclude=["entry.kind_id"])
    migrate(conn, "kind", also=["entry.kind_id"])
    migrate(conn, "photo", time_from="made")
    assert checksum(conn, PAIRS) == rows


def test_one_that_another_role_has_outdated_blocks_until_it_is_named_again(server, owner):
    also = [make(owner)]
    with superuser(server, owner) as admin:
        admin.execute(f"ALTER TABLE photo OWNER TO {new_role(server)}")
        migrate(admin, "photo", also=also, activate=False)
        migrate(owner, "kind", time_from="made")
        (blocker,) = plan_all(admin, ["photo"], "blocker", time_from="made")
        assert blocker.code == "condition_outdated"
        check_each(admin,
                   lambda: migrate(admin, "photo", time_from="made", also=[photo_entry(admin)]))


def test_one_that_no_row_meets_can_be_confirmed(conn):
    also = [make(conn)]
    migrate(conn, "photo", also=also, activate=False)
    conn.execute("DELETE FROM entry WHERE n > 0")
    with fails("55000", "condition_outdated"), conn.transaction():
        migrate(conn, "photo", time_from="made")
    check_each(conn, lambda: migrate(conn, "photo", time_from="made", also=also))


def test_one_on_a_column_that_changes_in_only_some_rows_blocks(conn):
    also = [make(conn)]
    conn.execute("ALTER TABLE entry DROP CONSTRAINT entry_kind_id_fkey")
    partly = ["entry.kind_id -> kind when n = 1"]
    with fails("55000", "condition_splits"), conn.transaction():
        migrate_all(conn, ["kind", "photo"], also=also + partly, renumber=True)
    migrate(conn, "photo", also=also, activate=False)
    with fails("55000", "condition_splits"), conn.transaction():
        migrate(conn, "kind", also=partly, time_from="made")
