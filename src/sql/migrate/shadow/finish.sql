-- Finish: the copy method, with this method's map, and with steps that take the shadows away in its swap.

-- problems are lines of "object: problem".
CREATE FUNCTION _snowflake.shadow_refuse(tbl regclass, problems text[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF cardinality(problems) > 0 THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('the migration of %s cannot finish: %s', tbl, problems[1]),
            DETAIL = coalesce(nullif(array_to_string(problems[2:], E'\n'), ''), 'The old columns are still in use.'),
            HINT = 'snowflake_migrate_verify() lists what is wrong; snowflake_migrate_abort() undoes the migration.';
    END IF;
END
$$;

-- For the orphans that triggers have met since the review. One that should keep its value sends the migration back
-- there, if is_strict. Under a steady flow of them that would never end, so then they keep the IDs that their shadows
-- show, like the children of any parent that is deleted meanwhile. Undo brings their old values back.
CREATE FUNCTION _snowflake.shadow_orphan_steps(k _snowflake.key, is_strict boolean) RETURNS SETOF _snowflake.step
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT s.* FROM _snowflake.step_of(
        'check', _snowflake.column_name(k.tbl, k.col), 'save the values of references that have no parent', ARRAY[
            CASE WHEN is_strict THEN format(
                'SELECT _snowflake.refuse_row(%L || value) FROM _snowflake.run_on_all_rows(%L) r(value text)',
                'a reference with no parent has been written meanwhile: ',
                format('SELECT m.old_id::text FROM %s m WHERE %s LIMIT 1', k.map,
                       _snowflake.shadow_is_unsettled_sql(k))) END,
            format('SELECT _snowflake.save_orphans(%L, %L, %L, %L)', k.tbl, k.col, k.map,
                   _snowflake.shadow_is_lost_sql(k) || ' AND m.old_id::text <> m.new_id::text')], NULL) s
    WHERE k.has_map
$$;

-- The triggers go before the columns change type. The shadows go last, since a dependant may count them among its
-- table's columns, and so does the map, which the statements name.
CREATE FUNCTION _snowflake.shadow_copy_plan(
    state _snowflake.shadow_state, m _snowflake.migration, reviews int DEFAULT 0)
RETURNS _snowflake.copy_plan LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    tbl regclass := (state.key).tbl;
    rels regclass[] := ARRAY(SELECT DISTINCT f.rel FROM unnest(state.shadowed) f);
    shadows _snowflake.table_column[] := ARRAY(
        SELECT ROW(f.rel, _snowflake.shadow_column(f.col))::_snowflake.table_column
        FROM unnest(state.shadowed) f JOIN pg_attribute a ON (a.attrelid, a.attnum) = (f.rel, f.attnum)
        WHERE a.attislocal);
    plan _snowflake.copy_plan := _snowflake.copy_plan_of(m);
BEGIN
    plan.locks := plan.locks || _snowflake.shadow_locks(tbl, state.details, rels);
    plan.drop_steps := ARRAY(SELECT s FROM _snowflake.shadow_orphan_steps(state.key, reviews < 3) s)
                       || plan.drop_steps || ARRAY(
        SELECT s FROM _snowflake.step_of(
            'drop', tbl::text, 'drop the triggers and indexes of the shadows',
            _snowflake.shadow_drop_helpers_sql(tbl, state.details, rels), _snowflake.owner_of(tbl)) s);
    plan.alter_steps := _snowflake.shadow_repoint(state, plan.alter_steps) || ARRAY(
        SELECT s FROM _snowflake.step_of(
            'drop', 'an object on a shadow column', 'drop the shadows',
            _snowflake.shadow_drop_data_sql(tbl, state.details, shadows), _snowflake.owner_of(tbl)) s);
    RETURN plan;
END
$$;

-- What is left to do for a migration that has had its swap, before the copy method tidies up.
CREATE FUNCTION _snowflake.shadow_after_swap(state _snowflake.shadow_state) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    job _snowflake.job := state.job;
    k _snowflake.key := state.key;
BEGIN
    IF state.phase = 'widened' AND job.activate THEN
        PERFORM _snowflake.activate_widened(_snowflake.request_of(
            'shadow', ARRAY[k.tbl], key => k.col, lock_timeout => job.lock_timeout, retries => job.retries,
            accept => job.accept, search_path => job.search_path));
    ELSIF state.phase <> 'swapped' AND (state.details ? 'after_swap') IS NOT TRUE THEN
        RAISE NOTICE 'the migration of % is already finished; nothing to do', k.tbl;
    END IF;
END
$$;

-- Takes the place of copy_review(). The shadows are verified after the catalog is stamped, so a trigger that is
-- switched off from then on brings the migration back here.
CREATE FUNCTION _snowflake.shadow_review(state _snowflake.shadow_state, INOUT run _snowflake.copy_run,
    OUT plan _snowflake.copy_plan)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    k _snowflake.key := state.key;
    present _snowflake.state := (SELECT s FROM _snowflake.state s WHERE (s.tbl, s.key) = (k.tbl, k.col));
    problems text[];
    m _snowflake.migration;
BEGIN
    plan.m.job := state.job;
    IF present.phase = 'swapped' THEN
        PERFORM _snowflake.do_stored_task(state.job, present.details);
        RETURN;
    END IF;
    run.stage := 'tidy';
    IF NOT _snowflake.shadow_is_preparing(present.phase) THEN
        PERFORM _snowflake.shadow_after_swap(state);
        RETURN;
    END IF;
    state.phase := present.phase;
    state.details := _snowflake.shadow_moved_details(present.details);
    state := _snowflake.shadow_with_references(state);
    run := _snowflake.copy_secure(_snowflake.shadow_discover(state, false), run);
    state := _snowflake.shadow_with_members(state);
    problems := ARRAY(SELECT format('%s: %s', p.object, p.problem) FROM _snowflake.shadow_problems(state) p);
    IF (state.job).skip_blocked AND cardinality(problems) > 0 THEN
        PERFORM _snowflake.print_warnings(ARRAY(
            SELECT f FROM _snowflake.skipped_key_warnings(state.job, _snowflake.shadow_out_of_step(k, problems)) f));
        RETURN;
    END IF;
    PERFORM _snowflake.shadow_refuse(k.tbl, problems);
    m := _snowflake.shadow_discover(state);
    IF EXISTS (SELECT FROM _snowflake.finished_keys(m.job, m.family)) THEN  -- the only column to change has gone
        PERFORM _snowflake.shadow_abort(state);
    END IF;
    m := _snowflake.review(m, _snowflake.shadow_finish_findings(state, m));
    IF cardinality((m.job).keys) > 0 THEN
        IF (state.key).has_map THEN
            PERFORM _snowflake.shadow_settle_orphans(state);
            PERFORM _snowflake.shadow_add_orphans(state, ARRAY(SELECT unnest(state.family)
                                                               EXCEPT SELECT unnest(state.shadowed)));
        END IF;
        plan := _snowflake.shadow_copy_plan(state, m, run.reviews);
        PERFORM _snowflake.shadow_advance(k, 'ready');
        PERFORM _snowflake.copy_record_sources(m, (_snowflake.shadow_find(k.tbl, k.col)).details);
        run.stage := 'rehearse';
    END IF;
END
$$;

-- The state with the options of a call to finish.
CREATE FUNCTION _snowflake.shadow_to_finish(
    state _snowflake.shadow_state, activate boolean, accept text[], exclude text[] DEFAULT NULL)
RETURNS _snowflake.shadow_state LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    state.job.activate := coalesce(activate, (state.job).activate);
    state.job.accept := (state.job).accept || accept;
    state.job.exclude := _snowflake.excluded_columns(exclude, (state.job).search_path);
    IF _snowflake.shadow_is_preparing(state.phase) THEN
        PERFORM _snowflake.check_activation(state.job);
    END IF;
    PERFORM _snowflake.shadow_refuse((state.key).tbl, ARRAY(
        SELECT format('%s: %s', p.object, p.problem) FROM _snowflake.shadow_index_problems(state) p));
    PERFORM _snowflake.shadow_keep_options(state);
    RETURN state;
END
$$;

-- A procedure that commits cannot pin search_path, so it uses only qualified names and no operator.
CREATE PROCEDURE _snowflake.shadow_finish(state _snowflake.shadow_state, pace _snowflake.pace)
LANGUAGE plpgsql AS $$
DECLARE
    run _snowflake.copy_run := _snowflake.copy_begin(state.job, ARRAY[(state.key).tbl], pace);
    tables pg_catalog.regclass[];
    plan _snowflake.copy_plan;
    reviewed record;
BEGIN
    PERFORM _snowflake.update_stored_map(state.job, state.key);
    COMMIT;
    WHILE pg_catalog.textne(run.stage, 'done') LOOP
        tables := _snowflake.lasting_tables();
        BEGIN
            reviewed := _snowflake.shadow_review(state, run);
        EXCEPTION WHEN OTHERS THEN
            IF NOT _snowflake.may_review_again(run, tables) THEN
                RAISE;
            END IF;
            run.reviews := pg_catalog.int4inc(run.reviews);
            CONTINUE;
        END;
        run := reviewed.run;
        plan := reviewed.plan;
        CALL _snowflake.copy_follow_plan(plan, run);
    END LOOP;
    PERFORM _snowflake.release_claims(run.claimed);
END
$$;
