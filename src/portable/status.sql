-- The extension's columns. Plain SQL has nowhere to count, so the counts are NULL.
CREATE FUNCTION _snowflake.status(
    OUT ready boolean, OUT reason text,
    OUT worker_id int, OUT worker_source text, OUT datacenter_id int,
    OUT issued bigint, OUT tick_waits bigint, OUT clock_waits bigint,
    OUT clock_steps_back bigint, OUT clock_steps_forward bigint,
    OUT lead interval, OUT mark timestamptz)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    mark_us bigint := _snowflake.mark_us();
    reached_us bigint := mark_us - _snowflake.reserve_us();  -- a standby cannot read the counter
    now_us bigint := _snowflake.clock_us();
    detail text;
    hint text;
BEGIN
    worker_id := (_snowflake.read_state()).worker;
    worker_source := 'snowflake_set_worker';
    lead := greatest(reached_us - now_us, 0) / 1000 * interval '1 ms';
    mark := _snowflake.time_at(nullif(mark_us, 0) / 1000 + 1);
    BEGIN
        PERFORM _snowflake.prepare_node();
        PERFORM _snowflake.check_worker(_snowflake.parse('default'), worker_id);
        PERFORM _snowflake.check_clock(reached_us, now_us);
    EXCEPTION WHEN object_not_in_prerequisite_state OR numeric_value_out_of_range OR SQLSTATE '55S01' THEN
        GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL, hint = PG_EXCEPTION_HINT;
        reason := format('%s. %s %s', SQLERRM, detail, hint);
    END;
    IF pg_is_in_recovery() THEN
        reason := 'this server is a standby';
    END IF;
    ready := reason IS NULL;
END
$$;

-- Replacing the view would deadlock with a reader of it that waits for the sequences, which an update has locked.
DO $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_rewrite r JOIN pg_depend d ON (d.classid, d.objid) = (r.tableoid, r.oid)
                   WHERE r.ev_class = to_regclass('snowflake_status')
                       AND (d.refclassid, d.refobjid) = ('pg_proc'::regclass, '_snowflake.status'::regproc))
    THEN
        CREATE VIEW snowflake_status AS SELECT * FROM _snowflake.status();
    END IF;
END
$$;
