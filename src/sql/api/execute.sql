-- Runs a statement under a search path: all of it as `owner`, or just the users' functions that it calls.
-- One that has_checked_literal() always runs wholly as `owner`. A change of columns' types keeps the rows' versions.
CREATE FUNCTION _snowflake.execute(statement text, owner oid, as_owner boolean, search_path text) RETURNS void
    AS 'MODULE_PATHNAME_migrate', 'snowflake_execute' LANGUAGE c STRICT;
