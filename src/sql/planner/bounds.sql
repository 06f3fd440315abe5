-- What the planner puts in place of a time filter: the lowest or highest valid ID that passes it.
-- A timestamp or a date is read in the session's time zone, so those forms are only STABLE.

CREATE FUNCTION _snowflake.lower_bound(
    ts timestamptz, inclusive boolean, layout @extschema@.snowflake_layout) RETURNS bigint
AS 'MODULE_PATHNAME', 'snowflake_lower_bound_timestamptz' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;

CREATE FUNCTION _snowflake.lower_bound(
    ts timestamp, inclusive boolean, layout @extschema@.snowflake_layout) RETURNS bigint
AS 'MODULE_PATHNAME', 'snowflake_lower_bound_timestamp' LANGUAGE c STABLE STRICT PARALLEL SAFE;

CREATE FUNCTION _snowflake.lower_bound(
    ts date, inclusive boolean, layout @extschema@.snowflake_layout) RETURNS bigint
AS 'MODULE_PATHNAME', 'snowflake_lower_bound_date' LANGUAGE c STABLE STRICT PARALLEL SAFE;

CREATE FUNCTION _snowflake.upper_bound(
    ts timestamptz, inclusive boolean, layout @extschema@.snowflake_layout) RETURNS bigint
AS 'MODULE_PATHNAME', 'snowflake_upper_bound_timestamptz' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;

CREATE FUNCTION _snowflake.upper_bound(
    ts timestamp, inclusive boolean, layout @extschema@.snowflake_layout) RETURNS bigint
AS 'MODULE_PATHNAME', 'snowflake_upper_bound_timestamp' LANGUAGE c STABLE STRICT PARALLEL SAFE;

CREATE FUNCTION _snowflake.upper_bound(
    ts date, inclusive boolean, layout @extschema@.snowflake_layout) RETURNS bigint
AS 'MODULE_PATHNAME', 'snowflake_upper_bound_date' LANGUAGE c STABLE STRICT PARALLEL SAFE;
