-- Unlike the extension, SQL cannot make the functions that a statement reaches run as the table's owner.
CREATE FUNCTION _snowflake.run_partition_ddl(parent regclass, statement text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE statement;
END
$$;
