-- Makes ALTER SEQUENCE pass over the extension's sequences: see pg/generator/scripts.cpp.
CREATE FUNCTION _snowflake.hide_sequences() RETURNS event_trigger
    AS 'MODULE_PATHNAME', 'snowflake_hide_sequences' LANGUAGE c;
CREATE EVENT TRIGGER snowflake_hide_sequences ON ddl_command_start WHEN TAG IN ('ALTER SEQUENCE')
    EXECUTE FUNCTION _snowflake.hide_sequences();
-- A cutover's script often runs with session_replication_role = replica.
ALTER EVENT TRIGGER snowflake_hide_sequences ENABLE ALWAYS;

-- Keeps the spare mark's row through scripts over all tables, since without it pg_upgrade would go by last_value.
-- Storing the mark before a TRUNCATE copies the spare to the sequence, and storing it afterwards copies it back.
CREATE FUNCTION _snowflake.keep_spare_mark() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM _snowflake.merge_mark(0);
    RETURN NULL;
END
$$;
CREATE TRIGGER keep_row BEFORE UPDATE OR DELETE ON _snowflake.spare_mark
    FOR EACH ROW EXECUTE FUNCTION _snowflake.keep_spare_mark();
CREATE TRIGGER save_row BEFORE TRUNCATE ON _snowflake.spare_mark EXECUTE FUNCTION _snowflake.keep_spare_mark();
CREATE TRIGGER restore_row AFTER TRUNCATE ON _snowflake.spare_mark EXECUTE FUNCTION _snowflake.keep_spare_mark();
ALTER TABLE _snowflake.spare_mark
    ENABLE ALWAYS TRIGGER keep_row, ENABLE ALWAYS TRIGGER save_row, ENABLE ALWAYS TRIGGER restore_row;
