-- A table's IDs of one worker in a span, where another extension stores its rows: see src/pg/import/stored_elsewhere.h.

-- A query for them, in arrays of no great size.
CREATE FUNCTION _snowflake.stored_ids_sql(rel text, col text, lowest bigint, highest bigint, mask bigint, bits bigint)
RETURNS text LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('SELECT array_agg(%2$I::bigint) FROM %1$s WHERE %2$I BETWEEN %3$s AND %4$s AND %2$I & %5$s = %6$s '
                  'GROUP BY %2$I >> 50', rel, col, lowest, highest, mask, bits)
$$;

CREATE FUNCTION _snowflake.stored_ids(tbl regclass, col text, lowest bigint, highest bigint, mask bigint, bits bigint)
RETURNS SETOF bigint[] LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY EXECUTE _snowflake.stored_ids_sql(tbl::text, col, lowest, highest, mask, bits);
END
$$;

-- The asker's own transaction may have locked a shard, through another connection.
CREATE FUNCTION _snowflake.ids_in_own_shards(queries text[]) RETURNS bigint[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '10s' AS $$
DECLARE
    ids bigint[];
BEGIN
    EXECUTE format('SELECT ARRAY(SELECT unnest(ids) FROM (%s) found(ids))', array_to_string(queries, ' UNION ALL '))
    INTO ids;
    RETURN ids;
EXCEPTION WHEN lock_not_available OR undefined_table THEN
    RAISE USING ERRCODE = SQLSTATE,
        MESSAGE = 'a shard is locked or new; commit any CREATE, ALTER or TRUNCATE of its table before the import';
END
$$;

-- Uses connections of its own, since Citus's may be busy with the import.
CREATE FUNCTION _snowflake.ids_in_shards(
    tbl regclass, col text, lowest bigint, highest bigint, mask bigint, bits bigint)
RETURNS SETOF bigint[] LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH places AS (
        SELECT DISTINCT ON (s.shardid) shard_name(tbl, s.shardid, false) AS shard, n.nodename, n.nodeport
        FROM pg_dist_shard s JOIN pg_dist_placement p USING (shardid) JOIN pg_dist_node n USING (groupid)
        WHERE s.logicalrelid = tbl AND n.isactive AND n.noderole = 'primary'
          AND n.nodecluster = current_setting('citus.cluster_name')
        ORDER BY s.shardid, n.groupid
    ), questions AS (
        SELECT nodename, nodeport,
               format('SELECT _snowflake.ids_in_own_shards(%L)',
                      array_agg(_snowflake.stored_ids_sql(shard, col, lowest, highest, mask, bits))) AS question
        FROM places GROUP BY nodename, nodeport
    )
    SELECT _snowflake.required_answer(r.node_name || ':' || r.node_port, r.success, r.result)::bigint[]
    FROM (SELECT array_agg(nodename), array_agg(nodeport), array_agg(question) FROM questions HAVING count(*) > 0)
             asked(hosts, ports, questions),
         master_run_on_worker(hosts, ports, questions, true) r
$$;
