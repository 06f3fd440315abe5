-- What SQL cannot do; see src/pg/migrate.

-- Runs one SELECT, INSERT or UPDATE on tables that the caller owns, with their triggers, rules and
-- forced row-level security out of the way. A write returns one row: the number of rows written.
CREATE FUNCTION _snowflake.run_on_all_rows(statement text) RETURNS SETOF record
    AS 'MODULE_PATHNAME_migrate', 'snowflake_run_unseen' LANGUAGE c STRICT;

-- Whether a query, run in that way, has any. With is_rare it is planned for reading to the end, not for a first row.
CREATE FUNCTION _snowflake.has_rows(query text, is_rare boolean DEFAULT false) RETURNS boolean
LANGUAGE sql STRICT SET search_path = pg_catalog, pg_temp AS $$
    SELECT r.found FROM _snowflake.run_on_all_rows(format(
        CASE WHEN is_rare THEN 'SELECT count(*) > 0 FROM (%s) found'
             ELSE 'SELECT EXISTS (SELECT 1 FROM (%s) found LIMIT 1)' END, query)) r(found boolean)
$$;

-- The map's new_id for old_id. If it has none, `otherwise`; and if that is NULL, an error.
CREATE FUNCTION _snowflake.look_up(map regclass, old_id anyelement, otherwise anycompatible) RETURNS anycompatible
    AS 'MODULE_PATHNAME_migrate', 'snowflake_look_up' LANGUAGE c STABLE PARALLEL RESTRICTED;

CREATE FUNCTION _snowflake.look_up_each(map regclass, old_ids anyarray, otherwise anycompatiblearray)
RETURNS anycompatiblearray
    AS 'MODULE_PATHNAME_migrate', 'snowflake_look_up_each' LANGUAGE c STABLE PARALLEL RESTRICTED;
