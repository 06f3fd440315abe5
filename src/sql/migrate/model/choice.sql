-- Which keys a call takes, and why it leaves the others.

-- An entry of "exclude": a column, or with a NULL for that, a table.
CREATE FUNCTION _snowflake.read_exclusion(entry text, schemas name[]) RETURNS _snowflake.table_column
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    parts text[] := parse_ident(entry);
    tbl regclass := _snowflake.find_table(parts, schemas);
    rel regclass := _snowflake.find_table(parts[:cardinality(parts) - 1], schemas);
    col name := parts[cardinality(parts)];
BEGIN
    IF _snowflake.base_type(rel, col) IS NULL AND tbl IS NULL THEN
        PERFORM _snowflake.bad_option(format('%L in "exclude" names no table or column', entry),
                                      'Write each as table or table.column, with double quotes where SQL needs them.');
    ELSIF _snowflake.base_type(rel, col) IS NOT NULL AND tbl IS NOT NULL THEN
        PERFORM _snowflake.bad_option(format('%L in "exclude" names both a table and a column', entry),
                                      format('Write the column as %s, or the table by its key column.',
                                             _snowflake.column_name(rel, col)));
    END IF;
    RETURN ROW(coalesce(tbl, rel), CASE WHEN tbl IS NULL THEN col END)::_snowflake.table_column;
END
$$;

CREATE FUNCTION _snowflake.excluded_columns(exclude text[], schemas name[]) RETURNS _snowflake.table_column[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT _snowflake.read_exclusion(entry, schemas) FROM unnest(exclude) entry)
$$;

-- Why a call for whole schemas leaves a key; NULL if it takes it.
CREATE FUNCTION _snowflake.reason_to_leave(rel regclass, col name, is_key boolean, takes_random boolean) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    origin text := _snowflake.origin_of(rel, col);
BEGIN
    RETURN CASE
        WHEN NOT is_key THEN format('it is not the primary key; to migrate it, name its table with key => %L', col)
        WHEN origin = 'generator' THEN NULL
        WHEN _snowflake.is_framework_table(rel) THEN 'its model is Django''s own, and cannot be given a 64-bit key'
        WHEN origin = 'counter' OR origin = 'random' AND takes_random THEN NULL
        WHEN origin = 'random'
        THEN 'it is random, so its values and type would change under the application; to renumber it, name its '
             'table, or pass time_from or renumber => true'
        WHEN origin = 'other' THEN format('its default, %s, is no counter', _snowflake.column_default(rel, col))
        ELSE 'it has no default, so its values come from the application; to migrate it all the same, name its table'
    END;
END
$$;

-- The keys of the tables that a call names, and those of its schemas: primary keys, other columns that a sequence or
-- the generator feeds, and keys that have a record. One that it leaves has a reason.
-- A migration that is under way is always taken up again.
CREATE FUNCTION _snowflake.chosen_keys(request _snowflake.request) RETURNS TABLE (rel regclass, col name, reason text)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH key(rel, col, reason) AS (
        SELECT tbl, coalesce(request.key, _snowflake.default_key(tbl)), NULL FROM unnest(request.tables) tbl
        UNION
        SELECT c.rel, c.col, CASE WHEN NOT is_key OR (s.record ? 'pending') IS NOT TRUE THEN _snowflake.reason_to_leave(
                   c.rel, c.col, is_key, request.time_from IS NOT NULL OR request.renumber IS TRUE) END
        FROM _snowflake.candidate_columns(request.schemas) c
        LEFT JOIN _snowflake.state s ON (s.tbl, s.key) = (c.rel, c.col),
        coalesce(c.col = request.key, c.is_primary) is_key
        WHERE (request.tables IS NULL OR request.schemas IS NOT NULL) AND (c.rel = ANY (request.tables)) IS NOT TRUE
          AND CASE WHEN is_key OR request.key IS NOT NULL THEN is_key
                   WHEN s.tbl IS NOT NULL THEN true
                   WHEN c.has_source THEN _snowflake.origin_of(c.rel, c.col) IN ('counter', 'generator') END
    )
    SELECT key.rel, key.col, CASE WHEN count(x.rel) > 0 THEN 'it is in "exclude"' ELSE key.reason END
    FROM key LEFT JOIN unnest(_snowflake.excluded_columns(request.exclude, request.search_path || request.schemas)) x
        ON x.rel = key.rel AND (x.col IS NULL OR x.col = key.col)
    GROUP BY key.rel, key.col, key.reason ORDER BY key.rel::text COLLATE "C", key.col
$$;

CREATE FUNCTION _snowflake.requested_columns(request _snowflake.request) RETURNS _snowflake.table_column[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT ROW(c.rel, c.col)::_snowflake.table_column FROM _snowflake.chosen_keys(request) c
                 WHERE c.reason IS NULL)
$$;

CREATE FUNCTION _snowflake.requested_tables(request _snowflake.request) RETURNS regclass[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT ARRAY(SELECT c.rel FROM unnest(_snowflake.requested_columns(request)) c
                 WHERE c.rel <> ALL (request.other_tables))
$$;

CREATE FUNCTION _snowflake.left_keys(request _snowflake.request) RETURNS _snowflake.finding[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT ROW('warning', 'skipped', coalesce(_snowflake.column_name(c.rel, c.col), c.rel::text),
                            c.reason, NULL, NULL)::_snowflake.finding
                 FROM _snowflake.chosen_keys(request) c WHERE c.reason IS NOT NULL)
$$;
