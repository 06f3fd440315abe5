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

-- The other tables whose new keys some tables may refer to.
CREATE FUNCTION _snowflake.parent_tables(key_sources _snowflake.key_source[], rels regclass[]) RETURNS regclass[]
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(
        SELECT unnest(k.rels) FROM unnest(key_sources) k
        WHERE k.is_key AND k.key_number IN (
            SELECT child.key_number FROM unnest(key_sources) child, unnest(child.rels) rel
            WHERE NOT child.is_key AND rel IN (SELECT unnest(parent_tables.rels)))
        EXCEPT SELECT unnest(parent_tables.rels));
END
$$;

-- One round on some sources, which also copies up to `pages` more of each. It only looks at those that have no work,
-- unless this is the recount. It is STABLE so that all of it uses one snapshot: then a row's parent is always in the
-- map, and the copies agree with each other.
CREATE FUNCTION _snowflake.copy_sync(plan _snowflake.copy_plan, run _snowflake.copy_run,
    sources _snowflake.copy_source[], pages bigint)
RETURNS _snowflake.copy_run LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off SET enable_nestloop = on
SET enable_tidscan = on SET row_security = off SET standard_conforming_strings = on SET array_nulls = on
SET transform_null_equals = off SET xmloption = content AS $$
DECLARE
    path text := _snowflake.user_path((plan.m).job);
    recount boolean := run.stage = 'recount';
    rels regclass[] := ARRAY(SELECT s.rel FROM unnest(sources) s);
    busy _snowflake.busy_table[] := _snowflake.busy_tables(rels);
    busy_rels regclass[] := ARRAY(SELECT b.rel FROM unnest(busy) b);
    others _snowflake.busy_table[] := _snowflake.busy_tables(_snowflake.parent_tables(plan.key_sources, rels))
                                      || _snowflake.bare_tables(run.bare_logs);
    keys _snowflake.key_source;
    written _snowflake.busy_table[];
    source _snowflake.copy_source;
BEGIN
    FOREACH keys IN ARRAY plan.key_sources LOOP
        written := _snowflake.written_tables(keys, CASE WHEN keys.is_key THEN busy || others ELSE busy END);
        PERFORM _snowflake.copy_extend_map(keys, written);
        IF recount THEN
            run.highest_keys := _snowflake.with_highest_key(coalesce(run.highest_keys, '{}'), keys,
                                                            _snowflake.whole_tables(keys));
        ELSIF run.highest_keys IS NOT NULL THEN
            run.highest_keys := _snowflake.with_highest_key(run.highest_keys, keys, written);
        END IF;
    END LOOP;
    run.bare_logs := _snowflake.empty_bare_logs(run.bare_logs);
    run.last_tables := busy;
    run.last_changes := 0;
    FOREACH source IN ARRAY sources LOOP
        IF recount OR source.rel = ANY (busy_rels) THEN
            run.last_changes := run.last_changes
                                + _snowflake.copy_round(source.rel, source.query, pages, recount, path);
        END IF;
    END LOOP;
    RETURN run;
END
$$;

-- Locks come before the snapshot, which a TRUNCATE in between would otherwise leave behind.
CREATE FUNCTION _snowflake.copy_read(plan _snowflake.copy_plan, run _snowflake.copy_run,
    sources _snowflake.copy_source[], pages bigint)
RETURNS _snowflake.copy_run LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    tables regclass[] := ARRAY(SELECT s.rel FROM unnest(sources) s WHERE NOT s.is_view);
BEGIN
    PERFORM _snowflake.lock(_snowflake.one_try((plan.m).job),
                            tables || _snowflake.parent_tables(plan.key_sources, tables)
                            || ARRAY(SELECT k.key_table FROM unnest(plan.key_sources) k
                                     UNION SELECT l.rel FROM unnest(run.bare_logs) l), 'ACCESS SHARE');
    RETURN _snowflake.copy_sync(plan, run, sources, pages);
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

CREATE FUNCTION _snowflake.copy_index_new_ids(tbl regclass, attnum smallint) RETURNS void
    AS 'MODULE_PATHNAME_migrate', 'snowflake_copy_index_new_ids' LANGUAGE c STRICT;

-- Builds what a map lacks of its two unique indexes. One that release 0.2.0 has filled has none on new_id.
CREATE FUNCTION _snowflake.index_map(job _snowflake.job, k _snowflake.key, col smallint) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_index i WHERE i.indrelid = k.map::regclass AND i.indkey[0] = 2) THEN
        PERFORM _snowflake.stop_vacuum(ARRAY[k.map::regclass]);
        PERFORM _snowflake.copy_index_new_ids(k.tbl, col);
    END IF;
    PERFORM _snowflake.build_index(job, k.tbl, index) FROM unnest(_snowflake.unbuilt_indexes(k.map)) index;
END
$$;

-- Fills one map, with one sort. A map from an earlier call only gets the entries that it lacks.
CREATE FUNCTION _snowflake.copy_fill_map(plan _snowflake.copy_plan, run _snowflake.copy_run)
RETURNS _snowflake.copy_run LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET row_security = off
SET standard_conforming_strings = on AS $$
DECLARE
    k _snowflake.key := (SELECT x FROM _snowflake.mapped_keys(plan.m) x OFFSET run.place - 1 LIMIT 1);
    col smallint := (SELECT a.attnum FROM pg_attribute a WHERE (a.attrelid, a.attname) = (k.tbl, k.col));
    sources _snowflake.key_source[] := ARRAY(SELECT s FROM unnest(plan.key_sources) s WHERE s.map = k.map);
BEGIN
    IF k.number IS NULL THEN
        RETURN _snowflake.copy_enter(run, 'fill');
    END IF;
    PERFORM _snowflake.lock(_snowflake.one_try((plan.m).job),
                            ARRAY(SELECT _snowflake.table_tree(k.tbl)
                                  UNION SELECT unnest(s.rels) FROM unnest(sources) s), 'ACCESS SHARE');
    IF NOT k.has_map AND run.is_map_new IS NOT TRUE AND NOT _snowflake.has_rows('SELECT FROM ' || k.map) THEN
        PERFORM _snowflake.drop_pending_orphans(k.map, _snowflake.owner_of(k.tbl));
        RAISE NOTICE 'giving each row of % its new ID', k.tbl;
        PERFORM _snowflake.copy_add_ids(k.tbl, col, format(
            'SELECT * FROM (%s OFFSET 0) ids WHERE new_id >= 0 OR _snowflake.refuse_row(%L)',
            _snowflake.map_query(k, clock_timestamp(), NULL),
            format('%s has more rows than fit between the layout''s epoch and now', k.tbl)));
        PERFORM _snowflake.end_tick(k.layout);
        PERFORM _snowflake.index_map((plan.m).job, k, col);
        run.is_map_new := true;
        RETURN run;  -- only committed rows may be cached
    ELSIF NOT k.has_map THEN
        PERFORM _snowflake.index_map((plan.m).job, k, col);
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

-- The source in hand, and as many of the next tables as fit into its batch whole. A round on a child reads the logs of
-- all its parent's partitions, which small tables can so share. Each takes five entries of the lock table.
CREATE FUNCTION _snowflake.next_batch(
    all_sources _snowflake.copy_source[], run _snowflake.copy_run, OUT sources _snowflake.copy_source[],
    OUT pages bigint)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    source _snowflake.copy_source := all_sources[run.place];
    rows bigint := run.source_rows[run.place];
    bytes bigint := pg_table_size(source.rel);
BEGIN
    sources := ARRAY[source];
    pages := _snowflake.batch_pages(source.rel, rows, (run.pace).batch_rows);
    FOREACH source IN ARRAY all_sources[run.place + 1:run.place + 63] LOOP
        rows := rows + run.source_rows[run.place + cardinality(sources)];
        EXIT WHEN source.is_view OR rows > (run.pace).batch_rows;
        bytes := bytes + pg_table_size(source.rel);
        EXIT WHEN bytes > 2 ^ 28;
        sources := sources || source;
        pages := greatest(pages, bytes / current_setting('block_size')::int);
    END LOOP;
END
$$;

-- One batch of one source. A materialized view comes last, and is not refreshed from here on.
CREATE FUNCTION _snowflake.copy_fill(plan _snowflake.copy_plan, run _snowflake.copy_run)
RETURNS _snowflake.copy_run LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    source _snowflake.copy_source := plan.sources[run.place];
    total bigint := (SELECT coalesce(sum(n), 0) FROM unnest(run.source_rows) n);
    reported_at timestamptz := (run.pace).reported_at;
    before record;
    batch record;
    after record;
BEGIN
    IF source.is_view AND (_snowflake.copy_status(source.rel)).design IS NULL THEN
        PERFORM _snowflake.copy_watch(source.rel, source.design);
        -- Its last refresh may have read keys that are in the logs, and not yet in the map.
        IF EXISTS (SELECT FROM unnest(plan.key_sources) k WHERE k.map IS NOT NULL) THEN
            run := _snowflake.copy_read(plan, run, _snowflake.copied_tables(plan), 0);
        END IF;
    END IF;
    SELECT * INTO before FROM _snowflake.copy_status(source.rel);
    IF before.pages_left IS DISTINCT FROM 0 THEN
        batch := _snowflake.next_batch(plan.sources, run);
        run := _snowflake.copy_read(plan, run, batch.sources, batch.pages);
    END IF;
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

-- A copy that must be made again goes back to the fill stage, and so is not made under the swap's locks.
-- After three such returns a small one is let pass, or frequent TRUNCATEs would never let it end.
CREATE FUNCTION _snowflake.may_refill(run _snowflake.copy_run) RETURNS boolean
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce(run.refills, 0) < 3
$$;

CREATE FUNCTION _snowflake.must_refill(plan _snowflake.copy_plan, run _snowflake.copy_run) RETURNS boolean
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake.may_refill(run)
       AND EXISTS (SELECT FROM unnest(plan.sources) s WHERE (_snowflake.copy_status(s.rel)).is_stale)
$$;

-- Applies the logs, until a round is short enough to run under the swap's locks. Where writes are spread over many
-- tables no round is short, but a hundred changes take less time than the swap spends on each table anyway.
CREATE FUNCTION _snowflake.copy_catch_up(plan _snowflake.copy_plan, run _snowflake.copy_run)
RETURNS _snowflake.copy_run LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    began_at timestamptz := clock_timestamp();
    short interval := coalesce(nullif(current_setting('lock_timeout')::interval, '0'), '100 ms') / 2;
    tables _snowflake.copy_source[] := _snowflake.copied_tables(plan);
    views regclass[] := ARRAY(SELECT s.rel FROM unnest(plan.sources) s WHERE s.is_view);
    busy _snowflake.busy_table[];
BEGIN
    run := _snowflake.copy_read(plan, run, tables, 16);
    busy := run.last_tables || _snowflake.busy_tables(views);
    IF _snowflake.may_refill(run) AND EXISTS (SELECT FROM unnest(busy) b WHERE b.is_stale) THEN
        run.refills := coalesce(run.refills, 0) + 1;
        RETURN _snowflake.copy_enter(run, 'fill');
    ELSIF EXISTS (SELECT FROM unnest(busy) b WHERE (_snowflake.copy_status(b.rel)).pages_left > 0) THEN
        RETURN _snowflake.copy_enter(run, 'fill');  -- a table was truncated or rewritten
    ELSIF run.stage = 'recount' THEN
        RETURN _snowflake.copy_enter(run, 'catch up');
    ELSIF run.last_changes <= 100
          OR run.last_changes >= run.least_changes
             AND (clock_timestamp() - began_at < short OR run.last_changes <= 100 * cardinality(tables))
    THEN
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
