-- Reads the record of the keys that a column had before it generated IDs, and passes it to the decoders.

-- Every value up to last_key is an old key, and its row was made before older_than. NULLs for a column with none.
-- A key that was renamed is known by its default.
CREATE FUNCTION _snowflake.old_keys(tbl regclass, col name, OUT last_key bigint, OUT older_than timestamptz)
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF _snowflake.is_citus_worker() THEN
        SELECT * INTO last_key, older_than FROM _snowflake.shared_old_keys(tbl, col);
        RETURN;
    END IF;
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

-- Layouts that give each value the same time share their old keys.
CREATE FUNCTION _snowflake.times_of(layout _snowflake.parsed_layout) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (layout).epoch_ms::text || ' ' || (layout).tick_ms::text || ' ' || (layout).time_shift::text;

-- IMMUTABLE so that a connection reads them once, and again after outdate_plans(). Parallel workers run this, so it
-- cannot use read_state(). The row may have been replaced since the snapshot, but the function's body is never behind.
CREATE FUNCTION _snowflake.planned_old_keys() RETURNS _snowflake.old_key_set
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stored record;
BEGIN
    -- A restore has not made the view, or not filled it.
    IF pg_relation_size(to_regclass('_snowflake.own_state')) > 0 AND NOT _snowflake.is_citus_worker() THEN
        SELECT s.old_keys INTO stored FROM _snowflake.own_state s
        WHERE s.xmax = 0 OR _snowflake.xid_status(s.xmax) = 'aborted';
        IF FOUND THEN
            RETURN stored.old_keys;
        END IF;
    END IF;
    RETURN _snowflake.dumped_old_keys();
END
$$;

-- These run whenever a decoder is planned. SQL or a SET search_path would slow that, so they have no bare name.
CREATE FUNCTION _snowflake.end_of_all_old_keys() RETURNS bigint
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE SECURITY DEFINER AS $$
BEGIN
    RETURN greatest((_snowflake.planned_old_keys()).end_of_all, 0);
END
$$;

CREATE FUNCTION _snowflake.old_keys_reach(id bigint) RETURNS boolean
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE SECURITY DEFINER AS $$
BEGIN
    RETURN coalesce((_snowflake.planned_old_keys()).end_of_all OPERATOR(pg_catalog.>) id, false);
END
$$;

CREATE FUNCTION _snowflake.old_key_ranges(layout _snowflake.parsed_layout) RETURNS int8multirange
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE COST 1 SECURITY DEFINER AS $$
BEGIN
    RETURN coalesce((_snowflake.planned_old_keys()).keys[
        pg_catalog.array_position((_snowflake.planned_old_keys()).times, _snowflake.times_of(layout))], '{}');
END
$$;

CREATE FUNCTION _snowflake.end_of_old_keys(layout _snowflake.parsed_layout) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE COST 1 SECURITY DEFINER AS $$
BEGIN
    RETURN coalesce(pg_catalog.upper(_snowflake.old_key_ranges(layout)), 0);
END
$$;

-- All values below this one are old keys. NULL if the layout has none.
CREATE FUNCTION _snowflake.end_of_small_keys(layout _snowflake.parsed_layout) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE COST 1 SECURITY DEFINER AS $$
BEGIN
    RETURN pg_catalog.lower(pg_catalog.multirange_minus('{(,)}', _snowflake.old_key_ranges(layout)));
END
$$;

-- A wrong false only costs time, so layouts are told apart only where some old keys are large.
CREATE FUNCTION _snowflake.is_past_old_keys(id bigint, layout _snowflake.parsed_layout) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN _snowflake.old_keys_reach(-1)
            THEN id >= _snowflake.end_of_all_old_keys()
                OR _snowflake.old_keys_reach(2147483648) AND id >= _snowflake.end_of_old_keys(layout)
            ELSE id >= 0 END;

CREATE FUNCTION _snowflake.is_old_key(id bigint, layout _snowflake.parsed_layout) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN _snowflake.old_keys_reach(-1)
    AND (id < _snowflake.end_of_small_keys(layout) OR id <@ _snowflake.old_key_ranges(layout));

-- Some old keys, and those of the record.
CREATE FUNCTION _snowflake.with_recorded_keys(known _snowflake.old_key_set) RETURNS _snowflake.old_key_set
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ROW(array_agg(times ORDER BY times), array_agg(keys ORDER BY times),
               max(upper(keys)))::_snowflake.old_key_set
    FROM (SELECT k.times COLLATE "C", range_agg(one_range)
          FROM (SELECT _snowflake.times_of(_snowflake.parse(r.layout)), r.keys FROM _snowflake.old_key_records r
                UNION ALL
                SELECT * FROM unnest(known.times, known.keys)) k (times, keys), unnest(k.keys) one_range
          GROUP BY 1) by_times (times, keys)
    HAVING count(*) > 0
$$;

CREATE FUNCTION _snowflake.publish_old_keys() RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN  -- an old snapshot would miss records
        RAISE object_not_in_prerequisite_state USING MESSAGE = 'recording old keys needs a READ COMMITTED transaction',
            HINT = 'Begin it with BEGIN ISOLATION LEVEL READ COMMITTED.';
    END IF;
    PERFORM pg_advisory_xact_lock(_snowflake.edition_lock(), 0);
    PERFORM _snowflake.store_state(
        (_snowflake.read_state()).worker, _snowflake.with_recorded_keys(_snowflake.planned_old_keys()));
    PERFORM _snowflake.share_state();
END
$$;

-- Publishes the records that came as data, and writes dumped_old_keys() again if a schema diff has changed it.
CREATE FUNCTION _snowflake.mend_old_keys() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    missing int8multirange := (
        SELECT range_agg(one_range) FROM _snowflake.old_key_records r,
            unnest(r.keys - _snowflake.old_key_ranges(_snowflake.parse(r.layout))) one_range);
BEGIN
    IF missing IS NOT NULL THEN
        PERFORM _snowflake.publish_old_keys();
        PERFORM _snowflake.forget_times(missing);
    ELSIF _snowflake.dumped_old_keys() IS DISTINCT FROM _snowflake.planned_old_keys() THEN
        PERFORM _snowflake.store_state((_snowflake.read_state()).worker, _snowflake.planned_old_keys());
    END IF;
EXCEPTION WHEN OTHERS THEN  -- no table may keep the database from getting a number or an update
    RAISE WARNING 'some recorded old keys still have times' USING DETAIL = SQLERRM,
        HINT = 'Run snowflake_record_old_keys() for each table in _snowflake.old_key_records, as its owner.';
END
$$;
