-- Moving rows out of the default partition in plain SQL: in the portable edition, and for a table of Citus.
--
-- To the application they are the same rows, so nothing may act on their deletion or insertion: the default partition
-- is detached, the foreign keys that point at it are dropped, and its triggers and rules are disabled. All are put back
-- in the same transaction.

-- For each trigger and rule, the statement that disables it and the one that gives it its present state.
CREATE FUNCTION _snowflake.firing_states(tables regclass[]) RETURNS TABLE (disable text, restore text)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('ALTER TABLE ONLY %s DISABLE %s %I', o.tbl::regclass, o.kind, o.name),
        format('ALTER TABLE ONLY %s %s %s %I', o.tbl::regclass,
               CASE o.state WHEN 'O' THEN 'ENABLE' WHEN 'A' THEN 'ENABLE ALWAYS' WHEN 'R' THEN 'ENABLE REPLICA'
                            ELSE 'DISABLE' END, o.kind, o.name)
    FROM (SELECT t.tgrelid, 'TRIGGER', t.tgname, t.tgenabled
          FROM pg_trigger t LEFT JOIN pg_constraint c ON c.oid = t.tgconstraint
          WHERE (c.oid IS NULL OR c.contype = 't')
            AND (NOT t.tgisinternal OR t.tgparentid <> 0)  -- before PostgreSQL 15, inherited ones are internal too
          UNION ALL
          SELECT r.ev_class, 'RULE', r.rulename, r.ev_enabled FROM pg_rewrite r) o (tbl, kind, name, state)
    WHERE o.tbl = ANY (tables)
$$;

-- Disables every trigger and rule, and returns the statements that undo that.
CREATE FUNCTION _snowflake.disable_firing(tables regclass[]) RETURNS text[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    restore text[] := ARRAY(SELECT s.restore FROM _snowflake.firing_states(tables) s);
    statement text;
BEGIN
    FOR statement IN SELECT s.disable FROM _snowflake.firing_states(tables) s LOOP
        EXECUTE statement;
    END LOOP;
    RETURN restore;
END
$$;

-- A detached table has left the publications that name its parent. Any other would pass the deletions on.
CREATE FUNCTION _snowflake.check_move_is_unpublished(source regclass, tables regclass[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    publication name := (
        SELECT min(p.pubname) FROM pg_publication p, pg_get_publication_tables(p.pubname::text) t
        WHERE t.relid = ANY (tables) AND (p.pubdelete OR p.pubinsert));
BEGIN
    IF publication IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('cannot move rows out of %s', source),
            DETAIL = format('Subscribers of publication %I would take the move for a change of rows.', publication),
            HINT = 'Publish the partitioned table by its name, rather than its partitions, its schema or all tables. '
                   'On PostgreSQL 14, stop publishing it for the move.';
    END IF;
END
$$;

-- Returns the statements that attach_default_partition() needs. The keys to the parent go as well: the server
-- detaches no partition while rows refer to it. So do those from a table that was added to Citus's metadata, since
-- Citus attaches no partition to it that has keys or checks.
CREATE FUNCTION _snowflake.detach_default_partition(parent regclass, source regclass) RETURNS text[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    tables regclass[] := ARRAY(SELECT t.relid FROM pg_partition_tree(source) t);
    ancestors regclass[] := ARRAY(SELECT a.relid FROM pg_partition_ancestors(parent) a);
    is_citus_local boolean := _snowflake.is_citus_local(parent);
    restore text[];
    key record;
    drop_sql text;
    add_sql text;
BEGIN
    IF current_setting('server_version_num')::int < 150000 THEN  -- its decoding does not notice a detachment
        PERFORM _snowflake.check_move_is_unpublished(source, tables || ancestors);
    END IF;
    restore := ARRAY(SELECT s.restore FROM _snowflake.firing_states(tables) s);
    FOR key IN
        SELECT c.conrelid::regclass AS tbl, c.conname, pg_get_constraintdef(c.oid) AS definition,
            obj_description(c.oid, 'pg_constraint') AS comment,
            CASE WHEN referenced.relforcerowsecurity THEN c.confrelid::regclass END AS forced
        FROM pg_constraint c JOIN pg_class referenced ON referenced.oid = c.confrelid
        WHERE c.conparentid = 0 AND (c.confrelid = ANY (tables || ancestors) OR c.conrelid = parent AND is_citus_local)
        ORDER BY c.oid
    LOOP
        -- A check keeps the name meanwhile: adding a key makes up a name for each partition, and could take it.
        drop_sql := format('ALTER TABLE %s DROP CONSTRAINT %I', key.tbl, key.conname);
        add_sql := format('ALTER TABLE %s ADD CONSTRAINT %I ', key.tbl, key.conname);
        EXECUTE drop_sql;
        IF key.tbl <> parent OR NOT is_citus_local THEN
            EXECUTE add_sql || 'CHECK (true) NOT VALID';
        ELSE
            drop_sql := NULL;
        END IF;
        -- Adding the key checks it with a query, which must see the rows that forced row security hides.
        restore := restore || array_remove(ARRAY[
            'ALTER TABLE ' || key.forced || ' NO FORCE ROW LEVEL SECURITY', drop_sql, add_sql || key.definition,
            'ALTER TABLE ' || key.forced || ' FORCE ROW LEVEL SECURITY',
            format('COMMENT ON CONSTRAINT %I ON %s IS %L', key.conname, key.tbl, key.comment)], NULL);
    END LOOP;
    PERFORM _snowflake.empty_default_shell(parent);
    PERFORM _snowflake.run_partition_ddl(parent, format('ALTER TABLE %s DETACH PARTITION %s', parent, source));
    PERFORM _snowflake.check_move_is_unpublished(source, tables);
    PERFORM _snowflake.disable_firing(tables);
    RETURN restore;
END
$$;

CREATE FUNCTION _snowflake.move_rows(parent regclass, source regclass, target regclass, from_id bigint, to_id bigint)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
DECLARE
    key name := _snowflake.partition_key(parent);
    columns text := (SELECT string_agg(quote_ident(a.attname), ', ') FROM pg_attribute a
                     WHERE a.attrelid = target AND a.attnum > 0 AND a.attgenerated = '');
    -- Generated columns cannot be copied. Their function may have changed, or the source may have had its own.
    compared text := (SELECT string_agg(quote_ident(a.attname), ', ') FROM pg_attribute a
                      WHERE a.attrelid = target AND (a.attgenerated = 's' OR a.attname = key));
    digest text := format('SELECT ARRAY[count(*), sum(hashtextextended(ROW(%s)::text, 0))]', compared);
    moving text := format('%s WHERE %2$I >= %3$s%4$s', source, key, from_id,
                          ' AND ' || quote_ident(key) || ' < ' || to_id);
    before numeric[];
    after numeric[];
    restore text[] := _snowflake.disable_firing(ARRAY[target]);  -- an event trigger may have given it some
    statement text;
BEGIN
    PERFORM _snowflake.check_move_is_unpublished(source, ARRAY[target]);
    IF _snowflake.is_on_citus(parent) THEN  -- one statement would bring every row to the coordinator
        EXECUTE format('%s FROM %s', digest, moving) INTO before;
        PERFORM _snowflake.run_partition_ddl(
            parent, format('INSERT INTO %s (%2$s) SELECT %2$s FROM %3$s', target, columns, moving));
        EXECUTE format('DELETE FROM %s', moving);
        EXECUTE format('%s FROM %s', digest, target) INTO after;
    ELSE
        EXECUTE format('WITH moved AS (DELETE FROM %1$s RETURNING *),'
                       ' placed AS (INSERT INTO %2$s (%3$s) SELECT %3$s FROM moved RETURNING %4$s)'
                       ' SELECT (%5$s FROM moved), (%5$s FROM placed)', moving, target, columns, compared, digest)
            INTO before, after;
    END IF;
    IF before <> after THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('cannot move rows out of %s', source),
            DETAIL = format('The rows would change on their way to %s, where generated columns are computed again.',
                            target),
            HINT = 'Make the stored values agree with the partitioned table''s expressions, by updating the rows.';
    END IF;
    FOREACH statement IN ARRAY restore LOOP
        EXECUTE statement;
    END LOOP;
END
$$;

CREATE FUNCTION _snowflake.attach_default_partition(parent regclass, source regclass, restore text[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    in_force text[];
    statement text;
BEGIN
    PERFORM _snowflake.attach_partition(parent, source, 'DEFAULT');
    -- The parent's triggers have come back, and on PostgreSQL 14 only a superuser may alter those copies.
    in_force := ARRAY(SELECT s.restore
                      FROM _snowflake.firing_states(ARRAY(SELECT t.relid FROM pg_partition_tree(source) t)) s);
    FOREACH statement IN ARRAY restore LOOP
        CONTINUE WHEN statement = ANY (in_force);
        EXECUTE statement;
    END LOOP;
END
$$;

-- A look that keeps no lock, which could deadlock the locks that follow.
CREATE FUNCTION _snowflake.seems_to_hold(source regclass, key name, ids int8multirange) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    holds boolean;
BEGIN
    holds := _snowflake.partition_holds(source::text, key, ids);
    RAISE SQLSTATE 'SF001';  -- caught on the next line, which lets go of the lock
EXCEPTION WHEN SQLSTATE 'SF001' THEN
    RETURN holds;
END
$$;

-- A new table takes its rows before it is attached, and so before it has triggers. An older snapshot would look for
-- a row there and not find it, so those are waited for: before the locks, and again at the end.
CREATE FUNCTION _snowflake.add_partitions_by_reinserting(
    parent regclass, ids int8multirange, step interval, local_times timestamp[], from_ids bigint[], to_ids bigint[])
RETURNS SETOF regclass
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    source regclass := _snowflake.default_partition(parent);
    patience interval := coalesce(nullif(current_setting('lock_timeout'), '0'), '12 s')::interval;
    restore text[];
    bounds text;
    child regclass;
    locks bigint;
BEGIN
    IF _snowflake.seems_to_hold(source, _snowflake.partition_key(parent), ids) THEN
        PERFORM _snowflake.await_older_readers(parent, patience);
    END IF;
    IF NOT _snowflake.lock_for_move(parent, ids, source::text, ARRAY(  -- dropping a foreign key locks its table wholly
        SELECT k.conrelid FROM pg_constraint k WHERE k.confrelid IN (SELECT t.relid FROM pg_partition_tree(source) t)))
    THEN
        RETURN QUERY SELECT * FROM _snowflake.add_empty_partitions(parent, step, local_times, from_ids, to_ids);
        RETURN;
    END IF;
    restore := _snowflake.detach_default_partition(parent, source);
    FOR i IN 1..cardinality(from_ids) LOOP
        child := _snowflake.create_partition_table(parent, step, local_times[i], NULL);
        bounds := _snowflake.bounds_sql(from_ids[i], to_ids[i]);
        IF _snowflake.is_on_citus(parent) THEN  -- this gives it shards beside the parent's, whatever their kind
            child := _snowflake.attach_partition(parent, child, bounds);
            PERFORM _snowflake.run_partition_ddl(parent, format('ALTER TABLE %s DETACH PARTITION %s', parent, child));
        END IF;
        PERFORM _snowflake.move_rows(parent, source, child, from_ids[i], to_ids[i]);
        RETURN NEXT _snowflake.attach_partition(parent, child, bounds);
        locks := _snowflake.watch_lock_room(i, cardinality(from_ids), locks);
    END LOOP;
    PERFORM _snowflake.attach_default_partition(parent, source, restore);
    PERFORM _snowflake.await_older_readers(parent, patience);
END
$$;

-- Citus would take a local table out of its metadata while its foreign keys are dropped. And it refuses to disable a
-- distributed table's triggers, unless they are allowed as they were when they were made.
CREATE FUNCTION _snowflake.add_citus_partitions_with_rows(
    parent regclass, ids int8multirange, step interval, local_times timestamp[], from_ids bigint[], to_ids bigint[])
RETURNS SETOF regclass
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    follows_keys text := current_setting('citus.enable_local_reference_table_foreign_keys');
    allows_triggers text := current_setting('citus.enable_unsafe_triggers');
BEGIN
    PERFORM set_config('citus.enable_local_reference_table_foreign_keys', 'off', true);
    PERFORM set_config('citus.enable_unsafe_triggers', 'on', true);
    RETURN QUERY SELECT * FROM _snowflake.add_partitions_by_reinserting(
        parent, ids, step, local_times, from_ids, to_ids);
    PERFORM set_config('citus.enable_local_reference_table_foreign_keys', follows_keys, true);
    PERFORM set_config('citus.enable_unsafe_triggers', allows_triggers, true);
END
$$;
