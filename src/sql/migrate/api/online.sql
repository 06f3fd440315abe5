-- The public routines of both online methods.

-- A procedure that commits cannot pin search_path, so it uses only qualified names and no operator.
CREATE PROCEDURE @extschema@.snowflake_migrate_online(
    tables regclass[] DEFAULT NULL, schemas name[] DEFAULT NULL, key name DEFAULT NULL, also text[] DEFAULT NULL,
    time_from name DEFAULT NULL, time_zone text DEFAULT NULL, bad_time text DEFAULT NULL,
    keep_old_as name DEFAULT NULL, layout @extschema@.snowflake_layout DEFAULT NULL, worker int DEFAULT NULL,
    lock_timeout text DEFAULT NULL, retries int DEFAULT NULL, activate boolean DEFAULT true,
    renumber boolean DEFAULT NULL, skip_blocked boolean DEFAULT false, accept text[] DEFAULT NULL,
    batch_size int DEFAULT NULL, pause interval DEFAULT NULL, max_lag interval DEFAULT NULL)
LANGUAGE plpgsql AS $$
DECLARE
    request _snowflake.request := _snowflake.request_of(
        'copy', tables, schemas, key, also, time_from, time_zone, bad_time, keep_old_as, layout, worker, lock_timeout,
        retries, activate, renumber, skip_blocked, accept);
    run _snowflake.copy_run;
    plan _snowflake.copy_plan;
    result record;
BEGIN
    COMMIT;  -- inside a transaction block, fails before any work is done
    run := _snowflake.copy_begin(request, batch_size, pause, max_lag);
    COMMIT;
    WHILE pg_catalog.textne(run.stage, 'done') LOOP
        IF pg_catalog.texteq(run.stage, 'review') THEN
            result := _snowflake.copy_review(request, run);
            plan := result.plan;
        ELSE
            result := _snowflake.copy_next(plan, run);
            IF result.sources IS NOT NULL THEN
                plan.sources := result.sources;
            END IF;
        END IF;
        run := result.run;
        COMMIT;
    END LOOP;
    PERFORM _snowflake.release_claims(run.claimed);
END
$$;
COMMENT ON PROCEDURE @extschema@.snowflake_migrate_online IS
    'Migrates keys to snowflake IDs by copying their tables while they are in use; call it again to resume';

CREATE PROCEDURE @extschema@.snowflake_migrate_abort(
    tbl regclass, key name DEFAULT NULL, lock_timeout text DEFAULT NULL, retries int DEFAULT NULL)
LANGUAGE sql AS $$
    SELECT CASE WHEN _snowflake.copy_abort(tbl, key, lock_timeout, retries) THEN NULL
                WHEN tbl IS NOT NULL THEN _snowflake.shadow_abort(tbl, key, lock_timeout, retries) END
$$;
COMMENT ON PROCEDURE @extschema@.snowflake_migrate_abort IS 'Undoes an online migration that has not been finished';
