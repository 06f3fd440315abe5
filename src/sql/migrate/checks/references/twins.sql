-- History, archive and tombstone tables keep another table's keys under that table's names, such as id.

-- The name of the table whose rows this one keeps, going by its own name and its schema's: shop_book for
-- shop_historicalbook, orders for deleted_orders or audit.orders. NULL if neither says that it keeps any.
CREATE FUNCTION _snowflake.original_name(rel regclass) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN spelled ~ keeps OR _snowflake.snake_case(n.nspname) ~ keeps
                THEN nullif(btrim(regexp_replace(spelled, keeps, '_', 'g'), '_'), '') END
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace, _snowflake.snake_case(c.relname) spelled,
         concat('(?:^|_)historical|(?:^|_)(?:histor(?:y|ies)|hist|archive[ds]?|audit(?:s|ed)?|aud|versions?|',
                'revisions?|deleted|deletions|removed|tombstones?|trash|backup|bak|old|snapshots?|logs?|',
                'hierarch(?:y|ies)|closures?)(?=_|$)|(?:history|archive|audit)$') keeps
    WHERE c.oid = rel
$$;

-- Whether a name could be that of another table's key, and does not say which.
CREATE FUNCTION _snowflake.is_plain_key_name(spelled text) RETURNS boolean
LANGUAGE sql IMMUTABLE STRICT
RETURN _snowflake.unmarked(spelled) <> spelled
   AND _snowflake.unmarked(spelled) IN ('', 'original', 'orig', 'old', 'row', 'record', 'source', 'entity', 'object');

-- The table in the same schema that has this column as its key, and most of whose other columns are here too.
CREATE FUNCTION _snowflake.twin_table(rel regclass, col name) RETURNS regclass
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = on AS $$
DECLARE
    names name[] := ARRAY(SELECT a.attname FROM pg_attribute a WHERE a.attrelid = rel AND a.attnum > 0);
    schema oid := (SELECT c.relnamespace FROM pg_class c WHERE c.oid = rel);
BEGIN
    RETURN (SELECT x.conrelid
            FROM pg_constraint x JOIN pg_attribute key ON key.attrelid = x.conrelid AND key.attnum = ANY (x.conkey)
            JOIN pg_attribute a ON a.attrelid = x.conrelid AND a.attnum > 0 AND NOT a.attisdropped AND a.attname <> col
            WHERE (x.contype, x.connamespace, x.conparentid, key.attname) = ('p', schema, 0, col) AND x.conrelid <> rel
              AND (key.atthasdef OR key.attidentity <> '' OR cardinality(x.conkey) = 1)
            GROUP BY x.conrelid HAVING avg((a.attname = ANY (names))::int) >= 0.75 AND count(*) >= 2
            ORDER BY count(*) FILTER (WHERE a.attname = ANY (names)) DESC, count(*), x.conrelid LIMIT 1);
END
$$;

-- Whether a table keeps the original's keys in the column of the same name, and does not number its own rows there.
-- A key or counter is the table's own if another column refers to the original; a counter also if the columns differ.
CREATE FUNCTION _snowflake.has_copied_key(rel regclass, original regclass, key name) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = on AS $$
DECLARE
    names name[] := ARRAY(SELECT a.attname FROM pg_attribute a WHERE a.attrelid = rel AND a.attnum > 0);
    has_source boolean := _snowflake.origin_of(rel, key) IS NOT NULL;
    stems text[] := _snowflake.singulars(
        (SELECT _snowflake.snake_case(c.relname) FROM pg_class c WHERE c.oid = original));
BEGIN
    RETURN key = ANY (names)
       AND NOT ((has_source OR key IS NOT DISTINCT FROM _snowflake.default_key(rel)) AND EXISTS (
               SELECT FROM unnest(array_remove(names, key)) name, _snowflake.snake_case(name) spelled
               WHERE _snowflake.unmarked(spelled) <> spelled AND _snowflake.unmarked(spelled) = ANY (stems)))
       AND (NOT has_source OR (
               SELECT avg((a.attname = ANY (names))::int) >= 0.75 FROM pg_attribute a
               WHERE a.attrelid = original AND a.attnum > 0 AND NOT a.attisdropped AND a.attname <> key) IS TRUE);
END
$$;

CREATE TYPE _snowflake.twin AS (rel regclass, original regclass, key name, has_copied_key boolean);

-- The tables that keep another's rows: by their names, or because they have its key and most of its other columns.
CREATE FUNCTION _snowflake.twins(keys _snowflake.key[]) RETURNS _snowflake.twin[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = off AS $$
    WITH own AS MATERIALIZED (
        SELECT c.oid AS rel, c.relnamespace, replace(_snowflake.original_name(c.oid), '_', '') AS name FROM pg_class c
        WHERE c.oid >= 16384 AND c.relkind IN ('r', 'p') AND NOT c.relispartition
          AND c.relnamespace <> '_snowflake'::regnamespace AND NOT starts_with(c.relname, '_snowflake')
    ), called AS MATERIALIZED (
        SELECT rel, relnamespace, unnest(_snowflake.singulars(name)) COLLATE "C" AS stem FROM own WHERE name <> ''
    ), by_name AS MATERIALIZED (
        SELECT DISTINCT ON (rel) rel, t.tbl FROM called JOIN _snowflake.table_stems(keys) t USING (stem)
        WHERE t.tbl <> rel AND t.likelihood > 1 AND (SELECT count(*) > 0 FROM called)
        ORDER BY rel, t.schema <> relnamespace, t.likelihood DESC, t.tbl
    ), plain AS MATERIALIZED (
        SELECT a.attrelid, a.attname FROM own JOIN pg_attribute a ON a.attrelid = own.rel
        WHERE lower(a.attname) IN ('id', 'uuid') AND rel NOT IN (SELECT rel FROM by_name)
          AND (a.attrelid, a.attnum) NOT IN (SELECT x.conrelid, x.conkey[1] FROM pg_constraint x
                                             WHERE x.contype IN ('p', 'f') AND cardinality(x.conkey) = 1)
          AND NOT a.atthasdef AND a.attidentity = ''
    ), paired(rel, original) AS MATERIALIZED (
        SELECT * FROM by_name UNION ALL SELECT attrelid, _snowflake.twin_table(attrelid, attname) FROM plain
    )
    SELECT ARRAY(SELECT ROW(rel, original, key, _snowflake.has_copied_key(rel, original, key) IS TRUE)::_snowflake.twin
                 FROM (SELECT *, _snowflake.default_key(original) FROM paired WHERE original IS NOT NULL OFFSET 0)
                     t(rel, original, key))
$$;
