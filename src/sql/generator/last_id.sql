-- lastval() reads a sequence, so the library passes IDs to it through this one: see pg/generator/lastval.cpp.
-- With CYCLE no value that a script sets can make it fail, and with CACHE few statements touch its page.
DO $$
BEGIN
    EXECUTE pg_catalog.format('CREATE %s SEQUENCE _snowflake.last_id MINVALUE 0 CACHE 100 CYCLE',
        CASE WHEN pg_catalog.current_setting('server_version_num')::int >= 150000 THEN 'UNLOGGED' END);
END
$$;
COMMENT ON SEQUENCE _snowflake.last_id IS 'Passes a connection''s last ID to lastval(); its own value means nothing';
