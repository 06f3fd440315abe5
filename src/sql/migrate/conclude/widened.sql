-- Activates a key that an earlier call has only widened.

-- The column of a table that is waiting to be activated, if there is just one.
CREATE FUNCTION _snowflake.widened_key(widened regclass) RETURNS name
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT min(s.key::text)::name FROM _snowflake.state s
    WHERE s.tbl = widened AND s.phase = 'widened' AND _snowflake.base_type(s.tbl, s.key) IS NOT NULL
    HAVING count(*) = 1
$$;

-- Turns the generator on for a key that has been widened. It locks only the key's own table.
CREATE FUNCTION _snowflake.activate_widened(request _snowflake.request) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    m _snowflake.migration;
    family _snowflake.member[];
    held regclass[] := '{}'::regclass[];
    round int := 0;
BEGIN
    WHILE held IS NOT NULL LOOP
        round := round + 1;
        m.job := _snowflake.follow_references(_snowflake.job_of(request));
        PERFORM _snowflake.require_read_committed();
        family := _snowflake.family(m.job);
        EXIT WHEN EXISTS (SELECT FROM _snowflake.finished_keys(m.job, family));
        m.family := ARRAY(SELECT f FROM unnest(family) f WHERE f.is_key);
        held := _snowflake.lock_more(m, held, round);
    END LOOP;
    PERFORM _snowflake.conclude(_snowflake.review(_snowflake.discover(m.job, family => family), ARRAY(
        SELECT DISTINCT ROW('blocker', 'not_widened', _snowflake.column_name(f.rel, f.col),
                            format('it is %s, and cannot hold new IDs; call snowflake_migrate() to change it',
                                   f.base_type), NULL, NULL)::_snowflake.finding
        FROM unnest(family) f WHERE f.is_root AND f.changes)));
END
$$;
