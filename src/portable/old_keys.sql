-- Reads the record of the keys that a column had before it generated IDs, and passes it to the decoders.

-- Every value up to last_key is an old key, and its row was made before older_than. NULLs for a column with none.
-- A key that was renamed is known by its default.
CREATE FUNCTION _snowflake.old_keys(tbl regclass, col name, OUT last_key bigint, OUT older_than timestamptz)
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    SELECT max(upper(r.keys)) - 1, max(r.older_than) INTO last_key, older_than
    FROM _snowflake.source_columns(old_keys.tbl, old_keys.col) s JOIN _snowflake.old_key_records r ON r.tbl = s.rel
    WHERE CASE WHEN EXISTS (SELECT FROM pg_attribute a WHERE a.attrelid = s.rel AND a.attname = r.col)
               THEN r.col = s.col
               ELSE r.is_key AND _snowflake.column_layout(s.rel, s.col) IS NOT NULL END;
END
$$;

CREATE FUNCTION _snowflake.owns(rel oid) RETURNS boolean
LANGUAGE sql STABLE RETURN (SELECT pg_has_role(c.relowner, 'USAGE') FROM pg_class c WHERE c.oid = rel);

CREATE FUNCTION _snowflake.edition_owner() RETURNS oid
LANGUAGE sql STABLE RETURN (SELECT c.relowner FROM pg_class c WHERE c.oid = '_snowflake.old_key_records'::regclass);

CREATE FUNCTION _snowflake.end_of_old_keys(layout _snowflake.parsed_layout) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE COST 1 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN coalesce(upper(_snowflake.old_key_ranges(layout)), 0);
END
$$;

-- All values below this one are old keys. NULL if the layout has none.
CREATE FUNCTION _snowflake.end_of_small_keys(layout _snowflake.parsed_layout) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE COST 1 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN lower('{(,)}'::int8multirange - _snowflake.old_key_ranges(layout));
END
$$;

-- Writes the record into the bodies of three functions, which the planner folds into the decoders.
CREATE FUNCTION _snowflake.publish_old_keys() RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    definition CONSTANT text := 'CREATE OR REPLACE FUNCTION _snowflake.%s(%s layout _snowflake.parsed_layout)'
                                ' RETURNS %s LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN %s';
    ranges text;
    end_of_all bigint;
    has_gaps boolean;
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN  -- an old snapshot would miss records
        RAISE object_not_in_prerequisite_state USING MESSAGE = 'recording old keys needs a READ COMMITTED transaction',
            HINT = 'Begin it with BEGIN ISOLATION LEVEL READ COMMITTED.';
    END IF;
    PERFORM pg_advisory_xact_lock(_snowflake.edition_lock(), 0);
    SELECT string_agg(format('WHEN %s THEN %L', times, keys), ' ' ORDER BY times),
           max(upper(keys)), bool_or(keys <> int8multirange(int8range(NULL, upper(keys))))
    INTO ranges, end_of_all, has_gaps
    FROM (SELECT format('(layout).epoch_ms = %L AND (layout).tick_ms = %s AND (layout).time_shift = %s',
                        l.epoch_ms, l.tick_ms, l.time_shift), range_agg(one_range)
          FROM _snowflake.old_key_records r, _snowflake.parse(r.layout) l, unnest(r.keys) one_range
          GROUP BY 1) by_times (times, keys);
    IF ranges IS NOT NULL THEN
        EXECUTE format(definition, 'old_key_ranges', '', 'int8multirange',
                       format('CASE %s ELSE int8multirange() END', ranges));
        -- A wrong false only costs time, so layouts are told apart only where some old keys are large.
        EXECUTE format(definition, 'is_past_old_keys', 'id bigint,', 'boolean', concat(
            'id >= ', greatest(end_of_all, 0),
            CASE WHEN end_of_all > 2 ^ 31 THEN ' OR id >= _snowflake.end_of_old_keys(layout)' END));
        EXECUTE format(definition, 'is_old_key', 'id bigint,', 'boolean', concat(
            'id < _snowflake.end_of_small_keys(layout)',
            CASE WHEN has_gaps THEN ' OR id <@ _snowflake.old_key_ranges(layout)' END));
        PERFORM _snowflake.outdate_plans();
    END IF;
END
$$;
