CREATE FUNCTION snowflake_nextval() RETURNS bigint
    AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE STRICT PARALLEL UNSAFE;
COMMENT ON FUNCTION snowflake_nextval() IS 'The next ID';

CREATE FUNCTION snowflake_nextval(layout snowflake_layout) RETURNS bigint
    AS 'MODULE_PATHNAME', 'snowflake_nextval_in_layout' LANGUAGE c VOLATILE STRICT PARALLEL UNSAFE;
COMMENT ON FUNCTION snowflake_nextval(snowflake_layout) IS 'The next ID in a layout';

CREATE FUNCTION snowflake_nextval(layout snowflake_layout, worker int) RETURNS bigint
    AS 'MODULE_PATHNAME', 'snowflake_nextval_for_worker' LANGUAGE c VOLATILE STRICT PARALLEL UNSAFE;
COMMENT ON FUNCTION snowflake_nextval(snowflake_layout, int)
    IS 'The next ID for a logical shard, whose number the caller assigns';

CREATE FUNCTION _snowflake.nextvals_support(internal) RETURNS internal
    AS 'MODULE_PATHNAME', 'snowflake_nextvals_support' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION snowflake_nextvals(count bigint, layout snowflake_layout DEFAULT 'default')
    RETURNS SETOF bigint
    AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE STRICT PARALLEL UNSAFE
    SUPPORT _snowflake.nextvals_support;
COMMENT ON FUNCTION snowflake_nextvals IS 'That many rising IDs';

CREATE FUNCTION snowflake_lastval() RETURNS bigint
    AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE STRICT PARALLEL UNSAFE;
COMMENT ON FUNCTION snowflake_lastval IS 'The last ID that this connection received';

