-- Reads the records of migrations that release 0.1.0 stored and dumped: rows as text, with their
-- fields in a fixed order.

CREATE TYPE _snowflake.job_0_1_0 AS (
    tbl text, key name, also text[], time_from name, time_zone text, bad_time text, keep_old_as name, layout text,
    worker int, lock_timeout text, retries int, activate boolean, renumber boolean, search_path name[]);

CREATE TYPE _snowflake.record_0_1_0 AS (
    tbl text, key name, job _snowflake.job_0_1_0, method text, phase text, rows_done bigint, rows_total bigint,
    first_id bigint, next_command text, details jsonb, started_at timestamptz, updated_at timestamptz);

-- `old_keys` is the column that has the values from before the migration.
CREATE FUNCTION _snowflake.options_0_1_0(job jsonb, tbl regclass, old_keys name) RETURNS jsonb
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
    SELECT job - '{tbl,key,also,renumber}'::text[] || jsonb_build_object(
        'change', CASE WHEN (job->'renumber')::boolean THEN 'renumber' ELSE 'widen' END,
        'kind', CASE WHEN _snowflake.type_class(_snowflake.base_type(tbl, old_keys)) IN ('uuid', 'text') THEN 'uuid'
        ELSE 'integer' END,
        'generates', false, 'was_renumbered', false, 'accept', '[]'::jsonb)
$$;

CREATE FUNCTION _snowflake.columns_0_1_0(job jsonb, tbl regclass, is_finished boolean) RETURNS jsonb
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce(jsonb_agg(jsonb_build_object('role', role, 'table', rel, 'column', col)), '[]')
    FROM (SELECT CASE WHEN is_finished THEN 'also' ELSE 'pending' END, format('%I.%I', parts[1], parts[2]), parts[3]
          FROM jsonb_array_elements_text(nullif(job->'also', 'null')) entry, parse_ident(entry) parts
          UNION ALL
          SELECT 'old keys', tbl::text, job->>'keep_old_as' WHERE is_finished AND (job->'renumber')::boolean
         ) entries(role, rel, col)
$$;

-- 0.1.0 did not follow a key that was renamed. It is the table's one column that generates IDs.
CREATE FUNCTION _snowflake.key_0_1_0(tbl regclass, key name) RETURNS name
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN _snowflake.base_type(tbl, key) IS NULL AND count(*) = 1 THEN min(a.attname::text)::name
        ELSE key END
    FROM pg_attribute a
    WHERE a.attrelid = tbl AND a.atthasdef AND _snowflake.base_type(tbl, key) IS NULL
      AND _snowflake.layout_of(tbl, a.attname) IS NOT NULL
$$;

-- Takes a row as a dump of 0.1.0 has it. The caller must own the table.
CREATE FUNCTION _snowflake.import_0_1_0_record(table_name text, state text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET DateStyle = ISO AS $$
DECLARE
    tbl regclass := to_regclass(table_name);
    old _snowflake.record_0_1_0 := state::_snowflake.record_0_1_0;
    job jsonb := to_jsonb(old.job);
    earlier jsonb := nullif(old.details->'earlier', 'null');
    record jsonb := to_jsonb(old) - '{tbl,job}'::text[] || jsonb_build_object('version', 1, 'table', table_name);
BEGIN
    IF tbl IS NULL THEN
        RETURN;  -- the dump left that table out
    ELSIF old.phase IN ('swapped', 'widened', 'done') THEN
        record := record || jsonb_build_object(
            'key', _snowflake.key_0_1_0(tbl, old.key), 'columns', _snowflake.columns_0_1_0(job, tbl, true),
            'options', _snowflake.options_0_1_0(job, tbl, CASE WHEN (old.job).renumber THEN (old.job).keep_old_as
                                                ELSE '' END));
    ELSE
        record := record || jsonb_strip_nulls(jsonb_build_object(
            'pending', _snowflake.options_0_1_0(job, tbl, old.key)
                || jsonb_build_object('generates', _snowflake.base_type(tbl, old.key) = 'int8'::regtype
                                                   AND _snowflake.layout_of(tbl, old.key) IS NOT NULL),
            'columns', _snowflake.columns_0_1_0(job, tbl, false) || _snowflake.columns_0_1_0(earlier->'job', tbl, true),
            'options', _snowflake.options_0_1_0(earlier->'job', tbl, earlier->'job'->>'keep_old_as'),
            'earlier', earlier - 'job'));
    END IF;
    INSERT INTO _snowflake.incoming_records VALUES (record);
END
$$;

