-- A tool that resets a database drops the application's tables, and leaves _snowflake. Once no column generates IDs or
-- stores their times, what was noted of those tables could only mislead. The counter and the worker number stay.
CREATE FUNCTION _snowflake.forget_dropped_tables() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF EXISTS (SELECT FROM pg_depend d JOIN pg_proc p ON (p.tableoid, p.oid) = (d.refclassid, d.refobjid)
               WHERE p.proname = 'snowflake_nextval' AND d.classid = 'pg_attrdef'::regclass)
        OR EXISTS (SELECT FROM _snowflake.stored_times())
    THEN
        RETURN;
    END IF;
    DELETE FROM _snowflake.announcements;
    DELETE FROM _snowflake.old_key_records r WHERE NOT EXISTS (SELECT FROM pg_class c WHERE c.oid = r.tbl);
    IF FOUND THEN
        PERFORM _snowflake.store_state((_snowflake.read_state()).worker, _snowflake.with_recorded_keys(NULL));
    END IF;
END
$$;
