-- Counts the copy method's work, for its forecast (../model/forecast.sql). The figures are from
-- test/bench/bench_large.py, and need only be right against each other.

CREATE FUNCTION _snowflake.unbuilt_indexes(work_table text) RETURNS regclass[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT i.indexrelid FROM pg_index i
                 WHERE i.indrelid = work_table::regclass AND NOT i.indisvalid ORDER BY 1)
$$;

-- That of copying some pages of a table, and building some indexes.
CREATE FUNCTION _snowflake.table_work(rel regclass, rows bigint, pages bigint, indexes bigint) RETURNS float8
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT least(pages * current_setting('block_size')::float8 / greatest(pg_relation_size(rel), 1), 1)
           * (rows * 0.2e-6 + pg_table_size(rel) * 4e-9)
           + indexes * (0.005 + rows * 0.24e-6 + pg_relation_size(rel) * 1e-9)
$$;

-- Notes what the source in hand has left to do. A NULL for `pages_left` is all of them.
CREATE FUNCTION _snowflake.with_work_left(run _snowflake.copy_run, rel regclass, pages_left bigint)
RETURNS _snowflake.copy_run LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    unbuilt int := cardinality(_snowflake.unbuilt_indexes(_snowflake.work_table_name('copy', rel)));
    work float8 := _snowflake.table_work(rel, run.source_rows[run.place], pages_left, unbuilt);
BEGIN
    run.pace.work_done := (run.pace).work_done + greatest(run.source_work[run.place] - work, 0);
    run.source_work[run.place] := work;
    run.step_work := CASE WHEN pages_left = 0 AND unbuilt > 0 THEN work / unbuilt ELSE 0 END;
    RETURN run;
END
$$;

-- Counts the rows and the work of the source in hand, and what an earlier call has done of them.
CREATE FUNCTION _snowflake.with_source_counted(run _snowflake.copy_run, rel regclass) RETURNS _snowflake.copy_run
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    status record;
BEGIN
    IF run.place = 1 THEN
        run.source_work := '{}';
        run.all_work := 0;
    END IF;
    run.source_rows[run.place] := _snowflake.estimate_rows(rel);
    run.all_work := run.all_work + _snowflake.table_work(rel, run.source_rows[run.place], NULL, (
        SELECT count(*) FROM pg_index i WHERE i.indrelid = _snowflake.work_table_name('copy', rel)::regclass));
    SELECT * INTO status FROM _snowflake.copy_status(rel);
    run.rows_in_hand := run.rows_in_hand + coalesce(status.rows, 0);
    RETURN _snowflake.with_work_left(run, rel, status.pages_left);
END
$$;

-- Counts the work of each map's four steps in copy_fill_map(), once the sources' rows are known. The last step also
-- reads the references.
CREATE FUNCTION _snowflake.with_maps_counted(plan _snowflake.copy_plan, run _snowflake.copy_run)
RETURNS _snowflake.copy_run LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    WITH mapped AS (
        SELECT k.key_number, k.map::regclass, pg_relation_size(k.map::regclass) = 0 AS is_empty,
               sum(s.rows) FILTER (WHERE k.is_key) AS keys, sum(s.rows) AS all_values
        FROM unnest(plan.key_sources) k, unnest(k.rels) rel
        JOIN unnest(ARRAY(SELECT x.rel FROM unnest(plan.sources) x), run.source_rows) s(rel, rows) USING (rel)
        WHERE k.map IS NOT NULL GROUP BY k.key_number, k.map)
    SELECT array_agg(CASE WHEN step.is_left THEN coalesce(step.work, 0) ELSE 0 END ORDER BY key_number, step.place),
           run.all_work + coalesce(sum(step.work) FILTER (WHERE step.is_left OR step.place <> 3), 0)
    INTO run.map_work, run.all_work
    FROM generate_series(1, (SELECT max(key_number) FROM mapped)) key_number LEFT JOIN mapped USING (key_number),
         LATERAL (VALUES (1, keys * 0.55e-6, is_empty),
                         (2, keys * 0.28e-6, is_empty OR NOT _snowflake.is_map_indexed(map, 1)),
                         (3, keys * 0.28e-6, NOT is_empty AND NOT _snowflake.is_map_indexed(map, 2)),
                         (4, all_values * 0.16e-6, true)) step(place, work, is_left);
    RETURN _snowflake.after_map_step(run, 1, 0);
END
$$;

-- Notes that a step of a key's map is done, and with it all before it.
CREATE FUNCTION _snowflake.after_map_step(run _snowflake.copy_run, key_number int, step int)
RETURNS _snowflake.copy_run LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    place int := 4 * (key_number - 1) + step;
BEGIN
    run.pace.work_done := (run.pace).work_done + coalesce(run.map_work[place], 0);
    run.map_work := array_fill(0::float8, ARRAY[place]) || run.map_work[place + 1:];
    run.step_work := coalesce((array_remove(run.map_work, 0))[1], 0);
    RETURN run;
END
$$;

-- Follows each step, which was of the stage `ended`. It reports twice a second, and before a step that is longer.
CREATE FUNCTION _snowflake.copy_report(plan _snowflake.copy_plan, run _snowflake.copy_run, ended text)
RETURNS _snowflake.copy_run LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    is_copied boolean := run.stage IN ('recount', 'catch up');
    done bigint := run.rows_before + run.rows_in_hand;
    total bigint;
    recount float8;
    swap float8 := 0.01 * greatest(cardinality(plan.sources), 1);
    forecast jsonb;
BEGIN
    IF (ended, run.stage) = ('swap', 'tidy') AND plan.sources <> '{}' THEN
        PERFORM _snowflake.announce_end(run.pace, done);
    END IF;
    IF NOT (run.stage = 'recount' AND ended <> 'recount' OR (ended, run.stage) = ('recount', 'catch up')
            OR run.stage IN ('map', 'fill', 'index') AND (ended, run.stage) <> ('map', 'fill')
               AND NOT (run.pace).is_paused
               AND (run.step_work > 0.5 OR (run.pace).work_done > 0 AND _snowflake.is_report_due(run.pace)))
    THEN
        RETURN run;
    END IF;
    total := (SELECT coalesce(sum(n), 0) FROM unnest(run.source_rows) n);
    recount := total * 0.05e-6;
    total := CASE WHEN is_copied OR run.place + (run.stage = 'index')::int > cardinality(plan.sources)
                                    AND run.stage <> 'map' THEN done
                  ELSE greatest(total, done + 1) END;
    forecast := _snowflake.forecast_of(
        run.pace, run.all_work + recount + swap,
        swap + CASE run.stage WHEN 'catch up' THEN 0 ELSE recount END
        + (SELECT coalesce(sum(w), 0) FROM unnest(run.map_work || run.source_work) w),
        CASE run.stage WHEN 'recount' THEN recount WHEN 'catch up' THEN 0 ELSE run.step_work END);
    -- A shadow migration keeps its own phase while it is copied.
    UPDATE _snowflake.state s
    SET phase = CASE WHEN s.method <> 'copy' THEN s.phase WHEN is_copied THEN 'catch up' ELSE 'copy' END,
        rows_done = done, rows_total = total, updated_at = clock_timestamp(),
        details = s.details || jsonb_build_object(
            'forecast', CASE run.stage WHEN 'catch up' THEN forecast - 'at' ELSE forecast END)
    FROM unnest(((plan.m).job).keys) k WHERE (s.tbl, s.key) = (k.tbl, k.col);
    IF NOT is_copied OR recount > 0.5 THEN
        run.pace := _snowflake.announce_progress(run.pace, done, total, forecast);
    END IF;
    RETURN run;
END
$$;
