-- The copy method's part of a key's record. It holds names and options, never SQL, since the next
-- call may have more rights than the role that could write to it.
--
--   details.run         the same for all keys of one migration until their swap, and then for those of one group
--   details.part_of     of a swapped key, the run of the groups that are still to come
--   details.options     those that the first call gave, and that later ones must keep
--   details.sources     the OIDs whose work tables are in use
--   details.after_swap  [{relation, place, refresh}]: what is yet to be analyzed or refreshed

CREATE FUNCTION _snowflake.kept_options(request _snowflake.request) RETURNS jsonb
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT jsonb_strip_nulls(jsonb_build_object(
        'time_from', request.time_from, 'time_zone', request.time_zone, 'keep_old_as', request.keep_old_as,
        'layout', request.layout, 'worker', request.worker, 'renumber', request.renumber))
$$;

-- The records of every migration on one of these tables that is being copied, or is not tidied up.
CREATE FUNCTION _snowflake.copy_records(tables regclass[]) RETURNS SETOF _snowflake.state
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT * FROM _snowflake.state s
    WHERE (s.method = 'copy' OR NOT s.record ? 'pending')
      AND s.details->'run' IN (SELECT t.details->'run' FROM _snowflake.state t WHERE t.tbl = ANY (tables))
$$;

-- The run of a group's keys, if that has more groups to come.
CREATE FUNCTION _snowflake.run_with_other_keys(job _snowflake.job) RETURNS jsonb
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT s.details->'run' FROM _snowflake.copy_records(ARRAY[(job.keys[1]).tbl]) s
    WHERE s.record ? 'pending' AND s.tbl NOT IN (SELECT k.tbl FROM unnest(job.keys) k) LIMIT 1
$$;

-- The tables of a run's earlier groups. It is done with their keys, even if a later call names them with other options.
CREATE FUNCTION _snowflake.swapped_tables(run jsonb) RETURNS regclass[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT s.tbl FROM _snowflake.state s WHERE s.details->'part_of' = run AND NOT s.record ? 'pending')
$$;

CREATE FUNCTION _snowflake.forget_ended_runs(tables regclass[]) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    UPDATE _snowflake.state s SET details = nullif(s.details - 'part_of', '{}')
    WHERE s.tbl = ANY (tables) AND s.details ? 'part_of'
      AND s.details->'part_of' NOT IN (SELECT r.details->'run' FROM _snowflake.state r WHERE r.details ? 'run')
$$;

-- The references that the first call named, as entries of "also". Those that it found are found again.
CREATE FUNCTION _snowflake.pending_references(keys _snowflake.table_column[]) RETURNS text[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(
        SELECT _snowflake.also_text(r, k.rel)
        FROM unnest(keys) k, _snowflake.record_of(k.rel, k.col) record,
             unnest(_snowflake.recorded_references(record)) r
        WHERE r.is_new AND ROW(r.rel, r.col)::_snowflake.table_column <> ALL (_snowflake.recorded_finds(record)))
$$;

-- A request with the options that a later call may change, where it leaves them out.
CREATE FUNCTION _snowflake.with_pending_options(request _snowflake.request, pending jsonb) RETURNS _snowflake.request
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    request.bad_time := coalesce(request.bad_time, pending->>'bad_time');
    request.accept := request.accept || ARRAY(SELECT jsonb_array_elements_text(pending->'accept'));
    request.lock_timeout := coalesce(request.lock_timeout, pending->>'lock_timeout');
    request.retries := coalesce(request.retries, (pending->>'retries')::int);
    request.activate := request.activate AND (pending->>'activate')::boolean IS NOT FALSE;
    RETURN request;
END
$$;

-- A request with the options that its migration started with.
CREATE FUNCTION _snowflake.resumed_request(request _snowflake.request, keys _snowflake.table_column[], started jsonb)
RETURNS _snowflake.request LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    pending jsonb := _snowflake.record_of((keys[1]).rel, (keys[1]).col)->'pending';
    differing text := (
        SELECT string_agg(o.key, ', ') FROM jsonb_each(_snowflake.kept_options(request)) o
        WHERE o.value IS DISTINCT FROM coalesce(started->o.key, pending->o.key));
BEGIN
    IF differing IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('the migration of %s was started with another value for %s', (keys[1]).rel, differing),
            HINT = 'Leave that out to resume it, or abort it and start again.';
    END IF;
    request := jsonb_populate_record(request, _snowflake.kept_options(jsonb_populate_record(request, started)));
    request.also := _snowflake.pending_references(keys) || request.also;
    RETURN _snowflake.with_pending_options(request, pending);
END
$$;

-- A text key's rows decide whether it keeps its values, and one that is written meanwhile must not.
CREATE FUNCTION _snowflake.require_same_change(k _snowflake.key) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    started text := _snowflake.record_of(k.tbl, k.col)->'pending'->>'change';
BEGIN
    IF started <> k.change THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('the migration of %s was started to %s it, and would now %s it',
                             _snowflake.column_name(k.tbl, k.col), started, k.change),
            DETAIL = 'A key keeps its values only if all of them are integers.',
            HINT = 'Correct its rows and run this again, or abort the migration and start again.';
    END IF;
END
$$;

-- Whether some keys have the request's time column, or were started with it. In a migration that is resumed, all the
-- tables that have it may be done.
CREATE FUNCTION _snowflake.needs_time_from(request _snowflake.request, keys _snowflake.table_column[]) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT request.time_from IS NOT NULL AND EXISTS (
        SELECT FROM unnest(keys) k
        WHERE _snowflake.base_type(k.rel, request.time_from) = ANY ('{timestamptz,timestamp,date}'::regtype[])
           OR _snowflake.record_of(k.rel, k.col)->'pending'->>'time_from' = request.time_from)
$$;

-- The job of a call, and its details. Naming one table of a migration resumes all of it.
CREATE FUNCTION _snowflake.copy_job(request _snowflake.request, OUT job _snowflake.job, OUT details jsonb)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    asked _snowflake.table_column[] := _snowflake.requested_columns(request);
    pending record;
BEGIN
    SELECT array_agg(ROW(s.tbl, s.key)::_snowflake.table_column ORDER BY s.tbl::text COLLATE "C") AS keys,
           array_agg(s.tbl) AS tables, count(DISTINCT s.details->'run') AS runs, (array_agg(s.details))[1] AS details
    INTO pending
    FROM _snowflake.copy_records(ARRAY(SELECT c.rel FROM unnest(asked) c WHERE c.rel <> ALL (request.other_tables))) s
    WHERE s.record ? 'pending';
    IF pending.runs > 1 THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = 'these tables belong to different online migrations',
            HINT = 'Resume or abort each by itself; snowflake_migrations has the commands.';
    ELSIF pending.runs = 1 THEN
        request := _snowflake.resumed_request(request, pending.keys, pending.details->'options');
        request.other_tables := request.other_tables || _snowflake.swapped_tables(pending.details->'run');
        asked := pending.keys || ARRAY(SELECT c FROM unnest(asked) c WHERE c <> ALL (pending.keys)
                                       AND (request.key IS NOT NULL OR c.rel <> ALL (pending.tables)));
    END IF;
    request.renumber := _snowflake.asks_to_renumber(request);
    details := jsonb_build_object('run', coalesce(pending.details->>'run', gen_random_uuid()::text),
                                  'options', _snowflake.kept_options(request));
    IF pending.runs = 1 AND NOT _snowflake.needs_time_from(request, asked) THEN
        request.time_from := NULL;
    END IF;
    job := _snowflake.job_for(request, asked);
    PERFORM _snowflake.require_same_change(k) FROM unnest(job.keys) k WHERE pending.runs = 1;
    PERFORM _snowflake.check_activation(job);
    job.keys := ARRAY(
        SELECT jsonb_populate_record(k, jsonb_build_object('map', _snowflake.work_table_name('ids' || a.attnum, k.tbl)))
        FROM unnest(job.keys) k LEFT JOIN pg_attribute a ON (a.attrelid, a.attname) = (k.tbl, k.col) ORDER BY k.number);
END
$$;

-- Work tables last only while a record names their sources.
CREATE FUNCTION _snowflake.copy_record_sources(m _snowflake.migration, shared jsonb) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    UPDATE _snowflake.state s SET details = shared || jsonb_build_object('sources', k.tbl::oid || used.sources)
    FROM unnest((m.job).keys) k LEFT JOIN (
        SELECT number, array_agg(x.rel::oid) AS sources
        FROM unnest(_snowflake.copy_sources(m)) x, unnest(x.key_numbers) number GROUP BY number) used USING (number)
    WHERE (s.tbl, s.key) = (k.tbl, k.col)
$$;

-- Keys that an earlier call recorded, and that are left out now, are forgotten.
CREATE FUNCTION _snowflake.copy_save(m _snowflake.migration, shared jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM _snowflake.forget_pending(_snowflake.recorded_job(array_agg(ROW(s.tbl, s.key)::_snowflake.table_column)))
    FROM _snowflake.state s WHERE s.details->'run' = shared->'run' AND s.record ? 'pending' HAVING count(*) > 0;
    PERFORM _snowflake.record_pending(m.job, 'copy');
    PERFORM _snowflake.copy_record_sources(m, shared);
END
$$;

-- Forgets the migration that a table is part of, and returns its job. Its work tables are then unused.
CREATE FUNCTION _snowflake.copy_abort(tbl regclass) RETURNS _snowflake.job
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    job _snowflake.job := _snowflake.recorded_job(ARRAY(
        SELECT ROW(s.tbl, s.key)::_snowflake.table_column FROM _snowflake.copy_records(ARRAY[tbl]) s
        WHERE s.record ? 'pending'));
BEGIN
    PERFORM _snowflake.claim(ARRAY(SELECT k.tbl FROM unnest(job.keys) k), false);
    PERFORM _snowflake.forget_pending(job);
    RETURN job;
END
$$;
