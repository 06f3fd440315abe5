-- Takes a migration through its stages, one transaction at a time.

-- `job` gives only the options for locking.
CREATE FUNCTION _snowflake.copy_begin(job _snowflake.job, tables regclass[], pace _snowflake.pace)
RETURNS _snowflake.copy_run LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    run _snowflake.copy_run;
BEGIN
    PERFORM _snowflake.require_read_committed();
    -- A migration that was stopped after its swap has left work tables, which this one must not take for its own.
    PERFORM _snowflake.drop_unused_work_tables(job);
    run.pace := pace;
    run.all_work := 0;
    run.keeps_numbers := false;
    run.attempts := 0;
    run.reviews := 0;
    run.claimed := '{}';
    run := _snowflake.copy_claim(run, tables || ARRAY(  -- whose tidying may be left
        SELECT unnest(_snowflake.swapped_tables(r.run))
        FROM (SELECT DISTINCT s.details->'run' FROM _snowflake.state s WHERE s.tbl = ANY (tables)) r(run)));
    UPDATE _snowflake.state s SET details = s.details #- '{forecast,at}'  -- which an earlier call made
    WHERE s.details ? 'forecast' AND (s.tbl = ANY (run.claimed)
                                      OR s.tbl IN (SELECT r.tbl FROM _snowflake.copy_records(run.claimed) r));
    RETURN _snowflake.copy_enter(run, 'review');
END
$$;

CREATE FUNCTION _snowflake.copy_enter(run _snowflake.copy_run, stage text) RETURNS _snowflake.copy_run
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    run.stage := stage;
    run.place := 1;
    run.is_map_new := false;
    run.slow_rounds := 0;
    run.least_changes := NULL;
    IF stage IN ('review', 'fill') THEN
        run.rows_before := 0;
        run.rows_in_hand := 0;
        run.highest_keys := NULL;
        run.bare_logs := NULL;
        run.awaited := NULL;
    END IF;
    RETURN run;
END
$$;

-- Filling and indexing write much WAL, so they keep to the pace.
CREATE FUNCTION _snowflake.copy_paced_stage(plan _snowflake.copy_plan, run _snowflake.copy_run)
RETURNS _snowflake.copy_run LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF run.place > cardinality(plan.sources) THEN
        run.bare_logs := _snowflake.start_bare_logs(plan);
        run.awaited := CASE WHEN plan.sources = '{}' THEN '{}'::text[] END;
        RETURN _snowflake.copy_enter(run, 'recount');
    END IF;
    run.pace := _snowflake.pause_between_batches(run.pace);
    RETURN CASE WHEN (run.pace).is_paused THEN run WHEN run.stage = 'fill' THEN _snowflake.copy_fill(plan, run)
                ELSE _snowflake.copy_index(plan, run) END;
END
$$;

-- The queue that formed behind a failed attempt gets time to clear.
CREATE FUNCTION _snowflake.copy_retry(plan _snowflake.copy_plan, run _snowflake.copy_run, message text, detail text)
RETURNS _snowflake.copy_run LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    run.attempts := run.attempts + 1;
    IF run.attempts % 20 = 5 THEN
        RAISE NOTICE '%; retry % of %', message, run.attempts, ((plan.m).job).retries
            USING DETAIL = split_part(detail, E'\n', 1);
    END IF;
    PERFORM pg_sleep(least(run.attempts, 10) * (0.02 + 0.02 * random()));
    RETURN CASE run.stage WHEN 'swap' THEN _snowflake.copy_enter(run, 'catch up') ELSE run END;
END
$$;

-- Where a run goes on after an error; NULL if it must fail. The job is reviewed again, since the schema or the rows may
-- have changed: that either finds a blocker, and names it, or gives a plan that fits.
CREATE FUNCTION _snowflake.copy_after_error(run _snowflake.copy_run, state text, message text)
RETURNS _snowflake.copy_run LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF _snowflake.is_any_dropped(run.claimed || run.tasks) THEN
        RETURN _snowflake.copy_after_drop(run);
    ELSIF left(state, 2) NOT IN ('22', '23', '42', '55')  -- of data, constraints, names and objects' states
          OR state = '55P03'  -- lock_not_available, which has had its retries
          OR run.stage = 'tidy' OR run.reviews >= 10
          OR message = run.last_error AND _snowflake.catalog_stamp(run.watched) = run.stamp
    THEN
        RETURN NULL;
    END IF;
    RAISE NOTICE 'checking the migration again, because: %', message;
    run.reviews := run.reviews + 1;
    run.last_error := message;
    RETURN _snowflake.copy_enter(run, 'review');
END
$$;

-- Runs the stage in hand. One that fails for its locks is tried again. `sources` is set only when the plan's have
-- changed.
CREATE FUNCTION _snowflake.copy_next(plan _snowflake.copy_plan, INOUT run _snowflake.copy_run,
    OUT sources _snowflake.copy_source[])
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off SET lock_timeout = 0 AS $$
DECLARE
    stage text := run.stage;
    detail text;
    again _snowflake.copy_run;
BEGIN
    PERFORM set_config('lock_timeout', ((plan.m).job).lock_timeout, true);
    CASE stage
    WHEN 'trial' THEN
        PERFORM _snowflake.copy_rehearse(plan, run) WHERE plan.sources <> '{}';
        run := _snowflake.copy_enter(run, 'done');
    WHEN 'rehearse' THEN
        sources := _snowflake.copy_prepare(plan, run);
        run.source_rows := '{}';
        run := _snowflake.copy_enter(run, 'log');
    WHEN 'log' THEN run := _snowflake.copy_start_log(plan, run);
    WHEN 'map' THEN run := _snowflake.copy_fill_map(plan, run);
    WHEN 'fill', 'index' THEN run := _snowflake.copy_paced_stage(plan, run);
    WHEN 'recount', 'catch up' THEN run := _snowflake.copy_catch_up(plan, run);
    WHEN 'wait' THEN run := _snowflake.copy_wait(run);
    WHEN 'swap' THEN run := _snowflake.copy_swap(plan, run);
    WHEN 'tidy' THEN run := _snowflake.copy_tidy(plan, run);
    END CASE;
    run.attempts := CASE stage WHEN 'catch up' THEN run.attempts ELSE 0 END;
EXCEPTION
    WHEN disk_full THEN
        GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL;
        PERFORM _snowflake.report_full_disk(
            (plan.m).job, format('the stage "%s"', stage), coalesce(nullif(detail, ''), SQLERRM),
            CASE stage WHEN 'tidy' THEN 'The keys are migrated. Free some space, and run this again to finish.'
                 ELSE 'Free some space and run this again to resume, or call snowflake_migrate_abort().' END);
    WHEN lock_not_available OR deadlock_detected THEN
        IF run.attempts >= ((plan.m).job).retries THEN
            RAISE;
        END IF;
        GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL;
        run := _snowflake.copy_retry(plan, run, SQLERRM, detail);
    WHEN SQLSTATE 'SF002' THEN  -- from require_new_id_index()
        run.keeps_numbers := true;
        run := CASE stage WHEN 'map' THEN run ELSE _snowflake.copy_enter(run, 'map') END;
    WHEN OTHERS THEN
        again := _snowflake.copy_after_error(run, SQLSTATE, SQLERRM);
        IF again.stage IS NULL THEN
            RAISE;
        END IF;
        run := again;
END
$$;

-- A call copies its arguments, and these stages make some calls for each table. So they get only a part of the plan.
CREATE FUNCTION _snowflake.is_repeated_stage(stage text) RETURNS boolean
LANGUAGE sql IMMUTABLE RETURN stage = ANY ('{log,fill,index,recount,catch up,wait}'::text[]);

CREATE FUNCTION _snowflake.repeated_stages_part(plan _snowflake.copy_plan) RETURNS _snowflake.copy_plan
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    part _snowflake.copy_plan;
BEGIN
    part.m.job := (plan.m).job;
    part.sources := plan.sources;
    part.key_sources := plan.key_sources;
    RETURN part;
END
$$;

-- Follows a plan until its keys are done, or it needs another review. A procedure that commits cannot pin
-- search_path, so these two use only qualified names and no operator.
CREATE PROCEDURE _snowflake.copy_follow_plan(INOUT plan _snowflake.copy_plan, INOUT run _snowflake.copy_run)
LANGUAGE plpgsql AS $$
DECLARE
    part _snowflake.copy_plan;
    result record;
BEGIN
    COMMIT;
    WHILE pg_catalog.textne(run.stage, 'review') AND pg_catalog.textne(run.stage, 'done') LOOP
        IF _snowflake.is_repeated_stage(run.stage) THEN
            result := _snowflake.copy_next(part, run);
        ELSE
            result := _snowflake.copy_next(plan, run);
        END IF;
        IF result.sources IS NOT NULL THEN  -- after the rehearsal, which comes first
            plan.sources := result.sources;
            part := _snowflake.repeated_stages_part(plan);
        END IF;
        run := _snowflake.copy_report(part, result.run, run.stage);
        COMMIT;
    END LOOP;
END
$$;

CREATE PROCEDURE _snowflake.copy_migrate(request _snowflake.request, pace _snowflake.pace)
LANGUAGE plpgsql AS $$
DECLARE
    first _snowflake.copy_run := _snowflake.copy_begin(
        _snowflake.empty_job(request), _snowflake.requested_tables(request), pace);
    run _snowflake.copy_run := first;
    named _snowflake.named_table[] := _snowflake.named_tables(request);
    tables pg_catalog.regclass[];
    turn _snowflake.copy_turn;
    plan _snowflake.copy_plan;
    reviewed record;
    begun record;
BEGIN
    COMMIT;
    <<reviews>>
    LOOP
        tables := _snowflake.lasting_tables();
        BEGIN
            reviewed := _snowflake.copy_review(_snowflake.without_dropped_tables(request, named), run);
        EXCEPTION WHEN OTHERS THEN
            IF NOT _snowflake.may_review_again(run, tables) THEN
                RAISE;
            END IF;
            run.reviews := pg_catalog.int4inc(run.reviews);
            CONTINUE;
        END;
        run := reviewed.run;
        FOREACH turn IN ARRAY reviewed.turns LOOP
            begun := _snowflake.copy_begin_turn(turn, run);
            run := begun.run;
            plan := begun.plan;
            CALL _snowflake.copy_follow_plan(plan, run);
            CONTINUE reviews WHEN pg_catalog.texteq(run.stage, 'review');
            run := _snowflake.copy_end_turn(turn, run, first);
        END LOOP;
        EXIT;
    END LOOP;
    PERFORM _snowflake.forget_ended_runs(run.claimed);
    PERFORM _snowflake.release_claims(run.claimed);
END
$$;
