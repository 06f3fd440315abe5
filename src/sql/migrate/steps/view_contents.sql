-- Gives a materialized view that is made again its rows: those that it had, or fresh ones.

-- The saved rows, in the types that the view has now.
CREATE FUNCTION _snowflake.saved_rows_query(view regclass, saved regclass) RETURNS text
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('SELECT %s FROM %s',
                  string_agg(format('%I::%s', a.attname, format_type(a.atttypid, a.atttypmod)), ', ' ORDER BY a.attnum),
                  saved)
    FROM pg_attribute a WHERE a.attrelid = view AND a.attnum > 0
$$;

CREATE FUNCTION _snowflake.saved_rows_name(view regclass) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('%s._snowflake_saved_%s', c.relnamespace::regnamespace, c.oid) FROM pg_class c WHERE c.oid = view
$$;

CREATE FUNCTION _snowflake.save_contents_step(view regclass) RETURNS SETOF _snowflake.step
LANGUAGE sql ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
    SELECT * FROM _snowflake.step_of(
        'save_contents', 'materialized view ' || view::text, 'save its rows',
        ARRAY[format('CREATE UNLOGGED TABLE %s AS TABLE %s', _snowflake.saved_rows_name(view), view)],
        _snowflake.owner_of(view), pg_table_size(view), stage => 'contents')
$$;

-- Without `saved`, the view is refreshed.
CREATE FUNCTION _snowflake.fill_contents_step(view regclass, saved text) RETURNS SETOF _snowflake.step
LANGUAGE sql ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
    SELECT * FROM _snowflake.step_of(
        CASE WHEN saved IS NULL THEN 'refresh' ELSE 'fill_contents' END, 'materialized view ' || view::text,
        'give it back its contents',
        CASE WHEN saved IS NULL THEN ARRAY['REFRESH MATERIALIZED VIEW ' || view::text]
             ELSE ARRAY[format('SELECT _snowflake.fill_view(%1$L, _snowflake.saved_rows_query(%1$L, %2$L))', view,
                               saved),
                        'DROP TABLE ' || saved] END || ('ANALYZE ' || view::text),
        _snowflake.owner_of(view), pg_table_size(view), stage => 'contents')
$$;
