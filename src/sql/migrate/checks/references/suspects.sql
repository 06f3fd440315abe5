-- Finds the columns that are likely to hold a key, and are not in its family. Names and the code that
-- uses a column make it a suspect; its values then clear it or count against it.

-- A column, or a field of the JSON in one.
CREATE TYPE _snowflake.suspect AS (
    rel       regclass,
    col       name,
    field     text,
    schema    oid,
    class     text,     -- as type_class() gives it, or 'json'
    is_array  boolean,
    is_narrow boolean,
    type_col  name,     -- if it looks polymorphic
    sample    text[]    -- of a field; a column is sampled only if it is suspected
);

-- likelihood: 4 if code treats it as the key, 3 to 1 by its name, and 0 if only its values can tell.
CREATE TYPE _snowflake.suspicion AS (place int, key_number int, likelihood int, type_value text);

CREATE FUNCTION _snowflake.fits_id(type_id oid, typmod int) RETURNS boolean
    AS 'MODULE_PATHNAME_migrate', 'snowflake_fits_id' LANGUAGE c STABLE STRICT PARALLEL SAFE;

-- The kind of part, as key_like_parts() gives it, that a key's values are.
CREATE FUNCTION _snowflake.part_kind(key_kind text) RETURNS text
LANGUAGE sql IMMUTABLE RETURN CASE key_kind WHEN 'digits' THEN 'integer' ELSE key_kind END;

-- Whether it would do harm for such a column to hold the key.
CREATE FUNCTION _snowflake.would_break(key_kind text, change text, class text, is_narrow boolean) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN (class IN ('text', 'json') OR class = key_kind
        OR class IN ('integer', 'numeric') AND key_kind IN ('integer', 'digits'))
       AND (change = 'renumber' OR change = 'widen' AND (is_narrow OR key_kind = 'digits' AND class = 'text'));

-- The columns that no constraint or default accounts for.
CREATE FUNCTION _snowflake.suspects(m _snowflake.migration) RETURNS _snowflake.suspect[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH accounted(rel, attnum) AS (
        SELECT f.rel::oid, f.attnum FROM unnest(m.family) f WHERE f.when_value IS NULL
        UNION SELECT x.conrelid, unnest(x.conkey) FROM pg_constraint x WHERE x.contype = 'f'
        UNION SELECT x.conrelid, a.attnum
              FROM pg_constraint x JOIN pg_attribute a ON a.attrelid = x.conrelid AND x.conkey = ARRAY[a.attnum]
              WHERE x.contype = 'p' AND (a.atthasdef OR a.attidentity <> '')
    ), attribute AS MATERIALIZED (
        SELECT a.attrelid, a.attname, a.atttypid, a.atttypmod, c.relnamespace
        FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
        WHERE c.oid >= 16384 AND c.relkind IN ('r', 'p', 'f') AND c.relpersistence <> 't' AND a.attinhcount = 0
          AND a.attgenerated = '' AND c.relnamespace <> '_snowflake'::regnamespace
          AND NOT starts_with(c.relname, '_snowflake') AND NOT starts_with(a.attname, '_snowflake')
          AND c.oid NOT IN (SELECT d.objid FROM pg_depend d WHERE (d.classid, d.deptype) = ('pg_class'::regclass, 'e'))
          AND NOT EXISTS (SELECT FROM accounted x WHERE (x.rel, x.attnum) = (a.attrelid, a.attnum))
    ), type AS MATERIALIZED (
        SELECT t.*, class, element <> _snowflake.base_of(atttypid) AS is_array, is_narrow
        FROM (SELECT DISTINCT atttypid, atttypmod FROM attribute) t, _snowflake.element_type(atttypid) element,
             LATERAL (SELECT CASE WHEN element IN ('json'::regtype, 'jsonb'::regtype) THEN 'json'
                                  ELSE _snowflake.type_class(element) END,
                             NOT _snowflake.fits_id(atttypid, atttypmod)) facts(class, is_narrow)
        WHERE EXISTS (SELECT FROM (SELECT DISTINCT k.kind, k.change FROM unnest((m.job).keys) k) k
                      WHERE _snowflake.would_break(k.kind, k.change, class, is_narrow))
    )
    SELECT ARRAY(
        SELECT ROW(attrelid, attname, NULL, relnamespace, class, is_array, is_narrow,
                   _snowflake.type_column(attrelid, attname), NULL)::_snowflake.suspect
        FROM attribute JOIN type USING (atttypid, atttypmod) WHERE class <> 'json'
        UNION ALL
        SELECT ROW(attrelid, attname, f.field, relnamespace, class, f.is_array, false, NULL,
                   f.sample)::_snowflake.suspect
        FROM (SELECT * FROM attribute JOIN type USING (atttypid, atttypmod) WHERE class = 'json' OFFSET 0) a,
             _snowflake.json_fields(_snowflake.sample(attrelid, attname)) f)
$$;

-- Suspicions from a column's name. A NULL key stands for a table outside the job. A plural with no
-- mark of a key is a count, unless it is an array; and orders.order_no is no reference to orders.
CREATE FUNCTION _snowflake.named_suspicions(keys _snowflake.key[], suspects _snowflake.suspect[])
RETURNS SETOF _snowflake.suspicion
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = off AS $$
    WITH s AS MATERIALIZED (
        SELECT s.*, s.ordinality::int AS place, _snowflake.snake_case(coalesce(s.field, s.col)) AS spelled
        FROM unnest(suspects) WITH ORDINALITY s
    )
    SELECT place, n.key_number,
           CASE WHEN n.is_marked OR s.is_array OR s.class NOT IN ('text', 'json') THEN n.likelihood ELSE 0 END, NULL
    FROM _snowflake.named_keys(keys, ARRAY(SELECT spelled FROM s ORDER BY place),
                               ARRAY(SELECT schema FROM s ORDER BY place)) n
    JOIN s USING (place) LEFT JOIN unnest(keys) k ON k.number = n.key_number
    WHERE (n.is_marked OR s.is_array OR right(s.spelled, 1) <> 's' OR right(s.spelled, 2) IN ('ss', 'us'))
      AND (s.rel = k.tbl AND s.field IS NULL AND (n.is_whole OR NOT n.is_marked)) IS NOT TRUE
    UNION ALL
    SELECT place, k.number, 3, NULL FROM s JOIN unnest(keys) k ON k.tbl = s.rel
    WHERE _snowflake.unmarked(s.spelled) = 'parent' AND s.type_col IS NULL AND s.field IS NULL
$$;

-- Suspicions of polymorphic columns. Where the values of the type column name tables, they say which
-- keys. Otherwise, or if the table is too large to have seen them all, it may hold any key nearby.
CREATE FUNCTION _snowflake.polymorphic_suspicions(keys _snowflake.key[], suspects _snowflake.suspect[])
RETURNS SETOF _snowflake.suspicion
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH s AS MATERIALIZED (
        SELECT s.ordinality::int AS place, s.schema, s.rel, _snowflake.sample(s.rel, s.type_col) AS types,
               _snowflake.query_as_owner(s.rel, format('SELECT ''{}''::text[] FROM ONLY %s OFFSET 1000', s.rel), '{}')
                   IS NOT NULL OR c.relhassubclass AS is_large
        FROM unnest(suspects) WITH ORDINALITY s JOIN pg_class c ON c.oid = s.rel
        WHERE s.type_col IS NOT NULL AND c.relkind <> 'f'
    ), value AS MATERIALIZED (
        SELECT row_number() OVER ()::int AS n, s.place, s.schema, v FROM s, unnest(s.types) v
    ), named AS MATERIALIZED (
        SELECT value.place, n.key_number, value.v
        FROM _snowflake.named_keys(
                 keys, (SELECT array_agg(translate(v, E':\\.', '___') || '_id' ORDER BY n) FROM value),
                 ARRAY(SELECT schema FROM value ORDER BY n)) n
        JOIN value ON value.n = n.place WHERE n.likelihood > 1
    ), key AS MATERIALIZED (
        SELECT k.number, c.relnamespace, c.relname,
               row_number() OVER (PARTITION BY c.relnamespace ORDER BY k.number) AS nth
        FROM unnest(keys) k JOIN pg_class c ON c.oid = k.tbl
    ), near(schema, number) AS (  -- a schema with no keys takes those that it has no namesake of
        SELECT relnamespace, number FROM key WHERE nth <= 200
        UNION ALL
        SELECT far.schema, key.number
        FROM (SELECT schema FROM s EXCEPT SELECT relnamespace FROM key) far, (TABLE key ORDER BY number LIMIT 20) key
        WHERE NOT EXISTS (SELECT FROM pg_class c WHERE (c.relname, c.relnamespace) = (key.relname, far.schema))
    )
    SELECT place, key_number, 3, v FROM named WHERE key_number IS NOT NULL
    UNION ALL
    SELECT s.place, near.number, 1, NULL FROM s JOIN near USING (schema)
    WHERE s.place NOT IN (SELECT place FROM named)
       OR s.is_large AND s.place NOT IN (SELECT place FROM named WHERE key_number IS NOT NULL)
$$;

-- Suspicions that only values can raise: of arrays and of unclaimed names that end in id for an
-- integer key, and of anything for other keys, whose values match by no chance. Each is tried
-- against the keys of its schema, unless that makes too many pairs.
CREATE FUNCTION _snowflake.blind_suspicions(keys _snowflake.key[], suspects _snowflake.suspect[], claimed int[])
RETURNS SETOF _snowflake.suspicion
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = off AS $$
    WITH key AS MATERIALIZED (
        SELECT k.number, c.relnamespace AS schema, _snowflake.part_kind(k.kind) AS kind,
               count(*) OVER (PARTITION BY c.relnamespace, _snowflake.part_kind(k.kind)) AS keys_of_kind
        FROM unnest(keys) k JOIN pg_class c ON c.oid = k.tbl
    ), s AS MATERIALIZED (
        SELECT s.ordinality::int AS place, schema, kind, s.is_array, s.rel, s.col, s.sample, kinds.keys_of_kind
        FROM unnest(suspects) WITH ORDINALITY s
        JOIN (SELECT DISTINCT schema, kind, keys_of_kind FROM key) kinds USING (schema)
        WHERE CASE WHEN kind = 'integer'
                   THEN s.ordinality NOT IN (SELECT unnest(claimed))
                        AND (s.is_array OR _snowflake.snake_case(coalesce(s.field, s.col)) ~ '..ids?$')
                   ELSE s.class IN ('text', 'json', kind) END
    ), tried AS (
        SELECT *, row_number() OVER (PARTITION BY schema, kind ORDER BY NOT is_array, place) FROM s
        WHERE EXISTS (SELECT FROM _snowflake.key_like_parts(coalesce(s.sample, _snowflake.sample(s.rel, s.col))) p
                      WHERE p.kind = s.kind)
    )
    SELECT tried.place, key.number, 0, NULL
    FROM (SELECT * FROM tried WHERE row_number * keys_of_kind <= 5000 OFFSET 0) tried JOIN key USING (schema, kind)
$$;

CREATE FUNCTION _snowflake.suspicions(m _snowflake.migration, suspects _snowflake.suspect[], uses _snowflake.key_use[])
RETURNS _snowflake.suspicion[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = off AS $$
    WITH s AS MATERIALIZED (
        SELECT s.ordinality::int AS place, s.rel, s.col, s.class, s.is_narrow, s.type_col
        FROM unnest(suspects) WITH ORDINALITY s
    ), named AS MATERIALIZED (
        SELECT * FROM _snowflake.named_suspicions((m.job).keys, suspects)
    ), raised AS (
        SELECT * FROM named
        UNION ALL
        SELECT p.* FROM _snowflake.polymorphic_suspicions((m.job).keys, suspects) p
        WHERE p.likelihood = 3 OR p.place NOT IN (SELECT place FROM named WHERE likelihood = 3)
        UNION ALL
        SELECT * FROM _snowflake.blind_suspicions((m.job).keys, suspects, ARRAY(
            SELECT place FROM named UNION SELECT place FROM s WHERE type_col IS NOT NULL))
        UNION ALL
        SELECT s.place, unnest(u.sources), 4, NULL
        FROM unnest(uses) u JOIN pg_attribute a ON (a.attrelid, a.attnum) = (u.target, u.attnum)
        JOIN s ON (s.rel, s.col) = (a.attrelid, a.attname) WHERE u.kind = 'reference'
    )
    SELECT ARRAY(
        SELECT ROW(place, key_number, max(likelihood), min(type_value))::_snowflake.suspicion
        FROM raised JOIN s USING (place) JOIN unnest((m.job).keys) k ON k.number = key_number
        WHERE _snowflake.would_break(k.kind, k.change, s.class, s.is_narrow)
          AND (s.rel, s.col, key_number) NOT IN (SELECT f.rel, f.col, f.key_number FROM unnest(m.family) f)
          AND (s.type_col IS NULL OR k.change = 'renumber'
               OR (s.rel, s.col) NOT IN (SELECT c.rel, c.col FROM unnest(m.changes) c))
        GROUP BY place, key_number)
$$;

-- The suspicions that the values do not clear, with how many were tried and how many are keys; both
-- are NULL if they cannot tell. Small integers match by chance, so a weak suspicion needs most to.
CREATE FUNCTION _snowflake.confirmed_suspicions(
    keys _snowflake.key[], suspects _snowflake.suspect[], raised _snowflake.suspicion[])
RETURNS TABLE (place int, key_number int, likelihood int, type_value text, tried bigint, matched bigint)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = off AS $$
    WITH s AS MATERIALIZED (
        SELECT s.ordinality::int AS place, s.is_array, s.type_col, s.class,
               coalesce(s.sample, _snowflake.sample(s.rel, s.col)) AS sample
        FROM unnest(suspects) WITH ORDINALITY s WHERE s.ordinality IN (SELECT r.place FROM unnest(raised) r)
    ), part AS MATERIALIZED (
        SELECT s.place, p.* FROM s, _snowflake.key_like_parts(s.sample) p
    ), key AS MATERIALIZED (
        SELECT k, k.number AS key_number, _snowflake.part_kind(k.kind) AS kind FROM unnest(keys) k
    ), trial AS MATERIALIZED (
        SELECT place, key_number, part.part, part.kind = key.kind OR key.kind = 'text' AS is_of_kind
        FROM unnest(raised) r JOIN part USING (place) JOIN key USING (key_number)
    ), answer AS MATERIALIZED (
        SELECT key_number, _snowflake.present_keys(key.k, asked.parts) AS present
        FROM (SELECT key_number, coalesce(array_agg(DISTINCT part) FILTER (WHERE is_of_kind), '{}') AS parts
              FROM trial GROUP BY key_number) asked JOIN key USING (key_number)
    ), score AS (
        SELECT place, key_number, count(*) FILTER (WHERE is_of_kind) AS tried, count(found.part) AS matched
        FROM trial
        LEFT JOIN (SELECT key_number, unnest(present) FROM answer) found(key_number, part) USING (key_number, part)
        WHERE key_number IN (SELECT key_number FROM answer WHERE present IS NOT NULL)
        GROUP BY place, key_number
    )
    SELECT place, key_number, r.likelihood, r.type_value, tried, matched
    FROM unnest(raised) r JOIN s USING (place) JOIN key USING (key_number) LEFT JOIN score USING (place, key_number)
    WHERE CASE WHEN r.likelihood = 4 OR r.type_value IS NOT NULL THEN true
               WHEN matched IS NULL THEN r.likelihood > 0
               WHEN key.kind <> 'integer' OR r.likelihood >= 2 OR s.type_col IS NOT NULL THEN matched > 0
               WHEN r.likelihood = 1 THEN matched > 0 AND matched >= tried * 0.5
               ELSE matched >= tried * 0.9 AND matched >= CASE WHEN s.is_array THEN 1 ELSE 5 END END
$$;
