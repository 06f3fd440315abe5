-- History, archive and tombstone tables keep another table's key under its own name, such as id.

-- The name of the table whose rows this one keeps, going by its own name and its schema's: shop_book for
-- shop_historicalbook, orders for deleted_orders or audit.orders. NULL if neither says that it keeps any.
CREATE FUNCTION _snowflake.original_name(rel regclass) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN spelled ~ keeps OR _snowflake.snake_case(n.nspname) ~ keeps
                THEN nullif(btrim(regexp_replace(spelled, keeps, '_', 'g'), '_'), '') END
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace, _snowflake.snake_case(c.relname) spelled,
         concat('(?:^|_)historical|(?:^|_)(?:histor(?:y|ies)|hist|archive[ds]?|audit(?:s|ed)?|aud|versions?|',
                'revisions?|deleted|deletions|removed|tombstones?|trash|backup|bak|old|snapshots?|logs?)(?=_|$)',
                '|(?:history|archive|audit)$') keeps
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

-- For a column with a plain name, the name that says which table's key it is a copy of. A table's sole primary key
-- is its own, unless the table's name says otherwise and it has no foreign key to that table.
CREATE FUNCTION _snowflake.twin_name(s _snowflake.suspect) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = on AS $$
DECLARE
    original text := _snowflake.original_name(s.rel);
    is_primary boolean := s.col IS NOT DISTINCT FROM _snowflake.default_key(s.rel);
BEGIN
    IF is_primary AND EXISTS (SELECT FROM pg_attribute a, _snowflake.snake_case(a.attname) spelled
                              WHERE a.attrelid = s.rel AND _snowflake.unmarked(spelled) <> spelled
                                AND _snowflake.unmarked(spelled) = ANY (_snowflake.singulars(original))) THEN
        RETURN NULL;
    ELSIF original IS NULL AND NOT is_primary THEN
        original := (SELECT _snowflake.snake_case(c.relname) FROM pg_class c
                     WHERE c.oid = (SELECT _snowflake.twin_table(s.rel, s.col)));
    END IF;
    RETURN original || '_id';
END
$$;
