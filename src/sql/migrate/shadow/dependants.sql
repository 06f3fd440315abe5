-- What the application has built on the shadows, such as a view of id_new. The swap makes it again on the columns
-- that the shadows stood beside.

-- Each object that uses the shadow of `col`, in `rel` or a table that inherits from it.
CREATE FUNCTION _snowflake.shadow_users(shadowed _snowflake.member[])
RETURNS TABLE (classid oid, objid oid, rel regclass, col name, uses_original boolean)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT whole.classid, whole.objid, f.rel, f.col, bool_or(a.attname = f.col)
    FROM unnest(shadowed) f CROSS JOIN _snowflake.table_tree(f.rel) part
    JOIN pg_attribute a ON a.attrelid = part AND a.attname IN (f.col, _snowflake.shadow_column(f.col))
    JOIN pg_depend d ON (d.refclassid, d.refobjid, d.refobjsubid) = ('pg_class'::regclass, part, a.attnum),
    _snowflake.whole_object(ROW(d.classid, d.objid, d.objsubid)) whole
    WHERE f.is_root GROUP BY whole.classid, whole.objid, f.rel, f.col HAVING bool_or(a.attname <> f.col)
$$;

-- The shadows, as changes whose dependants can be found. They hold IDs already, so they belong to no key that is
-- remapped, and a materialized view of them keeps its rows.
CREATE FUNCTION _snowflake.shadow_changes(shadowed _snowflake.member[]) RETURNS _snowflake.column_change[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(
        SELECT jsonb_populate_record(NULL::_snowflake.column_change, jsonb_build_object(
                   'rel', f.rel::oid, 'attnum', a.attnum, 'key_numbers', ARRAY[0]))
        FROM unnest(shadowed) f
        JOIN pg_attribute a ON (a.attrelid, a.attname) = (f.rel, _snowflake.shadow_column(f.col)))
$$;

-- The migration that finish runs. Its dependants are those of the members and of their shadows, without this
-- method's own triggers and indexes. A twin that a user's partitioned index has adopted is the user's.
CREATE FUNCTION _snowflake.shadow_discover(state _snowflake.shadow_state, with_sql boolean DEFAULT true)
RETURNS _snowflake.migration LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    m _snowflake.migration;
    changes _snowflake.column_change[];
    next record;
    d _snowflake.dependant;
BEGIN
    m.job := state.job;
    m.family := state.family;
    m.changes := _snowflake.column_changes(m.job, m.family);
    m.dependants := '{}';
    changes := m.changes || _snowflake.shadow_changes(state.shadowed);
    FOR next IN
        SELECT o, users.both_of, users.objid IS NOT NULL AS uses_shadow
        FROM unnest(CASE WHEN with_sql THEN _snowflake.dependants(m.job, changes)
                         ELSE _snowflake.dependant_objects(changes) END) o
        LEFT JOIN (SELECT u.classid, u.objid,
                          min(_snowflake.column_name(u.rel, u.col)) FILTER (WHERE u.uses_original) AS both_of
                   FROM _snowflake.shadow_users(state.shadowed) u GROUP BY u.classid, u.objid) users
            ON (users.classid, users.objid) = (o.classid, o.objid),
        pg_identify_object_as_address(o.classid, o.objid, 0) address
        WHERE NOT _snowflake.is_our_name(address.object_names[cardinality(address.object_names)])
           OR o.kind = 'index' AND (SELECT c.relispartition FROM pg_class c WHERE c.oid = o.objid)
        ORDER BY o.position
    LOOP
        d := next.o;
        d.key_numbers := ARRAY[(state.key).number];
        IF next.both_of IS NOT NULL THEN
            d.blocker_code := 'unsupported_dependant';
            d.blocker := format('it uses both %s and its shadow, which become one column; make it use only one of '
                                'them, or drop it and create it again afterwards', next.both_of);
        ELSIF next.uses_shadow AND d.kind IN ('index', 'key', 'exclusion') AND d.create_sql IS NULL THEN
            d.blocker_code := 'schema_privilege';
            d.blocker := 'making it again needs the CREATE privilege on its schema';
        END IF;
        m.dependants := m.dependants || d;
    END LOOP;
    RETURN m;
END
$$;

-- A definition that names a shadow is run while the finished column bears that name. So its text needs no rewriting,
-- and a view's columns keep their names.
CREATE FUNCTION _snowflake.shadow_repoint(state _snowflake.shadow_state, steps _snowflake.step[])
RETURNS _snowflake.step[] LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH renaming AS (
        SELECT pg_describe_object(u.classid, u.objid, 0) AS object,
               string_agg(format('%1$s %3$I TO %4$I; %1$s %2$I TO %3$I', rename, u.col, shadow, aside), '; ') AS there,
               string_agg(format('%1$s %3$I TO %2$I; %1$s %4$I TO %3$I', rename, u.col, shadow, aside), '; ') AS back
        FROM _snowflake.shadow_users(state.shadowed) u, format('ALTER TABLE %s RENAME COLUMN', u.rel) rename,
             _snowflake.shadow_column(u.col) shadow, _snowflake.shadow_twin_name(shadow) aside
        GROUP BY u.classid, u.objid
    )
    SELECT ARRAY(
        SELECT ROW(s.code, s.stage, s.object, s.action, s.lock, s.bytes,
                   array_remove(r.there || s.statements || r.back, NULL), s.owner, s.as_owner)::_snowflake.step
        FROM unnest(steps) WITH ORDINALITY s LEFT JOIN renaming r ON s.code = 'create' AND r.object = s.object
        ORDER BY s.ordinality)
$$;
