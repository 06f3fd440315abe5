-- The swap, and what follows it.

-- Nothing in the catalog that the plan read can change once this returns.
CREATE FUNCTION _snowflake.copy_lock(plan _snowflake.copy_plan, run _snowflake.copy_run, copies regclass[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM _snowflake.require_same_catalog(plan, run);
    PERFORM _snowflake.stop_vacuum(copies || ARRAY(SELECT c.oid::regclass FROM pg_class c
                                                   WHERE c.oid = ANY (plan.locks::oid[]) AND c.relkind IN ('r', 'm')));
    PERFORM _snowflake.lock(_snowflake.one_try((plan.m).job), plan.locks, 'ACCESS EXCLUSIVE');
    PERFORM _snowflake.require_same_catalog(plan, run);
END
$$;

CREATE FUNCTION _snowflake.require_same_catalog(plan _snowflake.copy_plan, run _snowflake.copy_run) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF _snowflake.catalog_stamp(run.watched) <> run.stamp
       OR EXISTS (SELECT FROM pg_class c WHERE c.oid = ANY (plan.maps) AND NOT c.relispopulated)
    THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = 'the schema has changed during the migration',
            HINT = 'Run it again when no other schema change is going on.';
    END IF;
END
$$;

-- Indexes that will be made again go first, so that they need no new files.
CREATE FUNCTION _snowflake.copy_alter_empty(plan _snowflake.copy_plan) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM _snowflake.copy_empty(s.rel) FROM unnest(plan.sources) s WHERE s.is_view;
    PERFORM _snowflake.run((plan.m).job, plan.drop_steps);
    PERFORM _snowflake.copy_empty(s.rel) FROM unnest(plan.sources) s WHERE NOT s.is_view;
    PERFORM _snowflake.run((plan.m).job, plan.alter_steps);
END
$$;

-- For each key, by its number, what is left to do after the swap.
CREATE FUNCTION _snowflake.after_swap_tasks(m _snowflake.migration) RETURNS jsonb
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT jsonb_object_agg(number, tasks)
    FROM (SELECT number, jsonb_agg(DISTINCT jsonb_build_object('relation', t.rel::text, 'place', t.place)) AS tasks
          FROM (SELECT x.rel, 0, x.key_numbers FROM unnest(m.changes) x JOIN pg_class c ON c.oid = x.rel
                WHERE NOT c.relispartition
                UNION ALL
                SELECT d.rel, d.position, d.key_numbers FROM unnest(m.dependants) d WHERE d.contents IS NOT NULL)
               t(rel, place, key_numbers), unnest(t.key_numbers) number
          GROUP BY number) keys
$$;

-- Much of conclude()'s time is that of a first call, which is better spent before the tables are locked.
CREATE FUNCTION _snowflake.warm_up(m _snowflake.migration) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM _snowflake.record_changes(m);
    PERFORM _snowflake.default_record(k.tbl, k.col), _snowflake.activation_steps(k), _snowflake.nextval(k.layout)
    FROM unnest((m.job).keys[:1]) k WHERE (m.job).activate;
    RAISE SQLSTATE 'SF001';  -- caught on the next line, which rolls all of this back
EXCEPTION WHEN SQLSTATE 'SF001' THEN
    RETURN;
END
$$;

CREATE FUNCTION _snowflake.copy_swap(plan _snowflake.copy_plan, run _snowflake.copy_run)
RETURNS _snowflake.copy_run LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    tables _snowflake.copy_source[] := _snowflake.copied_tables(plan);
    tasks jsonb := _snowflake.after_swap_tasks(plan.m);
    views text[] := ARRAY(SELECT d.rel::text FROM unnest((plan.m).dependants) d WHERE d.contents = 'refresh');
    most_changes bigint := greatest(5000, 4 * run.last_changes);
    run_id uuid := gen_random_uuid();
    locked_at timestamptz;
BEGIN
    IF run.attempts = 0 THEN
        PERFORM _snowflake.warm_up(plan.m);
    END IF;
    PERFORM _snowflake.copy_lock(plan, run, ARRAY(SELECT _snowflake.work_table_name('copy', s.rel)::regclass
                                                  FROM unnest(plan.sources) s));
    locked_at := clock_timestamp();
    IF _snowflake.must_refill(plan, run) THEN
        RETURN _snowflake.copy_enter(run, 'catch up');
    END IF;
    IF (SELECT sum(c.backlog) > most_changes OR max(c.pages_left) > 16
        FROM unnest(tables) s, _snowflake.copy_status(s.rel, most_changes + 1) c)
    THEN
        RAISE lock_not_available USING
            MESSAGE = format('writes to the tables of %s outrun the migration', _snowflake.job_name((plan.m).job)),
            DETAIL = 'Each time the tables were locked, too many changes had arrived to apply them quickly.',
            HINT = 'Run it again when there are fewer writes; the copies are kept.';
    END IF;
    PERFORM _snowflake.copy_sync(plan, tables, 16, false);
    PERFORM _snowflake.copy_alter_empty(plan);
    PERFORM _snowflake.copy_exchange(s.rel, s.name::regclass) FROM unnest(plan.sources) s;
    PERFORM _snowflake.run((plan.m).job, plan.last_steps);
    PERFORM _snowflake.conclude(plan.m);
    UPDATE _snowflake.state s SET details = jsonb_build_object('run', run_id, 'after_swap', tasks->(k.number::text))
    FROM unnest(((plan.m).job).keys) k WHERE (s.tbl, s.key) = (k.tbl, k.col) AND tasks ? k.number::text;
    -- Readers wait for these, rather than find them unpopulated.
    run.held_views := views::regclass[];
    PERFORM _snowflake.hold_lock(view, true) FROM unnest(run.held_views) view;
    RAISE NOTICE 'swapped in % ms', round(1000 * extract(epoch FROM clock_timestamp() - locked_at));
    RETURN _snowflake.copy_enter(run, 'tidy');
END
$$;

-- One of the tasks that would make the swap grow with the rows: refreshing materialized views, whose
-- readers are waiting, and then analyzing. With none left, it drops the work tables.
CREATE FUNCTION _snowflake.copy_tidy(plan _snowflake.copy_plan, run _snowflake.copy_run)
RETURNS _snowflake.copy_run LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    job _snowflake.job := (plan.m).job;
    rel regclass := run.tasks[run.place];
BEGIN
    job.lock_timeout := '1min';  -- nobody queues behind these locks, or they are ours already
    IF run.tasks IS NULL THEN
        PERFORM _snowflake.copy_release_view(s.rel) FROM unnest(plan.sources) s WHERE s.is_view;
        run.tasks := ARRAY(
            SELECT c.oid FROM _snowflake.copy_records(run.claimed) s,
                              jsonb_to_recordset(s.details->'after_swap') t(relation text, place int)
            JOIN pg_class c ON c.oid = to_regclass(t.relation) AND _snowflake.owns(c.oid)
            GROUP BY c.oid, c.relispopulated ORDER BY c.relispopulated, min(t.place), c.oid);
        RETURN run;
    ELSIF rel IS NULL THEN
        UPDATE _snowflake.state s SET details = NULL FROM _snowflake.copy_records(run.claimed) r
        WHERE (s.tbl, s.key) = (r.tbl, r.key) AND s.details ? 'after_swap';
        PERFORM _snowflake.drop_unused_work_tables(_snowflake.one_try((plan.m).job));
        RETURN _snowflake.copy_enter(run, 'done');
    ELSIF NOT (SELECT c.relispopulated FROM pg_class c WHERE c.oid = rel) THEN
        PERFORM _snowflake.run(job, ARRAY(SELECT s FROM _snowflake.fill_contents_step(rel, NULL) s));
        IF rel = ANY (run.held_views) THEN
            PERFORM _snowflake.hold_lock(rel, false);
        END IF;
    ELSE
        PERFORM _snowflake.run(job, ARRAY(SELECT s FROM _snowflake.analyze_step(rel) s));
    END IF;
    run.place := run.place + 1;
    RETURN run;
END
$$;
