-- A round on some tables, under one snapshot. src/pg/migrate/copy/round.cpp does the part of each.

-- A stage that cannot get its locks is tried again by copy_next().
CREATE FUNCTION _snowflake.one_try(job _snowflake.job) RETURNS _snowflake.job
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    job.retries := 0;
    RETURN job;
END
$$;

CREATE FUNCTION _snowflake.copied_tables(plan _snowflake.copy_plan) RETURNS _snowflake.copy_source[]
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT s FROM unnest(plan.sources) s WHERE NOT s.is_view)
$$;

-- The other tables whose new keys some tables may refer to.
CREATE FUNCTION _snowflake.parent_tables(key_sources _snowflake.key_source[], rels regclass[]) RETURNS regclass[]
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(
        SELECT unnest(k.rels) FROM unnest(key_sources) k
        WHERE k.is_key AND k.key_number IN (
            SELECT child.key_number FROM unnest(key_sources) child, unnest(child.rels) rel
            WHERE NOT child.is_key AND rel IN (SELECT unnest(parent_tables.rels)))
        EXCEPT SELECT unnest(parent_tables.rels));
END
$$;

-- One round on some sources, which also copies up to `pages` more of each. It only looks at those that have no work,
-- unless this is the recount. It is STABLE so that all of it uses one snapshot: then a row's parent is always in the
-- map, and the copies agree with each other.
CREATE FUNCTION _snowflake.copy_sync(plan _snowflake.copy_plan, run _snowflake.copy_run,
    sources _snowflake.copy_source[], pages bigint)
RETURNS _snowflake.copy_run LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off SET enable_nestloop = on
SET enable_tidscan = on SET row_security = off SET standard_conforming_strings = on SET array_nulls = on
SET transform_null_equals = off SET xmloption = content AS $$
DECLARE
    path text := _snowflake.user_path((plan.m).job);
    recount boolean := run.stage = 'recount';
    rels regclass[] := ARRAY(SELECT s.rel FROM unnest(sources) s);
    busy _snowflake.busy_table[] := _snowflake.busy_tables(rels);
    busy_rels regclass[] := ARRAY(SELECT b.rel FROM unnest(busy) b);
    others _snowflake.busy_table[] := _snowflake.busy_tables(_snowflake.parent_tables(plan.key_sources, rels))
                                      || _snowflake.bare_tables(run.bare_logs);
    keys _snowflake.key_source;
    written _snowflake.busy_table[];
    source _snowflake.copy_source;
BEGIN
    FOREACH keys IN ARRAY plan.key_sources LOOP
        written := _snowflake.written_tables(keys, CASE WHEN keys.is_key THEN busy || others ELSE busy END);
        PERFORM _snowflake.copy_extend_map(keys, written);
        IF recount THEN
            run.highest_keys := _snowflake.with_highest_key(coalesce(run.highest_keys, '{}'), keys,
                                                            _snowflake.whole_tables(keys));
        ELSIF run.highest_keys IS NOT NULL THEN
            run.highest_keys := _snowflake.with_highest_key(run.highest_keys, keys, written);
        END IF;
    END LOOP;
    run.bare_logs := _snowflake.empty_bare_logs(run.bare_logs);
    run.last_tables := busy;
    run.last_changes := 0;
    FOREACH source IN ARRAY sources LOOP
        IF recount OR source.rel = ANY (busy_rels) THEN
            run.last_changes := run.last_changes
                                + _snowflake.copy_round(source.rel, source.query, pages, recount, path);
        END IF;
    END LOOP;
    RETURN run;
END
$$;

-- Locks come before the snapshot, which a TRUNCATE in between would otherwise leave behind.
CREATE FUNCTION _snowflake.copy_read(plan _snowflake.copy_plan, run _snowflake.copy_run,
    sources _snowflake.copy_source[], pages bigint)
RETURNS _snowflake.copy_run LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    tables regclass[] := ARRAY(SELECT s.rel FROM unnest(sources) s WHERE NOT s.is_view);
BEGIN
    PERFORM _snowflake.lock(_snowflake.one_try((plan.m).job),
                            tables || _snowflake.parent_tables(plan.key_sources, tables)
                            || ARRAY(SELECT k.key_table FROM unnest(plan.key_sources) k
                                     UNION SELECT l.rel FROM unnest(run.bare_logs) l), 'ACCESS SHARE');
    RETURN _snowflake.copy_sync(plan, run, sources, pages);
END
$$;
