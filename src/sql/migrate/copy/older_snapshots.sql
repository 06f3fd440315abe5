-- What the copy method does for snapshots that are older than its swap.

-- For a FROM clause: the row versions, aliased m, that a table's log names from the address $1 on.
CREATE FUNCTION _snowflake.logged_rows_sql(rel regclass) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('(SELECT m.* FROM %s l JOIN ONLY %s m ON m.ctid = l.new_row AND l.ctid >= $1 '
                  'UNION ALL SELECT * FROM _snowflake.logged_past_rows(NULL::%s, $1)) m',
                  _snowflake.work_table_name('log', rel), rel, c.reltype::regtype)
    FROM pg_class c WHERE c.oid = rel
$$;

CREATE FUNCTION _snowflake.has_waited(run _snowflake.copy_run) RETURNS boolean
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT run.awaited = '{}' AND NOT _snowflake.copy_has_omitted(forget => false)
$$;

-- Waits out the snapshots from before the copies had caught up. A round leaves out a past version that it cannot
-- convert, such as one that was deleted before the map was filled; the wait then begins again.
CREATE FUNCTION _snowflake.copy_wait(run _snowflake.copy_run) RETURNS _snowflake.copy_run
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF _snowflake.copy_has_omitted(forget => true) THEN
        run.awaited := NULL;
    END IF;
    run.awaited := ARRAY(SELECT t FROM unnest(_snowflake.older_transactions('{}')) t
                         WHERE run.awaited IS NULL OR t = ANY (run.awaited));
    run.noticed_at := coalesce(run.noticed_at, clock_timestamp());
    IF run.awaited <> '{}' AND clock_timestamp() > run.noticed_at + interval '5 s' THEN
        RAISE NOTICE 'waiting for older transactions to end: %', (
            SELECT string_agg(DISTINCT 'process ' || l.pid, ', ') FROM pg_locks l
            WHERE l.virtualtransaction = ANY (run.awaited));
        run.noticed_at := clock_timestamp();
    END IF;
    IF run.awaited <> '{}' THEN
        PERFORM pg_sleep(0.02);
    END IF;
    RETURN _snowflake.copy_enter(run, 'catch up');
END
$$;
