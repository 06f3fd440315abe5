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

-- An operator class or collation that an index names for a column whose type changes.
CREATE FUNCTION _snowflake.index_blockers(m _snowflake.migration) RETURNS SETOF _snowflake.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT DISTINCT 'blocker', 'operator_class', d.object,
           format('it indexes column %I with operator class %I or a collation, which does not apply to %s; '
                  'drop it first', c.col, class.opcname, c.new_type), NULL, c.key_numbers
    FROM unnest(m.dependants) d
    JOIN pg_index i ON i.indexrelid = _snowflake.index_of(d)
    CROSS JOIN unnest(i.indkey::int2[], i.indclass::oid[], i.indcollation::oid[]) part(attnum, class, coll)
    JOIN unnest(m.changes) c ON (c.rel, c.attnum) = (i.indrelid, part.attnum)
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

-- A table of another role is reported once, with the family, and not again for each of its parts.
CREATE FUNCTION _snowflake.dependant_blockers(m _snowflake.migration) RETURNS SETOF _snowflake.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'blocker', fault.code, d.object, fault.detail, NULL, d.key_numbers
    FROM unnest(m.dependants) d, _snowflake.dependant_faults(d) fault
    WHERE fault.detail IS NOT NULL
      AND (d.rel IN (SELECT c.rel FROM unnest(m.changes) c WHERE NOT _snowflake.owns(c.rel))) IS NOT TRUE
    UNION ALL
    SELECT * FROM _snowflake.index_blockers(m)
$$;

