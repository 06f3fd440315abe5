-- What the planner puts into a query on a column with old keys; see src/pg/planner/old_keys/README.md.

-- snowflake_timestamp, but NULL below `floor`. A negative key that is not below it has the epoch's time.
CREATE FUNCTION _snowflake.key_time(id bigint, layout @extschema@.snowflake_layout, floor bigint) RETURNS timestamptz
AS 'MODULE_PATHNAME', 'snowflake_key_time' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE
SUPPORT _snowflake.decoder_support;

-- snowflake_json, but with no fields below `floor`.
CREATE FUNCTION _snowflake.key_json(id bigint, layout @extschema@.snowflake_layout, floor bigint) RETURNS jsonb
AS 'MODULE_PATHNAME', 'snowflake_key_json' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;

CREATE FUNCTION _snowflake.key_or_null(id bigint, floor bigint) RETURNS bigint
AS 'MODULE_PATHNAME', 'snowflake_key_or_null' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;

-- CASE WHEN test THEN value ELSE otherwise END. In a write, Citus refuses a CASE that reads the clock.
CREATE FUNCTION _snowflake.either(test boolean, value anyelement, otherwise anyelement) RETURNS anyelement
AS 'MODULE_PATHNAME', 'snowflake_either' LANGUAGE c IMMUTABLE PARALLEL SAFE;

-- A lower bound, which at the epoch lets negative keys through too.
CREATE FUNCTION _snowflake.key_bound(bound bigint) RETURNS bigint
AS 'MODULE_PATHNAME', 'snowflake_key_bound' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;

-- The time for which this connection has lately been given that bound; infinity for any other number.
CREATE FUNCTION _snowflake.bound_time(bound bigint) RETURNS timestamptz
AS 'MODULE_PATHNAME', 'snowflake_bound_time' LANGUAGE c STABLE STRICT PARALLEL SAFE;

-- Whether a comparison with `ts` has one outcome for all rows from before `older_than`.
CREATE FUNCTION _snowflake.is_settled(older_than timestamptz, ts timestamptz) RETURNS boolean
AS 'MODULE_PATHNAME', 'snowflake_is_settled' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;

-- The same for any filter, which is described as to first_id().
CREATE FUNCTION _snowflake.is_filter_settled(older_than timestamptz, comparison text, VARIADIC "any") RETURNS boolean
AS 'MODULE_PATHNAME', 'snowflake_is_filter_settled' LANGUAGE c STABLE STRICT PARALLEL SAFE;

ALTER FUNCTION @extschema@.snowflake_parts(bigint, @extschema@.snowflake_layout) SUPPORT _snowflake.decoder_support;
ALTER FUNCTION @extschema@.snowflake_json(bigint, @extschema@.snowflake_layout) SUPPORT _snowflake.decoder_support;
