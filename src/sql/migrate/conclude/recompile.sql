-- Keeps open connections from using what they have compiled for the old columns.

-- The routines that may have a row or column type of these tables built in: through a trigger, an
-- argument or a name in their text, or through a record that is filled from somewhere unnamed.
CREATE FUNCTION _snowflake.stale_functions(tables regclass[]) RETURNS SETOF oid
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH RECURSIVE built_on(classid, objid) AS (  -- views, and types that contain any of the rows
        SELECT 'pg_class'::regclass::oid, unnest(tables)::oid
        UNION
        SELECT next.* FROM built_on b, LATERAL (
            SELECT CASE WHEN r.oid IS NULL THEN d.classid ELSE 'pg_class'::regclass END, coalesce(r.ev_class, d.objid)
            FROM pg_depend d
            LEFT JOIN pg_rewrite r ON (d.classid, d.objid) = ('pg_rewrite'::regclass, r.oid)
            WHERE (d.refclassid, d.refobjid) = (b.classid, b.objid)
              AND (r.ev_type = '1' OR d.classid = 'pg_type'::regclass
                   OR d.classid = 'pg_class'::regclass AND b.classid = 'pg_type'::regclass)
            UNION ALL
            SELECT 'pg_type'::regclass::oid, c.reltype FROM pg_class c
            WHERE (b.classid, b.objid) = ('pg_class'::regclass, c.oid) OFFSET 0) next
    ), type AS MATERIALIZED (
        SELECT t.oid, t.typrelid, _snowflake.word_of(t.typname) AS word
        FROM built_on b JOIN pg_type t ON (b.classid, b.objid) = ('pg_type'::regclass, t.oid)
    ), open_type AS MATERIALIZED (
        SELECT oid FROM type
        UNION ALL
        SELECT unnest('{record,_record,anyelement,anyarray,anynonarray,anycompatible,anycompatiblearray,
                        anycompatiblenonarray}'::regtype[])::oid
    ), routine AS MATERIALIZED (
        SELECT p.oid, p.proname, p.prorettype, p.prolang = l.oid AS is_sql,
               _snowflake.words(p.prosrc) || ''::text AS words,
               p.proargtypes::oid[] || nullif(p.prorettype, 'record'::regtype) || p.proallargtypes AS types
        FROM _snowflake.users_routines() p, pg_language l WHERE l.lanname = 'sql'
    ), row_source(word) AS (
        SELECT _snowflake.word_of(proname) FROM routine WHERE prorettype IN (SELECT oid FROM open_type)
        UNION SELECT unnest('{execute,fetch}'::text[])
    )
    SELECT r.oid FROM routine r, unnest(r.words) word
    WHERE NOT r.is_sql AND word COLLATE "C" IN (SELECT t.word FROM type t)
    UNION
    SELECT r.oid FROM routine r, unnest(r.words) word
    WHERE NOT r.is_sql AND r.words && '{record}' AND word COLLATE "C" IN (SELECT s.word FROM row_source s)
    UNION
    SELECT r.oid FROM routine r, unnest(r.types) type_id WHERE NOT r.is_sql AND type_id IN (SELECT oid FROM open_type)
    UNION
    SELECT r.oid FROM routine r JOIN pg_trigger t ON t.tgfoid = r.oid WHERE t.tgrelid IN (SELECT typrelid FROM type)
$$;

-- The caller must own the tables, and need not own their stale_functions().
CREATE FUNCTION _snowflake.recompile_for(tables regclass[]) RETURNS void
    AS 'MODULE_PATHNAME_migrate', 'snowflake_recompile_for' LANGUAGE c STRICT SET search_path = pg_catalog, pg_temp;

-- To be called in the transaction that has changed the columns, once the dependants are back.
CREATE FUNCTION _snowflake.recompile_functions(m _snowflake.migration) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake.recompile_for(array_agg(DISTINCT c.rel)) FROM unnest(m.changes) c
$$;
