-- What SQL cannot do for this method; see src/pg/migrate/shadow.

-- The search path "pg_catalog, <the schema of the trigger's function>, pg_temp", whatever the snapshot.
CREATE FUNCTION _snowflake.trigger_path(rel oid, trigger_name name) RETURNS text
    AS 'MODULE_PATHNAME_migrate', 'snowflake_trigger_path' LANGUAGE c STABLE STRICT;

-- A row's field; NULL unless it has one of that name, with the base type of `model`.
CREATE FUNCTION _snowflake.field_of(row_value record, name name, model anyelement) RETURNS anyelement
    AS 'MODULE_PATHNAME_migrate', 'snowflake_field_of' LANGUAGE c STABLE;
