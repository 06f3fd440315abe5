-- The one-call method: lock, change the columns in place, and activate, in one transaction.

-- The job as it stands with all of its locks held. It is read anew after each wait, because another
-- call may have got there first, and the IDs that it gave must not be renumbered.
CREATE FUNCTION _snowflake.locked_job(request _snowflake.request) RETURNS _snowflake.job
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    job _snowflake.job;
    family _snowflake.member[];
    finished int[];
    m _snowflake.migration;
    held regclass[] := '{}'::regclass[];
    round int := 0;
BEGIN
    WHILE held IS NOT NULL LOOP
        round := round + 1;
        job := _snowflake.job_of(request);
        PERFORM _snowflake.require_read_committed();
        family := _snowflake.family(job);
        finished := _snowflake.keys_of(ARRAY(SELECT f FROM _snowflake.finished_keys(job, family) f));
        m := _snowflake.discover(_snowflake.without_keys(job, finished), with_sql => false,
                                 family => CASE WHEN cardinality(finished) = 0 THEN family END);
        IF round = 1 THEN  -- spare the application the locks of a call that will be refused
            PERFORM _snowflake.refuse(m.job, ARRAY(SELECT f FROM _snowflake.lock_table_blockers(m) f));
            PERFORM _snowflake.review(job)
            WHERE NOT job.skip_blocked AND EXISTS (SELECT FROM _snowflake.family_blockers(m));
        END IF;
        held := _snowflake.lock_more(m, held, round);
    END LOOP;
    RETURN job;
END
$$;

CREATE FUNCTION _snowflake.migrate(request _snowflake.request) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    m _snowflake.migration := _snowflake.review(_snowflake.locked_job(request));
BEGIN
    PERFORM _snowflake.run(m.job, ARRAY(SELECT s FROM _snowflake.change_steps(m) s), announce => true);
    PERFORM _snowflake.conclude(m);
END
$$;

CREATE FUNCTION _snowflake.one_call_steps(m _snowflake.migration) RETURNS SETOF _snowflake.step
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY SELECT * FROM _snowflake.step_of(
        'lock', _snowflake.job_name(m.job),
        format('lock the tables, and the views and sequences that change, until the end (%s at a time, %s retries)',
               (m.job).lock_timeout, (m.job).retries),
        ARRAY(SELECT format('LOCK TABLE ONLY %s IN ACCESS EXCLUSIVE MODE', c.oid::regclass) FROM pg_class c
              WHERE c.oid IN (SELECT unnest(_snowflake.lock_set(m))) AND c.relkind IN ('r', 'p')
              ORDER BY c.relispartition, c.oid), NULL);
    RETURN QUERY SELECT * FROM _snowflake.change_steps(m);
    IF (m.job).activate THEN
        RETURN QUERY SELECT s.* FROM unnest((m.job).keys) k, _snowflake.activation_steps(k) s WHERE NOT k.generates;
    END IF;
END
$$;
