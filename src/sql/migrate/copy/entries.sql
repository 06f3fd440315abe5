-- What a round does with the keys in the rows that were written: it keeps each renumbered key's map complete, and
-- notes the highest value of a key whose indexes could not tell it to the swap.
--
-- A key source's queries read the relation `written`, which each use defines in a WITH clause. The functions that run
-- them are STABLE, so that they use the round's snapshot.

CREATE FUNCTION _snowflake.written_values(rels regclass[], log_starts tid[], past boolean) RETURNS SETOF record
    AS 'MODULE_PATHNAME_migrate', 'snowflake_written_values' LANGUAGE c STABLE STRICT;

-- The map's cache answers for nearly all values.
CREATE FUNCTION _snowflake.may_lack_sql(k _snowflake.key) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('_snowflake.look_up(%L, old_id, -1::pg_catalog.int8) = -1', k.map)
$$;

-- Whether a map's column has its index: 1 for the old keys, 2 for the new IDs.
CREATE FUNCTION _snowflake.is_map_indexed(map regclass, col int) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT EXISTS (SELECT FROM pg_index i WHERE i.indrelid = map AND i.indkey[0] = col AND i.indisvalid)
$$;

-- copy_next() catches this, and has the index built. It is VOLATILE so that the planner does not call it.
CREATE FUNCTION _snowflake.require_new_id_index(map regclass) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT _snowflake.is_map_indexed(map, 2) THEN
        RAISE SQLSTATE 'SF002' USING MESSAGE = format('%s has no index on its new IDs', map);
    END IF;
    RETURN true;
END
$$;

-- Whether an index of each table gives the column's highest value at once.
CREATE FUNCTION _snowflake.leads_an_index(rels regclass[], col name) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN NOT EXISTS (SELECT FROM unnest(rels) rel WHERE NOT EXISTS (
        SELECT FROM pg_index i JOIN pg_attribute a ON (a.attrelid, a.attnum) = (i.indrelid, i.indkey[0])
        WHERE i.indrelid = rel AND a.attname = col AND i.indisvalid AND i.indpred IS NULL
          AND pg_index_column_has_property(i.indexrelid, 1, 'orderable')));
END
$$;

CREATE FUNCTION _snowflake.can_be_logged(root regclass) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT bool_and(c.relkind = 'p' OR c.relkind = 'r' AND c.relpersistence <> 't' AND am.amname = 'heap')
    FROM _snowflake.table_tree(root) part JOIN pg_class c ON c.oid = part LEFT JOIN pg_am am ON am.oid = c.relam
$$;

-- A key that the map lacks is in the log, and counts in a later round.
CREATE FUNCTION _snowflake.highest_key_query(k _snowflake.key) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('SELECT max(%s) FROM written k', CASE k.change
        WHEN 'renumber' THEN format('_snowflake.look_up(%L, %s, 0::int8)', k.map,
                                    _snowflake.old_id_sql(k, k.col, or_null => true))
        ELSE _snowflake.cast_sql(format('k.%I', k.col), _snowflake.base_type(k.tbl, k.col), 'int8', or_null => true)
    END)
$$;

-- The shadow method's triggers keep up its map themselves.
CREATE FUNCTION _snowflake.rounds_keep_map(k _snowflake.key) RETURNS boolean
LANGUAGE sql IMMUTABLE RETURN (k).change = 'renumber'::text AND NOT (k).has_map;

-- The source for a key, or with `orphans`, their query, for a reference that these tables have alike.
CREATE FUNCTION _snowflake.key_source_of(k _snowflake.key, rels regclass[], orphans text)
RETURNS _snowflake.key_source LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s _snowflake.key_source;
BEGIN
    s.rels := rels;
    s.is_key := orphans IS NULL;
    s.key_number := k.number;
    s.key_table := k.tbl;
    s.key_column := k.col;
    s.key_attnum := (SELECT a.attnum FROM pg_attribute a WHERE (a.attrelid, a.attname) = (k.tbl, k.col));
    s.map := CASE WHEN _snowflake.rounds_keep_map(k) THEN k.map END;
    s.layout := CASE WHEN NOT s.is_key AND k.kind <> 'integer' THEN k.layout END;
    s.entries_query := orphans;
    IF s.is_key THEN
        SELECT string_agg(quote_ident(col), ', '),
               string_agg(format('%I %s', col, format_type(_snowflake.base_type(k.tbl, col), -1)), ', ')
        INTO s.columns, s.typed_columns FROM unnest(ARRAY[k.col, k.time_from]) col WHERE col IS NOT NULL;
        IF s.map IS NOT NULL THEN
            s.entries_query := _snowflake.late_entries_query(k, 'written k', _snowflake.may_lack_sql(k));
        END IF;
        IF NOT k.generates AND NOT _snowflake.leads_an_index(rels, k.col) AND _snowflake.can_be_logged(k.tbl) THEN
            s.highest_query := _snowflake.highest_key_query(k);
        END IF;
    END IF;
    RETURN s;
END
$$;

-- The keys' own tables come first: what the map lacks after them is an orphan.
CREATE FUNCTION _snowflake.key_sources(m _snowflake.migration) RETURNS _snowflake.key_source[]
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(
        SELECT s
        FROM (SELECT k.number, array_agg(f.rel ORDER BY f.rel) AS rels,
                     CASE WHEN NOT f.is_key THEN _snowflake.orphan_entries_query(
                         k, _snowflake.old_ids_sql(k, f, 'written m'), _snowflake.may_lack_sql(k),
                         format('_snowflake.require_new_id_index(%L)', k.map)) END AS orphans
              FROM unnest((m.job).keys) k JOIN unnest(m.family) f ON f.key_number = k.number
              JOIN pg_class c ON c.oid = f.rel AND c.relkind = 'r'
              WHERE f.is_key OR f.remaps AND _snowflake.rounds_keep_map(k)
              GROUP BY k.number, orphans) alike
        JOIN unnest((m.job).keys) k USING (number),
        _snowflake.key_source_of(k, alike.rels, alike.orphans) s
        WHERE coalesce(s.entries_query, s.highest_query) IS NOT NULL ORDER BY NOT s.is_key, s.key_number)
$$;

-- Those of some tables that are a source's, and have had writes.
CREATE FUNCTION _snowflake.written_tables(s _snowflake.key_source, busy _snowflake.busy_table[])
RETURNS _snowflake.busy_table[] LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(SELECT b FROM unnest(busy) b
                 WHERE (b.has_log OR b.is_stale) AND b.rel = ANY (ARRAY(SELECT unnest(s.rels))));
END
$$;

-- A source's tables, as if their logs told nothing.
CREATE FUNCTION _snowflake.whole_tables(s _snowflake.key_source) RETURNS _snowflake.busy_table[]
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT ROW(rel, true, false, '(0,0)')::_snowflake.busy_table FROM unnest(s.rels) rel)
$$;

-- A WITH clause for the live rows that were written to some of a key's own tables, or for their logs' past versions.
CREATE FUNCTION _snowflake.written_keys_sql(
    s _snowflake.key_source, tables _snowflake.busy_table[], past boolean DEFAULT false)
RETURNS text LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (
        SELECT format('WITH written AS (%s) ', CASE
            WHEN count(*) FILTER (WHERE t.is_stale) = cardinality(s.rels)
            THEN format('SELECT %s FROM %s', s.columns, s.key_table)
            ELSE concat_ws(' UNION ALL ',
                     format('SELECT * FROM _snowflake.written_values(%L, %L, %L) logged(%s)',
                            coalesce(array_agg(t.rel::oid) FILTER (WHERE NOT t.is_stale), '{}'),
                            coalesce(array_agg(t.log_start) FILTER (WHERE NOT t.is_stale), '{}'), past,
                            s.typed_columns),
                     string_agg(format('SELECT %s FROM ONLY %s', s.columns, t.rel), ' UNION ALL ')
                         FILTER (WHERE t.is_stale)) END)
        FROM unnest(tables) t WHERE NOT (past AND t.is_stale));
END
$$;

-- Gives the map the entries that it lacks for what was written to some of a source's tables. The keys of all are dated
-- together, so that they keep their order, and a past version counts only if no live row has its key.
CREATE FUNCTION _snowflake.copy_extend_map(s _snowflake.key_source, tables _snowflake.busy_table[]) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    earlier_id bigint;
    t _snowflake.busy_table;
    first_page bigint;
BEGIN
    IF s.map IS NULL OR tables = '{}' THEN
        RETURN;
    ELSIF s.is_key THEN
        PERFORM _snowflake.copy_add_ids(s.key_table, s.key_attnum,
                                        _snowflake.written_keys_sql(s, tables, past) || s.entries_query)
        FROM unnest('{false,true}'::boolean[]) past;
        RETURN;
    END IF;
    earlier_id := _snowflake.nextval(s.layout);
    FOREACH t IN ARRAY tables LOOP
        first_page := least(first_page, _snowflake.copy_add_ids(
            s.key_table, s.key_attnum,
            format('WITH written AS (SELECT m.* FROM %s) %s',
                   CASE WHEN t.is_stale THEN format('ONLY %s m', t.rel) ELSE _snowflake.logged_rows_sql(t.rel) END,
                   s.entries_query),
            t.log_start, t.rel));
    END LOOP;
    IF first_page IS NOT NULL AND s.layout IS NOT NULL THEN
        PERFORM _snowflake.save_orphans(s.key_table, s.key_column, s.map, format(
            'm.ctid >= ''(%s,0)'' AND %s', first_page, _snowflake.changed_since_sql(earlier_id)));
    END IF;
END
$$;

-- The same for all of a key's columns. A new map lacks only those keys that are in the log.
CREATE FUNCTION _snowflake.copy_complete_map(sources _snowflake.key_source[], is_new boolean) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s _snowflake.key_source;
BEGIN
    FOREACH s IN ARRAY sources LOOP
        PERFORM _snowflake.copy_extend_map(s, CASE WHEN s.is_key AND is_new
                                                   THEN _snowflake.written_tables(s, _snowflake.busy_tables(s.rels))
                                                   ELSE _snowflake.whole_tables(s) END);
    END LOOP;
END
$$;

-- Raises a key's entry in `highest` to what was written to some of its tables, before a round empties their logs. It
-- reads under a later snapshot than the round's, and any row that it misses for that has been logged again.
CREATE FUNCTION _snowflake.with_highest_key(highest jsonb, s _snowflake.key_source, tables _snowflake.busy_table[])
RETURNS jsonb LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = on AS $$
BEGIN
    IF s.highest_query IS NULL OR tables = '{}' THEN
        RETURN highest;
    END IF;
    RETURN (SELECT highest || jsonb_build_object(s.key_number, greatest(r.key, (highest->>s.key_number::text)::bigint))
            FROM _snowflake.run_on_all_rows(_snowflake.written_keys_sql(s, tables) || s.highest_query) r(key bigint));
END
$$;
