-- A support function is called while a query is being planned. That loads the library, with its
-- planner hooks, in time for a connection's first query.
CREATE FUNCTION _snowflake.decoder_support(internal) RETURNS internal
AS 'MODULE_PATHNAME', 'snowflake_decoder_support' LANGUAGE c STRICT;

ALTER FUNCTION @extschema@.snowflake_timestamp(bigint, @extschema@.snowflake_layout)
    SUPPORT _snowflake.decoder_support;
ALTER FUNCTION @extschema@.snowflake_timestamp(bigint) SUPPORT _snowflake.decoder_support;
ALTER FUNCTION @extschema@.snowflake_worker(bigint) SUPPORT _snowflake.decoder_support;
ALTER FUNCTION @extschema@.snowflake_sequence(bigint) SUPPORT _snowflake.decoder_support;
ALTER FUNCTION @extschema@.snowflake_parts(bigint) SUPPORT _snowflake.decoder_support;
ALTER FUNCTION @extschema@.snowflake_nextval() SUPPORT _snowflake.decoder_support;
ALTER FUNCTION @extschema@.snowflake_compose(timestamptz, int, int, @extschema@.snowflake_layout, int)
    SUPPORT _snowflake.decoder_support;
ALTER FUNCTION @extschema@.snowflake_min_id(timestamptz) SUPPORT _snowflake.decoder_support;
ALTER FUNCTION @extschema@.snowflake_max_id(timestamptz) SUPPORT _snowflake.decoder_support;
ALTER FUNCTION @extschema@.snowflake_min_id(timestamptz, @extschema@.snowflake_layout)
    SUPPORT _snowflake.decoder_support;
ALTER FUNCTION @extschema@.snowflake_max_id(timestamptz, @extschema@.snowflake_layout)
    SUPPORT _snowflake.decoder_support;

-- Carries a filter from a UNION ALL to each of its members; see src/pg/planner/members.cpp.
-- The argument of type internal keeps SQL from calling it.
CREATE FUNCTION _snowflake.member_support(internal) RETURNS internal
AS 'MODULE_PATHNAME', 'snowflake_member_support' LANGUAGE c STRICT;

CREATE FUNCTION _snowflake.member_filter(filter boolean, member internal) RETURNS boolean
AS 'MODULE_PATHNAME', 'snowflake_member_filter' LANGUAGE c STABLE STRICT PARALLEL SAFE
SUPPORT _snowflake.member_support;
