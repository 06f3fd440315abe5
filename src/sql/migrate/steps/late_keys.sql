-- Late keys: those that are written after an online renumbering has filled its map. Each gets an ID for the time that
-- its row has when the key is first seen, and keeps it. With no time, or one in the future, the generator gives it.

-- An ID for a time, that neither the map nor anyone else has; NULL for no time. A NULL worker is the server's own.
-- `crowd` is how many rows the statement has for that time's tick.
CREATE FUNCTION _snowflake.dated_id(
    map regclass, layout @extschema@.snowflake_layout, worker int, instant timestamptz, crowd bigint)
RETURNS bigint AS 'MODULE_PATHNAME', 'snowflake_dated_id' LANGUAGE c;

-- Returns once the generator has left the present tick for good, whatever the clock does.
CREATE FUNCTION _snowflake.end_tick(layout _snowflake.layout) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    ends_at timestamptz := _snowflake.timestamp_of(_snowflake.nextval(layout), layout)
                           + (_snowflake.layout_info(layout)).tick;
BEGIN
    PERFORM pg_sleep_until(least(ends_at, clock_timestamp() + interval '2 s') + interval '100 microseconds');
    PERFORM _snowflake.nextval(layout);
END
$$;

-- A query for the entries that the map lacks for the keys in `rows`, a FROM clause for rows aliased k. `is_new` is a
-- further condition on old_id, which can spare the search.
CREATE FUNCTION _snowflake.late_entries_query(k _snowflake.key, rows text, is_new text DEFAULT 'true') RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN format(
'SELECT old_id, coalesce(_snowflake.dated_id(%1$L, %2$L, %3$L, at, crowd), _snowflake.nextval(%2$L))
FROM (SELECT old_id, at,
             count(*) OVER (PARTITION BY _snowflake.min_id(least(at, ''9999-01-01Z'') + %4$L::interval, %2$L)) AS crowd
      FROM (SELECT old_id, min(at) AS at FROM (SELECT %5$s AS old_id, %6$s AS at FROM %7$s) o
            WHERE old_id IS NOT NULL AND %8$s AND NOT EXISTS (SELECT FROM %1$s m WHERE m.old_id = o.old_id)
            GROUP BY old_id) unknown
      ORDER BY at, old_id OFFSET 0) timed',
        k.map, k.layout, k.worker, '1 microsecond', _snowflake.old_id_sql(k, k.col, or_null => true),
        _snowflake.late_time_sql(k, format('k.%I', k.col), 'k.' || quote_ident(k.time_from)), rows, is_new);
END
$$;
