-- Hands out instants, which are Unix microseconds. README.md has the invariant.
--
-- The counter is instant * 1024. Anyone may draw from it, which adds one and so can only make it later.
-- Locking: only the holder of the counter's lock sets the counter or the mark.

CREATE FUNCTION _snowflake.clock_us() RETURNS bigint
LANGUAGE sql VOLATILE RETURN (date_part('epoch', clock_timestamp()) * 1e6::float8)::bigint;

CREATE FUNCTION _snowflake.counter_lock() RETURNS int
LANGUAGE sql IMMUTABLE RETURN hashtext('snowflake portable edition');

CREATE FUNCTION _snowflake.max_wait_us() RETURNS bigint
LANGUAGE sql IMMUTABLE RETURN 5000000::bigint;

-- How far ahead the mark is set.
CREATE FUNCTION _snowflake.reserve_us() RETURNS bigint
LANGUAGE sql IMMUTABLE RETURN 100000::bigint;

-- Undoes stored_mark(), or gives 0. The left shift makes a negative number of what a reset leaves, below 2^61.
CREATE FUNCTION _snowflake.mark_us() RETURNS bigint
LANGUAGE sql VOLATILE
RETURN greatest((((1::bigint << 62) - least(pg_sequence_last_value('_snowflake.mark'), 1::bigint << 62)) << 2) >> 10,
                0);

-- Half of the reserve is kept, so that the mark stays past the last ID after a script has added to it.
-- Each argument appears once, or a call with a draw for one would not be expanded.
CREATE FUNCTION _snowflake.mark_covers(mark_us bigint, instant bigint) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN (mark_us - 1 - instant) / (_snowflake.reserve_us() / 2) = 1;

-- No later instant has been handed out. A counter outside the mark's reserve was left by a crash or a script.
CREATE FUNCTION _snowflake.last_instant(mark_us bigint, counter bigint) RETURNS bigint
LANGUAGE sql IMMUTABLE
RETURN CASE WHEN mark_us - (counter >> 10) BETWEEN 0 AND _snowflake.reserve_us() THEN counter >> 10 ELSE mark_us END;

CREATE FUNCTION _snowflake.last_instant() RETURNS bigint
LANGUAGE sql VOLATILE
RETURN _snowflake.last_instant(_snowflake.mark_us(), pg_sequence_last_value('_snowflake.counter'));

-- For the holder of the lock.
CREATE FUNCTION _snowflake.set_last_instant(mark_us bigint, instant bigint) RETURNS bigint
LANGUAGE sql VOLATILE
RETURN CASE WHEN _snowflake.mark_covers(mark_us, instant)
                 OR setval('_snowflake.mark', _snowflake.stored_mark(instant + _snowflake.reserve_us())) IS NOT NULL
            THEN setval('_snowflake.counter', instant << 10) >> 10 END;

-- Returns the mark. A transaction's first call also does two things, and notes that in a setting that ends with it.
-- It writes WAL, since most IDs write none, and a commit would then not wait for a flush. (The value is above any
-- MINVALUE that a script would give.) And it locks the sequences in the order of their names, as a script that alters
-- them is likely to. So no call waits for a script while it has the counter's lock.
CREATE FUNCTION _snowflake.begin_call() RETURNS bigint
LANGUAGE sql VOLATILE
RETURN CASE WHEN NOT _snowflake.node_is_prepared() THEN NULL
            WHEN current_setting('snowflake_portable.has_begun', true) = 'on'
                 OR num_nulls(setval('_snowflake.commit_flush', 1::bigint << 56),
                              pg_sequence_last_value('_snowflake.counter'),
                              pg_sequence_last_value('_snowflake.last_id'),
                              set_config('snowflake_portable.has_begun', 'on', true)) IS NOT NULL
            THEN _snowflake.mark_us() END;

-- Takes the clock's instant, or the one after the last if that is later. The caller must check that the mark covers
-- it. NULL if it is not `wanted`, the mark does not cover the counter, the lock is busy, or the clock does not pass
-- the instant at once.
--
-- This lock is the session's, so nothing may fail while it is held. The draw just before it meets every error and
-- wait that the counter can cause, and one that the mark covers shows that the counter has room for the present.
-- A cancel is noticed between statements and in a function that is not expanded, so the rest is one expression of
-- built-in functions, and watches the clock without a loop.
CREATE FUNCTION _snowflake.take_instant(mark_us bigint, wanted boolean) RETURNS bigint
LANGUAGE sql VOLATILE
RETURN CASE
    WHEN NOT wanted THEN NULL
    WHEN NOT _snowflake.mark_covers(mark_us, nextval('_snowflake.counter') >> 10) THEN NULL
    WHEN NOT pg_try_advisory_lock(_snowflake.counter_lock(), 1) THEN NULL
    WHEN setval('_snowflake.counter', greatest(
             (pg_sequence_last_value('_snowflake.counter') >> 10) + 1,
             (date_part('epoch', clock_timestamp()) * 1e6::float8)::bigint) << 10) >> 10
                                         < (date_part('epoch', clock_timestamp()) * 1e6::float8)::bigint
         OR currval('_snowflake.counter') >> 10 < (date_part('epoch', clock_timestamp()) * 1e6::float8)::bigint
         OR currval('_snowflake.counter') >> 10 < (date_part('epoch', clock_timestamp()) * 1e6::float8)::bigint
         OR currval('_snowflake.counter') >> 10 < (date_part('epoch', clock_timestamp()) * 1e6::float8)::bigint
        THEN CASE WHEN pg_advisory_unlock(_snowflake.counter_lock(), 1) THEN currval('_snowflake.counter') >> 10 END
    WHEN pg_advisory_unlock(_snowflake.counter_lock(), 1) THEN NULL
END;

CREATE FUNCTION _snowflake.clock_is_past(instant bigint) RETURNS boolean
LANGUAGE sql VOLATILE RETURN _snowflake.clock_us() > instant;

CREATE FUNCTION _snowflake.clock_is_past_counter() RETURNS boolean
LANGUAGE sql VOLATILE RETURN _snowflake.clock_is_past(pg_sequence_last_value('_snowflake.counter') >> 10);

-- Whether the clock passed an instant that is near. pg_sleep() is too coarse, and would go on for as long as the clock
-- stepped back meanwhile. This body needs no search_path.
CREATE FUNCTION _snowflake.spin_past(instant bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    FOR spin IN 1..100000 LOOP
        IF _snowflake.clock_is_past(instant) THEN
            RETURN true;
        END IF;
    END LOOP;
    RETURN false;
END
$$;

CREATE FUNCTION _snowflake.check_clock(last_us bigint, now_us bigint) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF last_us - now_us > _snowflake.max_wait_us() THEN
        RAISE SQLSTATE '55S01' USING MESSAGE = 'the clock is behind IDs already issued',
            DETAIL = format('It reads %s, and the next ID must wait until %s.',
                            _snowflake.iso_time(_snowflake.time_at(now_us / 1000)),
                            _snowflake.iso_time(_snowflake.time_at(last_us / 1000))),
            HINT = 'Correct the clock, or retry later. If the clock is right now and was wrongly ahead before, the '
                   'database''s owner can run snowflake_reset_clock().';
    END IF;
END
$$;

-- As in the extension: from now on, no ID has a time before this one. An ID's time is the start of its tick, which
-- is up to 999 ms before its instant.
CREATE FUNCTION _snowflake.merge_mark(mark_ms bigint) RETURNS boolean
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF mark_ms NOT BETWEEN 0 AND 1::bigint << 42 THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('mark %s is out of range', mark_ms), HINT = 'Pass a time in Unix milliseconds.';
    END IF;
    PERFORM pg_advisory_xact_lock(_snowflake.counter_lock(), 1);
    IF (mark_ms + 999) * 1000 > _snowflake.last_instant() THEN
        PERFORM _snowflake.set_last_instant(_snowflake.mark_us(), (mark_ms + 999) * 1000);
    END IF;
    RAISE SQLSTATE 'SF001';
EXCEPTION WHEN SQLSTATE 'SF001' THEN  -- the rollback releases the lock, and does not undo setval()
    RETURN true;
END
$$;

-- The only step that takes the last instant back, and so the one way to repeat an ID.
CREATE FUNCTION _snowflake.reset_clock() RETURNS tstzrange
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    now_us bigint;
    given_up tstzrange := 'empty'::tstzrange;
BEGIN
    PERFORM pg_advisory_xact_lock(_snowflake.counter_lock(), 1);
    now_us := _snowflake.clock_us();
    IF _snowflake.last_instant() - now_us > _snowflake.max_wait_us() THEN
        given_up := tstzrange(_snowflake.time_at(now_us / 1000),
                              _snowflake.time_at(_snowflake.last_instant() / 1000 + 1));
        PERFORM _snowflake.set_last_instant(_snowflake.mark_us(), now_us);
    END IF;
    RAISE SQLSTATE 'SF001';
EXCEPTION WHEN SQLSTATE 'SF001' THEN
    RETURN given_up;
END
$$;
