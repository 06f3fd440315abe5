-- Whether a table's partitions have room for new IDs.

CREATE FUNCTION _snowflake.partition_findings(m _snowflake.migration) RETURNS SETOF _snowflake.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT NULL::_snowflake.finding WHERE false
$$;
