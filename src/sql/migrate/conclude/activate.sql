-- Ends a migration whose columns have changed: records it, and turns the generator on.

-- A renumbered key's sequence stays, to feed the column of old keys.
CREATE FUNCTION _snowflake.activation_steps(k _snowflake.key) RETURNS SETOF _snowflake.step
LANGUAGE plpgsql STABLE ROWS 2 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY SELECT * FROM _snowflake.step_of(
        'activate', _snowflake.column_name(k.tbl, k.col), 'make the generator its default',
        _snowflake.drop_identities_sql(k.tbl, k.col)
        || format('ALTER TABLE %s ALTER COLUMN %I SET DEFAULT %s(%s)', k.tbl, k.col,
                  _snowflake.public_name('snowflake_nextval'),
                  CASE WHEN k.layout::text <> 'default'::_snowflake.layout::text
                       THEN format('%L::%s', k.layout, _snowflake.public_name('snowflake_layout')) END),
        _snowflake.owner_of(k.tbl), stage => _snowflake.source_stage(k.tbl));
    RETURN QUERY
    SELECT step.* FROM _snowflake.key_sequences(k.tbl, k.col) s, _snowflake.step_of(
        'old_sequence', 'sequence ' || s.seq::text,
        CASE WHEN s.is_shared THEN 'leave it to any columns that still share it'
             ELSE 'drop it, so that it gives no more small IDs' END,
        ARRAY[CASE WHEN NOT s.is_shared THEN 'DROP SEQUENCE ' || s.seq::text
                   WHEN s.is_owned_by_key THEN _snowflake.disown_sql(s.seq, k.tbl) END],
        _snowflake.owner_of(k.tbl), stage => _snowflake.source_stage(k.tbl)) step
    WHERE NOT s.is_identity AND k.change <> 'renumber';
END
$$;

-- How a column gets its values, for undo to bring back. A parent with no default or identity takes a child's
-- counter, and goes on accepting keys that are given.
CREATE FUNCTION _snowflake.default_record(tbl regclass, col name) RETURNS jsonb
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    counting regclass[] := _snowflake.counting_tables(tbl, col);
    source pg_attribute := (
        SELECT a FROM unnest(counting || tbl) WITH ORDINALITY t(rel, place)
        JOIN pg_attribute a ON a.attrelid = rel AND a.attname = col
        WHERE rel = tbl OR tbl <> counting[1] AND EXISTS (
            SELECT FROM _snowflake.key_sequences(rel, col) s WHERE _snowflake.is_sequence_of(s.seq, a))
        ORDER BY place LIMIT 1);
BEGIN
    RETURN jsonb_build_object(
        'expression', _snowflake.column_default(source.attrelid, col),
        'identity', CASE WHEN source.attrelid = tbl THEN nullif(source.attidentity::text, '')
                         WHEN source.attidentity <> '' THEN 'd' END,
        'children_count', tbl <> ANY (counting),
        'sequences', (
            SELECT coalesce(jsonb_agg(jsonb_build_object(
                'schema', n.nspname, 'name', c.relname, 'is_identity', s.is_identity, 'is_owned', s.is_owned_by_key,
                'type', q.seqtypid::regtype::text, 'increment', q.seqincrement, 'min', q.seqmin, 'max', q.seqmax,
                'start', q.seqstart, 'cache', q.seqcache, 'cycle', q.seqcycle,
                'comment', obj_description(c.oid, 'pg_class'),
                'is_spare', s.is_owned_by_key AND NOT _snowflake.is_sequence_of(s.seq, source),
                'last_value', CASE WHEN place.is_called THEN place.last_value END,
                'restart', CASE WHEN NOT place.is_called THEN place.last_value END,
                'grants', _snowflake.sequence_grants(s.seq))
                || jsonb_strip_nulls(jsonb_build_object(
                       'nodes', _snowflake.node_positions(tbl, col, s.seq, s.is_identity)))
                ORDER BY _snowflake.is_sequence_of(s.seq, source) DESC, s.is_identity DESC, s.seq), '[]')
            FROM _snowflake.key_sequences(tbl, col) s JOIN pg_sequence q ON q.seqrelid = s.seq
            JOIN pg_class c ON c.oid = s.seq JOIN pg_namespace n ON n.oid = c.relnamespace,
            _snowflake.sequence_position(c.oid) place));
END
$$;

-- A widened key's highest old key at activation, given its highest value. IDs may have been stored since the
-- widening, as on a subscriber, and those are above all that has counted as old meanwhile.
CREATE FUNCTION _snowflake.highest_old_key(k _snowflake.key, record jsonb, highest bigint) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    recorded bigint := (record->>'highest_old_key')::bigint;
BEGIN
    IF highest > coalesce(recorded, 0) THEN
        SELECT r.key INTO highest
        FROM _snowflake.old_keys(k.tbl, k.col) old, _snowflake.run_on_all_rows(format(
            'SELECT max(%1$I)::bigint FROM %2$s WHERE %1$I <= %3$L::bigint', k.col, k.tbl, old.last_key)) r(key bigint);
    END IF;
    RETURN greatest(recorded, highest, 0);
END
$$;

CREATE FUNCTION _snowflake.announce_activation(keys _snowflake.key[], records jsonb[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    k _snowflake.key := keys[1];
BEGIN
    IF cardinality(keys) = 1 THEN
        RAISE NOTICE '% now generates IDs, from %', _snowflake.column_name(k.tbl, k.col), records[1]->>'first_id'
            USING DETAIL = CASE WHEN k.change = 'renumber' OR k.was_renumbered
                                THEN coalesce('The old keys are in column ' || quote_ident(k.keep_old_as) || '.',
                                              'The column with its old keys has been dropped.')
                                ELSE _snowflake.epoch_caution(k.col, records[1]->>'first_id') END;
    ELSE
        RAISE NOTICE '% keys now generate IDs', cardinality(keys)
            USING DETAIL = 'snowflake_migrations lists them, each with its first generated ID.';
    END IF;
END
$$;

-- The caller holds the locks, and the keys have their records. Each record gets an ID above every
-- present key, and below every later one that this server generates.
CREATE FUNCTION _snowflake.activate(job _snowflake.job, highest_keys jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    k _snowflake.key;
    first_id bigint;
    highest bigint;
    record jsonb;
    findings _snowflake.finding[];
    records jsonb[] := '{}'::jsonb[];
    shared regclass[];
BEGIN
    job.activate := true;
    job.keys := ARRAY(SELECT x FROM unnest(job.keys) x WHERE NOT x.generates);
    PERFORM _snowflake.refuse(job, ARRAY(SELECT f FROM _snowflake.activation_blockers(job) f));
    FOREACH k IN ARRAY job.keys LOOP
        first_id := _snowflake.nextval(k.layout);
        highest := (highest_keys->>k.number::text)::bigint;
        IF k.has_map AND highest >= first_id THEN  -- its triggers give IDs in the present tick
            PERFORM _snowflake.end_tick(k.layout);
            first_id := _snowflake.nextval(k.layout);
        END IF;
        findings := ARRAY(SELECT f FROM _snowflake.kept_key_findings(k, NULL, highest, first_id, true) f);
        IF cardinality(findings) > 0 THEN
            PERFORM _snowflake.refuse(job, findings);
        END IF;
        record := _snowflake.record_of(k.tbl, k.col);
        IF k.change = 'widen' AND NOT k.was_renumbered THEN
            record := record || jsonb_build_object('highest_old_key', _snowflake.highest_old_key(k, record, highest));
        END IF;
        records := records || (record || jsonb_build_object(
            'phase', 'done', 'first_id', first_id, 'highest_key', highest,
            'old_default', _snowflake.default_record(k.tbl, k.col)));
    END LOOP;
    -- A sequence that only these keys shared is left with no user.
    shared := ARRAY(SELECT DISTINCT s.seq FROM unnest(job.keys) x, _snowflake.key_sequences(x.tbl, x.col) s
                    WHERE s.is_shared AND cardinality(job.keys) > 1);
    PERFORM _snowflake.run(job, ARRAY(SELECT s FROM unnest(job.keys) x, _snowflake.activation_steps(x) s));
    PERFORM _snowflake.run_statements(job, 'sequence ' || seq::text, ARRAY['DROP SEQUENCE ' || seq::text], NULL)
    FROM unnest(shared) seq WHERE _snowflake.owns(seq) AND NOT _snowflake.is_sequence_in_use(seq);
    IF cardinality(records) > 0 THEN
        PERFORM _snowflake.put_records(records);
        PERFORM _snowflake.announce_activation(job.keys, records);
    END IF;
END
$$;

-- Every method calls this in the transaction that changed the columns. `m` is from before the change.
-- highest_keys has, by key number, a value that no present key exceeds, if the caller knows one; the rest are read.
CREATE FUNCTION _snowflake.conclude(m _snowflake.migration, highest_keys jsonb DEFAULT NULL) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    waiting _snowflake.key[] := ARRAY(SELECT k FROM unnest((m.job).keys) k WHERE NOT k.generates);
BEGIN
    highest_keys := (
        SELECT jsonb_object_agg(k.number, coalesce(highest_keys->k.number::text,
                                                   to_jsonb((_snowflake.key_span(k.tbl, k.col)).highest)))
        FROM unnest(waiting) k WHERE (m.job).activate OR k.change = 'widen');
    PERFORM _snowflake.record_changes(m, highest_keys);
    PERFORM _snowflake.translate_conditions(m);
    PERFORM _snowflake.tell_other_nodes(m);
    PERFORM _snowflake.recompile_functions(m);
    PERFORM _snowflake.outdate_dumps(m);
    IF (m.job).activate THEN
        PERFORM _snowflake.activate(m.job, highest_keys);
    ELSIF cardinality(waiting) = 1 THEN
        RAISE NOTICE '% is widened', _snowflake.column_name((waiting[1]).tbl, (waiting[1]).col)
            USING HINT = format('When applications are ready for 64-bit IDs: %s;',
                                _snowflake.activation_command((waiting[1]).tbl, (waiting[1]).col));
    ELSIF cardinality(waiting) > 1 THEN
        RAISE NOTICE '% keys are widened', cardinality(waiting)
            USING HINT = 'When applications are ready for 64-bit IDs, call this again without activate => false.';
    END IF;
END
$$;
