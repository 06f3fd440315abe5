-- Indexes the shadows, for an application that reads or upserts through them. Finish builds its own indexes.

-- An index that this method adds.
CREATE TYPE _snowflake.shadow_twin AS (
    rel        regclass,
    name       name,
    is_unique  boolean,
    definition text       -- what follows ON and the table's name
);

-- An index's key columns, with shadows in place of `columns`. Expressions go on reading the originals.
CREATE FUNCTION _snowflake.shadow_index_columns(i pg_index, columns name[]) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT string_agg(concat(
               CASE WHEN a.attname = ANY (columns) THEN quote_ident(_snowflake.shadow_column(a.attname))
                    ELSE format('%s%s %s.%I', pg_get_indexdef(i.indexrelid, k.place::int, false),
                                ' COLLATE ' || nullif(k.coll, 0)::regcollation::text, class.opcnamespace::regnamespace,
                                class.opcname) END,
               CASE k.ordering WHEN 1 THEN ' DESC NULLS LAST' WHEN 2 THEN ' NULLS FIRST' WHEN 3 THEN ' DESC' END),
               ', ' ORDER BY k.place)
    FROM unnest(i.indkey::int2[], i.indclass::oid[], i.indcollation::oid[], i.indoption::int2[])
             WITH ORDINALITY k(attnum, class, coll, ordering, place)
    JOIN pg_opclass class ON class.oid = k.class
    LEFT JOIN pg_attribute a ON (a.attrelid, a.attnum) = (i.indrelid, k.attnum)
    HAVING bool_or(a.attname = ANY (columns))
$$;

-- A twin for each index on a member, in the tables that have rows of their own. One that is built concurrently
-- cannot be deferred, so a deferrable key's twin is not unique. The key, and each renumbered member, gets an index
-- even if it had none. The settings are those that change how a definition is printed.
CREATE FUNCTION _snowflake.shadow_twins(shadowed _snowflake.member[]) RETURNS SETOF _snowflake.shadow_twin
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp
SET DateStyle = ISO SET IntervalStyle = postgres SET TimeZone = UTC SET extra_float_digits = 3
SET bytea_output = hex SET standard_conforming_strings = on SET quote_all_identifiers = off AS $$
    SELECT t.rel, _snowflake.shadow_twin_name(c.relname), i.indisunique AND i.indimmediate,
           format('USING %I (%s)%s%s', am.amname, listed, ' TABLESPACE ' || quote_ident(space.spcname),
                  ' WHERE ' || pg_get_expr(i.indpred, i.indrelid))
    FROM _snowflake.shadow_tables(shadowed) t JOIN pg_index i ON i.indrelid = t.rel
    JOIN pg_class c ON c.oid = i.indexrelid JOIN pg_am am ON am.oid = c.relam
    LEFT JOIN pg_tablespace space ON space.oid = c.reltablespace, _snowflake.shadow_index_columns(i, t.columns) listed
    WHERE t.kind = 'r' AND listed IS NOT NULL AND i.indisvalid AND NOT i.indisexclusion
      AND NOT _snowflake.is_our_name(c.relname)
    UNION ALL
    SELECT f.rel, _snowflake.shadow_twin_name(format('%s_%s_lookup', c.relname, f.col)), false,
           format('(%I)', _snowflake.shadow_column(f.col))
    FROM unnest(shadowed) f JOIN pg_class c ON c.oid = f.rel
    WHERE c.relkind = 'r' AND (f.is_key OR f.remaps) AND NOT EXISTS (
        SELECT FROM pg_index i JOIN pg_class x ON x.oid = i.indexrelid JOIN pg_am am ON am.oid = x.relam
        WHERE i.indrelid = f.rel AND i.indkey[0] = f.attnum AND i.indpred IS NULL AND am.amname = 'btree'
          AND NOT i.indisexclusion)
$$;

CREATE FUNCTION _snowflake.shadow_twin_sql(twin _snowflake.shadow_twin) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('CREATE %sINDEX CONCURRENTLY %I ON %s %s', CASE WHEN twin.is_unique THEN 'UNIQUE ' END, twin.name,
                  twin.rel, twin.definition)
$$;

-- The twins that have not been built. A build that was cut short leaves an invalid index.
CREATE FUNCTION _snowflake.shadow_missing_twins(state _snowflake.shadow_state)
RETURNS TABLE (twin _snowflake.shadow_twin, invalid regclass)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF state.phase = 'backfill' THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('the backfill of %s is not complete', (state.key).tbl),
            HINT = format('First run: %s;', _snowflake.shadow_command((state.key).tbl, state.phase));
    END IF;
    RETURN QUERY
    SELECT t, i.indexrelid::regclass FROM _snowflake.shadow_twins(state.shadowed) t
    LEFT JOIN (pg_index i JOIN pg_class c ON c.oid = i.indexrelid) ON (i.indrelid, c.relname) = (t.rel, t.name)
    WHERE i.indisvalid IS NOT TRUE ORDER BY t.rel::text COLLATE "C", t.name;
END
$$;

CREATE FUNCTION _snowflake.shadow_index_statements(state _snowflake.shadow_state) RETURNS SETOF text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    missing record;
BEGIN
    IF NOT _snowflake.shadow_is_preparing(state.phase) THEN
        RETURN;
    END IF;
    RETURN QUERY SELECT 'SET default_tablespace = ''''' WHERE current_setting('default_tablespace') <> '';
    RETURN QUERY SELECT 'SET standard_conforming_strings = on'
    WHERE current_setting('standard_conforming_strings') <> 'on';
    FOR missing IN SELECT * FROM _snowflake.shadow_missing_twins(state) LOOP
        PERFORM _snowflake.refuse(state.job,
                                  ARRAY(SELECT b FROM _snowflake.shadow_literal_blockers(state.key, missing.twin) b));
        IF missing.invalid IS NOT NULL THEN
            RETURN NEXT 'DROP INDEX CONCURRENTLY ' || missing.invalid::text;
        END IF;
        RETURN NEXT _snowflake.shadow_twin_sql(missing.twin);
    END LOOP;
    IF state.phase = 'indexes' OR EXISTS (SELECT FROM _snowflake.stored_foreign_keys(
           ARRAY(SELECT f.rel FROM unnest(state.shadowed) f)))
    THEN
        RETURN NEXT format('CALL _snowflake.shadow_end_indexes(%L, lock_timeout => %L, retries => %s)',
                           (state.key).tbl, (state.job).lock_timeout, (state.job).retries);
    END IF;
END
$$;

CREATE PROCEDURE _snowflake.shadow_end_indexes(tbl regclass, lock_timeout text, retries int)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    state _snowflake.shadow_state := _snowflake.shadow_resume(tbl, NULL, lock_timeout, retries);
    missing name;
BEGIN
    IF NOT _snowflake.shadow_is_preparing(state.phase) THEN
        RETURN;
    END IF;
    missing := (SELECT (m.twin).name FROM _snowflake.shadow_missing_twins(state) m LIMIT 1);
    IF missing IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format('index %I has not been built', missing),
            HINT = 'Run the statements that snowflake_migrate_indexes() returns, in their order.';
    END IF;
    PERFORM _snowflake.drop_stored_foreign_keys(state.job, ARRAY(SELECT f.rel FROM unnest(state.shadowed) f));
    PERFORM _snowflake.shadow_advance(state.key, CASE state.phase WHEN 'indexes' THEN 'verify' ELSE state.phase END);
END
$$;
