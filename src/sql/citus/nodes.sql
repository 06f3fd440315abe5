-- Reaches the other nodes of a Citus cluster. Only call these where Citus is installed: a body in SQL is not read
-- until it runs.

CREATE FUNCTION _snowflake.node_group() RETURNS int
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT groupid FROM pg_dist_local_group
$$;

CREATE FUNCTION _snowflake.other_nodes() RETURNS TABLE (node_group int, host text, port int)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT groupid, nodename, nodeport FROM pg_dist_node
    WHERE isactive AND noderole = 'primary' AND nodecluster = current_setting('citus.cluster_name')
      AND groupid <> _snowflake.node_group()
$$;

CREATE FUNCTION _snowflake.own_shards(rel regclass) RETURNS SETOF text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT shard_name(rel, s.shardid, false) FROM pg_dist_shard s JOIN pg_dist_placement p USING (shardid)
    WHERE s.logicalrelid = rel AND p.groupid = _snowflake.node_group()
$$;

-- Asks other nodes for one value each: all nodes, or those of some groups. It uses new connections, which are outside
-- this transaction. A node that fails has its error in place of the answer.
CREATE FUNCTION _snowflake.ask_nodes(question text, groups int[] DEFAULT NULL)
RETURNS TABLE (node_group int, node text, has_answered boolean, answer text)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT n.node_group, n.host || ':' || n.port, r.success, r.result
    FROM (SELECT array_agg(host), array_agg(port), array_agg(question) FROM _snowflake.other_nodes()
          WHERE coalesce(node_group = ANY (groups), true) HAVING count(*) > 0) asked(hosts, ports, questions),
         master_run_on_worker(hosts, ports, questions, true) r
    JOIN _snowflake.other_nodes() n ON (n.host, n.port) = (r.node_name, r.node_port)
$$;

-- For those that cannot go on without it.
CREATE FUNCTION _snowflake.required_answer(node text, has_answered boolean, answer text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF node IS NULL THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = 'snowflake cannot ask the coordinator',
            DETAIL = 'The coordinator is not in pg_dist_node.',
            HINT = 'On the coordinator, run SELECT citus_set_coordinator_host(''its host name'').';
    ELSIF NOT has_answered THEN
        RAISE connection_failure USING MESSAGE = format('snowflake got no answer from node %s', node),
            DETAIL = answer, HINT = 'Retry when that node can be reached from this one.';
    END IF;
    RETURN answer;
END
$$;
