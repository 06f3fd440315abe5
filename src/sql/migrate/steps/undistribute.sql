-- The remedy for what Citus cannot change: it makes a table an ordinary one of the coordinator, with those that
-- foreign keys or a distributed schema tie it to. Only call these where Citus is installed.

CREATE FUNCTION _snowflake.citus_undistribute_sql(rel regclass) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce(
        (SELECT format('SELECT citus_schema_undistribute(%L)', s.schemaid::regnamespace)
         FROM pg_dist_schema s JOIN pg_class c ON c.relnamespace = s.schemaid WHERE c.oid = rel),
        format('SELECT undistribute_table(%L, cascade_via_foreign_keys => true)', rel))
$$;

CREATE FUNCTION _snowflake.identities_tied_to(tbl regclass) RETURNS TABLE (rel regclass, col name)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH RECURSIVE tied(rel) AS (
        SELECT c.oid FROM pg_class c
        WHERE c.oid = tbl OR c.relnamespace = (SELECT s.schemaid FROM pg_dist_schema s, pg_class t
                                               WHERE (t.oid, t.relnamespace) = (tbl, s.schemaid))
        UNION
        SELECT CASE t.rel WHEN k.conrelid THEN k.confrelid ELSE k.conrelid END
        FROM tied t JOIN pg_constraint k ON k.contype = 'f' AND t.rel IN (k.conrelid, k.confrelid)
        WHERE NOT EXISTS (SELECT FROM pg_dist_schema s, pg_class c WHERE (c.oid, c.relnamespace) = (tbl, s.schemaid)))
    SELECT c.oid::regclass, a.attname
    FROM tied t JOIN pg_class c ON c.oid = t.rel JOIN pg_attribute a ON a.attrelid = c.oid
    WHERE a.attidentity <> '' AND NOT a.attisdropped AND NOT c.relispartition AND _snowflake.is_on_citus(c.oid)
$$;

-- Citus undistributes no table that has an identity, so each is dropped here and made again as it was.
CREATE FUNCTION _snowflake.undistribute(tbl regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    i record;
    statements text[] := ARRAY[_snowflake.citus_undistribute_sql(tbl)];
    statement text;
BEGIN
    PERFORM _snowflake.use_one_connection_a_node();
    FOR i IN SELECT * FROM _snowflake.identities_tied_to(tbl) LOOP
        EXECUTE format('LOCK TABLE %s', i.rel);
        statements := statements || _snowflake.identity_sql(i.rel, i.col, pg_get_serial_sequence(i.rel::text, i.col));
        PERFORM set_config('citus.enable_ddl_propagation', 'off', true);
        EXECUTE format('ALTER TABLE %s ALTER COLUMN %I DROP IDENTITY', i.rel, i.col);
        PERFORM set_config('citus.enable_ddl_propagation', 'on', true);
    END LOOP;
    FOREACH statement IN ARRAY statements LOOP
        EXECUTE statement;
    END LOOP;
END
$$;

CREATE FUNCTION _snowflake.undistribute_sql(rel regclass) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN EXISTS (SELECT FROM _snowflake.identities_tied_to(rel))
                THEN format('SELECT _snowflake.undistribute(%L)', rel) ELSE _snowflake.citus_undistribute_sql(rel) END
$$;
