-- Records a migration whose columns have changed.

-- A key's record once its columns have changed. `changed` has the entries for those that undo would
-- change back. If an earlier call has dealt with the key itself, only the references are new.
CREATE FUNCTION _snowflake.finished_record(
    k _snowflake.key, method text, job_options jsonb, changed jsonb, highest bigint)
RETURNS jsonb LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    present jsonb := _snowflake.record_of(k.tbl, k.col);
    earlier jsonb := _snowflake.without_pending(present);
    columns jsonb := coalesce(earlier->'columns', '[]') || _snowflake.new_reference_entries(k, 'also') || changed;
    old_default jsonb;
BEGIN
    IF k.generates AND present IS NULL THEN
        RETURN NULL;
    ELSIF earlier IS NOT NULL AND k.change = 'widen' THEN
        RETURN jsonb_set(earlier, '{options,layout}', to_jsonb(k.layout))
            || jsonb_build_object('columns', columns, 'phase', CASE WHEN k.generates THEN 'done' ELSE 'widened' END);
    END IF;
    IF k.change = 'widen' AND NOT (job_options->'activate')::boolean THEN  -- its sequence goes on, on every node
        old_default := _snowflake.default_record(k.tbl, k.col);
        highest := greatest(highest, (SELECT max(place::bigint)
                                      FROM jsonb_path_query(old_default, '$.sequences[*].nodes.*') place));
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
            ELSE '[]' END)
        || CASE WHEN k.change = 'widen' THEN jsonb_build_object('highest_old_key', greatest(highest, 0)) ELSE '{}' END
        || CASE WHEN old_default IS NOT NULL THEN jsonb_build_object('old_default', old_default) ELSE '{}' END;
END
$$;

-- Gives the table of the key's saved orphans its lasting name. Returns the entries for it: one, or none.
CREATE FUNCTION _snowflake.keep_orphans(k _snowflake.key) RETURNS jsonb
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    saved regclass := _snowflake.pending_orphans(k.map, _snowflake.owner_of(k.tbl));
    stem text;
BEGIN
    IF saved IS NULL THEN
        RETURN '[]'::jsonb;
    END IF;
    stem := (SELECT '_snowflake_orphans_' || c.relname FROM pg_class c WHERE c.oid = k.tbl);
    EXECUTE format('ALTER TABLE %s RENAME TO %I', saved, _snowflake.free_name_beside(saved, stem));
    RETURN jsonb_build_array(jsonb_build_object('role', 'orphans', 'table', saved::text, 'column', 'old_id'));
END
$$;

CREATE FUNCTION _snowflake.record_changes(m _snowflake.migration, highest_keys jsonb DEFAULT NULL) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    job_options jsonb := _snowflake.job_options(m.job);
    next record;
    records jsonb[] := '{}'::jsonb[];
BEGIN
    FOR next IN
        SELECT k, coalesce(changed.entries, '[]') AS entries
        FROM unnest((m.job).keys) k LEFT JOIN (
            SELECT number, jsonb_agg(c.old_type || jsonb_build_object(
                       'role', CASE WHEN c.remaps THEN 'remapped' ELSE 'widened' END, 'table', c.rel::text,
                       'column', c.col)) AS entries
            FROM unnest(m.changes) c, unnest(c.key_numbers) number WHERE c.is_root GROUP BY number
        ) changed USING (number)
    LOOP
        next.entries := next.entries || _snowflake.keep_orphans(next.k);
        records := records || _snowflake.finished_record(next.k, (m.job).method, job_options, next.entries,
                                                         (highest_keys->>(next.k).number::text)::bigint);
    END LOOP;
    PERFORM _snowflake.put_records(array_remove(records, NULL));
END
$$;

-- Other Citus nodes ask again for old keys once this transaction has committed.
CREATE FUNCTION _snowflake.tell_other_nodes(m _snowflake.migration) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake.run_on_other_nodes('SELECT _snowflake.forget_old_keys()')
    WHERE EXISTS (SELECT FROM unnest(m.family) f WHERE _snowflake.is_on_citus(f.rel))
$$;
