-- A restore calls it, through _snowflake.restored_ids. Only a dump of 0.2.0 names a table and a key.
CREATE FUNCTION _snowflake.merge_ids(tbl regclass, key name, lane int, ids bigint[]) RETURNS boolean
    AS 'MODULE_PATHNAME', 'snowflake_merge_ids' LANGUAGE c VOLATILE PARALLEL UNSAFE;

CREATE FUNCTION snowflake_nextval_at(ts timestamptz, tbl regclass, key name DEFAULT NULL, worker int DEFAULT NULL)
    RETURNS bigint AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL UNSAFE;
COMMENT ON FUNCTION snowflake_nextval_at IS 'An ID dated at a past time, that is new to the database';

