-- The swap.

-- The plan's tables and dependants cannot change once this returns. Callers compare the stamp beforehand too, so as not
-- to lock for nothing.
CREATE FUNCTION _snowflake.copy_lock(plan _snowflake.copy_plan, run _snowflake.copy_run, copies regclass[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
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
    PERFORM _snowflake.copy_empty(s.rel, plan.folds_code) FROM unnest(plan.sources) s WHERE NOT s.is_view;
    PERFORM _snowflake.run((plan.m).job, plan.alter_steps);
END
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
    refreshes _snowflake.step[] := ARRAY(SELECT s FROM _snowflake.views_refreshed_in_swap(plan.m) d,
                                                       _snowflake.fill_contents_step(d.rel, NULL) s);
    -- With more tables and steps, more changes arrive before the locks are had, and they add less to the swap.
    most_changes bigint := greatest(5000, 4 * run.last_changes,
                                    50 * (cardinality(tables) + cardinality(plan.alter_steps)));
    named _snowflake.address[] := _snowflake.named_objects(plan.m, run.watched);
    names text := _snowflake.names_stamp(named);
    run_id uuid := gen_random_uuid();
    whole_run jsonb := _snowflake.run_with_other_keys((plan.m).job);
    locked_at timestamptz;
BEGIN
    PERFORM _snowflake.require_same_catalog(plan, run);
    PERFORM _snowflake.require_same_statements(plan);
    IF run.attempts = 0 AND run.groups_done IS NULL THEN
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
    run := _snowflake.copy_sync(plan, run, tables, 16);
    PERFORM _snowflake.copy_alter_empty(plan);
    PERFORM _snowflake.copy_exchange(s.rel, s.name::regclass) FROM unnest(plan.sources) s;
    PERFORM _snowflake.run((plan.m).job, plan.last_steps);
    PERFORM _snowflake.require_same_names(named, names);
    PERFORM _snowflake.conclude(plan.m, run.highest_keys);
    PERFORM _snowflake.run((plan.m).job, refreshes);  -- whose functions conclude() has had recompiled
    UPDATE _snowflake.state s
    SET details = jsonb_strip_nulls(jsonb_build_object(
        'run', run_id, 'part_of', whole_run, 'after_swap', _snowflake.tasks_with_oids(tasks->(k.number::text))))
    FROM unnest(((plan.m).job).keys) k
    WHERE (s.tbl, s.key) = (k.tbl, k.col) AND (tasks ? k.number::text OR whole_run IS NOT NULL);
    RAISE NOTICE 'swapped in % ms', round(1000 * extract(epoch FROM clock_timestamp() - locked_at));
    RETURN _snowflake.copy_enter(run, 'tidy');
END
$$;
