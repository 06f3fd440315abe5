DO $$
BEGIN
    IF to_regclass('_snowflake.counter') IS NOT NULL THEN
        RETURN;
    END IF;
    CREATE SEQUENCE _snowflake.counter MINVALUE 0;
    COMMENT ON SEQUENCE _snowflake.counter IS 'Keeps snowflake IDs unique; never set it or draw from it';
    CREATE SEQUENCE _snowflake.commit_flush;
    COMMENT ON SEQUENCE _snowflake.commit_flush IS 'Set so that a transaction that took IDs flushes the WAL';
    CREATE SEQUENCE _snowflake.last_id MINVALUE 0;
    IF current_setting('server_version_num')::int >= 150000 THEN
        ALTER SEQUENCE _snowflake.last_id SET UNLOGGED;
    END IF;
END
$$;

-- Each ID draws from last_id, which must not fail whatever it was set to. Release 0.2.0 made it without CYCLE.
DO $$
BEGIN
    IF NOT (SELECT s.seqcycle FROM pg_sequence s WHERE s.seqrelid = '_snowflake.last_id'::regclass) THEN
        ALTER SEQUENCE _snowflake.last_id CYCLE;
        COMMENT ON SEQUENCE _snowflake.last_id IS 'Passes a connection''s last ID to lastval() and snowflake_lastval()';
    END IF;
END
$$;
