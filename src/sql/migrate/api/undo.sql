-- The public routines that go back. Like those of public.sql, they do not pin search_path.

CREATE PROCEDURE @extschema@.snowflake_migrate_undo(
    tbl regclass, key name DEFAULT NULL, lock_timeout text DEFAULT NULL, retries int DEFAULT NULL,
    renumber boolean DEFAULT NULL, exclude text[] DEFAULT NULL, accept text[] DEFAULT NULL)
LANGUAGE sql SET jit = off AS $$
    SELECT _snowflake.undo_one(_snowflake.request_of(
        'one-call', ARRAY[tbl], key => key, lock_timeout => lock_timeout, retries => retries, renumber => renumber,
        exclude => exclude, accept => accept))
$$;
COMMENT ON PROCEDURE @extschema@.snowflake_migrate_undo IS
    'Goes back after a migration: to the old keys, types and default';

CREATE PROCEDURE @extschema@.snowflake_migrate_undo_all(
    tables regclass[] DEFAULT NULL, schemas name[] DEFAULT NULL, key name DEFAULT NULL,
    lock_timeout text DEFAULT NULL, retries int DEFAULT NULL, renumber boolean DEFAULT NULL,
    exclude text[] DEFAULT NULL, accept text[] DEFAULT NULL)
LANGUAGE sql SET jit = off AS $$
    SELECT _snowflake.undo(_snowflake.request_of(
        'one-call', tables, schemas, key, lock_timeout => lock_timeout, retries => retries, renumber => renumber,
        exclude => exclude, accept => accept))
$$;
COMMENT ON PROCEDURE @extschema@.snowflake_migrate_undo_all IS
    'Goes back after the migration of many keys, in one transaction';
