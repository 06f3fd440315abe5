CREATE FUNCTION _snowflake.layout_in(cstring) RETURNS snowflake_layout
    AS 'MODULE_PATHNAME', 'snowflake_layout_in' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION _snowflake.layout_out(snowflake_layout) RETURNS cstring
    AS 'MODULE_PATHNAME', 'snowflake_layout_out' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION _snowflake.layout_recv(internal) RETURNS snowflake_layout
    AS 'MODULE_PATHNAME', 'snowflake_layout_recv' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION _snowflake.layout_send(snowflake_layout) RETURNS bytea
    AS 'MODULE_PATHNAME', 'snowflake_layout_to_text' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;

CREATE FUNCTION _snowflake.layout_from_text(text) RETURNS snowflake_layout
    AS 'MODULE_PATHNAME', 'snowflake_layout_from_text' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION _snowflake.layout_to_text(snowflake_layout) RETURNS text
    AS 'MODULE_PATHNAME', 'snowflake_layout_to_text' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;

CREATE FUNCTION _snowflake.layout_eq(snowflake_layout, snowflake_layout) RETURNS boolean
    AS 'MODULE_PATHNAME', 'snowflake_layout_eq' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION _snowflake.layout_ne(snowflake_layout, snowflake_layout) RETURNS boolean
    AS 'MODULE_PATHNAME', 'snowflake_layout_ne' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
