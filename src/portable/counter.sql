-- The counter is millisecond * 2^20 + draws. README.md has the invariant.
--
-- Locking: anyone may draw with nextval(). Only the holder of the counter's lock may call setval(), and only with
-- a millisecond above the counter_ms() that it read under that lock.

CREATE FUNCTION _snowflake.counter_at(ms bigint) RETURNS bigint
LANGUAGE sql IMMUTABLE RETURN ms << 20;

-- The millisecond that the counter has reached. It rounds up from halfway, so that draws which go on meanwhile
-- cannot carry the counter into a millisecond that the lock's holder takes for unused.
CREATE FUNCTION _snowflake.counter_ms() RETURNS bigint
LANGUAGE sql VOLATILE RETURN (coalesce(pg_sequence_last_value('_snowflake.counter'), 0) + (1 << 19)) >> 20;

CREATE FUNCTION _snowflake.lock_counter() RETURNS void
LANGUAGE sql VOLATILE RETURN pg_advisory_xact_lock(hashtext('snowflake portable edition'), 1);

-- How many of a millisecond's draws become IDs, at most.
CREATE FUNCTION _snowflake.usable_draws(sequence_numbers bigint) RETURNS bigint
LANGUAGE sql IMMUTABLE RETURN least(sequence_numbers, 65536);

-- Moves the counter to a millisecond with nothing left to use.
CREATE FUNCTION _snowflake.close_millisecond(ms bigint) RETURNS bigint
LANGUAGE sql VOLATILE RETURN setval('_snowflake.counter', _snowflake.counter_at(ms) + 65536);

CREATE FUNCTION _snowflake.max_wait_ms() RETURNS int
LANGUAGE sql IMMUTABLE RETURN 5000;

CREATE FUNCTION _snowflake.check_clock(counter_ms bigint, now_ms bigint) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF counter_ms - now_ms > _snowflake.max_wait_ms() THEN
        RAISE SQLSTATE '55S01' USING MESSAGE = 'the clock is behind IDs already issued',
            DETAIL = format('It reads %s, and the next ID must wait until %s.',
                            _snowflake.iso_time(_snowflake.time_at(now_ms)),
                            _snowflake.iso_time(_snowflake.time_at(counter_ms))),
            HINT = 'Correct the clock, or retry later. If the clock is right now and was wrongly ahead before, the '
                   'database''s owner can run snowflake_reset_clock().';
    END IF;
END
$$;

-- As in the extension: from now on, no ID has a time before this one.
CREATE FUNCTION _snowflake.merge_mark(mark_ms bigint) RETURNS boolean
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF mark_ms NOT BETWEEN 0 AND 1::bigint << 42 THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('mark %s is out of range', mark_ms), HINT = 'Pass a time in Unix milliseconds.';
    END IF;
    PERFORM _snowflake.lock_counter();
    IF mark_ms > _snowflake.counter_ms() THEN
        PERFORM _snowflake.close_millisecond(mark_ms);
    END IF;
    RAISE SQLSTATE 'SF001';
EXCEPTION WHEN SQLSTATE 'SF001' THEN  -- the rollback releases the lock, and does not undo setval()
    RETURN true;
END
$$;

-- The one exception to the rule above, and so the one way to repeat an ID.
CREATE FUNCTION _snowflake.reset_clock() RETURNS tstzrange
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    now_ms bigint;
    given_up tstzrange := 'empty'::tstzrange;
BEGIN
    PERFORM _snowflake.lock_counter();
    now_ms := _snowflake.clock_ms();
    IF _snowflake.counter_ms() - now_ms > _snowflake.max_wait_ms() THEN
        given_up := tstzrange(_snowflake.time_at(now_ms), _snowflake.time_at(_snowflake.counter_ms() + 1));
        PERFORM _snowflake.close_millisecond(now_ms);
    END IF;
    RAISE SQLSTATE 'SF001';
EXCEPTION WHEN SQLSTATE 'SF001' THEN
    RETURN given_up;
END
$$;
