-- Writes and reads the record of a key's migration.

-- NULL if the key has none.
CREATE FUNCTION _snowflake.record_of(rel regclass, col name) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT _snowflake.named_record(to_jsonb(s), s.tbl) FROM _snowflake.state s
            WHERE s.tbl = rel AND s.key = col LIMIT 1);
END
$$;

-- The record of the migration under way on a table, or else of its latest; all NULL if it has had none. NULL for
-- `col` stands for any key.
CREATE FUNCTION _snowflake.latest_record(rel regclass, col name) RETURNS _snowflake.state
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake.check_table(rel, col);
    SELECT * FROM _snowflake.state s WHERE s.tbl = rel AND s.key = coalesce(col, s.key)
    ORDER BY s.phase IN ('widened', 'done'), s.updated_at DESC LIMIT 1
$$;

CREATE FUNCTION _snowflake.put_records(records jsonb[]) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    INSERT INTO _snowflake.incoming_records
    SELECT r || jsonb_build_object('version', 1, 'updated_at', clock_timestamp()) FROM unnest(records) r
$$;

-- The options of a job that its records keep.
CREATE FUNCTION _snowflake.job_options(job _snowflake.job) RETURNS jsonb
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT jsonb_build_object('lock_timeout', job.lock_timeout, 'retries', job.retries, 'activate', job.activate,
                              'accept', job.accept, 'search_path', job.search_path)
$$;

-- Whether the key's time_from is its table's creation column, which the call did not name.
CREATE FUNCTION _snowflake.is_time_unasked(k _snowflake.key) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT (ROW(k.tbl, k.time_from)::_snowflake.table_column = ANY (k.unasked)) IS TRUE
$$;

CREATE FUNCTION _snowflake.key_options(k _snowflake.key) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN to_jsonb(k) - '{number,tbl,col,also,map,has_map,new_id_type,is_named,unasked}'::text[]
        || jsonb_build_object('is_time_unasked', _snowflake.is_time_unasked(k));
END
$$;

-- The references that no earlier migration covered, as entries of a record's columns.
CREATE FUNCTION _snowflake.new_reference_entries(k _snowflake.key, role text) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT coalesce(jsonb_agg(jsonb_strip_nulls(jsonb_build_object(
                       'role', role, 'table', r.rel::text, 'column', r.col, 'when_col', r.when_col,
                       'when_value', r.when_value, 'stays_text', r.stays_text,
                       'found', nullif(ROW(r.rel, r.col)::_snowflake.table_column = ANY (k.unasked), false)))), '[]')
            FROM unnest(k.also) r WHERE r.is_new);
END
$$;

-- A column that is named with a condition is no longer named without one, nor by an earlier *.
CREATE FUNCTION _snowflake.most_specific(refs _snowflake.reference[]) RETURNS _snowflake.reference[]
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(SELECT refs[r.ordinality] FROM unnest(refs) WITH ORDINALITY r
                 WHERE r.when_value IS NOT NULL OR NOT EXISTS (
                     SELECT FROM unnest(refs) WITH ORDINALITY o
                     WHERE (o.rel, o.col) = (r.rel, r.col) AND o.when_col IS NOT NULL
                       AND (r.when_col IS NULL OR o.when_value IS NOT NULL AND o.ordinality > r.ordinality))
                 ORDER BY r.ordinality);
END
$$;

-- A polymorphic column that has been changed to text since holds the key's text.
CREATE FUNCTION _snowflake.recorded_references(record jsonb) RETURNS _snowflake.reference[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN _snowflake.most_specific(ARRAY(
        SELECT ROW(c."table"::regclass, c."column", c.when_col, c.when_value,
                   (c.stays_text OR c.when_value IS NOT NULL AND _snowflake.type_class(
                        _snowflake.element_type(_snowflake.base_type(c."table"::regclass, c."column"))) = 'text'
                   ) IS TRUE,
                   c.role = 'pending')::_snowflake.reference
        FROM jsonb_to_recordset(record->'columns')
             c(role text, "table" text, "column" name, when_col name, when_value text, stays_text boolean)
        WHERE c.role IN ('also', 'pending')));
END
$$;

-- Those of a record's references that followed unasked.
CREATE FUNCTION _snowflake.recorded_finds(record jsonb) RETURNS _snowflake.table_column[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(SELECT ROW(c."table"::regclass, c."column")::_snowflake.table_column
                 FROM jsonb_to_recordset(record->'columns') c(role text, "table" text, "column" name, found boolean)
                 WHERE c.role IN ('also', 'pending') GROUP BY c."table", c."column" HAVING bool_and(c.found IS TRUE));
END
$$;

-- The references with a condition in all records that the caller can see, each with its key.
CREATE FUNCTION _snowflake.recorded_conditions()
RETURNS TABLE (tbl regclass, key name, rel regclass, col name, when_col name, when_value text)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT s.tbl, s.key, r.rel, r.col, r.when_col, r.when_value
    FROM _snowflake.state s, unnest(_snowflake.recorded_references(_snowflake.record_of(s.tbl, s.key))) r
    WHERE s.record @? '$.columns[*].when_value' AND r.when_value IS NOT NULL
$$;

-- A record as it was before the migration that is under way; NULL if that is the key's first.
CREATE FUNCTION _snowflake.without_pending(record jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT record ? 'pending' THEN
        RETURN record;
    END IF;
    RETURN CASE WHEN record ? 'earlier' THEN
        record - '{pending,earlier,rows_done,rows_total,details}'::text[] || (record->'earlier')
        || jsonb_build_object('columns', jsonb_path_query_array(record, '$.columns[*] ? (@.role != "pending")')) END;
END
$$;

-- What records call a method.
CREATE FUNCTION _snowflake.recorded_method(method text) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN CASE method WHEN 'one-call' THEN 'offline' WHEN 'shadow' THEN 'online' ELSE method END;

-- Records that an online migration of the job's keys is under way. What an earlier one did stays.
CREATE FUNCTION _snowflake.record_pending(job _snowflake.job, phase text) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake.put_records(ARRAY(
        SELECT coalesce(earlier || jsonb_build_object('earlier', jsonb_build_object(
                   'method', earlier->'method', 'phase', earlier->'phase', 'first_id', earlier->'first_id')), '{}')
               || jsonb_build_object(
                   'table', k.tbl::text, 'key', k.col, 'phase', phase, 'started_at', statement_timestamp(),
                   'method', _snowflake.recorded_method(job.method),
                   'pending', job_options || _snowflake.key_options(k),
                   'columns', coalesce(earlier->'columns', '[]') || _snowflake.new_reference_entries(k, 'pending'))
        FROM _snowflake.job_options(job) job_options, unnest(job.keys) k,
             _snowflake.without_pending(_snowflake.record_of(k.tbl, k.col)) earlier))
$$;

-- Takes back record_pending().
CREATE FUNCTION _snowflake.forget_pending(job _snowflake.job) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    earlier jsonb[] := ARRAY(SELECT r
                             FROM unnest(job.keys) k, _snowflake.without_pending(_snowflake.record_of(k.tbl, k.col)) r
                             WHERE r IS NOT NULL);
BEGIN
    DELETE FROM _snowflake.state s USING unnest(job.keys) k
    WHERE s.tbl = k.tbl AND s.key = k.col AND _snowflake.without_pending(s.record) IS NULL;
    PERFORM _snowflake.put_records(earlier);
END
$$;

CREATE FUNCTION _snowflake.default_map_name(tbl regclass, col name) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT format('%s._snowflake_new_id_%s_%s', c.relnamespace::regnamespace, c.oid, a.attnum)
            FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid WHERE c.oid = tbl AND a.attname = col);
END
$$;

-- The job of the migration that is under way on these keys, or else of their last. NULL for none.
CREATE FUNCTION _snowflake.recorded_job(keys _snowflake.table_column[]) RETURNS _snowflake.job
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    job _snowflake.job;
    k _snowflake.key;
    all_keys _snowflake.key[];
    next record;
BEGIN
    FOR next IN
        SELECT c.*, r AS record, coalesce(r->'pending', r->'options') AS options
        FROM unnest(keys) WITH ORDINALITY c, _snowflake.record_of(c.rel, c.col) r WHERE r IS NOT NULL
        ORDER BY c.ordinality
    LOOP
        k := jsonb_populate_record(NULL::_snowflake.key,
                                   next.options - '{number,tbl,col,also,new_id_type,unasked}'::text[]);
        k.number := next.ordinality;
        k.tbl := next.rel;
        k.col := next.col;
        k.also := _snowflake.recorded_references(next.record);
        k.unasked := _snowflake.recorded_finds(next.record);
        IF next.options->'is_time_unasked' = 'true' THEN
            k.unasked := k.unasked || ROW(k.tbl, k.time_from)::_snowflake.table_column;
        END IF;
        k.map := _snowflake.default_map_name(next.rel, next.col);
        k.has_map := false;
        k.new_id_type := 'int8'::regtype;
        all_keys := all_keys || k;
        job := jsonb_populate_record(NULL::_snowflake.job, next.options - '{keys,follows,exclude,findings}'::text[]);
        job.method := CASE next.record->>'method' WHEN 'online' THEN 'shadow' WHEN 'copy' THEN 'copy'
                                                  ELSE 'one-call' END;
        job.skip_blocked := false;
    END LOOP;
    job.keys := all_keys;
    RETURN CASE WHEN all_keys IS NOT NULL THEN job END;
END
$$;
