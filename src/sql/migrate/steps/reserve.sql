-- The IDs that a renumbering gives. They are reserved as they are given: see src/pg/import/README.md.

-- A row's new ID, over a window in the order of `us`, its time in microseconds since the layout's epoch. The IDs rise
-- in that order, and are -1 if there are too few up to the present. A NULL worker is the server's own. The caller must
-- own tbl. A trial reserves nothing.
CREATE FUNCTION _snowflake.renumbered_id(
    us bigint, tbl regclass, layout @extschema@.snowflake_layout, worker int, is_trial boolean)
RETURNS bigint AS 'MODULE_PATHNAME', 'snowflake_renumbered_id' LANGUAGE c WINDOW VOLATILE PARALLEL UNSAFE;

-- The worker number that a key's IDs would get now. A server that cannot tell its own is a blocker, so any will do.
CREATE FUNCTION _snowflake.worker_of(k _snowflake.key) RETURNS int
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce(k.worker, _snowflake.default_worker(k.layout), 0)
$$;
