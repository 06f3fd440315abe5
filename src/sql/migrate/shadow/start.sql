-- The first phase.

-- A key's options, in a form that can be compared and shown.
CREATE FUNCTION _snowflake.shadow_options(k _snowflake.key) RETURNS jsonb
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT jsonb_build_object(
        'key', k.col, 'time_from', k.time_from, 'time_zone', k.time_zone, 'bad_time', k.bad_time,
        'keep_old_as', k.keep_old_as, 'layout', k.layout, 'worker', k.worker,
        'also', ARRAY(SELECT DISTINCT _snowflake.column_name(r.rel, r.col) FROM unnest(k.also) r ORDER BY 1))
$$;

-- Whether this call only repeats an earlier one. It may leave options out, but not change them.
CREATE FUNCTION _snowflake.shadow_is_started(request _snowflake.request) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    tbl regclass := request.tables[1];
    state _snowflake.shadow_state := _snowflake.shadow_find(tbl, NULL);
    asked jsonb;
    differences text;
BEGIN
    IF state.phase IS NULL OR state.phase IN ('widened', 'done') THEN
        RETURN false;
    END IF;
    request.key := coalesce(request.key, (state.key).col);
    PERFORM _snowflake.check_request(request);
    asked := _snowflake.shadow_options((_snowflake.job_for(request, _snowflake.requested_columns(request), 1)).keys[1]);
    SELECT string_agg(format('%s => %s', had.key, coalesce(had.value, 'NULL')), ', ') INTO differences
    FROM jsonb_each_text(_snowflake.shadow_options(state.key)) had
    WHERE to_jsonb(request)->>had.key IS NOT NULL AND had.value IS DISTINCT FROM asked->>had.key;
    IF differences IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('the migration of %s was started with other options', tbl),
            DETAIL = format('It has %s.', differences),
            HINT = 'Leave those options out to resume it, or abort it first.';
    END IF;
    RAISE NOTICE 'the migration of % is already started, and is in phase %', tbl, state.phase;
    RETURN true;
END
$$;

CREATE FUNCTION _snowflake.shadow_awaits_activation(m _snowflake.migration) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT (m.job).activate AND cardinality(m.changes) = 0 AND EXISTS (
        SELECT FROM unnest((m.job).keys) k, _snowflake.record_of(k.tbl, k.col) r
        WHERE r->>'phase' = 'widened' AND r->'options'->>'layout' = k.layout::text)
$$;

CREATE FUNCTION _snowflake.shadow_record_start(m _snowflake.migration, details jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    k _snowflake.key := _snowflake.shadow_key(m);
BEGIN
    PERFORM _snowflake.record_pending(m.job, 'backfill');
    PERFORM _snowflake.shadow_advance(k, CASE WHEN cardinality(m.changes) = 0 THEN 'ready' ELSE 'backfill' END,
                                      details);
    UPDATE _snowflake.state s
    SET rows_done = 0, rows_total = (SELECT coalesce(sum(_snowflake.estimate_rows(t.rel)), 0)
                                     FROM _snowflake.shadow_tables(m.family) t WHERE t.kind = 'r')
    WHERE s.tbl = k.tbl AND s.key = k.col;
END
$$;

-- Everything is worked out before the tables are locked. The fingerprint is taken before the review, so a change
-- that slips in meanwhile is found later, like any other.
CREATE FUNCTION _snowflake.shadow_start(request _snowflake.request) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    job _snowflake.job;
    m _snowflake.migration;
    k _snowflake.key;
    details jsonb;
    steps _snowflake.step[];
BEGIN
    PERFORM _snowflake.claim(request.tables, false);
    IF _snowflake.shadow_is_started(request) THEN
        RETURN;
    END IF;
    job := _snowflake.shadow_job(_snowflake.job_of(request));
    PERFORM _snowflake.shadow_lock_to_read(job);
    m := _snowflake.shadow_discover(job, NULL);
    k := _snowflake.shadow_key(m);
    IF _snowflake.shadow_awaits_activation(m) THEN
        RAISE NOTICE '% is already widened; only activation is left', _snowflake.column_name(k.tbl, k.col);
        RETURN;
    END IF;
    details := _snowflake.shadow_new_details(m);
    details := details || jsonb_build_object(
        'fingerprint', _snowflake.schema_fingerprint(_snowflake.shadow_schema_items(m, details)));
    IF cardinality((_snowflake.review(job, ARRAY(SELECT f FROM _snowflake.shadow_findings(m) f))).job.keys) = 0 THEN
        RETURN;
    END IF;
    PERFORM _snowflake.shadow_record_start(m, details);
    steps := ARRAY(SELECT s FROM _snowflake.shadow_start_steps(m, details) s);

    PERFORM _snowflake.lock(job, ARRAY(SELECT t.rel FROM _snowflake.shadow_tables(m.family) t), 'ACCESS EXCLUSIVE');
    PERFORM _snowflake.refuse(job, ARRAY(SELECT f FROM _snowflake.shadow_other_migrations(m.family) f));
    PERFORM _snowflake.run(job, steps);
    RAISE NOTICE 'started the online migration of %', _snowflake.column_name(k.tbl, k.col);
END
$$;
