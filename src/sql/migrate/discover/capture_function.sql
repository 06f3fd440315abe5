-- Captures routines that have a parsed SQL body, or that take or return a dependent view's rows.

CREATE FUNCTION _snowflake.capture_function(d _snowflake.dependant)
RETURNS _snowflake.dependant
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target text := 'ROUTINE ' || d.objid::regprocedure::text;
BEGIN
    d.drop_sql := 'DROP ' || target;
    d.create_sql := ARRAY[rtrim(pg_get_functiondef(d.objid), E'\n')];
    d.settings_sql := ARRAY[format('ALTER %s OWNER TO %s', target, d.owner::regrole)]
        || _snowflake.notes_sql(target, d.classid, d.objid)
        || (SELECT _snowflake.privileges_sql(target, p.proacl, d.owner, 'f', p.pronamespace)
            FROM pg_proc p WHERE p.oid = d.objid);
    RETURN d;
END
$$;
