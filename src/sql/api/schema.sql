-- Rails loads a schema by creating every schema and then the extensions, so an empty _snowflake
-- is adopted. Whoever could put objects into it could have our routines run them.
DO $$
DECLARE
    found_schema pg_catalog.pg_namespace;
    fault pg_catalog.text;
    caller_path pg_catalog.text := pg_catalog.current_setting('search_path');
BEGIN
    SET LOCAL search_path = pg_catalog, pg_temp;
    SELECT * INTO found_schema FROM pg_namespace n WHERE n.nspname = '_snowflake';
    fault := CASE
        WHEN NOT (SELECT r.rolsuper FROM pg_roles r WHERE r.oid = found_schema.nspowner)
            THEN format('It belongs to %s, who is not a superuser.', found_schema.nspowner::regrole)
        WHEN EXISTS (SELECT FROM aclexplode(found_schema.nspacl) a
                     WHERE a.privilege_type = 'CREATE' AND a.grantee <> found_schema.nspowner)
            THEN 'Roles other than its owner may create objects in it.'
        WHEN EXISTS (SELECT FROM pg_depend d
                     WHERE (d.refclassid, d.refobjid) = ('pg_namespace'::regclass, found_schema.oid))
            THEN 'It is not empty, or it was named as the extension''s own schema.'
    END;
    IF fault IS NOT NULL THEN
        RAISE duplicate_schema USING MESSAGE = 'schema "_snowflake" already exists', DETAIL = fault,
            HINT = 'The extension keeps its internals under that name. Rename or drop that schema.';
    ELSIF found_schema.oid IS NULL THEN
        CREATE SCHEMA _snowflake;
    ELSE
        ALTER EXTENSION snowflake ADD SCHEMA _snowflake;
    END IF;
    PERFORM set_config('search_path', caller_path, true);
END
$$;
COMMENT ON SCHEMA _snowflake IS 'Internals of the snowflake extension';
