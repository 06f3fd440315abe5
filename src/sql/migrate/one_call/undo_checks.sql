-- What stops an undo.

CREATE FUNCTION _snowflake.require_undoable(k _snowflake.key, record jsonb) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    fault text := CASE
        WHEN record IS NULL THEN 'There is no record of its migration.'
        WHEN record->>'phase' NOT IN ('widened', 'done')
        THEN format('Its online migration is in phase %s. Finish that, or go back with snowflake_migrate_abort().',
                    record->>'phase')
        WHEN _snowflake.base_type(k.tbl, k.col) IS DISTINCT FROM 'int8'::regtype THEN 'It is no longer bigint.'
        WHEN k.was_renumbered AND k.keep_old_as IS NULL THEN 'The column with its old keys has been dropped.'
        WHEN NOT k.was_renumbered AND record->>'phase' = 'done' AND NOT record ? 'old_default'
        THEN 'Its record, from release 0.1.0 or of a key that generated already, does not have its old default. '
             'Create a sequence that starts above the highest old key, and make it the default.' END;
BEGIN
    IF fault IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('cannot undo the migration of %s',
                             coalesce(_snowflake.column_name(k.tbl, k.col), k.tbl::text)),
            DETAIL = fault, HINT = 'snowflake_migrations lists the migrated keys. Nothing has been changed.';
    END IF;
END
$$;

CREATE FUNCTION _snowflake.refuse_undo(job _snowflake.job, findings _snowflake.finding[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    blockers _snowflake.finding[] := ARRAY(SELECT f FROM unnest(findings) f WHERE f.severity = 'blocker');
BEGIN
    IF cardinality(blockers) > 0 THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('undo of %s is blocked by %s%s', _snowflake.job_name(job), blockers[1].object,
                             ' and ' || nullif(cardinality(blockers) - 1, 0)::text || ' more'),
            DETAIL = (SELECT string_agg(format('%s: %s (%s)', b.object, b.detail, b.code), E'\n')
                      FROM unnest(blockers[:100]) b),
            HINT = concat_ws(' ', 'Nothing has been changed.', _snowflake.accept_hint(blockers), (
                SELECT 'With renumber => false, a widened key only gets its old default back.'
                FROM unnest(job.keys) k, unnest(blockers) b
                WHERE NOT k.was_renumbered AND k.number = ANY (b.key_numbers)
                  AND b.code NOT IN ('new_rows', 'under_way') LIMIT 1));
    END IF;
END
$$;

-- Whatever uses the column of old keys, but for what the migration gave it.
CREATE FUNCTION _snowflake.old_column_blockers(k _snowflake.key) RETURNS SETOF _snowflake.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT DISTINCT 'blocker', 'old_column_in_use', pg_describe_object(whole.classid, whole.objid, whole.objsubid),
           format('it uses column %I, which undo drops; change or drop it first', k.keep_old_as), NULL, ARRAY[k.number]
    FROM _snowflake.table_tree(k.tbl) part
    JOIN pg_attribute a ON a.attrelid = part AND a.attname = k.keep_old_as
    JOIN pg_depend d ON (d.refclassid, d.refobjid, d.refobjsubid) = ('pg_class'::regclass, part, a.attnum)
    LEFT JOIN pg_constraint c ON d.classid = 'pg_constraint'::regclass AND c.oid = d.objid,
    _snowflake.whole_object(ROW(d.classid, d.objid, d.objsubid)) whole
    WHERE NOT (c.contype IS NOT DISTINCT FROM 'n'
               OR d.classid = 'pg_attrdef'::regclass
                  AND EXISTS (SELECT FROM pg_attrdef x WHERE x.oid = d.objid AND x.adnum = a.attnum)
               OR d.classid = 'pg_class'::regclass AND EXISTS (SELECT FROM pg_sequence s WHERE s.seqrelid = d.objid)
               OR EXISTS (SELECT FROM pg_index i JOIN pg_class t ON t.oid = i.indrelid
                          WHERE i.indexrelid = CASE WHEN c.contype = 'u' THEN c.conindid
                                                    WHEN d.classid = 'pg_class'::regclass THEN d.objid END
                            AND (i.indisunique OR NOT _snowflake.can_keep_old_keys_unique(k.tbl))
                            AND i.indkey[0] = a.attnum
                            AND (i.indnatts = 1 OR t.relkind = 'p' OR t.relispartition)))
$$;

-- Each ID of a renumbered key must have one old key.
CREATE FUNCTION _snowflake.old_key_blockers(k _snowflake.key) RETURNS SETOF _snowflake.finding
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY SELECT * FROM _snowflake.row_finding(
        'blocker', 'no_old_key', _snowflake.column_name(k.tbl, k.keep_old_as), ARRAY[k.number],
        format('SELECT %1$I FROM %2$s WHERE %1$I IS NOT NULL AND %3$I IS NULL', k.col, k.tbl, k.keep_old_as),
        'there is no old key to go back to in', '; give each of them one');
    IF NOT _snowflake.is_unique_alone(k.tbl, k.col) THEN
        RETURN QUERY SELECT * FROM _snowflake.row_finding(
            'blocker', 'repeated_keys', _snowflake.column_name(k.tbl, k.col), ARRAY[k.number],
            format('SELECT %1$I FROM %2$s WHERE %1$I IS NOT NULL GROUP BY 1 HAVING count(DISTINCT %3$I) > 1', k.col,
                   k.tbl, k.keep_old_as),
            'rows that share an ID have different old keys, so it has no one key to go back to, for the ID of',
            format('; drop the unique constraint on %1$I, and give such rows the same %1$I', k.keep_old_as));
    END IF;
END
$$;

-- Whether held.id is an ID that undo replaces.
CREATE FUNCTION _snowflake.is_restored_sql(k _snowflake.key, f _snowflake.member) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('EXISTS (SELECT FROM (%s) pairs(id, old_key) WHERE pairs.id = %s)', _snowflake.recorded_map_query(k),
                  _snowflake.cast_sql('held.id', f.base_type, 'int8', or_null => true))
$$;

-- A member's other values stay as they are, and so must not be a key that a row is about to get. But a column that was
-- not known to hold a renumbered key may have old keys, which rightly find their rows again.
CREATE FUNCTION _snowflake.left_value_findings(k _snowflake.key, f _snowflake.member)
RETURNS SETOF _snowflake.finding LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    name text := _snowflake.column_name(f.rel, f.col);
    others text := format('%s AND NOT %s', _snowflake.held_values_sql(f), _snowflake.is_restored_sql(k, f));
    number text := _snowflake.cast_sql('held.id', f.base_type, 'int8', or_null => true);
BEGIN
    IF NOT _snowflake.has_rows(others, is_rare => true) THEN
        RETURN;
    END IF;
    RETURN QUERY SELECT * FROM _snowflake.malformed_value_blockers(k, f, others);
    IF NOT k.was_renumbered OR (f.rel, f.col) NOT IN (SELECT c.rel, c.col FROM unnest(k.unasked) c) THEN
        RETURN QUERY SELECT * FROM _snowflake.row_finding(
            'blocker', 'old_or_new', name, ARRAY[k.number],
            format('%s AND EXISTS (SELECT FROM (%s) pairs(id, old_key) WHERE old_key = %s)', others,
                   _snowflake.recorded_map_query(k), _snowflake.kept_value_sql(k, number)),
            format('its value has no parent, but is the key that a row of %s would get, in', k.tbl),
            '; set it to that row''s ID if it means that row, and otherwise to NULL or another value');
    END IF;
    IF k.was_renumbered THEN
        RETURN QUERY SELECT * FROM _snowflake.row_finding(
            'warning', 'orphans_kept', name, ARRAY[k.number],
            format('%s AND %s %s', others, number,
                   CASE k.new_id_type WHEN 'int8'::regtype THEN '> 4294967295' ELSE '<> 0' END),
            format('its value is the ID of no row of %s, and so has no old key, in', k.tbl),
            CASE k.new_id_type WHEN 'uuid'::regtype THEN '; each becomes a UUID that ends in the same number'
                               ELSE '; those keep their values' END);
    END IF;
END
$$;

-- Undo brings a key's sequences back before its other checks, which another extension's table may not allow. It is not
-- known yet which types go back, so here none does.
CREATE FUNCTION _snowflake.early_undo_blockers(m _snowflake.migration) RETURNS SETOF _snowflake.finding
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    f _snowflake.member;
    family _snowflake.member[];
BEGIN
    FOR f IN SELECT * FROM unnest(m.family) x WHERE x.is_root AND _snowflake.stored_by(x.rel) IS NOT NULL LOOP
        f.changes := f.remaps;
        family := family || f;
    END LOOP;
    m.family := family;
    m.dependants := NULL;
    m.job.activate := false;
    RETURN QUERY SELECT * FROM _snowflake.storage_blockers(m, is_undo => true);
END
$$;

-- The workers of a Citus cluster get a new sequence when a table is distributed, and it knows nothing of its keys.
CREATE FUNCTION _snowflake.worker_key_blockers(k _snowflake.key) RETURNS SETOF _snowflake.finding
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'blocker', 'worker_keys', _snowflake.column_name(k.tbl, k.col),
           'Citus''s workers gave some of its old keys, and would give them again once the table is distributed; '
           'distribute it first, or accept this if it never will be', NULL, ARRAY[k.number]
    FROM _snowflake.record_of(k.tbl, k.col) record
    WHERE CASE WHEN _snowflake.has_citus() AND NOT _snowflake.is_on_citus(k.tbl) AND NOT k.was_renumbered
                    AND record->>'phase' = 'done' AND record @? '$.old_default.sequences[*] ? (@.type == "bigint")'
               THEN EXISTS (SELECT FROM jsonb_each_text(_snowflake.last_keys_of_nodes(k, record->'old_default')) n
                            WHERE n.value::bigint % _snowflake.keys_of_a_node() <> 0) END
$$;

CREATE FUNCTION _snowflake.undo_findings(m _snowflake.migration) RETURNS SETOF _snowflake.finding
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY SELECT * FROM unnest((m.job).findings);
    RETURN QUERY SELECT * FROM _snowflake.family_findings(m);
    RETURN QUERY SELECT * FROM _snowflake.dependant_blockers(m);
    RETURN QUERY
    SELECT b.* FROM unnest((m.job).keys) k, _snowflake.worker_key_blockers(k) b WHERE _snowflake.has_citus();
    RETURN QUERY SELECT * FROM _snowflake.row_findings(
        m, ARRAY(SELECT k.number FROM unnest((m.job).keys) k WHERE k.change = 'widen'));
    RETURN QUERY
    SELECT found.* FROM (SELECT k FROM unnest((m.job).keys) k WHERE k.was_renumbered OFFSET 0) renumbered, LATERAL (
        SELECT * FROM _snowflake.old_column_blockers(k) UNION ALL SELECT * FROM _snowflake.old_key_blockers(k)) found;
    RETURN QUERY
    SELECT found.*
    FROM (SELECT k, f FROM unnest(m.family) f JOIN unnest((m.job).keys) k ON k.number = f.key_number
          WHERE f.is_root AND f.remaps AND NOT f.is_key AND _snowflake.is_readable(f.rel)
            AND _snowflake.can_hold(_snowflake.type_class(f.base_type), k.kind) OFFSET 0) members,
         _snowflake.left_value_findings(k, f) found;
    m.family := ARRAY(SELECT f FROM unnest(m.family) f WHERE f.remaps);  -- a subscriber may stay wide
    RETURN QUERY SELECT * FROM _snowflake.consumer_findings(m);
END
$$;
