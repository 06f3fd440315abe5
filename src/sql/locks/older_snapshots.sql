-- Waits for older snapshots, where plain SQL rewrites rows that they would then miss. A migration's script carries
-- copies of these functions, so they must use nothing else of ours.
--
-- Every role sees pg_locks, and another role's backend_xmin and application_name. Its query is usually hidden.

-- The other transactions that have a snapshot in this database. Maintenance reads no table through its snapshot.
CREATE FUNCTION _snowflake.snapshots_held()
RETURNS TABLE (process int, snapshot text, holder text, is_queued boolean)
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT pg_stat_clear_snapshot();
    WITH RECURSIVE locks AS (SELECT * FROM pg_locks),
    waiting AS MATERIALIZED (SELECT l.pid, pg_blocking_pids(l.pid) AS blockers FROM locks l WHERE NOT l.granted),
    queued (pid) AS (SELECT pg_backend_pid() UNION SELECT w.pid FROM queued q, waiting w WHERE q.pid = ANY (w.blockers))
    SELECT a.pid, l.virtualxid || ' ' || a.backend_xmin,
           format('Process %s (role %s%s)', a.pid, a.usename, ', application ' || nullif(a.application_name, '')),
           a.pid IN (SELECT q.pid FROM queued q)
    FROM pg_stat_activity a JOIN locks l ON l.pid = a.pid AND l.virtualxid = l.virtualtransaction
    WHERE a.datname = current_database() AND a.pid <> pg_backend_pid() AND a.backend_xmin IS NOT NULL
      AND a.usesysid IS NOT NULL
      AND a.pid NOT IN (SELECT pid FROM pg_stat_progress_vacuum UNION ALL SELECT pid FROM pg_stat_progress_analyze
                        UNION ALL SELECT pid FROM pg_stat_progress_create_index)
$$;

-- Waits until the snapshots that exist now are gone, or are queued behind us. A NULL patience has no end.
CREATE FUNCTION _snowflake.snapshots_await(patience interval) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    deadline timestamptz := clock_timestamp() + patience;
    notice_at timestamptz := clock_timestamp() + interval '1 s';
    awaited text[];
    holders text;
BEGIN
    LOOP
        SELECT array_agg(h.snapshot), string_agg(h.holder || ' has a snapshot.', E'\n' ORDER BY h.process)
        INTO awaited, holders FROM _snowflake.snapshots_held() h
        WHERE NOT h.is_queued AND (awaited IS NULL OR h.snapshot = ANY (awaited));
        EXIT WHEN awaited IS NULL;
        IF clock_timestamp() > deadline THEN
            RAISE object_in_use USING
                MESSAGE = 'older transactions have not ended, and would miss rows afterwards',
                DETAIL = holders,
                HINT = 'Nothing has changed. Let them end, and run this again.';
        ELSIF clock_timestamp() > notice_at THEN
            RAISE NOTICE 'waiting for older transactions to end' USING DETAIL = holders;
            notice_at := clock_timestamp() + interval '10 s';
        END IF;
        PERFORM pg_sleep(0.02);
    END LOOP;
END
$$;
