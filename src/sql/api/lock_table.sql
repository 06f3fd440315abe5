-- The size of the server's table of locks, which neither a migration nor the making of partitions may fill.

-- It is sized for max_locks_per_transaction locks in each of this many processes.
CREATE FUNCTION _snowflake.lock_table_processes() RETURNS bigint
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT current_setting('max_connections')::bigint + current_setting('max_prepared_transactions')::int
           + current_setting('max_worker_processes')::int + current_setting('max_wal_senders')::int
$$;

CREATE FUNCTION _snowflake.lock_table_size() RETURNS bigint
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT current_setting('max_locks_per_transaction')::bigint * _snowflake.lock_table_processes()
$$;
