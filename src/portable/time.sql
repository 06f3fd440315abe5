-- Times are Unix milliseconds, as in the extension's core.

CREATE FUNCTION _snowflake.clock_ms() RETURNS bigint
LANGUAGE sql VOLATILE
RETURN floor(date_part('epoch', clock_timestamp()) * 1000)::bigint;

-- Exact for any time. An infinite one becomes a number beyond every layout.
CREATE FUNCTION _snowflake.unix_ms(ts timestamptz) RETURNS numeric
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE ts WHEN 'infinity' THEN 1e17 WHEN '-infinity' THEN -1e17
       ELSE extract(epoch FROM ts - timestamptz '2000-01-01Z') * 1000 + 946684800000 END;

-- Days and the rest apart, since an interval is multiplied in floating point.
CREATE FUNCTION _snowflake.time_at(ms bigint) RETURNS timestamptz
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (date '1970-01-01' + (ms / 86400000)::int + ms % 86400000 * interval '1 ms') AT TIME ZONE interval '0';

CREATE FUNCTION _snowflake.iso_time(ts timestamptz) RETURNS text
LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
RETURN replace(to_char(ts AT TIME ZONE interval '0', 'YYYY-MM-DD"T"HH24:MI:SS.MS"Z"'), '.000Z', 'Z');

-- NULL unless the text, in lower case, is an ISO date or time. A cast would depend on the session's settings.
CREATE FUNCTION _snowflake.parse_iso_time(value text) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    piece text[] := regexp_match(value COLLATE "C",
        '^(\d{4})-(0[1-9]|1[0-2])-(\d\d)'
        '(?:[t ]([01]\d|2[0-3]):([0-5]\d)(?::([0-5]\d(?:\.\d{1,3})?)(?:(?<=\.\d{3})0+)?)?)?'
        '(?:z|([+-])([01]\d|2[0-3])(?::?([0-5]\d))?)?$');
    -- 400 years on, where the calendar repeats, because make_date() has no year 0.
    day date := make_date(piece[1]::int + 400, piece[2]::int, 1) + piece[3]::int - 1;
    days_in_400_years CONSTANT int := 146097;
    minutes int := coalesce(piece[4]::int * 60 + piece[5]::int, 0)
        - coalesce((piece[7] || '1')::int * (piece[8]::int * 60 + coalesce(piece[9]::int, 0)), 0);
BEGIN
    IF extract(day FROM day) <> piece[3]::int THEN
        RETURN NULL;
    END IF;
    RETURN ((day - days_in_400_years - date '1970-01-01') * 1440::bigint + minutes) * 60000
        + coalesce(piece[6]::numeric * 1000, 0)::bigint;
END
$$;
