-- The queries that keep a renumbered key's map complete while its tables are written.

-- A query for the entries that the map lacks for a member's values in `rows`, which are aliased m. Keys that appear
-- after the map was filled get IDs from the generator, as later rows will. The map's cache answers for nearly all.
CREATE FUNCTION _snowflake.new_entries_query(k _snowflake.key, f _snowflake.member, rows text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN NOT f.is_key THEN _snowflake.orphan_entries_query(k, old_ids, may_lack) ELSE format(
        'SELECT old_id, _snowflake.nextval(%L) FROM (SELECT DISTINCT old_id FROM (%s) o WHERE old_id IS NOT NULL '
        'AND %s AND NOT EXISTS (SELECT FROM %s m WHERE m.old_id = o.old_id)) unknown',
        k.layout, old_ids, may_lack, k.map) END
    FROM _snowflake.old_ids_sql(k, f, rows) old_ids,
         format('_snowflake.look_up(%L, old_id, -1::pg_catalog.int8) = -1', k.map) may_lack
$$;

-- The keys' own tables come first: what the map lacks after them is an orphan.
CREATE FUNCTION _snowflake.key_sources(m _snowflake.migration) RETURNS _snowflake.key_source[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(
        SELECT ROW(f.rel, f.is_key, k.tbl, k.col, a.attnum, k.map,
                   CASE WHEN NOT f.is_key AND k.kind <> 'integer' THEN k.layout END,
                   _snowflake.new_entries_query(k, f, _snowflake.logged_rows_sql(f.rel)),
                   _snowflake.new_entries_query(k, f, format('ONLY %s m', f.rel)))::_snowflake.key_source
        FROM _snowflake.mapped_keys(m) k JOIN unnest(m.family) f ON f.key_number = k.number AND f.remaps
        JOIN pg_class c ON c.oid = f.rel AND c.relkind = 'r'
        JOIN pg_attribute a ON (a.attrelid, a.attname) = (k.tbl, k.col)
        WHERE NOT k.has_map AND k.change = 'renumber' ORDER BY NOT f.is_key)
$$;
