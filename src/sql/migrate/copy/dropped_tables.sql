-- Tables that are dropped while a migration runs, as a retention job drops partitions.
--
-- A statement that meets such a table can fail in many ways. So the error does not count: if a table has gone, the
-- migration is reviewed again without it.

CREATE FUNCTION _snowflake.existing_tables(rels regclass[]) RETURNS regclass[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT rel FROM unnest(rels) WITH ORDINALITY given(rel, place) JOIN pg_class c ON c.oid = rel
                 ORDER BY place)
$$;

CREATE FUNCTION _snowflake.is_any_dropped(rels regclass[]) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT cardinality(_snowflake.existing_tables(rels)) < coalesce(cardinality(rels), 0)
$$;

-- All that a review might read before it has locked its own.
CREATE FUNCTION _snowflake.lasting_tables() RETURNS regclass[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT c.oid::regclass FROM pg_class c
                 WHERE c.relkind IN ('r', 'p') AND c.relpersistence <> 't' AND c.oid >= 16384)
$$;

-- Whether a review that has failed is worth another try. `tables` were there when it began.
CREATE FUNCTION _snowflake.may_review_again(run _snowflake.copy_run, tables regclass[]) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT run.reviews < 10 AND _snowflake.is_any_dropped(tables)
$$;

-- Where a run goes on after a table was dropped. Past the swap, it finds out again what is left to tidy.
CREATE FUNCTION _snowflake.copy_after_drop(run _snowflake.copy_run) RETURNS _snowflake.copy_run
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    remaining regclass[] := _snowflake.existing_tables(run.claimed);
BEGIN
    PERFORM _snowflake.release_claims(ARRAY(SELECT unnest(run.claimed) EXCEPT SELECT unnest(remaining)));
    run.claimed := remaining;
    run.tasks := NULL;
    IF run.stage = 'tidy' THEN
        RETURN _snowflake.copy_enter(run, 'tidy');
    END IF;
    RAISE NOTICE 'checking the migration again, because: a table has been dropped';
    RETURN _snowflake.copy_enter(run, 'review');
END
$$;

-- A table that a request meant when the call began: in its list, or in an entry of "also" or "exclude".
CREATE TYPE _snowflake.named_table AS (entry text, rel regclass, name text);

CREATE FUNCTION _snowflake.named_tables(request _snowflake.request) RETURNS _snowflake.named_table[]
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(
        SELECT ROW(entry, rel, rel::text)::_snowflake.named_table
        FROM (SELECT NULL, unnest(request.tables)
              UNION ALL
              SELECT a.entry, unnest(ARRAY[a.rel, coalesce(a.parent, request.tables[1])])
              FROM unnest(request.also) given, _snowflake.read_also_entry(given, request.search_path) a
              UNION ALL
              SELECT given, x.rel FROM unnest(request.exclude) given,
                                       _snowflake.read_exclusion(given, request.search_path || request.schemas) x)
             named(entry, rel)
        WHERE rel IS NOT NULL)
$$;

-- If it has been dropped, the table that has taken its name; NULL if none has.
CREATE FUNCTION _snowflake.present_table(named _snowflake.named_table) RETURNS regclass
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce((_snowflake.existing_tables(ARRAY[named.rel]))[1], to_regclass(named.name))
$$;

CREATE FUNCTION _snowflake.without_dropped_tables(request _snowflake.request, named _snowflake.named_table[])
RETURNS _snowflake.request LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    entry text;
BEGIN
    FOREACH entry IN ARRAY ARRAY(SELECT n.entry FROM unnest(named) n WHERE _snowflake.present_table(n) IS NULL) LOOP
        request.also := array_remove(request.also, entry);
        request.exclude := array_remove(request.exclude, entry);
    END LOOP;
    IF _snowflake.is_any_dropped(request.tables) THEN
        IF request.time_from IS NOT NULL THEN  -- which means more for one table than for several
            request.renumber := _snowflake.asks_to_renumber(request);
        END IF;
        request.tables := array_remove(
            ARRAY(SELECT _snowflake.present_table(n) FROM unnest(named) n WHERE n.entry IS NULL), NULL);
    END IF;
    RETURN request;
END
$$;
