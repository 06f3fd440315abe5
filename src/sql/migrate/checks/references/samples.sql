-- A few of a column's values, and whether a key has them. For a widening, no table is read beyond its first
-- and last rows, or searched without an index.

-- The text[] that a query of rel gives, run as rel's owner with `arguments` as $1. NULL if the
-- caller does not own rel, if it is locked, or if the query fails.
CREATE FUNCTION _snowflake.query_as_owner(rel regclass, query text, arguments text[]) RETURNS text[]
    AS 'MODULE_PATHNAME_migrate', 'snowflake_peek' LANGUAGE c STABLE STRICT SET row_security = off;

CREATE FUNCTION _snowflake.has_foreign_part(rel regclass) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN EXISTS (SELECT FROM _snowflake.table_tree(rel) part JOIN pg_foreign_table f ON f.ftrelid = part);
END
$$;

-- Some rows of a table to look at, as a FROM item: all of them, or else its last ten and then its first.
-- The bound is a subquery because a volatile one would have every page read.
CREATE FUNCTION _snowflake.rows_sql(rel regclass, reads_all boolean) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN format(CASE WHEN reads_all THEN '%s' WHEN _snowflake.stored_by(rel) IS NOT NULL
        THEN '(SELECT * FROM %s LIMIT 1000)' ELSE
        '((SELECT * FROM ONLY %1$s WHERE ctid >= (SELECT format(''(%%s,0)'', '
        'greatest(pg_relation_size(%1$L) / %2$s - 1, 1))::tid) ORDER BY ctid DESC LIMIT 10)'
        ' UNION ALL (SELECT * FROM %1$s LIMIT 1000))' END, rel, current_setting('block_size'));
END
$$;

-- What the statistics, which cover all of a table, have of a column that is no array.
CREATE FUNCTION _snowflake.common_values(rel regclass, col name) RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = on AS $$
DECLARE
    c pg_class := (SELECT c FROM pg_class c WHERE c.oid = rel);
    type regtype := _snowflake.base_type(rel, col);
BEGIN
    RETURN CASE WHEN c.reltuples > 1000 AND _snowflake.element_type(type) = type THEN ARRAY(
        SELECT v FROM pg_stats s JOIN pg_namespace n ON n.nspname = s.schemaname,
             unnest((s.most_common_vals::text::text[])[:20] || s.histogram_bounds::text::text[])
                 WITH ORDINALITY u(v, place)
        WHERE (n.oid, s.tablename, s.attname) = (c.relnamespace, c.relname, col)
          AND (place <= 20 OR place % 10 = 0) LIMIT 40) END;
END
$$;

-- Some of a column's values, in the rows where type_col has type_value if that is given. With reads_all it goes on
-- until it has found some. Long values come before short ones, since they can prove more.
CREATE FUNCTION _snowflake.sample(
    rel regclass, col name, reads_all boolean, type_col name DEFAULT NULL, type_value text DEFAULT NULL)
RETURNS text[] LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    query text := format(
        'SELECT ARRAY(SELECT v FROM (SELECT %1$I::text COLLATE "C", row_number() OVER () FROM %%s t'
        ' WHERE %1$I IS NOT NULL AND pg_column_size(%1$I) < 10000%2$s LIMIT 1010) head(v, place)'
        ' GROUP BY v ORDER BY min(place) > 10, length(v) < 13, hashtext(v) LIMIT 30)',
        replace(col, '%', '%%'),
        CASE WHEN type_value IS NOT NULL THEN format(' AND %I::text = $1[1]', replace(type_col, '%', '%%')) END);
    found text[];
BEGIN
    IF _snowflake.has_foreign_part(rel) THEN
        RETURN NULL;
    END IF;
    found := _snowflake.query_as_owner(rel, format(query, _snowflake.rows_sql(rel, false)), ARRAY[type_value]);
    IF found = '{}' AND reads_all THEN
        found := _snowflake.query_as_owner(rel, format(query, rel), ARRAY[type_value]);
    END IF;
    RETURN found || CASE WHEN type_value IS NULL THEN _snowflake.common_values(rel, col) END;
END
$$;

-- The values of a type column; NULL if it cannot be read.
CREATE FUNCTION _snowflake.type_values(rel regclass, type_col name, reads_all boolean) RETURNS text[]
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake.query_as_owner(rel, format(
        'SELECT ARRAY(SELECT %1$I::text COLLATE "C" FROM %2$s t WHERE %1$I IS NOT NULL'
        ' UNION SELECT unnest($1) ORDER BY 1 LIMIT 500)', type_col, _snowflake.rows_sql(rel, reads_all)),
        coalesce(_snowflake.common_values(rel, type_col), '{}'))
    WHERE NOT _snowflake.has_foreign_part(rel)
$$;

-- The parts of some values that could be keys, as in the array {1,2} or the text 'gid://shop/Post/7'. is_inner is
-- for one that is only a piece of a text. Zero and negative numbers stand for no row.
CREATE FUNCTION _snowflake.key_like_parts(sample text[], is_array boolean)
RETURNS TABLE (part text, kind text, is_inner boolean)
LANGUAGE sql IMMUTABLE STRICT ROWS 20 SET search_path = pg_catalog, pg_temp AS $$
    SELECT part,
           CASE WHEN part ~ '^([0-9]{1,18}|[1-8][0-9]{18})$' THEN 'integer'
                WHEN part ~* '^[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}$' THEN 'uuid' ELSE 'text' END,
           bool_or(part <> value AND NOT is_array)
    FROM unnest(sample) value, unnest(
        (regexp_split_to_array(value COLLATE "C", CASE WHEN value ~ '^-?([0-9]{1,19}-)+[0-9]{0,11}$' THEN '-'
                                                       ELSE '[^[:alnum:]_-]+' END))[:10]
        || ARRAY(SELECT m[1] FROM regexp_matches(value, '[0-9a-f]{8}(?:[-_][0-9a-f]{4}){4}[0-9a-f]{8}', 'gi') m LIMIT 3)
        || CASE WHEN NOT is_array THEN left(value, 200) END) part
    WHERE part !~ '^(-[0-9]+|[0-]*|NULL)$' GROUP BY part ORDER BY hashtext(part) LIMIT 200
$$;

-- The fields of some JSON documents, at any depth, each with a sample of its values. The id of an object
-- is also given under that object's name, as user.id.
CREATE FUNCTION _snowflake.json_fields(documents text[]) RETURNS TABLE (field text, sample text[], is_array boolean)
LANGUAGE plpgsql IMMUTABLE STRICT ROWS 5 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT member.key, (array_agg(DISTINCT member.value #>> '{}'))[:30], bool_or(jsonb_typeof(member.value) = 'array')
    FROM unnest(documents) document,
         jsonb_path_query(jsonb_build_object('', document::jsonb), 'strict $.** ? (@.type() == "object")') object,
         jsonb_each(object) direct, LATERAL (
             SELECT direct.key, direct.value
             UNION ALL
             SELECT direct.key || '.id', id FROM jsonb_path_query(direct.value, 'lax $.id') id WHERE direct.key <> ''
         ) member
    WHERE jsonb_typeof(member.value) IN ('number', 'string')
       OR jsonb_typeof(member.value) = 'array' AND jsonb_typeof(member.value->0) IN ('number', 'string')
    GROUP BY member.key ORDER BY count(*) DESC, member.key LIMIT 200;
EXCEPTION WHEN data_exception THEN  -- json takes some text that jsonb does not
    RETURN;
END
$$;

-- The classes and numbers of Rails' global IDs, such as gid://shop/Post/7, in some texts.
CREATE FUNCTION _snowflake.global_ids(sample text[]) RETURNS TABLE (class text, ids text[])
LANGUAGE sql IMMUTABLE STRICT ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
    SELECT m[1], (array_agg(DISTINCT m[2]))[:30]
    FROM unnest(sample) value, regexp_matches(value, 'gid://[^/]+/([[:word:]:]+)/([0-9]+)(?![-[:alnum:]])', 'g') m
    GROUP BY 1
$$;

-- Those of `parts` that are values of the key. NULL if it has none, or is to be widened and has no index to tell.
CREATE FUNCTION _snowflake.present_keys(k _snowflake.key, parts text[]) RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = on AS $$
DECLARE
    type text := CASE _snowflake.type_class(_snowflake.base_type(k.tbl, k.col))
                     WHEN 'integer' THEN 'bigint' ELSE format_type(_snowflake.base_type(k.tbl, k.col), -1) END;
BEGIN
    IF k.was_renumbered AND k.change = 'widen' OR k.change = 'widen' AND NOT EXISTS (
           SELECT FROM pg_index i JOIN pg_attribute a ON (a.attrelid, a.attnum) = (i.indrelid, i.indkey[0])
           WHERE i.indrelid = k.tbl AND a.attname = k.col AND i.indisvalid AND i.indpred IS NULL) THEN
        RETURN NULL;
    END IF;
    RETURN _snowflake.query_as_owner(k.tbl, format(
        'SELECT ARRAY(SELECT part FROM unnest($1) part WHERE part::%3$s IN'
        ' (SELECT t.%2$I FROM %1$s t WHERE t.%2$I = ANY ($1::%3$s[]) OFFSET 0))'
        ' WHERE EXISTS (SELECT 1 FROM %1$s LIMIT 1)',
        k.tbl, k.col, type), parts);
END
$$;

-- The numbers in a text, as SQL.
CREATE FUNCTION _snowflake.numbers_sql(expression text) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN format('array_remove(regexp_split_to_array(coalesce(%s::text, ''''), ''[^0-9]+''), '''')::bigint[]', expression);

-- Whether a column of an integer key's own table has each row's place in a tree: a list of keys that ends with the
-- row's own, or with that of a row whose list is the rest.
CREATE FUNCTION _snowflake.is_key_path(k _snowflake.key, col name) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = on AS $$
    SELECT _snowflake.query_as_owner(k.tbl, format(
        'SELECT ''{}''::text[] FROM (SELECT t.%1$I, %3$s FROM %2$s t WHERE t.%5$I::text ~ ''[0-9]'' LIMIT 100)'
        ' h(id, path) HAVING max(cardinality(path)) > 1 AND 0.9 <= avg((path[cardinality(path)] = id OR EXISTS ('
        'SELECT FROM %6$s p WHERE p.%1$I = path[cardinality(path)] AND %4$s = path[:cardinality(path) - 1]))::int)',
        k.col, _snowflake.rows_sql(k.tbl, false), _snowflake.numbers_sql(format('t.%I', col)),
        _snowflake.numbers_sql(format('p.%I', col)), col, k.tbl), '{}') IS NOT NULL
$$;
