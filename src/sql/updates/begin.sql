\echo Use "ALTER EXTENSION snowflake UPDATE" to load this file. \quit

DO $$
BEGIN
    -- An older snapshot would copy tables as they were before the update locked them.
    IF pg_catalog.current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
        RAISE invalid_transaction_state USING
            MESSAGE = 'snowflake must be updated in a READ COMMITTED transaction',
            HINT = 'Run it after BEGIN ISOLATION LEVEL READ COMMITTED.';
    END IF;
END
$$;

-- The view and then what is beneath it, in the order in which a reader takes them.
LOCK snowflake_migrations;

-- end.sql drops both.
CREATE SCHEMA _snowflake_update;  -- the update's own tools
CREATE SCHEMA _snowflake_old;     -- released objects that are set aside, so that new ones can have their names

CREATE FUNCTION _snowflake_update.run_outside_extension(statement text, role oid) RETURNS void
    AS 'MODULE_PATHNAME', 'snowflake_run_outside_extension' LANGUAGE c STRICT;

CREATE FUNCTION _snowflake_update.members() RETURNS TABLE (classid oid, objid oid)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT d.classid, d.objid FROM pg_depend d JOIN pg_extension e ON e.oid = d.refobjid
    WHERE d.refclassid = 'pg_extension'::regclass AND d.deptype = 'e' AND e.extname = 'snowflake'
$$;

CREATE FUNCTION _snowflake_update.is_set_aside(classid oid, objid oid) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT (pg_identify_object(classid, objid, 0)).schema IS NOT DISTINCT FROM '_snowflake_old'
$$;
