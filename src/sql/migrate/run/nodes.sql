-- Runs statements on each node of a Citus cluster: see "Citus" in ../README.md.

CREATE FUNCTION _snowflake.run_on_other_nodes(statements text) RETURNS void
    AS 'MODULE_PATHNAME_migrate', 'snowflake_run_on_other_nodes' LANGUAGE c STRICT;

-- The stage of a step that changes a column's default, identity or sequence.
CREATE FUNCTION _snowflake.source_stage(rel regclass) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN _snowflake.is_on_citus(rel) THEN 'nodes' ELSE 'define' END
$$;

-- Like execute(), on this node and then on the others, each for itself.
CREATE FUNCTION _snowflake.execute_on_each_node(statement text, owner oid, as_owner boolean, path text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    statement := format('SET LOCAL citus.enable_ddl_propagation = off; SET LOCAL check_function_bodies = off; '
                        'SET LOCAL lock_timeout = %L; %s', current_setting('lock_timeout'), statement);
    PERFORM _snowflake.execute(statement, owner, as_owner, path);
    PERFORM _snowflake.run_on_other_nodes(format(
        'SELECT _snowflake.execute(%L, %L::pg_catalog.regrole, %L, %L)', statement, owner::regrole, as_owner, path));
EXCEPTION WHEN in_failed_sql_transaction THEN
    RAISE object_not_in_prerequisite_state USING
        MESSAGE = 'another node refused it, for the reason in the warning above';
END
$$;

-- For the rest of the transaction. With one connection to each node, no statement waits for an earlier one's locks.
CREATE FUNCTION _snowflake.use_one_connection_a_node() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF _snowflake.has_citus() THEN
        PERFORM set_config('citus.multi_shard_modify_mode', 'sequential', true);
        PERFORM set_config('citus.enable_unsafe_triggers', 'on', true);  -- to make those again that a table has
    END IF;
END
$$;

-- Citus refuses ANALYZE once a transaction has used a shard on this node.
CREATE FUNCTION _snowflake.analyze_own_shards(rel regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    shard text;
BEGIN
    FOR shard IN SELECT _snowflake.own_shards(rel) LOOP
        EXECUTE 'ANALYZE ' || shard;
    END LOOP;
END
$$;
