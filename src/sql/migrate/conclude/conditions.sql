-- Keeps the recorded conditions of polymorphic references true to their rows. When content type 7
-- is renumbered, "when content_type_id = 7" in another key's record takes the new ID too.

-- The text that a remapped member has in place of `value`. NULL if that is no key.
CREATE FUNCTION _snowflake.translated_value(k _snowflake.key, f _snowflake.member, value text) RETURNS text
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT r.value FROM _snowflake.run_on_all_rows(format(
        'SELECT (%s::%s)::text FROM (%s) map(old_id, new_id) WHERE old_id = %s',
        _snowflake.cast_sql('new_id', k.new_id_type, f.new_type_id), f.new_type, _snowflake.recorded_map_query(k),
        _snowflake.cast_sql(quote_literal(value), 'text', _snowflake.kind_type(k.kind), or_null => true))) r(value text)
$$;

-- An entry of a record's columns, after the migration.
CREATE FUNCTION _snowflake.translated_entry(m _snowflake.migration, entry jsonb) RETURNS jsonb
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT entry || jsonb_strip_nulls(jsonb_build_object('when_value', (
        SELECT _snowflake.translated_value(k, f, entry->>'when_value')
        FROM unnest(m.family) f JOIN unnest((m.job).keys) k ON k.number = f.key_number
        WHERE f.remaps AND (f.rel, f.col) = ((entry->>'table')::regclass, entry->>'when_col') LIMIT 1)))
$$;

-- Call it while the keys' tables have both their IDs and their old keys. The two locks wait for
-- whoever else is writing a record: a migration of its key, or another translation.
CREATE FUNCTION _snowflake.translate_conditions(m _snowflake.migration) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    parent record;
BEGIN
    IF NOT EXISTS (SELECT FROM unnest(m.changes) c WHERE c.remaps) THEN
        RETURN;
    END IF;
    FOR parent IN
        SELECT DISTINCT r.tbl, r.key FROM _snowflake.recorded_conditions() r
        JOIN unnest(m.changes) c ON (c.rel, c.col) = (r.rel, r.when_col) WHERE c.remaps ORDER BY 1, 2
    LOOP
        PERFORM _snowflake.run_statements(m.job, parent.tbl::text,
                                          ARRAY[format('LOCK TABLE ONLY %s IN ACCESS SHARE MODE', parent.tbl)], NULL);
        UPDATE _snowflake.state s SET updated_at = clock_timestamp() WHERE (s.tbl, s.key) = (parent.tbl, parent.key);
        PERFORM _snowflake.put_records(ARRAY(
            SELECT jsonb_set(r, '{columns}', (
                SELECT jsonb_agg(CASE WHEN entry ? 'when_value' THEN _snowflake.translated_entry(m, entry)
                                      ELSE entry END)
                FROM jsonb_array_elements(r->'columns') entry))
            FROM _snowflake.record_of(parent.tbl, parent.key) r WHERE r IS NOT NULL));
    END LOOP;
END
$$;
