-- The public routines that go back. Like those of public.sql, they do not pin search_path.

CREATE PROCEDURE @extschema@.snowflake_migrate_undo(
    tbl regclass, key name DEFAULT NULL, lock_timeout text DEFAULT NULL, retries int DEFAULT NULL)
LANGUAGE sql SET jit = off AS $$
    SELECT _snowflake.undo(_snowflake.request_of(
        'one-call', ARRAY[tbl], key => key, lock_timeout => lock_timeout, retries => retries))
$$;
COMMENT ON PROCEDURE @extschema@.snowflake_migrate_undo IS
    'Goes back after a migration: to the old default, and to the old keys if they were renumbered';
