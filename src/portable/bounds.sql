-- From times to IDs.

CREATE FUNCTION _snowflake.first_tick_from(ms bigint, layout _snowflake.parsed_layout) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (greatest(ms - (layout).epoch_ms, 0) + (layout).tick_ms - 1) / (layout).tick_ms;

CREATE FUNCTION _snowflake.first_id_of(tick bigint, layout _snowflake.parsed_layout) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN CASE WHEN tick <= (layout).last_tick THEN tick << (layout).time_shift END;

-- The lowest valid ID whose time is at or after `ms`, or NULL. With no operator it needs no costly SET search_path.
CREATE FUNCTION _snowflake.first_id_from(ms bigint, layout _snowflake.parsed_layout) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SECURITY DEFINER AS $$
DECLARE
    tick bigint := _snowflake.first_tick_from(ms, layout);
BEGIN
    RETURN _snowflake.first_id_of(tick, layout);
END
$$;

CREATE FUNCTION _snowflake.last_id_until(ms bigint, layout _snowflake.parsed_layout) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN ms IS NOT NULL THEN coalesce(_snowflake.first_id_from(ms + 1, layout) - 1, (layout).last_id) END;

CREATE FUNCTION _snowflake.lower_bound(ts timestamptz, inclusive boolean, layout snowflake_layout) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN _snowflake.first_id_from(
    CASE WHEN inclusive THEN ceil(_snowflake.unix_ms(ts)) ELSE floor(_snowflake.unix_ms(ts)) + 1 END::bigint,
    _snowflake.parse(layout));

CREATE FUNCTION _snowflake.upper_bound(ts timestamptz, inclusive boolean, layout snowflake_layout) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN _snowflake.last_id_until(
    CASE WHEN inclusive THEN floor(_snowflake.unix_ms(ts)) ELSE ceil(_snowflake.unix_ms(ts)) - 1 END::bigint,
    _snowflake.parse(layout));

CREATE FUNCTION _snowflake.min_id(ts timestamptz, layout snowflake_layout) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN ts IS NOT NULL AND layout IS NOT NULL
            THEN coalesce(_snowflake.lower_bound(ts, true, layout), 9223372036854775807) END;

-- Old keys are below every bound, so `id < snowflake_min_id(t)` would take their rows for older than any t. For a
-- statement that is written so, this gives the time from which that is true; otherwise NULL. It runs in planning.
CREATE FUNCTION _snowflake.settled_from() RETURNS timestamptz
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    bound CONSTANT text := '(?:\(\s*select\s+)?(?:[\w"]+\.)?"?snowflake_m(?:in|ax)_id"?\s*';
    statement text;
    flat text;
BEGIN
    IF _snowflake.has_citus() THEN  -- a worker has no table of records
        IF _snowflake.planned_old_keys() IS NULL THEN
            RETURN NULL;
        END IF;
    ELSIF NOT EXISTS (SELECT FROM _snowflake.old_key_records) THEN
        RETURN NULL;
    END IF;
    statement := _snowflake.planned_statement('[<>]', max_bytes => 65536);
    IF statement !~ '<|\)\s*>' THEN
        RETURN NULL;
    END IF;
    flat := regexp_replace(statement, bound || _snowflake.parentheses_pattern(), '@', 'g');
    flat := regexp_replace(flat, '\(+\s*(@|[\w".]+)\s*\)+(?:::\w+)?', ' \1 ', 'g');
    flat := regexp_replace(flat, '>=?\s*[01]\s*($|[;)]|[a-z])', '= \1', 'g');  -- `id > 0` leaves the old keys in
    flat := regexp_replace(flat, '@\)?\s*>=?\s*(?:[\w"]+\.)*([\w"]+)', '\1 < @', 'g');
    IF flat !~ '<=?\s*@' OR statement ~ '\msnowflake_timestamp"?\s*\([^()]*\)\s*(is\s+not\s+null|[<>])' THEN
        RETURN NULL;
    END IF;
    RETURN (
        WITH bounded AS (
            SELECT btrim(m[1], '"') AS col FROM regexp_matches(flat, '([\w"]+)\s*<=?\s*@', 'g') m
            EXCEPT  -- with a lower bound too, it is a range
            SELECT btrim(coalesce(m[1], m[2]), '"')
            FROM regexp_matches(flat, '([\w"]+)\s*(?:>|\sbetween\M)|[^\s<]\s*<=?\s*(?:[\w"]+\.)*([\w"]+)', 'g') m)
        SELECT max(c.older_than) FROM (
            SELECT max(old.older_than) AS older_than
            FROM bounded b, _snowflake.locked_relations() l
                JOIN pg_class t ON t.oid = l.rel AND t.relkind IN ('r', 'p')
                JOIN pg_attribute a ON a.attrelid = l.rel, _snowflake.old_keys(l.rel, a.attname) old
            WHERE lower(a.attname) = b.col AND _snowflake.has_name(statement, t.relname)
            -- Of several tables with a column of that name, the statement may mean one that has no old keys.
            GROUP BY b.col HAVING every(old.older_than IS NOT NULL) OR bool_or(old.older_than IS NOT NULL AND l.writes)
        ) c);
END
$$;

CREATE FUNCTION _snowflake.refuse_bound(ts timestamptz, settled_from timestamptz) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE COST 1 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RAISE invalid_parameter_value USING
        MESSAGE = format('cannot tell whether rows with old keys are from before %s', ts),
        DETAIL = format('The column has keys from before it generated IDs. They hold no time, and their rows are only '
                        'known to be older than %s.', settled_from),
        HINT = 'To leave those rows out, add the condition that snowflake_timestamp() of the column IS NOT NULL.';
END
$$;

CREATE FUNCTION _snowflake.settled_min_id(ts timestamptz, layout snowflake_layout, settled_from timestamptz)
RETURNS bigint LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN ts < settled_from THEN _snowflake.refuse_bound(ts, settled_from)
            ELSE _snowflake.min_id(ts, layout) END;

CREATE FUNCTION _snowflake.settled_max_id(ts timestamptz, layout snowflake_layout, settled_from timestamptz)
RETURNS bigint LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN ts < settled_from THEN _snowflake.refuse_bound(ts, settled_from)
            ELSE _snowflake.upper_bound(ts, true, layout) END;

-- On Citus, keep_bounds_whole() has the two above call this, which the planner does not expand.
CREATE FUNCTION _snowflake.whole_bound(
    ts timestamptz, layout _snowflake.parsed_layout, settled_from timestamptz, is_lower boolean) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN CASE
        WHEN ts < settled_from THEN _snowflake.refuse_bound(ts, settled_from)
        WHEN ts IS NULL OR layout IS NULL THEN NULL
        WHEN is_lower
            THEN coalesce(_snowflake.first_id_from(ceil(_snowflake.unix_ms(ts))::bigint, layout), 9223372036854775807)
        ELSE _snowflake.last_id_until(floor(_snowflake.unix_ms(ts))::bigint, layout) END;
END
$$;

CREATE FUNCTION snowflake_min_id(ts timestamptz, layout snowflake_layout) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN _snowflake.settled_min_id(ts, layout, _snowflake.settled_from());
CREATE FUNCTION snowflake_min_id(ts timestamptz) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN _snowflake.settled_min_id(ts, _snowflake.assumed_layout('snowflake_min_id'), _snowflake.settled_from());

CREATE FUNCTION snowflake_max_id(ts timestamptz, layout snowflake_layout) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN _snowflake.settled_max_id(ts, layout, _snowflake.settled_from());
CREATE FUNCTION snowflake_max_id(ts timestamptz) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN _snowflake.settled_max_id(ts, _snowflake.assumed_layout('snowflake_max_id'), _snowflake.settled_from());

-- A field's value, moved to its place in an ID.
CREATE FUNCTION _snowflake.placed(layout _snowflake.parsed_layout, field text, value int, bits int, shift int)
RETURNS bigint
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF value::bigint >> bits <> 0 THEN
        RAISE numeric_value_out_of_range USING
            MESSAGE = format('%s %s is out of range', field, value),
            DETAIL = format('Layout "%s" has %s %s bits.', _snowflake.layout_text(layout), bits, field),
            HINT = format('Pass a number from 0 to %s.', (1::bigint << bits) - 1);
    END IF;
    RETURN value::bigint << shift;
END
$$;

CREATE FUNCTION _snowflake.compose_parsed(
    ts timestamptz, worker int, sequence int, layout _snowflake.parsed_layout, datacenter int) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    elapsed_ms bigint := floor(_snowflake.unix_ms(ts))::bigint - layout.epoch_ms;
BEGIN
    IF elapsed_ms < 0 OR elapsed_ms / layout.tick_ms > layout.last_tick THEN
        RAISE datetime_field_overflow USING
            MESSAGE = format('time %s is outside the layout', ts), DETAIL = _snowflake.describe_span(layout),
            HINT = 'Pass a time in that range. For the bounds of a query, use snowflake_min_id and snowflake_max_id.';
    END IF;
    RETURN ((elapsed_ms / layout.tick_ms) << layout.time_shift)
        | _snowflake.placed(layout, 'worker', worker, layout.worker_bits, layout.worker_shift)
        | _snowflake.placed(layout, 'sequence', sequence, layout.sequence_bits, layout.sequence_shift)
        | _snowflake.placed(layout, 'datacenter', datacenter, layout.datacenter_bits, layout.datacenter_shift);
END
$$;

CREATE FUNCTION snowflake_compose(
    ts timestamptz, worker int, sequence int,
    layout snowflake_layout DEFAULT _snowflake.assumed_layout('snowflake_compose'), datacenter int DEFAULT 0)
RETURNS bigint
LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
RETURN _snowflake.compose_parsed(ts, worker, sequence, _snowflake.parse(layout), datacenter);
