-- The objects that a definition refers to, and stamps of their names and their versions.

-- All that some objects refer to, at any remove, without going into the `known` ones. A type brings its attributes and
-- its constraints along.
CREATE FUNCTION _snowflake.referents(objects _snowflake.address[], known oid[]) RETURNS _snowflake.address[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN ARRAY(
        WITH RECURSIVE reached(classid, objid, objsubid) AS (
            SELECT * FROM unnest(objects)
            UNION
            SELECT next.* FROM reached r, LATERAL (
                SELECT d.refclassid, d.refobjid, d.refobjsubid FROM pg_depend d
                WHERE (d.classid, d.objid, d.objsubid) = (r.classid, r.objid, r.objsubid)
                UNION ALL
                SELECT 'pg_class'::regclass, a.attrelid, a.attnum
                FROM pg_type t JOIN pg_attribute a ON a.attrelid = t.typrelid AND a.attnum > 0 AND NOT a.attisdropped
                WHERE (t.tableoid, t.oid) = (r.classid, r.objid)
                UNION ALL
                SELECT k.tableoid, k.oid, 0 FROM pg_constraint k
                WHERE r.classid = 'pg_type'::regclass AND k.contypid = r.objid) next(classid, objid, objsubid)
            WHERE next.objid NOT IN (SELECT unnest(known))
        )
        SELECT ROW(r.*)::_snowflake.address FROM reached r WHERE r.objid NOT IN (SELECT unnest(known)) ORDER BY 1);
END
$$;

-- What the objects are called, with the labels of enums, and the roles' default privileges in the schemas.
CREATE FUNCTION _snowflake.names_stamp(objects _snowflake.address[]) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    ids oid[] := ARRAY(SELECT o.objid FROM unnest(objects) o);
BEGIN
    RETURN (SELECT md5(coalesce(string_agg(item, ' ' ORDER BY item COLLATE "C"), '')) FROM (
        SELECT concat_ws(',', o, (pg_identify_object(o.classid, o.objid, o.objsubid)).identity) FROM unnest(objects) o
        UNION ALL SELECT concat_ws(',', oid, enumlabel) FROM pg_enum WHERE enumtypid = ANY (ids)
        UNION ALL SELECT concat_ws(',', oid, defaclacl) FROM pg_default_acl
                  WHERE defaclrole = ANY (ids) AND defaclnamespace = ANY (0::oid || ids)) items(item));
END
$$;

-- The versions of the objects' rows, which also tell of a change that was undone. A relation counts by its name, since
-- TRUNCATE and REFRESH give its row a new version.
CREATE FUNCTION _snowflake.versions_stamp(objects _snowflake.address[]) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    catalog regclass;
    ids oid[];
    versions text;
    stamp text := '';
BEGIN
    FOR catalog, ids IN SELECT o.classid, array_agg(o.objid) FROM unnest(objects) o GROUP BY 1 ORDER BY 1 LOOP
        IF catalog = 'pg_class'::regclass THEN
            SELECT string_agg(concat_ws(',', o.objid::regclass, a.xmin), ' ' ORDER BY o) INTO versions
            FROM unnest(objects) o LEFT JOIN pg_attribute a ON (a.attrelid, a.attnum) = (o.objid, o.objsubid)
            WHERE o.classid = catalog;
        ELSIF has_table_privilege(catalog, 'SELECT') THEN
            EXECUTE format('SELECT array_agg((oid, xmin) ORDER BY oid) FROM %s WHERE oid = ANY ($1)', catalog)
            INTO versions USING ids;
        END IF;
        stamp := concat(stamp, versions, ARRAY(SELECT e.xmin FROM pg_enum e WHERE e.enumtypid = ANY (ids)
                                               ORDER BY e.oid));
    END LOOP;
    RETURN stamp;
END
$$;

-- The versions of the code that copying the rows of some tables runs: the given checks and domains with all that they
-- refer to, and the functions of the tables' indexes.
CREATE FUNCTION _snowflake.code_stamp(tables oid[], checks oid[], domains oid[]) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN _snowflake.versions_stamp(
        _snowflake.referents(ARRAY(SELECT ROW('pg_constraint'::regclass, unnest(checks), 0)::_snowflake.address
                                   UNION ALL
                                   SELECT ROW('pg_type'::regclass, unnest(domains), 0)::_snowflake.address),
                             tables || checks)
        || ARRAY(SELECT ROW(d.refclassid, d.refobjid, 0)::_snowflake.address
                 FROM pg_index i JOIN pg_depend d ON (d.classid, d.objid) = ('pg_class'::regclass, i.indexrelid)
                 WHERE i.indrelid = ANY (tables) AND d.refclassid = 'pg_proc'::regclass));
END
$$;
