-- Past rows: versions that have been updated or deleted, and that an older snapshot can still see. They are converted
-- too, so a map needs their values. No live row has those, and so they are treated as orphans are, but not saved.

-- In undo, a past row of the key's table has its own old key beside its ID.
CREATE FUNCTION _snowflake.past_pairs_query(k _snowflake.key, f _snowflake.member) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('SELECT %s, %s FROM %s k WHERE k.%I IS NOT NULL AND k.%I IS NOT NULL',
                  _snowflake.old_id_sql(k, source),
                  _snowflake.cast_sql(format('k.%I', target), _snowflake.base_type(k.tbl, target), k.new_id_type),
                  _snowflake.past_rows_sql(f.rel), source, target)
    FROM (SELECT k.col, k.keep_old_as WHERE k.change = 'restore' AND NOT k.has_map) pair(source, target)
    WHERE f.is_key
$$;

-- Only the caller may read past rows, and a write to the map runs as its owner. So the entries pass through here.
CREATE FUNCTION _snowflake.add_past_entries(map regclass, entries text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    statement text;
BEGIN
    FOR statement IN
        SELECT format('INSERT INTO %s (old_id, new_id) SELECT * FROM unnest(%L::%s[], %L::%s[]) ON CONFLICT DO NOTHING',
                      map, array_agg(old_id), _snowflake.base_type(map, 'old_id'), array_agg(new_id),
                      _snowflake.base_type(map, 'new_id'))
        FROM (SELECT r.*, row_number() OVER () / 10000 AS batch
              FROM _snowflake.run_on_all_rows(format('SELECT a::text, b::text FROM (%s) e(a, b)', entries))
                   r(old_id text, new_id text)) numbered
        GROUP BY batch
    LOOP
        PERFORM FROM _snowflake.run_on_all_rows(statement) r(n bigint);
    END LOOP;
END
$$;

-- It comes after the step for orphans, so that what live rows get does not depend on which snapshots are open.
CREATE FUNCTION _snowflake.past_rows_step(k _snowflake.key, members _snowflake.member[])
RETURNS SETOF _snowflake.step LANGUAGE plpgsql STABLE ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    pairs text;
    old_ids text;
BEGIN
    SELECT string_agg(_snowflake.past_pairs_query(k, f), ' UNION ALL '),
           string_agg(_snowflake.old_ids_sql(k, f, _snowflake.past_rows_sql(f.rel) || ' m'), ' UNION ALL ')
    INTO pairs, old_ids
    FROM unnest(members) f JOIN pg_class c ON c.oid = f.rel WHERE f.remaps AND c.relkind = 'r';
    RETURN QUERY SELECT * FROM _snowflake.step_of(
        'map', _snowflake.column_name(k.tbl, k.col), 'add the values of rows that only older snapshots can see',
        ARRAY(SELECT format('SELECT _snowflake.add_past_entries(%L, %L)', k.map, entries)
              FROM unnest(ARRAY[pairs, _snowflake.orphan_entries_query(k, old_ids)]) entries WHERE entries IS NOT NULL),
        NULL, stage => 'rows')
    WHERE old_ids IS NOT NULL;
END
$$;
