-- The mark counts down, so that a script which adds to every sequence can never put it into the future.
CREATE FUNCTION _snowflake.stored_mark(instant bigint) RETURNS bigint
LANGUAGE sql IMMUTABLE RETURN (1::bigint << 62) - (instant << 8);

-- README.md says what each sequence is for. Release 0.2.0 had all but the mark, and its counter held a millisecond
-- in all bits above the lowest 20.
DO $$
DECLARE
    reached_us bigint;
BEGIN
    IF to_regclass('_snowflake.mark') IS NOT NULL THEN
        RETURN;
    ELSIF to_regclass('_snowflake.counter') IS NULL THEN
        CREATE SEQUENCE _snowflake.commit_flush;
        CREATE SEQUENCE _snowflake.counter MINVALUE 0;
        CREATE SEQUENCE _snowflake.last_id MINVALUE 0;
    END IF;
    CREATE SEQUENCE _snowflake.mark;

    -- Each ID draws from these, which must not fail whatever they were set to. Altering them waits for the
    -- transactions that have taken an ID, so it is done in the order in which a call locks them.
    ALTER SEQUENCE _snowflake.counter CYCLE;
    ALTER SEQUENCE _snowflake.last_id CYCLE;
    -- 0.2.0 spread a tick's sequence numbers differently. So skip a second, which is the longest tick.
    reached_us := ((pg_sequence_last_value('_snowflake.counter') >> 20) + 1000) * 1000;
    PERFORM setval('_snowflake.mark', _snowflake.stored_mark(reached_us));

    IF to_regproc('_snowflake.step') IS NOT NULL THEN
        DROP FUNCTION _snowflake.step, _snowflake.id_of_draw, _snowflake.pack, _snowflake.check_clock,
            _snowflake.max_wait_ms, _snowflake.close_millisecond, _snowflake.usable_draws, _snowflake.lock_counter,
            _snowflake.counter_ms, _snowflake.counter_at;
    END IF;

    COMMENT ON SEQUENCE _snowflake.counter IS 'The instant of the last snowflake ID';
    COMMENT ON SEQUENCE _snowflake.mark IS 'An instant that no snowflake ID has passed; it counts down as time goes on';
    COMMENT ON SEQUENCE _snowflake.commit_flush IS 'Set so that a transaction that took IDs flushes the WAL';
    COMMENT ON SEQUENCE _snowflake.last_id IS 'Passes a connection''s last ID to lastval() and snowflake_lastval()';
END
$$;

-- PostgreSQL 14 has no unlogged sequences, so a database that comes from there gets them with its next update.
DO $$
BEGIN
    IF current_setting('server_version_num')::int >= 150000
        AND (SELECT relpersistence FROM pg_class WHERE oid = '_snowflake.counter'::regclass) = 'p'
    THEN
        ALTER SEQUENCE _snowflake.counter RESTART;  -- a crash takes it back to its value here
        ALTER SEQUENCE _snowflake.counter SET UNLOGGED;
        ALTER SEQUENCE _snowflake.last_id SET UNLOGGED;
    END IF;
END
$$;
