-- The phases of the shadow method. None pins search_path: start reads "also" by the caller's, and a procedure
-- with a SET clause cannot commit. So they use only qualified names and no operator. NULL stands for a default.

CREATE PROCEDURE @extschema@.snowflake_migrate_start(
    tbl regclass, key name DEFAULT NULL, also text[] DEFAULT NULL, time_from name DEFAULT NULL,
    time_zone text DEFAULT NULL, bad_time text DEFAULT NULL, keep_old_as name DEFAULT NULL,
    layout @extschema@.snowflake_layout DEFAULT NULL, worker int DEFAULT NULL, lock_timeout text DEFAULT NULL,
    retries int DEFAULT NULL, activate boolean DEFAULT true, accept text[] DEFAULT NULL, renumber boolean DEFAULT NULL,
    exclude text[] DEFAULT NULL)
LANGUAGE sql SET jit = off AS $$
    SELECT _snowflake.shadow_start(_snowflake.request_of(
        'shadow', ARRAY[tbl], NULL, key, also, time_from, time_zone, bad_time, keep_old_as, layout, worker,
        lock_timeout, retries, activate, renumber, false, accept, exclude))
$$;
COMMENT ON PROCEDURE @extschema@.snowflake_migrate_start IS
    'Starts an online migration: adds shadow columns, and triggers that keep them in step';

CREATE PROCEDURE @extschema@.snowflake_migrate_backfill(
    tbl regclass, key name DEFAULT NULL, batch_size int DEFAULT NULL, pause interval DEFAULT NULL,
    max_lag interval DEFAULT NULL, lock_timeout text DEFAULT NULL, retries int DEFAULT NULL)
LANGUAGE plpgsql AS $$
DECLARE
    pace _snowflake.pace := _snowflake.pace_of('backfill', batch_size, pause, max_lag);
    state _snowflake.shadow_state := _snowflake.shadow_resume(tbl, key, lock_timeout, retries);
BEGIN
    CALL _snowflake.shadow_backfill(state, pace);
END
$$;
COMMENT ON PROCEDURE @extschema@.snowflake_migrate_backfill IS
    'Fills the shadow columns of an online migration in batches, committing each; resumes where it stopped';

CREATE FUNCTION @extschema@.snowflake_migrate_indexes(tbl regclass, key name DEFAULT NULL,
    lock_timeout text DEFAULT NULL, retries int DEFAULT NULL)
RETURNS SETOF text LANGUAGE sql SET jit = off AS $$
    SELECT _snowflake.shadow_index_statements(_snowflake.shadow_resume(tbl, key, lock_timeout, retries))
$$;
COMMENT ON FUNCTION @extschema@.snowflake_migrate_indexes IS
    'The statements that are still needed to index the shadow columns; run them in order, outside a transaction';

CREATE FUNCTION @extschema@.snowflake_migrate_verify(tbl regclass, key name DEFAULT NULL,
    lock_timeout text DEFAULT NULL, retries int DEFAULT NULL)
RETURNS TABLE (object text, problem text) LANGUAGE sql SET jit = off AS $$
    SELECT * FROM _snowflake.shadow_verify(_snowflake.shadow_resume(tbl, key, lock_timeout, retries))
$$;
COMMENT ON FUNCTION @extschema@.snowflake_migrate_verify IS
    'Checks every row of an online migration; returns what stops it from finishing, so no rows is good';

CREATE PROCEDURE @extschema@.snowflake_migrate_finish(
    tbl regclass, key name DEFAULT NULL, lock_timeout text DEFAULT NULL, retries int DEFAULT NULL,
    activate boolean DEFAULT NULL, accept text[] DEFAULT NULL, batch_size int DEFAULT NULL,
    pause interval DEFAULT NULL, max_lag interval DEFAULT NULL, exclude text[] DEFAULT NULL)
LANGUAGE plpgsql AS $$
DECLARE
    pace _snowflake.pace := _snowflake.pace_of('copy', batch_size, pause, max_lag);
    state _snowflake.shadow_state := _snowflake.shadow_to_finish(
        _snowflake.shadow_resume(tbl, key, lock_timeout, retries), activate, accept, exclude);
BEGIN
    CALL _snowflake.shadow_finish(state, pace);
END
$$;
COMMENT ON PROCEDURE @extschema@.snowflake_migrate_finish IS
    'Gives the columns of an online migration the values of their shadows, and turns the generator on';

CREATE FUNCTION @extschema@.snowflake_migrate_claim(tbl regclass) RETURNS void
LANGUAGE sql AS $$
    SELECT _snowflake.claim(ARRAY[tbl], true)
$$;
COMMENT ON FUNCTION @extschema@.snowflake_migrate_claim IS
    'Keeps other sessions from running a table''s migration, until this one ends or has an error';
