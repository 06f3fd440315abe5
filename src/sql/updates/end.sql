-- Hands users' privileges and views over to the new objects, and drops the old ones.

CALL _snowflake_update.forget_default_grants();
CALL _snowflake_update.redo_changes();
CALL _snowflake_update.rebind_dependants();

-- CASCADE must take nothing along but the parts of what was set aside, such as a view's rule.
CREATE PROCEDURE _snowflake_update.refuse_dependants()
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    dependants text;
BEGIN
    WITH RECURSIVE doomed(classid, objid) AS (
        SELECT d.classid, d.objid FROM pg_depend d
        WHERE d.refclassid = 'pg_namespace'::regclass AND d.refobjid = '_snowflake_old'::regnamespace
        UNION
        SELECT d.classid, d.objid FROM pg_depend d JOIN doomed o ON (o.classid, o.objid) = (d.refclassid, d.refobjid)
        WHERE d.deptype IN ('a', 'i'))
    SELECT string_agg(DISTINCT format('%s depends on %s', pg_describe_object(d.classid, d.objid, d.objsubid),
                                      pg_describe_object(d.refclassid, d.refobjid, 0)), E'\n')
    INTO dependants
    FROM pg_depend d JOIN doomed o ON (o.classid, o.objid) = (d.refclassid, d.refobjid)
    WHERE (d.classid, d.objid) NOT IN (TABLE doomed);
    IF dependants IS NOT NULL THEN
        RAISE dependent_objects_still_exist USING
            MESSAGE = 'cannot update snowflake, because objects depend on parts of it that change',
            DETAIL = dependants, HINT = 'Drop those objects, update, and create them again.';
    END IF;
END
$$;
CALL _snowflake_update.refuse_dependants();

DROP SCHEMA _snowflake_old, _snowflake_update CASCADE;
