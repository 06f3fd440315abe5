-- The stage that fills a renumbered key's map.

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
            _snowflake.map_query(k, clock_timestamp()),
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
