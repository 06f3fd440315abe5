-- Reads the rows that a dump of 0.1.0 inserts into the foreign tables of table_names.sql.

CREATE FUNCTION _snowflake.receive(dumped _snowflake_restored_marks) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    INSERT INTO _snowflake.restored_marks (mark_ms) VALUES (dumped.mark_ms)
$$;

CREATE FUNCTION _snowflake.receive(dumped _snowflake_state_door) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake.import_0_1_0_record(dumped.table_name, dumped.state)
$$;
