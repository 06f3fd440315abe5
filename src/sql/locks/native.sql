-- Turns SHARE into ACCESS EXCLUSIVE if nobody else holds the table.
CREATE FUNCTION _snowflake.try_upgrade_lock(rel regclass) RETURNS boolean
    AS 'MODULE_PATHNAME_migrate', 'snowflake_try_upgrade_lock' LANGUAGE c STRICT;
