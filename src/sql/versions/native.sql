-- What keeps a table right for older snapshots. src/pg/migrate/versions says more. All refuse another role's table.

CREATE FUNCTION _snowflake.past_rows(of_table anyelement) RETURNS SETOF anyelement
    AS 'MODULE_PATHNAME_migrate', 'snowflake_past_rows' LANGUAGE c STABLE ROWS 10;

CREATE FUNCTION _snowflake.past_rows_sql(rel regclass) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('_snowflake.past_rows(NULL::%s)', c.reltype::regtype) FROM pg_class c WHERE c.oid = rel
$$;

CREATE FUNCTION _snowflake.copy_versions(source regclass, target regclass) RETURNS void
    AS 'MODULE_PATHNAME_migrate', 'snowflake_copy_versions' LANGUAGE c STRICT;

CREATE FUNCTION _snowflake.move_versions(
    parent regclass, step interval, local_times timestamp[], from_ids bigint[], to_ids bigint[])
RETURNS void AS 'MODULE_PATHNAME_migrate', 'snowflake_move_versions' LANGUAGE c STRICT;

CREATE FUNCTION _snowflake.fail_older_dumps(rel regclass) RETURNS void
    AS 'MODULE_PATHNAME_migrate', 'snowflake_fail_older_dumps' LANGUAGE c STRICT;

CREATE FUNCTION _snowflake.dump_guard_in(cstring) RETURNS _snowflake.dump_guard
    AS 'oidin' LANGUAGE internal IMMUTABLE STRICT;

CREATE FUNCTION _snowflake.dump_guard_out(_snowflake.dump_guard) RETURNS cstring
    AS 'MODULE_PATHNAME_migrate', 'snowflake_dump_guard_out' LANGUAGE c STABLE STRICT;
