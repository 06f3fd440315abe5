-- Keys from a sequence decode as the first moments after the epoch, however new their rows are.
-- Take a partition to hold such keys if it is open below, or has one under 2^40.
CREATE FUNCTION _snowflake.holds_old_keys(partition regclass, key name, from_id bigint)
RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
DECLARE
    old_key_limit CONSTANT bigint := 1::bigint << 40;
    holds boolean := from_id IS NULL;
BEGIN
    IF from_id < old_key_limit THEN
        EXECUTE format('SELECT EXISTS (SELECT FROM %s WHERE %I < $1)', partition, key)
            INTO holds USING old_key_limit;
    END IF;
    RETURN holds;
END
$$;

CREATE FUNCTION @extschema@.snowflake_drop_partitions(
    parent regclass, before timestamptz, layout @extschema@.snowflake_layout DEFAULT NULL,
    detach_only boolean DEFAULT false, include_old_keys boolean DEFAULT false)
RETURNS SETOF text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    key name := _snowflake.partition_key(parent);
    candidate record;
    expired regclass[] := '{}'::regclass[];
    locks bigint;
BEGIN
    IF num_nulls(before, detach_only, include_old_keys) > 0 THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'before, detach_only and include_old_keys must not be null';
    END IF;
    layout := _snowflake.partition_layout(parent, layout);

    -- Take at once the lock that detaching needs, since raising a weaker one invites deadlocks.
    -- A call with nothing to remove holds nobody up.
    IF EXISTS (SELECT FROM _snowflake.partition_bounds(parent) b
               WHERE b.to_id <= _snowflake.min_id(before, layout)
                   AND (include_old_keys OR b.from_id IS NOT NULL))
    THEN
        PERFORM _snowflake.lock_around(parent, parent || _snowflake.linked_tables(parent));
    END IF;

    FOR candidate IN
        SELECT * FROM _snowflake.partition_bounds(parent) b
        WHERE b.to_id <= _snowflake.min_id(before, layout) ORDER BY b.to_id
    LOOP
        IF include_old_keys
            OR NOT _snowflake.holds_old_keys(candidate.partition, key, candidate.from_id)
        THEN
            expired := expired || candidate.partition;
        ELSE
            RAISE NOTICE USING
                MESSAGE = format('keeping partition %s', candidate.partition),
                DETAIL = 'It may hold keys from before a migration, which do not tell a row''s age.',
                HINT = 'Pass include_old_keys => true to remove it as well.';
        END IF;
    END LOOP;

    FOR i IN 1..cardinality(expired) LOOP
        RETURN NEXT expired[i]::text;
        -- Detaching checks foreign keys that point at the parent; a bare DROP would just refuse.
        EXECUTE format('ALTER TABLE %s DETACH PARTITION %s', parent, expired[i]);
        IF NOT detach_only THEN
            EXECUTE format('DROP %s %s', (pg_identify_object('pg_class'::regclass, expired[i], 0)).type,
                           expired[i]);
        END IF;
        locks := _snowflake.watch_lock_room(i, cardinality(expired), locks);
    END LOOP;
END
$$;

COMMENT ON FUNCTION @extschema@.snowflake_drop_partitions(
    regclass, timestamptz, @extschema@.snowflake_layout, boolean, boolean) IS
    'drops or detaches the partitions that lie wholly before a time, and returns their names';
