-- Warns of the columns and arguments that are likely to hold a key.

-- A suspect column with the key that it most likely holds. The other fields cover all its likely keys.
CREATE TYPE _snowflake.likely_reference AS (
    suspect     _snowflake.suspect,
    key         _snowflake.key,
    type_value  text,
    weight      numeric,
    is_guess    boolean,  -- small integers that match, under a name that says nothing
    evidence    text,
    key_numbers int[],
    tables      text,
    fields      text
);

CREATE FUNCTION _snowflake.likely_references(
    keys _snowflake.key[], suspects _snowflake.suspect[], raised _snowflake.suspicion[])
RETURNS SETOF _snowflake.likely_reference
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = off AS $$
    WITH suspect AS MATERIALIZED (
        SELECT s, s.rel, s.col, row_number() OVER ()::int AS place FROM unnest(suspects) s
    ), ranked AS (
        SELECT u.*, s.s, s.rel, s.col, k, weight, row_number() OVER best, max(weight) OVER best AS top
        FROM _snowflake.confirmed_suspicions(keys, suspects, raised) u JOIN suspect s USING (place)
        JOIN unnest(keys) k ON k.number = u.key_number,
        LATERAL (SELECT u.likelihood + CASE WHEN k.kind IN ('uuid', 'text') AND matched > 0 THEN 4
                                            ELSE coalesce(matched::numeric / nullif(tried, 0), 0) END) w(weight)
        WINDOW best AS (PARTITION BY s.rel, s.col ORDER BY weight DESC, key_number, place)
    ), close AS (
        SELECT rel, col, array_agg(DISTINCT key_number) AS numbers,
               _snowflake.name_list(array_agg(DISTINCT (k).tbl::text)) AS tables,
               _snowflake.name_list(array_agg(DISTINCT quote_literal((s).field))) AS fields
        FROM ranked WHERE weight > top - 1 OR (s).class = 'json' GROUP BY rel, col
    )
    SELECT s, k, type_value, weight, likelihood = 0 AND weight <= 1,
           CASE WHEN matched > 0 THEN format(' (%s of %s sampled values match)', matched, tried) END,
           numbers, tables, fields
    FROM ranked JOIN close USING (rel, col) WHERE row_number = 1
$$;

-- One warning for some columns that are likely to hold the same key.
CREATE FUNCTION _snowflake.reference_warning(alike _snowflake.likely_reference[], has_other_keys boolean)
RETURNS _snowflake.finding LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    r _snowflake.likely_reference := alike[1];
    s _snowflake.suspect := r.suspect;
    k _snowflake.key := r.key;
BEGIN
    IF cardinality(alike) > 1 THEN
        SELECT _snowflake.name_list(array_agg(DISTINCT (a.key).tbl::text)), array_agg(DISTINCT number), NULL
        INTO r.tables, r.key_numbers, r.evidence FROM unnest(alike) a, unnest(a.key_numbers) number;
    END IF;
    RETURN (
        SELECT ROW('warning',
            CASE WHEN s.class = 'json' THEN 'json_reference' WHEN s.type_col IS NOT NULL THEN 'likely_polymorphic'
                 ELSE 'likely_reference' END,
            _snowflake.name_list(array_agg(_snowflake.column_name((a.suspect).rel, (a.suspect).col))),
            concat(CASE WHEN s.class = 'json'
                        THEN format('its field %s is likely to hold keys of %s', r.fields, r.tables)
                        WHEN s.type_col IS NOT NULL
                        THEN format('it looks polymorphic, by %I, and may point to %s', s.type_col, r.tables)
                        WHEN bool_and((a.suspect).is_array) THEN 'this array is likely to hold keys of ' || r.tables
                        WHEN r.is_guess THEN format('only its values suggest a reference to %s', r.tables)
                        ELSE format('likely a reference to %s with no foreign key', r.tables) END,
                   r.evidence, '; if so ',
                   CASE WHEN k.change = 'renumber' THEN 'it would keep the old keys'
                        WHEN s.is_narrow THEN 'new IDs will not fit it'
                        ELSE 'it can no longer be compared with the key' END, ', so ',
                   CASE WHEN s.class = 'json' THEN format('update it afterwards from %I', k.keep_old_as)
                        ELSE format('pass also => ARRAY[%s]', string_agg(_snowflake.also_literal(
                                 (a.suspect).rel, (a.suspect).col, (a.key).tbl, has_other_keys, condition), ', ')) END),
            NULL, r.key_numbers)::_snowflake.finding
        FROM unnest(alike) a, LATERAL (
            SELECT CASE WHEN (a.key).change = 'renumber' THEN quote_ident((a.suspect).type_col) || ' = '
                        || coalesce('''' || replace(a.type_value, '''', '''''') || '''', '<its type>') END)
            c(condition));
END
$$;

-- A warning for each column, likeliest first. Where that would be over 40, as with no foreign keys or
-- a schema for each tenant, columns that are alike share one.
CREATE FUNCTION _snowflake.reference_warnings(m _snowflake.migration, uses _snowflake.key_use[])
RETURNS SETOF _snowflake.finding LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    suspects _snowflake.suspect[] := _snowflake.suspects(m);
    raised _snowflake.suspicion[] :=
        CASE WHEN cardinality(suspects) > 0 THEN _snowflake.suspicions(m, suspects, uses) END;
    has_other_keys boolean := cardinality((m.job).keys) > 1;
BEGIN
    IF cardinality(raised) > 0 THEN
        RETURN QUERY
        SELECT w.*
        FROM (SELECT array_agg(r ORDER BY weight DESC, name) AS alike, max(weight) AS weight, min(name) AS name
              FROM (SELECT r, r.weight, count(*) OVER () AS total, t.relname,
                           r.fields, (r.suspect).type_col,
                           _snowflake.column_name((r.suspect).rel, (r.suspect).col) COLLATE "C" AS name
                    FROM _snowflake.likely_references((m.job).keys, suspects, raised) r
                    JOIN pg_class t ON t.oid = (r.key).tbl) listed
              GROUP BY relname, type_col, fields, weight >= 2, CASE WHEN total <= 40 THEN name END) grouped,
             _snowflake.reference_warning(alike, has_other_keys) w
        ORDER BY grouped.weight DESC, grouped.name;
    END IF;
END
$$;
