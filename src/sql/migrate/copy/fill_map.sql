-- The stage that fills a renumbered key's map.
--
-- The record of past IDs keeps a late row's ID apart from all that a map has been given, so most maps need no index on
-- their new IDs. One gets it before it takes an orphan's own number that could be such an ID, and when it is from an
-- earlier call, since release 0.2.0 kept no record.

CREATE FUNCTION _snowflake.copy_give_ids(
    tbl regclass, attnum smallint, query text, layout @extschema@.snowflake_layout, worker int) RETURNS void
    AS 'MODULE_PATHNAME_migrate', 'snowflake_copy_give_ids' LANGUAGE c;

CREATE FUNCTION _snowflake.copy_index_new_ids(tbl regclass, attnum smallint) RETURNS void
    AS 'MODULE_PATHNAME_migrate', 'snowflake_copy_index_new_ids' LANGUAGE c STRICT;

-- Builds the unique index on a map's first or second column.
CREATE FUNCTION _snowflake.index_map(job _snowflake.job, k _snowflake.key, attnum smallint, map_column int) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM _snowflake.stop_vacuum(ARRAY[k.map::regclass]);
    IF NOT EXISTS (SELECT FROM pg_index i WHERE i.indrelid = k.map::regclass AND i.indkey[0] = map_column) THEN
        PERFORM _snowflake.copy_index_new_ids(k.tbl, attnum);
    END IF;
    PERFORM _snowflake.build_index(job, k.tbl, (SELECT min(i.indexrelid) FROM pg_index i
                                                WHERE i.indrelid = k.map::regclass AND i.indkey[0] = map_column));
END
$$;

-- The next of a map's four steps: to fill it, with one sort; to build each index; and to cache and complete it. A map
-- from an earlier call only gets what it lacks.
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
    run.pace := _snowflake.pause_between_batches(run.pace);
    IF (run.pace).is_paused THEN
        RETURN run;
    END IF;
    PERFORM _snowflake.lock(_snowflake.one_try((plan.m).job),
                            ARRAY(SELECT _snowflake.table_tree(k.tbl)
                                  UNION SELECT unnest(s.rels) FROM unnest(sources) s), 'ACCESS SHARE');
    IF NOT k.has_map AND NOT run.is_map_new AND NOT _snowflake.has_rows('SELECT FROM ' || k.map) THEN
        PERFORM _snowflake.stop_vacuum(ARRAY[k.map::regclass]);
        PERFORM _snowflake.drop_pending_orphans(k.map, _snowflake.owner_of(k.tbl));
        RAISE NOTICE 'giving each row of % its new ID', k.tbl;
        PERFORM _snowflake.copy_give_ids(k.tbl, col, _snowflake.timed_keys_query(k, clock_timestamp()), k.layout,
                                         k.worker);
        PERFORM _snowflake.end_tick(k.layout);
        run.is_map_new := true;
        RETURN _snowflake.after_map_step(run, k.number, 1);
    END IF;
    FOR map_column IN 1..CASE WHEN k.has_map THEN 0 WHEN run.is_map_new AND NOT run.keeps_numbers THEN 1 ELSE 2 END LOOP
        CONTINUE WHEN _snowflake.is_map_indexed(k.map::regclass, map_column);
        PERFORM _snowflake.index_map((plan.m).job, k, col, map_column);
        RETURN _snowflake.after_map_step(run, k.number, 1 + map_column);
    END LOOP;
    PERFORM _snowflake.keep_map(k.map::regclass, has_changed => k.has_map);  -- the shadow method's review may change it
    PERFORM _snowflake.copy_complete_map(sources, run.is_map_new);
    run.place := run.place + 1;
    run.is_map_new := false;
    RETURN _snowflake.after_map_step(run, k.number, 4);
END
$$;
