-- What a script does about snapshots that are older than its commit. ALTER TABLE gives every row the script's
-- transaction ID, so to them the tables that it rewrote are empty. The script carries copies of the functions named
-- snapshots_*, so they must use nothing else of ours.
--
-- It waits for such snapshots before it locks, and again as its last step. Those that are queued behind its locks
-- cannot be waited for, and a busy database always has some. An ordinary READ COMMITTED statement among them takes a
-- new snapshot once it has its locks. So only those that are known to keep theirs fail the script.

-- Why a queued process will keep its snapshot; NULL if nothing shows that it will. A lock on a relation that is not
-- in pg_class is one on a view that the script has made again.
CREATE FUNCTION _snowflake.snapshots_reason_to_keep(process int) RETURNS text
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH locks AS (SELECT l.* FROM pg_locks l WHERE l.pid = process)
    SELECT CASE
        WHEN a.application_name = 'pg_dump' THEN 'is making a dump'
        WHEN a.query ~* '^\s*COPY\M.*\mTO\s+(STDOUT|PROGRAM|'')' THEN 'is running COPY TO'
        WHEN EXISTS (SELECT FROM locks l LEFT JOIN pg_class c ON c.oid = l.relation
                     WHERE l.locktype = 'relation' AND l.mode IN ('ExclusiveLock', 'AccessExclusiveLock')
                       AND coalesce(c.relkind = 'm', NOT l.granted)) THEN 'is refreshing a materialized view'
        WHEN EXISTS (SELECT FROM locks l WHERE l.mode = 'SIReadLock') THEN 'is serializable'
        WHEN isolation.level IN ('repeatable read', 'serializable') THEN format('is %s by default', isolation.level) END
    FROM pg_stat_activity a, lower(coalesce(
        (SELECT split_part(setting, '=', 2) FROM pg_db_role_setting s, unnest(s.setconfig) setting
         WHERE s.setrole IN (0, a.usesysid) AND s.setdatabase IN (0, a.datid)
           AND starts_with(setting, 'default_transaction_isolation=')
         ORDER BY s.setrole = 0, s.setdatabase = 0 LIMIT 1),
        (SELECT s.reset_val FROM pg_settings s WHERE s.name = 'default_transaction_isolation'))) isolation (level)
    WHERE a.pid = process
$$;

-- The last step. It names the snapshots about which it can do nothing.
CREATE FUNCTION _snowflake.snapshots_check(patience interval) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    doomed text;
    others text;
BEGIN
    PERFORM _snowflake.snapshots_await(patience);
    SELECT string_agg(h.holder || ' ' || reason || '.', E'\n' ORDER BY h.process)
               FILTER (WHERE h.is_queued OR reason = 'is making a dump'),
           string_agg(h.holder || ' has a snapshot.', E'\n' ORDER BY h.process)
    INTO doomed, others FROM _snowflake.snapshots_held() h, _snowflake.snapshots_reason_to_keep(h.process) reason;
    IF doomed IS NOT NULL THEN
        RAISE object_in_use USING
            MESSAGE = 'other transactions would see the migrated tables as empty', DETAIL = doomed,
            HINT = 'Nothing has changed. Run the script again when they are over, or while they are paused.';
    ELSIF others IS NOT NULL THEN
        RAISE WARNING 'other transactions began while the script ran' USING DETAIL = others,
            HINT = 'An ordinary READ COMMITTED statement gets the right answer. One that keeps its snapshot, '
                   'as under REPEATABLE READ, sees the migrated tables as empty.';
    END IF;
END
$$;
