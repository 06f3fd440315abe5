-- Whether partitions may be made with CREATE TABLE ... PARTITION OF, which locks readers and writers out of
-- the parent until the transaction ends. Attaching does not, but it reads every partition's bounds twice
-- where that reads them once, and with thousands of partitions that is nearly all of the time.
CREATE FUNCTION _snowflake.has_parent_to_itself(parent regclass, partitions_to_add bigint) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- A table with no partitions has no rows to read, and takes none. Citus does not tell a busy worker from a fault.
    IF partitions_to_add > 100 AND NOT EXISTS (SELECT FROM _snowflake.partition_bounds(parent))
        AND NOT _snowflake.is_on_citus(parent)
    THEN
        EXECUTE format('LOCK TABLE ONLY %s IN ACCESS EXCLUSIVE MODE NOWAIT', parent);
    END IF;
    RETURN EXISTS (SELECT FROM pg_locks l
                   WHERE l.pid = pg_backend_pid() AND l.relation = parent AND l.mode = 'AccessExclusiveLock');
EXCEPTION WHEN lock_not_available THEN
    RETURN false;
END
$$;

CREATE FUNCTION _snowflake.bounds_sql(from_id bigint, to_id bigint) RETURNS text
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('FOR VALUES FROM (%s) TO (%s)', from_id, coalesce(to_id::text, 'MAXVALUE'))
$$;

-- Without bounds, the table is yet to be attached.
CREATE FUNCTION _snowflake.create_partition_table(parent regclass, step interval, local_time timestamp, bounds text)
RETURNS regclass
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    model record;
    child text;
BEGIN
    SELECT n.nspname, c.relname, pg_get_userbyid(c.relowner) AS owner, t.spcname, a.amname
    INTO STRICT model
    FROM pg_class c
        JOIN pg_namespace n ON n.oid = c.relnamespace
        LEFT JOIN pg_tablespace t ON t.oid = c.reltablespace
        LEFT JOIN pg_am a ON a.oid = c.relam
    WHERE c.oid = parent;
    child := _snowflake.partition_name(model.nspname, model.relname, step, local_time);

    IF bounds IS NOT NULL THEN
        PERFORM _snowflake.run_partition_ddl(
            parent, format('CREATE TABLE %s PARTITION OF %s %s', child, parent, bounds));
    ELSE
        PERFORM _snowflake.run_partition_ddl(parent, format(
            'CREATE TABLE %s (LIKE %s INCLUDING DEFAULTS INCLUDING CONSTRAINTS'
            ' INCLUDING GENERATED INCLUDING STORAGE INCLUDING COMPRESSION)%s%s',
            child, parent, ' USING ' || quote_ident(model.amname), ' TABLESPACE ' || quote_ident(model.spcname)));
    END IF;
    IF model.owner <> current_user THEN
        EXECUTE format('ALTER TABLE %s OWNER TO %I', child, model.owner);
    END IF;
    RETURN child::regclass;
END
$$;

-- Returns the partition. For a table that was added to its metadata, Citus puts another in its place.
CREATE FUNCTION _snowflake.attach_partition(parent regclass, child regclass, bounds text) RETURNS regclass
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    name text := child::text;
BEGIN
    PERFORM _snowflake.run_partition_ddl(parent, format('ALTER TABLE %s ATTACH PARTITION %s %s', parent, name, bounds));
    RETURN name::regclass;
END
$$;

-- The arrays have an element for each partition.
CREATE FUNCTION _snowflake.add_empty_partitions(
    parent regclass, step interval, local_times timestamp[], from_ids bigint[], to_ids bigint[])
RETURNS SETOF regclass
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    parent_is_locked boolean := _snowflake.has_parent_to_itself(parent, cardinality(from_ids));
    done int := 0;
    bounds text;
    child regclass;
    locks bigint;
BEGIN
    PERFORM _snowflake.empty_default_shell(parent);
    FOR i IN 1..cardinality(from_ids) LOOP
        bounds := _snowflake.bounds_sql(from_ids[i], to_ids[i]);
        child := _snowflake.create_partition_table(parent, step, local_times[i],
                                                   CASE WHEN parent_is_locked THEN bounds END);
        IF NOT parent_is_locked THEN
            child := _snowflake.attach_partition(parent, child, bounds);
        END IF;
        RETURN NEXT child;
        done := i;
        locks := _snowflake.watch_lock_room(done, cardinality(from_ids), locks);
    END LOOP;
EXCEPTION WHEN check_violation THEN
    -- The new table is empty, so only the default partition can have failed the check.
    RAISE check_violation USING
        MESSAGE = format('default partition of %s holds rows that belong in a new partition', parent),
        DETAIL = format('Partition %s has IDs from %s up to %s, the step that begins at %s.',
                        _snowflake.default_partition(parent), from_ids[done + 1],
                        coalesce(to_ids[done + 1]::text, 'MAXVALUE'), local_times[done + 1]),
        HINT = 'Pass move_rows => true to move them, in a READ COMMITTED transaction.';
END
$$;
