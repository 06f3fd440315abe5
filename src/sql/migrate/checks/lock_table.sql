-- A transaction keeps a lock on everything that it rewrites, drops or makes. Filling the server's
-- table of locks would fail it late, and other sessions with it.

-- The numbers are counts from pg_locks.
CREATE FUNCTION _snowflake.locks_needed(m _snowflake.migration) RETURNS bigint
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT (SELECT coalesce(sum(CASE WHEN c.relkind = 'p' THEN 1 WHEN c.reltoastrelid = 0 THEN 6 ELSE 10 END
                                + (SELECT count(*) FROM pg_index i WHERE i.indrelid = c.oid)), 0)
            FROM pg_class c WHERE c.oid IN (SELECT x.rel FROM unnest(m.changes) x))::bigint
           * CASE (m.job).method WHEN 'one-call' THEN 1 ELSE 2 END  -- for the work tables
         + (SELECT coalesce(sum(CASE d.kind WHEN 'foreign key' THEN 6 WHEN 'view' THEN 5 WHEN 'key' THEN 3
                                            WHEN 'materialized view' THEN 20 ELSE 1 END), 0)
            FROM unnest(m.dependants) d)::bigint
         + (SELECT coalesce(sum(CASE k.change WHEN 'widen' THEN 4 ELSE 14 END), 0) FROM unnest((m.job).keys) k)::bigint
$$;

-- The table can borrow over half as much again as its size.
CREATE FUNCTION _snowflake.lock_table_blockers(m _snowflake.migration) RETURNS SETOF _snowflake.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'blocker', 'lock_table', 'max_locks_per_transaction',
           format('the migration needs about %s locks, and the server''s table has room for %s; raise '
                  'max_locks_per_transaction to %s and restart, or migrate fewer tables in a call',
                  needed, room, enough),
           format('ALTER SYSTEM SET max_locks_per_transaction = %s', enough), NULL::int[]
    FROM _snowflake.locks_needed(m) needed,
         LATERAL (SELECT _snowflake.lock_table_size() * 3 / 2, needed / _snowflake.lock_table_processes() + 1)
             server(room, enough)
    WHERE needed > room
$$;
