-- What stops the columns of a family from changing. None of it reads the user's rows.

-- Why ALTER TABLE cannot change a member, or would lose something by it.
CREATE FUNCTION _snowflake.member_faults(f _snowflake.member, kind text, change text)
RETURNS TABLE (code text, detail text)
LANGUAGE plpgsql STABLE ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT fault.* FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid, _snowflake.type_class(f.base_type) class,
    LATERAL (VALUES
        ('reference_type', CASE WHEN f.is_root AND NOT f.is_key AND (
             class IS NULL OR f.is_array AND class = 'numeric'
             OR NOT _snowflake.can_hold(class, kind) AND NOT (f.is_late AND class <> 'uuid'))
             THEN format('its type, %s, is not of the key''s kind (%s); convert it first',
                         format_type(a.atttypid, a.atttypmod), kind) END),
        ('foreign_table', CASE WHEN c.relkind = 'f'
             THEN 'it is in a foreign table, whose rows are out of reach; detach it first' END),
        ('typed_table', CASE WHEN c.reloftype <> 0 THEN 'its table is typed; run ALTER TABLE ... NOT OF first' END),
        ('generated_column', CASE WHEN a.attgenerated <> ''
             THEN 'it is a generated column; drop its expression first' END),
        ('several_parents', CASE WHEN a.attinhcount > 1 AND 1 < (
             SELECT count(*) FROM _snowflake.reach(ARRAY[ROW(f.rel, f.col)::_snowflake.table_column], '{parent}') up
             JOIN pg_attribute root ON (root.attrelid, root.attname, root.attinhcount) = (up.rel, up.col, 0))
             THEN 'it is inherited from several tables, so PostgreSQL cannot change its type' END),
        ('partition_key', CASE WHEN c.relkind = 'p' AND EXISTS (
             SELECT FROM pg_depend d
             WHERE (d.classid, d.objid, d.objsubid) = ('pg_class'::regclass, f.rel, f.attnum)
               AND (d.refclassid, d.refobjid, d.deptype) = ('pg_class'::regclass, f.rel, 'i'))
             THEN 'it is a partition key, whose type PostgreSQL cannot change. Create a table like this one with the '
                  'column as bigint but not partitioned by it, or partitioned by it if the values are kept; copy the '
                  'rows, move the foreign keys, swap the names, then migrate' END),
        ('domain_rules', CASE WHEN f.is_root AND a.atttypid >= 16384 AND EXISTS (
             SELECT FROM pg_type outermost, unnest(ARRAY[outermost.oid, nullif(outermost.typelem, 0)]) type_id,
                         _snowflake.type_chain(type_id) t
             WHERE outermost.oid = a.atttypid AND t.typtype = 'd'
               AND (t.typdefaultbin IS NOT NULL AND NOT (f.is_key AND change = 'renumber' AND class <> 'integer')
                    OR EXISTS (SELECT FROM pg_constraint k WHERE k.contypid = t.oid AND k.contype = 'c')))
             THEN format('its domain, %s, has a check or default that bigint would lose; change the column to the '
                         'domain''s base type first, with the same rules on the table', a.atttypid::regtype) END)
    ) fault(code, detail)
    WHERE c.oid = f.rel AND a.attnum = f.attnum AND fault.detail IS NOT NULL;
END
$$;

-- Stored columns whose type contains a changing table's row type.
CREATE FUNCTION _snowflake.row_type_blockers(changes _snowflake.column_change[]) RETURNS SETOF _snowflake.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH RECURSIVE holder(source, key_number, type, rel, attnum) AS (
        SELECT x.rel, unnest(x.key_numbers), c.reltype, 0::oid, 0
        FROM unnest(changes) x JOIN pg_class c ON c.oid = x.rel
        UNION
        SELECT holder.source, holder.key_number,
               CASE WHEN c.relkind IN ('v', 'c', 'f') THEN c.reltype WHEN c.oid IS NULL THEN d.objid END,
               c.oid, d.objsubid
        FROM holder
        JOIN pg_depend d ON (d.refclassid, d.refobjid) = ('pg_type'::regclass, holder.type)
        LEFT JOIN pg_class c ON d.classid = 'pg_class'::regclass AND c.oid = d.objid
        WHERE d.classid IN ('pg_type'::regclass, 'pg_class'::regclass)
    )
    SELECT 'blocker', 'stored_row_type', pg_describe_object('pg_class'::regclass, rel, attnum),
           format('it stores rows of %s, which PostgreSQL cannot convert; change it to another type first', source),
           NULL, array_agg(key_number)
    FROM holder WHERE type IS NULL GROUP BY source, rel, attnum
$$;

-- A remapping must know, for each row, which key it holds.
CREATE FUNCTION _snowflake.ambiguous_column_blockers(m _snowflake.migration) RETURNS SETOF _snowflake.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'blocker', 'shared_column', _snowflake.column_name(f.rel, f.col),
           format('it holds %s, and nothing says which row holds which; if it is polymorphic, name it once for each '
                  'parent, with the same "when" column and different values',
                  string_agg(DISTINCT _snowflake.column_name(k.tbl, k.col), ' and ')), NULL,
              array_agg(DISTINCT k.number)
    FROM unnest(m.family) f JOIN unnest((m.job).keys) k ON k.number = f.key_number WHERE f.is_root
    GROUP BY f.rel, f.col
    HAVING count(DISTINCT k.number) > 1
       AND (count(DISTINCT f.stays_text) > 1
            OR bool_or(f.remaps) AND (count(DISTINCT f.when_value) < count(*) OR count(DISTINCT f.when_col) > 1))
$$;

-- A condition is translated with the column that it reads, which takes one new value for each old one.
CREATE FUNCTION _snowflake.split_condition_blockers(m _snowflake.migration) RETURNS SETOF _snowflake.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'blocker', 'condition_splits', _snowflake.column_name(f.rel, f.col),
           format('the "when" of %s reads it, and could not follow it, since it is an array or changes in only some '
                  'rows; give that entry a condition on another column, after undoing any migration that recorded it',
                  _snowflake.column_name(r.rel, r.col)), NULL, array_agg(DISTINCT f.key_number)
    FROM unnest(m.family) f
    JOIN (SELECT c.rel, c.col, c.when_col FROM _snowflake.recorded_conditions() c
          UNION
          SELECT o.rel, o.col, o.when_col FROM unnest(m.family) o WHERE o.when_value IS NOT NULL AND o.is_root) r
        ON (r.rel, r.when_col) = (f.rel, f.col)
    WHERE f.remaps AND (f.is_array OR f.when_value IS NOT NULL) GROUP BY f.rel, f.col, r.rel, r.col
$$;

-- Columns that would be remapped in every row, though only some may hold the key. A column changes in
-- all of its table's partitions and children, also when only one of them is named or has the foreign
-- key. Those by range or hash are taken to be alike. Undo leaves aside the columns that were named, and
-- so checked when they were remapped.
--
-- A parent that has never held a row needs no foreign key: that is how inheritance partitions a table.
CREATE FUNCTION _snowflake.partial_reference_findings(m _snowflake.migration) RETURNS SETOF _snowflake.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH whole AS MATERIALIZED (
        SELECT f.rel, f.col, k.number, k.tbl, k.ordinality::int AS place, named.*,
               k.change = 'renumber' AS renumbers,
               CASE k.change WHEN 'restore' THEN ' in "also" of snowflake_migrate()' END AS in_call
        FROM unnest(m.family) f JOIN unnest((m.job).keys) WITH ORDINALITY k ON k.number = f.key_number, LATERAL (
            SELECT bool_or(r.rel = f.rel), min(r.rel::text) FROM unnest(k.also) r
            WHERE r.col = f.col AND r.rel IN (SELECT _snowflake.table_tree(f.rel))) named(is_named, part)
        WHERE f.is_root AND NOT f.is_key AND f.when_col IS NULL
          AND (k.change = 'renumber' OR f.is_late OR k.change = 'restore' AND named.is_named IS NOT TRUE)
          AND (named.is_named OR (SELECT c.relhassubclass FROM pg_class c WHERE c.oid = f.rel))
    ), proven AS MATERIALIZED (
        SELECT * FROM _snowflake.reach(
            ARRAY(SELECT ROW(k.tbl, k.col)::_snowflake.table_column FROM unnest((m.job).keys) k), '{referrer,child}')
    ), unproven AS MATERIALIZED (
        SELECT w.*, _snowflake.type_column(w.rel, w.col) AS type_col FROM whole w
        WHERE EXISTS (
            SELECT FROM _snowflake.table_tree(w.rel) t JOIN pg_class c ON c.oid = t
            WHERE CASE WHEN c.relkind = 'p' OR (w.place, t, w.col) IN (SELECT * FROM proven) THEN false
                       WHEN EXISTS (SELECT FROM pg_inherits i WHERE i.inhparent = t) THEN pg_relation_size(t) > 0
                       ELSE true END)
    )
    SELECT 'blocker', 'polymorphic_reference', _snowflake.column_name(rel, col),
           format('it looks polymorphic, so rows of other types would change too. Name it%4$s as %1$s -> %2$s when '
                  '%3$I = ''<that type>''; or, if every row refers to %2$s, with when %3$I = *',
                  _snowflake.column_name(rel, col), tbl, type_col, in_call),
           format('SELECT %1$I, count(*) FROM %2$s GROUP BY 1', type_col, rel), ARRAY[number]
    FROM unproven WHERE type_col IS NOT NULL
    UNION ALL
    SELECT 'blocker', 'inherited_reference', _snowflake.column_name(rel, col),
           format('only %s, but the column changes in all of %s. If all of its rows refer to %s, pass also => '
                  'ARRAY[%L]%s; add "when" if a column says which do. Otherwise detach the tables that refer to it, '
                  'migrate with exclude => ARRAY[%L], make that column bigint, and attach them again',
                  coalesce(part || ' is named', 'some of its tables have the foreign key'), rel, tbl,
                  format('%s -> %s', _snowflake.column_name(rel, col), tbl),
                  CASE WHEN in_call IS NOT NULL THEN ' to snowflake_migrate()' END, _snowflake.column_name(rel, col)),
           (SELECT string_agg(format(CASE WHEN p.partrelid IS NULL THEN 'ALTER TABLE %1$s NO INHERIT %2$s'
                                          ELSE 'ALTER TABLE %2$s DETACH PARTITION %1$s' END,
                                     t, i.inhparent::regclass), E';\n' ORDER BY t::text)
            FROM _snowflake.table_tree(u.rel) t JOIN pg_inherits i ON i.inhrelid = t
            WHERE (t::text = part OR (place, t, u.col) IN (SELECT * FROM proven))
              AND (place, i.inhparent::regclass, u.col) NOT IN (SELECT * FROM proven)), ARRAY[number]
    FROM unproven u LEFT JOIN pg_partitioned_table p ON p.partrelid = rel
    WHERE type_col IS NULL AND coalesce(NOT is_named, renumbers) AND coalesce(p.partstrat, 'l') = 'l'
$$;

CREATE FUNCTION _snowflake.remapping_blockers(m _snowflake.migration) RETURNS SETOF _snowflake.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'blocker', 'old_column_exists', _snowflake.column_name(c.rel, a.attname),
           'the column for the old keys already exists; choose another name with keep_old_as', NULL, c.key_numbers
    FROM unnest(m.changes) c JOIN pg_attribute a ON a.attrelid = c.rel AND a.attname = c.keep_old_as
    WHERE a.attinhcount = 0
    UNION ALL
    SELECT 'blocker', fault.code, c.rel::text, fault.detail, NULL, c.key_numbers
    FROM unnest(m.changes) c, LATERAL (VALUES
        ('partition_key', (SELECT 'it is partitioned by an expression, so its old keys could not be kept unique; widen '
                                  'the key, or copy the rows into a table that is partitioned by columns'
                           FROM pg_partitioned_table p WHERE p.partrelid = c.rel AND p.partexprs IS NOT NULL)),
        ('old_column_exists', (SELECT 'it has had 1600 columns, and so can get none for the old keys; copy the rows '
                                      'into a table with fewer'
                               FROM pg_class t WHERE t.oid = c.rel AND t.relnatts >= 1600))) fault(code, detail)
    WHERE c.keep_old_as IS NOT NULL AND fault.detail IS NOT NULL
    UNION ALL
    SELECT DISTINCT 'blocker', 'old_column_in_use', _snowflake.column_name(f.rel, f.col),
           'it has the old keys, which would be overwritten, since it is in "also" or a column there has a foreign '
           'key to it; drop that foreign key, or leave the entry out', NULL, ARRAY[k.number]
    FROM unnest(m.family) f JOIN unnest((m.job).keys) k ON k.number = f.key_number
    WHERE k.was_renumbered AND (f.rel, f.col) = (k.tbl, k.keep_old_as)
    UNION ALL
    SELECT 'blocker', 'schema_privilege', 'schema ' || c.relnamespace::regnamespace::text,
           'renumbering needs the CREATE privilege on it',
           format('GRANT CREATE ON SCHEMA %s TO %I', c.relnamespace::regnamespace, current_user), array_agg(k.number)
    FROM _snowflake.mapped_keys(m) k JOIN pg_class c ON c.oid = k.tbl
    WHERE NOT has_schema_privilege(c.relnamespace, 'CREATE') GROUP BY c.relnamespace
$$;

CREATE FUNCTION _snowflake.storage_blockers(m _snowflake.migration, is_undo boolean DEFAULT false)
RETURNS SETOF _snowflake.finding LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF _snowflake.has_citus() THEN
        RETURN QUERY SELECT * FROM _snowflake.citus_blockers(m);
    END IF;
    IF _snowflake.has_timescaledb() THEN
        RETURN QUERY SELECT * FROM _snowflake.hypertable_blockers(m, is_undo);
    END IF;
END
$$;

CREATE FUNCTION _snowflake.family_findings(m _snowflake.migration) RETURNS SETOF _snowflake.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT * FROM _snowflake.key_blockers(m.job)
    UNION ALL
    SELECT 'blocker', fault.code, _snowflake.column_name(f.rel, f.col), fault.detail, NULL, array_agg(DISTINCT k.number)
    FROM unnest(m.family) f JOIN unnest((m.job).keys) k ON k.number = f.key_number,
         _snowflake.member_faults(f, k.kind, k.change) fault
    WHERE f.changes AND k.kind IS NOT NULL GROUP BY f.rel, f.col, fault.code, fault.detail
    UNION ALL
    SELECT 'blocker', fault.code, t.rel::text, fault.detail, NULL, t.numbers
    FROM (SELECT f.rel, array_agg(DISTINCT f.key_number) FROM unnest(m.family) f WHERE f.changes OR f.is_key
          GROUP BY f.rel) t(rel, numbers),
    LATERAL (VALUES
        ('other_owner', CASE WHEN NOT _snowflake.owns(t.rel)
             THEN format('it belongs to role %s; migrate as a member of that role',
                         _snowflake.owner_of(t.rel)::regrole) END),
        ('extension_member', 'it belongs to extension ' || quote_ident(_snowflake.extension_of('pg_class', t.rel))
                             || ', so a dump would not carry the change')) fault(code, detail)
    WHERE fault.detail IS NOT NULL
    UNION ALL SELECT * FROM _snowflake.storage_blockers(m)
    UNION ALL SELECT * FROM _snowflake.row_type_blockers(m.changes)
    UNION ALL SELECT * FROM _snowflake.ambiguous_column_blockers(m)
    UNION ALL SELECT * FROM _snowflake.split_condition_blockers(m)
    UNION ALL SELECT * FROM _snowflake.partial_reference_findings(m)
    UNION ALL SELECT * FROM _snowflake.remapping_blockers(m)
    UNION ALL SELECT * FROM _snowflake.conflict_blockers(m.job, m.family)
$$;
