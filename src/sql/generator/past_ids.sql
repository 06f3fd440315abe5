-- The routines around the records of past IDs: see pg/import/README.md.

-- The worker number of past IDs whose caller names none: the server's own, or else the layout's highest. NULL while
-- the server's own cannot be had, or does not fit.
CREATE FUNCTION _snowflake.default_worker(layout snowflake_layout) RETURNS int
    AS 'MODULE_PATHNAME', 'snowflake_default_worker' LANGUAGE c STABLE STRICT PARALLEL RESTRICTED;

-- The records tell when rows were made. So a dump has them only if its role owns the database, or can read every row
-- of each column that generates IDs.
CREATE FUNCTION _snowflake.may_dump_past_ids() RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT pg_has_role(caller.oid, 'pg_database_owner', 'USAGE') OR NOT EXISTS (
        SELECT FROM pg_attrdef d JOIN pg_class c ON c.oid = d.adrelid
        JOIN pg_attribute a ON (a.attrelid, a.attnum) = (d.adrelid, d.adnum)
        WHERE CASE WHEN c.relpersistence = 't' OR c.relkind NOT IN ('r', 'p') THEN false
                   WHEN has_column_privilege(caller.oid, c.oid, a.attnum, 'SELECT')
                        AND (NOT c.relrowsecurity OR caller.rolbypassrls
                             OR NOT c.relforcerowsecurity AND pg_has_role(caller.oid, c.relowner, 'USAGE')) THEN false
                   ELSE _snowflake.layout_of(c.oid, a.attname) IS NOT NULL END)
    FROM pg_roles caller WHERE caller.rolname = coalesce(nullif(current_setting('role'), 'none'), session_user)
$$;

CREATE FUNCTION _snowflake.dumped_ids() RETURNS TABLE (lane int, ids bigint[])
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY SELECT g.lane, g.ids FROM _snowflake.given_ids g WHERE (SELECT _snowflake.may_dump_past_ids());
END
$$;

-- Rows with no runs name no single ID, so every dump has them.
CREATE FUNCTION _snowflake.dumped_reservations()
RETURNS TABLE (epoch_ms bigint, shape bigint, node_bits bigint, first_tick bigint, end_tick bigint,
               first_sequence bigint, end_sequence bigint, runs bytea)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT r.epoch_ms, r.shape, r.node_bits, r.first_tick, r.end_tick, r.first_sequence, r.end_sequence, r.runs
    FROM _snowflake.reserved_ids r WHERE r.runs = '' OR (SELECT _snowflake.may_dump_past_ids());
END
$$;

-- A restore calls it, through _snowflake.restored_reservations.
CREATE FUNCTION _snowflake.merge_reservation(
    epoch_ms bigint, shape bigint, node_bits bigint, first_tick bigint, end_tick bigint, first_sequence bigint,
    end_sequence bigint, runs bytea)
RETURNS boolean AS 'MODULE_PATHNAME', 'snowflake_merge_reservation' LANGUAGE c VOLATILE STRICT PARALLEL UNSAFE;

-- For a mark that comes with no reservations, as from an earlier release: its generator may have been in any tick.
CREATE FUNCTION _snowflake.reserve_lower_halves(mark_ms bigint) RETURNS boolean
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN mark_ms > 0 THEN _snowflake.merge_reservation(0, 0, 0, 0, 0, 0, 0, '') ELSE true END
$$;
