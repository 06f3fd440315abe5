-- Adding or removing a partition locks the default partition, and the tables at the other end of each foreign key.
-- The server takes those one by one, which can deadlock the application. So they are taken first, as a migration's.

CREATE FUNCTION _snowflake.default_partition(parent regclass) RETURNS regclass
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT nullif(p.partdefid, 0)::regclass FROM pg_partitioned_table p WHERE p.partrelid = parent
$$;

-- The tables that refer to this one, and those that it refers to.
CREATE FUNCTION _snowflake.linked_tables(rel regclass) RETURNS regclass[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT CASE k.conrelid WHEN rel THEN k.confrelid ELSE k.conrelid END::regclass
                 FROM pg_constraint k WHERE k.contype = 'f' AND rel IN (k.conrelid, k.confrelid))
$$;

-- Locks the default partition and `wholly` against everyone, and the linked tables against writers. One that the
-- caller may not lock is left to the server. With lock_timeout set there is one attempt.
--
-- On Citus a query through the parent locks only shards of the default partition, so the parent stands in for it.
CREATE FUNCTION _snowflake.lock_around(parent regclass, wholly regclass[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    timeout text := nullif(current_setting('lock_timeout'), '0');
    retries int := CASE WHEN timeout IS NULL THEN 20 ELSE 0 END;
    is_on_citus boolean := _snowflake.is_on_citus(parent);
    rels regclass[];
    readable regclass[];
BEGIN
    IF is_on_citus AND _snowflake.default_partition(parent) IS NOT NULL THEN
        wholly := wholly || parent;
    END IF;
    wholly := wholly || ARRAY(SELECT t.relid FROM pg_partition_tree(_snowflake.default_partition(parent)) t);
    rels := ARRAY(SELECT c.oid FROM pg_class c
                  WHERE c.oid = ANY ((wholly || _snowflake.linked_tables(parent))::oid[]) AND c.relkind IN ('r', 'p')
                    AND has_table_privilege(c.oid, 'UPDATE, DELETE, TRUNCATE')
                    AND has_schema_privilege(c.relnamespace, 'USAGE'));
    readable := ARRAY(SELECT unnest(rels) EXCEPT SELECT unnest(wholly));
    IF rels <> '{}' AND is_on_citus THEN
        PERFORM _snowflake.lock_on_all_nodes(rels, coalesce(timeout, '2s'), retries, readable);
    ELSIF rels <> '{}' THEN
        PERFORM _snowflake.lock_relations(rels, 'ACCESS EXCLUSIVE', coalesce(timeout, '2s'), retries, readable);
    END IF;
END
$$;
