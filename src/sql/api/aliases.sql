-- The extension's schema can be renamed, and the text of a routine's body would not follow. So no
-- body names that schema: it uses these aliases, or public_name() in the statements that it writes.

CREATE FUNCTION _snowflake.extension_schema() RETURNS regnamespace
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT e.extnamespace::regnamespace FROM pg_extension e WHERE e.extname = 'snowflake'
$$;

CREATE FUNCTION _snowflake.public_name(object name) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('%s.%I', _snowflake.extension_schema(), object)
$$;

CREATE FUNCTION _snowflake.layout_info(
    layout snowflake_layout,
    OUT epoch timestamptz, OUT tick interval,
    OUT time_bits int, OUT datacenter_bits int, OUT worker_bits int, OUT process_bits int,
    OUT sequence_bits int, OUT ids_per_second bigint, OUT last_instant timestamptz
) AS 'MODULE_PATHNAME', 'snowflake_layout_info' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;

CREATE FUNCTION _snowflake.layout_of(tbl regclass, key name) RETURNS snowflake_layout
    AS 'MODULE_PATHNAME', 'snowflake_layout_of' LANGUAGE c STABLE PARALLEL SAFE;

CREATE FUNCTION _snowflake.timestamp_of(id bigint, layout snowflake_layout) RETURNS timestamptz
    AS 'MODULE_PATHNAME', 'snowflake_timestamp' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;

CREATE FUNCTION _snowflake.min_id(ts timestamptz, layout snowflake_layout) RETURNS bigint
    AS 'MODULE_PATHNAME', 'snowflake_min_id' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;

CREATE FUNCTION _snowflake.compose(
    ts timestamptz, worker int, sequence int, layout snowflake_layout, datacenter int DEFAULT 0
) RETURNS bigint
    AS 'MODULE_PATHNAME', 'snowflake_compose' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;

-- A call of the public function, so that revoking that one stops this one too.
CREATE FUNCTION _snowflake.nextval(layout snowflake_layout) RETURNS bigint
    LANGUAGE sql RETURN snowflake_nextval(layout);

