-- Adding a partition evaluates the constant parts of the parent's indexes and checks, and so can call its owner's
-- functions. Those run as the owner, whoever the caller is. The portable edition has a file of its own for this.
CREATE FUNCTION _snowflake.run_partition_ddl(parent regclass, statement text) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake.execute(statement, c.relowner, false, 'pg_catalog, pg_temp') FROM pg_class c WHERE c.oid = parent
$$;
