-- The stages that start the logs, and fill and index the copies. Each call is one transaction.

CREATE FUNCTION _snowflake.copy_start_log(plan _snowflake.copy_plan, run _snowflake.copy_run)
RETURNS _snowflake.copy_run LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    source _snowflake.copy_source := plan.sources[run.place];
BEGIN
    IF source.rel IS NULL THEN
        RETURN _snowflake.copy_enter(_snowflake.with_maps_counted(plan, run), 'map');
    END IF;
    run := _snowflake.with_source_counted(run, source.rel);
    IF run.all_work > 0.2 THEN
        PERFORM _snowflake.start_write_back(source.rel);
    END IF;
    IF NOT source.is_view AND (_snowflake.copy_status(source.rel)).design IS NULL THEN
        PERFORM _snowflake.stop_vacuum(ARRAY[source.rel]);
        PERFORM _snowflake.lock(_snowflake.one_try((plan.m).job), ARRAY[source.rel], 'SHARE ROW EXCLUSIVE');
        PERFORM _snowflake.copy_watch(source.rel, source.design);
    END IF;
    run.place := run.place + 1;
    RETURN run;
END
$$;

-- A B-tree is built fastest from small sorts, as long as one pass can merge them. So each process gets the 32 MB that
-- the server asks for it, or what the table's size needs for that. Other indexes may have all of the setting.
CREATE FUNCTION _snowflake.index_memory_kb(index regclass) RETURNS bigint
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT least(pg_size_bytes(current_setting('maintenance_work_mem')), CASE am.amname WHEN 'btree' THEN
               greatest(processes * 2 ^ 25, sqrt(processes * 2 ^ 19 * pg_relation_size(i.indrelid))) END)::bigint / 1024
    FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid JOIN pg_am am ON am.oid = c.relam,
         int4inc(current_setting('max_parallel_maintenance_workers')::int) processes
    WHERE i.indexrelid = index
$$;

CREATE FUNCTION _snowflake.build_index(job _snowflake.job, source regclass, index regclass) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake.run_statements(
        job, 'an index of ' || source::text,
        ARRAY[format('SET LOCAL maintenance_work_mem = %s; REINDEX INDEX %s', _snowflake.index_memory_kb(index),
                     index)],
        _snowflake.owner_of(index))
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
    IF (run.pace).first_at IS NULL THEN
        run.pace.first_rows := run.rows_before + before.rows;
        run.pace.first_at := clock_timestamp();
    END IF;
    IF before.pages_left IS DISTINCT FROM 0 THEN
        batch := _snowflake.next_batch(plan.sources, run);
        run := _snowflake.copy_read(plan, run, batch.sources, batch.pages);
    END IF;
    SELECT * INTO after FROM _snowflake.copy_status(source.rel);
    run := _snowflake.with_work_left(run, source.rel, after.pages_left);
    run.rows_in_hand := after.rows;
    IF after.pages_left = 0 THEN
        run.rows_before := run.rows_before + after.rows;
        run.rows_in_hand := 0;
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
        run.pace.work_done := (run.pace).work_done + run.step_work;
    END IF;
    run.source_work[run.place] := run.step_work * greatest(cardinality(unbuilt) - 1, 0);
    IF cardinality(unbuilt) <= 1 THEN
        run.place := run.place + 1;
        run.step_work := 0;
        run.stage := 'fill';
    END IF;
    RETURN run;
END
$$;
