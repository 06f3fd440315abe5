-- How a script records the keys that were there before it. Both editions have record_old_keys() for it to call.

-- `highest` is the highest old key or the sequence's position, and `family` has entries for the record's columns.
-- first_id is NULL unless the key is being activated. With holds_ids, only the values near the epoch are old keys.
CREATE FUNCTION _snowflake.record_old_keys(
    key_table regclass, key name, key_layout text, first_id bigint, highest bigint, family jsonb DEFAULT '[]',
    holds_ids boolean DEFAULT false)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    record jsonb := _snowflake.record_of(key_table, key);
    generates boolean := _snowflake.layout_of(key_table, key) IS NOT NULL;
BEGIN
    IF record IS NULL AND generates AND first_id IS NULL THEN
        RETURN;
    END IF;
    record := coalesce(record, jsonb_build_object(
        'table', key_table::text, 'key', key, 'method', _snowflake.recorded_method('one-call'), 'phase', 'widened',
        'started_at', statement_timestamp(), 'columns', '[]'::jsonb, 'options', jsonb_build_object(
            'kind', 'integer', 'change', 'widen', 'generates', false, 'was_renumbered', false, 'accept', '[]'::jsonb)));
    record := record || jsonb_build_object('columns', (record->'columns') || family);
    IF first_id IS NOT NULL OR NOT generates THEN
        record := jsonb_set(record, '{options,layout}', to_jsonb(key_layout)) || jsonb_build_object(
            'phase', CASE WHEN first_id IS NULL THEN 'widened' ELSE 'done' END, 'first_id', first_id,
            'highest_key', highest, 'highest_old_key', CASE WHEN NOT holds_ids THEN greatest(highest, 0) END,
            'old_default', _snowflake.default_record(key_table, key));
    END IF;
    PERFORM _snowflake.put_records(ARRAY[record]);
END
$$;

-- Takes an ID, which proves that the generator works, and makes sure that the key's values are below it.
CREATE FUNCTION _snowflake.first_id_lines(k _snowflake.key) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format($lines$
    first_id := %s(%L);
    IF highest >= first_id THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('%%s holds %%s, which is not below the next ID, %%s', %3$L, highest, first_id),
            HINT = 'Name the layout that made it, or wait for the clock to pass it.';
    END IF;
    RAISE NOTICE '%% will generate IDs, from %%', %3$L, first_id
        USING DETAIL = 'Its present keys hold no time, so snowflake_timestamp() is NULL for them.';
$lines$, _snowflake.public_name('snowflake_nextval'), k.layout, _snowflake.column_name(k.tbl, k.col))
$$;

-- A sequence that was set to a generated ID says nothing about old keys.
CREATE FUNCTION _snowflake.sequence_lines(seq regclass) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format($lines$
    IF has_sequence_privilege(%1$L, 'SELECT') THEN
        EXECUTE %2$L INTO highest USING highest, first_id;
    END IF;
$lines$, seq, format('SELECT greatest($1, (SELECT last_value FROM %s WHERE last_value < $2))', seq))
$$;

-- A condition for a key whose values are IDs already: after a renumbering, or as held_ids() in widenings.cpp has it.
CREATE FUNCTION _snowflake.holds_ids_sql(k _snowflake.key) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN k.was_renumbered THEN 'true'
                WHEN k.layout::text = 'default' OR EXISTS (SELECT FROM _snowflake.key_sequences(k.tbl, k.col))
                THEN 'false'
                ELSE '(highest > first_id / 256) IS TRUE' END
$$;

CREATE FUNCTION _snowflake.record_lines(m _snowflake.migration, k _snowflake.key) RETURNS text
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT concat(
        E'\n    first_id := NULL;\n',
        CASE WHEN NOT k.generates
             THEN format('    EXECUTE %L INTO highest;', format('SELECT max(%I) FROM %s', k.col, k.tbl)) END,
        CASE WHEN NOT k.generates AND (m.job).activate THEN concat(
             _snowflake.first_id_lines(k),
             (SELECT string_agg(_snowflake.sequence_lines(s.seq), '') FROM _snowflake.key_sequences(k.tbl, k.col) s))
        END,
        format(E'\n    PERFORM _snowflake.record_old_keys(%L, %L, %L, first_id, highest, %L, %s);\n',
               k.tbl, k.col, k.layout,
               _snowflake.new_reference_entries(k, 'also') || to_jsonb(ARRAY(
                   SELECT c.old_type || jsonb_build_object('role', 'widened', 'table', c.rel::text, 'column', c.col)
                   FROM unnest(m.changes) c WHERE c.is_root AND k.number = ANY (c.key_numbers))),
               _snowflake.holds_ids_sql(k)))
$$;
