-- A dump whose snapshot is from before the commit would pair these tables' old definitions with their new rows.
CREATE FUNCTION _snowflake.outdate_dumps(m _snowflake.migration) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM _snowflake.fail_older_dumps(c.oid) FROM pg_class c
    WHERE c.oid IN (SELECT f.rel FROM unnest(m.family) f UNION SELECT d.rel FROM unnest(m.dependants) d)
      AND c.relkind IN ('r', 'p') AND pg_has_role(c.relowner, 'USAGE');
END
$$;
