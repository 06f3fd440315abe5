-- The public routines that serve both online methods, and the choice between those for each key.

-- Whether resuming the copy migration of a key would give the call no option that it does not have.
CREATE FUNCTION _snowflake.has_options_of(request _snowflake.request, s _snowflake.state) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    resumed _snowflake.request;
BEGIN
    request.renumber := _snowflake.asks_to_renumber(request);
    IF s.details->'options' IS DISTINCT FROM _snowflake.kept_options(request) THEN
        RETURN false;
    END IF;
    resumed := _snowflake.with_pending_options(request, s.record->'pending');
    RETURN _snowflake.job_options(_snowflake.empty_job(request))
           @> _snowflake.job_options(_snowflake.empty_job(resumed))
       AND coalesce(request.bad_time, 'error') = coalesce(resumed.bad_time, 'error');
END
$$;

-- The call, cut into parts that run one after the other: each migration that is under way on a table that it asks
-- for, and then the other keys, which are copied. So no key gets the method or the options of another. A copy
-- migration with the call's own options takes the other keys in, since they may have to change together.
CREATE FUNCTION _snowflake.online_parts(request _snowflake.request) RETURNS _snowflake.request[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    asked _snowflake.table_column[];
    part _snowflake.request;
    under_way record;
    parts _snowflake.request[];
    covered regclass[] := '{}'::regclass[];
BEGIN
    PERFORM _snowflake.check_request(request);
    asked := _snowflake.requested_columns(request);
    FOR under_way IN
        SELECT s.method, array_agg(s.tbl) AS tables, array_agg(s.tbl) FILTER (WHERE is_asked) AS asked_tables,
               (array_agg(s.details->'run'))[1] AS run,
               bool_and(_snowflake.has_options_of(request, s))
               AND count(*) FILTER (WHERE s.method = 'copy') OVER () = 1 AS takes_others
        FROM _snowflake.state s, LATERAL (
            SELECT (s.tbl, s.key) IN (SELECT c.rel, c.col FROM unnest(asked) c)
                   OR request.key IS NULL AND s.tbl = ANY (request.tables)) named(is_asked)
        WHERE s.phase NOT IN ('widened', 'done') AND (s.method = 'copy' OR request.method = 'auto')
        GROUP BY s.method, coalesce(s.details->>'run', s.tbl::text) HAVING bool_or(is_asked)
        ORDER BY min(s.started_at)
    LOOP
        CONTINUE WHEN under_way.takes_others;
        part := request;
        part.method := CASE under_way.method WHEN 'online' THEN 'shadow' ELSE 'copy' END;
        part.other_tables := ARRAY(SELECT c.rel FROM unnest(asked) c EXCEPT SELECT unnest(under_way.tables));
        parts := parts || part;
        covered := covered || under_way.asked_tables || _snowflake.swapped_tables(under_way.run);
    END LOOP;
    request.method := 'copy';
    request.other_tables := covered;
    IF parts IS NULL OR EXISTS (SELECT FROM unnest(asked) c WHERE c.rel <> ALL (covered)) THEN
        parts := parts || request;
    END IF;
    RETURN parts;
END
$$;

-- The shadow migration of a part.
CREATE FUNCTION _snowflake.shadow_of_part(part _snowflake.request) RETURNS _snowflake.shadow_state
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT _snowflake.shadow_resumed(
        _snowflake.shadow_resume((_snowflake.requested_tables(part))[1], NULL, part.lock_timeout, part.retries), part)
$$;

-- Refuses options that do not fit a later part before an earlier one has changed anything.
CREATE FUNCTION _snowflake.checked_parts(request _snowflake.request) RETURNS _snowflake.request[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    parts _snowflake.request[];
    part _snowflake.request;
BEGIN
    IF request.method NOT IN ('auto', 'copy') THEN
        PERFORM _snowflake.bad_option(format('invalid value for "method": %L', request.method),
                                      'Use ''auto'' or ''copy''. snowflake_migrate_start() begins the shadow method.');
    END IF;
    parts := _snowflake.online_parts(request);
    FOREACH part IN ARRAY parts[2:] LOOP
        IF part.method = 'shadow' THEN
            PERFORM _snowflake.shadow_of_part(part);
        ELSE
            PERFORM _snowflake.copy_job(part);
        END IF;
    END LOOP;
    RETURN parts;
END
$$;

-- A procedure that commits cannot pin search_path, so it uses only qualified names and no operator.
CREATE PROCEDURE @extschema@.snowflake_migrate_online(
    tables regclass[] DEFAULT NULL, schemas name[] DEFAULT NULL, key name DEFAULT NULL, also text[] DEFAULT NULL,
    time_from name DEFAULT NULL, time_zone text DEFAULT NULL, bad_time text DEFAULT NULL,
    keep_old_as name DEFAULT NULL, layout @extschema@.snowflake_layout DEFAULT NULL, worker int DEFAULT NULL,
    lock_timeout text DEFAULT NULL, retries int DEFAULT NULL, activate boolean DEFAULT true,
    renumber boolean DEFAULT NULL, skip_blocked boolean DEFAULT false, accept text[] DEFAULT NULL,
    batch_size int DEFAULT NULL, pause interval DEFAULT NULL, max_lag interval DEFAULT NULL,
    method text DEFAULT 'auto', exclude text[] DEFAULT NULL)
LANGUAGE plpgsql AS $$
DECLARE
    request _snowflake.request := _snowflake.request_of(
        coalesce(method, 'auto'), tables, schemas, key, also, time_from, time_zone, bad_time, keep_old_as, layout,
        worker, lock_timeout, retries, activate, renumber, skip_blocked, accept, exclude);
    pace _snowflake.pace := _snowflake.pace_of('copy', batch_size, pause, max_lag);
    part _snowflake.request;
    state _snowflake.shadow_state;
BEGIN
    COMMIT;  -- inside a transaction block, fails before any work is done
    FOREACH part IN ARRAY _snowflake.checked_parts(request) LOOP
        IF pg_catalog.texteq(part.method, 'copy') THEN
            CALL _snowflake.copy_migrate(part, pace);
        ELSE
            state := _snowflake.shadow_of_part(part);
            PERFORM _snowflake.shadow_keep_options(state);
            CALL _snowflake.shadow_backfill(state, _snowflake.pace_of('backfill', batch_size, pause, max_lag));
            CALL _snowflake.shadow_finish(state, pace);
        END IF;
    END LOOP;
END
$$;
COMMENT ON PROCEDURE @extschema@.snowflake_migrate_online IS
    'Migrates keys to snowflake IDs by copying their tables while they are in use; call it again to resume';

-- The record of the migration to abort; all NULL if the table has had none and no key is named.
CREATE FUNCTION _snowflake.record_to_abort(tbl regclass, key name, method text) RETURNS _snowflake.state
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    latest _snowflake.state := _snowflake.latest_record(tbl, key);
BEGIN
    IF latest.phase IS NULL AND key IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('no online migration of %s has been started', _snowflake.column_name(tbl, key)),
            HINT = 'snowflake_migrations lists the keys that are being migrated.';
    ELSIF NOT latest.record ? 'pending' THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('the migration of %s is past its swap, and cannot be aborted', tbl),
            DETAIL = format('It is in phase %s.', latest.phase),
            HINT = 'Once it has finished, snowflake_migrate_undo() goes back.';
    ELSIF method <> 'auto' AND latest.method <> _snowflake.recorded_method(method) THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('%s is not being migrated by the %s method', tbl, method),
            HINT = 'Leave the method out to abort it all the same.';
    END IF;
    RETURN latest;
END
$$;

-- With or without a migration to abort, it drops the work tables that none needs.
CREATE FUNCTION _snowflake.abort(tbl regclass, request _snowflake.request) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    job _snowflake.job := _snowflake.empty_job(request);
    latest _snowflake.state;
    state _snowflake.shadow_state;
BEGIN
    PERFORM _snowflake.check_request(request);
    IF tbl IS NOT NULL THEN
        PERFORM _snowflake.claim(ARRAY[tbl], false);
        latest := _snowflake.record_to_abort(tbl, request.key, request.method);
    ELSIF request.key IS NOT NULL THEN
        PERFORM _snowflake.bad_option('"key" needs a table', 'Name the table whose migration is to be aborted.');
    END IF;
    IF latest.method = 'copy' THEN
        job := _snowflake.with_lock_options(_snowflake.copy_abort(tbl), request.lock_timeout, request.retries);
    ELSIF latest.method IS NOT NULL THEN
        state := _snowflake.shadow_find(tbl, request.key);
        job := _snowflake.with_lock_options(state.job, request.lock_timeout, request.retries);
        state.job := job;
        PERFORM _snowflake.shadow_abort(state);
    END IF;
    PERFORM _snowflake.drop_unused_work_tables(job);
    IF latest.method IS NOT NULL THEN
        RAISE NOTICE 'aborted the online migration of %', _snowflake.job_name(job);
    ELSIF tbl IS NOT NULL THEN
        RAISE NOTICE 'no online migration of % has been started; nothing to abort', tbl;
    END IF;
END
$$;

CREATE PROCEDURE @extschema@.snowflake_migrate_abort(
    tbl regclass, key name DEFAULT NULL, lock_timeout text DEFAULT NULL, retries int DEFAULT NULL,
    method text DEFAULT 'auto')
LANGUAGE sql SET jit = off AS $$
    SELECT _snowflake.abort(tbl, _snowflake.request_of(
        coalesce(method, 'auto'), NULL, key => key, lock_timeout => lock_timeout, retries => retries))
$$;
COMMENT ON PROCEDURE @extschema@.snowflake_migrate_abort IS 'Undoes an online migration that has not been finished';
