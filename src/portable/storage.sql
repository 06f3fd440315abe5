-- What a second run must leave as it is. Whatever was outside _snowflake may have been dropped since the first.
DO $$
BEGIN
    IF to_regnamespace('_snowflake') IS NULL THEN
        CREATE SCHEMA _snowflake;
    END IF;

    IF to_regtype('_snowflake.layout') IS NULL THEN
        -- Only a superuser can make a base type. A CHECK here would keep the planner from treating a layout as a
        -- constant, and so have it parsed for every row.
        CREATE DOMAIN snowflake_layout AS text;
        CREATE DOMAIN _snowflake.layout AS snowflake_layout;
    END IF;

    IF to_regtype('_snowflake.parsed_layout') IS NULL THEN
        -- A field that the layout lacks has 0 bits and a shift of 0.
        CREATE TYPE _snowflake.parsed_layout AS (
            epoch_ms bigint, tick_ms int, last_tick bigint, last_id bigint,
            time_bits int, datacenter_bits int, worker_bits int, process_bits int, sequence_bits int,
            time_shift int, datacenter_shift int, worker_shift int, process_shift int, sequence_shift int);
        CREATE TYPE _snowflake.parts AS (ts timestamptz, datacenter int, worker int, process int, sequence int);
    END IF;

    IF to_regtype('_snowflake.old_key_set') IS NULL THEN
        -- The old keys for each times_of() a layout, and a value above them all. NULL if there are none.
        CREATE TYPE _snowflake.old_key_set AS (times text[], keys int8multirange[], end_of_all bigint);
    END IF;

    IF to_regclass('_snowflake.old_key_records') IS NULL THEN
        -- Rows for each widened key, and for each column of its family. A unique key would clash with the rows that
        -- replication or a dump's data brings.
        CREATE TABLE _snowflake.old_key_records (
            tbl regclass NOT NULL, col name NOT NULL, layout text NOT NULL,
            is_key boolean NOT NULL, keys int8multirange NOT NULL, older_than timestamptz NOT NULL);
        CREATE INDEX ON _snowflake.old_key_records (tbl);
        ALTER TABLE _snowflake.old_key_records REPLICA IDENTITY FULL;
    END IF;

    IF to_regclass('_snowflake.announcements') IS NULL THEN
        -- Losing a row does no harm, and a logical replica is not sent any.
        CREATE UNLOGGED TABLE _snowflake.announcements (made_in oid NOT NULL, fields text[] NOT NULL);
    END IF;

    IF to_regproc('_snowflake.dumped_old_keys') IS NULL THEN  -- store_state() writes its body
        CREATE FUNCTION _snowflake.dumped_old_keys() RETURNS _snowflake.old_key_set
            LANGUAGE sql STABLE PARALLEL SAFE RETURN NULL::_snowflake.old_key_set;
    END IF;

    IF to_regproc('_snowflake.shared_state') IS NULL THEN  -- on Citus, share_state() writes its body
        CREATE FUNCTION _snowflake.shared_state() RETURNS jsonb LANGUAGE sql STABLE PARALLEL SAFE RETURN NULL::jsonb;
    END IF;
END
$$;

-- What only release 0.2.0 had. A reset of its schema has taken some of it already.
DO $$
DECLARE
    routine regprocedure;
BEGIN
    FOR routine IN
        SELECT p.oid FROM pg_proc p
        WHERE p.pronamespace = '_snowflake'::regnamespace AND to_regtype('_snowflake.witness') IS NOT NULL
            AND p.proname IN ('add_partition', 'default_partition_holding', 'check_rows_can_move', 'holds_old_keys')
    LOOP
        EXECUTE format('DROP FUNCTION %s', routine);
    END LOOP;
END
$$;

CREATE FUNCTION _snowflake.database_oid() RETURNS oid
LANGUAGE sql STABLE RETURN (SELECT d.oid FROM pg_database d WHERE d.datname = current_database());
