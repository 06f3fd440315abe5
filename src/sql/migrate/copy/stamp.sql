-- Tells, quickly enough to be asked under the swap's locks, whether anything that a plan was made
-- from has changed. It goes by the versions of catalog rows, so it holds only within one call.

CREATE FUNCTION _snowflake.stamped_objects(m _snowflake.migration) RETURNS oid[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT unnest(_snowflake.lock_set(m))::oid
                 UNION SELECT f.rel FROM unnest(m.family) f
                 UNION SELECT d.objid FROM unnest(m.dependants) d)
$$;

-- The catalogs of the objects that a stamp covers.
CREATE FUNCTION _snowflake.stamped_catalogs() RETURNS oid[]
LANGUAGE sql IMMUTABLE
RETURN '{pg_class,pg_constraint,pg_proc,pg_rewrite,pg_trigger,pg_policy,pg_attrdef,pg_type,pg_statistic_ext,
         pg_publication_rel}'::regclass[]::oid[];

-- The objects, and whatever depends on them.
CREATE FUNCTION _snowflake.stamped_ids(objects oid[]) RETURNS oid[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    classes oid[] := _snowflake.stamped_catalogs();
    ids oid[] := objects;
BEGIN
    FOR depth IN 1..2 LOOP  -- a key's index is two steps from its table
        ids := ARRAY(SELECT unnest(ids)
                     UNION SELECT d.objid FROM pg_depend d
                     WHERE d.refclassid = ANY (classes) AND d.refobjid = ANY (ids)
                       AND (depth = 1 OR d.deptype = 'i' OR d.refclassid = 'pg_type'::regclass)
                     EXCEPT SELECT t.oid FROM pg_trigger t
                     WHERE t.tgrelid = ANY (objects) AND t.tgfoid = '_snowflake.log_change'::regproc);
    END LOOP;
    RETURN ids;
END
$$;

-- It covers the objects, their parts, and the names of what those refer to. pg_class counts by its contents, since
-- TRUNCATE and REFRESH give a row of it a new version.
CREATE FUNCTION _snowflake.definitions_stamp(objects oid[]) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    classes oid[] := _snowflake.stamped_catalogs();
    ids oid[] := _snowflake.stamped_ids(objects);
BEGIN
    RETURN (SELECT concat(count(*), ':', sum(hashtextextended(item, 0))) FROM (
        SELECT unnest(ids)::text
        UNION ALL SELECT concat_ws(',', c.oid, c.relname, c.relnamespace::regnamespace, c.relowner, c.relacl, c.relam,
                                   c.reloptions, c.reltablespace, c.relpersistence, c.relrowsecurity,
                                   c.relforcerowsecurity, c.relreplident, c.relispopulated, c.relispartition)
                  FROM pg_class c WHERE c.oid = ANY (ids)
        UNION ALL SELECT concat_ws(',', attrelid, attnum, xmin) FROM pg_attribute WHERE attrelid = ANY (ids)
        UNION ALL SELECT concat_ws(',', oid, xmin) FROM pg_enum  -- which the condition of a reference may name
                  WHERE enumtypid IN (SELECT _snowflake.base_of(atttypid) FROM pg_attribute
                                      WHERE attrelid = ANY (objects) AND atttypid >= 16384)
        UNION ALL SELECT concat_ws(',', oid, xmin) FROM pg_constraint WHERE oid = ANY (ids)
        UNION ALL SELECT concat_ws(',', oid, xmin) FROM pg_proc WHERE oid = ANY (ids)
        UNION ALL SELECT concat_ws(',', oid, xmin) FROM pg_rewrite WHERE oid = ANY (ids)
        UNION ALL SELECT concat_ws(',', oid, xmin) FROM pg_trigger WHERE oid = ANY (ids)
        UNION ALL SELECT concat_ws(',', oid, xmin) FROM pg_policy WHERE oid = ANY (ids)
        UNION ALL SELECT concat_ws(',', oid, xmin) FROM pg_type WHERE oid = ANY (ids)
        UNION ALL SELECT concat_ws(',', oid, xmin) FROM pg_statistic_ext WHERE oid = ANY (ids)
        UNION ALL SELECT concat_ws(',', indexrelid, xmin) FROM pg_index WHERE indexrelid = ANY (ids)
        UNION ALL SELECT concat_ws(',', seqrelid, xmin) FROM pg_sequence WHERE seqrelid = ANY (ids)
        UNION ALL SELECT concat_ws(',', objoid, xmin) FROM pg_description WHERE objoid = ANY (ids)
        UNION ALL SELECT concat_ws(',', objoid, xmin) FROM pg_seclabel WHERE objoid = ANY (ids)
        UNION ALL SELECT concat_ws(',', d.objid, pg_describe_object(d.refclassid, d.refobjid, d.refobjsubid))
                  FROM pg_depend d WHERE d.classid = ANY (classes) AND d.objid = ANY (ids)) items(item));
END
$$;

-- It covers the code that copying the objects' rows runs.
CREATE FUNCTION _snowflake.copying_stamp(objects oid[]) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN ':' || hashtextextended(_snowflake.code_stamp(
        objects, ARRAY(SELECT oid FROM pg_constraint WHERE conrelid = ANY (objects) AND contype = 'c'),
        ARRAY(SELECT DISTINCT atttypid FROM pg_attribute
              WHERE attrelid = ANY (objects) AND atttypid >= 16384
                AND (SELECT t.typtype = 'd' FROM pg_type t WHERE t.oid = atttypid))), 0)::text;
END
$$;

CREATE FUNCTION _snowflake.catalog_stamp(objects oid[]) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake.definitions_stamp(objects) || _snowflake.copying_stamp(objects)
$$;
