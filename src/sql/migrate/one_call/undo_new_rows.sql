-- Rows that were made since a widening. They have no old keys, so undo gives them the next ones, or leaves their IDs.

-- The lowest key that a new row can have; NULL before activation. No key from before that may count as new, however
-- large, so with a record of 0.2.0, which lacks the highest of them, only those from first_id on do.
CREATE FUNCTION _snowflake.lowest_new_key(k _snowflake.key, record jsonb) RETURNS bigint
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN record ? 'highest_key'
                THEN greatest((_snowflake.old_keys(k.tbl, k.col)).last_key, (record->>'highest_key')::bigint) + 1
                ELSE (record->>'first_id')::bigint END
    WHERE record->>'phase' = 'done'
$$;

-- A query for their IDs: in the key's table, or in `rows`.
CREATE FUNCTION _snowflake.new_rows_query(k _snowflake.key, rows text DEFAULT NULL) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('SELECT %1$I FROM %2$s WHERE %1$I >= %3$L::bigint', k.col, coalesce(rows, k.tbl::text),
                  _snowflake.lowest_new_key(k, _snowflake.record_of(k.tbl, k.col)))
$$;

-- The IDs that are to get old keys, in that order. Last come those that only an older snapshot can see.
CREATE FUNCTION _snowflake.ids_to_number_query(k _snowflake.key) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('SELECT id FROM (SELECT *, false FROM (%s) live%s) r(id, is_past) '
                  'GROUP BY id ORDER BY pg_catalog.bool_and(is_past), id', _snowflake.new_rows_query(k),
                  string_agg(format(' UNION ALL SELECT *, true FROM (%s) past',
                                    _snowflake.new_rows_query(k, _snowflake.past_rows_sql(c.oid) || ' r')), ''))
    FROM _snowflake.table_tree(k.tbl) rel JOIN pg_class c ON c.oid = rel AND c.relkind = 'r'
    WHERE pg_has_role(_snowflake.owner_of(k.tbl), c.relowner, 'USAGE')  -- who runs the query
$$;

CREATE FUNCTION _snowflake.new_row_blockers(k _snowflake.key) RETURNS SETOF _snowflake.finding
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT * FROM _snowflake.row_finding(
        'blocker', 'new_rows', _snowflake.column_name(k.tbl, k.col), ARRAY[k.number], _snowflake.new_rows_query(k),
        'since it was widened, IDs have been given to',
        '; renumber => true gives them the next old keys, in order and with their references, and renumber => false '
        'leaves them their IDs and the columns bigint')
$$;

-- Makes the map from the new rows' IDs to keys that the old default gives, or without one, to the next numbers. The
-- key's sequences are back already. The default comes from the record, so it runs as the owner.
CREATE FUNCTION _snowflake.new_row_map_steps(k _snowflake.key, old_default jsonb) RETURNS SETOF _snowflake.step
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    name text := _snowflake.column_name(k.tbl, k.col);
    owner oid := _snowflake.owner_of(k.tbl);
    next_key text := coalesce(
        CASE WHEN old_default->>'identity' IS NOT NULL
             THEN format('pg_catalog.nextval(%L)', pg_get_serial_sequence(k.tbl::text, k.col)) END,
        old_default->>'expression',
        format('(SELECT greatest(pg_catalog.max(%1$I), 0) FROM %2$s WHERE %1$I < %3$L::bigint) '
               '+ pg_catalog.row_number() OVER ()', k.col, k.tbl,
               _snowflake.lowest_new_key(k, _snowflake.record_of(k.tbl, k.col))));
BEGIN
    RETURN QUERY SELECT * FROM _snowflake.step_of(
        'map', name, 'make the map of its new rows',
        _snowflake.create_map_sql(k) || _snowflake.private_sql(k.tbl, 'TABLE ' || k.map, 'r')
        || format('CREATE UNIQUE INDEX ON %s (old_id)', k.map), owner);
    RETURN QUERY SELECT * FROM _snowflake.step_of(
        'map', name, 'give its new rows the next old keys',
        ARRAY[format('INSERT INTO %s SELECT id, (%s)::bigint FROM (%s OFFSET 0) new_rows',
                     k.map, next_key, _snowflake.ids_to_number_query(k))], owner, as_owner => true);
END
$$;
