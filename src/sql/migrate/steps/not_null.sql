-- From PostgreSQL 18 a NOT NULL has a name, and a change of type fails where a child declares its own under another
-- name than its parent's. So the parents' constraints let go of their children for the change: from the top down,
-- and back from the bottom up. That of a partitioned table cannot, and is dropped instead.
CREATE FUNCTION _snowflake.not_null_sql(c _snowflake.column_change, OUT before text[], OUT after text[])
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    constraints pg_constraint[] := ARRAY(
        SELECT x FROM _snowflake.table_tree(c.rel) part
        JOIN pg_attribute a ON a.attrelid = part AND a.attname = c.col
        JOIN pg_constraint x ON x.conrelid = part AND x.contype = 'n' AND x.conkey[1] = a.attnum
        WHERE NOT x.connoinherit);
    parent record;
BEGIN
    -- Taking a child back would validate one that is NOT VALID.
    IF (SELECT count(DISTINCT x.conname) FILTER (WHERE x.conislocal) < 2 OR NOT bool_and(x.convalidated)
        FROM unnest(constraints) x)
    THEN
        RETURN;
    END IF;
    FOR parent IN
        SELECT x.oid, x.conname, t.oid::regclass AS rel, t.relkind = 'p' AS is_partitioned
        FROM unnest(constraints) x JOIN pg_class t ON t.oid = x.conrelid
        WHERE t.relhassubclass AND (x.conislocal OR t.relkind <> 'p')
        ORDER BY (SELECT count(*) FROM _snowflake.table_tree(t.oid)) DESC, t.oid::regclass::text COLLATE "C"
    LOOP
        IF parent.is_partitioned THEN
            before := before || format('ALTER TABLE %s DROP CONSTRAINT %I', parent.rel, parent.conname);
            after := format('ALTER TABLE %s ADD CONSTRAINT %I NOT NULL %I', parent.rel, parent.conname, c.col)
                || _snowflake.notes_sql(format('CONSTRAINT %I ON %s', parent.conname, parent.rel), 'pg_constraint',
                                        parent.oid)
                || after;
        ELSE
            before := before || format('ALTER TABLE %s ALTER CONSTRAINT %I NO INHERIT', parent.rel, parent.conname);
            after := format('ALTER TABLE %s ALTER CONSTRAINT %I INHERIT', parent.rel, parent.conname) || after;
        END IF;
    END LOOP;
END
$$;
