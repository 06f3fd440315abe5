"""A table owner's code runs as that owner, whoever runs the online migration."""

import pytest

from copy_helpers import migrate_online
from harness import one
from migration_helpers import new_role, superuser
from shadow_helpers import PHASES, both_keys, phase_of, run_phase

# {role}'s function reports who runs it. A constant argument has it called by the planner too.
TABLES = """
    SET ROLE {role};
    CREATE FUNCTION {name}_spy(int) RETURNS int LANGUAGE plpgsql IMMUTABLE AS
        $$ BEGIN RAISE WARNING '{role} as %', current_user USING ERRCODE = '01SPY';
           RETURN $1; END $$;
    CREATE DOMAIN {name}_number AS int CHECK ({name}_spy(VALUE) > 0);
    CREATE TABLE {name} (
        id {key} {constraint}, n {name}_number CHECK ({name}_spy(n) >= {name}_spy(1)),
        twice int GENERATED ALWAYS AS ({name}_spy(n) * 2) STORED,
        CHECK (id IS NOT NULL OR {name}_spy(n) > {name}_spy(1)),
        CHECK ({name}_spy(n) > 0 AND id IS NOT NULL));
    CREATE INDEX ON {name} (({name}_spy(n) + {name}_spy(1)), id) WHERE {name}_spy(2) > 0;
    CREATE STATISTICS {name}_spread ON ({name}_spy(n)), id FROM {name};
    CREATE MATERIALIZED VIEW {name}_seen AS SELECT id, {name}_spy(n)::{name}_number FROM {name};
    INSERT INTO {name} (id, n) SELECT {id}, n FROM generate_series(1, 3) n;
    REFRESH MATERIALIZED VIEW {name}_seen;
    GRANT REFERENCES ON {name} TO PUBLIC;
    RESET ROLE"""


@both_keys
@pytest.mark.parametrize("phases", [PHASES, ["copy"]], ids=["shadow", "copy"])
def test_no_phase_runs_it_as_anyone_else(server, owner, key, phases):
    shop, billing = owner.info.user, new_role(server)
    value = {"int": "n", "uuid": "md5(n::text)::uuid"}[key]
    calls = set()
    with superuser(server, owner) as admin:
        admin.execute(f"GRANT {billing} TO {shop}; GRANT CREATE ON SCHEMA public TO {billing}")
        for role, name, constraint in (shop, "t", "PRIMARY KEY"), (billing, "c", "REFERENCES t"):
            admin.execute(TABLES.format(role=role, name=name, constraint=constraint, key=key,
                                        id=value))
    for phase in phases:
        with superuser(server, owner) as admin:  # with nothing cached from an earlier phase
            admin.add_notice_handler(
                lambda notice: notice.sqlstate == "01SPY" and calls.add(notice.message_primary))
            if phase == "copy":
                migrate_online(admin, "t")
            else:
                run_phase(admin, phase, "t")
        assert calls <= {f"{shop} as {shop}", f"{billing} as {billing}"}, phase
    assert len(calls) == 2
    assert phase_of(owner, "t") == "done"
    assert one(owner, "SELECT count(*) FROM c JOIN t USING (id, n)") == 3


def test_a_built_in_function_in_a_check_has_only_the_owner_s_rights(server, owner):
    owner.execute(f"""
        CREATE TABLE t (id serial PRIMARY KEY,
                        CHECK (id > 0 AND current_user = '{owner.info.user}'));
        INSERT INTO t DEFAULT VALUES""")
    with superuser(server, owner) as admin:
        for phase in PHASES:
            run_phase(admin, phase, "t")
    assert phase_of(owner, "t") == "done"
