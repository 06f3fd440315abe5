-- How far an online migration has come, and how long it will yet take.
--
-- Work is counted in the seconds that it takes on a usual machine, and what has been done so far tells how much slower
-- this one is. A long step, such as an index build, can report nothing until it commits. So the record has a forecast
-- from before it, in details.forecast, which a reader brings up to the present:
--
--   total, rest  all the work, and what was left
--   step         the part of that which was next
--   done, spent  the work of this call so far, and the seconds that it took
--   at           when, in Unix time; absent while the end depends on others

-- 21326 is kClaimSubId in src/pg/migrate/locks.cpp.
CREATE FUNCTION _snowflake.claimant(tbl regclass) RETURNS int
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT min(l.pid) FROM pg_locks l JOIN pg_database d ON d.oid = l.database
    WHERE (l.locktype, l.objid, l.objsubid, d.datname) = ('object', tbl::oid, 21326, current_database())
$$;

-- A step that is overdue stays at nine tenths, and makes the rest seem slower.
CREATE FUNCTION _snowflake.read_forecast(
    forecast jsonb, is_running boolean, OUT progress numeric, OUT time_left interval)
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    f record;
    elapsed numeric;
    passed numeric;
BEGIN
    SELECT * INTO f FROM jsonb_to_record(forecast)
        AS x(total numeric, rest numeric, step numeric, done numeric, spent numeric, at numeric);
    elapsed := CASE WHEN is_running AND f.at IS NOT NULL
                    THEN greatest(extract(epoch FROM clock_timestamp()) - f.at, 0) END;
    passed := least(0.9 * f.step, coalesce(elapsed * f.done / nullif(f.spent, 0), 0));
    progress := CASE WHEN f.rest = 0 THEN 100.0
                     ELSE greatest(0.0, trunc(100 * (1 - (f.rest - passed) / nullif(f.total, 0)), 1)) END;
    time_left := make_interval(secs => ceil((f.rest - passed) * (f.spent + elapsed) / nullif(f.done + passed, 0)));
END
$$;
