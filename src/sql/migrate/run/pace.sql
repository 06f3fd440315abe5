-- How fast an online migration works through rows, and what it says meanwhile. A method's loop is:
--
--     COMMIT;
--     pace := pause_between_batches(pace);
--     CONTINUE WHEN pace.is_paused;
--     ... one batch ...
--     pace.work_done := pace.work_done + its work;
--     ... if is_report_due(pace): pace := announce_progress(pace, rows_done, rows_total, forecast_of(...)) ...

CREATE TYPE _snowflake.pace AS (
    activity    text,         -- 'copy' or 'backfill', as the notices call the work
    batch_rows  int,
    pause       interval,
    max_lag     interval,
    is_paused   boolean,      -- for a replica
    mark_lsn    pg_lsn,       -- replicas short of this have been behind since marked_at
    marked_at   timestamptz,
    began_at    timestamptz,  -- of the first batch
    work_done   float8,       -- since then: see ../model/forecast.sql
    first_rows  bigint,       -- the rows that were done when this call began on rows
    first_at    timestamptz,  -- which was then
    reported_at timestamptz
);

CREATE FUNCTION _snowflake.pace_of(activity text, batch_size int, pause interval, max_lag interval)
RETURNS _snowflake.pace LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    pace _snowflake.pace;
BEGIN
    IF batch_size < 1 OR pause < interval '0' OR max_lag < interval '0' THEN
        PERFORM _snowflake.bad_option(
            '"batch_size" must be positive, and "pause" and "max_lag" must not be negative',
            'Leave them out for the defaults.');
    END IF;
    pace.activity := activity;
    pace.batch_rows := coalesce(batch_size, CASE activity WHEN 'backfill' THEN 10000 ELSE 100000 END);
    pace.pause := coalesce(pause, '0');
    pace.max_lag := coalesce(max_lag, '10s');
    pace.is_paused := false;
    pace.work_done := 0;
    pace.reported_at := '-infinity';
    RETURN pace;
END
$$;

-- Has the call's files sent to the disk as they grow, until it ends. It takes a process, so small tables go without.
CREATE FUNCTION _snowflake.start_write_back(rel regclass) RETURNS void
    AS 'MODULE_PATHNAME_migrate', 'snowflake_start_write_back' LANGUAGE c STRICT;

-- From a sample of about a thousand pages, and so exact for a small table. Children are not counted.
CREATE FUNCTION _snowflake.estimate_rows(rel regclass) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    percent numeric := least(
        100, 100.0 * 1000 * current_setting('block_size')::int / greatest(pg_relation_size(rel), 1));
BEGIN
    RETURN (SELECT (sampled * 100 / percent)::bigint
            FROM _snowflake.run_on_all_rows(
                     format('SELECT count(*) FROM ONLY %s TABLESAMPLE SYSTEM (%s)', rel, percent))
                AS sample(sampled bigint));
END
$$;

-- The slowest connected replica. Slots are for roles that may not read pg_stat_replication.
CREATE FUNCTION _snowflake.slowest_replica(OUT lsn pg_lsn, OUT lag interval)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    SELECT coalesce(r.replay_lsn, s.confirmed_flush_lsn, s.restart_lsn), r.replay_lag INTO lsn, lag
    FROM pg_stat_replication r LEFT JOIN pg_replication_slots s ON s.active_pid = r.pid
    WHERE r.state IS DISTINCT FROM 'backup' AND s.temporary IS NOT TRUE
      AND coalesce(s.database, current_database()) = current_database()
    ORDER BY 1 LIMIT 1;
END
$$;

-- Runs before each batch, in a transaction that has locked no row. replay_lag stands still while a replica does, so
-- its position is timed here as well.
CREATE FUNCTION _snowflake.pause_between_batches(pace _snowflake.pace) RETURNS _snowflake.pace
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    was_paused boolean := pace.is_paused;
    slowest record;
    lag interval := interval '0';
BEGIN
    PERFORM pg_sleep_for(CASE WHEN was_paused THEN interval '100 ms'
                              WHEN pace.began_at IS NOT NULL THEN pace.pause END);
    SELECT * INTO slowest FROM _snowflake.slowest_replica();
    IF slowest.lsn < pace.mark_lsn THEN
        lag := greatest(clock_timestamp() - pace.marked_at, slowest.lag);
    ELSE
        pace.mark_lsn := pg_current_wal_flush_lsn();
        pace.marked_at := clock_timestamp();
    END IF;
    pace.is_paused := pace.max_lag > interval '0' AND lag > pace.max_lag;
    IF NOT pace.is_paused THEN
        pace.began_at := coalesce(pace.began_at, clock_timestamp());
    ELSIF NOT was_paused OR clock_timestamp() > pace.reported_at + interval '10 s' THEN
        RAISE NOTICE '% is paused: a replica is % s behind', pace.activity, round(extract(epoch FROM lag), 1);
        pace.reported_at := clock_timestamp();
    END IF;
    RETURN pace;
END
$$;

-- Until something has been measured, the machine counts as a usual one.
CREATE FUNCTION _snowflake.forecast_of(pace _snowflake.pace, total float8, rest float8, step float8 DEFAULT 0)
RETURNS jsonb LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT jsonb_build_object(
        'total', total, 'rest', rest, 'step', step, 'done', pace.work_done + least(0.5, total / 20),
        'spent', greatest(extract(epoch FROM clock_timestamp() - pace.began_at), 0) + least(0.5, total / 20),
        'at', extract(epoch FROM clock_timestamp()))
$$;

CREATE FUNCTION _snowflake.is_report_due(pace _snowflake.pace) RETURNS boolean
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT clock_timestamp() > pace.reported_at + interval '500 ms'
$$;

-- snowflake-migrate draws its progress bar from this line.
CREATE FUNCTION _snowflake.announce_progress(pace _snowflake.pace, done bigint, total bigint, forecast jsonb)
RETURNS _snowflake.pace LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    present record := _snowflake.read_forecast(forecast, is_running => true);
    seconds numeric := greatest(extract(epoch FROM clock_timestamp() - pace.first_at), 0.001);
BEGIN
    RAISE NOTICE '%: % (% of % rows), % rows/s, % left', pace.activity, concat(trunc(present.progress), '%'), done,
        total, round(greatest((done - pace.first_rows) / seconds, 0)),
        coalesce(to_char(present.time_left, 'HH24:MI:SS'), '--:--:--');
    pace.reported_at := clock_timestamp();
    RETURN pace;
END
$$;

CREATE FUNCTION _snowflake.announce_end(pace _snowflake.pace, rows bigint) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake.announce_progress(pace, rows, rows, _snowflake.forecast_of(pace, total => 1, rest => 0))
$$;
