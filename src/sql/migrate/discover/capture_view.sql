-- Captures views and materialized views. Their indexes, triggers, rules and column defaults are
-- dependants in their own right.

-- The relations that a view's query reads, also through other views.
CREATE FUNCTION _snowflake.relations_read_by(view regclass) RETURNS regclass[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH RECURSIVE reached(rel) AS (
        SELECT view::oid
        UNION
        SELECT d.refobjid FROM reached JOIN pg_rewrite r ON r.ev_class = reached.rel AND r.ev_type = '1'
        JOIN pg_depend d ON (d.classid, d.objid, d.refclassid) = ('pg_rewrite'::regclass, r.oid, 'pg_class'::regclass)
    )
    SELECT ARRAY(SELECT rel::regclass FROM reached WHERE rel <> view)
$$;

CREATE FUNCTION _snowflake.view_columns_sql(view regclass, owner oid) RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(
        SELECT statement
        FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid,
             format('ALTER MATERIALIZED VIEW %s ALTER COLUMN %I SET ', view, a.attname) alter_column,
             unnest(ARRAY[
                 CASE WHEN a.attstattarget >= 0 THEN alter_column || 'STATISTICS ' || a.attstattarget::text END,
                 alter_column || '(' || _snowflake.options_sql(a.attoptions) || ')',
                 alter_column || 'STORAGE ' || CASE nullif(a.attstorage, t.typstorage)
                     WHEN 'p' THEN 'PLAIN' WHEN 'e' THEN 'EXTERNAL' WHEN 'm' THEN 'MAIN' WHEN 'x' THEN 'EXTENDED' END,
                 alter_column || 'COMPRESSION ' || CASE a.attcompression WHEN 'p' THEN 'pglz' WHEN 'l' THEN 'lz4' END]
                 || _snowflake.notes_sql(format('COLUMN %s.%I', view, a.attname), 'pg_class', view, a.attnum)
                 || CASE WHEN a.attacl IS NOT NULL
                         THEN _snowflake.grants_sql('TABLE ' || view::text, a.attacl, owner, a.attname) END
             ) WITH ORDINALITY s(statement, place)
        WHERE a.attrelid = view AND a.attnum > 0 AND statement IS NOT NULL
        ORDER BY a.attnum, place);
END
$$;

CREATE FUNCTION _snowflake.capture_view(d _snowflake.dependant)
RETURNS _snowflake.dependant
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target text := format('%s %s', upper(d.kind COLLATE "C"), d.rel);
    v record;
BEGIN
    SELECT c.relacl, c.reltype, c.relreplident, c.relkind = 'm' AS is_stored, c.relispopulated, c.relpersistence,
           c.relnamespace,
           concat(' USING ' || quote_ident(am.amname),
                  ' WITH (' || nullif(concat_ws(', ', _snowflake.options_sql(c.reloptions),
                                      _snowflake.options_sql(toast.reloptions, 'toast.')), '') || ')',
                  ' TABLESPACE ' || quote_ident(space.spcname)) AS clauses
    INTO v
    FROM pg_class c
    LEFT JOIN pg_am am ON am.oid = c.relam
    LEFT JOIN pg_class toast ON toast.oid = c.reltoastrelid
    LEFT JOIN pg_tablespace space ON space.oid = c.reltablespace
    WHERE c.oid = d.rel;

    d.drop_sql := 'DROP ' || target;
    d.create_sql := ARRAY[format(E'CREATE %s%s%s AS\n%s%s', CASE v.relpersistence WHEN 't' THEN 'TEMPORARY ' END,
                                 target, v.clauses, rtrim(pg_get_viewdef(d.rel), ';'),
                                 CASE WHEN v.is_stored THEN ' WITH NO DATA' END)];
    d.settings_sql := ARRAY[
            format('ALTER %s OWNER TO %s', target, d.owner::regrole),
            CASE WHEN v.is_stored AND v.relreplident = 'f' THEN format('ALTER %s REPLICA IDENTITY FULL', target) END]
        || _snowflake.notes_sql(target, d.classid, d.objid)
        || _snowflake.notes_sql('TYPE ' || v.reltype::regtype::text, 'pg_type', v.reltype)
        || _snowflake.privileges_sql('TABLE ' || d.rel::text, v.relacl, d.owner, 'r', v.relnamespace)
        || _snowflake.view_columns_sql(d.rel, d.owner);
    IF v.is_stored AND v.relispopulated THEN
        d.contents := 'refresh';
    END IF;
    IF pg_is_other_temp_schema(v.relnamespace) THEN
        d.blocker_code := 'temporary_view';
        d.blocker := 'it is a temporary view of another connection; drop it there';
    END IF;
    RETURN d;
END
$$;
