-- Statements that give a re-created object its comment, labels, owner and privileges back.
-- target is the object as COMMENT ON would name it.

CREATE FUNCTION _snowflake.role_sql(role oid) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN role = 0 THEN 'PUBLIC' ELSE role::regrole::text END
$$;

-- reloptions as they are written between parentheses. NULL for none. Recent servers keep a column's
-- version among its options, and refuse to have it set.
CREATE FUNCTION _snowflake.options_sql(options text[], prefix text DEFAULT '') RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT string_agg(format('%s%I = %L', prefix, option_name, option_value), ', ')
    FROM pg_options_to_table(options) WHERE option_name <> 'pg_attver'
$$;

-- A label can mask or guard a column's values, so a column that copies them needs it too.
CREATE FUNCTION _snowflake.labels_sql(target text, catalog regclass, id oid, sub_id int)
RETURNS SETOF text LANGUAGE plpgsql STABLE ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY SELECT format('SECURITY LABEL FOR %I ON %s IS %L', l.provider, target, l.label)
    FROM pg_seclabel l WHERE (l.classoid, l.objoid, l.objsubid) = (catalog, id, sub_id);
END
$$;

CREATE FUNCTION _snowflake.notes_sql(target text, catalog regclass, id oid, sub_id int DEFAULT 0)
RETURNS text[] LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(
        SELECT format('COMMENT ON %s IS %L', target, d.description)
        FROM pg_description d WHERE (d.classoid, d.objoid, d.objsubid) = (catalog, id, sub_id)
        UNION ALL
        SELECT * FROM _snowflake.labels_sql(target, catalog, id, sub_id)
        UNION ALL
        SELECT format('ALTER %s DEPENDS ON EXTENSION %I', target, e.extname)
        FROM pg_depend d JOIN pg_extension e ON e.oid = d.refobjid
        WHERE (d.classid, d.objid, d.objsubid) = (catalog, id, sub_id) AND d.deptype = 'x');
END
$$;

-- The GRANTs in an ACL, in its order, except that a grantor first gets its own grant option.
-- A grant records who made it, so one that the owner did not make is made as that role.
CREATE FUNCTION _snowflake.grants_sql(target text, acl aclitem[], owner oid, col name DEFAULT NULL)
RETURNS text[] LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH item AS (
        SELECT grantor, grantee, is_grantable, min(ordinality) AS place,
               string_agg(privilege_type || coalesce(' (' || quote_ident(col) || ')', ''), ', ') AS privileges
        FROM aclexplode(acl) WITH ORDINALITY GROUP BY 1, 2, 3
    )
    SELECT ARRAY(
        SELECT CASE WHEN grantor = owner THEN statement
                    ELSE format('SET LOCAL ROLE %s; %s; SET LOCAL role = %L',
                                grantor::regrole, statement, current_setting('role')) END
        FROM item, format('GRANT %s ON %s TO %s%s', privileges, target, _snowflake.role_sql(grantee),
                          CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END) statement
        ORDER BY greatest(place, (SELECT max(source.place) + 0.5 FROM item source
                                  WHERE source.grantee = item.grantor AND source.is_grantable
                                    AND item.grantor <> owner)), place)
$$;

-- A new object starts with its creator's default privileges, which the old one may not have had.
-- The creator is the caller, or else the owner.
-- object_type is 'r' for a relation and 'f' for a routine. Without `schema`, the defaults of every schema count.
CREATE FUNCTION _snowflake.privileges_sql(
    target text, acl aclitem[], owner oid, object_type "char", schema oid DEFAULT NULL)
RETURNS text[] LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH defaults AS (
        SELECT d.defaclacl FROM pg_default_acl d
        WHERE (pg_get_userbyid(d.defaclrole) = current_user OR d.defaclrole = owner) AND d.defaclobjtype = object_type
          AND (d.defaclnamespace IN (0, schema)) IS NOT FALSE
    ), holder(role) AS (
        SELECT a.grantee FROM defaults, aclexplode(defaclacl) a UNION VALUES (0::oid), (owner)
    )
    SELECT format('REVOKE ALL ON %s FROM %s', target,
                  string_agg(_snowflake.role_sql(role), ', ' ORDER BY role::regrole::text))
           || _snowflake.grants_sql(target, coalesce(acl, acldefault(object_type, owner)), owner)
    FROM holder
    HAVING acl IS NOT NULL OR EXISTS (SELECT FROM defaults)
$$;

-- How ALTER TABLE sets a trigger's or rule's firing mode. NULL for the mode that it starts in.
CREATE FUNCTION _snowflake.firing_sql(mode "char") RETURNS text
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE mode WHEN 'D' THEN 'DISABLE' WHEN 'R' THEN 'ENABLE REPLICA' WHEN 'A' THEN 'ENABLE ALWAYS' END
$$;
