"""Foreign keys act once, and the shadows follow."""

from harness import one
from migration_helpers import fails
from shadow_helpers import both_keys, index_statements, run_phase, run_phases

ACTIONS = {"set_default": "SET DEFAULT", "set_null": "SET NULL", "cascade": "CASCADE"}
TEAMS = """
    CREATE FUNCTION id(n int) RETURNS {key} IMMUTABLE RETURN {id};
    CREATE TABLE team (id {key} PRIMARY KEY, n int);
    INSERT INTO team SELECT id(n), n FROM generate_series(1, 9) n;
    CREATE TABLE fired (child text);
    CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
        'BEGIN INSERT INTO fired VALUES (TG_TABLE_NAME); RETURN NULL; END'"""
CHILD = """
    CREATE TABLE "{name}" (team_id {key} {default} REFERENCES team
                           ON DELETE {action} ON UPDATE CASCADE);
    INSERT INTO "{name}" SELECT id FROM team;
    CREATE TRIGGER note AFTER UPDATE OR DELETE ON "{name}" FOR EACH ROW EXECUTE FUNCTION note()"""


@both_keys
def test_each_action_happens_once(owner, key):
    owner.execute(TEAMS.format(key=key, id={"int": "n", "uuid": "md5(n::text)::uuid"}[key]))
    for name, action in ACTIONS.items():
        owner.execute(CHILD.format(name=name, key=key, action=action,
                                   default="DEFAULT 1" if key == "int" else ""))
    run_phases(owner, "team", last="indexes")
    assert index_statements(owner, "team") == []

    for change in "DELETE FROM team WHERE n = 3", "UPDATE team SET id = id(44) WHERE n = 4":
        owner.execute(f"TRUNCATE fired; {change}")
        assert one(owner, "SELECT array_agg(child) FROM fired") == list(ACTIONS)
    with fails("23503", '"cascade_team_id_fkey"'):
        owner.execute('INSERT INTO "cascade" (team_id) VALUES (id(3))')
    run_phase(owner, "finish", "team")
    owner.execute("TRUNCATE fired; DELETE FROM team WHERE n = 5")
    assert one(owner, "SELECT array_agg(child) FROM fired") == list(ACTIONS)


def test_an_earlier_release_s_foreign_key_that_a_restore_left_in_front_is_dropped(owner):
    owner.execute(TEAMS.format(key="int", id="n"))
    owner.execute(CHILD.format(name="player", key="int", action="SET DEFAULT", default="DEFAULT 1"))
    run_phases(owner, "team", last="verify")
    owner.execute("ALTER TABLE player ADD CONSTRAINT player_snowflake_0123abcd "
                  "FOREIGN KEY (team_id_new) REFERENCES team (id_new) ON DELETE SET DEFAULT")
    name = one(owner, "SELECT min(tgname::text) FROM pg_trigger WHERE tgrelid = 'team'::regclass")
    owner.execute(f'ALTER TRIGGER "{name}" ON team RENAME TO "RI_ConstraintTrigger_a_99999"')
    with fails("23503"):
        owner.execute("DELETE FROM team WHERE n = 3")
    run_phase(owner, "indexes", "team")
    owner.execute("DELETE FROM team WHERE n = 3")
    assert one(owner, "SELECT count(*) FROM player WHERE team_id_new = 1") == 2
