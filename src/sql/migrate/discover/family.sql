-- Finds every column that holds a job's keys, and what is to become of it.

-- The columns of each key's family. Links are followed upwards too: a member's parent table must
-- change with it, and whatever else a member refers to holds the same values. A column that holds
-- the key only in some rows passes it on only to the rest of its table, and a foreign key on one
-- partition of that table does not make it hold the key in the others.
CREATE FUNCTION _snowflake.family_columns(keys _snowflake.key[])
RETURNS TABLE (key_number int, rel regclass, col name, when_col name, when_value text, stays_text boolean,
               is_new boolean)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = off AS $$
    WITH start AS MATERIALIZED (
        SELECT row_number() OVER ()::int AS place, k.number, r.*
        FROM unnest(keys) k, unnest(ROW(k.tbl, k.col, NULL, NULL, false, false)::_snowflake.reference || k.also) r
    ), conditional AS MATERIALIZED (
        SELECT * FROM _snowflake.reach(
            (SELECT array_agg(ROW(rel, CASE WHEN when_value IS NOT NULL THEN col END)::_snowflake.table_column
                              ORDER BY place) FROM start HAVING count(when_value) > 0), '{child,parent}')
    ), closed AS (
        SELECT coalesce(array_agg(whole.place), '{}') AS places,
               coalesce(array_agg(ROW(c.rel, c.col)::_snowflake.table_column), '{}') AS columns
        FROM conditional c JOIN start s ON s.place = c.start
        JOIN start whole ON whole.number = s.number AND whole.when_value IS NULL
        WHERE (SELECT a.attinhcount > 0 FROM pg_attribute a WHERE (a.attrelid, a.attname) = (c.rel, c.col))
    ), reached AS (
        SELECT s.number, r.rel, r.col, s.when_col, s.when_value, s.stays_text, s.is_new,
               bool_or(s.when_value IS NULL) OVER (PARTITION BY s.number, r.rel, r.col) AS is_whole
        FROM (SELECT * FROM _snowflake.reach(
                  ARRAY(SELECT ROW(rel, CASE WHEN when_value IS NULL THEN col END)::_snowflake.table_column
                        FROM start ORDER BY place), '{referrer,target,child,parent}',
                  (SELECT places FROM closed), (SELECT columns FROM closed))
              UNION ALL
              SELECT * FROM conditional) r
        JOIN start s ON s.place = r.start
    )
    SELECT number, rel, col, min(when_col::text)::name, when_value, bool_and(stays_text), bool_and(is_new)
    FROM reached WHERE when_value IS NULL OR NOT is_whole
    GROUP BY number, rel, col, when_value, CASE WHEN when_value IS NOT NULL THEN when_col END
$$;

-- Text that stays text only needs room for an ID's 19 digits.
CREATE FUNCTION _snowflake.with_new_type(f _snowflake.member, type_id oid, typmod int, collation_id oid)
RETURNS _snowflake.member
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT f.stays_text THEN
        f.changes := f.remaps OR f.base_type <> 'int8'::regtype;
        SELECT CASE WHEN f.is_array THEN 'int8[]' ELSE 'int8' END::regtype, -1, 0 INTO type_id, typmod, collation_id;
    ELSIF greatest(typmod, (SELECT max(t.typtypmod) FROM _snowflake.type_chain(type_id) t)) - 4 BETWEEN 0 AND 18 THEN
        f.changes := true;
        SELECT CASE WHEN f.is_array THEN 'varchar[]' ELSE 'varchar' END::regtype, 20 + 4 INTO type_id, typmod;
    ELSE
        f.changes := f.remaps;
    END IF;
    f.new_type_id := type_id;
    f.new_type := _snowflake.type_sql(type_id, typmod, collation_id);
    RETURN f;
END
$$;

CREATE FUNCTION _snowflake.family(job _snowflake.job) RETURNS _snowflake.member[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(
        WITH own AS MATERIALIZED (
            SELECT k.number, part, k.col FROM unnest(job.keys) k, _snowflake.table_tree(k.tbl) part
        )
        SELECT _snowflake.with_new_type(
            ROW(k.number, c.rel, c.col, a.attnum, base_type, base_type <> _snowflake.base_of(a.atttypid), is_key,
                a.attinhcount = 0, is_late, c.stays_text, c.when_col, c.when_value, NULL, NULL,
                k.change <> 'widen' OR is_late AND k.keep_old_as IS NOT NULL
                                       AND _snowflake.can_hold(_snowflake.type_class(base_type), k.kind),
                                       NULL)::_snowflake.member,
            a.atttypid, a.atttypmod, a.attcollation)
        FROM _snowflake.family_columns(job.keys) c
        JOIN unnest(job.keys) k ON k.number = c.key_number
        JOIN pg_attribute a ON (a.attrelid, a.attname) = (c.rel, c.col)
        LEFT JOIN own ON (own.number, own.part, own.col) = (c.key_number, c.rel, c.col),
        _snowflake.element_type(a.atttypid) base_type,
        LATERAL (SELECT own.part IS NOT NULL,
                        k.was_renumbered AND k.change = 'widen' AND own.part IS NULL
                        AND (c.is_new OR NOT c.stays_text AND base_type <> 'int8'::regtype)) flags(is_key, is_late)
        ORDER BY k.number, NOT is_key, c.rel::text COLLATE "C", a.attnum, c.when_value COLLATE "C");
END
$$;

-- Rows that no condition covers keep their values.
CREATE FUNCTION _snowflake.column_changes(job _snowflake.job, family _snowflake.member[])
RETURNS _snowflake.column_change[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(
        SELECT ROW(c.rel, c.col, c.attnum, c.is_root, c.key_numbers,
                   jsonb_build_object('type', a.atttypid::regtype::text, 'typmod', a.atttypmod,
                                      'collation', nullif(a.attcollation, 0)::regcollation::text),
                   (c.f).new_type, (c.f).new_type_id, c.remaps,
                   coalesce(c.whole, 'CASE' || c.cases || ' ELSE ' || kept || ' END',
                            CASE WHEN _snowflake.type_class((c.f).base_type) = 'integer' THEN quote_ident(c.col)
                                ELSE kept END),
                   c.keep_old_as)::_snowflake.column_change
        FROM (SELECT f.rel, f.col, f.attnum, f.is_root, array_agg(DISTINCT k.number) AS key_numbers,
                     (array_agg(f ORDER BY NOT f.remaps))[1] AS f, bool_or(f.remaps) AS remaps,
                     min(remapped) FILTER (WHERE f.when_value IS NULL) AS whole,
                     string_agg(' WHEN ' || _snowflake.condition_sql(f) || ' THEN ' || remapped, ''
                                ORDER BY f.when_value COLLATE "C") AS cases,
                     min(k.keep_old_as::text) FILTER (WHERE f.is_key AND k.change = 'renumber') AS keep_old_as
              FROM unnest(family) f JOIN unnest(job.keys) k ON k.number = f.key_number,
                   LATERAL (SELECT CASE WHEN f.remaps THEN _snowflake.remapped_sql(f, k.kind, k.map, k.new_id_type) END)
                       value(remapped)
              WHERE f.changes GROUP BY f.rel, f.col, f.attnum, f.is_root) c
        JOIN pg_attribute a ON (a.attrelid, a.attnum) = (c.rel, c.attnum),
        _snowflake.cast_sql(quote_ident(c.col), (c.f).base_type, _snowflake.element_type((c.f).new_type_id),
                            (c.f).is_array) kept
        ORDER BY c.rel::text COLLATE "C", c.attnum);
END
$$;
