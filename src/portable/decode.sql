-- The planner expands these in place, and with a constant layout only shifts and one range check remain. It would
-- not expand a STRICT function that has a CASE, so they yield NULL for NULL by themselves.
--
-- What remains must equal what a release left, down to the types of its constants. A connection keeps an index's
-- expression in that form through an update, and uses the index only for a query that has the same.

CREATE FUNCTION _snowflake.has_room(layout _snowflake.parsed_layout, id bigint) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN (layout).last_id = 9223372036854775807 OR id <= (layout).last_id;

CREATE FUNCTION _snowflake.holds(layout _snowflake.parsed_layout, id bigint) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN id >= 0 AND _snowflake.has_room(layout, id);

CREATE FUNCTION _snowflake.refuse_id(id bigint, layout _snowflake.parsed_layout) RETURNS int
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE COST 1 SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RAISE numeric_value_out_of_range USING
        MESSAGE = format('ID %s is %s', id, CASE WHEN id < 0 THEN 'negative' ELSE 'too wide for its layout' END),
        DETAIL = format('IDs of layout "%s" run from 0 to %s.', _snowflake.layout_text(layout), layout.last_id),
        HINT = 'Pass the layout that made the ID, or filter out values that are not IDs.';
END
$$;

CREATE FUNCTION _snowflake.bits_at(id bigint, bits int, shift int) RETURNS int
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN bits > 0 THEN ((id >> shift) & ((1::bigint << bits) - 1))::int END;

CREATE FUNCTION _snowflake.field(id bigint, layout _snowflake.parsed_layout, name text) RETURNS int
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN NOT _snowflake.holds(layout, id) THEN _snowflake.refuse_id(id, layout)
            WHEN name = 'worker' THEN _snowflake.bits_at(id, (layout).worker_bits, (layout).worker_shift)
            WHEN name = 'sequence' THEN _snowflake.bits_at(id, (layout).sequence_bits, (layout).sequence_shift)
            WHEN name = 'datacenter' THEN _snowflake.bits_at(id, (layout).datacenter_bits, (layout).datacenter_shift)
            END;

CREATE FUNCTION _snowflake.tick_start_ms(id bigint, layout _snowflake.parsed_layout) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (layout).epoch_ms + CASE (layout).tick_ms WHEN 1 THEN id >> (layout).time_shift
                                ELSE (id >> (layout).time_shift) * (layout).tick_ms END;

CREATE FUNCTION _snowflake.exact_time_of(id bigint, layout _snowflake.parsed_layout) RETURNS timestamptz
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE COST 1 SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT _snowflake.holds(layout, id) THEN
        PERFORM _snowflake.refuse_id(id, layout);
    END IF;
    RETURN _snowflake.time_at(_snowflake.tick_start_ms(id, layout));
END
$$;

-- Floating point is exact to the microsecond within 2^32 seconds of 1970, which is until 2106.
CREATE FUNCTION _snowflake.first_coarse_tick(layout _snowflake.parsed_layout) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (4294967296000 - layout.epoch_ms) / layout.tick_ms;
END
$$;

-- Where a layout is not constant, the server sets up this whole expression again for each row. So what seldom runs is
-- kept out of it, in functions that are not expanded.
CREATE FUNCTION _snowflake.time_of(id bigint, layout _snowflake.parsed_layout) RETURNS timestamptz
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN (layout).epoch_ms >= 0 AND _snowflake.is_past_old_keys(id, layout) AND _snowflake.has_room(layout, id)
                AND ((layout).epoch_ms + (layout).last_tick * (layout).tick_ms < 4294967296000
                     OR id >> (layout).time_shift < _snowflake.first_coarse_tick(layout))
            THEN to_timestamp(_snowflake.tick_start_ms(id, layout)::float8 / 1000)
            WHEN _snowflake.is_old_key(id, layout) THEN NULL
            ELSE _snowflake.exact_time_of(id, layout) END;

CREATE FUNCTION _snowflake.fields_of(id bigint, layout _snowflake.parsed_layout) RETURNS _snowflake.parts
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN ROW(_snowflake.time_of(id, layout),
           _snowflake.bits_at(id, (layout).datacenter_bits, (layout).datacenter_shift),
           _snowflake.bits_at(id, (layout).worker_bits, (layout).worker_shift),
           _snowflake.bits_at(id, (layout).process_bits, (layout).process_shift),
           _snowflake.bits_at(id, (layout).sequence_bits, (layout).sequence_shift))::_snowflake.parts;

CREATE FUNCTION _snowflake.timestamp_of(id bigint, layout snowflake_layout) RETURNS timestamptz
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN _snowflake.time_of(id, _snowflake.parse(layout));

CREATE FUNCTION snowflake_timestamp(id bigint, layout snowflake_layout) RETURNS timestamptz
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN _snowflake.time_of(id, _snowflake.parse(layout));
CREATE FUNCTION snowflake_timestamp(id bigint) RETURNS timestamptz
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN snowflake_timestamp(id, _snowflake.assumed_layout('snowflake_timestamp'));

CREATE FUNCTION snowflake_datacenter(id bigint, layout snowflake_layout) RETURNS int
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN _snowflake.field(id, _snowflake.parse(layout), 'datacenter');

CREATE FUNCTION snowflake_worker(id bigint, layout snowflake_layout) RETURNS int
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN _snowflake.field(id, _snowflake.parse(layout), 'worker');
CREATE FUNCTION snowflake_worker(id bigint) RETURNS int
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN snowflake_worker(id, _snowflake.assumed_layout('snowflake_worker'));

CREATE FUNCTION snowflake_sequence(id bigint, layout snowflake_layout) RETURNS int
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN _snowflake.field(id, _snowflake.parse(layout), 'sequence');
CREATE FUNCTION snowflake_sequence(id bigint) RETURNS int
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN snowflake_sequence(id, _snowflake.assumed_layout('snowflake_sequence'));

CREATE FUNCTION snowflake_parts(id bigint, layout snowflake_layout) RETURNS _snowflake.parts
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN id IS NOT NULL AND layout IS NOT NULL THEN _snowflake.fields_of(id, _snowflake.parse(layout)) END;
CREATE FUNCTION snowflake_parts(id bigint) RETURNS _snowflake.parts
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN snowflake_parts(id, _snowflake.assumed_layout('snowflake_parts'));

CREATE FUNCTION _snowflake.json_of(id bigint, parts _snowflake.parts) RETURNS jsonb
LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
RETURN to_jsonb(parts) || jsonb_build_object('id', id::text, 'ts', _snowflake.iso_time((parts).ts));

CREATE FUNCTION snowflake_json(id bigint, layout snowflake_layout) RETURNS jsonb
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN _snowflake.json_of(id, snowflake_parts(id, layout));
CREATE FUNCTION snowflake_json(id bigint) RETURNS jsonb
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN snowflake_json(id, _snowflake.assumed_layout('snowflake_json'));
