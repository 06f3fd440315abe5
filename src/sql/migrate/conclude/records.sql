-- Records a migration whose columns have changed.

-- A key's record once its columns have changed. `changed` has the entries for those that undo would
-- change back. If an earlier call has dealt with the key itself, only the references are new.
CREATE FUNCTION _snowflake.finished_record(k _snowflake.key, method text, job_options jsonb, changed jsonb)
RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    present jsonb := _snowflake.record_of(k.tbl, k.col);
    earlier jsonb := _snowflake.without_pending(present);
    columns jsonb := coalesce(earlier->'columns', '[]') || _snowflake.new_reference_entries(k, 'also') || changed;
BEGIN
    IF k.generates AND present IS NULL THEN
        RETURN NULL;
    ELSIF earlier IS NOT NULL AND k.change = 'widen' THEN
        RETURN jsonb_set(earlier, '{options,layout}', to_jsonb(k.layout))
            || jsonb_build_object('columns', columns, 'phase', CASE WHEN k.generates THEN 'done' ELSE 'widened' END);
    END IF;
    RETURN jsonb_build_object(
        'table', k.tbl::text, 'key', k.col, 'phase', CASE WHEN k.generates THEN 'done' ELSE 'widened' END,
        'method', _snowflake.recorded_method(method),
        'rows_done', present->'rows_done', 'rows_total', present->'rows_total',
        'started_at', CASE WHEN present ? 'pending' THEN present->'started_at' ELSE to_jsonb(statement_timestamp()) END,
        'options', job_options || _snowflake.key_options(k),
        'columns', columns || CASE WHEN k.change = 'renumber'
            THEN jsonb_build_array(
                jsonb_build_object('role', 'old keys', 'table', k.tbl::text, 'column', k.keep_old_as))
            ELSE '[]' END);
END
$$;

CREATE FUNCTION _snowflake.record_changes(m _snowflake.migration) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH changed AS (
        SELECT number, jsonb_agg(c.old_type || jsonb_build_object('role', 'remapped', 'table', c.rel::text,
                                                                  'column', c.col)) AS entries
        FROM unnest(m.changes) c, unnest(c.key_numbers) number WHERE c.remaps AND c.is_root GROUP BY number
    )
    SELECT _snowflake.put_records(ARRAY(
        SELECT record
        FROM _snowflake.job_options(m.job) job_options, unnest((m.job).keys) k LEFT JOIN changed USING (number),
             _snowflake.finished_record(k, (m.job).method, job_options, coalesce(changed.entries, '[]')) record
        WHERE record IS NOT NULL))
$$;
