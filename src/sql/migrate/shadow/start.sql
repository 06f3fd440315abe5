-- The first phase, and calls that repeat it.

-- The state that start would record.
CREATE FUNCTION _snowflake.shadow_new_state(job _snowflake.job) RETURNS _snowflake.shadow_state
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off AS $$
DECLARE
    stem text := _snowflake.shadow_stem(job.keys[1]);
    state _snowflake.shadow_state;
BEGIN
    state.job := job;
    state.key := job.keys[1];
    state.family := _snowflake.shadow_family(job);
    state.shadowed := ARRAY(SELECT f FROM unnest(state.family) f WHERE _snowflake.can_have_shadow(f));
    state.details := jsonb_build_object(
        'home', (SELECT n.nspname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
                 WHERE c.oid = (state.key).tbl),
        'prefix', stem || '_', 'trigger', stem, 'grants', _snowflake.shadow_grants(state.shadowed),
        'columns', (SELECT coalesce(jsonb_object_agg(t.rel::text, t.columns), '{}')
                    FROM _snowflake.shadow_tables(state.shadowed) t));
    state.key.map := _snowflake.shadow_object(state.details, 'map');
    state.job.keys[1] := state.key;
    RETURN state;
END
$$;

-- The migration as start finds it.
CREATE FUNCTION _snowflake.shadow_new_migration(state _snowflake.shadow_state) RETURNS _snowflake.migration
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    m _snowflake.migration := _snowflake.discover(state.job, family => state.family);
BEGIN
    m.shadowed := ARRAY(SELECT f.rel FROM unnest(state.shadowed) f);
    RETURN m;
END
$$;

-- A key's options, by the names of the arguments that give them.
CREATE FUNCTION _snowflake.shadow_options(k _snowflake.key) RETURNS jsonb
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT jsonb_build_object(
        'key', k.col, 'time_from', k.time_from, 'time_zone', k.time_zone, 'bad_time', k.bad_time,
        'keep_old_as', k.keep_old_as, 'layout', k.layout, 'worker', _snowflake.worker_of(k),
        'renumber', k.change = 'renumber')
$$;

-- A later call may leave options out, but not change them, nor name another reference.
CREATE FUNCTION _snowflake.shadow_require_same_options(started _snowflake.key, request _snowflake.request)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    asked _snowflake.key := (
        SELECT k FROM unnest((_snowflake.job_for(
            request, ROW(started.tbl, coalesce(request.key, started.col))::_snowflake.table_column || ARRAY(
                SELECT c FROM unnest(_snowflake.requested_columns(request)) c WHERE c.rel <> started.tbl), 1)).keys) k
        WHERE k.tbl = started.tbl);
    differences text;
BEGIN
    request.renumber := coalesce(request.renumber, nullif(_snowflake.asks_to_renumber(request), false));
    SELECT string_agg(difference, ', ') INTO differences FROM (
        SELECT format('%s => %s', had.key, coalesce(had.value, 'NULL'))
        FROM jsonb_each_text(_snowflake.shadow_options(started)) had
        WHERE to_jsonb(request)->>had.key IS NOT NULL
          AND had.value IS DISTINCT FROM _snowflake.shadow_options(asked)->>had.key
        UNION ALL
        SELECT format('no such entry of "also" for %s', _snowflake.column_name(r.rel, r.col))
        FROM (SELECT rel, col, when_col, when_value FROM unnest(asked.also) WHERE is_new
              EXCEPT SELECT rel, col, when_col, when_value FROM unnest(started.also)) r) listed(difference);
    IF differences IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('the migration of %s was started with other options', started.tbl),
            DETAIL = format('It has %s.', differences),
            HINT = 'Leave those options out to resume it, or abort it first.';
    END IF;
END
$$;

-- A started migration with the options that a later call may add. One that was not to activate still does not.
CREATE FUNCTION _snowflake.shadow_resumed(state _snowflake.shadow_state, request _snowflake.request)
RETURNS _snowflake.shadow_state LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    PERFORM _snowflake.shadow_require_same_options(state.key, request);
    state.job := _snowflake.with_lock_options(state.job, request.lock_timeout, request.retries);
    state.job.accept := ARRAY(SELECT DISTINCT unnest((state.job).accept || request.accept));
    state.job.activate := (state.job).activate AND request.activate IS NOT FALSE;
    state.job.exclude := _snowflake.excluded_columns(request.exclude, request.search_path);
    state.job.skip_blocked := request.skip_blocked IS TRUE;
    IF _snowflake.shadow_is_preparing(state.phase) THEN
        PERFORM _snowflake.check_activation(state.job);
    END IF;
    RETURN state;
END
$$;

-- A started migration with the references that have appeared since. They get no shadows, and change at finish.
CREATE FUNCTION _snowflake.shadow_with_references(state _snowflake.shadow_state) RETURNS _snowflake.shadow_state
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    state := _snowflake.shadow_with_members(state);
    state.job := _snowflake.follow_references(state.job, ARRAY(
        SELECT ROW(f.rel, _snowflake.shadow_column(f.col))::_snowflake.table_column FROM unnest(state.shadowed) f));
    state.key := (state.job).keys[1];
    RETURN _snowflake.shadow_with_members(state);
END
$$;

-- Records the options that a later call has added, for the call that resumes it in turn.
CREATE FUNCTION _snowflake.shadow_keep_options(state _snowflake.shadow_state) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake.put_records(ARRAY[
        jsonb_set(r, '{pending}', (r->'pending') || _snowflake.job_options(state.job))])
    FROM _snowflake.record_of((state.key).tbl, (state.key).col) r WHERE r ? 'pending'
$$;

CREATE FUNCTION _snowflake.shadow_awaits_activation(state _snowflake.shadow_state) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT (state.job).activate AND NOT EXISTS (SELECT FROM unnest(state.family) f WHERE f.changes) AND EXISTS (
        SELECT FROM _snowflake.record_of((state.key).tbl, (state.key).col) r
        WHERE r->>'phase' = 'widened' AND r->'options'->>'layout' = (state.key).layout::text)
$$;

CREATE FUNCTION _snowflake.shadow_record_start(state _snowflake.shadow_state) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake.record_pending(
        state.job, CASE cardinality(state.shadowed) WHEN 0 THEN 'ready' ELSE 'backfill' END);
    UPDATE _snowflake.state s
    SET details = state.details, rows_done = 0,
        rows_total = (SELECT coalesce(sum(_snowflake.estimate_rows(t.rel)), 0)
                      FROM _snowflake.shadow_tables(state.shadowed) t WHERE t.kind = 'r')
    WHERE s.tbl = (state.key).tbl AND s.key = (state.key).col
$$;

-- Everything is worked out before the tables are locked. Finish checks it all again.
CREATE FUNCTION _snowflake.shadow_start(request _snowflake.request) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    state _snowflake.shadow_state;
    m _snowflake.migration;
    steps _snowflake.step[];
BEGIN
    PERFORM _snowflake.check_request(request);
    PERFORM _snowflake.claim(request.tables, false);
    state := _snowflake.shadow_find(request.tables[1], NULL);
    IF state.phase NOT IN ('widened', 'done') THEN
        PERFORM _snowflake.shadow_keep_options(_snowflake.shadow_resumed(state, request));
        RAISE NOTICE 'the migration of % is already started, and is in phase %', (state.key).tbl, state.phase;
        RETURN;
    END IF;
    state := _snowflake.shadow_new_state(_snowflake.follow_references(_snowflake.job_of(request)));
    IF _snowflake.shadow_awaits_activation(state) THEN
        RAISE NOTICE '% is already widened; only activation is left',
            _snowflake.column_name((state.key).tbl, (state.key).col);
        RETURN;
    END IF;
    PERFORM _snowflake.shadow_lock_to_read(state);
    m := _snowflake.shadow_new_migration(state);
    m := _snowflake.review(m, ARRAY(SELECT f FROM _snowflake.shadow_findings(state, m) f));
    IF cardinality((m.job).keys) = 0 THEN
        RETURN;
    END IF;
    PERFORM _snowflake.shadow_record_start(state);
    steps := ARRAY(SELECT s FROM _snowflake.shadow_start_steps(state) s);

    PERFORM _snowflake.lock(state.job, ARRAY(SELECT f.rel FROM unnest(state.shadowed) f), 'ACCESS EXCLUSIVE');
    PERFORM _snowflake.refuse(state.job, ARRAY(SELECT f FROM _snowflake.shadow_other_migrations(state.family) f));
    PERFORM _snowflake.run(state.job, steps);
    RAISE NOTICE 'started the online migration of %', _snowflake.column_name((state.key).tbl, (state.key).col);
END
$$;
