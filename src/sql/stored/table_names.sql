-- 0.1.0 had tables in the extension's schema, and its dumps, its servers and its manual name them.
-- Each name is now a foreign table, which schema tools pass over and which, unlike a view, takes
-- TRUNCATE and needs no trigger. Such a table holds no rows. One that is inserted goes to the
-- function _snowflake.receive that takes its row type; the privilege to insert is all that it needs.
--
-- Each gives PUBLIC some privilege. GRANT ... ON ALL TABLES IN SCHEMA only warns about a table on
-- which the grantor has any, but fails on the others.

CREATE FOREIGN DATA WRAPPER _snowflake HANDLER _snowflake.table_name_handler;
CREATE SERVER _snowflake FOREIGN DATA WRAPPER _snowflake;

CREATE FOREIGN TABLE _snowflake_restored_marks (mark_ms bigint) SERVER _snowflake;
COMMENT ON FOREIGN TABLE _snowflake_restored_marks IS 'Takes the durable mark from a dump of snowflake 0.1.0';

CREATE FOREIGN TABLE _snowflake_state_door (table_name text, state text, handle text) SERVER _snowflake;
COMMENT ON FOREIGN TABLE _snowflake_state_door IS 'Takes the record of migrations from a dump of snowflake 0.1.0';
