-- The copy method's parts in src/pg/migrate/copy, which says more of each. All refuse another role's table.

-- The query of every work table.
CREATE FUNCTION _snowflake.refuse_refresh() RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RAISE wrong_object_type USING MESSAGE = 'cannot refresh the work table of an online migration',
        HINT = 'Leave out the materialized views of schema _snowflake.';
END
$$;

-- A work table is a member of the extension, so whatever it depended on would take the extension along
-- when its owner dropped that.
CREATE FUNCTION _snowflake.guard_work_tables() RETURNS event_trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF EXISTS (SELECT FROM pg_class c JOIN pg_depend d ON (d.classid, d.objid) = (c.tableoid, c.oid)
               WHERE c.relnamespace = '_snowflake'::regnamespace AND c.relkind = 'm' AND d.deptype = 'x')
    THEN
        RAISE wrong_object_type USING MESSAGE = 'the work table of an online migration cannot depend on an extension',
            HINT = 'Leave out the materialized views of schema _snowflake.';
    END IF;
END
$$;
CREATE EVENT TRIGGER snowflake_guard_work_tables ON ddl_command_end WHEN TAG IN ('ALTER MATERIALIZED VIEW')
    EXECUTE FUNCTION _snowflake.guard_work_tables();

CREATE FUNCTION _snowflake.log_change() RETURNS trigger
    AS 'MODULE_PATHNAME_migrate', 'snowflake_log_change' LANGUAGE c;

CREATE FUNCTION _snowflake.drop_work_table(work_table regclass) RETURNS void
    AS 'MODULE_PATHNAME_migrate', 'snowflake_drop_work_table' LANGUAGE c STRICT;

CREATE FUNCTION _snowflake.copy_note_shape(source oid, model regclass) RETURNS bigint
    AS 'MODULE_PATHNAME_migrate', 'snowflake_copy_note_shape' LANGUAGE c STRICT;

CREATE FUNCTION _snowflake.copy_create(source regclass) RETURNS void
    AS 'MODULE_PATHNAME_migrate', 'snowflake_copy_create' LANGUAGE c STRICT;

CREATE FUNCTION _snowflake.copy_watch(source regclass, design bigint) RETURNS void
    AS 'MODULE_PATHNAME_migrate', 'snowflake_copy_watch' LANGUAGE c STRICT;

CREATE FUNCTION _snowflake.copy_release_view(source oid) RETURNS void
    AS 'MODULE_PATHNAME_migrate', 'snowflake_copy_release_view' LANGUAGE c STRICT;

CREATE FUNCTION _snowflake.copy_status(source regclass, most_backlog bigint DEFAULT 0, OUT design bigint,
    OUT is_stale boolean, OUT pages_left bigint, OUT rows bigint, OUT backlog bigint, OUT log_start tid)
    AS 'MODULE_PATHNAME_migrate', 'snowflake_copy_status' LANGUAGE c STRICT;

CREATE FUNCTION _snowflake.copy_round(source regclass, query text, pages bigint, recount boolean, path text)
RETURNS bigint AS 'MODULE_PATHNAME_migrate', 'snowflake_copy_round' LANGUAGE c STRICT;

CREATE FUNCTION _snowflake.copy_has_omitted(forget boolean) RETURNS boolean
    AS 'MODULE_PATHNAME_migrate', 'snowflake_copy_has_omitted' LANGUAGE c STRICT;

CREATE FUNCTION _snowflake.logged_past_rows(of_table anyelement, log_start tid) RETURNS SETOF anyelement
    AS 'MODULE_PATHNAME_migrate', 'snowflake_logged_past_rows' LANGUAGE c STABLE ROWS 10;

CREATE FUNCTION _snowflake.copy_create_map(tbl regclass, attnum smallint, old_type regtype) RETURNS regclass
    AS 'MODULE_PATHNAME_migrate', 'snowflake_copy_create_map' LANGUAGE c STRICT;

CREATE FUNCTION _snowflake.copy_add_ids(
    tbl regclass, attnum smallint, query text, log_start tid DEFAULT '(0,0)', source regclass DEFAULT 0)
RETURNS bigint AS 'MODULE_PATHNAME_migrate', 'snowflake_copy_add_ids' LANGUAGE c STRICT;

CREATE FUNCTION _snowflake.keep_map(map regclass, has_changed boolean DEFAULT false) RETURNS void
    AS 'MODULE_PATHNAME_migrate', 'snowflake_keep_map' LANGUAGE c STRICT;

CREATE FUNCTION _snowflake.copy_stop_vacuum(rel regclass) RETURNS void
    AS 'MODULE_PATHNAME_migrate', 'snowflake_copy_stop_vacuum' LANGUAGE c STRICT;

CREATE FUNCTION _snowflake.copy_empty(source regclass, may_be_read boolean DEFAULT false) RETURNS void
    AS 'MODULE_PATHNAME_migrate', 'snowflake_copy_empty' LANGUAGE c STRICT;

CREATE FUNCTION _snowflake.add_proven_key(statement text) RETURNS void
    AS 'MODULE_PATHNAME_migrate', 'snowflake_add_proven_key' LANGUAGE c STRICT;

CREATE FUNCTION _snowflake.copy_exchange(source oid, target regclass) RETURNS void
    AS 'MODULE_PATHNAME_migrate', 'snowflake_copy_exchange' LANGUAGE c STRICT;
