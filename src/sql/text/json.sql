CREATE FUNCTION snowflake_json(id bigint) RETURNS jsonb
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE
    SUPPORT _snowflake.decoder_support;
CREATE FUNCTION snowflake_json(id bigint, layout snowflake_layout) RETURNS jsonb
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE
    SUPPORT _snowflake.decoder_support;
COMMENT ON FUNCTION snowflake_json(bigint) IS 'An ID as a JSON string, with its fields';
COMMENT ON FUNCTION snowflake_json(bigint, snowflake_layout)
    IS 'An ID as a JSON string, with its fields';
