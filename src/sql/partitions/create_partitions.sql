CREATE FUNCTION _snowflake.check_partition_span(
    start timestamptz, stop timestamptz, layout @extschema@.snowflake_layout) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    info record := _snowflake.layout_info(layout);
BEGIN
    IF NOT (isfinite(start) AND isfinite(stop) AND start < stop) THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'start and stop must be finite, and start must come first',
            DETAIL = format('They are %s and %s.', start, stop);
    END IF;
    IF stop <= info.epoch OR start > info.last_instant THEN
        RAISE datetime_field_overflow USING
            MESSAGE = format('span from %s to %s is outside the layout', start, stop),
            DETAIL = format('Layout %L runs from %s to %s.', layout, info.epoch, info.last_instant);
    END IF;
END
$$;

CREATE FUNCTION _snowflake.check_partition_overlap(
    parent regclass, layout @extschema@.snowflake_layout, missing int8multirange) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    other record;
BEGIN
    SELECT * INTO other FROM _snowflake.partitions(parent, layout) p
    WHERE NOT p.is_default AND int8range(p.from_id, p.to_id) && missing
    ORDER BY p.to_id DESC LIMIT 1;
    IF FOUND THEN
        RAISE invalid_object_definition USING
            MESSAGE = format('new partitions would overlap partition %s', other.partition),
            DETAIL = format('It runs from %s to %s, which is not one step.', other.from_time, other.to_time),
            HINT = 'Use the step and time zone that made it, or start at a step that begins after it.';
    END IF;
END
$$;

CREATE FUNCTION _snowflake.add_partitions(
    parent regclass, step interval, start timestamptz, stop timestamptz,
    layout @extschema@.snowflake_layout, time_zone text, move_rows boolean)
RETURNS SETOF regclass
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    missing record;
BEGIN
    SELECT array_agg(r.local_time ORDER BY r.from_id) AS local_times,
        array_agg(r.from_id ORDER BY r.from_id) AS from_ids, array_agg(r.to_id ORDER BY r.from_id) AS to_ids,
        range_agg(int8range(r.from_id, r.to_id)) AS ids
    INTO missing
    FROM _snowflake.partition_ranges(step, start, stop, layout, time_zone) r
    WHERE NOT EXISTS (SELECT FROM _snowflake.partition_bounds(parent) b
                      WHERE b.from_id = r.from_id AND b.to_id IS NOT DISTINCT FROM r.to_id);
    IF missing.ids IS NULL THEN
        RETURN;
    END IF;
    PERFORM _snowflake.check_partition_overlap(parent, layout, missing.ids);
    IF NOT move_rows OR _snowflake.default_partition(parent) IS NULL THEN
        PERFORM _snowflake.lock_around(parent, '{}');
        RETURN QUERY SELECT * FROM _snowflake.add_empty_partitions(
            parent, step, missing.local_times, missing.from_ids, missing.to_ids);
    ELSIF _snowflake.is_on_citus(parent) THEN
        RETURN QUERY SELECT * FROM _snowflake.add_citus_partitions_with_rows(
            parent, missing.ids, step, missing.local_times, missing.from_ids, missing.to_ids);
    ELSE
        RETURN QUERY SELECT * FROM _snowflake.add_partitions_with_rows(
            parent, missing.ids, step, missing.local_times, missing.from_ids, missing.to_ids);
    END IF;
END
$$;

CREATE FUNCTION @extschema@.snowflake_create_partitions(
    parent regclass, step interval, start timestamptz, stop timestamptz,
    layout @extschema@.snowflake_layout DEFAULT NULL, time_zone text DEFAULT 'UTC', move_rows boolean DEFAULT false)
RETURNS SETOF regclass
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    added regclass[];
BEGIN
    IF num_nulls(step, start, stop, time_zone, move_rows) > 0 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'step, start, stop, time_zone and move_rows must not be null';
    END IF;
    layout := _snowflake.partition_layout(parent, layout);
    PERFORM _snowflake.check_partition_step(step);
    PERFORM _snowflake.check_partition_span(start, stop, layout);
    SELECT greatest(start, i.epoch), least(stop, i.last_instant + interval '1 microsecond')
    INTO start, stop FROM _snowflake.layout_info(layout) i;

    PERFORM _snowflake.prepare_citus(parent);

    -- Calls take turns from here on. Readers and writers are not held up.
    EXECUTE format('LOCK TABLE ONLY %s IN SHARE UPDATE EXCLUSIVE MODE', parent);

    -- Refuse a hopeless span before listing its steps. None is longer than step * 31 / 30.
    PERFORM _snowflake.check_lock_room(
        floor(extract(epoch FROM stop - start) / extract(epoch FROM step) * 30 / 31)::bigint - count(*), 1, 0)
    FROM _snowflake.partition_bounds(parent);

    PERFORM _snowflake.mend_partitions(parent);
    added := ARRAY(SELECT * FROM _snowflake.add_partitions(parent, step, start, stop, layout, time_zone, move_rows));
    PERFORM _snowflake.restrict_partitions(parent, added, are_new => true);
    RETURN QUERY SELECT unnest(added);
END
$$;

COMMENT ON FUNCTION @extschema@.snowflake_create_partitions(
    regclass, interval, timestamptz, timestamptz, @extschema@.snowflake_layout, text, boolean) IS
    'creates the partitions that are missing between two times, and returns them';
