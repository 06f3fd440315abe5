-- snowflake @VERSION@, portable edition: 64-bit, time-ordered IDs for PostgreSQL 14 to 18, in plain SQL.
--
-- Run this file as the database's owner. It installs into the first schema of search_path, and updates what
-- an earlier run installed. It is one statement, so it succeeds or fails whole. Then give the database a
-- number that no other has:
--
--     SELECT snowflake_set_worker(1);
--
-- On Citus, do both on the coordinator alone.

DO $install$
DECLARE
    caller_path pg_catalog.text := pg_catalog.current_setting('search_path');
    caller_role pg_catalog.text := pg_catalog.current_setting('role');
    citus_propagation pg_catalog.text := pg_catalog.current_setting('citus.enable_ddl_propagation', true);
    target pg_catalog.name := pg_catalog.current_schema();
    installed_in pg_catalog.name;
    edition_owner pg_catalog.name;
    is_first_run pg_catalog.bool;
    old_routines pg_catalog.oid[];
    old_definitions pg_catalog.text[];
    public_names pg_catalog.name[];
    obstacle record;
    part pg_catalog.text;
BEGIN
    SET LOCAL search_path = pg_catalog, pg_temp;
    PERFORM pg_advisory_xact_lock(hashtext('snowflake portable edition'), 0);  -- _snowflake.edition_lock()
    SELECT n.nspname INTO installed_in
    FROM pg_type alias JOIN pg_type t ON t.oid = alias.typbasetype JOIN pg_namespace n ON n.oid = t.typnamespace
    WHERE alias.typname = 'layout' AND alias.typnamespace = to_regnamespace('_snowflake');

    SELECT * INTO obstacle FROM (
        SELECT 'It needs PostgreSQL 14 or later.', 'Upgrade the server.'
        WHERE current_setting('server_version_num')::int < 140000
        UNION ALL
        SELECT 'This database has an extension named snowflake.', 'A database holds one edition. Keep that one.'
        FROM pg_extension WHERE extname = 'snowflake'
        UNION ALL
        SELECT 'search_path does not begin with a schema for it.', 'Run SET search_path = public first.'
        WHERE target IS NULL OR starts_with(target, 'pg_') OR target = '_snowflake'
        UNION ALL
        SELECT format('It is already in schema %I.', installed_in),
               format('To update it, run SET search_path = %I first.', installed_in)
        WHERE installed_in <> target
        UNION ALL
        SELECT format('Schema _snowflake belongs to %s.', n.nspowner::regrole),
               'Run this as that role, or rename the schema if it holds something else.'
        FROM pg_namespace n, pg_database d
        WHERE n.nspname = '_snowflake' AND d.datname = current_database()
            AND n.nspowner <> d.datdba AND pg_get_userbyid(n.nspowner) <> current_user
    ) o (detail, hint) LIMIT 1;
    IF FOUND THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = 'cannot install the portable edition of snowflake',
            DETAIL = obstacle.detail, HINT = obstacle.hint;
    END IF;

    -- What an administrator's update adds must belong to the owner of the rest, whose functions use it.
    SELECT min(pg_get_userbyid(p.proowner)) INTO edition_owner FROM pg_proc p
    WHERE p.pronamespace = to_regnamespace('_snowflake')
        OR p.proname = 'snowflake_set_worker' AND p.pronamespace = to_regnamespace(quote_ident(target))
    HAVING count(DISTINCT p.proowner) = 1 AND every(pg_get_userbyid(p.proowner) <> current_user
        AND pg_has_role(p.proowner, 'MEMBER') AND has_schema_privilege(p.proowner, target, 'CREATE'));
    PERFORM set_config('role', edition_owner, true) WHERE edition_owner IS NOT NULL;

    IF to_regproc('_snowflake.begin_shared_change') IS NOT NULL THEN  -- it refuses on a Citus worker
        PERFORM _snowflake.begin_shared_change();
    END IF;
    is_first_run := to_regtype('_snowflake.parsed_layout') IS NULL;
    old_routines := ARRAY(SELECT p.oid FROM pg_proc p WHERE starts_with(p.proname, 'snowflake_'));
    old_definitions := ARRAY(
        SELECT pg_get_functiondef(p.oid) FROM pg_proc p WHERE citus_propagation IS NOT NULL AND p.prokind <> 'a'
            AND (p.oid = ANY (old_routines) OR p.pronamespace = to_regnamespace('_snowflake')));
    PERFORM set_config('search_path', format('%I, pg_temp', target), true);
    -- On Citus the parts run here alone, and what the workers need is sent afterwards.
    PERFORM set_config('citus.enable_ddl_propagation', 'off', true) WHERE citus_propagation IS NOT NULL;
    FOREACH part IN ARRAY ARRAY[
@PARTS@
    ] LOOP
        public_names := public_names
            || ARRAY(SELECT m[1]::name FROM regexp_matches(part, '^CREATE FUNCTION (snowflake_[a-z_]+)', 'gn') m);
        -- A first run replaces nothing: a function that has one of our names is somebody's own.
        IF NOT is_first_run THEN
            part := replace(part, E'\nCREATE FUNCTION', E'\nCREATE OR REPLACE FUNCTION');
            part := replace(part, E'\nCREATE VIEW', E'\nCREATE OR REPLACE VIEW');
        END IF;
        EXECUTE part;
    END LOOP;
    EXECUTE format('CREATE OR REPLACE FUNCTION _snowflake.public_names() RETURNS name[] LANGUAGE sql IMMUTABLE'
                   ' RETURN %L::name[]', ARRAY(SELECT DISTINCT unnest(public_names) ORDER BY 1));
    PERFORM set_config('citus.enable_ddl_propagation', citus_propagation, true) WHERE citus_propagation IS NOT NULL;
    PERFORM _snowflake.begin_shared_change();
    PERFORM _snowflake.set_privileges(
        ARRAY(SELECT r.routine FROM _snowflake.public_routines() r WHERE r.routine <> ALL (old_routines)));
    PERFORM _snowflake.share_objects();
    PERFORM _snowflake.update_shared_functions(old_definitions);
    PERFORM set_config('role', caller_role, true) WHERE edition_owner IS NOT NULL;
    PERFORM _snowflake.forget_dropped_tables();
    PERFORM _snowflake.mend_old_keys();
    PERFORM _snowflake.find_old_keys();
    PERFORM _snowflake.share_state();
    COMMENT ON SCHEMA _snowflake IS 'Internals of snowflake @VERSION@, portable edition';
    PERFORM set_config('search_path', caller_path, true);
END
$install$;
