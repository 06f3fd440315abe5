-- Releases 0.1.0 and 0.2.0 committed a swap with materialized views unpopulated, and recorded their names.

-- For when a recorded name is gone: the caller's unpopulated views that read the key's family, each after those that
-- it reads.
CREATE FUNCTION _snowflake.unfilled_views(key _snowflake.table_column) RETURNS regclass[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(
        SELECT c.oid::regclass
        FROM (SELECT x.oid FROM pg_class x WHERE x.relkind = 'm' AND NOT x.relispopulated AND _snowflake.owns(x.oid)
              OFFSET 0) c, _snowflake.relations_read_by(c.oid) read
        WHERE read && ARRAY(SELECT f.rel FROM _snowflake.family_columns((_snowflake.recorded_job(ARRAY[key])).keys) f)
        ORDER BY cardinality(read), c.oid)
$$;
