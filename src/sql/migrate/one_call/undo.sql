-- Goes back after migrations, in one transaction that rewrites each table once.
--
--   Key                                     Its change   What happens
--   renumbered                              'restore'    it is renumbered once more, through a map to its old keys
--   widened, new rows, renumber => true     'restore'    the same, through a map of only those rows
--   widened, no new rows                    'widen'      its values stay, and its columns get their old types
--   widened, renumber => false              'widen'      only its default changes

-- The migrated keys that a request names. A table that it names and that has none is there too, to be refused.
CREATE FUNCTION _snowflake.keys_to_undo(request _snowflake.request, exclude _snowflake.table_column[])
RETURNS _snowflake.table_column[] LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH migrated AS (
        SELECT s.tbl, s.key, n.nspname
        FROM _snowflake.state s JOIN pg_class c ON c.oid = s.tbl JOIN pg_namespace n ON n.oid = c.relnamespace
        WHERE s.key = coalesce(request.key, s.key) AND _snowflake.base_type(s.tbl, s.key) IS NOT NULL
          AND NOT pg_is_other_temp_schema(n.oid)
    )
    SELECT ARRAY(
        SELECT ROW(tbl, key)::_snowflake.table_column
        FROM (SELECT tbl, coalesce(m.key, request.key, _snowflake.default_key(tbl))
              FROM unnest(request.tables) named(tbl) LEFT JOIN migrated m USING (tbl)
              UNION
              SELECT m.tbl, m.key FROM migrated m
              WHERE coalesce(m.nspname = ANY (request.schemas), request.tables IS NULL)) asked(tbl, key)
        WHERE NOT EXISTS (SELECT FROM unnest(exclude) x WHERE x.rel = tbl AND coalesce(x.col = key, true))
        ORDER BY tbl::text COLLATE "C", key)
$$;

CREATE FUNCTION _snowflake.key_to_undo(
    request _snowflake.request, number int, asked _snowflake.table_column, exclude _snowflake.table_column[])
RETURNS _snowflake.key LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    renumbers boolean := request.renumber;
    k _snowflake.key;
BEGIN
    request.renumber := false;
    k := _snowflake.key_of(request, number, asked.rel, asked.col, NULL, exclude, 1);
    PERFORM _snowflake.require_undoable(k, _snowflake.record_of(k.tbl, k.col));
    k.kind := 'integer';
    IF k.was_renumbered THEN
        k.change := 'restore';
        k.new_id_type := _snowflake.kind_type(
            replace(_snowflake.type_class(_snowflake.base_type(k.tbl, k.keep_old_as)), 'numeric', 'digits'));
        RETURN k;
    END IF;
    k.keep_old_as := NULL;
    k.unasked := _snowflake.recorded_finds(_snowflake.record_of(k.tbl, k.col));
    -- A polymorphic column was widened for any key that might come. Which have come is found out anew.
    k.also := ARRAY(
        SELECT r FROM unnest(_snowflake.lasting_references(k, _snowflake.record_of(k.tbl, k.col), exclude, false)) r
        WHERE (renumbers AND r.when_col IS NULL AND ROW(r.rel, r.col)::_snowflake.table_column = ANY (k.unasked)
               AND _snowflake.type_column(r.rel, r.col) IS NOT NULL) IS NOT TRUE);
    IF renumbers AND _snowflake.has_rows(_snowflake.ids_to_number_query(k)) THEN
        k.change := 'restore';
    END IF;
    RETURN k;
END
$$;

-- The keys whose values change have the references with no foreign key that hold their IDs.
CREATE FUNCTION _snowflake.undo_job(request _snowflake.request) RETURNS _snowflake.job
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = 0 AS $$
DECLARE
    job _snowflake.job := _snowflake.empty_job(request);
    staying _snowflake.key[];
BEGIN
    PERFORM set_config('lock_timeout', job.lock_timeout, true);
    job.exclude := _snowflake.excluded_columns(request.exclude, request.search_path || request.schemas);
    job.keys := ARRAY(
        SELECT _snowflake.key_to_undo(request, c.ordinality::int, ROW(c.rel, c.col), job.exclude)
        FROM unnest(_snowflake.keys_to_undo(request, job.exclude)) WITH ORDINALITY c);
    staying := ARRAY(SELECT k FROM unnest(job.keys) k WHERE k.change = 'widen');
    IF request.renumber IS NULL THEN
        PERFORM _snowflake.refuse_undo(job, ARRAY(SELECT f FROM unnest(staying) k, _snowflake.new_row_blockers(k) f));
    END IF;
    job.keys := ARRAY(SELECT k FROM unnest(job.keys) k WHERE k.change = 'restore');
    job := _snowflake.follow_references(job);
    job.keys := ARRAY(SELECT k FROM unnest(job.keys || staying) k ORDER BY k.number);
    RETURN job;
EXCEPTION WHEN lock_not_available THEN
    PERFORM _snowflake.report_unreadable();
    RETURN NULL;
END
$$;

-- The job as it stands with all of its locks held.
CREATE FUNCTION _snowflake.locked_undo_job(request _snowflake.request) RETURNS _snowflake.job
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    m _snowflake.migration;
    held regclass[] := '{}'::regclass[];
    round int := 0;
BEGIN
    PERFORM _snowflake.check_request(request);
    PERFORM _snowflake.require_read_committed();
    PERFORM _snowflake.use_one_connection_a_node();
    WHILE held IS NOT NULL LOOP
        round := round + 1;
        m.job := _snowflake.undo_job(request);
        m := _snowflake.discover(m.job, false, _snowflake.undone_family(m.job, request, NULL));
        IF round = 1 THEN
            PERFORM _snowflake.refuse_undo(m.job, ARRAY(SELECT f FROM _snowflake.lock_table_blockers(m) f)
                                                  || ARRAY(SELECT f FROM _snowflake.early_undo_blockers(m) f));
        END IF;
        held := _snowflake.lock_more(m, held, round);
    END LOOP;
    RETURN m.job;
END
$$;

-- The default that a key is to get. A widened key has its sequences back when this returns, to number its new rows.
CREATE FUNCTION _snowflake.prepare_default(job _snowflake.job, k _snowflake.key) RETURNS jsonb
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    record jsonb := _snowflake.record_of(k.tbl, k.col);
BEGIN
    IF k.was_renumbered THEN
        RETURN _snowflake.default_of_old_keys(k, record->'old_default');
    ELSIF record->>'phase' = 'widened' THEN
        RETURN _snowflake.default_record(k.tbl, k.col) - '{expression,children_count}'::text[];
    END IF;
    RETURN _snowflake.restore_sequences(job, k, record->'old_default',
                                        (_snowflake.old_keys(k.tbl, k.col)).last_key + 1);
END
$$;

-- Returns the job, in which the keys with new rows have their maps. `defaults` are by key number.
CREATE FUNCTION _snowflake.number_new_rows(job _snowflake.job, defaults jsonb[]) RETURNS _snowflake.job
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    own _snowflake.member[] := ARRAY(SELECT f FROM unnest(_snowflake.family(job)) f WHERE f.is_key AND f.remaps);
    lift _snowflake.step[] := ARRAY(SELECT s FROM _snowflake.row_security_steps(own, false) s);
    force _snowflake.step[] := ARRAY(SELECT s FROM _snowflake.row_security_steps(own, true) s);
    steps _snowflake.step[];
    k _snowflake.key;
    keys _snowflake.key[];
BEGIN
    FOREACH k IN ARRAY job.keys LOOP
        k.has_map := k.change = 'restore' AND NOT k.was_renumbered;
        IF k.has_map THEN
            steps := steps || ARRAY(SELECT s FROM _snowflake.new_row_map_steps(k, defaults[k.number]) s);
        END IF;
        keys := keys || k;
    END LOOP;
    IF steps IS NOT NULL THEN
        PERFORM _snowflake.run(job, lift || steps || force);
    END IF;
    job.keys := keys;
    RETURN job;
END
$$;

-- Drops what a renumbering kept for undo, but not the old keys' sequence.
CREATE FUNCTION _snowflake.drop_old_keys(job _snowflake.job, k _snowflake.key) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake.run_statements(
        job, _snowflake.column_name(k.tbl, k.keep_old_as),
        ARRAY(SELECT format('ALTER SEQUENCE %s OWNED BY NONE', s.seq)
              FROM _snowflake.key_sequences(k.tbl, k.keep_old_as) s WHERE s.is_owned_by_key AND NOT s.is_identity)
        || ARRAY[format('ALTER TABLE %s DROP COLUMN %I', k.tbl, k.keep_old_as),
                 (SELECT 'DROP TABLE ' || saved::text FROM _snowflake.saved_orphans(k.tbl, k.col) saved
                  WHERE _snowflake.owner_of(saved) = _snowflake.owner_of(k.tbl))],
        _snowflake.owner_of(k.tbl))
$$;

CREATE FUNCTION _snowflake.announce_undo(m _snowflake.migration) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    k _snowflake.key := (m.job).keys[1];
    wide text[] := ARRAY(
        SELECT _snowflake.column_name(f.rel, f.col) FROM unnest(m.family) f
        WHERE f.is_root AND _snowflake.element_type(_snowflake.base_type(f.rel, f.col)) = 'int8'::regtype
        GROUP BY 1 ORDER BY bool_or(f.is_key) DESC, 1);
BEGIN
    RAISE NOTICE 'the migration of % is undone',
        CASE cardinality((m.job).keys) WHEN 1 THEN _snowflake.column_name(k.tbl, k.col)
                                       ELSE _snowflake.job_name(m.job) END
        USING DETAIL = concat_ws(' ',
            CASE WHEN EXISTS (SELECT FROM unnest((m.job).keys) x WHERE x.was_renumbered)
                 THEN 'The old keys are back, and the new IDs are gone.' END,
            CASE WHEN EXISTS (SELECT FROM unnest((m.job).keys) x WHERE x.has_map)
                 THEN 'Rows that were made since the widening have the next old keys.' END,
            CASE WHEN cardinality(wide) = 0 THEN 'The columns have their old types.'
                 ELSE format('These stay bigint: %s%s.', array_to_string(wide[:10], ', '),
                             ' and ' || nullif(greatest(cardinality(wide) - 10, 0), 0)::text || ' more') END);
END
$$;

-- The keys are numbered from 1 without gaps, so arrays by key number have the order of job.keys.
CREATE FUNCTION _snowflake.undo(request _snowflake.request) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    job _snowflake.job := _snowflake.locked_undo_job(request);
    k _snowflake.key;
    defaults jsonb[];
    m _snowflake.migration;
    findings _snowflake.finding[];
BEGIN
    IF cardinality(job.keys) = 0 THEN
        RAISE NOTICE 'there is no migrated key to undo; nothing to do' USING HINT = 'snowflake_migrations lists them.';
        RETURN;
    END IF;
    FOREACH k IN ARRAY job.keys LOOP
        defaults[k.number] := _snowflake.prepare_default(job, k);
    END LOOP;
    job := _snowflake.number_new_rows(job, defaults);
    m := _snowflake.discover(job, family => _snowflake.undone_family(job, request, ARRAY(
        SELECT _snowflake.undone_range(x, defaults[x.number]) FROM unnest(job.keys) x)));
    findings := _snowflake.with_accepted(ARRAY(SELECT f FROM _snowflake.undo_findings(m) f), job.accept);
    PERFORM _snowflake.refuse_undo(job, findings);
    PERFORM _snowflake.print_warnings(findings);
    PERFORM _snowflake.translate_conditions(m);
    PERFORM _snowflake.run(job, ARRAY(SELECT s FROM _snowflake.change_steps(m) s), announce => true);
    FOREACH k IN ARRAY job.keys LOOP
        IF k.was_renumbered THEN
            PERFORM _snowflake.drop_old_keys(job, k);
            defaults[k.number] := _snowflake.restore_sequences(job, k, defaults[k.number], NULL);
        END IF;
        PERFORM _snowflake.restore_default(job, k, defaults[k.number]);
    END LOOP;
    PERFORM _snowflake.tell_other_nodes(m);
    PERFORM _snowflake.recompile_functions(m);
    PERFORM _snowflake.outdate_dumps(m);
    DELETE FROM _snowflake.state s USING unnest(job.keys) x WHERE s.tbl = x.tbl AND s.key = x.col;
    PERFORM _snowflake.announce_undo(m);
END
$$;

-- Of a table's several migrated keys, a call for one table takes the primary key unless it names another.
CREATE FUNCTION _snowflake.undo_one(request _snowflake.request) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    migrated name[] := ARRAY(SELECT s.key FROM _snowflake.state s WHERE s.tbl = request.tables[1]);
BEGIN
    IF request.key IS NULL AND cardinality(migrated) > 1 THEN
        request.key := _snowflake.default_key(request.tables[1]);
        IF request.key IS NULL THEN
            PERFORM _snowflake.bad_option(format('table %s has several migrated keys', request.tables[1]),
                                          'Name one with "key", or call snowflake_migrate_undo_all().');
        END IF;
    END IF;
    PERFORM _snowflake.undo(request);
END
$$;
