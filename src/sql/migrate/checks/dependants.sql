-- What stops a dependant from being made again.

-- The privileges that it takes, where the caller lacks them.
CREATE FUNCTION _snowflake.dependant_faults(d _snowflake.dependant) RETURNS TABLE (code text, detail text)
LANGUAGE plpgsql STABLE ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    schema oid := CASE d.kind
        WHEN 'function' THEN (SELECT p.pronamespace FROM pg_proc p WHERE p.oid = d.objid)
        WHEN 'statistics' THEN (SELECT s.stxnamespace FROM pg_statistic_ext s WHERE s.oid = d.objid)
        ELSE (SELECT c.relnamespace FROM pg_class c WHERE c.oid = d.rel) END;
    is_view boolean := d.kind IN ('view', 'materialized view');
    has_owner boolean := is_view OR d.kind IN ('function', 'statistics');
    is_made_by_owner boolean := _snowflake.is_for_owner_only(d.create_sql, d.owner);
BEGIN
    IF NOT pg_has_role(d.owner, 'USAGE') THEN
        RETURN QUERY VALUES (d.blocker_code, d.blocker),
            ('other_owner', format('it belongs to role %s; migrate as a member of that role', d.owner::regrole));
        RETURN;
    END IF;
    RETURN QUERY VALUES
        (d.blocker_code, d.blocker),
        ('extension_member', 'it belongs to extension ' || quote_ident(_snowflake.extension_of(d.classid, d.objid))),
        ('schema_privilege', (
            SELECT format('making it again needs the CREATE privilege on schema %s for role %I',
                          schema::regnamespace, role)
            FROM unnest(ARRAY[current_user,
                              CASE WHEN has_owner OR is_made_by_owner THEN pg_get_userbyid(d.owner) END]) role
            WHERE (has_owner OR d.kind IN ('index', 'key', 'exclusion') AND d.create_sql IS NOT NULL)
              AND (is_made_by_owner OR NOT current_setting('is_superuser')::boolean)
              AND NOT has_schema_privilege(role, schema, 'CREATE') LIMIT 1)),
        ('other_grantor', (
            SELECT format('role %s has granted privileges on it; migrate as a member of that role', g.grantor::regrole)
            FROM (SELECT c.relacl FROM pg_class c WHERE c.oid = d.rel AND is_view
                  UNION ALL SELECT a.attacl FROM pg_attribute a WHERE a.attrelid = d.rel AND is_view
                  UNION ALL SELECT p.proacl FROM pg_proc p WHERE p.oid = d.objid AND d.kind = 'function') lists(acl),
                 aclexplode(acl) g
            WHERE g.grantor <> d.owner AND NOT pg_has_role(session_user, g.grantor, 'MEMBER') LIMIT 1));
END
$$;

-- The columns of materialized views that change with their tables', and have an index or a setting of their own.
CREATE FUNCTION _snowflake.stored_view_changes(m _snowflake.migration) RETURNS _snowflake.column_change[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    next record;
    c _snowflake.column_change;
    changes _snowflake.column_change[];
BEGIN
    FOR next IN
        SELECT x, a.attrelid, a.attname, a.attnum
        FROM (SELECT col.* FROM unnest(m.dependants) d JOIN pg_attribute col ON col.attrelid = d.rel
              JOIN pg_type t ON t.oid = col.atttypid
              WHERE d.kind = 'materialized view' AND col.attnum > 0
                AND (col.attstorage <> t.typstorage OR col.attcompression <> '' OR EXISTS (
                         SELECT FROM pg_index i WHERE i.indrelid = d.rel AND col.attnum = ANY (i.indkey))) OFFSET 0) a
        CROSS JOIN _snowflake.shown_column(a.attrelid, a.attnum) shown
        JOIN unnest(m.changes) x ON (x.rel, x.attnum) = (shown.rel, shown.attnum)
    LOOP
        c := next.x;
        c.rel := next.attrelid;
        c.col := next.attname;
        c.attnum := next.attnum;
        changes := changes || c;
    END LOOP;
    RETURN changes;
END
$$;

-- What PostgreSQL would refuse for the new type: a materialized view's storage, and a publication's row filter.
CREATE FUNCTION _snowflake.setting_blockers(m _snowflake.migration) RETURNS SETOF _snowflake.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'blocker', 'dependant_breaks', _snowflake.column_name(c.rel, c.col),
           format('it has a storage or compression setting that %s cannot have; reset that first', c.new_type),
           format('ALTER MATERIALIZED VIEW %1$s ALTER COLUMN %2$I SET STORAGE %3$s, ALTER COLUMN %2$I SET COMPRESSION '
                  'DEFAULT', c.rel, c.col, CASE t.typstorage WHEN 'm' THEN 'MAIN' ELSE 'EXTENDED' END), c.key_numbers
    FROM unnest(_snowflake.stored_view_changes(m)) c JOIN pg_attribute a ON (a.attrelid, a.attnum) = (c.rel, c.attnum)
    JOIN pg_type t ON t.oid = a.atttypid
    WHERE c.new_type_id = 'int8'::regtype AND (a.attstorage NOT IN ('p', t.typstorage) OR a.attcompression <> '')
    UNION ALL
    SELECT 'blocker', 'dependant_breaks', d.object,
           format('its row filter reads column %I, which becomes %s; publish the table without that filter first',
                  c.col, c.new_type), NULL, c.key_numbers
    FROM unnest(m.dependants) d JOIN pg_publication_rel r ON r.oid = d.objid JOIN unnest(m.changes) c ON c.rel = d.rel
    WHERE d.kind = 'publication' AND to_jsonb(r)->>'prqual' ~ format(':varattno %s ', c.attnum)
      AND NOT _snowflake.is_assignable(_snowflake.base_type(c.rel, c.col), c.new_type_id)
$$;

-- An operator class or collation that an index names for a column whose type changes.
CREATE FUNCTION _snowflake.index_blockers(m _snowflake.migration) RETURNS SETOF _snowflake.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT DISTINCT 'blocker', 'operator_class', d.object,
           format('it indexes column %I with operator class %I or a collation, which does not apply to %s; '
                  'drop it first', c.col, class.opcname, c.new_type), NULL, c.key_numbers
    FROM unnest(m.dependants) d
    JOIN pg_index i ON i.indexrelid = _snowflake.index_of(d)
    CROSS JOIN unnest(i.indkey::int2[], i.indclass::oid[], i.indcollation::oid[]) part(attnum, class, coll)
    JOIN unnest(m.changes || _snowflake.stored_view_changes(m)) c ON (c.rel, c.attnum) = (i.indrelid, part.attnum)
    JOIN pg_attribute a ON (a.attrelid, a.attnum) = (c.rel, c.attnum)
    JOIN pg_opclass class ON class.oid = part.class
    WHERE d.kind IN ('index', 'key', 'exclusion') AND c.new_type_id IN ('int8'::regtype, 'int8[]'::regtype)
      AND (part.coll <> a.attcollation
           OR class.opcintype NOT IN (c.new_type_id, 'anyarray'::regtype) AND NOT (class.opcdefault AND EXISTS (
                  SELECT FROM pg_opclass wide
                  WHERE wide.opcmethod = class.opcmethod AND wide.opcdefault
                    AND wide.opcintype = CASE c.new_type_id WHEN 'int8'::regtype THEN c.new_type_id
                                                            ELSE 'anyarray'::regtype END)))
$$;

-- Whether a default is a number that means "no parent", such as 0 or -1. A reference with no parent keeps its value.
CREATE FUNCTION _snowflake.names_no_row(expression text, f _snowflake.member, k _snowflake.key) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
DECLARE
    number text := substring(expression FROM '^\(*''?(0|-[0-9]+)''?\)*(?:::(?:smallint|integer|bigint|numeric)\)*)*$');
    old_keys name := CASE WHEN f.is_late THEN k.keep_old_as ELSE k.col END;
BEGIN
    IF number IS NULL OR k.kind NOT IN ('integer', 'digits') OR NOT _snowflake.is_readable(k.tbl)
       OR NOT _snowflake.is_assignable(f.base_type, _snowflake.element_type(f.new_type_id))
    THEN
        RETURN false;
    END IF;
    RETURN NOT EXISTS (SELECT FROM _snowflake.run_on_all_rows(
        format('SELECT true FROM %s WHERE %I = %s LIMIT 1', k.tbl, old_keys, number)) r(found boolean));
END
$$;

-- The defaults that would give old keys to a remapped column: its own, and those of the views that show it.
-- A table's 0, '' or nil UUID is carried over to any type, and orphans.sql checks that it is no key.
CREATE FUNCTION _snowflake.reference_default_blockers(m _snowflake.migration, followed oid[])
RETURNS SETOF _snowflake.finding LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH holder(f, rel, col, default_id) AS (
        SELECT f, f.rel, f.col, NULL::oid FROM unnest(m.family) f
        WHERE f.remaps AND NOT f.is_key AND _snowflake.no_parent_default(f.rel, f.col) IS NULL
        UNION ALL
        SELECT f, v.view, v.view_col, v.default_id
        FROM _snowflake.view_defaults() v JOIN unnest(m.family) f ON (f.rel, f.attnum) = (v.rel, v.attnum)
        WHERE v.default_id <> ALL (followed) AND f.changes AND (
            f.remaps OR NOT _snowflake.is_assignable(f.base_type, _snowflake.element_type(f.new_type_id)))
    ), with_default AS MATERIALIZED (
        SELECT h.*, a.attidentity, expression
        FROM holder h JOIN pg_attribute a ON (a.attrelid, a.attname) = (h.rel, h.col)
        LEFT JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (a.attrelid, a.attnum),
        _snowflake.column_default(h.rel, h.col) expression
        WHERE NOT (f).stays_text
          AND ((f).when_value IS NULL
               OR NOT _snowflake.is_assignable((f).base_type, _snowflake.element_type((f).new_type_id)))
          AND (expression IS NOT NULL AND (h.default_id IS NOT NULL OR _snowflake.is_empty_array(d.adbin) IS NOT TRUE)
               OR a.attidentity <> '')
    )
    SELECT 'blocker', 'reference_default', _snowflake.column_name(rel, w.col),
           format('its default, %s, gives old keys; drop it first, and afterwards set one that gives an ID',
                  coalesce(expression, 'an identity')),
           format('ALTER TABLE %s ALTER COLUMN %I DROP %s', rel, w.col,
                  CASE WHEN attidentity = '' THEN 'DEFAULT' ELSE 'IDENTITY' END), array_agg(DISTINCT k.number)
    FROM with_default w JOIN unnest((m.job).keys) k ON k.number = (f).key_number
    WHERE NOT _snowflake.names_no_row(expression, f, k) GROUP BY rel, w.col, expression, attidentity
$$;

-- A view's default follows its key when the view is made again. Any other that makes the key, or that uses a
-- sequence which is about to go, must be changed first.
CREATE FUNCTION _snowflake.default_blockers(m _snowflake.migration) RETURNS SETOF _snowflake.finding
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH following AS MATERIALIZED (
        SELECT f.*, f.view IN (SELECT d.rel FROM unnest(m.dependants) d WHERE d.kind = 'view') AS is_remade
        FROM _snowflake.following_defaults(m.job) f
    )
    SELECT * FROM _snowflake.reference_default_blockers(m, ARRAY(SELECT default_id FROM following))
    UNION ALL
    SELECT 'blocker', 'sequence_in_use', _snowflake.column_name(v.view, v.view_col),
           'it has its own default for the key, so rows written through the view would go on getting '
           || CASE WHEN f.is_undone THEN 'IDs; drop it first' ELSE 'old keys; give it the new one first' END,
           CASE WHEN f.is_undone THEN _snowflake.view_default_sql(v, NULL) ELSE f.set_sql END, ARRAY[f.key_number]
    FROM following f JOIN _snowflake.view_defaults() v USING (default_id) WHERE NOT f.is_remade
    UNION ALL
    SELECT 'blocker', 'sequence_in_use', _snowflake.column_name(v.view, v.view_col),
           format('its default uses sequence %s, which will no longer give %s; drop it first, and set another '
                  'afterwards', s.seq, _snowflake.column_name(k.tbl, k.col)),
           _snowflake.view_default_sql(v, NULL), ARRAY[k.number]
    FROM _snowflake.view_defaults() v
    JOIN pg_depend d
        ON (d.classid, d.objid, d.refclassid) = ('pg_attrdef'::regclass, v.default_id, 'pg_class'::regclass)
    JOIN (unnest((m.job).keys) k CROSS JOIN _snowflake.key_sequences(k.tbl, k.col) s) ON s.seq = d.refobjid
    WHERE (m.job).activate AND NOT k.generates AND k.change <> 'restore' AND (s.is_identity OR NOT s.is_shared)
      AND v.default_id NOT IN (SELECT default_id FROM following)
$$;

-- PostgreSQL looks for the provider before the object, so naming no object tells whether it is loaded.
CREATE FUNCTION _snowflake.lacks_label_provider(provider text) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE format('SECURITY LABEL FOR %I ON TABLE pg_catalog."no such table" IS NULL', provider);
    RETURN false;
EXCEPTION
    WHEN invalid_parameter_value THEN RETURN true;
    WHEN undefined_table OR read_only_sql_transaction THEN RETURN false;
END
$$;

-- Labels are given again to what is made again, and copied to the column of old keys.
CREATE FUNCTION _snowflake.label_blockers(m _snowflake.migration) RETURNS SETOF _snowflake.finding
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH labelled(provider, object, key_numbers) AS (
        SELECT l.provider, d.object, d.key_numbers
        FROM pg_seclabel l JOIN unnest(m.dependants) d ON (d.classid, d.objid) = (l.classoid, l.objoid)
        UNION
        SELECT l.provider, _snowflake.column_name(c.rel, c.col), c.key_numbers
        FROM pg_seclabel l JOIN unnest(m.changes) c ON (c.rel, c.attnum) = (l.objoid, l.objsubid)
        WHERE l.classoid = 'pg_class'::regclass AND c.keep_old_as IS NOT NULL
    )
    SELECT 'blocker', 'unsupported_dependant', object,
           format('its security label cannot be given again, because provider %I is not loaded in this connection; '
                  'load its library first', provider), NULL, key_numbers
    FROM labelled WHERE _snowflake.lacks_label_provider(provider)
$$;

-- A table of another role is reported once, with the family, and not again for each of its parts.
CREATE FUNCTION _snowflake.dependant_blockers(m _snowflake.migration) RETURNS SETOF _snowflake.finding
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'blocker', fault.code, d.object, fault.detail, NULL, d.key_numbers
    FROM unnest(m.dependants) d, _snowflake.dependant_faults(d) fault
    WHERE fault.detail IS NOT NULL  -- a continuous aggregate is named for its internal views
      AND NOT EXISTS (SELECT FROM pg_class c
                      WHERE (c.oid, c.relnamespace) = (d.rel, to_regnamespace('_timescaledb_internal')))
      AND (d.rel IN (SELECT c.rel FROM unnest(m.changes) c WHERE NOT _snowflake.owns(c.rel))) IS NOT TRUE
    UNION ALL SELECT * FROM _snowflake.index_blockers(m)
    UNION ALL SELECT * FROM _snowflake.setting_blockers(m)
    UNION ALL SELECT * FROM _snowflake.default_blockers(m)
    UNION ALL SELECT * FROM _snowflake.label_blockers(m)
$$;
