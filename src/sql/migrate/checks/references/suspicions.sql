-- Which keys each suspect may hold. Names, types and the code that uses a column raise a suspicion; the column's
-- values then clear it, or count against it.

-- A NULL key stands for a table outside the job.
CREATE TYPE _snowflake.suspicion AS (
    place      int,      -- the suspect's
    key_number int,
    likelihood int,      -- 3 to 1 by its name, and 0 if only its values can tell
    is_in_code boolean   -- code joins or copies the key to it
);

-- From the name of a column, a field or a type. A plural with no mark of a key is a count, unless it is an array;
-- orders.order_no is no reference to orders; and where the key is called actionid, nor is a bare action. A parent_id
-- is its own table's.
CREATE FUNCTION _snowflake.named_suspicions(keys _snowflake.key[], suspects _snowflake.suspect[])
RETURNS SETOF _snowflake.suspicion
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = off AS $$
    SELECT place, n.key_number,
           CASE WHEN n.is_marked OR s.is_array OR s.class IN ('integer', 'uuid') THEN n.likelihood ELSE 0 END, false
    FROM _snowflake.named_keys(keys, ARRAY(SELECT s.spelled FROM unnest(suspects) s),
                               ARRAY(SELECT s.schema FROM unnest(suspects) s)) n
    JOIN unnest(suspects) s USING (place) LEFT JOIN unnest(keys) k ON k.number = n.key_number
    WHERE (n.is_marked OR s.is_array OR right(s.spelled, 1) <> 's' OR right(s.spelled, 2) IN ('ss', 'us'))
      AND (s.rel = k.tbl AND s.field IS NULL AND s.type_value IS NULL AND (n.is_whole OR NOT n.is_marked)) IS NOT TRUE
      AND (n.is_marked OR s.is_array OR _snowflake.unmarked(_snowflake.snake_case(k.col)) NOT IN (
               '', _snowflake.snake_case(k.col)) IS NOT TRUE)
      AND NOT s.is_key AND (s.type_value IS NULL OR n.likelihood > 1)
    UNION ALL
    SELECT place, k.number, 3, false FROM unnest(suspects) s JOIN unnest(keys) k ON k.tbl = s.rel
    WHERE s.field IS NULL AND s.type_col IS NULL AND _snowflake.is_tree_name(s.spelled)
$$;

-- The named suspicions, with those of twins in their place. A twin's column holds what its namesake in the original
-- does, if a constraint says what that is. Otherwise a parent_id, or a plain name that points to no table, such as
-- original_id, holds the original's key.
CREATE FUNCTION _snowflake.with_twins(
    m _snowflake.migration, suspects _snowflake.suspect[], twins _snowflake.twin[], named _snowflake.suspicion[])
RETURNS _snowflake.suspicion[] LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = off AS $$
    WITH source AS MATERIALIZED (
        SELECT s.place, t.original, CASE
            WHEN s.col = t.key THEN CASE WHEN t.has_copied_key THEN t.key END
            WHEN (t.original, s.col) IN (
                SELECT x.conrelid, a.attname FROM pg_constraint x
                JOIN pg_attribute a ON a.attrelid = x.conrelid AND a.attnum = ANY (x.conkey) WHERE x.contype = 'f')
            THEN s.col
            WHEN _snowflake.is_tree_name(s.spelled)
                 OR _snowflake.is_plain_key_name(s.spelled) AND s.place NOT IN (SELECT n.place FROM unnest(named) n)
                    AND s.col IS DISTINCT FROM _snowflake.default_key(s.rel)
            THEN t.key END AS col
        FROM unnest(suspects) s JOIN unnest(twins) t USING (rel)
        WHERE s.field IS NULL AND s.type_value IS NULL AND NOT s.is_key
    )
    SELECT ARRAY(
        SELECT n FROM unnest(named) n WHERE n.place NOT IN (SELECT place FROM source WHERE col IS NOT NULL)
        UNION
        SELECT ROW(place, f.key_number, 3, false)::_snowflake.suspicion
        FROM source LEFT JOIN unnest(m.family) f ON (f.rel, f.col) = (source.original, source.col)
        WHERE source.col IS NOT NULL)
$$;

-- The keys that a column in each of these schemas may hold, if nothing says which: those beside it, or in a schema
-- with none, those that it has no namesake of.
CREATE FUNCTION _snowflake.nearby_keys(keys _snowflake.key[], schemas oid[])
RETURNS TABLE (schema oid, key_number int, kind text)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH key AS MATERIALIZED (
        SELECT k.number, _snowflake.part_kind(k.kind) AS kind, c.relnamespace, c.relname
        FROM unnest(keys) k JOIN pg_class c ON c.oid = k.tbl
    )
    SELECT relnamespace, number, kind FROM key WHERE relnamespace IN (SELECT unnest(schemas))
    UNION ALL
    SELECT far.schema, key.number, key.kind
    FROM (SELECT unnest(schemas) EXCEPT SELECT relnamespace FROM key) far(schema),
         (TABLE key ORDER BY number LIMIT 200) key
    WHERE NOT EXISTS (SELECT FROM pg_class c JOIN pg_constraint x ON x.conrelid = c.oid AND x.contype = 'p'
                      WHERE (c.relname, c.relnamespace) = (key.relname, far.schema))
$$;

-- A polymorphic column may hold any key nearby unless its types all name tables, and have all been seen. Not so a
-- key that one of them names, nor if the column's own name says which it holds. When whole schemas are widened, the
-- types that are yet to come count too.
CREATE FUNCTION _snowflake.open_suspicions(
    keys _snowflake.key[], suspects _snowflake.suspect[], named _snowflake.suspicion[], reads_all boolean)
RETURNS SETOF _snowflake.suspicion
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = off AS $$
    WITH s AS MATERIALIZED (
        SELECT s.rel, s.col, s.schema, s.type_value, place, n.key_number, n.likelihood
        FROM unnest(suspects) s LEFT JOIN unnest(named) n USING (place)
        WHERE s.type_col IS NOT NULL AND s.field IS NULL
    ), open AS MATERIALIZED (
        SELECT min(place) AS place, schema, array_agg(key_number) FILTER (WHERE type_value IS NOT NULL) AS named_keys
        FROM s GROUP BY rel, col, schema
        HAVING (count(type_value) = 0 OR bool_or(type_value IS NOT NULL AND likelihood IS NULL)
                OR NOT reads_all AND (
                       (SELECT NOT bool_and(k.is_named) FROM unnest(keys) k) OR _snowflake.query_as_owner(
                           rel, format('SELECT ''{}''::text[] FROM %s OFFSET 1000', rel), '{}') IS NOT NULL))
           AND (bool_or(type_value IS NULL AND likelihood = 3) IS NOT TRUE
                OR bool_or(type_value IS NOT NULL AND likelihood IS NOT NULL))
    )
    SELECT place, key_number, 1, false
    FROM open JOIN _snowflake.nearby_keys(keys, ARRAY(SELECT DISTINCT schema FROM open)) USING (schema)
    WHERE (key_number = ANY (named_keys)) IS NOT TRUE
$$;

-- A value that no other column has by chance.
CREATE FUNCTION _snowflake.is_telling(part text, kind text) RETURNS boolean
LANGUAGE sql IMMUTABLE RETURN length(part) >= CASE kind WHEN 'integer' THEN 13 ELSE 10 END;

-- Suspicions that only values can raise. Each key is asked once, for the telling values of all columns nearby.
CREATE FUNCTION _snowflake.blind_suspicions(keys _snowflake.key[], suspects _snowflake.suspect[])
RETURNS SETOF _snowflake.suspicion
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = off AS $$
    WITH near AS MATERIALIZED (
        SELECT * FROM _snowflake.nearby_keys(ARRAY(SELECT k FROM unnest(keys) k WHERE k.change <> 'widen'),
                                             ARRAY(SELECT DISTINCT s.schema FROM unnest(suspects) s))
    ), s AS MATERIALIZED (
        SELECT place, schema, kind, s
        FROM unnest(suspects) s JOIN (SELECT DISTINCT schema, kind FROM near) kinds USING (schema)
        WHERE _snowflake.would_break(kind, 'renumber', s.class, false) AND NOT (s.class = 'integer' AND s.is_narrow)
    ), part AS MATERIALIZED (
        SELECT place, schema, s.kind, p.part
        FROM s, _snowflake.key_like_parts(_snowflake.sample_of(s.s, true), (s.s).is_array) p
        WHERE s.kind IN (p.kind, 'text') AND _snowflake.is_telling(p.part, p.kind)
    ), present AS MATERIALIZED (
        SELECT schema, near.kind, key_number, unnest(_snowflake.present_keys(k, asked.parts)) AS part
        FROM (SELECT schema, kind, array_agg(DISTINCT part) AS parts FROM part GROUP BY schema, kind) asked
        JOIN near USING (schema, kind) JOIN unnest(keys) k ON k.number = key_number
    )
    SELECT DISTINCT place, key_number, 0, false FROM present JOIN part USING (schema, kind, part)
$$;

-- Lists of numbers in an integer key's own table: those that are named like a path, and those that prove to be one.
CREATE FUNCTION _snowflake.path_suspicions(keys _snowflake.key[], suspects _snowflake.suspect[])
RETURNS SETOF _snowflake.suspicion LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT place, k.number, 2, false
    FROM unnest(suspects) s JOIN unnest(keys) k ON k.tbl = s.rel
    WHERE CASE WHEN k.change = 'widen' THEN s.is_array AND _snowflake.is_path_name(s.spelled)
               WHEN s.field IS NOT NULL OR _snowflake.part_kind(k.kind) <> 'integer'
                    OR NOT (s.is_array OR s.class IN ('text', 'ltree', 'json')) THEN false
               WHEN NOT EXISTS (SELECT FROM unnest(_snowflake.sample_of(s, true)) v
                                WHERE v ~ '[0-9]' AND (v !~ '[[:alpha:]]' OR s.class = 'ltree')) THEN false
               ELSE _snowflake.is_path_name(s.spelled) OR _snowflake.is_key_path(k, s.col) END
$$;

-- From a use in code. It counts for a polymorphic column's types that name the key, or if there are none, for all.
CREATE FUNCTION _snowflake.code_suspicions(
    suspects _snowflake.suspect[], named _snowflake.suspicion[], uses _snowflake.key_use[])
RETURNS SETOF _snowflake.suspicion
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = off AS $$
    SELECT place, number, 0, true
    FROM (SELECT s.place, used.number, n.place IS NOT NULL AS is_named, s.type_value,
                 count(n.place) FILTER (WHERE s.type_value IS NOT NULL)
                     OVER (PARTITION BY s.rel, s.col, used.number) AS types
          FROM (SELECT DISTINCT u.target, a.attname, unnest(u.sources) AS number
                FROM unnest(uses) u JOIN pg_attribute a ON (a.attrelid, a.attnum) = (u.target, u.attnum)
                WHERE u.kind = 'reference') used
          JOIN unnest(suspects) s ON (s.rel, s.col) = (used.target, used.attname)
          LEFT JOIN unnest(named) n ON (n.place, n.key_number) = (s.place, used.number)
          WHERE s.field IS NULL AND s.class NOT IN ('json', 'ltree')) met
    WHERE CASE WHEN types > 0 THEN is_named AND type_value IS NOT NULL ELSE type_value IS NULL END
$$;

-- All suspicions that matter, but for what the family has settled. Where it has some of a column's types, only those
-- of the others count that point to a key by their names or values.
CREATE FUNCTION _snowflake.suspicions(
    m _snowflake.migration, suspects _snowflake.suspect[], named _snowflake.suspicion[], uses _snowflake.key_use[])
RETURNS _snowflake.suspicion[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = off AS $$
    WITH raised AS (
        SELECT * FROM unnest(named)
        UNION ALL SELECT o.* FROM _snowflake.open_suspicions(
                      (m.job).keys, suspects, named, _snowflake.changes_values((m.job).keys)) o
                  JOIN unnest(suspects) s USING (place)
                  WHERE (s.rel, s.col) NOT IN (SELECT f.rel, f.col FROM unnest(m.family) f
                                               WHERE f.remaps AND f.when_value IS NOT NULL)
        UNION ALL SELECT * FROM _snowflake.blind_suspicions((m.job).keys, suspects)
        UNION ALL SELECT * FROM _snowflake.path_suspicions((m.job).keys, suspects)
        UNION ALL SELECT * FROM _snowflake.code_suspicions(suspects, named, uses)
    )
    SELECT ARRAY(
        SELECT ROW(place, key_number, max(likelihood), bool_or(is_in_code))::_snowflake.suspicion
        FROM raised JOIN unnest(suspects) s USING (place)
        JOIN unnest((m.job).keys) k ON k.number = key_number
        WHERE _snowflake.would_break(k.kind, k.change, s.class, s.is_narrow)
          AND CASE WHEN s.type_value IS NULL
                   THEN (s.rel, s.col, key_number) NOT IN (SELECT f.rel, f.col, f.key_number FROM unnest(m.family) f)
                   ELSE (s.rel, s.col, s.type_value) NOT IN (SELECT f.rel, f.col, f.when_value FROM unnest(m.family) f
                                                             WHERE f.when_value IS NOT NULL) END
          AND (k.change <> 'widen' OR (s.rel, s.col) NOT IN (SELECT c.rel, c.col FROM unnest(m.changes) c))
        GROUP BY place, key_number)
$$;

-- How each suspicion's values compare with its key. All is NULL if they cannot tell.
CREATE FUNCTION _snowflake.value_scores(
    keys _snowflake.key[], suspects _snowflake.suspect[], raised _snowflake.suspicion[])
RETURNS TABLE (place int, key_number int, tried bigint, matched bigint, is_proven boolean, is_inner boolean)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = off AS $$
    WITH part AS MATERIALIZED (
        SELECT (s).place, p.*
        FROM _snowflake.changes_values(keys) reads_all,
             (SELECT s FROM unnest(suspects) s WHERE s.place IN (SELECT r.place FROM unnest(raised) r) OFFSET 0) x,
             _snowflake.key_like_parts(_snowflake.sample_of(s, reads_all), (s).is_array) p
    ), key AS MATERIALIZED (
        SELECT k, k.number AS key_number, _snowflake.part_kind(k.kind) AS kind FROM unnest(keys) k
    ), trial AS MATERIALIZED (
        SELECT place, key_number, part.part, part.is_inner, _snowflake.is_telling(part.part, part.kind) AS is_telling,
               part.kind = key.kind OR key.kind = 'text'
                   AND (NOT part.is_inner OR _snowflake.is_telling(part.part, part.kind)) AS is_of_kind
        FROM unnest(raised) r JOIN part USING (place) JOIN key USING (key_number)
    ), answer AS MATERIALIZED (
        SELECT key_number, _snowflake.present_keys(key.k, asked.parts) AS present
        FROM (SELECT key_number, coalesce(array_agg(DISTINCT part) FILTER (WHERE is_of_kind), '{}') AS parts
              FROM trial GROUP BY key_number) asked JOIN key USING (key_number)
    )
    SELECT place, key_number, count(*) FILTER (WHERE is_of_kind), count(found.part),
           bool_or(found.part IS NOT NULL AND is_telling), bool_or(found.part IS NOT NULL AND is_inner)
    FROM trial
    LEFT JOIN (SELECT key_number, unnest(present) FROM answer) found(key_number, part) USING (key_number, part)
    WHERE key_number IN (SELECT key_number FROM answer WHERE present IS NOT NULL)
    GROUP BY place, key_number
$$;
