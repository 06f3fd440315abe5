-- Keeps users' views and parsed routines that use an object which is made anew, such as a routine
-- that gains an argument. Their text is taken before anything moves, and read again afterwards, so
-- that the same names find the new objects. Replacing keeps their own grants and dependants.

CREATE FUNCTION _snowflake_update.definitions()
RETURNS TABLE (classid oid, objid oid, owner oid, statement text)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET extra_float_digits = 3 AS $$
    WITH users AS (
        SELECT d.classid, d.objid FROM pg_depend d
        JOIN _snowflake_update.members() m ON (m.classid, m.objid) = (d.refclassid, d.refobjid)
        EXCEPT SELECT * FROM _snowflake_update.members())
    SELECT u.classid, u.objid, c.relowner,
           format('CREATE OR REPLACE VIEW %s %s AS %s', c.oid::regclass,
                  'WITH (' || array_to_string(c.reloptions, ', ') || ')', pg_get_viewdef(c.oid))
    FROM users u JOIN pg_rewrite r ON (r.tableoid, r.oid) = (u.classid, u.objid) JOIN pg_class c ON c.oid = r.ev_class
    WHERE r.ev_type = '1' AND c.relkind = 'v'
      AND (c.tableoid, c.oid) NOT IN (SELECT * FROM _snowflake_update.members())
    UNION ALL
    SELECT u.classid, u.objid, p.proowner, pg_get_functiondef(p.oid)
    FROM users u JOIN pg_proc p ON (p.tableoid, p.oid) = (u.classid, u.objid) WHERE p.prosqlbody IS NOT NULL
$$;

CREATE UNLOGGED TABLE _snowflake_update.released_definitions AS SELECT * FROM _snowflake_update.definitions();

-- As its owner, because reading a definition can run that user's code, in a domain's check.
CREATE PROCEDURE _snowflake_update.rebind_dependants()
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake_update.run_outside_extension(saved.statement, saved.owner)
    FROM _snowflake_update.released_definitions saved
    WHERE EXISTS (SELECT FROM pg_depend d WHERE (d.classid, d.objid) = (saved.classid, saved.objid)
                                            AND _snowflake_update.is_set_aside(d.refclassid, d.refobjid))
$$;
