-- Serves the foreign tables of table_names.sql.
CREATE FUNCTION _snowflake.table_name_handler() RETURNS fdw_handler
    AS 'MODULE_PATHNAME', 'snowflake_table_name_handler' LANGUAGE c STRICT;
