-- Whether another extension stores a table's rows. Ask before any of them is read from this server's files.
-- The pragmas keep plpgsql_check from looking for those extensions' objects.

CREATE FUNCTION _snowflake.has_citus() RETURNS boolean
LANGUAGE sql STABLE PARALLEL SAFE RETURN pg_catalog.to_regclass('pg_catalog.pg_dist_local_group') IS NOT NULL;

CREATE FUNCTION _snowflake.has_timescaledb() RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT EXISTS (SELECT FROM pg_extension e WHERE e.extname = 'timescaledb')
$$;

-- 'citus', 'timescaledb' or NULL. A hypertable's chunks count as stored by TimescaleDB too.
CREATE FUNCTION _snowflake.stored_by(rel regclass) RETURNS text
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    extension text;
BEGIN
    PERFORM 'PRAGMA:disable:check';
    IF _snowflake.has_citus() THEN
        EXECUTE 'SELECT ''citus'' FROM pg_dist_partition WHERE logicalrelid = $1' INTO extension USING rel;
    END IF;
    IF extension IS NULL AND _snowflake.has_timescaledb() THEN
        EXECUTE 'SELECT ''timescaledb'' FROM _timescaledb_catalog.hypertable h, pg_class c, pg_namespace n
                 WHERE c.oid = coalesce((SELECT min(inhparent) FROM pg_inherits WHERE inhrelid = $1), $1)
                   AND n.oid = c.relnamespace AND (h.schema_name, h.table_name) = (n.nspname, c.relname)'
            INTO extension USING rel;
    END IF;
    RETURN extension;
END
$$;

CREATE FUNCTION _snowflake.is_on_citus(rel regclass) RETURNS boolean
LANGUAGE sql STABLE RETURN _snowflake.has_citus() AND _snowflake.stored_by(rel) IS NOT DISTINCT FROM 'citus';

-- A table's size with its indexes, wherever its rows are. Citus tells none after this transaction has changed shards.
CREATE FUNCTION _snowflake.stored_bytes(rel regclass) RETURNS bigint
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    bytes bigint;
BEGIN
    IF _snowflake.stored_by(rel) IS DISTINCT FROM 'citus' OR (SELECT c.relkind = 'p' FROM pg_class c WHERE c.oid = rel)
    THEN
        RETURN pg_total_relation_size(rel);
    END IF;
    BEGIN
        PERFORM 'PRAGMA:disable:check';
        EXECUTE 'SELECT citus_total_relation_size($1)' INTO bytes USING rel;
    EXCEPTION WHEN active_sql_transaction THEN
        RETURN NULL;
    END;
    RETURN bytes;
END
$$;
