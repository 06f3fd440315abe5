-- The one-call method: lock, change the columns in place, and activate, in one transaction.

-- Spares the application the locks of a call that the catalog already shows will be refused.
CREATE FUNCTION _snowflake.refuse_before_locking(m _snowflake.migration) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM _snowflake.refuse(m.job, ARRAY(SELECT f FROM _snowflake.lock_table_blockers(m) f));
    IF NOT (m.job).skip_blocked AND EXISTS (
        SELECT FROM unnest(_snowflake.with_accepted(
            (m.job).findings || ARRAY(SELECT f FROM _snowflake.family_findings(m) f), (m.job).accept)) f
        WHERE f.severity = 'blocker')
    THEN
        PERFORM _snowflake.review(_snowflake.discover(m.job, family => m.family));  -- to name every blocker
    END IF;
END
$$;

-- The migration as it stands with all of its locks held. It is read anew after each wait, because another
-- call may have got there first, and the IDs that it gave must not be renumbered. References are looked for
-- only once, before the locks, unless the keys have changed meanwhile.
CREATE FUNCTION _snowflake.locked_migration(request _snowflake.request) RETURNS _snowflake.migration
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    asked _snowflake.job;
    before _snowflake.job;
    m _snowflake.migration;
    left_to_do _snowflake.migration;
    held regclass[] := '{}'::regclass[];
    round int := 0;
BEGIN
    WHILE held IS NOT NULL LOOP
        round := round + 1;
        asked := _snowflake.job_of(request);
        PERFORM _snowflake.require_read_committed();
        IF asked::text IS DISTINCT FROM before::text THEN
            before := asked;
            m.job := _snowflake.follow_references(asked);
        END IF;
        m := _snowflake.discover(m.job, with_sql => false);
        left_to_do := _snowflake.without_finished(m, ARRAY(SELECT f FROM _snowflake.finished_keys(m.job, m.family) f));
        IF round = 1 THEN
            PERFORM _snowflake.refuse_before_locking(left_to_do);
        END IF;
        held := _snowflake.lock_more(left_to_do, held, round);
    END LOOP;
    m.dependants := _snowflake.dependants(m.job, m.changes);
    RETURN m;
END
$$;

CREATE FUNCTION _snowflake.migrate(request _snowflake.request) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    m _snowflake.migration := _snowflake.review(_snowflake.locked_migration(request));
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
              ORDER BY c.relispartition, c.oid), NULL, stage => 'lock');
    RETURN QUERY SELECT * FROM _snowflake.change_steps(m);
    IF (m.job).activate THEN
        RETURN QUERY SELECT s.* FROM unnest((m.job).keys) k, _snowflake.activation_steps(k) s WHERE NOT k.generates;
    END IF;
END
$$;
