-- Fills the shadows of the rows that were there before the triggers.
--
-- Batches are ranges of ctid, a key that every table has and that reads it in storage order. Any row version written
-- later is in step already, so one pass over the pages that exist at the outset is enough. A table's cursor has:
--   stamp, file   its trigger and storage; the pass starts again if either changes
--   pages, rows   its size at the outset
--   next, stop    the pages left in this pass
--   again         the first and last page of any that had locked rows, for another pass

-- The pass over one table.
CREATE TYPE _snowflake.shadow_pass AS (
    pace          _snowflake.pace,
    rel           regclass,  -- NULL once the pass has ended
    assignments   text,      -- the SET list that puts a row aliased t in step
    is_stale      text,      -- the condition that it is not
    add_keys      text,      -- for a renumbered key's own table: maps the keys that a WITH query `written` has
    batch_pages   bigint,    -- adjusted so that a batch takes about 40 ms
    rows_per_page float8     -- the most seen in this table
);

CREATE FUNCTION _snowflake.shadow_begin_pass(state _snowflake.shadow_state, rel regclass, pace _snowflake.pace)
RETURNS _snowflake.shadow_pass LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT pace, shadow_begin_pass.rel,
           string_agg(format(CASE WHEN f.remaps THEN '%1$I = coalesce(%3$s, %4$s(%2$s, %5$L))' ELSE '%1$I = %2$s' END,
                             shadow, source, mapped, _snowflake.shadow_object(state.details, 'id'),
                             NOT f.is_key), ', '),
           string_agg(format(CASE WHEN f.remaps THEN 'CASE WHEN t.%1$I IS NULL THEN t.%4$I IS NOT NULL '
                                                     'ELSE t.%1$I IS DISTINCT FROM %3$s END'
                                  ELSE 't.%1$I IS DISTINCT FROM %2$s' END, shadow, source, mapped, f.col), ' OR '),
           CASE WHEN bool_or(f.is_key AND f.remaps) THEN format(
               'INSERT INTO %s (old_id, new_id) %s ON CONFLICT DO NOTHING', (state.key).map,
               _snowflake.late_entries_query(state.key, 'written k')) END,
           NULL::bigint, NULL::float8
    FROM unnest(state.shadowed) f, _snowflake.shadow_column(f.col) shadow,
         _snowflake.shadow_source_sql(state.key, f, 't') source,
         format('(SELECT map.new_id FROM %s map WHERE map.old_id = %s)', (state.key).map, source) mapped
    WHERE f.rel = shadow_begin_pass.rel
$$;

-- Holding some rows while waiting for another would delay the application, or deadlock with it. So after a brief wait
-- the batch is done again without the locked rows, and is_complete is false. Keys that were written while the map was
-- being filled get their entries first.
CREATE FUNCTION _snowflake.shadow_fill_pages(
    job _snowflake.job, pass _snowflake.shadow_pass, first bigint, stop bigint,
    OUT written bigint, OUT is_complete boolean)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '25ms' SET enable_seqscan = off
SET standard_conforming_strings = on AS $$
DECLARE
    pages text := format('t.ctid >= ''(%s,0)'' AND t.ctid < ''(%s,0)''', first, stop);
    wanted text := format('%s AND (%s)', pages, pass.is_stale);
    add_keys text := format('WITH written AS (SELECT * FROM ONLY %s t WHERE %s) ', pass.rel, pages) || pass.add_keys;
    update_where text := format('UPDATE ONLY %s t SET %s WHERE ', pass.rel, pass.assignments);
    statements text[] := ARRAY[update_where || wanted, update_where || format(
        't.ctid = ANY (ARRAY(SELECT t.ctid FROM ONLY %s t WHERE %s FOR NO KEY UPDATE SKIP LOCKED))', pass.rel, wanted)];
    statement text;
BEGIN
    written := 0;
    is_complete := true;
    FOREACH statement IN ARRAY statements LOOP
        BEGIN
            PERFORM FROM _snowflake.run_on_all_rows(add_keys) AS t(n bigint);
            PERFORM set_config('search_path', _snowflake.user_path(job), true);
            SELECT n INTO written FROM _snowflake.run_on_all_rows(statement) AS t(n bigint);
            RETURN;
        EXCEPTION
            WHEN lock_not_available OR deadlock_detected OR serialization_failure THEN
                is_complete := false;
            WHEN disk_full THEN
                PERFORM _snowflake.report_full_disk(job, 'the backfill', SQLERRM,
                    'Free some space and run this again to resume, or call snowflake_migrate_abort().');
            WHEN OTHERS THEN
                EXIT WHEN _snowflake.is_any_dropped(ARRAY[pass.rel]);
                RAISE;
        END;
    END LOOP;
END
$$;

CREATE FUNCTION _snowflake.shadow_rows_passed(cursor jsonb) RETURNS bigint
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN cursor ? 'passed' OR (cursor->>'pages')::bigint = 0 THEN (cursor->>'rows')::bigint
                ELSE ((cursor->>'rows')::numeric * (cursor->>'next')::bigint / (cursor->>'pages')::bigint)::bigint END
$$;

-- The cursor after the pages up to `reached` have been tried.
CREATE FUNCTION _snowflake.shadow_move_cursor(cursor jsonb, reached bigint, is_complete boolean) RETURNS jsonb
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT is_complete THEN
        cursor := cursor || jsonb_build_object(
            'again', jsonb_build_array(coalesce(cursor->'again'->0, cursor->'next'), reached));
    END IF;
    IF reached < (cursor->>'stop')::bigint THEN
        RETURN cursor || jsonb_build_object('next', reached);
    END IF;
    RETURN cursor - 'again' || jsonb_build_object('passed', true, 'next', coalesce(cursor->'again'->0, '0'),
                                                  'stop', coalesce(cursor->'again'->1, '0'));
END
$$;

CREATE FUNCTION _snowflake.shadow_record_batch(k _snowflake.key, pass _snowflake.shadow_pass, cursor jsonb, moved jsonb)
RETURNS _snowflake.pace LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    passed bigint := _snowflake.shadow_rows_passed(moved) - _snowflake.shadow_rows_passed(cursor);
    row_work CONSTANT float8 := 1e-5;
    pace _snowflake.pace := pass.pace;
    now record;
BEGIN
    pace.work_done := pace.work_done + passed * row_work;
    UPDATE _snowflake.state s
    SET details = jsonb_set(s.details, ARRAY['cursors', pass.rel::text], moved) || jsonb_build_object(
            'forecast', _snowflake.forecast_of(pace, s.rows_total * row_work,
                                               greatest(s.rows_total - s.rows_done - passed, 0) * row_work)),
        updated_at = clock_timestamp(), rows_done = s.rows_done + passed
    WHERE s.tbl = k.tbl AND s.key = k.col
    RETURNING s.rows_done, s.rows_total, s.details->'forecast' AS forecast INTO now;
    pace.first_rows := coalesce(pace.first_rows, now.rows_done - passed);
    pace.first_at := pace.began_at;
    RETURN CASE WHEN _snowflake.is_report_due(pace)
                THEN _snowflake.announce_progress(pace, now.rows_done, now.rows_total, now.forecast) ELSE pace END;
END
$$;

-- The commit waits for the disk, which keeps the backfill from piling up WAL that the application's commits would
-- have to flush. It does not wait for a standby, with its rows locked.
CREATE FUNCTION _snowflake.shadow_batch(state _snowflake.shadow_state, pass _snowflake.shadow_pass)
RETURNS _snowflake.shadow_pass LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off
SET quote_all_identifiers = off AS $$
DECLARE
    cursor jsonb := (SELECT s.details->'cursors'->(pass.rel::text) FROM _snowflake.state s
                     WHERE s.tbl = (state.key).tbl AND s.key = (state.key).col);
    first bigint := (cursor->>'next')::bigint;
    stop bigint := least(first + coalesce(pass.batch_pages, 1), (cursor->>'stop')::bigint);
    began_at timestamptz := clock_timestamp();
    result record;
    took_s numeric;
BEGIN
    IF _snowflake.is_any_dropped(ARRAY[pass.rel]) THEN
        pass.rel := NULL;
        RETURN pass;
    ELSIF cursor IS NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('table %s was renamed during its backfill', pass.rel), HINT = 'Run the backfill again.';
    END IF;
    PERFORM set_config('synchronous_commit', 'local', true);
    SELECT * INTO result FROM _snowflake.shadow_fill_pages(state.job, pass, first, stop);
    pass.rows_per_page := greatest(pass.rows_per_page, result.written::float8 / (stop - first), 1,
                                   (cursor->>'rows')::float8 / (cursor->>'pages')::bigint);
    took_s := greatest(extract(epoch FROM clock_timestamp() - began_at), 0.01);
    pass.batch_pages := greatest(1, least(floor((pass.pace).batch_rows / pass.rows_per_page),
                                          ceil((stop - first) * 0.04 / took_s)))::bigint;
    IF (cursor->>'file')::oid = pg_relation_filenode(pass.rel) THEN
        pass.pace := _snowflake.shadow_record_batch(
            state.key, pass, cursor, _snowflake.shadow_move_cursor(cursor, stop, result.is_complete));
        pass.rel := CASE WHEN stop < (cursor->>'stop')::bigint THEN pass.rel END;
    ELSE
        pass.rel := NULL;
    END IF;
    RETURN pass;
END
$$;

CREATE FUNCTION _snowflake.shadow_current_cursor(cursor jsonb, rel regclass, stamp text) RETURNS jsonb
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    file oid := pg_relation_filenode(rel);
    pages bigint := pg_relation_size(rel) / current_setting('block_size')::int;
BEGIN
    IF cursor->>'stamp' = stamp AND ((cursor->>'file')::oid = file OR cursor->'stop' = '0') THEN
        RETURN cursor;
    END IF;
    RETURN jsonb_build_object('stamp', stamp, 'file', file, 'pages', pages, 'next', 0, 'stop', pages,
                              'rows', _snowflake.estimate_rows(rel));
END
$$;

-- Brings the cursors up to date, and returns the tables that have pages left, the key's first.
CREATE FUNCTION _snowflake.shadow_unfilled(state _snowflake.shadow_state) RETURNS regclass[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off SET quote_all_identifiers = off AS $$
DECLARE
    k _snowflake.key := state.key;
    present jsonb := (_snowflake.shadow_find(k.tbl, k.col)).details;
    totals record;
BEGIN
    SELECT coalesce(jsonb_object_agg(t.rel::text, cursor), '{}') AS cursors,
           array_agg(t.rel ORDER BY t.ordinality) FILTER (WHERE cursor->'stop' <> '0') AS rels,
           coalesce(sum((cursor->>'rows')::bigint), 0) AS total,
           coalesce(sum(_snowflake.shadow_rows_passed(cursor)), 0) AS done
    INTO totals
    FROM _snowflake.shadow_tables(state.shadowed) WITH ORDINALITY t
    JOIN _snowflake.shadow_triggers(present) sync USING (rel),
    _snowflake.shadow_current_cursor(present->'cursors'->(t.rel::text), t.rel, sync.stamp) cursor
    WHERE t.kind = 'r';
    UPDATE _snowflake.state s SET rows_done = totals.done, rows_total = totals.total, details = s.details - 'forecast'
    WHERE s.tbl = k.tbl AND s.key = k.col;
    PERFORM _snowflake.shadow_advance(k, CASE WHEN totals.rels IS NULL THEN state.phase ELSE 'backfill' END,
                                      jsonb_build_object('cursors', totals.cursors));
    IF totals.rels IS NOT NULL AND totals.done = totals.total THEN
        PERFORM pg_sleep(0.1);  -- only locked rows are left
    END IF;
    RETURN totals.rels;
END
$$;

CREATE FUNCTION _snowflake.shadow_end_backfill(state _snowflake.shadow_state, pace _snowflake.pace) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF state.phase = 'backfill' OR pace.began_at IS NOT NULL THEN
        PERFORM _snowflake.shadow_advance(state.key, 'indexes');
        UPDATE _snowflake.state s SET details = s.details - 'forecast'
        WHERE s.tbl = (state.key).tbl AND s.key = (state.key).col;
        PERFORM _snowflake.announce_end(pace, s.rows_total)
        FROM _snowflake.state s WHERE s.tbl = (state.key).tbl AND s.key = (state.key).col;
    END IF;
END
$$;

CREATE FUNCTION _snowflake.shadow_start_write_back(state _snowflake.shadow_state) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake.start_write_back((state.key).tbl)
    FROM _snowflake.shadow_tables(state.shadowed) t HAVING sum(pg_table_size(t.rel)) > 2 ^ 24
$$;

-- A procedure that commits cannot pin search_path, so these two use only qualified names and no operator.
CREATE PROCEDURE _snowflake.shadow_fill_tables(state _snowflake.shadow_state, pace _snowflake.pace)
LANGUAGE plpgsql AS $$
DECLARE
    pass _snowflake.shadow_pass;
    unfilled pg_catalog.regclass[];
    rel pg_catalog.regclass;
BEGIN
    pass.pace := pace;
    LOOP
        unfilled := _snowflake.shadow_unfilled(state);
        EXIT WHEN unfilled IS NULL;
        FOREACH rel IN ARRAY unfilled LOOP
            pass := _snowflake.shadow_begin_pass(state, rel, pass.pace);
            WHILE pass.rel IS NOT NULL LOOP
                COMMIT;
                pass.pace := _snowflake.pause_between_batches(pass.pace);
                CONTINUE WHEN (pass.pace).is_paused;
                pass := _snowflake.shadow_batch(state, pass);
            END LOOP;
            COMMIT;
        END LOOP;
    END LOOP;
    PERFORM _snowflake.shadow_end_backfill(state, pass.pace);
END
$$;

CREATE PROCEDURE _snowflake.shadow_backfill(state _snowflake.shadow_state, pace _snowflake.pace)
LANGUAGE plpgsql AS $$
DECLARE
    awaited pg_catalog.text[];
BEGIN
    IF NOT _snowflake.shadow_is_preparing(state.phase) THEN
        RAISE NOTICE 'the migration of % is past its swap; nothing to backfill', (state.key).tbl;
        RETURN;
    END IF;
    PERFORM _snowflake.claim(ARRAY[(state.key).tbl], true);
    PERFORM _snowflake.shadow_lock_to_read(state);
    PERFORM _snowflake.shadow_start_write_back(state);
    PERFORM _snowflake.update_stored_map(state.job, state.key);
    COMMIT;  -- inside a transaction block, fails before any work is done
    IF pg_catalog.textne(state.phase, 'backfill') AND _snowflake.shadow_is_overtaken(state.details) THEN
        PERFORM _snowflake.shadow_advance(state.key, state.phase, '{"cursors": {}}');  -- for a new pass
    END IF;
    PERFORM _snowflake.shadow_fill_map(state);
    COMMIT;
    awaited := _snowflake.shadow_older_transactions(state);
    WHILE awaited IS NOT NULL LOOP
        awaited := _snowflake.await_transactions(awaited);
        COMMIT;
    END LOOP;
    CALL _snowflake.shadow_fill_tables(state, pace);
    PERFORM _snowflake.release_claim((state.key).tbl);
END
$$;
