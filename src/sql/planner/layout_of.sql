CREATE FUNCTION @extschema@.snowflake_layout_of(tbl regclass, key name DEFAULT NULL)
RETURNS @extschema@.snowflake_layout
AS 'MODULE_PATHNAME' LANGUAGE c STABLE PARALLEL SAFE;

COMMENT ON FUNCTION @extschema@.snowflake_layout_of(regclass, name) IS
    'the layout in which a column''s default generates IDs, or NULL if it generates none';

-- Every value up to last_key, in a widened key or a column of its family, is a key from before older_than and holds no
-- time. Both are NULL for any other column.
CREATE FUNCTION _snowflake.old_keys(
    tbl regclass, col name, OUT last_key bigint, OUT older_than timestamptz, OUT settling_bound bigint)
AS 'MODULE_PATHNAME', 'snowflake_old_keys' LANGUAGE c STABLE STRICT PARALLEL SAFE;
