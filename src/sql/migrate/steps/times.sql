-- The time that a renumbered row's ID is to carry.

CREATE FUNCTION _snowflake.time_literal(instant timestamptz) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET DateStyle = ISO SET TimeZone = UTC AS $$
    SELECT format('%L::timestamptz', instant)
$$;

-- The time in a version 7 or 1 UUID, otherwise NULL. Version 1 counts 100 ns from 1582.
-- Its body is parsed at installation, so it needs no SET clause and is inlined. The casts make each
-- operator an exact match, which nothing in the extension's schema can outbid.
CREATE FUNCTION _snowflake.uuid_time(id uuid) RETURNS timestamptz
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN get_byte(uuid_send(id), 8) >> 6 = 2 THEN
    CASE get_byte(uuid_send(id), 6) >> 4
    WHEN 7 THEN to_timestamp((('x' || substr(id::text, 1, 8) || substr(id::text, 10, 4))::bit(48)::bigint::numeric
                              / 1000.0)::float8)
    WHEN 1 THEN to_timestamp(((('x' || substr(id::text, 16, 3) || substr(id::text, 10, 4)
                                || substr(id::text, 1, 8))::bit(60)::bigint / 10000 - 12219292800000)::numeric
                              / 1000.0)::float8)
    END
END;

-- The time in a ULID, a KSUID or a cuid, going by its shape; otherwise NULL.
CREATE FUNCTION _snowflake.text_time(id text) RETURNS timestamptz
    AS 'MODULE_PATHNAME', 'snowflake_text_time' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;

-- Random keys can look dated. Hashes cast to uuid have random version bits, so a column with any
-- value outside RFC 9562's variant is taken to hold such, and an impossible time in it to be none.
-- Random text can have the shape of a KSUID or a cuid, and then lies mostly in the future; so one
-- such value more than a day ahead means that none of them holds a time. A ULID's shape is no accident.
--
-- These are queries for such values in `rows`, a FROM item.
CREATE FUNCTION _snowflake.random_keys_queries(
    k _snowflake.key, rows text, present timestamptz, OUT hashes text, OUT random_text text)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('SELECT FROM %1$s k WHERE get_byte(uuid_send(%2$s), 8) >> 6 <> 2 AND %2$s NOT IN (%3$L, %4$L)', rows,
                  _snowflake.cast_sql(key, _snowflake.base_type(k.tbl, k.col), 'uuid', or_null => true),
                  repeat('0', 32), repeat('f', 32)),
           format('SELECT FROM %1$s k WHERE length(%2$s) <> 26 AND _snowflake.text_time(%2$s) > %3$s', rows,
                  key || '::text', _snowflake.time_literal(present + interval '24 hours'))
    FROM format('k.%I', k.col) key
$$;

-- The time that a key holds, or NULL. The arguments are SQL: the key, the latest possible time, and whether the column
-- has each kind of random value.
CREATE FUNCTION _snowflake.own_time_sql(k _snowflake.key, key text, latest text, has_hashes text, has_random_text text)
RETURNS text LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    from_uuid text := format(
        'CASE WHEN %1$s BETWEEN %3$s AND %2$s THEN %1$s WHEN %1$s IS NOT NULL AND NOT %4$s THEN %1$s END',
        format('_snowflake.uuid_time(%s)',
               _snowflake.cast_sql(key, _snowflake.base_type(k.tbl, k.col), 'uuid', or_null => true)),
        latest, _snowflake.time_literal((_snowflake.layout_info(k.layout)).epoch), has_hashes);
BEGIN
    RETURN CASE k.kind WHEN 'uuid' THEN from_uuid WHEN 'text' THEN format(
        'coalesce(CASE WHEN length(%1$s) = 26 OR NOT %2$s THEN _snowflake.text_time(%1$s) END, %3$s)',
        key || '::text', has_random_text, from_uuid) END;
END
$$;

-- The instant that a value of time_from stands for.
CREATE FUNCTION _snowflake.column_time_sql(k _snowflake.key, value text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN _snowflake.base_type(k.tbl, k.time_from) = 'timestamptz'::regtype THEN value || '::timestamptz'
                ELSE format('(%s::timestamp AT TIME ZONE %L)', value, k.time_zone) END
$$;

-- A row's time by a creation column that the call did not name, so that no value of it may stop the call. One that is
-- NULL or in the future gives way to the key's own time. So does a date or a local time that agrees with that, since
-- it is less exact: zones lie up to 26 hours apart, and a date is its day's first moment. The arguments are SQL.
CREATE FUNCTION _snowflake.unasked_time_sql(k _snowflake.key, value text, own text, clock text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('CASE %1$s WHEN %2$s <= %3$s THEN %2$s ELSE %4$s END',
                  CASE WHEN own IS NOT NULL AND _snowflake.base_type(k.tbl, k.time_from) <> 'timestamptz'::regtype
                       THEN format('WHEN %1$s BETWEEN %2$s - %3$L::interval AND %2$s + %4$L::interval THEN %2$s',
                                   created, own, '50 hours', '26 hours') END,
                  created, clock, coalesce(own, 'NULL'))
    FROM _snowflake.column_time_sql(k, value) created
$$;

-- The time of the row aliased k. Only by an unasked column is it sure to lie between the epoch and the present.
CREATE FUNCTION _snowflake.time_sql(k _snowflake.key, migration_time timestamptz) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    value text := 'k.' || quote_ident(k.time_from);
    latest text := _snowflake.time_literal(migration_time);
    clock CONSTANT text := '(SELECT clock_timestamp())';  -- read once, after the snapshot is taken
    own text;
BEGIN
    IF k.time_from IS NOT NULL AND NOT _snowflake.is_time_unasked(k) THEN
        RETURN _snowflake.column_time_sql(k, value);
    END IF;
    SELECT _snowflake.own_time_sql(k, format('k.%I', k.col), latest, format('EXISTS (%s)', q.hashes),
                                   format('EXISTS (%s)', q.random_text))
    INTO own FROM _snowflake.random_keys_queries(k, k.tbl::text, migration_time) q;
    IF k.time_from IS NULL THEN
        RETURN format('coalesce(%s)', concat_ws(', ', own, latest));
    END IF;
    RETURN format('greatest(least(coalesce(%s, %s), %s), %s)', _snowflake.unasked_time_sql(k, value, own, clock),
                  latest, clock, _snowflake.time_literal((_snowflake.layout_info(k.layout)).epoch));
END
$$;

-- The same for a row that is written later, given SQL for its key and its time_from; the SQL gives NULL if it has no
-- time. It reads no other row: a thousand of those that are there now tell whether the keys are random.
CREATE FUNCTION _snowflake.late_time_sql(k _snowflake.key, key text, time_value text) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    own text;
BEGIN
    IF k.time_from IS NOT NULL AND NOT _snowflake.is_time_unasked(k) THEN
        RETURN _snowflake.column_time_sql(k, time_value);
    END IF;
    IF k.kind IN ('uuid', 'text') AND _snowflake.is_readable(k.tbl) THEN
        SELECT _snowflake.own_time_sql(k, key, 'clock_timestamp()', _snowflake.has_rows(q.hashes)::text,
                                       (k.kind = 'text' AND _snowflake.has_rows(q.random_text))::text)
        INTO own FROM _snowflake.random_keys_queries(k, format('(SELECT %I FROM %s LIMIT 1000)', k.col, k.tbl),
                                                     clock_timestamp()) q;
    END IF;
    RETURN CASE WHEN k.time_from IS NULL THEN coalesce(own, 'NULL::timestamptz')
                ELSE _snowflake.unasked_time_sql(k, time_value, own, 'clock_timestamp()') END;
END
$$;

-- From `since` to `instant`. Going through extract() and numeric costs more than the map's sort.
CREATE FUNCTION _snowflake.microseconds(instant timestamptz, since timestamptz) RETURNS bigint
    AS 'int8mi' LANGUAGE internal IMMUTABLE STRICT PARALLEL SAFE;

