-- The survey: every key that the caller could migrate or has migrated. It reads the catalog, parts
-- of each numbered key's index, and a few rows of text keys and likely references, so it is quick on any database.

-- A blocker that is not a key's, such as a missing worker number, is left to the plan.
CREATE FUNCTION _snowflake.survey(request _snowflake.request)
RETURNS TABLE (tbl regclass, key name, key_type text, source text, used float8, family_tables int,
               family_bytes bigint, blockers int, blocker_codes text[])
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '2s' AS $$
DECLARE
    m _snowflake.migration;
    known _snowflake.migration;
    in_code _snowflake.finding[];
BEGIN
    PERFORM _snowflake.check_request(request);
    m := _snowflake.discover(_snowflake.follow_references(
        _snowflake.job_for(request, ARRAY(SELECT ROW(c.rel, c.col)::_snowflake.table_column
                                          FROM _snowflake.chosen_keys(request) c), row_limit => 100)));
    known := _snowflake.known_part(m);
    in_code := ARRAY(SELECT f FROM _snowflake.use_findings(
        known, _snowflake.key_uses(known, _snowflake.routines_of(known))) f);
    RETURN QUERY
    WITH family AS (
        SELECT f.key_number, array_agg(ROW(f.rel, f.col)::_snowflake.table_column) AS columns
        FROM unnest(m.family) f GROUP BY f.key_number
    ), blocked AS (
        SELECT blocked_key, count(*)::int AS total, array_agg(DISTINCT f.code) AS codes
        FROM (SELECT * FROM _snowflake.catalog_findings(m, known, in_code)
              UNION ALL SELECT * FROM unnest((m.job).findings)) f,
             LATERAL (SELECT DISTINCT unnest(f.key_numbers)) keys(blocked_key)
        WHERE f.severity = 'blocker' GROUP BY blocked_key
    )
    SELECT k.tbl, k.col, surveyed.*, coalesce(blocked.total, 0), coalesce(blocked.codes, '{}')
    FROM unnest((m.job).keys) k
    JOIN family ON family.key_number = k.number
    CROSS JOIN _snowflake.surveyed_key(k.tbl, k.col, k.kind, family.columns) surveyed
    LEFT JOIN blocked ON blocked.blocked_key = k.number
    ORDER BY 5 DESC NULLS LAST, k.number;
EXCEPTION WHEN lock_not_available THEN
    PERFORM _snowflake.report_unreadable();
END
$$;
