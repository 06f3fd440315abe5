-- Puts the current source in the release's place.

-- What holds no data and is no user's to depend on is made anew.
CREATE PROCEDURE _snowflake_update.clear_internals()
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    statement text;
BEGIN
    FOREACH statement IN ARRAY ARRAY(
        SELECT format('DROP EVENT TRIGGER %I', e.evtname)
        FROM pg_event_trigger e JOIN _snowflake_update.members() m ON (m.classid, m.objid) = (e.tableoid, e.oid)
        UNION ALL
        SELECT format('ALTER TYPE %s SET SCHEMA _snowflake_old', t.oid::regtype)
        FROM pg_type t JOIN _snowflake_update.members() m ON (m.classid, m.objid) = (t.tableoid, t.oid)
        JOIN pg_class c ON c.oid = t.typrelid WHERE c.relkind = 'c'
        UNION ALL
        SELECT format('ALTER VIEW %s SET SCHEMA _snowflake_old', c.oid::regclass)
        FROM pg_class c JOIN _snowflake_update.members() m ON (m.classid, m.objid) = (c.tableoid, c.oid)
        WHERE c.relkind = 'v' AND c.relnamespace = '_snowflake'::regnamespace)
    LOOP
        EXECUTE statement;
    END LOOP;
END
$$;

-- A signature is all of a routine that CREATE OR REPLACE cannot change.
CREATE FUNCTION _snowflake_update.routines() RETURNS TABLE (routine regprocedure, signature text)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT p.oid, ROW(p.pronamespace, p.proname, p.prokind, pg_get_function_identity_arguments(p.oid),
                      p.pronargdefaults, pg_get_function_result(p.oid))::text
    FROM pg_proc p JOIN _snowflake_update.members() m ON (m.classid, m.objid) = (p.tableoid, p.oid)
    WHERE p.pronamespace NOT IN ('_snowflake_update'::regnamespace, '_snowflake_old'::regnamespace)
$$;

CREATE PROCEDURE _snowflake_update.set_routines_aside(kept_signatures text[])
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    routine regprocedure;
BEGIN
    FOR routine IN SELECT r.routine FROM _snowflake_update.routines() r WHERE r.signature <> ALL (kept_signatures) LOOP
        EXECUTE format('ALTER ROUTINE %s SET SCHEMA _snowflake_old', routine);
    END LOOP;
END
$$;

CALL _snowflake_update.clear_internals();

-- A rehearsal, with every released routine out of the way, shows which signatures the source has. The routines
-- that have one of those are then replaced where they are. They keep their OIDs, and so whatever uses them.
DO $$
DECLARE
    signatures pg_catalog.text[];
BEGIN
    BEGIN
        SET LOCAL session_replication_role = replica;  -- users' event triggers may call what is out of the way
        CALL _snowflake_update.set_routines_aside('{}');
        CALL _snowflake_update.run_parts();
        signatures := ARRAY(SELECT r.signature FROM _snowflake_update.routines() r);
        RAISE SQLSTATE 'SF000';
    EXCEPTION WHEN SQLSTATE 'SF000' THEN  -- raised just above, to roll the rehearsal back
    END;
    CALL _snowflake_update.set_routines_aside(signatures);
    CALL _snowflake_update.run_parts();
END
$$;
