-- A few of a column's values, and whether a key has them. No table is read beyond its first rows,
-- or searched without an index.

-- The text[] that a query of rel gives, run as rel's owner with `arguments` as $1. NULL if the
-- caller does not own rel, if it is locked, or if the query fails.
CREATE FUNCTION _snowflake.query_as_owner(rel regclass, query text, arguments text[]) RETURNS text[]
    AS 'MODULE_PATHNAME_migrate', 'snowflake_peek' LANGUAGE c STABLE STRICT SET row_security = off;

-- From the first rows, and from the statistics, which cover all of the table.
CREATE FUNCTION _snowflake.sample(rel regclass, col name) RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = on AS $$
DECLARE
    c pg_class := (SELECT c FROM pg_class c WHERE c.oid = rel);
BEGIN
    IF c.relkind = 'f' OR c.relhassubclass AND EXISTS (
           SELECT FROM _snowflake.table_tree(rel) part JOIN pg_foreign_table f ON f.ftrelid = part) THEN
        RETURN NULL;
    END IF;
    RETURN _snowflake.query_as_owner(rel, format(
               'SELECT ARRAY(SELECT DISTINCT v::text COLLATE "C" FROM (SELECT %I FROM %s LIMIT 1000) head(v)'
               ' WHERE pg_column_size(v) < 10000 LIMIT 30)', col, rel), '{}')
        || CASE WHEN c.reltuples > 1000 THEN ARRAY(
               SELECT v FROM pg_stats s JOIN pg_namespace n ON n.nspname = s.schemaname,
                    unnest((s.most_common_vals::text::text[])[:20] || s.histogram_bounds::text::text[])
                        WITH ORDINALITY u(v, place)
               WHERE (n.oid, s.tablename, s.attname) = (c.relnamespace, c.relname, col)
                 AND (place <= 20 OR place % 10 = 0) AND _snowflake.element_type(
                     (SELECT a.atttypid FROM pg_attribute a WHERE (a.attrelid, a.attname) = (rel, col)))
                     = _snowflake.base_type(rel, col) LIMIT 40) END;
END
$$;

-- The parts of some values that could be keys, as in the array {1,2} or the text 'gid://shop/Post/7'.
-- Zero and negative numbers stand for no row.
CREATE FUNCTION _snowflake.key_like_parts(sample text[]) RETURNS TABLE (part text, kind text)
LANGUAGE sql IMMUTABLE STRICT ROWS 20 SET search_path = pg_catalog, pg_temp AS $$
    SELECT DISTINCT part,
           CASE WHEN part ~ '^([0-9]{1,18}|[1-8][0-9]{18})$' THEN 'integer'
                WHEN part ~* '^[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}$' THEN 'uuid' ELSE 'text' END
    FROM unnest(sample) value, unnest((regexp_split_to_array(value COLLATE "C", '[^[:alnum:]_-]+'))[:10] ||
                                      CASE WHEN value !~ '^[{[]' THEN left(value, 200) END) part
    WHERE part !~ '^(-[0-9]+|0*|NULL)$' LIMIT 100
$$;

-- The fields of some JSON documents, at any depth, each with a sample of its values.
CREATE FUNCTION _snowflake.json_fields(documents text[]) RETURNS TABLE (field text, sample text[], is_array boolean)
LANGUAGE plpgsql IMMUTABLE STRICT ROWS 5 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT member.key, (array_agg(DISTINCT member.value #>> '{}'))[:30], bool_or(jsonb_typeof(member.value) = 'array')
    FROM unnest(documents) document,
         jsonb_path_query(jsonb_build_object('', document::jsonb), 'strict $.** ? (@.type() == "object")') object,
         jsonb_each(object) member
    WHERE jsonb_typeof(member.value) IN ('number', 'string')
       OR jsonb_typeof(member.value) = 'array' AND jsonb_typeof(member.value->0) IN ('number', 'string')
    GROUP BY member.key ORDER BY count(*) DESC, member.key LIMIT 200;
EXCEPTION WHEN data_exception THEN  -- json takes some text that jsonb does not
    RETURN;
END
$$;

-- Those of `parts` that are values of the key. NULL if that cannot be told cheaply, or it has none.
CREATE FUNCTION _snowflake.present_keys(k _snowflake.key, parts text[]) RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = on AS $$
BEGIN
    IF k.was_renumbered OR NOT EXISTS (
           SELECT FROM pg_index i JOIN pg_attribute a ON (a.attrelid, a.attnum) = (i.indrelid, i.indkey[0])
           WHERE i.indrelid = k.tbl AND a.attname = k.col AND i.indisunique AND i.indisvalid AND i.indpred IS NULL) THEN
        RETURN NULL;
    END IF;
    RETURN _snowflake.query_as_owner(k.tbl, format(
        'SELECT ARRAY(SELECT part FROM unnest($1) part'
        ' WHERE (SELECT true FROM %1$s t WHERE t.%2$I = part::%3$s LIMIT 1))'
        ' WHERE EXISTS (SELECT FROM %1$s)', k.tbl, k.col,
        CASE _snowflake.type_class(_snowflake.base_type(k.tbl, k.col))
            WHEN 'integer' THEN 'bigint' ELSE format_type(_snowflake.base_type(k.tbl, k.col), -1) END), parts);
END
$$;
