-- Views' own column defaults. One that repeats its key's default would go on giving old keys, so it follows the key.

-- The column of a table or view that each of a view's columns shows unchanged. PostgreSQL notes that in the
-- view's stored query, whose own columns are the entries two braces deep.
CREATE FUNCTION _snowflake.view_sources(view regclass) RETURNS TABLE (attnum smallint, rel oid, rel_attnum smallint)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
    SELECT row_number() OVER (ORDER BY place)::smallint, token[2]::oid, token[3]::smallint
    FROM (SELECT t.*, sum(CASE token[1] WHEN '{' THEN 1 WHEN '}' THEN -1 END) OVER (ORDER BY place) AS depth
          FROM pg_rewrite r, regexp_matches(r.ev_action::text, '\\.|([{}])|:resorigtbl (\d+) :resorigcol (-?\d+)', 'g')
               WITH ORDINALITY t(token, place)
          WHERE r.ev_class = view AND r.ev_type = '1') tokens
    WHERE depth = 2 AND token[2] IS NOT NULL
$$;

-- The table's column beneath a column of a view, through any views between. NULLs if it shows none unchanged.
CREATE FUNCTION _snowflake.shown_column(view regclass, view_attnum smallint, OUT rel regclass, OUT attnum smallint)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH RECURSIVE shown(rel, attnum) AS (
        SELECT view::oid, view_attnum
        UNION
        SELECT s.rel, s.rel_attnum FROM shown JOIN _snowflake.view_sources(shown.rel) s ON s.attnum = shown.attnum
    )
    SELECT c.oid, shown.attnum FROM shown JOIN pg_class c ON c.oid = shown.rel WHERE c.relkind NOT IN ('v', 'm')
$$;

-- A default of a view's column, with the table's column that it shows.
CREATE TYPE _snowflake.view_default AS (default_id oid, view regclass, view_col name, rel regclass, attnum smallint);

CREATE FUNCTION _snowflake.view_defaults() RETURNS SETOF _snowflake.view_default
LANGUAGE sql STABLE ROWS 10 SET search_path = pg_catalog, pg_temp AS $$
    SELECT d.oid, d.adrelid, a.attname, shown.rel, shown.attnum
    FROM (SELECT x.* FROM pg_attrdef x JOIN pg_class c ON c.oid = x.adrelid WHERE c.relkind = 'v' OFFSET 0) d
    JOIN pg_attribute a ON (a.attrelid, a.attnum) = (d.adrelid, d.adnum),
    _snowflake.shown_column(d.adrelid, d.adnum) shown
$$;

CREATE FUNCTION _snowflake.view_default_sql(v _snowflake.view_default, expression text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('ALTER VIEW %s ALTER COLUMN %I %s', v.view, v.view_col,
                  coalesce('SET DEFAULT ' || expression, 'DROP DEFAULT'))
$$;

CREATE FUNCTION _snowflake.generator_sql(layout @extschema@.snowflake_layout) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('%s(%s)', _snowflake.public_name('snowflake_nextval'),
                  CASE WHEN layout::text <> 'default'::_snowflake.layout::text
                       THEN format('%L::%s', layout, _snowflake.public_name('snowflake_layout')) END)
$$;

-- The defaults of the views' columns that show a key. A column that cannot be traced, as in a UNION, counts if it
-- has the key's name and its view reads the key.
CREATE FUNCTION _snowflake.key_view_defaults(k _snowflake.key, defaults _snowflake.view_default[])
RETURNS SETOF _snowflake.view_default LANGUAGE plpgsql STABLE ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT DISTINCT v.*
    FROM _snowflake.table_tree(k.tbl) part JOIN pg_attribute a ON a.attrelid = part AND a.attname = k.col,
         unnest(defaults) v
    WHERE (v.rel, v.attnum) = (part, a.attnum) OR v.rel IS NULL AND v.view_col = k.col AND EXISTS (
        SELECT FROM pg_depend d JOIN pg_rewrite r ON (d.classid, d.objid) = ('pg_rewrite'::regclass, r.oid)
        WHERE (d.refclassid, d.refobjid, d.refobjsubid) = ('pg_class'::regclass, part, a.attnum)
          AND r.ev_class = v.view);
END
$$;

-- Those that follow the key, each with the statement for it. A default follows if it makes keys as the table does:
-- by the same expression, by its sequence or at random. In undo, which has dropped a widened key's default by now,
-- the generator gives way to the source of old keys; or, if that cannot be named yet, to the table's default.
CREATE FUNCTION _snowflake.following_defaults(job _snowflake.job)
RETURNS TABLE (default_id oid, view regclass, key_number int, is_undone boolean, set_sql text)
LANGUAGE plpgsql STABLE ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    defaults _snowflake.view_default[] := ARRAY(SELECT v FROM _snowflake.view_defaults() v);
BEGIN
    IF cardinality(defaults) = 0 THEN
        RETURN;
    END IF;
    RETURN QUERY
    SELECT v.default_id, v.view, k.number, undone, _snowflake.view_default_sql(v, CASE
               WHEN NOT undone THEN _snowflake.generator_sql(k.layout)
               WHEN k.was_renumbered THEN _snowflake.column_default(k.tbl, k.keep_old_as) ELSE counters[1] END)
    FROM unnest(job.keys) k, _snowflake.key_view_defaults(k, defaults) v,
    _snowflake.origin_of(v.view, v.view_col) origin,
    LATERAL (SELECT k.change = 'restore' OR k.generates AND _snowflake.layout_of(k.tbl, k.col) IS NULL,
                    ARRAY(SELECT format('nextval(%L::regclass)', s.seq) FROM _snowflake.key_sequences(k.tbl, k.col) s))
        x(undone, counters)
    WHERE CASE WHEN undone THEN origin = 'generator'
               ELSE job.activate AND NOT k.generates AND (
                   origin = 'random' OR _snowflake.column_default(v.view, v.view_col)
                                        = ANY (counters || _snowflake.column_default(k.tbl, k.col))) END;
END
$$;
