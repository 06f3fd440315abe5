-- Gives a materialized view that is made again its rows: those that it had, or fresh ones.

CREATE FUNCTION _snowflake.saved_rows_name(view regclass) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('%s._snowflake_saved_%s', c.relnamespace::regnamespace, c.oid) FROM pg_class c WHERE c.oid = view
$$;

CREATE FUNCTION _snowflake.save_contents_step(view regclass) RETURNS SETOF _snowflake.step
LANGUAGE sql ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
    SELECT * FROM _snowflake.step_of(
        'save_contents', 'materialized view ' || view::text, 'save its rows',
        ARRAY[format('CREATE UNLOGGED TABLE %s USING heap AS TABLE %s WITH NO DATA',
                     _snowflake.saved_rows_name(view), view),
              format('SELECT _snowflake.copy_versions(%L, %L)', view, _snowflake.saved_rows_name(view))],
        _snowflake.owner_of(view), pg_table_size(view), stage => 'contents')
$$;

-- Without `saved`, the view is refreshed.
CREATE FUNCTION _snowflake.fill_contents_step(view regclass, saved text) RETURNS SETOF _snowflake.step
LANGUAGE sql ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
    SELECT * FROM _snowflake.step_of(
        CASE WHEN saved IS NULL THEN 'refresh' ELSE 'fill_contents' END, 'materialized view ' || view::text,
        'give it back its contents',
        CASE WHEN saved IS NULL THEN ARRAY['REFRESH MATERIALIZED VIEW ' || view::text]
             ELSE ARRAY[format('SELECT _snowflake.copy_versions(%L, %L)', saved, view), 'DROP TABLE ' || saved]
        END || ('ANALYZE ' || view::text),
        _snowflake.owner_of(view), pg_table_size(view), stage => 'contents')
$$;
