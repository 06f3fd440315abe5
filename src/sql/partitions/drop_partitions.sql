-- With no record of a widening, a table may still have keys from a sequence, as when its default was set by hand. They
-- decode as the first moments after the epoch, however new their rows are. So a partition is suspect if it is open
-- below, or has a key under 2^40.
CREATE FUNCTION _snowflake.may_hold_unrecorded_keys(partition regclass, key name, from_id bigint)
RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
DECLARE
    small_key_limit CONSTANT bigint := 1::bigint << 40;
    holds boolean := from_id IS NULL;
    is_forced boolean := row_security_active(partition);
BEGIN
    IF from_id < small_key_limit THEN
        IF is_forced THEN
            EXECUTE format('ALTER TABLE %s NO FORCE ROW LEVEL SECURITY', partition);
        END IF;
        EXECUTE format('SELECT EXISTS (SELECT 1 FROM %s WHERE %I < $1 LIMIT 1)', partition, key)
            INTO holds USING small_key_limit;
        IF is_forced THEN
            EXECUTE format('ALTER TABLE %s FORCE ROW LEVEL SECURITY', partition);
        END IF;
    END IF;
    RETURN holds;
END
$$;

-- The partitions whose IDs all lie before a time, oldest first. is_known is whether that holds for their rows too,
-- which may have old keys; NULL if that takes a look at the rows.
CREATE FUNCTION _snowflake.partitions_before(parent regclass, before timestamptz, layout @extschema@.snowflake_layout)
RETURNS TABLE (partition regclass, from_id bigint, is_known boolean, older_than timestamptz)
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT b.partition, b.from_id,
           CASE WHEN old.last_key IS NOT NULL
                THEN (b.from_id > old.last_key) IS TRUE OR before >= old.older_than AND isfinite(old.older_than)
                WHEN b.from_id IS NULL THEN false END,
           old.older_than
    FROM _snowflake.partition_bounds(parent) b, _snowflake.old_keys(parent, _snowflake.partition_key(parent)) old
    WHERE b.to_id <= _snowflake.min_id(before, layout) ORDER BY b.to_id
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
    PERFORM _snowflake.prepare_citus(parent);

    -- Take at once the lock that detaching needs, since raising a weaker one invites deadlocks.
    -- A call with nothing to remove holds nobody up.
    IF EXISTS (SELECT FROM _snowflake.partitions_before(parent, before, layout) p
               WHERE include_old_keys OR p.is_known IS NOT FALSE)
    THEN
        PERFORM _snowflake.lock_around(parent, parent || _snowflake.linked_tables(parent));
    END IF;

    FOR candidate IN SELECT * FROM _snowflake.partitions_before(parent, before, layout) LOOP
        IF include_old_keys OR coalesce(
            candidate.is_known, NOT _snowflake.may_hold_unrecorded_keys(candidate.partition, key, candidate.from_id))
        THEN
            expired := expired || candidate.partition;
        ELSE
            RAISE NOTICE USING
                MESSAGE = format('keeping partition %s', candidate.partition),
                DETAIL = 'It may hold keys from before a migration, which do not tell a row''s age.'
                    || CASE WHEN isfinite(candidate.older_than)
                            THEN format(' It goes once "before" reaches %s.', candidate.older_than) ELSE '' END,
                HINT = 'Pass include_old_keys => true to remove it as well.';
        END IF;
    END LOOP;

    FOR i IN 1..cardinality(expired) LOOP
        RETURN NEXT expired[i]::text;
        -- Detaching checks foreign keys that point at the parent; a bare DROP would just refuse.
        PERFORM _snowflake.run_partition_ddl(parent, format('ALTER TABLE %s DETACH PARTITION %s', parent, expired[i]));
        IF detach_only THEN
            PERFORM _snowflake.drop_parent_policy(expired[i]);
        ELSE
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
