-- Shows that each shadow holds the value that finish will give its row.

-- What the catalog shows to be wrong.
CREATE FUNCTION _snowflake.shadow_structure_problems(state _snowflake.shadow_state)
RETURNS TABLE (object text, problem text) LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    k _snowflake.key := state.key;
BEGIN
    RETURN QUERY
    SELECT _snowflake.column_name(k.tbl, k.col), 'it or its shadow has been renamed or dropped; undo that, or abort'
    WHERE _snowflake.base_type(k.tbl, k.col) IS NULL
       OR k.change = 'renumber' AND NOT EXISTS (SELECT FROM unnest(state.shadowed) f WHERE f.is_key);
    RETURN QUERY
    SELECT t.rel::text,
           CASE WHEN sync.name IS NULL THEN 'no trigger keeps its shadows in step; abort and start again'
                ELSE format('its trigger does not always fire; run ALTER TABLE %s ENABLE ALWAYS TRIGGER %I, '
                            'then the backfill', t.rel, sync.name) END
    FROM _snowflake.shadow_tables(state.shadowed) t
    LEFT JOIN _snowflake.shadow_triggers(state.details) sync USING (rel)
    WHERE sync.is_always IS NOT TRUE;
END
$$;

CREATE FUNCTION _snowflake.shadow_row_problems(state _snowflake.shadow_state) RETURNS TABLE (object text, problem text)
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake.column_name(f.rel, f.col),
           format('its shadow is missing or wrong in %s rows; run the backfill again', n)
    FROM (SELECT * FROM unnest(state.shadowed) f WHERE f.is_root OFFSET 0) f,
         _snowflake.run_on_all_rows(format(
             'SELECT count(*) FROM %1$s t ' || CASE WHEN f.remaps
                 THEN 'LEFT JOIN %2$s map ON map.old_id = %3$s '
                      'WHERE t.%4$I IS DISTINCT FROM map.new_id OR t.%4$I IS NULL AND t.%5$I IS NOT NULL'
                 ELSE 'WHERE t.%4$I IS DISTINCT FROM %3$s' END,
             f.rel, (state.key).map, _snowflake.shadow_source_sql(state.key, f, 't'), _snowflake.shadow_column(f.col),
             f.col)) AS wrong(n bigint)
    WHERE n > 0
$$;

-- Reads the rows, unless the catalog has already shown a problem. Wrong shadows send the migration back to its
-- backfill; otherwise the record notes the triggers under which they were right.
CREATE FUNCTION _snowflake.shadow_check_rows(state _snowflake.shadow_state) RETURNS TABLE (object text, problem text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stamp text := _snowflake.shadow_stamp(state.details);
BEGIN
    RETURN QUERY
    SELECT * FROM _snowflake.shadow_structure_problems(state)
    UNION ALL
    SELECT (state.key).tbl::text, 'the backfill is not complete; run snowflake_migrate_backfill()'
    WHERE state.phase = 'backfill';
    IF FOUND THEN
        RETURN;
    END IF;
    RETURN QUERY SELECT * FROM _snowflake.shadow_row_problems(state);
    IF FOUND THEN
        PERFORM _snowflake.shadow_advance(state.key, 'backfill', '{"cursors": {}, "verified": null}');
    ELSE
        PERFORM _snowflake.shadow_advance(state.key, state.phase, jsonb_build_object('verified', stamp));
    END IF;
END
$$;

-- As shadow_check_rows(), but it reads no row if they were right under the same triggers before.
CREATE FUNCTION _snowflake.shadow_problems(state _snowflake.shadow_state) RETURNS TABLE (object text, problem text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF state.phase <> 'backfill' AND state.details->>'verified' = _snowflake.shadow_stamp(state.details)
       AND NOT _snowflake.shadow_is_overtaken(state.details)
    THEN
        RETURN QUERY SELECT * FROM _snowflake.shadow_structure_problems(state);
    ELSE
        RETURN QUERY SELECT * FROM _snowflake.shadow_check_rows(state);
    END IF;
END
$$;

-- problems are lines of "object: problem".
CREATE FUNCTION _snowflake.shadow_out_of_step(k _snowflake.key, problems text[]) RETURNS _snowflake.finding[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT ROW('blocker', 'shadow_out_of_step', _snowflake.column_name(k.tbl, k.col), problem, NULL,
                            ARRAY[k.number])::_snowflake.finding FROM unnest(problems) problem)
$$;

-- The blockers that finish has beyond those of every method.
CREATE FUNCTION _snowflake.shadow_finish_findings(state _snowflake.shadow_state, m _snowflake.migration)
RETURNS _snowflake.finding[] LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(
        SELECT f FROM _snowflake.copy_findings(m) f
        UNION ALL
        SELECT f FROM _snowflake.shadow_late_blockers(state) f
        UNION ALL
        SELECT f FROM _snowflake.shadow_stranded_blockers(state) f)
$$;

CREATE FUNCTION _snowflake.shadow_index_problems(state _snowflake.shadow_state)
RETURNS TABLE (object text, problem text) LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT (state.key).tbl::text, 'its shadows are not indexed; run the statements of snowflake_migrate_indexes()'
    WHERE state.phase = 'indexes'
$$;

-- All that would stop finish. The shadows are analyzed, for the application's queries.
CREATE FUNCTION _snowflake.shadow_verify(state _snowflake.shadow_state) RETURNS TABLE (object text, problem text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    m _snowflake.migration;
BEGIN
    IF NOT _snowflake.shadow_is_preparing(state.phase) THEN
        RAISE NOTICE 'the migration of % is past its swap; nothing to verify', (state.key).tbl;
        RETURN;
    END IF;
    RETURN QUERY SELECT * FROM _snowflake.shadow_index_problems(state);
    IF FOUND THEN
        RETURN;
    END IF;
    PERFORM _snowflake.shadow_lock_to_read(state);
    state.phase := CASE state.phase WHEN 'ready' THEN 'verify' ELSE state.phase END;
    PERFORM _snowflake.shadow_advance(state.key, state.phase);
    RETURN QUERY SELECT * FROM _snowflake.shadow_check_rows(state);
    IF FOUND THEN
        RETURN;
    END IF;
    m := _snowflake.shadow_discover(state);
    RETURN QUERY
    SELECT f.object, f.detail
    FROM _snowflake.assess(m, _snowflake.shadow_finish_findings(state, m)) assessed, unnest(assessed.findings) f
    WHERE f.severity = 'blocker';
    IF FOUND THEN
        RETURN;
    END IF;
    state.job.lock_timeout := '0';  -- nothing queues behind ANALYZE
    PERFORM _snowflake.run(state.job, ARRAY(SELECT s FROM _snowflake.analyze_steps(m.changes) s));
    PERFORM _snowflake.shadow_advance(state.key, 'ready');
    RAISE NOTICE 'verified: % is ready to finish', (state.key).tbl;
END
$$;
