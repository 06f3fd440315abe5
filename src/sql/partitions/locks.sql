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
CREATE FUNCTION _snowflake.lock_around(parent regclass, wholly regclass[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    timeout text := nullif(current_setting('lock_timeout'), '0');
    rels regclass[];
BEGIN
    wholly := wholly || ARRAY(SELECT t.relid FROM pg_partition_tree(_snowflake.default_partition(parent)) t);
    rels := ARRAY(SELECT c.oid FROM pg_class c
                  WHERE c.oid = ANY ((wholly || _snowflake.linked_tables(parent))::oid[]) AND c.relkind IN ('r', 'p')
                    AND has_table_privilege(c.oid, 'UPDATE, DELETE, TRUNCATE')
                    AND has_schema_privilege(c.relnamespace, 'USAGE'));
    IF rels <> '{}' THEN
        PERFORM _snowflake.lock_relations(
            rels, 'ACCESS EXCLUSIVE', coalesce(timeout, '2s'), CASE WHEN timeout IS NULL THEN 20 ELSE 0 END,
            readable => ARRAY(SELECT unnest(rels) EXCEPT SELECT unnest(wholly)));
    END IF;
END
$$;

CREATE FUNCTION _snowflake.partition_holds(partition regclass, key name, ids int8multirange) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
DECLARE
    holds boolean;
BEGIN
    EXECUTE format('SELECT EXISTS (SELECT FROM %s WHERE %2$I >= lower($1) AND $1 @> %2$I::bigint)', partition, key)
        INTO holds USING ids;
    RETURN holds;
END
$$;

-- Whether the server still remembers that a SERIALIZABLE transaction has read the table.
CREATE FUNCTION _snowflake.has_serializable_readers(rel regclass) RETURNS boolean
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT EXISTS (
        SELECT FROM pg_locks l JOIN pg_database d ON d.oid = l.database LEFT JOIN pg_index i ON i.indexrelid = l.relation
        WHERE l.mode = 'SIReadLock' AND d.datname = current_database()
          AND coalesce(i.indrelid, l.relation) IN (SELECT t.relid FROM pg_partition_tree(rel) t))
$$;

-- Returns the default partition, if it holds any of these IDs. The parent is locked too: a query that was planned
-- before the move and ran after it would look for the rows in the wrong place.
--
-- What a SERIALIZABLE transaction has read is noted by table, and nothing can note it for another. A write to a moved
-- row would then pass unnoticed, so this lets go and tries again until the transactions that overlap it have ended.
CREATE FUNCTION _snowflake.lock_for_move(parent regclass, ids int8multirange) RETURNS regclass
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    source regclass := _snowflake.default_partition(parent);
    deadline timestamptz := clock_timestamp() + interval '10 s';
BEGIN
    LOOP
        BEGIN
            PERFORM _snowflake.lock_around(parent, parent || _snowflake.tables_locked_by_move(source));
            IF NOT _snowflake.partition_holds(source, _snowflake.partition_key(parent), ids) THEN
                RETURN NULL;
            ELSIF NOT _snowflake.has_serializable_readers(source) THEN
                RETURN source;
            END IF;
            RAISE object_in_use USING
                MESSAGE = format('cannot move rows out of %s', source),
                DETAIL = 'A SERIALIZABLE transaction has read it, and another that overlaps that one is still open.',
                HINT = 'Let those transactions end, or pause them for a moment, and call this again.';
        EXCEPTION WHEN object_in_use THEN
            IF clock_timestamp() > deadline THEN
                RAISE;
            END IF;
        END;
        PERFORM pg_sleep(0.02 + 0.03 * random());
    END LOOP;
END
$$;
