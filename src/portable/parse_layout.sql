-- The grammar and the SQLSTATEs of core/layout/layout_text.cpp: 22P02 for text that does not parse, and 22023
-- for a value that is out of range.

CREATE FUNCTION _snowflake.refuse_layout(layout text, state text, cause text, topic text) RETURNS void
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RAISE USING ERRCODE = state, MESSAGE = format('invalid snowflake layout: "%s"', left(layout, 200)),
        DETAIL = cause || '.',
        HINT = CASE topic
            WHEN 'epoch' THEN 'Give Unix milliseconds, or an ISO date or time such as 2024-01-01T00:00:00Z.'
            WHEN 'tick' THEN 'Give whole milliseconds from 1ms to 1s, as in tick=10ms.'
            WHEN 'widths' THEN 'List every field from high to low, time first, as in time=41 worker=10 sequence=12. '
                               'They total 64 at most, and only time may exceed 31.'
            WHEN 'keys' THEN 'The keys are epoch, tick, time, datacenter, worker, process and sequence.'
            ELSE format('Write a preset (%s), then any key=value pairs, as in ''default, epoch=2024-01-01''.',
                        array_to_string(_snowflake.preset_names(), ', ')) END;
END
$$;

CREATE FUNCTION _snowflake.whole_number(value text) RETURNS numeric
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN CASE WHEN value ~ '^-?[0-9]+$' THEN value::numeric END;

CREATE FUNCTION _snowflake.read_epoch(layout text, value text) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    number numeric := _snowflake.whole_number(value);
    ms numeric := coalesce(number, _snowflake.parse_iso_time(value));
BEGIN
    IF number <> 0 AND abs(number) < 1e11 THEN
        PERFORM _snowflake.refuse_layout(layout, '22023', 'The epoch looks like seconds, not milliseconds', 'epoch');
    ELSIF ms IS NULL THEN
        PERFORM _snowflake.refuse_layout(layout, '22P02', 'The epoch is not a time', 'epoch');
    ELSIF ms NOT BETWEEN -62135596800000 AND 253402300799999 THEN
        PERFORM _snowflake.refuse_layout(layout, '22023', 'The epoch is outside the years 1 to 9999', 'epoch');
    END IF;
    RETURN ms::bigint;
END
$$;

CREATE FUNCTION _snowflake.read_tick(layout text, value text) RETURNS int
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    piece text[] := regexp_match(value, '^(-?\d+) ?(m?s)?$');
    ms numeric := piece[1]::numeric * CASE piece[2] WHEN 's' THEN 1000 ELSE 1 END;
BEGIN
    IF ms IS NULL THEN
        PERFORM _snowflake.refuse_layout(layout, '22P02', 'The tick is not a whole number of ms or s', 'tick');
    ELSIF ms NOT BETWEEN 1 AND 1000 THEN
        PERFORM _snowflake.refuse_layout(layout, '22023', 'The tick is out of range', 'tick');
    END IF;
    RETURN ms::int;
END
$$;

CREATE FUNCTION _snowflake.read_width(layout text, field text, value text, is_first boolean) RETURNS int
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    bits numeric := _snowflake.whole_number(value);
BEGIN
    IF field NOT IN ('time', 'datacenter', 'worker', 'process', 'sequence') THEN
        PERFORM _snowflake.refuse_layout(layout, '22P02', format('There is no key "%s"', field), 'keys');
    ELSIF bits IS NULL THEN
        PERFORM _snowflake.refuse_layout(layout, '22P02', 'A width is not a whole number', 'widths');
    ELSIF is_first AND field <> 'time' THEN
        PERFORM _snowflake.refuse_layout(layout, '22023', 'The widths do not start with time', 'widths');
    ELSIF NOT (CASE field WHEN 'time' THEN bits BETWEEN 1 AND 64 ELSE bits BETWEEN 0 AND 31 END) THEN
        PERFORM _snowflake.refuse_layout(layout, '22023', 'A width is out of range', 'widths');
    END IF;
    RETURN bits::int;
END
$$;

CREATE FUNCTION _snowflake.parse_pairs(layout text) RETURNS _snowflake.parsed_layout
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    -- A word, and its value if "=" follows. A time of day or a unit after the value belongs to it.
    pair_pattern CONSTANT text :=
        '(?=[^\s,])([^\s,=]*)(?:\s*=\s*([^\s,]*(?: (?:[^\s,]{2}:[^\s,]*|m?s(?![^\s,])))?))?';
    base _snowflake.parsed_layout := _snowflake.preset('default');
    pair text[] COLLATE "C";
    seen text[] COLLATE "C" := '{}'::text[];
    fields text[] := '{}'::text[];
    widths int[] := '{}'::int[];
    total_bits int := 0;
BEGIN
    IF octet_length(layout) > 1024 THEN
        PERFORM _snowflake.refuse_layout(layout, '22023', 'The text is longer than 1024 bytes', 'form');
    END IF;
    FOR pair IN SELECT regexp_matches(lower(layout COLLATE "C"), pair_pattern, 'g') LOOP
        IF pair[2] IS NULL AND seen = '{}' AND pair[1] = ANY (_snowflake.preset_names()) THEN
            base := _snowflake.preset(pair[1]);
        ELSIF pair[2] IS NULL THEN
            PERFORM _snowflake.refuse_layout(layout, '22P02',
                format('"%s" is neither a preset in first place nor a key with a value', pair[1]), 'form');
        ELSIF pair[1] = ANY (seen) THEN
            PERFORM _snowflake.refuse_layout(layout, '22P02', 'A key is given twice', 'keys');
        ELSIF pair[1] = 'epoch' THEN
            base.epoch_ms := _snowflake.read_epoch(layout, pair[2]);
        ELSIF pair[1] = 'tick' THEN
            base.tick_ms := _snowflake.read_tick(layout, pair[2]);
        ELSE
            widths := widths || _snowflake.read_width(layout, pair[1], pair[2], fields = '{}');
            fields := fields || pair[1];
            total_bits := total_bits + widths[cardinality(widths)];
        END IF;
        seen := seen || pair[1];
    END LOOP;
    IF seen = '{}' THEN
        PERFORM _snowflake.refuse_layout(layout, '22P02', 'The text is empty', 'form');
    ELSIF total_bits > 64 THEN
        PERFORM _snowflake.refuse_layout(layout, '22023', 'The widths total more than 64 bits', 'widths');
    ELSIF cardinality(fields) = 1 THEN
        PERFORM _snowflake.refuse_layout(layout, '22023', 'Only time has a width', 'widths');
    END IF;
    RETURN CASE WHEN fields = '{}' THEN _snowflake.with_limits(base)
                ELSE _snowflake.make_layout(base.epoch_ms, base.tick_ms, fields, widths) END;
END
$$;

-- For a constant, the planner calls this once and keeps the result.
CREATE FUNCTION _snowflake.parse(layout text) RETURNS _snowflake.parsed_layout
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SECURITY DEFINER AS $$
BEGIN
    RETURN coalesce(_snowflake.preset(layout), _snowflake.parse_pairs(layout));
END
$$;
