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

-- The time that the key of the row aliased k holds, or NULL.
--
-- Random keys can look dated. Hashes cast to uuid have random version bits, so a column with any
-- value outside RFC 9562's variant is taken to hold such, and an impossible time in it to be none.
-- Random text can have the shape of a KSUID or a cuid, and then lies mostly in the future; so one
-- such value more than a day ahead means that none of them holds a time. A ULID's shape is no accident.
CREATE FUNCTION _snowflake.own_time_sql(k _snowflake.key, migration_time timestamptz) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    key text := format('k.%I', k.col);
    id text := _snowflake.cast_sql(key, _snowflake.base_type(k.tbl, k.col), 'uuid', or_null => true);
    from_uuid text := format(
        'CASE WHEN %1$s BETWEEN %3$s AND %2$s THEN %1$s WHEN %1$s IS NOT NULL AND NOT EXISTS '
        '(SELECT FROM %4$s k WHERE get_byte(uuid_send(%5$s), 8) >> 6 <> 2 AND %5$s NOT IN (%6$L, %7$L)) THEN %1$s END',
        format('_snowflake.uuid_time(%s)', id), _snowflake.time_literal(migration_time),
        _snowflake.time_literal((_snowflake.layout_info(k.layout)).epoch), k.tbl, id, repeat('0', 32), repeat('f', 32));
BEGIN
    RETURN CASE k.kind WHEN 'uuid' THEN from_uuid WHEN 'text' THEN format(
        'coalesce(CASE WHEN length(%1$s) = 26 OR NOT EXISTS (SELECT FROM %2$s k WHERE length(%1$s) <> 26 '
        'AND _snowflake.text_time(%1$s) > %3$s) THEN _snowflake.text_time(%1$s) END, %4$s)',
        key || '::text', k.tbl, _snowflake.time_literal(migration_time + interval '24 hours'), from_uuid) END;
END
$$;

-- The time of the row aliased k, before any clamping.
CREATE FUNCTION _snowflake.time_sql(k _snowflake.key, migration_time timestamptz) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF _snowflake.base_type(k.tbl, k.time_from) = 'timestamptz'::regtype THEN
        RETURN format('k.%I::timestamptz', k.time_from);
    ELSIF k.time_from IS NOT NULL THEN
        RETURN format('(k.%I::timestamp AT TIME ZONE %L)', k.time_from, k.time_zone);
    END IF;
    RETURN format('coalesce(%s)',
                  concat_ws(', ', _snowflake.own_time_sql(k, migration_time), _snowflake.time_literal(migration_time)));
END
$$;

-- From `since` to `instant`. Going through extract() and numeric costs more than the map's sort.
CREATE FUNCTION _snowflake.microseconds(instant timestamptz, since timestamptz) RETURNS bigint
    AS 'int8mi' LANGUAGE internal IMMUTABLE STRICT PARALLEL SAFE;

