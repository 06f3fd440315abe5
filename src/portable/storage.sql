-- What a second run must leave as it is.
DO $$
BEGIN
    IF to_regnamespace('_snowflake') IS NULL THEN
        CREATE SCHEMA _snowflake;
    ELSIF to_regtype('_snowflake.layout') IS NOT NULL THEN
        IF to_regproc('_snowflake.add_partition') IS NOT NULL THEN  -- release 0.2.0 had these
            DROP FUNCTION _snowflake.add_partition, _snowflake.default_partition_holding,
                _snowflake.check_rows_can_move, _snowflake.holds_old_keys(regclass, name, bigint);
        END IF;
        RETURN;
    END IF;

    -- Only a superuser can make a base type. A CHECK here would keep the planner from treating a layout as a
    -- constant, and so have it parsed for every row.
    CREATE DOMAIN snowflake_layout AS text;
    CREATE DOMAIN _snowflake.layout AS snowflake_layout;

    -- A field that the layout lacks has 0 bits and a shift of 0.
    CREATE TYPE _snowflake.parsed_layout AS (
        epoch_ms bigint, tick_ms int, last_tick bigint, last_id bigint,
        time_bits int, datacenter_bits int, worker_bits int, process_bits int, sequence_bits int,
        time_shift int, datacenter_shift int, worker_shift int, process_shift int, sequence_shift int);
    CREATE TYPE _snowflake.parts AS (ts timestamptz, datacenter int, worker int, process int, sequence int);

    -- snowflake_set_worker() changes these two.
    CREATE TYPE _snowflake.witness AS (moved int);
    CREATE FUNCTION _snowflake.worker_number() RETURNS int LANGUAGE sql IMMUTABLE RETURN NULL::int;
END
$$;

-- Release 0.2.0 had none of these. The functions' bodies are written anew as the database changes.
DO $$
BEGIN
    IF to_regclass('_snowflake.old_key_records') IS NOT NULL THEN
        RETURN;
    END IF;
    -- A row for each widened key, and for each column of its family.
    CREATE TABLE _snowflake.old_key_records (
        tbl regclass, col name, layout text, PRIMARY KEY (tbl, col, layout),
        is_key boolean NOT NULL, keys int8multirange NOT NULL, older_than timestamptz NOT NULL);
    CREATE FUNCTION _snowflake.old_key_ranges(layout _snowflake.parsed_layout) RETURNS int8multirange
        LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN '{}'::int8multirange;
    CREATE FUNCTION _snowflake.is_past_old_keys(id bigint, layout _snowflake.parsed_layout) RETURNS boolean
        LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN id >= 0;
    CREATE FUNCTION _snowflake.is_old_key(id bigint, layout _snowflake.parsed_layout) RETURNS boolean
        LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN false;
    CREATE FUNCTION _snowflake.announced_fields() RETURNS text[] LANGUAGE sql IMMUTABLE RETURN '{}'::text[];
END
$$;
