-- What the plan says of the copy method.

CREATE FUNCTION _snowflake.copy_sources(m _snowflake.migration) RETURNS _snowflake.copy_source[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(
        SELECT ROW(s.rel, s.rel::text, s.is_view, s.key_numbers, NULL, NULL)::_snowflake.copy_source
        FROM (SELECT x.rel, false, array_agg(DISTINCT number)
              FROM unnest(m.changes) x JOIN pg_class c ON c.oid = x.rel AND c.relkind = 'r',
                   unnest(x.key_numbers) number
              GROUP BY x.rel
              UNION ALL
              SELECT d.rel, true, d.key_numbers FROM unnest(m.dependants) d
              WHERE d.contents = 'keep'
                 OR d.contents = 'refresh' AND d.rel IN (SELECT v.rel FROM _snowflake.remapped_views(m) v))
             s(rel, is_view, key_numbers)
        ORDER BY s.is_view, s.rel)
$$;

-- Equality is all that a change of values is sure to keep, and a copy cannot check an exclusion.
CREATE FUNCTION _snowflake.exclusion_may_break(constraint_id oid, changes _snowflake.column_change[]) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT EXISTS (
        SELECT FROM pg_constraint k JOIN pg_index i ON i.indexrelid = k.conindid
        JOIN unnest(changes) c ON c.rel = k.conrelid
        JOIN pg_attribute a ON (a.attrelid, a.attnum) = (c.rel, c.attnum)
        WHERE k.oid = constraint_id
          AND (c.remaps OR _snowflake.type_class(_snowflake.element_type(a.atttypid)) <> 'integer')
          AND (EXISTS (SELECT FROM unnest(k.conkey, k.conexclop) e(attnum, operator)
                       JOIN pg_operator o ON o.oid = e.operator
                       WHERE e.attnum = c.attnum AND o.oprname NOT IN ('=', '<>'))
               OR EXISTS (SELECT FROM pg_depend d  -- which it has for a column in an expression or a predicate
                          WHERE (d.classid, d.objid, d.refobjid, d.refobjsubid)
                              = ('pg_class'::regclass, i.indexrelid, c.rel, c.attnum))))
$$;

-- Why a remapping may part values that a foreign key takes for equal, or join those that an exclusion
-- constraint takes for different. A map compares text by its bytes, and UUIDs by their value.
CREATE FUNCTION _snowflake.equality_fault(f _snowflake.member, kind text, is_foreign_key boolean) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN f.when_value IS NOT NULL THEN 'only some rows of one of its columns are remapped'
                WHEN kind = 'text' AND NOT c.collisdeterministic THEN 'its collation takes different keys for equal'
                WHEN kind = 'uuid' AND _snowflake.type_class(f.base_type) = 'text' AND NOT is_foreign_key
                    THEN 'two spellings of a UUID would get the same ID' END
    FROM pg_attribute a LEFT JOIN pg_collation c ON c.oid = a.attcollation
    WHERE (a.attrelid, a.attnum) = (f.rel, f.attnum)
$$;

CREATE FUNCTION _snowflake.copy_blockers(m _snowflake.migration) RETURNS TABLE (object text, fault text, keys int[])
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT s.name, fault, s.key_numbers
    FROM unnest(_snowflake.copy_sources(m)) s JOIN pg_class c ON c.oid = s.rel JOIN pg_am am ON am.oid = c.relam,
         unnest(ARRAY[
             CASE WHEN c.relpersistence = 't' THEN 'it is temporary' END,
             CASE WHEN am.amname <> 'heap' THEN format('it uses the access method %I', am.amname) END,
             (SELECT format('its index %s is invalid, and so cannot be built for the copy (drop it or REINDEX it)',
                            min(i.indexrelid::regclass::text))
              FROM pg_index i JOIN pg_class x ON x.oid = i.indexrelid
              WHERE i.indrelid = c.oid AND NOT i.indisvalid AND NOT _snowflake.is_our_name(x.relname)
              HAVING count(*) > 0)]) fault
    WHERE fault IS NOT NULL
    UNION ALL
    SELECT t.rel::text,
           'its rows are stored by ' || CASE stored_by WHEN 'citus' THEN 'Citus' ELSE 'TimescaleDB' END,
           array_agg(DISTINCT number)
    FROM (SELECT c.rel, c.key_numbers FROM unnest(m.changes) c WHERE c.is_root
          UNION SELECT d.rel, d.key_numbers FROM unnest(m.dependants) d) t,
         unnest(t.key_numbers) number, _snowflake.stored_by(t.rel)
    WHERE stored_by IS NOT NULL GROUP BY t.rel, stored_by
    UNION ALL
    SELECT d.object, 'it compares the key by more than equality, so new values could violate it', d.key_numbers
    FROM unnest(m.dependants) d WHERE d.kind = 'exclusion' AND _snowflake.exclusion_may_break(d.objid, m.changes)
    UNION ALL
    SELECT d.object, fault || ', and the swap cannot check it again', array_agg(DISTINCT f.key_number)
    FROM unnest(m.dependants) d JOIN pg_constraint k ON k.oid = d.objid
    CROSS JOIN LATERAL (SELECT k.conrelid, unnest(k.conkey)
                        UNION SELECT k.confrelid, unnest(k.confkey)) part(rel, attnum)
    JOIN unnest(m.family) f ON (f.rel, f.attnum) = (part.rel, part.attnum)
    JOIN unnest((m.job).keys) key ON key.number = f.key_number,
    _snowflake.equality_fault(f, key.kind, k.contype = 'f') fault
    WHERE d.classid = 'pg_constraint'::regclass AND (k.contype = 'f' OR k.conexclop IS NOT NULL) AND f.remaps
      AND fault IS NOT NULL
    GROUP BY d.object, fault
    UNION ALL
    SELECT _snowflake.column_name(f.rel, f.col), 'it joins a key that was renumbered earlier', ARRAY[f.key_number]
    FROM unnest(m.family) f WHERE f.is_late AND f.remaps AND f.is_root
$$;

CREATE FUNCTION _snowflake.copy_findings(m _snowflake.migration) RETURNS SETOF _snowflake.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'blocker', 'cannot_copy', b.object, b.fault || '; snowflake_migrate() can migrate it offline', NULL, b.keys
    FROM _snowflake.copy_blockers(m) b
    UNION ALL
    SELECT 'warning', 'view_refreshed', d.object,
           'a column of it may be computed from the key, so it is refreshed within the swap, and the tables stay '
           'locked for as long as that takes. To avoid this, empty it first (REFRESH ... WITH NO DATA), and refresh '
           'it after the migration', format('REFRESH MATERIALIZED VIEW %s WITH NO DATA', d.rel), d.key_numbers
    FROM _snowflake.views_refreshed_in_swap(m) d
$$;

CREATE FUNCTION _snowflake.copy_steps(plan _snowflake.copy_plan) RETURNS SETOF _snowflake.step
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    m _snowflake.migration := plan.m;
    name text := _snowflake.job_name(m.job);
BEGIN
    RETURN QUERY
    SELECT line.* FROM (
        SELECT 1, 'rehearse', name, 'try the swap on emptied tables, and roll it back', 'ACCESS EXCLUSIVE, briefly',
               NULL::bigint WHERE plan.sources <> '{}'
        UNION ALL
        SELECT 2, 'log', s.name, 'start to log the rows that are written', 'SHARE ROW EXCLUSIVE, briefly', NULL
        FROM unnest(plan.sources) s WHERE NOT s.is_view
        UNION ALL
        SELECT 3, 'map', _snowflake.column_name(k.tbl, k.col), 'give each row a new ID', 'ACCESS SHARE',
               _snowflake.tree_bytes(k.tbl) FROM _snowflake.mapped_keys(m) k WHERE (m.job).method = 'copy'
        UNION ALL
        SELECT 4, 'copy', s.name, 'copy it with the new types, and index the copy',
               CASE WHEN s.is_view THEN 'SHARE UPDATE EXCLUSIVE, until the swap' ELSE 'ACCESS SHARE' END,
               pg_total_relation_size(s.rel) FROM unnest(plan.sources) s
        UNION ALL
        SELECT 5, 'lock', name, format(
                   'apply the log, wait for older transactions, and lock for the swap (%s at a time, %s retries), '
                   'whose next steps run on emptied tables', (m.job).lock_timeout, (m.job).retries),
               'ACCESS EXCLUSIVE, briefly', NULL) s(place, code, object, action, lock, bytes),
        _snowflake.plan_line(s.code, s.object, s.action, s.lock, s.bytes) line
    ORDER BY s.place, s.object;
    RETURN QUERY SELECT s.code, s.stage, s.object, s.action, s.lock, NULL::bigint, s.statements, s.owner, s.as_owner
                 FROM unnest(plan.drop_steps || plan.alter_steps) s;
    RETURN QUERY
    SELECT line.* FROM unnest(plan.sources) s,
         _snowflake.plan_line('exchange', s.name, 'give it the storage of its copy', 'ACCESS EXCLUSIVE') line;
    RETURN QUERY SELECT * FROM unnest(plan.last_steps);
    RETURN QUERY SELECT s.* FROM unnest((m.job).keys) k, _snowflake.activation_steps(k) s
                 WHERE (m.job).activate AND NOT k.generates;
    RETURN QUERY SELECT s.code, s.stage, s.object, 'refresh it within the swap',
                        'ACCESS EXCLUSIVE on all of the tables, for as long as its query takes', s.bytes, s.statements,
                        s.owner, s.as_owner
                 FROM _snowflake.views_refreshed_in_swap(m) d, _snowflake.fill_contents_step(d.rel, NULL) s;
    RETURN QUERY SELECT * FROM _snowflake.analyze_steps(m.changes);
    RETURN QUERY SELECT s.* FROM _snowflake.views_refreshed_afterwards(m) d, _snowflake.later_refresh_step(d.rel) s;
END
$$;
