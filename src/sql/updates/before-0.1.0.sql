-- 0.1.0 kept its internals in the extension's schema.

-- In the order in which an exchange takes them.
LOCK snowflake_lease_incarnation, snowflake_lease_registry;

CALL _snowflake_update.run_parts('api/schema.sql');
CREATE DOMAIN _snowflake.layout AS snowflake_layout;

-- These routines move and keep their OIDs: those of the layout type, which is in users' tables, and
-- those that a query may be calling while the update commits.
CREATE PROCEDURE _snowflake_update.move_routines(VARIADIC names text[])
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    routine record;
BEGIN
    FOR routine IN SELECT p.oid::regprocedure AS id, name
                   FROM pg_proc p JOIN _snowflake_update.members() m ON (m.classid, m.objid) = (p.tableoid, p.oid)
                   JOIN unnest(names) name ON p.proname = '_snowflake_' || name
    LOOP
        EXECUTE format('ALTER FUNCTION %s SET SCHEMA _snowflake', routine.id);
        EXECUTE format('ALTER FUNCTION %s RENAME TO %I', routine.id, routine.name);
    END LOOP;
END
$$;
CALL _snowflake_update.move_routines(
    'layout_in', 'layout_out', 'layout_recv', 'layout_send', 'layout_from_text', 'layout_to_text', 'layout_eq',
    'layout_ne', 'lower_bound', 'upper_bound', 'member_filter', 'member_support', 'decoder_support',
    'nextvals_support');

-- These tables are made anew. Leaving the extension takes a table off pg_dump's list.
ALTER EXTENSION snowflake DROP TABLE _snowflake_restored_marks;
ALTER EXTENSION snowflake DROP TABLE _snowflake_state_door;
ALTER TABLE _snowflake_restored_marks SET SCHEMA _snowflake_old;
ALTER TABLE _snowflake_state_door SET SCHEMA _snowflake_old;
ALTER TABLE _snowflake_state_store SET SCHEMA _snowflake_old;
ALTER VIEW _snowflake_state SET SCHEMA _snowflake_old;
ALTER TABLE snowflake_lease_incarnation SET SCHEMA _snowflake_old;
ALTER TABLE snowflake_lease_registry SET SCHEMA _snowflake_old;
DROP CAST (_snowflake_state_handle AS jsonb);
ALTER TYPE _snowflake_state_handle SET SCHEMA _snowflake_old;

-- The mark stays the same sequence, so whatever a running generator wrote to it counts.
ALTER SEQUENCE _snowflake_mark SET SCHEMA _snowflake;
ALTER SEQUENCE _snowflake._snowflake_mark RENAME TO mark;
