-- Decides what becomes of each column that seems to hold a key.

CREATE TYPE _snowflake.likely_reference AS (
    suspect     _snowflake.suspect,
    key         _snowflake.key,
    likelihood  int,
    is_in_code  boolean,
    is_proven   boolean,  -- by values that match by no chance
    is_inner    boolean,  -- the keys are pieces of its values
    is_disputed boolean,  -- something says that it holds another table's key
    is_best     boolean,  -- of the keys that it may hold
    tried       bigint,
    matched     bigint,   -- NULL if its values cannot tell
    verdict     text
);

-- The suspicions that a sample does not clear, each suspect with its likeliest keys. Small integers match by chance,
-- so a weak name needs most of them to, and with no name they count for nothing.
CREATE FUNCTION _snowflake.likely_references(
    m _snowflake.migration, uses _snowflake.key_use[], ignored _snowflake.table_column[])
RETURNS SETOF _snowflake.likely_reference
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = off AS $$
DECLARE
    keys _snowflake.key[] := ARRAY(  -- whatever a renumbered key held, it holds integers now
        SELECT CASE WHEN k.was_renumbered THEN jsonb_populate_record(k, '{"kind": "integer"}') ELSE k END
        FROM unnest((m.job).keys) k);
    twins _snowflake.twin[] := _snowflake.twins(keys);
    suspects _snowflake.suspect[];
    named _snowflake.suspicion[];
    raised _snowflake.suspicion[];
BEGIN
    m.job.keys := keys;
    suspects := _snowflake.suspects(m, twins, ignored);
    IF cardinality(suspects) = 0 THEN
        RETURN;
    END IF;
    named := _snowflake.with_twins(
        m, suspects, twins, ARRAY(SELECT n FROM _snowflake.named_suspicions(keys, suspects) n));
    raised := _snowflake.suspicions(m, suspects, named, uses);
    IF cardinality(raised) = 0 THEN
        RETURN;
    END IF;
    RETURN QUERY
    WITH claim AS (
        SELECT n.place, array_agg(n.key_number) AS numbers FROM unnest(named) n WHERE n.likelihood = 3 GROUP BY n.place
    ), standing AS (
        SELECT s, k, r.*, v.tried, v.matched, v.is_proven IS TRUE AS is_proven, v.is_inner,
               claim.place IS NOT NULL AND (r.key_number = ANY (claim.numbers)) IS NOT TRUE AS is_disputed,
               r.likelihood + coalesce(v.matched::numeric / nullif(v.tried, 0), 0) AS weight
        FROM unnest(raised) r JOIN unnest(suspects) s USING (place)
        JOIN unnest(keys) k ON k.number = r.key_number
        LEFT JOIN _snowflake.value_scores(keys, suspects, raised) v USING (place, key_number)
        LEFT JOIN claim USING (place)
        WHERE CASE WHEN r.is_in_code OR v.is_proven OR r.likelihood > 1 THEN true
                   WHEN v.matched IS NULL OR k.change = 'restore' OR k.change = 'widen' AND (s).type_col IS NOT NULL
                        AND r.likelihood = 1 AND NOT k.is_named THEN r.likelihood > 0
                   WHEN r.likelihood = 1 AND (s).type_col IS NOT NULL THEN v.matched > 0
                   ELSE r.likelihood = 1 AND v.matched > 0 AND v.matched >= v.tried * 0.5 END
    ), ranked AS (
        SELECT *, row_number() OVER best, max(weight) OVER (PARTITION BY place) AS top,
               bool_or(is_proven) OVER (PARTITION BY place) AS has_proof,
               -- A polymorphic column goes by its types, unless they say nothing and its own name says which key.
               bool_or((s).type_value IS NOT NULL AND likelihood > 1) OVER pair
               OR bool_or((s).type_value IS NOT NULL) OVER pair
                  AND NOT bool_or((s).type_value IS NULL AND likelihood = 3) OVER pair AS is_typed
        FROM standing
        WINDOW best AS (PARTITION BY place ORDER BY is_proven DESC, is_in_code DESC, weight DESC, key_number),
               pair AS (PARTITION BY (s).rel, (s).col, key_number)
    )
    SELECT s, k, likelihood, is_in_code, is_proven,
           is_inner IS TRUE OR (s).field IS NOT NULL OR (s).class IN ('json', 'ltree')
               OR (s).class = 'text' AND NOT (s).is_array AND _snowflake.is_path_name((s).spelled),
           is_disputed, row_number = 1, tried, matched, NULL::text
    FROM ranked
    WHERE (is_proven OR is_in_code OR NOT has_proof AND weight > top - 1)
      AND is_typed = ((s).type_value IS NOT NULL);
END
$$;

-- Whether any row of a column has a key that is to change. A sample can miss the few that do.
CREATE FUNCTION _snowflake.holds_keys(s _snowflake.suspect, k _snowflake.key) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = on AS $$
    SELECT _snowflake.query_as_owner(s.rel, format(
        'SELECT ''{}''::text[] FROM (SELECT %s AS id FROM %s t%s) held'
        ' JOIN %s k ON k.%I::text = held.id::text%s LIMIT 1',
        format(CASE WHEN s.is_array THEN 'unnest(t.%I)' ELSE 't.%I' END, s.col),
        _snowflake.joinable_sql(s.rel, s.col, s.type_col),
        CASE WHEN s.type_value IS NOT NULL THEN format(' WHERE t.%I::text = $1[1]', s.type_col) END,
        _snowflake.joinable_sql(k.tbl, k.col), k.col,
        CASE WHEN k.change = 'restore' AND NOT k.was_renumbered
             THEN format(' WHERE k.%I >= %L::bigint', k.col, _snowflake.record_of(k.tbl, k.col)->>'first_id') END),
        ARRAY[s.type_value]) IS NOT NULL
$$;

-- Whether values that are no keys may have been: they are in a table of history, or below the key's highest.
CREATE FUNCTION _snowflake.may_hold_deleted_keys(s _snowflake.suspect, k _snowflake.key) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = on AS $$
    SELECT _snowflake.original_name(s.rel) IS NOT NULL OR k.kind = 'integer' AND _snowflake.query_as_owner(
        k.tbl, format('SELECT $1 FROM %s HAVING max(%I) > $1[1]::bigint', k.tbl, k.col), ARRAY(
            SELECT min(p.part::bigint)::text
            FROM _snowflake.key_like_parts(_snowflake.sample_of(s, false), s.is_array) p
            WHERE p.kind = 'integer')) IS NOT NULL
$$;

-- Whether another key's record says that these rows of the column are its own.
CREATE FUNCTION _snowflake.is_recorded_elsewhere(s _snowflake.suspect, k _snowflake.key) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT EXISTS (
        SELECT FROM _snowflake.state o, unnest(_snowflake.recorded_references(_snowflake.record_of(o.tbl, o.key))) r
        WHERE (o.tbl, o.key) <> (k.tbl, k.col) AND o.record->'columns' @> jsonb_build_array(
                  jsonb_build_object('rel', s.rel::oid))
          AND (r.rel, r.col) = (s.rel, s.col) AND coalesce(r.when_value = s.type_value, r.when_value IS NULL))
$$;

-- Whether another renumbered key has some of the same IDs, which releases before 0.3.0 could give.
CREATE FUNCTION _snowflake.shares_ids(k _snowflake.key) RETURNS boolean
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT EXISTS (
        SELECT FROM _snowflake.state o
        WHERE CASE WHEN (o.tbl, o.key) <> (k.tbl, k.col) AND o.record->'options'->>'change' = 'renumber'
                        AND _snowflake.base_type(o.tbl, o.key) = 'int8'::regtype
                   THEN _snowflake.has_rows(format('SELECT 1 FROM %s k JOIN %s o ON o.%I = k.%I', k.tbl,
                                                   _snowflake.joinable_sql(o.tbl, o.key), o.key, k.col)) END)
$$;

-- Text for people to read, such as "Post object (17)" in a log, may go on showing an old key.
CREATE FUNCTION _snowflake.is_prose(sample text[]) RETURNS boolean
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT bool_and(value ~ '[[:alpha:]] [[:alpha:]]' AND value !~ '/|=>|^[[{-]') IS TRUE
    FROM unnest(sample) value WHERE value ~ '[0-9]'
$$;

-- Undo changes only the values that are the key's IDs. Those of a widened key are no other's.
CREATE FUNCTION _snowflake.undo_verdict(r _snowflake.likely_reference, is_untyped boolean) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN NOT _snowflake.holds_keys(r.suspect, r.key) THEN NULL
                WHEN NOT (r.key).was_renumbered THEN 'follow'
                WHEN _snowflake.is_recorded_elsewhere(r.suspect, r.key) THEN NULL
                WHEN is_untyped THEN 'doubt'
                WHEN r.is_in_code OR r.likelihood > 1 AND r.is_best AND NOT r.is_disputed THEN 'follow'
                WHEN NOT _snowflake.shares_ids(r.key) THEN 'follow'
                WHEN r.is_best AND NOT r.is_disputed THEN 'doubt' END
$$;

-- Values prove a reference if most are keys, or if its name says so too. The old values of orphans are saved where
-- the key's owner reads them, so a column that is closed to that role does not follow unasked.
CREATE FUNCTION _snowflake.renumbering_verdict(r _snowflake.likely_reference, is_untyped boolean) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s _snowflake.suspect := r.suspect;
    k _snowflake.key := r.key;
BEGIN
    IF is_untyped AND _snowflake.sample_of(s, true) = '{}' THEN
        RETURN CASE WHEN s.is_narrow THEN 'retype' END;
    ELSIF is_untyped OR r.is_disputed OR s.is_key THEN
        RETURN 'doubt';
    ELSIF k.kind IN ('integer', 'digits') THEN
        RETURN CASE WHEN r.is_in_code THEN 'follow' ELSE 'doubt' END;
    END IF;
    RETURN CASE WHEN (r.is_in_code OR r.matched > 0 AND (r.likelihood > 1 OR r.is_proven AND 2 * r.matched >= r.tried))
                     AND has_column_privilege(_snowflake.owner_of(k.tbl), s.rel, s.col, 'SELECT')
                THEN 'follow' ELSE 'doubt' END;
END
$$;

--   follow    it joins the key's family
--   doubt     it blocks, until the user says whether it is a reference
--   embedded  it blocks, since no migration can change the keys in it
--   retype    it blocks: it has no key to change yet, but new IDs will not fit
--   mention   it cannot be known, or the key's renumbering is past
--   NULL      no harm will come to it
CREATE FUNCTION _snowflake.verdict_on(r _snowflake.likely_reference) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s _snowflake.suspect := r.suspect;
    k _snowflake.key := r.key;
    is_untyped boolean := s.type_col IS NOT NULL AND s.type_value IS NULL AND r.likelihood < 3;
    is_name_only boolean := r.matched = 0 AND r.likelihood > 1 AND NOT r.is_in_code AND s.type_value IS NULL;
BEGIN
    IF r.is_inner THEN
        RETURN CASE WHEN (k.change = 'renumber' AND r.matched > 0 OR k.change = 'restore' AND r.is_proven)
                         AND NOT _snowflake.is_prose(s.sample) THEN 'embedded' END;
    ELSIF k.was_renumbered AND k.change = 'widen' OR _snowflake.has_foreign_part(s.rel)
          OR NOT r.is_in_code AND NOT _snowflake.owns(s.rel) THEN
        RETURN 'mention';
    ELSIF k.change = 'restore' THEN
        RETURN _snowflake.undo_verdict(r, is_untyped);
    ELSIF is_name_only THEN
        RETURN CASE WHEN r.tried = 0 THEN NULL
                    WHEN k.change = 'renumber' AND _snowflake.holds_keys(s, k) THEN 'doubt'
                    WHEN NOT (s.is_narrow AND _snowflake.may_hold_deleted_keys(s, k)) THEN NULL
                    WHEN k.change = 'renumber' THEN 'retype' ELSE 'follow' END;
    ELSIF k.change = 'widen' THEN  -- only digits as text could lose by it, as they become bigint
        RETURN CASE WHEN s.is_narrow AND (s.class <> 'text' OR k.kind = 'integer') OR r.is_in_code OR r.matched > 0
                    THEN 'follow' ELSE 'doubt' END;
    END IF;
    RETURN _snowflake.renumbering_verdict(r, is_untyped);
END
$$;
