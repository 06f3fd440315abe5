CREATE FUNCTION _snowflake.layout_info(
    layout snowflake_layout,
    OUT epoch timestamptz, OUT tick interval,
    OUT time_bits int, OUT datacenter_bits int, OUT worker_bits int, OUT process_bits int,
    OUT sequence_bits int, OUT ids_per_second bigint, OUT last_instant timestamptz)
LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
BEGIN ATOMIC
    SELECT _snowflake.time_at(l.epoch_ms), l.tick_ms * interval '1 ms',
        l.time_bits, l.datacenter_bits, l.worker_bits, l.process_bits, l.sequence_bits,
        (1000::bigint << l.sequence_bits) / l.tick_ms, _snowflake.time_at(l.epoch_ms + l.last_tick * l.tick_ms)
    FROM _snowflake.parse(layout) l;
END;

CREATE FUNCTION snowflake_layout_info(
    layout snowflake_layout DEFAULT 'default',
    OUT epoch timestamptz, OUT tick interval,
    OUT time_bits int, OUT datacenter_bits int, OUT worker_bits int, OUT process_bits int,
    OUT sequence_bits int, OUT ids_per_second bigint, OUT last_instant timestamptz)
LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
BEGIN ATOMIC
    SELECT * FROM _snowflake.layout_info(layout);
END;

CREATE FUNCTION _snowflake.describe_span(layout _snowflake.parsed_layout) RETURNS text
LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
RETURN format('Layout "%s" runs from %s to %s.', _snowflake.layout_text(layout),
    _snowflake.iso_time(_snowflake.time_at((layout).epoch_ms)),
    _snowflake.iso_time(_snowflake.time_at((layout).epoch_ms + (layout).last_tick * (layout).tick_ms)));

-- Two spellings of one layout are equal.
CREATE FUNCTION _snowflake.layout_eq(a snowflake_layout, b snowflake_layout) RETURNS boolean
LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE RETURN _snowflake.parse(a) = _snowflake.parse(b);

CREATE FUNCTION _snowflake.layout_ne(a snowflake_layout, b snowflake_layout) RETURNS boolean
LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE RETURN _snowflake.parse(a) <> _snowflake.parse(b);

DO $$
BEGIN
    IF to_regoperator('=(snowflake_layout, snowflake_layout)') IS NULL THEN
        CREATE OPERATOR = (LEFTARG = snowflake_layout, RIGHTARG = snowflake_layout, FUNCTION = _snowflake.layout_eq);
    END IF;
    IF to_regoperator('<>(snowflake_layout, snowflake_layout)') IS NULL THEN
        CREATE OPERATOR <> (LEFTARG = snowflake_layout, RIGHTARG = snowflake_layout, FUNCTION = _snowflake.layout_ne);
    END IF;
END
$$;
