CREATE FUNCTION _snowflake.partitions(parent regclass, layout @extschema@.snowflake_layout)
RETURNS TABLE (partition regclass, from_time timestamptz, to_time timestamptz,
               from_id bigint, to_id bigint, is_default boolean)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    last_id bigint;
    tick interval;
    old record;
BEGIN
    layout := _snowflake.partition_layout(parent, layout);
    last_id := _snowflake.upper_bound('infinity'::timestamptz, true, layout);
    tick := (_snowflake.layout_info(layout)).tick;
    SELECT * INTO old FROM _snowflake.old_keys(parent, _snowflake.partition_key(parent));

    -- A row with an old key was made at any time before the activation.
    RETURN QUERY
    SELECT b.partition,
        CASE WHEN b.is_default THEN NULL
             WHEN b.from_id IS NULL OR b.from_id < 0 OR b.from_id <= old.last_key THEN '-infinity'
             WHEN b.from_id > last_id THEN 'infinity'
             ELSE _snowflake.timestamp_of(b.from_id, layout) END,
        -- A bound inside a tick leaves some of that tick's IDs in the partition.
        CASE WHEN NOT b.is_default THEN greatest(
            CASE WHEN b.to_id IS NULL OR b.to_id > last_id THEN 'infinity'
                 WHEN b.to_id <= 0 THEN '-infinity'
                 ELSE _snowflake.timestamp_of(b.to_id - 1, layout) + tick END,
            CASE WHEN b.from_id IS NULL OR b.from_id <= old.last_key THEN old.older_than END) END,
        b.from_id, b.to_id, b.is_default
    FROM _snowflake.partition_bounds(parent) b
    ORDER BY b.is_default, b.from_id NULLS FIRST;
END
$$;

CREATE FUNCTION @extschema@.snowflake_partitions(
    parent regclass, layout @extschema@.snowflake_layout DEFAULT NULL)
RETURNS TABLE (partition regclass, from_time timestamptz, to_time timestamptz,
               from_id bigint, to_id bigint, is_default boolean)
LANGUAGE sql AS $$
    SELECT * FROM _snowflake.partitions(parent, layout)
$$;

COMMENT ON FUNCTION @extschema@.snowflake_partitions(regclass, @extschema@.snowflake_layout) IS
    'each partition of a table, with its bounds as times';
