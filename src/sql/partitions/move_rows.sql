-- Moves rows out of the default partition. To the application they are the same rows, and every snapshot sees them
-- as it did: see src/pg/migrate/versions/move_rows.cpp. The portable edition has a file of its own for this.

-- The foreign keys that point at the default partition itself. They are made again, which checks them.
CREATE FUNCTION _snowflake.keys_to_partition(source regclass) RETURNS SETOF pg_constraint
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT k.* FROM pg_constraint k
    WHERE k.conparentid = 0 AND k.confrelid IN (SELECT t.relid FROM pg_partition_tree(source) t)
$$;

-- For a FROM clause: the keys of a partition's rows, and of those that only older snapshots can see.
CREATE FUNCTION _snowflake.all_keys_sql(source regclass, key name) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('(SELECT %I FROM %s%s) r', key, source,
                  string_agg(format(' UNION ALL SELECT %I FROM %s', key, _snowflake.past_rows_sql(t.relid)), ''))
    FROM pg_partition_tree(source) t JOIN pg_class c ON c.oid = t.relid
    WHERE t.isleaf AND pg_has_role(c.relowner, 'USAGE')
$$;

CREATE FUNCTION _snowflake.check_rows_stay_published(source regclass, target regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    publication name := (
        SELECT p.pubname FROM pg_publication p, pg_get_publication_tables(p.pubname::text) t GROUP BY p.pubname
        HAVING bool_or(t.relid IN (SELECT s.relid FROM pg_partition_tree(source) s)) AND NOT bool_or(t.relid = target)
        ORDER BY 1 LIMIT 1);
BEGIN
    IF publication IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('cannot move rows out of %s', source),
            DETAIL = format('They would leave publication %I, and its subscribers would keep old copies.', publication),
            HINT = 'Publish the partitioned table, rather than its default partition.';
    END IF;
END
$$;

CREATE FUNCTION _snowflake.add_partitions_with_rows(
    parent regclass, ids int8multirange, step interval, local_times timestamp[], from_ids bigint[], to_ids bigint[])
RETURNS SETOF regclass
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    source regclass := _snowflake.default_partition(parent);
    added regclass[];
    statement text;
BEGIN
    IF NOT _snowflake.lock_for_move(parent, ids, _snowflake.all_keys_sql(source, _snowflake.partition_key(parent)),
                                    ARRAY(SELECT k.conrelid FROM _snowflake.keys_to_partition(source) k))
    THEN
        RETURN QUERY SELECT * FROM _snowflake.add_empty_partitions(parent, step, local_times, from_ids, to_ids);
        RETURN;
    END IF;
    PERFORM _snowflake.move_versions(parent, step, local_times, from_ids, to_ids);
    added := ARRAY(SELECT b.partition FROM _snowflake.partition_bounds(parent) b
                   WHERE b.from_id = ANY (from_ids) ORDER BY b.from_id);
    PERFORM _snowflake.check_rows_stay_published(source, added[1]);
    FOR statement IN
        SELECT format('ALTER TABLE %1$s DROP CONSTRAINT %2$I, ADD CONSTRAINT %2$I %3$s; '
                      'COMMENT ON CONSTRAINT %2$I ON %1$s IS %4$L', k.conrelid::regclass, k.conname,
                      pg_get_constraintdef(k.oid), obj_description(k.oid, 'pg_constraint'))
        FROM _snowflake.keys_to_partition(source) k ORDER BY k.oid
    LOOP
        EXECUTE statement;
    END LOOP;
    PERFORM _snowflake.fail_older_dumps(rel)
    FROM unnest(parent || ARRAY(SELECT t.relid FROM pg_partition_tree(source) t)) rel;
    RETURN QUERY SELECT unnest(added);
END
$$;
