-- Finds the functions, indexes, views and other definitions that call our functions.

-- Whether SQL text has a name as a word of its own, in any case.
CREATE FUNCTION _snowflake.has_name(sql text, name text) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN strpos(lower(sql COLLATE "C"), lower(name COLLATE "C")) > 0
    AND sql COLLATE "C" ~* ('(^|\W)' || regexp_replace(name COLLATE "C", '[!-/:-@[-^`{-~]', '\\\&', 'g') || '(\W|$)');

-- The forms of our functions that a call with no layout reaches, or with `every_form` all of them; and the functions
-- that call those. The server notes nothing of what a quoted body calls, so that is searched for the name.
CREATE FUNCTION _snowflake.callers(names text[], every_form boolean) RETURNS oid[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN ARRAY(
        WITH RECURSIVE caller AS (
            SELECT p.oid, p.proname FROM pg_proc p JOIN pg_type t ON t.typnamespace = p.pronamespace
            WHERE t.oid = _snowflake.layout_type() AND p.proname = ANY (names::name[])
                AND (every_form OR p.pronargs = 1 OR p.pronargdefaults > 0)
            UNION
            SELECT next.* FROM caller c, LATERAL (
                SELECT p.oid, p.proname FROM pg_depend d JOIN pg_proc p ON p.oid = d.objid
                WHERE (d.refclassid, d.refobjid, d.classid) = ('pg_proc'::regclass, c.oid, 'pg_proc'::regclass)
                UNION ALL
                SELECT p.oid, p.proname FROM pg_proc p
                WHERE p.oid >= 16384 AND p.pronamespace <> '_snowflake'::regnamespace AND p.provolatile <> 'v'
                    AND _snowflake.has_name(p.prosrc, c.proname)) next)
        SELECT oid FROM caller);
END
$$;

-- The stored definitions that call one of some functions, each with its table or view.
CREATE FUNCTION _snowflake.definitions(functions oid[]) RETURNS TABLE (rel oid, kind text, class oid, id oid, part int)
LANGUAGE plpgsql STABLE ROWS 3 SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY
    SELECT DISTINCT home.rel,
        CASE WHEN d.objsubid > 0 OR d.classid = 'pg_attrdef'::regclass AND home.deptype = 'i' THEN 'generated column'
             WHEN d.classid = 'pg_class'::regclass AND d.objid = home.rel THEN 'partition key'
             WHEN d.classid = 'pg_class'::regclass THEN 'index'
             WHEN d.classid IN ('pg_constraint'::regclass, 'pg_statistic_ext'::regclass) THEN 'check or statistics'
             ELSE 'query' END,
        d.classid, d.objid, d.objsubid
    FROM pg_depend d, LATERAL (
        SELECT o.refobjid, o.deptype FROM pg_depend o
        WHERE (o.classid, o.objid, o.refclassid) = (d.classid, d.objid, 'pg_class'::regclass)
            AND o.deptype IN ('a', 'i') AND NOT EXISTS (
                SELECT FROM pg_class c WHERE (d.classid, d.objid) = (c.tableoid, c.oid) AND c.relkind IN ('r', 'p'))
        UNION ALL
        SELECT c.oid, 'a' FROM pg_class c WHERE (d.classid, d.objid) = (c.tableoid, c.oid) AND c.relkind IN ('r', 'p')
        UNION ALL
        SELECT o.objid, 'a' FROM pg_constraint c JOIN pg_depend o  -- a domain's check
            ON (o.refclassid, o.refobjid, o.classid) = ('pg_type'::regclass, c.contypid, 'pg_class'::regclass)
        WHERE (d.classid, d.objid) = (c.tableoid, c.oid) OFFSET 0) home (rel, deptype)
    WHERE d.refclassid = 'pg_proc'::regclass AND d.refobjid = ANY (functions);
END
$$;
