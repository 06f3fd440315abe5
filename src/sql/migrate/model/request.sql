-- A call's arguments.

-- search_path's default is evaluated in the caller, which therefore must not pin its own.
CREATE FUNCTION _snowflake.request_of(
    method text, tables regclass[], schemas name[] DEFAULT NULL, key name DEFAULT NULL, also text[] DEFAULT NULL,
    time_from name DEFAULT NULL, time_zone text DEFAULT NULL, bad_time text DEFAULT NULL,
    keep_old_as name DEFAULT NULL, layout @extschema@.snowflake_layout DEFAULT NULL, worker int DEFAULT NULL,
    lock_timeout text DEFAULT NULL, retries int DEFAULT NULL, activate boolean DEFAULT NULL,
    renumber boolean DEFAULT NULL, skip_blocked boolean DEFAULT NULL, accept text[] DEFAULT NULL,
    exclude text[] DEFAULT NULL, search_path name[] DEFAULT pg_catalog.current_schemas(true))
RETURNS _snowflake.request LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT method, tables, schemas, key, also, time_from, time_zone, bad_time, keep_old_as, layout, worker,
           lock_timeout, retries, activate, renumber, skip_blocked, accept, exclude, search_path, '{}'::regclass[]
$$;

CREATE FUNCTION _snowflake.check_table(tbl regclass, key name) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_class c WHERE c.oid = tbl AND c.relkind IN ('r', 'p')) THEN
        PERFORM _snowflake.bad_option(format('%s is not a table', coalesce(tbl::text, 'NULL')),
                              'Name the table that has the key.');
    END IF;
    IF NOT _snowflake.owns(tbl) THEN
        RAISE insufficient_privilege USING MESSAGE = format('must be owner of table %s', tbl);
    END IF;
    IF key IS NOT NULL AND _snowflake.base_type(tbl, key) IS NULL THEN
        PERFORM _snowflake.bad_option(format('column "%s" of table %s does not exist', key, tbl),
                              'Give "key" as the column''s exact name, without double quotes.');
    END IF;
END
$$;

-- The SET clause takes back the trial of lock_timeout.
CREATE FUNCTION _snowflake.check_lock_options(lock_timeout text, retries int) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = 0 AS $$
BEGIN
    PERFORM set_config('lock_timeout', coalesce(lock_timeout, '0'), true);
    IF retries < 0 THEN
        PERFORM _snowflake.bad_option('"retries" must not be negative', 'Use 0 for a single attempt.');
    END IF;
END
$$;

-- A recorded job, with a later call's options where it gives them.
CREATE FUNCTION _snowflake.with_lock_options(job _snowflake.job, lock_timeout text, retries int)
RETURNS _snowflake.job LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    job.lock_timeout := coalesce(lock_timeout, job.lock_timeout);
    job.retries := coalesce(retries, job.retries);
    PERFORM _snowflake.check_lock_options(job.lock_timeout, job.retries);
    RETURN job;
END
$$;

CREATE FUNCTION _snowflake.check_request(request _snowflake.request) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF (request.method IN ('one-call', 'copy', 'shadow', 'auto')) IS NOT TRUE THEN
        PERFORM _snowflake.bad_option(format('invalid value for "method": %L', request.method),
                              'Use ''one-call'', ''copy'', ''shadow'' or ''auto''.');
    END IF;
    PERFORM _snowflake.check_table(tbl, request.key) FROM unnest(request.tables) tbl;
    PERFORM _snowflake.bad_option(format('schema "%s" does not exist', given),
                          'Give each schema''s exact name, without double quotes.')
    FROM unnest(request.schemas) given WHERE NOT EXISTS (SELECT FROM pg_namespace n WHERE n.nspname = given);
    IF request.bad_time NOT IN ('error', 'clamp') THEN
        PERFORM _snowflake.bad_option(format('invalid value for "bad_time": %L', request.bad_time),
                              'Use ''error'' or ''clamp''.');
    END IF;
    PERFORM timezone(request.time_zone, localtimestamp);  -- refuses an unknown zone
    PERFORM _snowflake.check_lock_options(request.lock_timeout, request.retries);
    IF request.keep_old_as = '' THEN
        PERFORM _snowflake.bad_option('"keep_old_as" must not be empty',
                              'Name the column for the old keys. You can drop it afterwards.');
    END IF;
END
$$;

-- What messages call a job: its table, or the number of its keys.
CREATE FUNCTION _snowflake.job_name(job _snowflake.job) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE cardinality(job.keys) WHEN 1 THEN (job.keys[1]).tbl::text ELSE cardinality(job.keys) || ' keys' END
$$;

CREATE FUNCTION _snowflake.without_keys(job _snowflake.job, numbers int[]) RETURNS _snowflake.job
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    job.keys := ARRAY(SELECT k FROM unnest(job.keys) k WHERE k.number NOT IN (SELECT unnest(numbers)));
    RETURN job;
END
$$;
