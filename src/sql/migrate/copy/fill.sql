-- The stages that fill the copies and keep them in step. Each call is one transaction.

-- A stage that cannot get its locks is tried again by copy_next().
CREATE FUNCTION _snowflake.one_try(job _snowflake.job) RETURNS _snowflake.job
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    job.retries := 0;
    RETURN job;
END
$$;

CREATE FUNCTION _snowflake.copied_tables(plan _snowflake.copy_plan) RETURNS _snowflake.copy_source[]
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT s FROM unnest(plan.sources) s WHERE NOT s.is_view)
$$;

-- Gives the map the entries that it lacks for a column's logged rows, or with is_whole for all. It is STABLE so that
-- it uses the caller's snapshot.
CREATE FUNCTION _snowflake.copy_extend_map(s _snowflake.key_source, is_whole boolean) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    earlier_id bigint := _snowflake.nextval(s.layout);
    first_page bigint;
BEGIN
    SELECT _snowflake.copy_add_ids(
               s.key_table, s.key_attnum, CASE WHEN is_whole OR c.is_stale THEN s.whole_query ELSE s.logged_query END,
               coalesce(c.log_start, '(0,0)'), s.rel)
    INTO first_page FROM _snowflake.copy_status(s.rel) c;
    IF first_page IS NOT NULL AND s.layout IS NOT NULL THEN
        PERFORM _snowflake.save_orphans(s.key_table, s.key_column, s.map, format(
            'm.ctid >= ''(%s,0)'' AND %s', first_page, _snowflake.changed_since_sql(earlier_id)));
    END IF;
END
$$;

-- The same for all of a key's columns, under one snapshot. A new map lacks only those keys that are in the log.
CREATE FUNCTION _snowflake.copy_complete_map(sources _snowflake.key_source[], is_new boolean) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s _snowflake.key_source;
BEGIN
    FOREACH s IN ARRAY sources LOOP
        PERFORM _snowflake.copy_extend_map(s, NOT (s.is_key AND is_new));
    END LOOP;
END
$$;

-- One round on some sources, which also copies up to `pages` more of each. Returns the number of
-- changes applied. It is STABLE so that all of it uses one snapshot: then a row's parent is always in
-- the map, and the copies agree with each other.
CREATE FUNCTION _snowflake.copy_sync(plan _snowflake.copy_plan, sources _snowflake.copy_source[], pages bigint,
    recount boolean)
RETURNS bigint LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off SET enable_nestloop = on
SET enable_tidscan = on SET row_security = off SET standard_conforming_strings = on SET array_nulls = on
SET transform_null_equals = off SET xmloption = content AS $$
DECLARE
    path text := _snowflake.user_path((plan.m).job);
    rels regclass[] := ARRAY(SELECT s.rel FROM unnest(sources) s);
    keys _snowflake.key_source;
    source _snowflake.copy_source;
    changes bigint := 0;
BEGIN
    FOREACH keys IN ARRAY plan.key_sources LOOP
        IF keys.is_key OR keys.rel = ANY (rels) THEN
            PERFORM _snowflake.copy_extend_map(keys, false);
        END IF;
    END LOOP;
    FOREACH source IN ARRAY sources LOOP
        changes := changes + _snowflake.copy_round(source.rel, source.query, pages, recount, path);
    END LOOP;
    RETURN changes;
END
$$;

-- Locks come before the snapshot, which a TRUNCATE in between would otherwise leave behind.
CREATE FUNCTION _snowflake.copy_read(plan _snowflake.copy_plan, sources _snowflake.copy_source[], pages bigint,
    recount boolean DEFAULT false)
RETURNS bigint LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM _snowflake.lock(_snowflake.one_try((plan.m).job),
                            ARRAY(SELECT s.rel FROM unnest(sources) s WHERE NOT s.is_view
                                  UNION SELECT k.rel FROM unnest(plan.key_sources) k WHERE k.is_key), 'ACCESS SHARE');
    RETURN _snowflake.copy_sync(plan, sources, pages, recount);
END
$$;

CREATE FUNCTION _snowflake.copy_start_log(plan _snowflake.copy_plan, run _snowflake.copy_run)
RETURNS _snowflake.copy_run LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    source _snowflake.copy_source := plan.sources[run.place];
    rows bigint;
BEGIN
    IF source.rel IS NULL THEN
        RETURN _snowflake.copy_enter(run, 'map');
    END IF;
    rows := _snowflake.estimate_rows(source.rel);
    IF NOT source.is_view AND (_snowflake.copy_status(source.rel)).design IS NULL THEN
        PERFORM _snowflake.stop_vacuum(ARRAY[source.rel]);
        PERFORM _snowflake.lock(_snowflake.one_try((plan.m).job), ARRAY[source.rel], 'SHARE ROW EXCLUSIVE');
        PERFORM _snowflake.copy_watch(source.rel, source.design);
    END IF;
    run.source_rows[run.place] := rows;
    run.place := run.place + 1;
    RETURN run;
END
$$;

CREATE FUNCTION _snowflake.unbuilt_indexes(work_table text) RETURNS regclass[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT i.indexrelid FROM pg_index i
                 WHERE i.indrelid = work_table::regclass AND NOT i.indisvalid ORDER BY 1)
$$;

CREATE FUNCTION _snowflake.build_index(job _snowflake.job, source regclass, index regclass) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake.run_statements(job, 'an index of ' || source::text, ARRAY['REINDEX INDEX ' || index::text],
                                     _snowflake.owner_of(index))
$$;

-- Fills one map, with one sort. All of its IDs lie in ticks before the present, and so below any that
-- the generator gives to later keys. A map from an earlier call only gets the entries that it lacks.
CREATE FUNCTION _snowflake.copy_fill_map(plan _snowflake.copy_plan, run _snowflake.copy_run)
RETURNS _snowflake.copy_run LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET row_security = off
SET standard_conforming_strings = on AS $$
DECLARE
    k _snowflake.key := (SELECT x FROM _snowflake.mapped_keys(plan.m) x OFFSET run.place - 1 LIMIT 1);
    col smallint := (SELECT a.attnum FROM pg_attribute a WHERE (a.attrelid, a.attname) = (k.tbl, k.col));
    sources _snowflake.key_source[] := ARRAY(SELECT s FROM unnest(plan.key_sources) s WHERE s.map = k.map);
    present timestamptz := clock_timestamp();
BEGIN
    IF k.number IS NULL THEN
        RETURN _snowflake.copy_enter(run, 'fill');
    END IF;
    PERFORM _snowflake.lock(_snowflake.one_try((plan.m).job),
                            ARRAY(SELECT _snowflake.table_tree(k.tbl) UNION SELECT s.rel FROM unnest(sources) s),
                            'ACCESS SHARE');
    IF NOT k.has_map AND run.is_map_new IS NOT TRUE AND NOT _snowflake.has_rows('SELECT FROM ' || k.map) THEN
        PERFORM _snowflake.drop_pending_orphans(k.map, _snowflake.owner_of(k.tbl));
        RAISE NOTICE 'giving each row of % its new ID', k.tbl;
        PERFORM _snowflake.copy_add_ids(k.tbl, col, format(
            'SELECT * FROM (%s OFFSET 0) ids WHERE new_id >= 0 OR _snowflake.refuse_row(%L)',
            _snowflake.map_query(k, present, present),
            format('%s has more rows than fit between the layout''s epoch and now', k.tbl)));
        PERFORM _snowflake.build_index((plan.m).job, k.tbl, index) FROM unnest(_snowflake.unbuilt_indexes(k.map)) index;
        run.is_map_new := true;
        RETURN run;  -- only committed rows may be cached
    END IF;
    PERFORM _snowflake.keep_map(k.map::regclass, has_changed => k.has_map);  -- the shadow method's review may change it
    PERFORM _snowflake.copy_complete_map(sources, run.is_map_new IS TRUE);
    run.place := run.place + 1;
    run.is_map_new := false;
    RETURN run;
END
$$;

-- About batch_size rows, and at most 256 MB with their TOAST values.
CREATE FUNCTION _snowflake.batch_pages(rel regclass, rows bigint, batch_rows int) RETURNS bigint
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT greatest(1, pg_relation_size(rel) / current_setting('block_size')::int
                       * least(batch_rows::float8 / greatest(rows, 1),
                               2 ^ 28 / greatest(pg_table_size(rel), 1)))::bigint
$$;

-- One batch of one source. A materialized view comes last, and is not refreshed from here on.
CREATE FUNCTION _snowflake.copy_fill(plan _snowflake.copy_plan, run _snowflake.copy_run)
RETURNS _snowflake.copy_run LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    source _snowflake.copy_source := plan.sources[run.place];
    total bigint := (SELECT coalesce(sum(n), 0) FROM unnest(run.source_rows) n);
    reported_at timestamptz := (run.pace).reported_at;
    before record;
    after record;
BEGIN
    IF source.is_view AND (_snowflake.copy_status(source.rel)).design IS NULL THEN
        PERFORM _snowflake.copy_watch(source.rel, source.design);
    END IF;
    SELECT * INTO before FROM _snowflake.copy_status(source.rel);
    PERFORM _snowflake.copy_read(plan, ARRAY[source],
                                 _snowflake.batch_pages(source.rel, run.source_rows[run.place], (run.pace).batch_rows));
    SELECT * INTO after FROM _snowflake.copy_status(source.rel);
    total := greatest(total, run.rows_before + after.rows + 1);
    run.pace := _snowflake.report_progress(run.pace, run.rows_before + before.rows,
                                           run.rows_before + after.rows, total);
    IF (run.pace).reported_at > reported_at THEN
        PERFORM _snowflake.copy_record_progress((plan.m).job, 'copy', run.rows_before + after.rows, total);
    END IF;
    IF after.pages_left = 0 THEN
        run.rows_before := run.rows_before + after.rows;
        run.stage := 'index';
    END IF;
    RETURN run;
END
$$;

-- Builds one index of the source in hand. The last round left its copy as the table once was, so a
-- unique index holds.
CREATE FUNCTION _snowflake.copy_index(plan _snowflake.copy_plan, run _snowflake.copy_run)
RETURNS _snowflake.copy_run LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    source _snowflake.copy_source := plan.sources[run.place];
    unbuilt regclass[] := _snowflake.unbuilt_indexes(_snowflake.work_table_name('copy', source.rel));
BEGIN
    IF cardinality(unbuilt) > 0 AND pg_relation_size(source.rel) > 64 * 1024 * 1024 THEN
        RAISE NOTICE 'indexing the copy of %: % to go', source.rel, cardinality(unbuilt);
    END IF;
    IF cardinality(unbuilt) > 0 THEN
        PERFORM _snowflake.build_index((plan.m).job, source.rel, unbuilt[1]);
    END IF;
    IF cardinality(unbuilt) <= 1 THEN
        run.place := run.place + 1;
        run.stage := 'fill';
    END IF;
    RETURN run;
END
$$;

-- A copy that is made again must go back through the wait for older snapshots, which would find it
-- empty. After three such returns a small one is let pass, or frequent TRUNCATEs would never let it end.
CREATE FUNCTION _snowflake.must_refill(plan _snowflake.copy_plan, run _snowflake.copy_run) RETURNS boolean
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce(run.refills, 0) < 3
       AND EXISTS (SELECT FROM unnest(plan.sources) s WHERE (_snowflake.copy_status(s.rel)).is_stale)
$$;

-- Applies the logs, until a round is short enough to run under the swap's locks.
CREATE FUNCTION _snowflake.copy_catch_up(plan _snowflake.copy_plan, run _snowflake.copy_run)
RETURNS _snowflake.copy_run LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    began_at timestamptz := clock_timestamp();
    short interval := coalesce(nullif(current_setting('lock_timeout')::interval, '0'), '100 ms') / 2;
BEGIN
    IF _snowflake.must_refill(plan, run) THEN
        run.refills := coalesce(run.refills, 0) + 1;
        RETURN _snowflake.copy_enter(run, 'fill');
    END IF;
    run.last_changes := _snowflake.copy_read(plan, _snowflake.copied_tables(plan), 16,
                                             recount => run.stage = 'recount');
    IF EXISTS (SELECT FROM unnest(plan.sources) s WHERE (_snowflake.copy_status(s.rel)).pages_left > 0) THEN
        RETURN _snowflake.copy_enter(run, 'fill');  -- a table was truncated or rewritten
    ELSIF run.stage = 'recount' THEN
        RETURN _snowflake.copy_enter(run, 'catch up');
    ELSIF run.last_changes <= 100 OR run.last_changes >= run.least_changes AND clock_timestamp() - began_at < short THEN
        RETURN _snowflake.copy_enter(run, CASE WHEN _snowflake.has_waited(run) THEN 'swap' ELSE 'wait' END);
    END IF;
    run.slow_rounds := CASE WHEN run.last_changes >= run.least_changes THEN run.slow_rounds + 1 ELSE 0 END;
    run.least_changes := least(run.least_changes, run.last_changes);
    IF run.slow_rounds >= 10 THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('writes to the tables of %s outrun the migration', _snowflake.job_name((plan.m).job)),
            DETAIL = format('The last round applied %s changes in %s, and the swap must take less than %s.',
                            run.last_changes, date_trunc('milliseconds', clock_timestamp() - began_at), short),
            HINT = 'Run it again when there are fewer writes, or with a higher lock_timeout; the copies are kept.';
    END IF;
    RETURN run;
END
$$;
