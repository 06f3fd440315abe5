-- What a table of Citus needs. Its rows are in shards, which queries and DDL reach only through Citus. The table that
-- each node has under its name is a shell, and its pages are none of the table's rows.
--
-- Citus sends a statement on as the text that it came in, so each EXECUTE on such a table must hold a single one.
-- The pragmas keep plpgsql_check from looking for Citus's objects on a server that has none.

-- Whether the table was only added to Citus's metadata, and has its one shard on the coordinator.
CREATE FUNCTION _snowflake.is_citus_local(rel regclass) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    is_local boolean := false;
BEGIN
    IF _snowflake.is_on_citus(rel) THEN
        PERFORM 'PRAGMA:disable:check';
        EXECUTE 'SELECT partmethod = ''n'' AND colocationid = 0 FROM pg_dist_partition WHERE logicalrelid = $1'
            INTO is_local USING rel;
    END IF;
    RETURN is_local;
END
$$;

-- Comes first in a call that changes partitions. With one connection to each worker, a node's shells and shards change
-- in one commit, so a query that waited for the shell finds the shards ready. Citus also needs that for long names
-- and for foreign keys to reference tables, and cannot switch to it after a query over several connections.
CREATE FUNCTION _snowflake.prepare_citus(parent regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    is_worker boolean;
BEGIN
    IF NOT _snowflake.is_on_citus(parent) THEN
        RETURN;
    END IF;
    PERFORM 'PRAGMA:disable:check';
    EXECUTE 'SELECT groupid <> 0 FROM pg_dist_local_group' INTO is_worker;
    PERFORM 'PRAGMA:enable:check';
    IF is_worker THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('cannot change the partitions of %s on a Citus worker', parent),
            HINT = 'Call this on the coordinator.';
    END IF;
    PERFORM set_config('citus.multi_shard_modify_mode', 'sequential', true);
    PERFORM _snowflake.set_workers_lock_timeout(current_setting('lock_timeout'));
END
$$;

-- Distributing a table leaves a copy of its rows in the shell, which no query reads again. But the server checks the
-- default partition's shell against each new partition, and would refuse one for a row that is long gone.
CREATE FUNCTION _snowflake.empty_default_shell(parent regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    shell regclass := _snowflake.default_partition(parent);
BEGIN
    IF _snowflake.is_on_citus(shell) AND pg_relation_size(shell) > 0 THEN
        PERFORM _snowflake.lock_around(parent, parent || _snowflake.linked_tables(parent));
        PERFORM 'PRAGMA:disable:check';
        EXECUTE 'SELECT truncate_local_data_after_distributing_table($1)' USING shell;
    END IF;
EXCEPTION WHEN insufficient_privilege THEN
    RAISE WARNING 'the coordinator still has the rows that % had before it was distributed', shell
        USING DETAIL = 'They can keep a partition from being made. Removing them failed: ' || SQLERRM || '.',
            HINT = format('Have a superuser call truncate_local_data_after_distributing_table(%L).', shell);
END
$$;

-- Runs on a worker, and returns who still has a snapshot that existed at the call. The move holds its locks through
-- another connection, so any process that waits for a lock is taken to be queued behind it.
CREATE FUNCTION _snowflake.outlasting_snapshots(patience interval) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    deadline timestamptz := clock_timestamp() + patience;
    awaited text[];
    holders text;
BEGIN
    LOOP
        SELECT array_agg(h.snapshot), string_agg(h.holder, ', ') INTO awaited, holders
        FROM _snowflake.snapshots_held() h
        WHERE pg_blocking_pids(h.process) = '{}' AND (awaited IS NULL OR h.snapshot = ANY (awaited));
        EXIT WHEN awaited IS NULL OR clock_timestamp() > deadline;
        PERFORM pg_sleep(0.02);
    END LOOP;
    RETURN holders;
END
$$;

-- As snapshots_await(), on every node that can read the table.
CREATE FUNCTION _snowflake.await_older_readers(parent regclass, patience interval) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    holders text;
BEGIN
    PERFORM _snowflake.snapshots_await(patience);
    IF _snowflake.is_on_citus(parent) THEN
        PERFORM 'PRAGMA:disable:check';
        EXECUTE 'SELECT string_agg(format(''On %s:%s: %s.'', nodename, nodeport, result), E''\n'')'
                ' FROM run_command_on_workers($1) WHERE NOT success OR result <> ''''' INTO holders
            USING format('SELECT _snowflake.outlasting_snapshots(%L)', extract(epoch FROM patience) || ' s');
    END IF;
    IF holders IS NOT NULL THEN
        RAISE object_in_use USING
            MESSAGE = 'older transactions on workers have not ended, and would miss rows afterwards',
            DETAIL = holders, HINT = 'Nothing has changed. Let them end, and run this again.';
    END IF;
END
$$;
