-- The column that dates a renumbered key's rows when the call names none.

-- Case and separators do not count, so created_at, createdAt and "Created At" are one name. It may begin with its own
-- table's name: orders.order_created_at is such a column, and orders.account_created_at is not.
CREATE FUNCTION _snowflake.is_creation_name(table_name name, column_name name) RETURNS boolean
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT prefix <> col AND (prefix IN ('', 'row', 'record', 'db', 'sys', 'gmt', 'utc')
                              OR starts_with(tbl, prefix) AND length(prefix) >= length(tbl) - 2)
    FROM regexp_replace(lower(table_name::text COLLATE "C"), '[ _-]', '', 'g') tbl,
         regexp_replace(lower(column_name::text COLLATE "C"), '[ _-]', '', 'g') col,
         regexp_replace(col, '((date|time|stamp|when|dt|ts)*(of)?(created?|creation|insert(ed|ion)?|add(ed)?|join(ed)?)'
                             '(at|on|when|date|time|stamp|dt|tm|ts|tz|utc|gmt)*|ctime|crdate)$', '') prefix
$$;

CREATE FUNCTION _snowflake.creation_columns(tbl regclass) RETURNS name[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(
        SELECT a.attname FROM pg_attribute a JOIN pg_class c ON c.oid = a.attrelid
        WHERE a.attrelid = tbl AND a.attnum > 0 AND NOT a.attisdropped AND a.attgenerated <> 'v'
          AND CASE WHEN _snowflake.base_of(a.atttypid) = ANY ('{timestamptz,timestamp,date}'::regtype[])
                   THEN _snowflake.is_creation_name(c.relname, a.attname) END
        ORDER BY a.attnum)
$$;

-- The zone of a column that has none. A default such as now() writes the connection's local time. Where the
-- application writes the value, frameworks use UTC.
CREATE FUNCTION _snowflake.likely_time_zone(tbl regclass, col name) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN expression ~* 'now\(|timestamp|current_date' AND expression !~* 'timezone\(|at time zone'
                THEN current_setting('TimeZone') ELSE 'UTC' END
    FROM regexp_replace(_snowflake.column_default(tbl, col), '::timestamp', '', 'g') expression
$$;

-- A migration that is under way keeps what it started with, since some of its rows have their IDs.
CREATE FUNCTION _snowflake.with_creation_column(k _snowflake.key) RETURNS _snowflake.key
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    started jsonb;
    candidates name[];
BEGIN
    IF k.change <> 'renumber' OR k.time_from IS NOT NULL THEN
        RETURN k;
    END IF;
    started := _snowflake.record_of(k.tbl, k.col)->'pending';
    IF started IS NULL OR started->'is_time_unasked' = 'true' THEN
        candidates := CASE WHEN _snowflake.base_type(k.tbl, started->>'time_from') IS NOT NULL
                           THEN ARRAY[started->>'time_from']::name[] ELSE _snowflake.creation_columns(k.tbl) END;
    END IF;
    IF cardinality(candidates) = 1 THEN
        k.time_from := candidates[1];
        k.unasked := k.unasked || ROW(k.tbl, k.time_from)::_snowflake.table_column;
        IF _snowflake.base_type(k.tbl, k.time_from) <> 'timestamptz'::regtype THEN
            k.time_zone := coalesce(k.time_zone, started->>'time_zone',
                                    _snowflake.likely_time_zone(k.tbl, k.time_from));
        END IF;
    END IF;
    RETURN k;
END
$$;

CREATE FUNCTION _snowflake.with_creation_columns(job _snowflake.job) RETURNS _snowflake.job
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    zoneless int[] := ARRAY(SELECT k.number FROM unnest(job.keys) k WHERE k.time_zone IS NULL);
BEGIN
    job.keys := ARRAY(SELECT _snowflake.with_creation_column(k) FROM unnest(job.keys) k);
    job.findings := job.findings || ARRAY(
        SELECT ROW('warning', 'no_time_zone', _snowflake.column_name(k.tbl, k.time_from),
                   format('it has no time zone, and is read as %s; if it is in another, pass time_zone', k.time_zone),
                   NULL, ARRAY[k.number])::_snowflake.finding
        FROM unnest(job.keys) k WHERE k.time_zone IS NOT NULL AND k.number IN (SELECT unnest(zoneless)));
    RETURN job;
END
$$;

CREATE FUNCTION _snowflake.announce_creation_columns(job _snowflake.job) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    used text := (SELECT string_agg(_snowflake.column_name(k.tbl, k.time_from), ', ' ORDER BY k.number)
                  FROM unnest(job.keys) k WHERE _snowflake.is_time_unasked(k));
BEGIN
    IF used IS NOT NULL THEN
        RAISE NOTICE 'new IDs take their times from %', used USING HINT = 'time_from names another column.';
    END IF;
END
$$;
