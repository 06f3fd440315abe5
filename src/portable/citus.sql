-- A Citus cluster: the coordinator shares the functions and its state, and each worker sets itself up. README.md has
-- the route. Citus's catalogs are named only in PL/pgSQL, in statements that run only where they exist.
-- The pragmas keep plpgsql_check from looking for them.

CREATE FUNCTION _snowflake.is_shared(class regclass, id oid) RETURNS boolean
LANGUAGE plpgsql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM 'PRAGMA:disable:check';
    RETURN EXISTS (SELECT FROM pg_dist_object o WHERE (o.classid, o.objid) = (class, id));
END
$$;

-- A worker without metadata has group 0, as a coordinator does. But it has a shared state that it did not share.
CREATE FUNCTION _snowflake.is_citus_worker() RETURNS boolean
LANGUAGE plpgsql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM 'PRAGMA:disable:check';
    IF NOT _snowflake.has_citus() THEN
        RETURN false;
    END IF;
    RETURN (SELECT g.groupid > 0 FROM pg_dist_local_group g)
        OR _snowflake.shared_state() IS NOT NULL AND NOT EXISTS (SELECT FROM pg_dist_node)
            AND NOT _snowflake.is_shared('pg_proc', '_snowflake.shared_state'::regproc);
END
$$;

-- A worker's number, or NULL.
CREATE FUNCTION _snowflake.number_by_group() RETURNS int
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM 'PRAGMA:disable:check';
    RETURN (SELECT (_snowflake.shared_state() ->> 'number')::int + nullif(g.groupid, 0) FROM pg_dist_local_group g);
END
$$;

CREATE FUNCTION _snowflake.status_view() RETURNS regclass
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT c.oid FROM pg_type t JOIN pg_class c ON c.relnamespace = t.typnamespace
            WHERE t.oid = _snowflake.layout_type() AND c.relname = 'snowflake_status');
END
$$;

-- Whether Citus is making a shard or a node's copy of a table, from a definition that the coordinator has accepted.
CREATE FUNCTION _snowflake.is_copying_definition() RETURNS boolean
LANGUAGE sql STABLE PARALLEL SAFE
RETURN current_setting('application_name') ~ '^citus_(internal|rebalancer) ' AND _snowflake.has_citus()
    AND current_query() ~ '\m(CREATE|ALTER) +(UNIQUE +|UNLOGGED +)?(INDEX|TABLE)\M';

-- Runs DDL on every node, or on this one alone, whatever the session would do.
CREATE FUNCTION _snowflake.run_ddl(statement text, everywhere boolean) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    settings CONSTANT text[] := CASE WHEN _snowflake.has_citus()
                                     THEN '{citus.enable_ddl_propagation, citus.enable_metadata_sync}'::text[] END;
    before CONSTANT text[] := ARRAY(SELECT current_setting(name) FROM unnest(settings) name);
BEGIN
    PERFORM set_config(name, everywhere::text, true) FROM unnest(settings) name;
    EXECUTE statement;
    PERFORM set_config(s.name, s.value, true) FROM unnest(settings, before) s (name, value);
END
$$;


-- On the coordinator

-- Comes before a change of what all nodes have. Citus sends that over one connection to each, and refuses if the
-- transaction has used more.
CREATE FUNCTION _snowflake.begin_shared_change() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF _snowflake.is_citus_worker() THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = 'this database is a worker of a Citus cluster',
            DETAIL = 'Its functions, its number and its old keys come from the coordinator.',
            HINT = 'Run this on the coordinator. If this is to be one, call citus_set_coordinator_host() first.';
    ELSIF _snowflake.has_citus() THEN
        SET LOCAL citus.multi_shard_modify_mode = 'sequential';
        SET LOCAL citus.create_object_propagation = 'immediate';
    END IF;
END
$$;

-- Citus refuses an UPDATE or DELETE that has now() inside a CASE, as an expanded bound would.
CREATE FUNCTION _snowflake.keep_bounds_whole() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM _snowflake.run_ddl(format(
        'CREATE OR REPLACE FUNCTION _snowflake.%I(ts timestamptz, layout %s, settled_from timestamptz) RETURNS bigint'
        ' LANGUAGE sql IMMUTABLE PARALLEL SAFE'
        ' RETURN _snowflake.whole_bound(ts, _snowflake.parse(layout), settled_from, is_lower => %L)',
        name, _snowflake.layout_type(), name = 'settled_min_id'), everywhere => false)
    FROM unnest('{settled_min_id, settled_max_id}'::text[]) name;
END
$$;

-- What every node has, besides the two that share_state() sends. A function that is bound to one of our tables stays
-- here, as the tables do.
CREATE FUNCTION _snowflake.functions_to_share() RETURNS SETOF oid
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT p.oid FROM pg_proc p
    WHERE (p.pronamespace = '_snowflake'::regnamespace OR p.oid IN (SELECT routine FROM _snowflake.public_routines()))
        AND p.proname NOT IN ('shared_state', 'dumped_old_keys')
        AND NOT EXISTS (SELECT FROM pg_depend d JOIN pg_class c ON (c.tableoid, c.oid) = (d.refclassid, d.refobjid)
                        WHERE (d.classid, d.objid) = (p.tableoid, p.oid) AND c.relkind IN ('r', 'm'));
END
$$;

-- So that a node that joins has them all before a table's index calls a decoder.
CREATE FUNCTION _snowflake.name_internals() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM _snowflake.run_ddl(format(
        'CREATE OR REPLACE FUNCTION _snowflake.needed_first() RETURNS bigint LANGUAGE sql VOLATILE'
        ' RETURN cardinality(ARRAY[%s])',
        string_agg(format('%L::regprocedure', p.oid::regprocedure), ', ' ORDER BY p.oid::regprocedure::text)),
        everywhere => false)
    FROM pg_proc p
    WHERE p.pronamespace = '_snowflake'::regnamespace AND p.proname <> 'needed_first'
        AND p.oid IN (SELECT _snowflake.functions_to_share());
END
$$;

-- Has Citus copy the objects that the workers lack, and give them to each node that joins. It does so for whatever a
-- new function names. The type goes first, since only from there does Citus find the functions' order.
CREATE FUNCTION _snowflake.share_objects() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    naming CONSTANT text := 'CREATE FUNCTION _snowflake.naming() RETURNS oid[] LANGUAGE sql RETURN ARRAY[%s]::oid[];'
                            'DROP FUNCTION _snowflake.naming()';
    objects text;
BEGIN
    IF NOT _snowflake.has_citus() THEN
        RETURN;
    ELSIF starts_with(_snowflake.layout_type()::text, '"') THEN
        RAISE feature_not_supported USING MESSAGE = 'Citus cannot copy the portable edition from this schema',
            DETAIL = 'It sends the grants on a function without quoting the name of its schema.',
            HINT = 'Use a schema whose name needs no quotes.';
    END IF;
    PERFORM _snowflake.keep_bounds_whole();
    PERFORM _snowflake.name_internals();
    SELECT string_agg(o.constant, ', ') INTO objects FROM (
        SELECT format('%L::regprocedure', f) FROM _snowflake.functions_to_share() f
        WHERE NOT _snowflake.is_shared('pg_proc', f)
        UNION ALL
        SELECT '''_snowflake.layout''::regtype' WHERE NOT _snowflake.is_shared('pg_type', '_snowflake.layout'::regtype)
        UNION ALL
        SELECT format('%L::regclass', v) FROM _snowflake.status_view() v WHERE NOT _snowflake.is_shared('pg_class', v)
    ) o (constant);
    IF objects IS NOT NULL THEN
        PERFORM _snowflake.run_ddl(format(naming, '''_snowflake.parsed_layout''::regtype'), everywhere => true);
        PERFORM _snowflake.run_ddl(format(naming, objects), everywhere => true);
    END IF;
END
$$;

-- Replaces the functions that an earlier transaction shared and the file has changed. Citus takes the callees of a
-- function that selects a field for dependencies of the field's type, and refuses the circle. So such functions have
-- an empty body here while the others are sent.
CREATE FUNCTION _snowflake.update_shared_functions(old_definitions text[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET check_function_bodies = off AS $$
DECLARE
    whole text[];
    emptied text[];
    changed text;
BEGIN
    PERFORM 'PRAGMA:disable:check';
    IF NOT _snowflake.has_citus() THEN
        RETURN;
    END IF;
    SELECT array_agg(definition), array_agg(replace(definition, pg_get_function_sqlbody(f), 'AS '''''))
    INTO whole, emptied FROM _snowflake.functions_to_share() f, pg_get_functiondef(f) definition
    WHERE f IN (SELECT d.objid FROM pg_depend d WHERE d.classid = 'pg_proc'::regclass AND d.refobjsubid > 0);
    FOREACH changed IN ARRAY ARRAY(
        SELECT definition FROM _snowflake.functions_to_share() f, pg_get_functiondef(f) definition, pg_dist_object o
        WHERE (o.classid, o.objid) = ('pg_proc'::regclass, f) AND definition <> ALL (old_definitions)
            AND _snowflake.xid_status(o.xmin) IS DISTINCT FROM 'in progress')
    LOOP
        PERFORM _snowflake.run_ddl(array_to_string(emptied, ';'), everywhere => false);
        PERFORM _snowflake.run_ddl(changed, everywhere => true);
    END LOOP;
    PERFORM _snowflake.run_ddl(array_to_string(whole, ';'), everywhere => false);
END
$$;

-- Gives the workers this database's number and old keys, as of this transaction's commit.
CREATE FUNCTION _snowflake.share_state() RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stored record;
    state jsonb;
BEGIN
    IF NOT _snowflake.has_citus() AND _snowflake.shared_state() IS NULL THEN
        RETURN;
    END IF;
    PERFORM _snowflake.begin_shared_change();
    PERFORM pg_advisory_xact_lock(_snowflake.edition_lock(), 0);
    stored := _snowflake.read_state();
    IF stored.is_outdated THEN
        RAISE serialization_failure USING MESSAGE = '_snowflake.own_state changed during this transaction',
            HINT = 'Retry the transaction.';
    END IF;
    PERFORM _snowflake.share_objects();

    -- One node's new number can be another's old one. So wait for every transaction that has taken an ID, hold up
    -- the others until the commit, and let the longest tick pass.
    IF _snowflake.has_citus() AND (_snowflake.shared_state() ->> 'number')::int <> stored.worker THEN
        PERFORM _snowflake.run_ddl(format('ALTER SEQUENCE _snowflake.commit_flush OWNER TO %s',
                                          _snowflake.edition_owner()::regrole), everywhere => true);
        PERFORM pg_sleep(1);
    END IF;

    SELECT jsonb_build_object('number', stored.worker, 'records', jsonb_agg(jsonb_build_object(
        'tbl', r.tbl, 'col', r.col, 'last_key', upper(r.keys) - 1, 'older_than', r.older_than)))
    INTO state FROM _snowflake.old_key_records r;
    PERFORM _snowflake.run_ddl(concat_ws(';',
        format('CREATE OR REPLACE FUNCTION _snowflake.shared_state() RETURNS jsonb LANGUAGE sql STABLE PARALLEL SAFE'
               ' RETURN %L::jsonb', CASE WHEN _snowflake.has_citus() THEN state END),
        pg_get_functiondef('_snowflake.dumped_old_keys'::regproc),
        'SELECT _snowflake.outdate_plans()'), everywhere => true);
END
$$;

-- A worker sees new old keys only in the connection that brought them, which is the edition's owner's.
CREATE FUNCTION _snowflake.check_shards_see_old_keys(tbl regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM 'PRAGMA:disable:check';
    IF NOT _snowflake.has_citus() OR current_user = pg_get_userbyid(_snowflake.edition_owner()) THEN
        RETURN;
    ELSIF tbl IN (SELECT p.logicalrelid FROM pg_dist_partition p) THEN
        RAISE insufficient_privilege USING MESSAGE = format('the shards of %s store times of old keys', tbl),
            HINT = format('Run this as %s, or drop the index or generated column and add it again afterwards.',
                          _snowflake.edition_owner()::regrole);
    END IF;
END
$$;


-- On a worker

-- old_keys(), from the shared state.
CREATE FUNCTION _snowflake.shared_old_keys(tbl regclass, col name, OUT last_key bigint, OUT older_than timestamptz)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    SELECT max(r.last_key), max(r.older_than) INTO last_key, older_than
    FROM jsonb_to_recordset(nullif(_snowflake.shared_state() -> 'records', 'null'))
            r (tbl text, col name, last_key bigint, older_than timestamptz)
        JOIN _snowflake.source_columns(shared_old_keys.tbl, shared_old_keys.col) s
            ON (s.rel::regclass::text, s.col) = (r.tbl, r.col);
END
$$;

-- Citus gives a worker's copy of a sequence a range of 2^48 values, again whenever it syncs the node's metadata.
CREATE FUNCTION _snowflake.narrowed_sequences() RETURNS SETOF regclass
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT c.oid::regclass FROM pg_class c JOIN pg_sequence s ON s.seqrelid = c.oid
    WHERE c.relnamespace = '_snowflake'::regnamespace AND s.seqmax::numeric - s.seqmin = 1::bigint << 48
    ORDER BY c.relname
$$;

-- Runs a query on a group's primary, in a transaction of its own. No row if the metadata has no such node.
CREATE FUNCTION _snowflake.ask_node(group_id int, query text) RETURNS TABLE (success boolean, result text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM 'PRAGMA:disable:check';
    RETURN QUERY
    SELECT r.success, r.result
    FROM pg_dist_node n, master_run_on_worker(ARRAY[n.nodename], ARRAY[n.nodeport], ARRAY[query], false) r
    WHERE n.groupid = group_id AND n.noderole = 'primary' AND n.nodecluster = current_setting('citus.cluster_name');
END
$$;

-- Whether this transaction has brought the shared state, so that no other can see it yet.
CREATE FUNCTION _snowflake.is_receiving_state() RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN EXISTS (SELECT FROM pg_proc p
                   WHERE p.oid = '_snowflake.shared_state'::regproc AND _snowflake.xid_status(p.xmin) = 'in progress');
END
$$;

-- Makes a worker fit to generate, and otherwise does nothing. A dump has the shared state too, so the coordinator is
-- asked whether the number is its own.
CREATE FUNCTION _snowflake.set_up_worker() RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '10s' AS $$
DECLARE
    narrowed regclass;
BEGIN
    PERFORM pg_advisory_xact_lock(_snowflake.edition_lock(), 2);
    IF NOT _snowflake.is_citus_worker() OR NOT EXISTS (SELECT FROM _snowflake.narrowed_sequences()) THEN
        RETURN;
    ELSIF NOT _snowflake.is_receiving_state() THEN
        PERFORM FROM _snowflake.ask_node(0, 'SELECT (_snowflake.read_state()).worker IS NULL') a
        WHERE a.success AND a.result = 't';
        IF FOUND THEN
            RAISE object_not_in_prerequisite_state USING MESSAGE = 'the coordinator has no worker number',
                HINT = 'There, run SELECT snowflake_set_worker(n).';
        END IF;
    END IF;
    FOR narrowed IN SELECT _snowflake.narrowed_sequences() LOOP
        PERFORM _snowflake.run_ddl(format('ALTER SEQUENCE %s MINVALUE 0 NO MAXVALUE', narrowed), everywhere => false);
    END LOOP;
    IF to_regclass('_snowflake.announcements') IS NULL THEN  -- Citus sends no table, and a view without its grants
        PERFORM _snowflake.run_ddl(format(
            'CREATE UNLOGGED TABLE _snowflake.announcements (made_in oid NOT NULL, fields text[] NOT NULL);'
            'GRANT SELECT ON %s TO PUBLIC', _snowflake.status_view()), everywhere => false);
    END IF;
END
$$;


-- On any node, before it generates

-- A worker is set up through a connection to itself. In the caller's transaction that would lock the sequences until
-- the commit, against the other connections of the same distributed statement.
CREATE FUNCTION _snowflake.prepare_node() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    step CONSTANT text := 'SELECT _snowflake.set_up_worker()';
    give_number CONSTANT text := 'On the coordinator, run SELECT snowflake_set_worker(n) as the database''s owner.';
    answer record;
BEGIN
    PERFORM 'PRAGMA:disable:check';
    IF to_regproc('_snowflake.is_citus_worker') IS NULL THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = 'this Citus worker has only a part of snowflake',
            DETAIL = 'The portable edition was installed before Citus, which has copied only what a default names.',
            HINT = give_number;
    ELSIF NOT _snowflake.has_citus() OR pg_is_in_recovery() THEN
        RETURN;
    ELSIF NOT _snowflake.is_citus_worker() THEN
        IF (_snowflake.shared_state() ->> 'number')::int <> (_snowflake.read_state()).worker
            AND NOT (_snowflake.read_state()).is_outdated
        THEN
            RAISE object_not_in_prerequisite_state USING MESSAGE = 'the workers have another cluster''s numbers',
                DETAIL = 'Something, such as a schema diff, has replaced _snowflake.shared_state().',
                HINT = 'As the database''s owner, run SELECT snowflake_set_worker(n) again.';
        END IF;
    ELSIF (SELECT g.groupid = 0 FROM pg_dist_local_group g) THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = 'this Citus worker has no worker number',
            DETAIL = 'It has no metadata, and so no group ID.',
            HINT = 'On the coordinator, run SELECT start_metadata_sync_to_all_nodes().';
    ELSIF _snowflake.number_by_group() IS NULL THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = 'this Citus worker has no worker number',
            DETAIL = 'The coordinator has given it none.', HINT = give_number;
    ELSIF _snowflake.is_receiving_state() THEN
        EXECUTE step;
    ELSIF EXISTS (SELECT FROM _snowflake.narrowed_sequences()) THEN
        SELECT a.* INTO answer FROM pg_dist_local_group g, _snowflake.ask_node(g.groupid, step) a;
        IF answer.success IS NOT TRUE THEN
            RAISE object_not_in_prerequisite_state USING MESSAGE = 'this Citus worker could not set itself up',
                DETAIL = coalesce(answer.result, 'It is not in its own metadata.'),
                HINT = CASE WHEN answer.result ~ 'has no worker number' THEN give_number
                            ELSE format('On the coordinator, run SELECT run_command_on_workers(%L).', step) END;
        END IF;
    END IF;
END
$$;

-- IMMUTABLE so that it runs when a connection plans its first call, and leaves nothing in the plan.
CREATE FUNCTION _snowflake.node_is_prepared() RETURNS boolean
LANGUAGE sql IMMUTABLE RETURN _snowflake.prepare_node() IS NOT NULL;

-- The numbers that a caller may not choose, or NULL for none. On a worker that is all of them, since the same
-- statement may be running on the others. IMMUTABLE for the same reason.
CREATE FUNCTION _snowflake.reserved_numbers() RETURNS int4multirange
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM 'PRAGMA:disable:check';
    IF NOT _snowflake.has_citus() THEN
        RETURN NULL;
    ELSIF _snowflake.is_citus_worker() THEN
        RETURN '{(,)}';
    END IF;
    RETURN (SELECT range_agg(int4range(number, number, '[]'))
            FROM pg_dist_node n, CAST((_snowflake.shared_state() ->> 'number')::int + n.groupid AS int) number
            WHERE n.groupid > 0 AND number IS NOT NULL);
END
$$;

CREATE FUNCTION _snowflake.refuse_reserved(worker int) RETURNS int
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RAISE object_not_in_prerequisite_state USING
        MESSAGE = format('two Citus nodes could generate under worker number %s', worker),
        HINT = 'Leave the number out. Or choose one that no node has, in a statement that runs on the coordinator.';
END
$$;

CREATE FUNCTION _snowflake.unreserved(worker int) RETURNS int
LANGUAGE sql VOLATILE
RETURN CASE WHEN worker <@ _snowflake.reserved_numbers() THEN _snowflake.refuse_reserved(worker) ELSE worker END;
