-- What belongs to this database alone: its worker number and its old keys. They are the one row of the materialized
-- view own_state, which has none until there is a number. README.md says why.

-- The status of a row's xmin or xmax, or NULL for none. The full ID is the nearest that has those 32 bits.
CREATE FUNCTION _snowflake.xid_status(xid32 xid) RETURNS text
LANGUAGE sql VOLATILE PARALLEL SAFE
BEGIN ATOMIC
    SELECT pg_xact_status((recent + (nullif(xid32::text::bigint, 0) - recent)::bit(32)::int)::text::xid8)
    FROM CAST(pg_snapshot_xmax(pg_current_snapshot())::text AS bigint) recent;
END;

-- The row as this transaction's snapshot has it, and whether another has committed a new one since.
-- The OID tells a database from one made with it as the template.
CREATE FUNCTION _snowflake.read_state(OUT worker int, OUT old_keys _snowflake.old_key_set, OUT is_outdated boolean)
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stored record;
BEGIN
    IF _snowflake.is_citus_worker() THEN  -- it has no view, or one from before it joined
        worker := _snowflake.number_by_group();
        old_keys := _snowflake.dumped_old_keys();
        is_outdated := false;
        RETURN;
    END IF;
    SELECT s.*, s.xmax INTO stored FROM _snowflake.own_state s WHERE s.given_in = _snowflake.database_oid();
    worker := stored.worker;
    old_keys := stored.old_keys;
    is_outdated := _snowflake.xid_status(stored.xmax) IS NOT DISTINCT FROM 'committed';
    RAISE SQLSTATE 'SF001';
EXCEPTION WHEN SQLSTATE 'SF001' THEN  -- the rollback releases the lock on the view
    RETURN;
WHEN lock_not_available THEN  -- the next condition is its whole class, and a plan would keep the NULL
    RAISE;
WHEN object_not_in_prerequisite_state THEN  -- it has never been refreshed
    is_outdated := false;
END
$$;

-- The view's query: what store_state() is storing, or else the row that it has. So a script that refreshes every view
-- changes nothing, and a restore's refresh finds no row. Any role can make the setting, so it counts only in a
-- transaction that has written dumped_old_keys(), as only the owner can.
CREATE FUNCTION _snowflake.state_to_store(OUT worker int, OUT old_keys _snowflake.old_key_set)
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stored record;
BEGIN
    worker := nullif(current_setting('snowflake_portable.new_worker', true), '')::int;
    IF (SELECT _snowflake.xid_status(p.xmin) = 'in progress' FROM pg_proc p
        WHERE p.oid = '_snowflake.dumped_old_keys'::regproc AND worker IS NOT NULL)
    THEN
        old_keys := _snowflake.dumped_old_keys();
        RETURN;
    END IF;
    stored := _snowflake.read_state();
    IF stored.is_outdated THEN
        RAISE serialization_failure USING MESSAGE = '_snowflake.own_state changed during this transaction',
            HINT = 'Retry the transaction.';
    END IF;
    worker := stored.worker;
    old_keys := stored.old_keys;
END
$$;

DO $$
BEGIN
    IF to_regclass('_snowflake.own_state') IS NULL THEN
        CREATE MATERIALIZED VIEW _snowflake.own_state AS
            SELECT _snowflake.database_oid() AS given_in, s.worker, s.old_keys FROM _snowflake.state_to_store() s
            WHERE s.worker IS NOT NULL WITH NO DATA;
        CREATE UNIQUE INDEX ON _snowflake.own_state (given_in);
    END IF;
END
$$;

-- The caller holds edition_lock(). A first row is stored by a plain refresh, which every snapshot sees. A later one
-- keeps no reader waiting, for which the server needs a temporary table. A replication worker may be denied one.
CREATE FUNCTION _snowflake.store_state(worker int, old_keys _snowflake.old_key_set) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE format('CREATE OR REPLACE FUNCTION _snowflake.dumped_old_keys() RETURNS _snowflake.old_key_set'
                   ' LANGUAGE sql STABLE PARALLEL SAFE RETURN %L::_snowflake.old_key_set', old_keys);
    PERFORM set_config('snowflake_portable.new_worker', concat(worker), true);
    IF (_snowflake.read_state()).worker IS NULL OR NOT has_database_privilege(current_database(), 'TEMP')
        OR current_setting('session_replication_role') = 'replica'
    THEN
        REFRESH MATERIALIZED VIEW _snowflake.own_state;
    ELSE
        REFRESH MATERIALIZED VIEW CONCURRENTLY _snowflake.own_state;
    END IF;
    PERFORM set_config('snowflake_portable.new_worker', '', true);
    PERFORM _snowflake.outdate_plans();
END
$$;
