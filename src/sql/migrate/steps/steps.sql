-- The steps that change a locked migration's columns in place.
--
-- ALTER TABLE ... USING looks each value up in a map. That keeps the column in its place, fires no
-- trigger and is blind to row-level security. _snowflake.execute applies it to older snapshots' row versions too.

-- ALTER TABLE carries a default over only between numbers, or between texts. Of the others, an empty
-- array, "no parent" and the digits of a column that keeps its values come back in the new type; the rest gave
-- old keys.
CREATE FUNCTION _snowflake.default_sql(c _snowflake.column_change, OUT before text[], OUT after text[])
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    SELECT array_agg(alter_column || 'DROP DEFAULT'),
           array_agg(alter_column || 'SET DEFAULT ' || CASE
               WHEN _snowflake.is_empty_array(d.adbin) THEN '''{}'''
               WHEN NOT c.remaps THEN '(' || _snowflake.column_default(part, c.col) || ')::' || c.new_type
               WHEN c.keep_old_as IS NULL AND _snowflake.no_parent_default(part, c.col) IS NOT NULL
               THEN CASE class WHEN 'integer' THEN '0'
                               ELSE quote_literal(_snowflake.no_parent_value(class)) END END)
    INTO before, after
    FROM _snowflake.table_tree(c.rel) part
    JOIN pg_attribute a ON a.attrelid = part AND a.attname = c.col
    JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (a.attrelid, a.attnum),
    coalesce(_snowflake.alter_only_sql(part) || format(' ALTER COLUMN %I ', c.col)) alter_column,
    _snowflake.type_class(c.new_type_id) class
    WHERE c.keep_old_as IS NOT NULL OR _snowflake.is_empty_array(d.adbin) AND a.atttypid <> c.new_type_id
       OR NOT _snowflake.is_assignable(_snowflake.element_type(a.atttypid), _snowflake.element_type(c.new_type_id));
END
$$;

-- Changes all of a table's columns with one rewrite.
CREATE FUNCTION _snowflake.rewrite_sql(rel regclass, changes _snowflake.column_change[]) RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    c _snowflake.column_change;
    around record;
    before text[];
    clauses text[];
    after text[];
BEGIN
    FOREACH c IN ARRAY changes LOOP
        IF c.keep_old_as IS NOT NULL THEN
            before := before
                || format('ALTER TABLE %s ADD COLUMN %I %s', rel, c.keep_old_as,
                          _snowflake.old_column_type(rel, c.col));
            clauses := clauses
                || format('ALTER COLUMN %I TYPE %s USING %I', c.keep_old_as, _snowflake.old_column_type(rel, c.col),
                          c.col);
        END IF;
        around := _snowflake.default_sql(c);
        before := before || around.before;
        after := after || around.after;
        clauses := clauses || format('ALTER COLUMN %I TYPE %s%s', c.col, c.new_type,
                                     ' USING ' || nullif(c.new_value, quote_ident(c.col)));
    END LOOP;
    IF _snowflake.is_on_citus(rel) AND (SELECT t.relkind = 'p' FROM pg_class t WHERE t.oid = rel) THEN
        after := after || format('SELECT pg_catalog.fix_partition_shard_index_names(%L)', rel);
    END IF;
    RETURN before || format('ALTER TABLE %s %s', rel, array_to_string(clauses, ', ')) || after;
END
$$;

-- A child goes before its parent, whose rewrite can change a column that the child's "when" reads.
CREATE FUNCTION _snowflake.rewrite_steps(changes _snowflake.column_change[]) RETURNS SETOF _snowflake.step
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT s.*
    FROM (SELECT c.rel, array_agg(c ORDER BY c.attnum) AS of_table,
                 concat_ws(' and ',
                     'renumber ' || string_agg(name, ', ' ORDER BY c.attnum) FILTER (WHERE c.remaps),
                     'widen ' || string_agg(name, ', ' ORDER BY c.attnum) FILTER (WHERE NOT c.remaps)) AS purpose
          FROM unnest(changes) c, _snowflake.column_name(c.rel, c.col) name WHERE c.is_root GROUP BY c.rel) t,
         _snowflake.step_of('rewrite', t.rel::text, 'rewrite the table to ' || t.purpose,
                            _snowflake.rewrite_sql(t.rel, t.of_table),
                    _snowflake.owner_of(t.rel), _snowflake.tree_bytes(t.rel)) s
    ORDER BY (SELECT count(*) FROM _snowflake.table_tree(t.rel)), t.rel::text COLLATE "C"
$$;

CREATE FUNCTION _snowflake.drop_steps(dependants _snowflake.dependant[]) RETURNS SETOF _snowflake.step
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT s.*
    FROM unnest(dependants) d,
         _snowflake.step_of('drop', d.object, 'drop it for now', ARRAY[d.drop_sql], d.owner, stage => 'drop') s
    ORDER BY d.position DESC
$$;

CREATE FUNCTION _snowflake.create_steps(dependants _snowflake.dependant[]) RETURNS SETOF _snowflake.step
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT s.*
    FROM unnest(dependants) d, _snowflake.step_of(
        'create', d.object, 'make it again', d.create_sql || d.constrain_sql || d.attach_sql || d.settings_sql, d.owner,
        CASE WHEN d.kind IN ('index', 'key', 'exclusion', 'foreign key') THEN _snowflake.tree_bytes(d.rel) END) s
    ORDER BY d.position
$$;

-- A table's owner sees all of its rows, unless row-level security is forced.
CREATE FUNCTION _snowflake.row_security_steps(family _snowflake.member[], force boolean) RETURNS SETOF _snowflake.step
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT s.*
    FROM pg_class c, _snowflake.step_of(
        'row_security', c.oid::regclass::text,
        CASE WHEN force THEN 'force row-level security again' ELSE 'let the migration see every row' END,
        ARRAY[_snowflake.alter_only_sql(c.oid) || concat(CASE WHEN NOT force THEN ' NO' END,
                                                         ' FORCE ROW LEVEL SECURITY')],
        c.relowner, stage => 'rows') s
    WHERE c.relforcerowsecurity AND c.oid IN (SELECT f.rel FROM unnest(family) f) AND pg_has_role(c.relowner, 'USAGE')
    ORDER BY c.oid
$$;

CREATE FUNCTION _snowflake.analyze_step(rel regclass) RETURNS SETOF _snowflake.step
LANGUAGE sql STABLE ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
    SELECT s.* FROM _snowflake.is_on_citus(rel), _snowflake.step_of(
        'analyze', rel::text, 'gather statistics',
        ARRAY[format(CASE WHEN is_on_citus THEN 'SELECT _snowflake.analyze_own_shards(%L)' ELSE 'ANALYZE %s' END, rel)],
        _snowflake.owner_of(rel), lock => 'SHARE UPDATE EXCLUSIVE',
        stage => CASE WHEN is_on_citus THEN 'nodes' ELSE 'rows' END) s
$$;

-- ANALYZE of a partitioned table covers its partitions.
CREATE FUNCTION _snowflake.analyze_steps(changes _snowflake.column_change[]) RETURNS SETOF _snowflake.step
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT s.* FROM pg_class c, _snowflake.analyze_step(c.oid) s
    WHERE c.oid IN (SELECT x.rel FROM unnest(changes) x) AND NOT c.relispartition
    ORDER BY c.oid
$$;

-- The steps between locking and activation. Forced row-level security is lifted while rows are mapped
-- and foreign keys validated, which must see every row, and is back before materialized views are
-- filled, which must see no more than a REFRESH would.
CREATE FUNCTION _snowflake.change_steps(m _snowflake.migration) RETURNS SETOF _snowflake.step
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    present timestamptz := clock_timestamp();
    activate boolean := (m.job).activate;
BEGIN
    RETURN QUERY SELECT * FROM _snowflake.row_security_steps(m.family, false);
    RETURN QUERY SELECT s.* FROM _snowflake.mapped_keys(m) k, _snowflake.make_map_step(k, present) s
                 WHERE NOT k.has_map;
    RETURN QUERY
    SELECT s.* FROM _snowflake.mapped_keys(m) k
    JOIN (SELECT f.key_number, array_agg(f) FROM unnest(m.family) f GROUP BY 1) own(number, members) USING (number),
    LATERAL (SELECT * FROM _snowflake.orphan_step(k, own.members)
             UNION ALL SELECT * FROM _snowflake.past_rows_step(k, own.members)) s;
    RETURN QUERY SELECT s.* FROM unnest(m.dependants) d, _snowflake.save_contents_step(d.rel) s
                 WHERE d.contents = 'keep';
    RETURN QUERY SELECT * FROM _snowflake.sequence_tie_steps(m.changes, makes_again => false);
    RETURN QUERY SELECT * FROM _snowflake.drop_steps(m.dependants);
    RETURN QUERY SELECT * FROM _snowflake.not_null_steps(m.changes, joins => false);
    RETURN QUERY SELECT * FROM _snowflake.rewrite_steps(m.changes);
    RETURN QUERY SELECT * FROM _snowflake.not_null_steps(m.changes, joins => true);
    RETURN QUERY SELECT * FROM _snowflake.domain_not_null_steps(m.changes);
    RETURN QUERY
    SELECT s.* FROM unnest((m.job).keys) k, _snowflake.step_of(
        'sequence', _snowflake.column_name(k.tbl, k.col), 'widen its sequence',
        _snowflake.widen_sequence_sql(k.tbl, k.col), _snowflake.owner_of(k.tbl),
        stage => _snowflake.source_stage(k.tbl)) s
    WHERE k.change = 'renumber' OR NOT activate;
    RETURN QUERY SELECT * FROM _snowflake.create_steps(m.dependants);
    RETURN QUERY
    SELECT s.* FROM unnest(m.dependants) d, _snowflake.step_of(
        'validate', d.object, 'check the rows', ARRAY[d.validate_sql], d.owner, _snowflake.tree_bytes(d.rel),
        as_owner => NOT _snowflake.is_on_citus(d.rel)) s
    WHERE d.validate_sql IS NOT NULL;
    RETURN QUERY
    SELECT s.*
    FROM unnest(m.dependants) d, _snowflake.step_of('comment', d.object, 'comment on it', d.late_sql, d.owner) s
    WHERE d.late_sql IS NOT NULL;
    RETURN QUERY SELECT s.* FROM unnest((m.job).keys) k, _snowflake.old_column_steps(k) s WHERE k.change = 'renumber';
    RETURN QUERY SELECT s.* FROM _snowflake.mapped_keys(m) k, _snowflake.drop_map_step(k) s;
    RETURN QUERY SELECT * FROM _snowflake.row_security_steps(m.family, true);
    RETURN QUERY SELECT * FROM _snowflake.sequence_tie_steps(m.changes, makes_again => true);
    RETURN QUERY SELECT * FROM _snowflake.analyze_steps(m.changes);
    RETURN QUERY
    SELECT s.* FROM unnest(m.dependants) d,
         _snowflake.fill_contents_step(d.rel, CASE d.contents WHEN 'keep' THEN _snowflake.saved_rows_name(d.rel) END) s
    WHERE d.contents IS NOT NULL;
END
$$;
