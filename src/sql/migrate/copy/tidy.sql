-- What follows the swap, because it takes longer for more rows.

-- For each key, by its number, the relations to analyze or refresh, in order of place.
CREATE FUNCTION _snowflake.after_swap_tasks(m _snowflake.migration) RETURNS jsonb
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT jsonb_object_agg(number, tasks)
    FROM (SELECT number, jsonb_agg(DISTINCT jsonb_build_object('relation', t.rel::text, 'place', t.place,
                                                               'refresh', t.refresh)) AS tasks
          FROM (SELECT x.rel, 0, false, x.key_numbers FROM unnest(m.changes) x JOIN pg_class c ON c.oid = x.rel
                WHERE NOT c.relispartition
                UNION ALL
                SELECT d.rel, d.position, false, d.key_numbers FROM unnest(m.dependants) d WHERE d.contents = 'keep'
                UNION ALL
                SELECT d.rel, d.position, true, d.key_numbers FROM _snowflake.views_refreshed_afterwards(m) d)
               t(rel, place, refresh, key_numbers), unnest(t.key_numbers) number
          GROUP BY number) keys
$$;

-- One key's tasks, once the swap has made the views again. The OID finds one that is renamed, and the name one that has
-- been restored from a dump.
CREATE FUNCTION _snowflake.tasks_with_oids(tasks jsonb) RETURNS jsonb
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT jsonb_agg(t || jsonb_build_object('oid', to_regclass(t->>'relation')::oid))
    FROM jsonb_array_elements(tasks) t
$$;

-- Those of a group's keys. A call's first group also takes on what earlier calls have left on the claimed tables.
CREATE FUNCTION _snowflake.tables_to_tidy(job _snowflake.job, run _snowflake.copy_run) RETURNS regclass[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN run.groups_done IS NULL THEN ARRAY(SELECT s.tbl FROM _snowflake.copy_records(run.claimed) s)
                ELSE ARRAY(SELECT k.tbl FROM unnest(job.keys) k) END
$$;

-- The recorded tasks of some tables' keys. `rel` is NULL, or no relation, for one that is lost.
CREATE FUNCTION _snowflake.recorded_tasks(tables regclass[])
RETURNS TABLE (key _snowflake.table_column, rel regclass, place int, refresh boolean)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ROW(s.tbl, s.key)::_snowflake.table_column, coalesce(to_regclass(t.relation), t.oid::regclass), t.place,
           t.refresh
    FROM _snowflake.state s,
         jsonb_to_recordset(s.details->'after_swap') t(relation text, oid oid, place int, refresh boolean)
    WHERE s.tbl = ANY (tables)
$$;

-- Release 0.2.0 left views unpopulated until now, and its tasks have no "refresh". Those views come first.
CREATE FUNCTION _snowflake.task_order(tables regclass[]) RETURNS regclass[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH task AS MATERIALIZED (SELECT * FROM _snowflake.recorded_tasks(tables))
    SELECT ARRAY(
        SELECT c.oid::regclass
        FROM (SELECT rel, place FROM task
              UNION ALL
              SELECT unnest(_snowflake.unfilled_views(key)), place FROM task WHERE rel IS NULL AND refresh IS NULL
                                                                             AND place > 0) t
        JOIN pg_class c ON c.oid = t.rel AND _snowflake.owns(c.oid)
        GROUP BY c.oid, c.relispopulated
        ORDER BY c.relispopulated,
                 CASE WHEN NOT c.relispopulated THEN cardinality(_snowflake.relations_read_by(c.oid)) END,
                 min(t.place), c.oid)
$$;

-- One task. With none left, it drops the work tables.
CREATE FUNCTION _snowflake.copy_tidy(plan _snowflake.copy_plan, run _snowflake.copy_run)
RETURNS _snowflake.copy_run LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    job _snowflake.job := (plan.m).job;
    tables regclass[];
    next pg_class := (SELECT c FROM pg_class c WHERE c.oid = run.tasks[run.place]);
BEGIN
    IF run.tasks IS NULL THEN
        PERFORM _snowflake.copy_release_view(s.rel) FROM unnest(plan.sources) s WHERE s.is_view;
        run.tasks := _snowflake.task_order(_snowflake.tables_to_tidy(job, run));
        RETURN run;
    ELSIF run.place > cardinality(run.tasks) THEN
        tables := _snowflake.tables_to_tidy(job, run);
        UPDATE _snowflake.state s SET details = nullif(s.details - '{run,after_swap}'::text[], '{}')
        WHERE s.tbl = ANY (tables) AND s.details ?| '{after_swap,part_of}' AND NOT s.record ? 'pending';
        PERFORM _snowflake.drop_unused_work_tables(_snowflake.one_try(job));
        RETURN _snowflake.copy_enter(run, 'done');
    ELSIF next.oid IS NOT NULL THEN
        job.lock_timeout := '1min';  -- nobody who could be answered queues behind these locks
        PERFORM _snowflake.run(job, CASE WHEN next.relispopulated
                                         THEN ARRAY(SELECT s FROM _snowflake.analyze_step(next.oid) s)
                                         ELSE ARRAY(SELECT s FROM _snowflake.fill_contents_step(next.oid, NULL) s) END);
    END IF;
    IF next.relkind = 'm'
       AND EXISTS (SELECT FROM _snowflake.recorded_tasks(_snowflake.tables_to_tidy(job, run)) t
                   WHERE t.rel = next.oid AND t.refresh)
    THEN
        PERFORM _snowflake.refresh_or_warn((plan.m).job, next.oid);
    END IF;
    run.place := run.place + 1;
    RETURN run;
END
$$;
