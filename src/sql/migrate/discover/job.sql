-- Turns a request into a job.

-- What a text key holds, judged by all of its rows, or by the first row_limit.
CREATE FUNCTION _snowflake.text_kind(tbl regclass, col name, row_limit int) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    keys text := format('SELECT 1 FROM (SELECT %I::text AS id FROM %s LIMIT %L) keys WHERE id IS NOT NULL',
                        col, tbl, row_limit);
BEGIN
    IF NOT _snowflake.is_readable(tbl) THEN
        RETURN 'text';
    END IF;
    RETURN (SELECT r.kind FROM _snowflake.run_on_all_rows(format(
        'SELECT CASE WHEN NOT EXISTS (%1$s) THEN ''text'' '
        'WHEN NOT EXISTS (%1$s AND _snowflake.as_uuid(id) IS NULL) THEN ''uuid'' '
        'WHEN NOT EXISTS (%1$s AND id COLLATE "C" !~ ''^-?[0-9]+$'') THEN ''digits'' ELSE ''text'' END', keys))
        r(kind text));
END
$$;

-- Fills in what the key holds, and whether it is widened or renumbered.
CREATE FUNCTION _snowflake.with_change(k _snowflake.key, request _snowflake.request, earlier jsonb, row_limit int)
RETURNS _snowflake.key LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    class text := _snowflake.type_class(_snowflake.base_type(k.tbl, k.col));
BEGIN
    k.generates := coalesce(CASE WHEN class = 'integer' THEN _snowflake.layout_of(k.tbl, k.col) IS NOT NULL END, false);
    k.was_renumbered := (class = 'integer' AND earlier->'options'->>'change' = 'renumber') IS TRUE;
    k.kind := CASE WHEN k.was_renumbered THEN earlier->'options'->>'kind'
                   WHEN class = 'numeric' THEN 'digits'
                   WHEN class = 'text' THEN _snowflake.text_kind(k.tbl, k.col, row_limit)
                   ELSE class END;
    k.change := CASE WHEN k.generates OR k.was_renumbered OR k.kind IS NULL THEN 'widen'
                     WHEN k.kind IN ('uuid', 'text') OR request.renumber THEN 'renumber' ELSE 'widen' END;
    IF class = 'text' AND k.kind = 'digits' AND k.change = 'renumber' THEN
        k.kind := 'text';
    END IF;
    -- The cast to name cuts a long key, so that the suffix still fits.
    k.keep_old_as := CASE
        WHEN k.was_renumbered THEN jsonb_path_query_first(earlier, '$.columns[*] ? (@.role == "old keys")')->>'column'
        ELSE coalesce(request.keep_old_as, substr(('____' || k.col)::name::text, 5) || '_old') END;
    RETURN k;
END
$$;

-- The references in a record. One that followed a widening unasked gives way to "exclude", and with is_judged_anew is
-- left to be found again: its name was enough to widen it, but is not enough to change its values.
CREATE FUNCTION _snowflake.lasting_references(
    k _snowflake.key, earlier jsonb, exclude _snowflake.table_column[], is_judged_anew boolean)
RETURNS _snowflake.reference[] LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(SELECT r FROM unnest(_snowflake.recorded_references(earlier)) r
                 WHERE k.was_renumbered OR NOT EXISTS (
                     SELECT FROM unnest(_snowflake.recorded_finds(earlier)) f
                     WHERE (f.rel, f.col) = (r.rel, r.col) AND (is_judged_anew OR f = ANY (exclude))));
END
$$;

CREATE FUNCTION _snowflake.key_of(
    request _snowflake.request, number int, tbl regclass, col name, named _snowflake.also_entry[],
    exclude _snowflake.table_column[], row_limit int)
RETURNS _snowflake.key LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    record jsonb := _snowflake.record_of(tbl, col);
    earlier jsonb := _snowflake.without_pending(record);
    time_type regtype := _snowflake.base_type(tbl, request.time_from);
    highest_worker int;
    k _snowflake.key;
BEGIN
    k.number := number;
    k.tbl := tbl;
    k.col := col;
    k.time_from := CASE WHEN time_type = ANY ('{timestamptz,timestamp,date}'::regtype[]) THEN request.time_from END;
    k.time_zone := request.time_zone;
    k.bad_time := coalesce(request.bad_time, 'error');
    k.map := _snowflake.default_map_name(tbl, col);
    k.has_map := false;
    k.new_id_type := 'int8'::regtype;
    k := _snowflake.with_change(k, request, earlier, row_limit);
    k.is_named := (tbl = ANY (request.tables)) IS TRUE;
    k.ruled_out := ARRAY(SELECT name #>> '{}' FROM jsonb_path_query(record, '$.*.ruled_out[*] ? (@ != null)') name);
    k.also := _snowflake.references_of(
        k, _snowflake.lasting_references(k, earlier, exclude, k.change = 'renumber' OR k.generates), named,
        _snowflake.type_class(
            _snowflake.base_type(tbl, CASE WHEN k.was_renumbered THEN coalesce(k.keep_old_as, col) ELSE col END)));
    k.layout := coalesce(request.layout, CASE WHEN k.generates THEN _snowflake.layout_of(tbl, col) END,
                         (earlier->'options'->>'layout')::_snowflake.layout, 'default');
    SELECT least(2::numeric ^ (i.datacenter_bits + i.worker_bits) - 1, 2147483647)::int INTO highest_worker
    FROM _snowflake.layout_info(k.layout) i;
    k.worker := request.worker;
    IF k.worker NOT BETWEEN 0 AND highest_worker THEN
        PERFORM _snowflake.bad_option(format('worker %s does not fit the layout', k.worker),
                              format('Use 0 to %s.', highest_worker));
    END IF;
    RETURN k;
END
$$;

-- The entries of "also" for each key, by its number.
CREATE FUNCTION _snowflake.also_by_key(request _snowflake.request, asked _snowflake.table_column[])
RETURNS TABLE (number int, entries _snowflake.also_entry[])
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    named _snowflake.also_entry[] := ARRAY(SELECT _snowflake.read_also_entry(entry, request.search_path)
                                           FROM unnest(request.also) entry);
BEGIN
    IF cardinality(named) = 0 THEN
        RETURN;
    END IF;
    PERFORM _snowflake.bad_option(format('%L in "also" does not say which key it refers to', n.entry),
                          format('With several keys, name the parent table: %s -> parent.',
                                 _snowflake.column_name(n.rel, n.col)))
    FROM unnest(named) n WHERE n.parent IS NULL AND cardinality(asked) <> 1;
    PERFORM _snowflake.bad_option(format('the parent in %L is not among the tables to migrate', n.entry),
                          'Add that table to the call, or leave the entry out.')
    FROM unnest(named) n WHERE n.parent IS NOT NULL AND n.parent NOT IN (SELECT c.rel FROM unnest(asked) c);
    RETURN QUERY SELECT k.number, array_agg(n)
    FROM unnest(named) n JOIN _snowflake.number_keys(asked) k ON k.rel = coalesce(n.parent, (asked[1]).rel)
    GROUP BY k.number;
END
$$;

-- New IDs and the generator must come together: in between, the old default would fit no more.
CREATE FUNCTION _snowflake.check_activation(job _snowflake.job) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake.bad_option(
        format('activate => false cannot be used for %s, which is renumbered', _snowflake.column_name(k.tbl, k.col)),
        'To move applications over gradually, use the shadow method: snowflake-migrate --stop-before-finish.')
    FROM unnest(job.keys) k WHERE NOT job.activate AND k.change = 'renumber'
$$;

-- For one named table time_from asks for a renumbering. Among several it only dates those that need one.
CREATE FUNCTION _snowflake.asks_to_renumber(request _snowflake.request) RETURNS boolean
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce(request.renumber,
                    request.time_from IS NOT NULL AND request.schemas IS NULL
                    AND cardinality(request.tables) = 1, false)
$$;

-- A request's options with their defaults, as a job that has no keys yet.
CREATE FUNCTION _snowflake.empty_job(request _snowflake.request) RETURNS _snowflake.job
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    is_online boolean := request.method <> 'one-call';
    job _snowflake.job;
BEGIN
    job.method := request.method;
    job.lock_timeout := coalesce(request.lock_timeout, CASE WHEN is_online THEN '100ms' ELSE '2s' END);
    job.retries := coalesce(request.retries, CASE WHEN is_online THEN 200 ELSE 5 END);
    job.activate := coalesce(request.activate, true);
    job.skip_blocked := coalesce(request.skip_blocked, false);
    job.accept := coalesce(request.accept, '{}');
    job.search_path := request.search_path;
    RETURN job;
END
$$;

CREATE FUNCTION _snowflake.job_for(
    request _snowflake.request, asked _snowflake.table_column[], row_limit int DEFAULT NULL)
RETURNS _snowflake.job LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = 0 AS $$
DECLARE
    job _snowflake.job := _snowflake.empty_job(request);
BEGIN
    request.renumber := _snowflake.asks_to_renumber(request);
    PERFORM set_config('lock_timeout', coalesce(request.lock_timeout, '2s'), true);  -- text keys are read
    job.exclude := _snowflake.excluded_columns(request.exclude, request.search_path || request.schemas);
    job.findings := _snowflake.left_keys(request);
    job.keys := ARRAY(SELECT _snowflake.key_of(request, k.number, k.rel, k.col, named.entries, job.exclude, row_limit)
                      FROM _snowflake.number_keys(asked) k
                      LEFT JOIN _snowflake.also_by_key(request, asked) named USING (number)
                      WHERE k.is_key ORDER BY k.number);
    IF request.time_from IS NOT NULL AND cardinality(job.keys) > 0
       AND NOT EXISTS (SELECT FROM unnest(job.keys) k WHERE k.time_from IS NOT NULL)
    THEN
        PERFORM _snowflake.bad_option(
            format('%s no time column "%s"',
                   CASE cardinality(asked) WHEN 1 THEN format('table %s has', (asked[1]).rel)
                                           ELSE 'the tables have' END,
                   request.time_from),
            'Give "time_from" as the exact name of a timestamptz, timestamp or date column.');
    END IF;
    job.keys := ARRAY(SELECT k FROM unnest(job.keys) k WHERE k.tbl <> ALL (request.other_tables));
    RETURN job;
EXCEPTION WHEN lock_not_available THEN
    PERFORM _snowflake.report_unreadable();
    RETURN NULL;
END
$$;

CREATE FUNCTION _snowflake.job_of(request _snowflake.request) RETURNS _snowflake.job
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    job _snowflake.job;
BEGIN
    PERFORM _snowflake.check_request(request);
    PERFORM _snowflake.use_one_connection_a_node();
    job := _snowflake.job_for(request, _snowflake.requested_columns(request));
    PERFORM _snowflake.check_activation(job);
    RETURN job;
END
$$;
