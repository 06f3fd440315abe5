-- Makes ALTER SEQUENCE pass over the extension's sequences: see pg/generator/scripts.cpp.
CREATE FUNCTION _snowflake.hide_sequences() RETURNS event_trigger
    AS 'MODULE_PATHNAME', 'snowflake_hide_sequences' LANGUAGE c;
CREATE EVENT TRIGGER snowflake_hide_sequences ON ddl_command_start WHEN TAG IN ('ALTER SEQUENCE')
    EXECUTE FUNCTION _snowflake.hide_sequences();
-- A cutover's script often runs with session_replication_role = replica.
ALTER EVENT TRIGGER snowflake_hide_sequences ENABLE ALWAYS;
