-- The public routines. They do not pin search_path, because "also" is read by the caller's; so they
-- use only qualified names and no operator. NULL stands for an option's default.
--
-- JIT would take longer to compile the engine's catalog queries than they take to run. It is switched off
-- here, and for procedures that commit, in each function that begins one of their transactions.

CREATE FUNCTION @extschema@.snowflake_migration_plan(
    tbl regclass, key name DEFAULT NULL, also text[] DEFAULT NULL, time_from name DEFAULT NULL,
    time_zone text DEFAULT NULL, bad_time text DEFAULT 'error', keep_old_as name DEFAULT NULL,
    layout @extschema@.snowflake_layout DEFAULT NULL, worker int DEFAULT NULL, lock_timeout text DEFAULT NULL,
    retries int DEFAULT NULL, activate boolean DEFAULT true, online boolean DEFAULT false,
    accept text[] DEFAULT NULL, renumber boolean DEFAULT NULL, exclude text[] DEFAULT NULL)
RETURNS TABLE (step int, severity text, object text, detail text, sql text, code text)
LANGUAGE sql SET jit = off AS $$
    SELECT (pg_catalog.row_number() OVER (ORDER BY p.step))::int, p.severity, p.object, p.detail, p.sql, p.code
    FROM _snowflake.plan(_snowflake.request_of(
        CASE WHEN online THEN 'shadow' ELSE 'one-call' END, ARRAY[tbl], NULL, key, also, time_from, time_zone,
        bad_time, keep_old_as, layout, worker, lock_timeout, retries, activate, renumber, false, accept, exclude)) p
    WHERE pg_catalog.textne(p.code, 'totals') AND pg_catalog.textne(p.code, 'key')
$$;
COMMENT ON FUNCTION @extschema@.snowflake_migration_plan IS
    'The blockers, warnings and steps of migrating a key to snowflake IDs; changes nothing';

CREATE FUNCTION @extschema@.snowflake_migration_plan_all(
    tables regclass[] DEFAULT NULL, schemas name[] DEFAULT NULL, key name DEFAULT NULL, also text[] DEFAULT NULL,
    time_from name DEFAULT NULL, time_zone text DEFAULT NULL, bad_time text DEFAULT 'error',
    keep_old_as name DEFAULT NULL, layout @extschema@.snowflake_layout DEFAULT NULL, worker int DEFAULT NULL,
    lock_timeout text DEFAULT NULL, retries int DEFAULT NULL, activate boolean DEFAULT true,
    renumber boolean DEFAULT NULL, skip_blocked boolean DEFAULT false, accept text[] DEFAULT NULL,
    method text DEFAULT 'one-call', exclude text[] DEFAULT NULL)
RETURNS TABLE (step int, severity text, code text, object text, detail text, sql text)
LANGUAGE sql SET jit = off AS $$
    SELECT * FROM _snowflake.plan(_snowflake.request_of(
        coalesce(method, 'one-call'), tables, schemas, key, also, time_from, time_zone, bad_time, keep_old_as, layout,
        worker, lock_timeout, retries, activate, renumber, skip_blocked, accept, exclude))
$$;
COMMENT ON FUNCTION @extschema@.snowflake_migration_plan_all IS
    'The blockers, warnings, steps and totals of migrating many keys at once; changes nothing';

CREATE PROCEDURE @extschema@.snowflake_migrate(
    tbl regclass, key name DEFAULT NULL, also text[] DEFAULT NULL, time_from name DEFAULT NULL,
    time_zone text DEFAULT NULL, bad_time text DEFAULT 'error', keep_old_as name DEFAULT NULL,
    layout @extschema@.snowflake_layout DEFAULT NULL, worker int DEFAULT NULL, lock_timeout text DEFAULT NULL,
    retries int DEFAULT NULL, activate boolean DEFAULT true, accept text[] DEFAULT NULL, renumber boolean DEFAULT NULL,
    exclude text[] DEFAULT NULL)
LANGUAGE sql SET jit = off AS $$
    SELECT _snowflake.migrate(_snowflake.request_of(
        'one-call', ARRAY[tbl], NULL, key, also, time_from, time_zone, bad_time, keep_old_as, layout, worker,
        lock_timeout, retries, activate, renumber, false, accept, exclude))
$$;
COMMENT ON PROCEDURE @extschema@.snowflake_migrate IS
    'Migrates a key, and all that refers to it, to snowflake IDs in one transaction';

CREATE PROCEDURE @extschema@.snowflake_migrate_all(
    tables regclass[] DEFAULT NULL, schemas name[] DEFAULT NULL, key name DEFAULT NULL, also text[] DEFAULT NULL,
    time_from name DEFAULT NULL, time_zone text DEFAULT NULL, bad_time text DEFAULT 'error',
    keep_old_as name DEFAULT NULL, layout @extschema@.snowflake_layout DEFAULT NULL, worker int DEFAULT NULL,
    lock_timeout text DEFAULT NULL, retries int DEFAULT NULL, activate boolean DEFAULT true,
    renumber boolean DEFAULT NULL, skip_blocked boolean DEFAULT false, accept text[] DEFAULT NULL,
    exclude text[] DEFAULT NULL)
LANGUAGE sql SET jit = off AS $$
    SELECT _snowflake.migrate(_snowflake.request_of(
        'one-call', tables, schemas, key, also, time_from, time_zone, bad_time, keep_old_as, layout, worker,
        lock_timeout, retries, activate, renumber, skip_blocked, accept, exclude))
$$;
COMMENT ON PROCEDURE @extschema@.snowflake_migrate_all IS
    'Migrates many keys to snowflake IDs in one transaction, rewriting each table once';

CREATE PROCEDURE @extschema@.snowflake_migrate_activate(
    tbl regclass, key name DEFAULT NULL, lock_timeout text DEFAULT NULL, retries int DEFAULT NULL,
    layout @extschema@.snowflake_layout DEFAULT NULL, accept text[] DEFAULT NULL, exclude text[] DEFAULT NULL)
LANGUAGE sql SET jit = off AS $$
    SELECT _snowflake.activate_widened(_snowflake.request_of(
        'one-call', ARRAY[tbl], key => coalesce(key, _snowflake.widened_key(tbl)), layout => layout,
        lock_timeout => lock_timeout, retries => retries, accept => accept, exclude => exclude))
$$;
COMMENT ON PROCEDURE @extschema@.snowflake_migrate_activate IS
    'Makes the generator the default of a key that has been widened';

CREATE FUNCTION @extschema@.snowflake_survey(schemas name[] DEFAULT NULL)
RETURNS TABLE (tbl regclass, key name, key_type text, source text, used float8, family_tables int,
               family_bytes bigint, blockers int, blocker_codes text[])
LANGUAGE sql SET jit = off AS $$
    SELECT * FROM _snowflake.survey(_snowflake.request_of('one-call', NULL, schemas))
$$;
COMMENT ON FUNCTION @extschema@.snowflake_survey IS
    'Each key that you could migrate or have migrated, the closest to overflow first; changes nothing';

CREATE FUNCTION @extschema@.snowflake_migration_script(
    tables regclass[] DEFAULT NULL, schemas name[] DEFAULT NULL, key name DEFAULT NULL, also text[] DEFAULT NULL,
    time_from name DEFAULT NULL, time_zone text DEFAULT NULL, bad_time text DEFAULT 'error',
    keep_old_as name DEFAULT NULL, layout @extschema@.snowflake_layout DEFAULT NULL, worker int DEFAULT NULL,
    lock_timeout text DEFAULT NULL, retries int DEFAULT NULL, activate boolean DEFAULT true,
    renumber boolean DEFAULT NULL, skip_blocked boolean DEFAULT false, accept text[] DEFAULT NULL,
    exclude text[] DEFAULT NULL)
RETURNS text
LANGUAGE sql SET jit = off AS $$
    SELECT _snowflake.script(_snowflake.request_of(
        'one-call', tables, schemas, key, also, time_from, time_zone, bad_time, keep_old_as, layout, worker,
        lock_timeout, retries, activate, renumber, skip_blocked, accept, exclude))
$$;
COMMENT ON FUNCTION @extschema@.snowflake_migration_script IS
    'A script that widens integer keys in a database with this schema and the portable edition; changes nothing';
