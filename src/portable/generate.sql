-- The worker number fills the worker field, and what is left of it the datacenter field.
CREATE FUNCTION _snowflake.pack(layout _snowflake.parsed_layout, tick bigint, worker int, sequence bigint)
RETURNS bigint
LANGUAGE sql IMMUTABLE
RETURN (tick << (layout).time_shift) | (sequence << (layout).sequence_shift)
    | ((worker & ((1::bigint << (layout).worker_bits) - 1)) << (layout).worker_shift)
    | ((worker >> (layout).worker_bits)::bigint << (layout).datacenter_shift);

-- The ID for a draw in a layout with a tick of 1 ms. NULL unless the draw is of the clock's millisecond and within
-- the layout's sequence numbers.
CREATE FUNCTION _snowflake.id_of_draw(layout _snowflake.parsed_layout, worker int, drawn bigint) RETURNS bigint
LANGUAGE sql VOLATILE
RETURN CASE WHEN (layout).tick_ms = 1 AND _snowflake.worker_fits(layout, worker)
                AND _snowflake.clock_is_at(drawn >> 20)
                AND drawn & ((1 << 20) - 1) < _snowflake.usable_draws(1::bigint << (layout).sequence_bits)
                AND (drawn >> 20) - (layout).epoch_ms BETWEEN 0 AND (layout).last_tick
            THEN _snowflake.pack(layout, (drawn >> 20) - (layout).epoch_ms, worker, drawn & 65535) END;

-- One try, by the holder of the counter's lock: an ID, or else the time at which to try again.
-- A longer tick is cut into slots, each with a share of its sequence numbers. A slot is one millisecond, unless
-- there are fewer sequence numbers than that, and it uses the draws of its first millisecond.
CREATE FUNCTION _snowflake.step(
    layout _snowflake.parsed_layout, worker int, now_ms bigint, OUT id bigint, OUT ready_at_ms bigint)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    sequence_numbers bigint := 1::bigint << layout.sequence_bits;
    slot_length_ms bigint := (layout.tick_ms + sequence_numbers - 1) / sequence_numbers;
    slots bigint := (layout.tick_ms + slot_length_ms - 1) / slot_length_ms;
    per_slot bigint := _snowflake.usable_draws(sequence_numbers / slots);
    tick bigint := (now_ms - layout.epoch_ms) / layout.tick_ms;
    slot bigint := (now_ms - layout.epoch_ms) % layout.tick_ms / slot_length_ms;
    slot_ms bigint := layout.epoch_ms + tick * layout.tick_ms + slot * slot_length_ms;
    counter_ms bigint := _snowflake.counter_ms();
    draw bigint;
BEGIN
    IF now_ms < layout.epoch_ms OR tick > layout.last_tick OR slot_ms > now_ms THEN
        RAISE datetime_field_overflow USING
            MESSAGE = CASE WHEN now_ms < layout.epoch_ms THEN 'the layout''s epoch is in the future'
                           ELSE 'the layout''s time bits are spent' END,
            DETAIL = _snowflake.describe_span(layout), HINT = 'Check the clock, and the layout''s epoch.';
    ELSIF counter_ms < slot_ms - 1000 THEN  -- idle, or just set back by a restore: this slot may have been used
        PERFORM _snowflake.close_millisecond(now_ms);
    ELSIF counter_ms < slot_ms THEN
        draw := setval('_snowflake.counter', _snowflake.counter_at(slot_ms)) - _snowflake.counter_at(slot_ms);
    ELSIF counter_ms = slot_ms THEN
        draw := nextval('_snowflake.counter') - _snowflake.counter_at(slot_ms);
    ELSE
        PERFORM _snowflake.check_clock(counter_ms, now_ms);
    END IF;
    IF draw BETWEEN 0 AND per_slot - 1 THEN
        id := _snowflake.pack(layout, tick, worker, slot * per_slot + draw);
    ELSE
        ready_at_ms := greatest(counter_ms,
                                least(slot_ms + slot_length_ms, layout.epoch_ms + (tick + 1) * layout.tick_ms));
    END IF;
END
$$;

CREATE FUNCTION _snowflake.next_id_under_lock(layout _snowflake.parsed_layout, worker int) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    spin_ms CONSTANT int := 2;
    now_ms bigint;
    outcome record;
    sleep_ms bigint;
    slept_ms bigint := 0;
BEGIN
    IF _snowflake.worker_fits(layout, worker) IS NOT TRUE THEN
        PERFORM _snowflake.check_worker(layout, worker);
    END IF;
    WHILE slept_ms < 2 * _snowflake.max_wait_ms() LOOP
        BEGIN
            PERFORM _snowflake.lock_counter();
            now_ms := _snowflake.clock_ms();
            outcome := _snowflake.step(layout, worker, now_ms);
            -- Keep the lock for a short wait, or callers with roomier layouts could take every millisecond first.
            -- pg_sleep() would keep it for as long as the clock stepped back meanwhile.
            IF outcome.ready_at_ms - now_ms <= spin_ms THEN
                FOR spin IN 1..100000 LOOP
                    EXIT WHEN _snowflake.clock_ms() NOT BETWEEN now_ms AND outcome.ready_at_ms - 1;
                END LOOP;
                now_ms := _snowflake.clock_ms();
                outcome := _snowflake.step(layout, worker, now_ms);
            END IF;
            RAISE SQLSTATE 'SF001';
        EXCEPTION WHEN SQLSTATE 'SF001' THEN  -- the rollback releases the lock, and does not undo setval()
            IF outcome.id IS NOT NULL THEN
                RETURN outcome.id;
            END IF;
        END;
        sleep_ms := least(greatest(outcome.ready_at_ms - now_ms - spin_ms, 1), 100);
        PERFORM pg_sleep(sleep_ms / 1000.0);
        slept_ms := slept_ms + sleep_ms;
    END LOOP;
    RAISE SQLSTATE '55S01' USING MESSAGE = format('no ID could be issued within %s s', slept_ms / 1000),
        DETAIL = 'The clock keeps going back, or other connections took each new tick first.',
        HINT = 'Retry. If it recurs, check the clock.';
END
$$;

-- Only a transaction that wrote WAL waits for a flush when it commits, and nextval() seldom writes any. So each
-- transaction writes some with its first ID, and notes that in a setting that ends with it.
CREATE FUNCTION _snowflake.write_wal_once() RETURNS boolean
LANGUAGE sql VOLATILE
RETURN current_setting('snowflake_portable.wrote_wal', true) IS NOT DISTINCT FROM '1'
    OR set_config('snowflake_portable.wrote_wal', setval('_snowflake.commit_flush', 1)::text, true) IS NOT NULL;

-- lastval() gives this connection's value of the sequence that nextval() touched last, and setval() sets that value.
-- The arguments run in order, so the draw for `id` comes before this nextval().
CREATE FUNCTION _snowflake.hand_out(id bigint) RETURNS bigint
LANGUAGE sql VOLATILE
RETURN setval('_snowflake.last_id', id, nextval('_snowflake.last_id') IS NOT NULL AND _snowflake.write_wal_once());
