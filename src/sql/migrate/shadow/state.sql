-- This method's part of a migration's record. It holds names and numbers only, never SQL: whoever runs the next
-- phase may have more rights than the role that could write to it.
--
--   details.prefix    the start of the names of its functions and tables, and details.home their schema
--   details.trigger   the end of its triggers' names
--   details.columns   {table: [column, ...]}, for those that got shadows
--   details.grants    the column grants that start copied to the shadows
--   details.cursors   {table: how far the backfill has come}
--   details.verified  the triggers' stamp when verification last held
--   details.sources   the tables that finish has begun to copy

CREATE TYPE _snowflake.shadow_state AS (
    job      _snowflake.job,
    key      _snowflake.key,       -- the job's only one
    phase    text,                 -- NULL before start
    details  jsonb,
    family   _snowflake.member[],
    shadowed _snowflake.member[]   -- the members that have shadows, or that start will give them
);

CREATE FUNCTION _snowflake.shadow_is_preparing(phase text) RETURNS boolean
LANGUAGE sql IMMUTABLE RETURN coalesce(phase = ANY ('{backfill,indexes,verify,ready}'::text[]), false);

-- Whether a record names objects that are not its migration's. Its names come from the table's name and OID, which
-- can change, so a mismatch counts only when another migration has those names.
CREATE FUNCTION _snowflake.shadow_is_altered(state _snowflake.shadow_state) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stem text := state.details->>'trigger';
BEGIN
    RETURN (_snowflake.is_our_name(stem) AND length(stem) = length(_snowflake.shadow_stem(state.key))
            AND state.details->>'prefix' = stem || '_') IS NOT TRUE
        OR stem <> _snowflake.shadow_stem(state.key)
           AND EXISTS (SELECT FROM _snowflake.state s WHERE s.tbl <> (state.key).tbl AND s.details->>'trigger' = stem);
END
$$;

-- The migration under way on a table, or else its latest, without its members; all NULL if it has had none.
CREATE FUNCTION _snowflake.shadow_find(tbl regclass, key name) RETURNS _snowflake.shadow_state
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    latest _snowflake.state := _snowflake.latest_record(tbl, key);
    state _snowflake.shadow_state;
BEGIN
    IF latest.phase IS NULL THEN
        RETURN state;
    ELSIF latest.phase NOT IN ('widened', 'done') AND latest.method <> 'online' THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('%s is being migrated by the %s method', tbl, latest.method),
            HINT = 'Run snowflake-migrate to carry on with that, or with --abort to undo it.';
    END IF;
    state.job := _snowflake.recorded_job(ARRAY[ROW(tbl, latest.key)::_snowflake.table_column]);
    state.key := (state.job).keys[1];
    state.phase := latest.phase;
    state.details := latest.details;
    IF _snowflake.shadow_is_preparing(state.phase) THEN
        IF _snowflake.shadow_is_altered(state) THEN
            RAISE data_corrupted USING MESSAGE = format('the record of the migration of %s has been altered', tbl),
                HINT = 'Put its details back as they were, from a backup of the database.';
        END IF;
        state.details := _snowflake.shadow_moved_details(state.details);
    END IF;
    RETURN state;
END
$$;

-- Claims a started migration for this transaction, and reads it. lock_timeout and retries replace its own.
CREATE FUNCTION _snowflake.shadow_resume(tbl regclass, key name, lock_timeout text, retries int)
RETURNS _snowflake.shadow_state LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    state _snowflake.shadow_state;
BEGIN
    PERFORM _snowflake.claim(ARRAY[tbl], false);
    state := _snowflake.shadow_find(tbl, key);
    IF state.phase IS NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('no online migration of %s has been started',
                             coalesce(_snowflake.column_name(tbl, key), tbl::text)),
            HINT = format('CALL snowflake_migrate_start(%L), or run snowflake-migrate.', tbl);
    END IF;
    state.job := _snowflake.with_lock_options(state.job, lock_timeout, retries);
    IF _snowflake.shadow_is_preparing(state.phase) THEN
        state := _snowflake.shadow_with_members(state);
        PERFORM _snowflake.shadow_update_functions(state);
    END IF;
    RETURN state;
END
$$;

-- Moves to a phase, and merges `changes` into the details.
CREATE FUNCTION _snowflake.shadow_advance(k _snowflake.key, next_phase text, changes jsonb DEFAULT '{}')
RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    UPDATE _snowflake.state s
    SET phase = next_phase, details = coalesce(s.details, '{}') || changes, updated_at = clock_timestamp()
    WHERE s.tbl = k.tbl AND s.key = k.col
$$;

CREATE FUNCTION _snowflake.shadow_command(tbl regclass, phase text) RETURNS text
LANGUAGE sql STABLE RETURN _snowflake.next_command(tbl, NULL, 'online', phase, NULL);
