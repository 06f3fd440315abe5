-- Which table a column's name points to, by the customs of schemas and ORMs.

-- As in parent_post_id, for parentPostID.
CREATE FUNCTION _snowflake.snake_case(spelled text) RETURNS text
LANGUAGE sql IMMUTABLE STRICT
RETURN lower(regexp_replace(translate(spelled COLLATE "C", ' -', '__'),
                            '(?<=[a-z0-9])(?=[A-Z])|(?<=ed)(?=by$)', '_', 'g'));

-- A name in snake case, without what marks it as a key.
CREATE FUNCTION _snowflake.unmarked(spelled text) RETURNS text
LANGUAGE sql IMMUTABLE STRICT
RETURN regexp_replace(spelled COLLATE "C", '(^|_)(uuid|guid|key|ref|fk|no|pk)s?[0-9]?$|_?ids?[0-9]?$|^(ids?|fk)_', '');

-- Each run of a name's last words, joined: orderitem and item, for order_item.
CREATE FUNCTION _snowflake.endings(spelled text) RETURNS TABLE (ending text, is_whole boolean)
LANGUAGE plpgsql IMMUTABLE STRICT ROWS 2 SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    words text[] := array_remove(string_to_array(spelled, '_'), '');
BEGIN
    FOR start IN 1..cardinality(words) LOOP
        ending := array_to_string(words[start:], '');
        is_whole := start = 1;
        RETURN NEXT;
    END LOOP;
END
$$;

CREATE FUNCTION _snowflake.singulars(word text) RETURNS text[]
LANGUAGE sql IMMUTABLE STRICT
RETURN CASE WHEN word LIKE '%people' THEN ARRAY[word, left(word, -6) || 'person']
            WHEN word LIKE '%children' THEN ARRAY[word, left(word, -3)]
            WHEN word LIKE '%ves' THEN ARRAY[word, left(word, -1), left(word, -3) || 'f', left(word, -3) || 'fe']
            WHEN word LIKE '%yses' THEN ARRAY[word, left(word, -2) || 'is']
            WHEN word LIKE '%ies' THEN ARRAY[word, left(word, -1), left(word, -3) || 'y']
            WHEN word LIKE '_%es' THEN ARRAY[word, left(word, -1), left(word, -2)]
            WHEN word LIKE '_%s' THEN ARRAY[word, left(word, -1)] ELSE ARRAY[word] END;

-- The column beside this one that says which table it refers to, if it looks polymorphic.
CREATE FUNCTION _snowflake.type_column(rel regclass, col name) RETURNS name
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    spelled text COLLATE "C" := _snowflake.snake_case(col);
    stem text COLLATE "C" := replace(_snowflake.unmarked(spelled), '_', '');
    siblings text[] COLLATE "C" := ARRAY[stem || 'type', stem || 'table', stem || 'tablename', stem || 'kind',
                                         stem || 'class', stem || 'model', stem || 'typeid', stem || 'contenttypeid'];
BEGIN
    IF stem IN ('', replace(spelled, '_', '')) THEN
        RETURN NULL;
    END IF;
    IF stem LIKE '%object' THEN  -- Django's generic relations, and Zabbix's events
        siblings := siblings || ARRAY[left(stem, -6) || 'contenttypeid', stem];
    END IF;
    IF stem IN ('object', 'record', 'row', 'entity', 'ref', 'res', 'foreign') THEN
        siblings := siblings || '{tablename,table,tbl,relname,model,modelname,entity,entityname,classname,type}';
    END IF;
    RETURN (SELECT a.attname
            FROM pg_attribute a, array_position(siblings, replace(_snowflake.snake_case(a.attname), '_', '')) place
            WHERE a.attrelid = rel AND a.attnum > 0 AND place IS NOT NULL ORDER BY place LIMIT 1);
END
$$;

-- The columns of a table that may say what its others refer to.
CREATE FUNCTION _snowflake.kind_columns(rel regclass) RETURNS SETOF name
LANGUAGE sql STABLE ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
    SELECT a.attname FROM pg_attribute a
    WHERE a.attrelid = rel AND a.attnum > 0 AND _snowflake.snake_case(a.attname)
          ~ '(^|_)(type|kind|table|tbl|model|class|entity|resource|source)(_?name|_id)?$'
$$;

-- Whether a column's name says that it holds a row of its own table, or a path of them.
CREATE FUNCTION _snowflake.is_tree_name(spelled text) RETURNS boolean
LANGUAGE sql IMMUTABLE STRICT
RETURN _snowflake.unmarked(spelled) = 'parent'
    OR _snowflake.unmarked(spelled) <> spelled
       AND _snowflake.unmarked(spelled) IN ('root', 'ancestor', 'descendant', 'child');

CREATE FUNCTION _snowflake.is_path_name(spelled text) RETURNS boolean
LANGUAGE sql IMMUTABLE STRICT
RETURN spelled COLLATE "C" ~ '(^|_)(m?path|ancestry|ancestors|parents|lineage|hierarchy|tree|breadcrumbs?)(_ids)?$';

-- The class that a value of a type column stands for: Blog::Post as it is, and Django's content type 4 as shop_book.
CREATE FUNCTION _snowflake.class_name(rel regclass, type_col name, value text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    types regclass := (
        SELECT c.oid FROM pg_class c, pg_class own
        WHERE c.relname = 'django_content_type' AND c.relkind = 'r' AND own.oid = rel
          AND (type_col ~ 'content_type_id$' OR EXISTS (
               SELECT FROM pg_constraint x JOIN pg_attribute a ON (a.attrelid, a.attnum) = (x.conrelid, x.conkey[1])
               WHERE (x.conrelid, x.confrelid, a.attname) = (rel, c.oid, type_col)))
        ORDER BY c.relnamespace <> own.relnamespace, c.oid LIMIT 1);
BEGIN
    RETURN coalesce((_snowflake.query_as_owner(types, format(
        'SELECT ARRAY[app_label || ''_'' || model] FROM %s WHERE id::text = $1[1]', types), ARRAY[value]))[1], value);
END
$$;

-- What a column would be called that refers to a class or table: blog_post_id for Blog::Post.
CREATE FUNCTION _snowflake.key_name_for(class text) RETURNS text
LANGUAGE sql IMMUTABLE STRICT RETURN _snowflake.snake_case(translate(class, E':\\.', '___')) || '_id';

-- The words by which columns call each table that has a key. likelihood is 4 for its own name, 3
-- for its key's, 2 for its name without a prefix or a foreign key's, and 1 for a word with no mark.
CREATE FUNCTION _snowflake.table_stems(keys _snowflake.key[])
RETURNS TABLE (stem text, schema oid, tbl oid, key_number int, likelihood int)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH constrained AS MATERIALIZED (
        SELECT x.contype, x.conrelid, x.confrelid, _snowflake.snake_case(a.attname) AS spelled,
               bool_or(x.contype = 'f') OVER (PARTITION BY x.conrelid, a.attnum) AS is_reference
        FROM pg_constraint x JOIN pg_attribute a ON a.attrelid = x.conrelid AND x.conkey = ARRAY[a.attnum]
        WHERE x.contype IN ('p', 'f') AND x.conrelid >= 16384 AND x.conparentid = 0
    ), keyed AS (
        SELECT c.oid, c.relnamespace, k.number, _snowflake.snake_case(c.relname) AS spelled,
               coalesce(_snowflake.snake_case(k.col), own.spelled) AS key_name
        FROM unnest(keys) k FULL JOIN (SELECT * FROM constrained WHERE contype = 'p' AND NOT is_reference) own
             ON own.conrelid = k.tbl::oid
        JOIN pg_class c ON c.oid = coalesce(k.tbl::oid, own.conrelid)
    )
    SELECT stem COLLATE "C", relnamespace, oid, number, max(likelihood)
    FROM (SELECT t.*, singular, CASE WHEN e.is_whole THEN 4 ELSE 2 END
          FROM keyed t, _snowflake.endings(t.spelled) e, unnest(_snowflake.singulars(e.ending)) singular
          UNION ALL
          SELECT t.*, replace(_snowflake.unmarked(t.key_name), '_', ''), 3
          FROM keyed t WHERE _snowflake.unmarked(t.key_name) <> t.key_name
          UNION ALL
          SELECT t.*, replace(_snowflake.unmarked(f.spelled), '_', ''),
                 CASE WHEN _snowflake.unmarked(f.spelled) = f.spelled THEN 1 ELSE 2 END
          FROM keyed t JOIN constrained f ON f.confrelid = t.oid
          WHERE _snowflake.unmarked(f.spelled) NOT IN ('parent', 'child', 'source', 'target', 'type')
          UNION ALL
          SELECT t.*, unnest('{by,creator,author,owner,assignee}'::text[]), 1
          FROM keyed t WHERE t.spelled IN ('user', 'users', 'auth_user', 'usr')
    ) s(oid, relnamespace, number, spelled, key_name, stem, likelihood)
    WHERE stem <> '' GROUP BY 1, 2, 3, 4
$$;

-- For each name, by its place, the job's keys that it points to, or one NULL if it points to another
-- table. The longest match wins, and then a table in the name's own schema. likelihood is
--   3 or 2  for a name that is marked as a key, such as post_id
--   1       for one without a mark that is all a table's name (post), or that runs together (basejobid)
--   0       for any other, such as max_post
CREATE FUNCTION _snowflake.named_keys(keys _snowflake.key[], names text[], schemas oid[])
RETURNS TABLE (place int, key_number int, likelihood int, is_marked boolean, is_whole boolean)
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp SET enable_nestloop = off AS $$
    WITH stem AS MATERIALIZED (
        SELECT * FROM _snowflake.table_stems(keys)
    ), name AS MATERIALIZED (
        SELECT n.place::int, n.schema, e.ending COLLATE "C" AS stem, e.is_whole, e.is_word, base <> spelled AS is_marked
        FROM unnest(names, schemas) WITH ORDINALITY n(name, schema, place), _snowflake.snake_case(n.name) spelled,
             _snowflake.unmarked(spelled) base, LATERAL (
                 SELECT *, true FROM _snowflake.endings(base)
                 UNION ALL
                 SELECT substr(base, start), false, false FROM generate_series(3, length(base) - 2) start
                 WHERE base <> spelled AND strpos(spelled, '_') = 0) e(ending, is_whole, is_word)
    ), near AS MATERIALIZED (
        SELECT name.*, s.key_number, s.likelihood FROM name JOIN stem s USING (schema, stem)
    ), match AS (
        SELECT *, true AS is_near FROM near
        UNION ALL
        SELECT n.*, s.key_number, s.likelihood, false
        FROM (SELECT * FROM name EXCEPT SELECT place, schema, stem, is_whole, is_word, is_marked FROM near) n
        JOIN (SELECT DISTINCT stem, key_number, likelihood FROM stem) s USING (stem)
        WHERE n.is_marked
    )
    SELECT DISTINCT place, key_number,
           CASE WHEN is_marked AND is_word THEN least(likelihood, 3)
                WHEN is_marked OR is_whole AND likelihood <> 2 OR stem = 'by' THEN 1 ELSE 0 END, is_marked, is_whole
    FROM (SELECT *, rank() OVER (PARTITION BY place ORDER BY length(stem) DESC, is_near DESC, likelihood DESC)
          FROM match WHERE is_word OR likelihood = 4) ranked
    WHERE rank = 1
$$;

-- As in "a, b, c and 4 more".
CREATE FUNCTION _snowflake.name_list(names text[]) RETURNS text
LANGUAGE sql IMMUTABLE STRICT
RETURN array_to_string(names[:3], ', ')
       || CASE WHEN cardinality(names) > 3 THEN ' and ' || (cardinality(names) - 3)::text || ' more' ELSE '' END;
