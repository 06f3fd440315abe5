-- The record of the keys that a column had before it generated IDs. They hold no time.

-- A row for each widened key, and for each column of its family.
DO $$
BEGIN
    IF to_regclass('_snowflake.old_key_records') IS NULL THEN
        CREATE TABLE _snowflake.old_key_records (
            tbl regclass NOT NULL, col name NOT NULL, is_key boolean NOT NULL,
            layout text NOT NULL, keys int8multirange NOT NULL, older_than timestamptz NOT NULL);
    END IF;
END
$$;

-- Every value up to last_key is an old key, and its row was made before older_than. NULLs for a column with none.
-- A column has the old keys of its parent tables, and of the keys that it references. A key that was renamed is
-- known by its default.
CREATE FUNCTION _snowflake.old_keys(tbl regclass, col name, OUT last_key bigint, OUT older_than timestamptz)
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    WITH RECURSIVE source (rel, attname) AS (
        SELECT old_keys.tbl::oid, old_keys.col COLLATE "C"
        UNION
        SELECT next.* FROM source s, LATERAL (
            SELECT i.inhparent, s.attname FROM pg_inherits i WHERE i.inhrelid = s.rel
            UNION ALL
            SELECT c.confrelid, referenced.attname
            FROM pg_constraint c JOIN pg_attribute a ON a.attrelid = c.conrelid AND a.attname = s.attname
                JOIN pg_attribute referenced ON referenced.attrelid = c.confrelid
                    AND referenced.attnum = c.confkey[array_position(c.conkey, a.attnum)]
            WHERE c.conrelid = s.rel AND c.contype = 'f') next)
    SELECT max(upper(r.keys)) - 1, max(r.older_than) INTO last_key, older_than
    FROM source s JOIN _snowflake.old_key_records r ON r.tbl::oid = s.rel
    WHERE CASE WHEN EXISTS (SELECT FROM pg_attribute a WHERE a.attrelid = s.rel AND a.attname = r.col)
               THEN r.col = s.attname
               ELSE r.is_key AND _snowflake.column_layout(s.rel, s.attname) IS NOT NULL END;
END
$$;
