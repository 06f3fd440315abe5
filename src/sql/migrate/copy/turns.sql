-- The order in which a call takes its groups of keys, and the start of each one's turn.

CREATE TYPE _snowflake.copy_turn AS (
    m       _snowflake.migration,   -- the group's
    stage   text,       -- at which it begins
    title   text,       -- NULL if it is not announced
    watched oid[],
    stamp   text        -- the definitions_stamp() at the review
);

-- The turns for a reviewed migration. `run` has the stamp from before its definitions were read; if that no longer
-- holds, the only turn leads back to the review. A rehearsal can find a blocker, so before the call's first swap all
-- the later groups have a turn for just that.
CREATE FUNCTION _snowflake.copy_turns(m _snowflake.migration, run _snowflake.copy_run)
RETURNS _snowflake.copy_turn[] LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    groups _snowflake.migration[] := _snowflake.key_groups(m);
    done int := coalesce(run.groups_done, 0);
    total int := done + cardinality(groups);
    part _snowflake.migration;
    turn _snowflake.copy_turn;
    turns _snowflake.copy_turn[] := '{}'::_snowflake.copy_turn[];
    trials _snowflake.copy_turn[] := '{}'::_snowflake.copy_turn[];
BEGIN
    FOREACH part IN ARRAY groups LOOP
        turn.m := part;
        turn.watched := _snowflake.stamped_objects(part);
        turn.stamp := _snowflake.definitions_stamp(turn.watched);
        IF done = 0 AND cardinality(turns) > 0 THEN
            turn.stage := 'trial';
            turn.title := NULL;
            trials := trials || turn;
        END IF;
        turn.stage := CASE cardinality((part.job).keys) WHEN 0 THEN 'tidy' ELSE 'rehearse' END;
        turn.title := CASE WHEN total > 1 AND turn.stage <> 'tidy' THEN format(
            'group %s of %s: %s', done + cardinality(turns) + 1, total,
            _snowflake.name_list(ARRAY(SELECT _snowflake.column_name(k.tbl, k.col)
                                       FROM unnest((part.job).keys) k))) END;
        turns := turns || turn;
    END LOOP;
    IF turn.stage <> 'tidy' AND _snowflake.catalog_stamp(run.watched) <> run.stamp THEN
        turn.stamp := 'outdated';
        RETURN ARRAY[turn];
    END IF;
    RETURN trials || turns;
END
$$;

-- Checks the job, and records all of its keys as under way.
CREATE FUNCTION _snowflake.copy_review(request _snowflake.request, INOUT run _snowflake.copy_run,
    OUT turns _snowflake.copy_turn[])
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    asked record;
    m _snowflake.migration;
BEGIN
    SELECT * INTO asked FROM _snowflake.copy_job(request);
    asked.job := _snowflake.follow_references(asked.job);
    run := _snowflake.copy_secure(_snowflake.discover(asked.job, with_sql => false), run);
    m := _snowflake.discover(asked.job);
    m := _snowflake.review(m, ARRAY(SELECT f FROM _snowflake.copy_findings(m) f));
    PERFORM _snowflake.copy_save(m, asked.details);
    turns := _snowflake.copy_turns(m, run);
END
$$;

-- Plans a group, unless its definitions have changed since the review. The code that its rows pass through is stamped
-- only now: no row has been copied with it yet, and an earlier group's swap may have had it recompiled.
CREATE FUNCTION _snowflake.copy_begin_turn(turn _snowflake.copy_turn, INOUT run _snowflake.copy_run,
    OUT plan _snowflake.copy_plan)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off SET lock_timeout = 0 AS $$
DECLARE
    again _snowflake.copy_run;
BEGIN
    plan.m := turn.m;
    PERFORM _snowflake.lock((turn.m).job, _snowflake.own_tables(turn.m), 'ACCESS SHARE');
    run.watched := turn.watched;
    run.stamp := turn.stamp || _snowflake.copying_stamp(turn.watched);
    PERFORM _snowflake.require_same_catalog(plan, run);
    plan := _snowflake.copy_plan_of(turn.m);
    plan.maps := _snowflake.copy_make_maps(turn.m);
    run.stage := turn.stage;
    IF turn.title IS NOT NULL THEN
        RAISE NOTICE '%', turn.title;
    END IF;
EXCEPTION WHEN OTHERS THEN
    again := _snowflake.copy_after_error(run, SQLSTATE, SQLERRM);
    IF again.stage IS NULL THEN
        RAISE;
    END IF;
    run := again;
END
$$;

-- The run for the next turn. After a swap, little of the last one counts: `first` is the run as the call began.
CREATE FUNCTION _snowflake.copy_end_turn(turn _snowflake.copy_turn, run _snowflake.copy_run, first _snowflake.copy_run)
RETURNS _snowflake.copy_run LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF turn.stage = 'trial' THEN
        RETURN run;
    END IF;
    first.claimed := run.claimed;
    first.groups_done := coalesce(run.groups_done, 0) + 1;
    first.pace.mark_lsn := (run.pace).mark_lsn;
    first.pace.marked_at := (run.pace).marked_at;
    RETURN first;
END
$$;
