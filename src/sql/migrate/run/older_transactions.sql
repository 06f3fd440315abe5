-- Waits out the transactions that cannot see what this session has just committed. The caller commits between
-- calls, so that it holds no snapshot of its own for long:
--
--     awaited := older_transactions(rels);
--     WHILE awaited IS NOT NULL LOOP
--         awaited := await_transactions(awaited);
--         COMMIT;
--     END LOOP;

-- The virtual IDs of those that have a snapshot in this database, or have written to one of rels. NULL for none.
CREATE FUNCTION _snowflake.older_transactions(rels regclass[]) RETURNS text[]
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT pg_stat_clear_snapshot();
    SELECT array_agg(DISTINCT l.virtualtransaction)
    FROM pg_locks l LEFT JOIN pg_stat_activity a USING (pid)
    WHERE l.pid IS DISTINCT FROM pg_backend_pid()
      AND (a.datname = current_database() AND a.backend_xmin IS NOT NULL AND a.usesysid IS NOT NULL
           OR l.mode = 'RowExclusiveLock' AND l.relation = ANY (rels::oid[])
              AND l.database = (SELECT d.oid FROM pg_database d WHERE d.datname = current_database()))
$$;

-- Waits for up to five seconds, and returns those that are still open; NULL for none.
CREATE FUNCTION _snowflake.await_transactions(transactions text[]) RETURNS text[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    holders text;
BEGIN
    FOR poll IN 1..250 LOOP
        SELECT array_agg(DISTINCT l.virtualtransaction),
               string_agg(DISTINCT coalesce('process ' || l.pid, 'a prepared transaction'), ', ')
        INTO transactions, holders FROM pg_locks l
        WHERE l.virtualtransaction = ANY (transactions) AND l.mode <> 'SIReadLock';
        IF transactions IS NULL THEN
            RETURN NULL;
        END IF;
        PERFORM pg_sleep(0.02);
    END LOOP;
    RAISE NOTICE 'waiting for older transactions to end: %', holders;
    RETURN transactions;
END
$$;
