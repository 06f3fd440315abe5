CREATE SEQUENCE _snowflake.mark MINVALUE 0;
COMMENT ON SEQUENCE _snowflake.mark
    IS 'A time, in Unix milliseconds, that no snowflake ID of this database has reached; never set it';
SELECT pg_catalog.setval('_snowflake.mark', 0);
