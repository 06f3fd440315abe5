-- What both editions check and lock before they move rows out of the default partition.

CREATE FUNCTION _snowflake.check_rows_can_move(source regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    tables regclass[] := ARRAY(SELECT t.relid FROM pg_partition_tree(source) t);
    obstacle record;
BEGIN
    SELECT * INTO obstacle FROM (
        SELECT 'This transaction''s snapshot may not show every row, key and trigger.',
               'Call it in a READ COMMITTED transaction.'
        WHERE current_setting('transaction_isolation') IN ('repeatable read', 'serializable')
        UNION ALL
        SELECT format('%s is a foreign table, whose rows are another server''s.', c.oid::regclass),
               'Detach it, and move its rows yourself.'
        FROM pg_class c WHERE c.oid = ANY (tables) AND c.relkind = 'f'
        UNION ALL
        SELECT format('Foreign key %I of %s points at the partition itself, and is not validated.',
                      c.conname, c.conrelid::regclass),
               'Validate that key, or point it at the partitioned table.'
        FROM pg_constraint c WHERE c.confrelid = ANY (tables) AND c.conparentid = 0 AND NOT c.convalidated
    ) o (detail, hint) LIMIT 1;
    IF FOUND THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('cannot move rows out of %s', source), DETAIL = obstacle.detail, HINT = obstacle.hint;
    END IF;
END
$$;

CREATE FUNCTION _snowflake.partition_holds(rows text, key name, ids int8multirange) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
DECLARE
    holds boolean;
BEGIN
    EXECUTE format('SELECT EXISTS (SELECT 1 FROM %s WHERE %2$I >= lower($1) AND $1 @> %2$I::bigint LIMIT 1)',
                   rows, key)
        INTO holds USING ids;
    RETURN holds;
END
$$;

-- Whether the server still remembers that a SERIALIZABLE transaction has read the table.
CREATE FUNCTION _snowflake.has_serializable_readers(rel regclass) RETURNS boolean
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT EXISTS (
        SELECT FROM pg_locks l JOIN pg_database d ON d.oid = l.database
        LEFT JOIN pg_index i ON i.indexrelid = l.relation
        WHERE l.mode = 'SIReadLock' AND d.datname = current_database()
          AND coalesce(i.indrelid, l.relation) IN (SELECT t.relid FROM pg_partition_tree(rel) t))
$$;

-- Returns whether `rows`, the default partition's, have any of these IDs. The parent is locked too: a query that was
-- planned before the move and ran after it would look for the rows in the wrong place.
--
-- What a SERIALIZABLE transaction has read is noted by table, and nothing can note it for another. A write to a moved
-- row would then pass unnoticed, so this lets go and tries again until the transactions that overlap it have ended.
CREATE FUNCTION _snowflake.lock_for_move(parent regclass, ids int8multirange, rows text, wholly regclass[])
RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    source regclass := _snowflake.default_partition(parent);
    deadline timestamptz := clock_timestamp() + interval '10 s';
BEGIN
    LOOP
        BEGIN
            PERFORM _snowflake.lock_around(parent, parent || wholly);
            IF NOT _snowflake.partition_holds(rows, _snowflake.partition_key(parent), ids) THEN
                RETURN false;
            END IF;
            PERFORM _snowflake.check_rows_can_move(source);
            IF NOT _snowflake.has_serializable_readers(source) THEN
                RETURN true;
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
