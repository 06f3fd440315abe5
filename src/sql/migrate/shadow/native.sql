-- What SQL cannot do for this method; see src/pg/migrate/shadow.

-- The search path "pg_catalog, <the schema of the trigger's function>, pg_temp", whatever the snapshot.
CREATE FUNCTION _snowflake.trigger_path(rel oid, trigger_name name) RETURNS text
    AS 'MODULE_PATHNAME_migrate', 'snowflake_trigger_path' LANGUAGE c STABLE STRICT;
