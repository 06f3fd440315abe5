-- Takes a set of locks, all or none, without holding the application up for longer than lock_timeout at a time.
--
-- Waiting for one lock while holding another can deadlock, and the victim would be the application, which began to
-- wait first. So the only long wait is for a single relation, with nothing held. The rest follow in a fixed order
-- within a short time; if one is busy, all are given up and the next round waits for that one instead.
--
-- Busy writers take tables in both orders (a child's insert checks its parent), and would then always hold the one
-- that we need next. So every second round has two stages: SHARE, which stops the writers but lets foreign key checks
-- pass, and then the full lock on each table as it falls quiet.

-- The second stage, which polls: a reader that went on to write would be failed as a deadlock if we were in the
-- queue. Returns the table that stayed busy, or NULL.
CREATE FUNCTION _snowflake.upgrade_locks(tables regclass[], deadline timestamptz) RETURNS regclass
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '1ms' AS $$
DECLARE
    rel regclass;
BEGIN
    FOREACH rel IN ARRAY tables LOOP
        WHILE NOT _snowflake.try_upgrade_lock(rel) LOOP
            IF clock_timestamp() > deadline THEN
                RETURN rel;
            END IF;
            PERFORM pg_sleep(0.001);
        END LOOP;
    END LOOP;
    RETURN NULL;
EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
    RETURN rel;
END
$$;

-- One round. Returns NULL with all the locks held, or the busy relation with none. The first relation has until the
-- deadline (NULL for ever), and the rest have `patience`. LOCK TABLE refuses sequences and materialized views, and
-- spreads from a view to its tables, so those are locked by giving them the owner that they have.
CREATE FUNCTION _snowflake.try_lock(rels regclass[], mode text, contested regclass, deadline timestamptz,
    patience interval, is_staged boolean, readable regclass[] DEFAULT '{}')
RETURNS regclass LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = 0 AS $$
DECLARE
    next record;
    wanted regclass;
    staged regclass[] := '{}'::regclass[];
BEGIN
    FOR next IN  -- in the order of a query: views from the outside in, tables, then sequences
        SELECT c.oid::regclass AS rel, c.relkind IN ('r', 'p') AS is_table, c.relowner::regrole AS owner,
               c.oid = ANY (readable::oid[]) AS is_readable
        FROM pg_class c WHERE c.oid = ANY (rels::oid[])
        ORDER BY c.oid IS DISTINCT FROM contested OR is_staged, c.relkind <> 'v', c.relkind = 'S', c.relispartition,
                 CASE WHEN c.relkind = 'v' THEN -c.oid::bigint ELSE c.oid::bigint END
    LOOP
        wanted := next.rel;
        PERFORM set_config('lock_timeout', CASE WHEN deadline IS NULL THEN '0' ELSE
            greatest(1, ceil(1000 * extract(epoch FROM deadline - clock_timestamp())))::text END, true);
        EXECUTE CASE WHEN NOT next.is_table THEN format('ALTER TABLE %s OWNER TO %s', next.rel, next.owner)
                     ELSE format('LOCK TABLE ONLY %s IN %s MODE', next.rel,
                                 CASE WHEN next.is_readable THEN 'SHARE ROW EXCLUSIVE'
                                      WHEN is_staged THEN 'SHARE' ELSE mode END) END;
        IF is_staged AND next.is_table AND NOT next.is_readable THEN
            staged := staged || next.rel;
        END IF;
        deadline := least(deadline, clock_timestamp() + patience);
    END LOOP;
    wanted := _snowflake.upgrade_locks(staged, deadline);
    IF wanted IS NOT NULL THEN
        RAISE lock_not_available;
    END IF;
    RETURN NULL;
EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
    RETURN wanted;
END
$$;

-- Autovacuum gives way only to a request that has waited for deadlock_timeout. This one can wait so long, because no
-- reader or writer queues behind it. Returns the busy table, or NULL.
CREATE FUNCTION _snowflake.displace_autovacuum(rels regclass[]) RETURNS regclass
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    vacuumed regclass;
BEGIN
    PERFORM pg_stat_clear_snapshot();
    FOR vacuumed IN
        SELECT l.relation FROM pg_locks l JOIN pg_stat_activity a USING (pid) JOIN pg_class c ON c.oid = l.relation
        WHERE l.relation = ANY (rels::oid[]) AND l.mode = 'ShareUpdateExclusiveLock' AND l.granted
          AND a.usesysid IS NULL AND a.datname = current_database() AND c.relkind = 'r'
    LOOP
        IF _snowflake.try_lock(ARRAY[vacuumed], 'SHARE UPDATE EXCLUSIVE', NULL,
                               clock_timestamp() + current_setting('deadlock_timeout')::interval + interval '1 s',
                               NULL, false) IS NOT NULL
        THEN
            RETURN vacuumed;
        END IF;
    END LOOP;
    RETURN NULL;
END
$$;

-- One attempt: rounds until `timeout` is over. `round` and `busy` carry on from the attempt before, and busy ends as
-- NULL if all the locks are held. Once a relation is held a long wait is likely to be a deadlock, so only every fifth
-- round sits it out, and none for so long that the application's deadlock_timeout would run out.
CREATE FUNCTION _snowflake.attempt_lock(
    rels regclass[], mode text, timeout interval, readable regclass[], INOUT round int, INOUT busy regclass)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    vacuumed regclass;
    deadline timestamptz;
BEGIN
    vacuumed := CASE WHEN mode <> 'ACCESS SHARE' THEN _snowflake.displace_autovacuum(rels) END;
    IF vacuumed IS NOT NULL THEN
        busy := vacuumed;
        RAISE lock_not_available;  -- as at the end
    END IF;
    deadline := clock_timestamp() + timeout;
    FOR turn IN 1..1000 LOOP
        round := round + 1;
        busy := _snowflake.try_lock(
            rels, mode, busy, deadline,
            least(current_setting('deadlock_timeout')::interval / 4, CASE WHEN round % 5 <> 0 THEN timeout / 5 END),
            is_staged => mode = 'ACCESS EXCLUSIVE' AND round > 2 AND round % 2 = 1, readable => readable);
        IF busy IS NULL THEN
            RETURN;
        END IF;
        EXIT WHEN clock_timestamp() + interval '1 ms' >= deadline;
    END LOOP;
    RAISE lock_not_available;  -- to let go of what autovacuum gave up
EXCEPTION WHEN lock_not_available THEN
    RETURN;
END
$$;

CREATE FUNCTION _snowflake.lock_holders(rel regclass) RETURNS text
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT pg_stat_clear_snapshot();
    SELECT string_agg(
               format('%s holds %s%s.', coalesce('Process ' || l.pid, 'A prepared transaction'), l.modes,
                      ' (' || nullif(concat_ws(', ', 'role ' || a.usename,
                                               'application ' || nullif(a.application_name, ''),
                                               a.state, 'last query: ' || left(a.query, 100)), '') || ')'),
               E'\n' ORDER BY l.pid)
    FROM (SELECT pid, string_agg(mode, ', ') AS modes FROM pg_locks
          WHERE locktype = 'relation' AND relation = rel AND granted AND pid IS DISTINCT FROM pg_backend_pid()
            AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
          GROUP BY pid) l
    LEFT JOIN pg_stat_activity a USING (pid)
$$;

-- Each attempt lasts at most lock_timeout. The queue that formed behind it then gets twice as long to clear.
-- Those of `rels` that are also in `readable` are locked only against writers.
CREATE FUNCTION _snowflake.lock_relations(
    rels regclass[], mode text, lock_timeout text, retries int, readable regclass[] DEFAULT '{}')
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = 0 AS $$
DECLARE
    timeout interval := nullif(set_config('lock_timeout', lock_timeout, true)::interval, interval '0');
    began_at timestamptz;
    round int := 0;
    busy regclass;
BEGIN
    FOR attempt IN 0..retries LOOP
        IF attempt > 0 THEN
            IF (attempt - 1) % greatest(retries / 10, 1) = 0 THEN
                RAISE NOTICE 'waiting for a lock on %, retry % of %', busy, attempt, retries
                    USING DETAIL = coalesce(_snowflake.lock_holders(busy), 'Its holder has let go.');
            END IF;
            PERFORM pg_sleep(least(2 * extract(epoch FROM clock_timestamp() - began_at), 1) + 0.02 + 0.03 * random());
        END IF;
        began_at := clock_timestamp();
        SELECT a.round, a.busy INTO round, busy
        FROM _snowflake.attempt_lock(rels, mode, timeout, readable, round, busy) a;
        IF busy IS NULL THEN
            RETURN;
        END IF;
    END LOOP;
    RAISE lock_not_available USING
        MESSAGE = format('could not lock %s', busy),
        DETAIL = coalesce(_snowflake.lock_holders(busy), 'Its holder has let go since.'),
        HINT = 'Let that transaction end, or raise lock_timeout or retries; then run this again.';
END
$$;
