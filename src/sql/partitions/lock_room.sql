CREATE FUNCTION _snowflake.locks_held() RETURNS bigint
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT count(DISTINCT (locktype, relation, classid, objid, objsubid))
    FROM pg_locks WHERE pid = pg_backend_pid() AND NOT fastpath
$$;

-- Fails before the server's lock table fills, since a full one fails other sessions too.
CREATE FUNCTION _snowflake.check_lock_room(
    partitions bigint, locks_each bigint, locks_held bigint) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    room bigint := _snowflake.lock_table_size() - locks_held;
BEGIN
    IF partitions * locks_each > room THEN
        RAISE program_limit_exceeded USING
            MESSAGE = 'too many partitions for one transaction under max_locks_per_transaction',
            DETAIL = format('%s partitions need at least %s locks, and the lock table has room for %s.',
                            partitions, partitions * locks_each, greatest(room, 0)),
            HINT = 'Cover a shorter span in each transaction, or raise max_locks_per_transaction.';
    END IF;
END
$$;

-- Call after each partition, passing what the last call returned. The first partition also locks
-- what all of them share, so it is the second that shows how many locks each one takes.
CREATE FUNCTION _snowflake.watch_lock_room(done bigint, total bigint, locks_before bigint)
RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    locks_each bigint;
BEGIN
    IF done = 1 AND total > 2 THEN
        RETURN _snowflake.locks_held();
    ELSIF done = 2 AND total > 2 THEN
        locks_each := _snowflake.locks_held() - locks_before;
        PERFORM _snowflake.check_lock_room(total, locks_each, locks_before - locks_each);
    END IF;
    RETURN NULL;
END
$$;
