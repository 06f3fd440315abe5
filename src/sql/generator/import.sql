-- OIDs and column numbers do not survive a dump, so it carries _snowflake.given_ids by name, in the way of
-- _snowflake.restored_marks. A table that the dump has left out is passed over.
CREATE FUNCTION _snowflake.named_ids() RETURNS TABLE (tbl text, key name, lane int, ids bigint[])
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT g.tbl::regclass::text, a.attname, g.lane, g.ids
    FROM _snowflake.given_ids g
        JOIN pg_attribute a ON a.attrelid = g.tbl AND a.attnum = g.key
        JOIN pg_class c ON c.oid = g.tbl
        JOIN pg_roles caller ON caller.rolname = coalesce(nullif(current_setting('role'), 'none'), session_user)
    -- Only for the columns of which the caller can read every row.
    WHERE c.relpersistence <> 't' AND has_column_privilege(caller.oid, g.tbl, g.key, 'SELECT')
      AND (NOT c.relrowsecurity OR caller.rolsuper OR caller.rolbypassrls
           OR NOT c.relforcerowsecurity AND pg_has_role(caller.oid, c.relowner, 'USAGE'))
$$;

CREATE FUNCTION _snowflake.merge_ids(tbl regclass, key name, lane int, ids bigint[]) RETURNS boolean
    AS 'MODULE_PATHNAME', 'snowflake_merge_ids' LANGUAGE c VOLATILE PARALLEL UNSAFE;
REVOKE ALL ON FUNCTION _snowflake.merge_ids FROM PUBLIC;
GRANT EXECUTE ON FUNCTION _snowflake.merge_ids TO pg_database_owner;

CREATE FUNCTION snowflake_nextval_at(ts timestamptz, tbl regclass, key name DEFAULT NULL, worker int DEFAULT NULL)
    RETURNS bigint AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL UNSAFE;
COMMENT ON FUNCTION snowflake_nextval_at IS 'An ID dated at a past time, that is new to a table';

