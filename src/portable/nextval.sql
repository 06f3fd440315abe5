-- A NULL worker is the database's own.
-- A SET search_path would add much to the cost of an ID. So this body has no operator and no bare name, and
-- leaves the arithmetic to functions whose names were resolved when they were created.
-- The layout is spelt out so that the expanded call reads each field directly, which saves a tenth of the cost.
CREATE FUNCTION _snowflake.issue_id(layout _snowflake.parsed_layout, worker _snowflake.chosen_worker) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    mark_us bigint := _snowflake.begin_call();
    instant bigint := _snowflake.take_instant(mark_us, _snowflake.is_quick(layout.tick_ms, layout.sequence_bits));
BEGIN
    RETURN _snowflake.hand_out(coalesce(
        _snowflake.quick_id(
            ROW(layout.epoch_ms, layout.tick_ms, layout.last_tick, layout.last_id,
                layout.time_bits, layout.datacenter_bits, layout.worker_bits, layout.process_bits,
                layout.sequence_bits, layout.time_shift, layout.datacenter_shift, layout.worker_shift,
                layout.process_shift, layout.sequence_shift)::_snowflake.parsed_layout,
            coalesce(worker, _snowflake.worker_number()), mark_us, instant),
        CASE WHEN instant IS NULL AND _snowflake.is_quick(layout.tick_ms, layout.sequence_bits)
             THEN _snowflake.id_of_draw(layout, coalesce(worker, _snowflake.worker_number()), mark_us) END,
        _snowflake.next_id_under_lock(layout, coalesce(worker, _snowflake.worker_number()))));
END
$$;

-- Calls that are under way while release 0.2.0 is updated run this, so it must stay in PL/pgSQL.
CREATE FUNCTION _snowflake.next_id(layout _snowflake.parsed_layout, worker int) RETURNS bigint
LANGUAGE plpgsql AS $$
BEGIN
    RETURN _snowflake.issue_id(layout, _snowflake.unreserved(worker));
END
$$;

-- Never runs. Citus gives a node what a table's default names before it makes the table there, and cannot see what
-- PL/pgSQL calls. This much brings prepare_node() and the state. On Citus, name_internals() names the rest.
CREATE FUNCTION _snowflake.needed_first() RETURNS bigint
LANGUAGE sql VOLATILE
RETURN num_nulls(NULL::_snowflake.parsed_layout, _snowflake.begin_call(), _snowflake.shared_state(),
                 _snowflake.dumped_old_keys());

CREATE FUNCTION snowflake_nextval() RETURNS bigint
LANGUAGE sql VOLATILE
RETURN CASE WHEN false THEN _snowflake.needed_first()
            ELSE _snowflake.issue_id(_snowflake.assumed_generator(), NULL) END;

CREATE FUNCTION snowflake_nextval(layout snowflake_layout) RETURNS bigint
LANGUAGE sql VOLATILE
RETURN CASE WHEN false THEN _snowflake.needed_first()
            WHEN layout IS NOT NULL THEN _snowflake.issue_id(_snowflake.announced(layout), NULL) END;

CREATE FUNCTION snowflake_nextval(layout snowflake_layout, worker int) RETURNS bigint
LANGUAGE sql VOLATILE
RETURN CASE WHEN layout IS NOT NULL AND worker IS NOT NULL
            THEN _snowflake.next_id(_snowflake.announced(layout), worker) END;

CREATE FUNCTION snowflake_nextvals(count bigint, layout snowflake_layout DEFAULT 'default') RETURNS SETOF bigint
LANGUAGE plpgsql VOLATILE STRICT SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    parsed _snowflake.parsed_layout := _snowflake.announced(layout);
BEGIN
    IF count < 0 THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('count %s is negative', count), HINT = 'Ask for zero or more IDs.';
    END IF;
    WHILE count > 0 LOOP
        RETURN NEXT _snowflake.issue_id(parsed, NULL);
        count := count - 1;
    END LOOP;
END
$$;

CREATE FUNCTION snowflake_lastval() RETURNS bigint
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN currval('_snowflake.last_id');
EXCEPTION WHEN object_not_in_prerequisite_state THEN
    RAISE object_not_in_prerequisite_state USING
        MESSAGE = 'snowflake_lastval() is not yet defined in this session',
        DETAIL = 'This connection has received no ID, or has run DISCARD since.',
        HINT = 'Call it after snowflake_nextval(), or use INSERT ... RETURNING.';
END
$$;

CREATE FUNCTION _snowflake.reset_clock_as_owner(_snowflake.reset_permit) RETURNS tstzrange
LANGUAGE sql VOLATILE STRICT SECURITY DEFINER RETURN _snowflake.reset_clock();

CREATE FUNCTION snowflake_reset_clock() RETURNS tstzrange
LANGUAGE sql VOLATILE RETURN _snowflake.reset_clock_as_owner(true);
