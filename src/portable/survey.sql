-- The survey of keys. The extension's own parts, which follow this one, find and measure them. Without the migration
-- engine there are no blockers to count, and a family has only the columns that foreign keys and inheritance tie to it.

DO $$
BEGIN
    IF to_regtype('_snowflake.table_column') IS NULL THEN
        CREATE TYPE _snowflake.table_column AS (rel regclass, col name);
    END IF;
END
$$;

CREATE FUNCTION _snowflake.public_name(object name) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('%s.%I', t.typnamespace::regnamespace, object) FROM pg_type t WHERE t.oid = _snowflake.layout_type()
$$;

-- A generated column's expression names other columns, and cannot be printed without its table.
CREATE FUNCTION _snowflake.is_null_constant(expression pg_node_tree) RETURNS boolean
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN strpos(expression::text, '{VAR ') > 0 THEN false
                ELSE pg_get_expr(expression, 0) ~ '^[(]*NULL::' END
$$;

-- SQL cannot pass forced row-level security. Such a table gives no rows, so its key is judged by its sequence.
CREATE FUNCTION _snowflake.run_on_all_rows(statement text) RETURNS SETOF record
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
BEGIN
    RETURN QUERY EXECUTE statement;
EXCEPTION WHEN insufficient_privilege THEN
    RETURN;
END
$$;

CREATE FUNCTION _snowflake.survey(schemas name[])
RETURNS TABLE (tbl regclass, key name, key_type text, source text, used float8, family_tables int,
               family_bytes bigint, blockers int, blocker_codes text[])
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '2s' SET jit = off AS $$
DECLARE
    missing name := (SELECT unnest(schemas) EXCEPT SELECT n.nspname FROM pg_namespace n LIMIT 1);
    keys _snowflake.table_column[];
BEGIN
    IF missing IS NOT NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = format('schema "%s" does not exist', missing),
            HINT = 'Give each schema''s exact name, without double quotes.';
    END IF;
    keys := ARRAY(SELECT ROW(c.rel, c.col)::_snowflake.table_column FROM _snowflake.candidate_columns(schemas) c
                  WHERE CASE WHEN c.is_primary THEN true
                             WHEN c.has_source THEN _snowflake.origin_of(c.rel, c.col) IN ('counter', 'generator') END
                      AND (SELECT t.relnamespace <> '_snowflake'::regnamespace FROM pg_class t WHERE t.oid = c.rel)
                  ORDER BY c.rel::text COLLATE "C", c.col);
    RETURN QUERY
    SELECT k.rel, k.col, surveyed.*, NULL::int, NULL::text[]
    FROM _snowflake.number_keys(keys) k
    JOIN (SELECT r.start, array_agg(ROW(r.rel, r.col)::_snowflake.table_column) AS columns
          FROM _snowflake.reach(keys, '{referrer,target,child,parent}') r GROUP BY r.start) family
        ON family.start = k.number AND k.is_key
    CROSS JOIN _snowflake.surveyed_key(
        k.rel, k.col, _snowflake.type_class(_snowflake.base_type(k.rel, k.col)), family.columns) surveyed
    ORDER BY 5 DESC NULLS LAST, k.number;
EXCEPTION WHEN lock_not_available THEN
    RAISE lock_not_available USING MESSAGE = 'could not read a table for the survey',
        DETAIL = 'Another transaction holds an ACCESS EXCLUSIVE lock on it, or waits for one.',
        HINT = 'Let that transaction end. pg_locks shows which it is.';
END
$$;

CREATE FUNCTION snowflake_survey(schemas name[] DEFAULT NULL)
RETURNS TABLE (tbl regclass, key name, key_type text, source text, used float8, family_tables int,
               family_bytes bigint, blockers int, blocker_codes text[])
LANGUAGE sql BEGIN ATOMIC SELECT * FROM _snowflake.survey(schemas); END;
