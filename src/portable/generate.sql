-- Makes IDs of instants. A tick is cut into slots, one for each sequence number, and no shorter than a microsecond.
-- An ID belongs to whoever takes the last instant of its slot.

CREATE FUNCTION _snowflake.slot_us(tick_ms int, sequence_bits int) RETURNS int
LANGUAGE sql IMMUTABLE RETURN ((tick_ms * 1000 - 1) >> sequence_bits) + 1;

CREATE FUNCTION _snowflake.us_into_tick(layout _snowflake.parsed_layout, instant bigint) RETURNS bigint
LANGUAGE sql IMMUTABLE RETURN (instant - (layout).epoch_ms * 1000) % ((layout).tick_ms * 1000);

CREATE FUNCTION _snowflake.slot_end(layout _snowflake.parsed_layout, instant bigint, slot_us int) RETURNS bigint
LANGUAGE sql IMMUTABLE
RETURN instant - 1 + least(slot_us - _snowflake.us_into_tick(layout, instant) % slot_us,
                           (layout).tick_ms * 1000 - _snowflake.us_into_tick(layout, instant));

-- NULL outside the layout's span. The worker number fills the worker field, and what is left the datacenter field.
CREATE FUNCTION _snowflake.id_at(layout _snowflake.parsed_layout, worker int, instant bigint, slot_us int)
RETURNS bigint
LANGUAGE sql IMMUTABLE
RETURN CASE WHEN instant / 1000 >= (layout).epoch_ms
                AND (instant / 1000 - (layout).epoch_ms) / (layout).tick_ms <= (layout).last_tick
    THEN (((instant / 1000 - (layout).epoch_ms) / (layout).tick_ms) << (layout).time_shift)
        | ((_snowflake.us_into_tick(layout, instant) / slot_us) << (layout).sequence_shift)
        | ((worker & ((1::bigint << (layout).worker_bits) - 1)) << (layout).worker_shift)
        | ((worker >> (layout).worker_bits)::bigint << (layout).datacenter_shift) END;

-- The quick way serves a layout whose slots are one microsecond.
CREATE FUNCTION _snowflake.is_quick(tick_ms int, sequence_bits int) RETURNS boolean
LANGUAGE sql IMMUTABLE RETURN _snowflake.slot_us(tick_ms, sequence_bits) = 1;

CREATE FUNCTION _snowflake.quick_id(layout _snowflake.parsed_layout, worker int, mark_us bigint, instant bigint)
RETURNS bigint
LANGUAGE sql IMMUTABLE
RETURN CASE WHEN _snowflake.mark_covers(mark_us, instant) AND _snowflake.worker_fits(layout, worker)
            THEN _snowflake.id_at(layout, worker, instant, 1) END;

-- The quick way, tried again while the lock is busy. A try adds a microsecond to a counter that the clock has not
-- passed, so a fast processor would outrun the clock if it did not wait for that. This body needs no search_path.
-- A call of release 0.2.0 that waited for the update begins here, with a draw for `mark_us`.
CREATE FUNCTION _snowflake.id_of_draw(layout _snowflake.parsed_layout, worker int, mark_us bigint) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    instant bigint;
BEGIN
    mark_us := _snowflake.begin_call();
    FOR attempt IN 1..40 LOOP
        instant := _snowflake.take_instant(
            mark_us, _snowflake.is_quick(layout.tick_ms, layout.sequence_bits) AND _snowflake.clock_is_past_counter());
        EXIT WHEN instant IS NOT NULL;
    END LOOP;
    RETURN _snowflake.quick_id(layout, worker, mark_us, instant);
END
$$;

-- Holds the lock over the end of the present slot, and moves the mark on when that is due. Returns the slot's last
-- instant, or NULL if the lock stays busy, the slot is taken, or its end is further off than `hold_us`.
CREATE FUNCTION _snowflake.take_slot(layout _snowflake.parsed_layout, slot_us int, hold_us int) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    mark_us bigint;
    counter bigint;
    now_us bigint;
    instant bigint;
    taken bigint;
BEGIN
    -- Queueing for the lock would keep it busy, and so shut the quick way for everyone.
    FOR attempt IN 1..100 LOOP
        CONTINUE WHEN NOT pg_try_advisory_xact_lock(_snowflake.counter_lock(), 1);
        mark_us := _snowflake.mark_us();
        counter := pg_sequence_last_value('_snowflake.counter');
        now_us := _snowflake.clock_us();
        instant := _snowflake.slot_end(layout, now_us, slot_us);
        IF instant <= _snowflake.last_instant(mark_us, counter) THEN
            PERFORM _snowflake.check_clock(_snowflake.last_instant(mark_us, counter), now_us);
        ELSIF instant - now_us <= hold_us AND _snowflake.spin_past(_snowflake.set_last_instant(mark_us, instant)) THEN
            taken := instant;
        END IF;
        EXIT;
    END LOOP;
    RAISE SQLSTATE 'SF001';
EXCEPTION WHEN SQLSTATE 'SF001' THEN  -- the rollback releases the lock, and does not undo setval()
    RETURN taken;
END
$$;

-- The way for any layout.
CREATE FUNCTION _snowflake.next_id_under_lock(layout _snowflake.parsed_layout, worker int) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    slot_us CONSTANT int := _snowflake.slot_us(layout.tick_ms, layout.sequence_bits);
    -- The lock is taken only this long before a slot's end, which leaves it free for other layouts.
    hold_us CONSTANT int := least(greatest(slot_us / 2, 100), 2000);
    limit_ms CONSTANT int := 2 * _snowflake.max_wait_us() / 1000;
    slept_ms int := 0;
    sleep_ms int;
    backoff_ms int := 1;
    now_us bigint;
    instant bigint;
    id bigint;
BEGIN
    IF _snowflake.worker_fits(layout, worker) IS NOT TRUE THEN
        PERFORM _snowflake.check_worker(layout, worker);
    END IF;
    WHILE slept_ms < limit_ms LOOP
        sleep_ms := 1;
        now_us := _snowflake.clock_us();
        IF _snowflake.id_at(layout, worker, now_us, slot_us) IS NULL THEN
            RAISE datetime_field_overflow USING
                MESSAGE = CASE WHEN now_us / 1000 < layout.epoch_ms THEN 'the layout''s epoch is in the future'
                               ELSE 'the layout''s time bits are spent' END,
                DETAIL = _snowflake.describe_span(layout), HINT = 'Check the clock, and the layout''s epoch.';
        ELSIF slot_us <= hold_us OR _snowflake.slot_end(layout, now_us, slot_us) - now_us <= 2 * hold_us
                AND _snowflake.spin_past(_snowflake.slot_end(layout, now_us, slot_us) - hold_us) THEN
            instant := _snowflake.take_slot(layout, slot_us, hold_us);
            id := _snowflake.id_at(layout, worker, instant, slot_us);
            IF id IS NOT NULL THEN
                RETURN id;
            END IF;
            -- The lock's holder may be waiting for a processor, which many callers that poll would keep from it.
            sleep_ms := backoff_ms;
            backoff_ms := least(2 * backoff_ms, 32);
        END IF;
        PERFORM pg_sleep(sleep_ms / 1000.0);
        slept_ms := slept_ms + sleep_ms;
    END LOOP;
    RAISE SQLSTATE '55S01' USING MESSAGE = format('no ID could be issued within %s s', limit_ms / 1000),
        DETAIL = 'The clock keeps going back, or other connections kept the lock or took each new tick first.',
        HINT = 'Retry. If it recurs, check the clock.';
END
$$;

-- lastval() gives this connection's value of the sequence that nextval() touched last, and setval() sets that value.
-- The arguments run in order, so the draw for `id` comes before this nextval().
CREATE FUNCTION _snowflake.hand_out(id bigint) RETURNS bigint
LANGUAGE sql VOLATILE RETURN setval('_snowflake.last_id', id, nextval('_snowflake.last_id') IS NOT NULL);
