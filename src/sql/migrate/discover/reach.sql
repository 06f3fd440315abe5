-- Follows foreign keys and inheritance from column to column. The portable edition has these too.

-- The columns reached from each of starts, by its place, along any number of the given links:
-- 'referrer' and 'target' along foreign keys, 'child' and 'parent' along partitioning and inheritance.
-- The start whose place is in closed_to follows no foreign key into the column beside it in `closed`.
CREATE FUNCTION _snowflake.reach(
    starts _snowflake.table_column[], links text[], closed_to int[] DEFAULT '{}',
    closed _snowflake.table_column[] DEFAULT '{}')
RETURNS TABLE (start int, rel regclass, col name)
LANGUAGE sql STABLE STRICT ROWS 100 SET search_path = pg_catalog, pg_temp AS $$
    WITH RECURSIVE pair(upper_rel, upper_col, lower_rel, lower_col, down, up) AS (
        SELECT k.confrelid, target.attname, k.conrelid, referrer.attname, 'referrer', 'target'
        FROM pg_constraint k, unnest(k.conkey, k.confkey) pairs(referrer, target),
             pg_attribute referrer, pg_attribute target
        WHERE k.contype = 'f' AND links && '{referrer,target}'
          AND (referrer.attrelid, referrer.attnum) = (k.conrelid, pairs.referrer)
          AND (target.attrelid, target.attnum) = (k.confrelid, pairs.target)
        UNION ALL
        SELECT i.inhparent, a.attname, i.inhrelid, a.attname, 'child', 'parent'
        FROM pg_inherits i JOIN pg_attribute a ON a.attrelid = i.inhparent AND a.attnum > 0
    ), link(from_rel, from_col, to_rel, to_col, kind) AS MATERIALIZED (
        SELECT upper_rel, upper_col, lower_rel, lower_col, down FROM pair WHERE down = ANY (links)
        UNION ALL
        SELECT lower_rel, lower_col, upper_rel, upper_col, up FROM pair WHERE up = ANY (links)
    ), reached(start, rel, col) AS (
        SELECT s.ordinality::int, s.rel::oid, s.col FROM unnest(starts) WITH ORDINALITY s WHERE s.col IS NOT NULL
        UNION
        SELECT start, to_rel, to_col FROM reached JOIN link ON (from_rel, from_col) = (rel, col)
        WHERE kind <> 'referrer' OR (start, to_rel, to_col) NOT IN (
            SELECT c.place, c.rel::oid, c.col FROM unnest(closed_to, closed) c(place, rel, col))
    )
    SELECT start, rel::regclass, col FROM reached
$$;

-- Numbers the keys among these columns. One that refers to another of them, or inherits from it, is
-- no key of its own: it changes with that one, and gets its number.
CREATE FUNCTION _snowflake.number_keys(asked _snowflake.table_column[])
RETURNS TABLE (number int, rel regclass, col name, is_key boolean)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    WITH given AS (
        SELECT c.ordinality::int AS place, c.rel, c.col FROM unnest(asked) WITH ORDINALITY c
    ), follows AS (
        SELECT r.start AS upper, g.place AS lower
        FROM _snowflake.reach(CASE WHEN cardinality(asked) > 1 THEN asked END, '{referrer,child}') r
        JOIN given g ON (g.rel, g.col) = (r.rel, r.col)
    ), below AS (
        SELECT * FROM follows EXCEPT SELECT f.lower, f.upper FROM follows f
    ), leader AS (
        SELECT b.lower AS place, min(b.upper) AS upper FROM below b
        WHERE NOT EXISTS (SELECT FROM below higher WHERE higher.lower = b.upper) GROUP BY b.lower
    )
    SELECT coalesce(l.upper, g.place), g.rel, g.col, l.upper IS NULL FROM given g LEFT JOIN leader l USING (place);
END
$$;
