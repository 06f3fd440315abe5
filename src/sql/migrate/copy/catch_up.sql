-- The stage that keeps the copies in step until the swap.

-- A copy that must be made again goes back to the fill stage, and so is not made under the swap's locks.
-- After three such returns a small one is let pass, or frequent TRUNCATEs would never let it end.
CREATE FUNCTION _snowflake.may_refill(run _snowflake.copy_run) RETURNS boolean
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce(run.refills, 0) < 3
$$;

CREATE FUNCTION _snowflake.must_refill(plan _snowflake.copy_plan, run _snowflake.copy_run) RETURNS boolean
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake.may_refill(run)
       AND EXISTS (SELECT FROM unnest(plan.sources) s WHERE (_snowflake.copy_status(s.rel)).is_stale)
$$;

-- Applies the logs, until a round is short enough to run under the swap's locks. Where writes are spread over many
-- tables no round is short, but a hundred changes take less time than the swap spends on each table anyway.
CREATE FUNCTION _snowflake.copy_catch_up(plan _snowflake.copy_plan, run _snowflake.copy_run)
RETURNS _snowflake.copy_run LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    began_at timestamptz := clock_timestamp();
    short interval := coalesce(nullif(current_setting('lock_timeout')::interval, '0'), '100 ms') / 2;
    tables _snowflake.copy_source[] := _snowflake.copied_tables(plan);
    views regclass[] := ARRAY(SELECT s.rel FROM unnest(plan.sources) s WHERE s.is_view);
    busy _snowflake.busy_table[];
BEGIN
    run := _snowflake.copy_read(plan, run, tables, 16);
    busy := run.last_tables || _snowflake.busy_tables(views);
    IF _snowflake.may_refill(run) AND EXISTS (SELECT FROM unnest(busy) b WHERE b.is_stale) THEN
        run.refills := coalesce(run.refills, 0) + 1;
        RETURN _snowflake.copy_enter(run, 'fill');
    ELSIF EXISTS (SELECT FROM unnest(busy) b WHERE (_snowflake.copy_status(b.rel)).pages_left > 0) THEN
        RETURN _snowflake.copy_enter(run, 'fill');  -- a table was truncated or rewritten
    ELSIF run.stage = 'recount' THEN
        RETURN _snowflake.copy_enter(run, 'catch up');
    ELSIF run.last_changes <= 100
          OR run.last_changes >= run.least_changes
             AND (clock_timestamp() - began_at < short OR run.last_changes <= 100 * cardinality(tables))
    THEN
        RETURN _snowflake.copy_enter(run, CASE WHEN _snowflake.has_waited(run) THEN 'swap' ELSE 'wait' END);
    END IF;
    run.slow_rounds := CASE WHEN run.last_changes >= run.least_changes THEN run.slow_rounds + 1 ELSE 0 END;
    run.least_changes := least(run.least_changes, run.last_changes);
    IF run.slow_rounds >= 10 THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('writes to the tables of %s outrun the migration', _snowflake.job_name((plan.m).job)),
            DETAIL = format('The last round applied %s changes in %s, and the swap must take less than %s.',
                            run.last_changes, date_trunc('milliseconds', clock_timestamp() - began_at), short),
            HINT = 'Run it again when there are fewer writes, or with a higher lock_timeout; the copies are kept.';
    END IF;
    RETURN run;
END
$$;
