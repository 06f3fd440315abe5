-- Takes a set of locks on every node of a Citus cluster.

-- Sets lock_timeout on the workers, for the rest of the transaction. This node's is put back on return.
CREATE FUNCTION _snowflake.set_workers_lock_timeout(timeout text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = 0 AS $$
DECLARE
    propagation text := current_setting('citus.propagate_set_commands');
BEGIN
    PERFORM set_config('citus.propagate_set_commands', 'local', true);
    EXECUTE format('SET LOCAL lock_timeout = %L', timeout);
    PERFORM set_config('citus.propagate_set_commands', propagation, true);
END
$$;

-- As lock_relations(), on every node. Citus sends LOCK TABLE to the workers, where a wait comes with this node's locks
-- held, and so must be short. The last statement is for a staged round, which may have raised only this node's locks.
CREATE FUNCTION _snowflake.lock_on_all_nodes(rels regclass[], timeout text, retries int, readable regclass[])
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    patience interval := least(current_setting('deadlock_timeout')::interval / 4, nullif(timeout::interval, '0'));
    wholly text := (SELECT string_agg(format('ONLY %s', r), ', ') FROM unnest(rels) r
                    WHERE r <> ALL (readable) AND _snowflake.is_on_citus(r));
    deadline timestamptz := clock_timestamp() + (retries + 1) * nullif(timeout::interval, '0');
    began_at timestamptz;
BEGIN
    PERFORM _snowflake.set_workers_lock_timeout(ceil(1000 * extract(epoch FROM patience))::text);
    LOOP
        began_at := clock_timestamp();
        BEGIN
            PERFORM _snowflake.lock_relations(rels, 'ACCESS EXCLUSIVE', timeout, 0, readable);
            IF wholly IS NOT NULL THEN
                EXECUTE format('LOCK TABLE %s IN ACCESS EXCLUSIVE MODE', wholly);
            END IF;
            EXIT;
        EXCEPTION WHEN lock_not_available OR internal_error THEN
            -- Citus passes a worker's timeout on as a warning, and then raises this error without a SQLSTATE.
            IF SQLSTATE <> '55P03' AND SQLERRM NOT LIKE 'failure on connection marked as essential%' THEN
                RAISE;
            ELSIF clock_timestamp() + interval '1 ms' >= deadline THEN
                RAISE lock_not_available USING
                    MESSAGE = format('could not lock %s on every node', array_to_string(rels, ', ')),
                    DETAIL = format('The last attempt ended with: %s.', SQLERRM),
                    HINT = 'Find the other transaction in citus_stat_activity, let it end, and call this again.';
            END IF;
        END;
        PERFORM pg_sleep(least(2 * extract(epoch FROM clock_timestamp() - began_at), 1));
    END LOOP;
    PERFORM _snowflake.set_workers_lock_timeout(current_setting('lock_timeout'));
END
$$;
