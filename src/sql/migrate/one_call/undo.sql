-- Goes back after a migration. A widened key only gets its old default again. A renumbered one is
-- renumbered once more, through a map from its IDs to its old keys.

-- The span of a column's integers below `ceiling`; NULL if there are none.
CREATE FUNCTION _snowflake.used_range(tbl regclass, col name, ceiling bigint) RETURNS int8range
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT int8range(r.low, r.high, '[]')
    FROM _snowflake.run_on_all_rows(format('SELECT min(%1$I)::bigint, max(%1$I)::bigint FROM %2$s WHERE %1$I < %3$s',
                                   col, tbl, ceiling)) r(low bigint, high bigint)
    WHERE r.low IS NOT NULL
$$;

-- A member gets the type that it had, or else that of the old keys. It stays bigint if those have
-- outgrown that type, or if it also holds other tables' keys, which may have. A domain that has
-- gained a check gives way to its base type, since the rewrite would evaluate that with the caller's rights.
CREATE FUNCTION _snowflake.with_old_type(f _snowflake.member, k _snowflake.key, record jsonb, used int8range)
RETURNS _snowflake.member
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    old record;
    highest bigint;
BEGIN
    SELECT to_regtype(c.type)::oid AS type_id, c.typmod, to_regcollation(c."collation")::oid AS collation_id INTO old
    FROM jsonb_to_recordset(record->'columns') c(role text, "table" text, "column" name, type text, typmod int,
                                                 "collation" text)
    WHERE c.role = 'remapped' AND (c."table", c."column") = (f.rel::text, f.col)
      AND _snowflake.can_hold(_snowflake.type_class(_snowflake.element_type(to_regtype(c.type))),
                              record->'options'->>'kind');
    IF NOT FOUND THEN
        SELECT CASE WHEN f.is_array THEN t.typarray ELSE t.oid END AS type_id, a.atttypmod AS typmod,
               a.attcollation AS collation_id INTO old
        FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid WHERE a.attrelid = k.tbl AND a.attname = k.keep_old_as;
    END IF;
    IF EXISTS (SELECT FROM pg_type base, unnest(ARRAY[old.type_id, nullif(base.typelem, 0)]) outermost,
                           _snowflake.type_chain(outermost) t
               JOIN pg_constraint c ON c.contypid = t.oid AND c.contype = 'c'
               WHERE base.oid = _snowflake.base_of(old.type_id))
    THEN
        SELECT CASE WHEN f.is_array THEN t.typarray ELSE t.oid END, -1 INTO old.type_id, old.typmod
        FROM pg_type t WHERE t.oid = _snowflake.element_type(old.type_id);
    END IF;
    highest := _snowflake.highest_value(_snowflake.element_type(old.type_id));
    IF NOT f.stays_text AND (highest IS NULL OR f.when_value IS NULL
                                                AND (upper(used) - 1 > highest
                                                     OR lower(used) < -highest - 1) IS NOT TRUE)
    THEN
        f.new_type_id := old.type_id;
        f.new_type := _snowflake.type_sql(old.type_id, old.typmod, old.collation_id);
    END IF;
    RETURN f;
END
$$;

-- The job's one key is to be restored if it was renumbered.
CREATE FUNCTION _snowflake.undo_job(request _snowflake.request) RETURNS _snowflake.job
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    job _snowflake.job := _snowflake.job_of(request);
    k _snowflake.key := job.keys[1];
    record jsonb := _snowflake.record_of(k.tbl, k.col);
    fault text := CASE
        WHEN record IS NULL THEN 'There is no record of its migration.'
        WHEN record->>'phase' NOT IN ('widened', 'done')
        THEN format('Its online migration is in phase %s. Finish that, or go back with snowflake_migrate_abort().',
                    record->>'phase')
        WHEN k.was_renumbered AND k.keep_old_as IS NULL THEN 'The column with its old keys has been dropped.'
        WHEN NOT k.was_renumbered AND record->>'phase' = 'done' AND NOT record ? 'old_default'
        THEN 'Its record, from release 0.1.0 or of a key that generated already, does not have its old default. '
             'Create a sequence that starts above the highest old key, and make it the default.' END;
BEGIN
    IF fault IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('cannot undo the migration of %s',
                             coalesce(_snowflake.column_name(k.tbl, k.col), k.tbl::text)),
            DETAIL = fault, HINT = 'snowflake_migrations lists the migrated keys. Nothing has been changed.';
    END IF;
    IF k.was_renumbered THEN
        k.change := 'restore';
        k.kind := 'integer';
        k.new_id_type := _snowflake.kind_type(
            replace(_snowflake.type_class(_snowflake.base_type(k.tbl, k.keep_old_as)), 'numeric', 'digits'));
    END IF;
    job.keys := ARRAY[k];
    RETURN job;
END
$$;

-- Whatever uses the column of old keys, but for what the migration gave it.
CREATE FUNCTION _snowflake.old_column_blockers(k _snowflake.key) RETURNS SETOF _snowflake.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT DISTINCT 'blocker', 'old_column_in_use', pg_describe_object(whole.classid, whole.objid, whole.objsubid),
           format('it uses column %I, which undo drops; change or drop it first', k.keep_old_as), NULL, NULL::int[]
    FROM _snowflake.table_tree(k.tbl) part
    JOIN pg_attribute a ON a.attrelid = part AND a.attname = k.keep_old_as
    JOIN pg_depend d ON (d.refclassid, d.refobjid, d.refobjsubid) = ('pg_class'::regclass, part, a.attnum)
    LEFT JOIN pg_constraint c ON d.classid = 'pg_constraint'::regclass AND c.oid = d.objid,
    _snowflake.whole_object(ROW(d.classid, d.objid, d.objsubid)) whole
    WHERE NOT (c.contype IS NOT DISTINCT FROM 'n'
               OR d.classid = 'pg_attrdef'::regclass
                  AND EXISTS (SELECT FROM pg_attrdef x WHERE x.oid = d.objid AND x.adnum = a.attnum)
               OR d.classid = 'pg_class'::regclass AND EXISTS (SELECT FROM pg_sequence s WHERE s.seqrelid = d.objid)
               OR EXISTS (SELECT FROM pg_index i JOIN pg_class t ON t.oid = i.indrelid
                          WHERE i.indexrelid = CASE WHEN c.contype = 'u' THEN c.conindid
                                                    WHEN d.classid = 'pg_class'::regclass THEN d.objid END
                            AND i.indisunique AND i.indkey[0] = a.attnum
                            AND (i.indnatts = 1 OR t.relkind = 'p' OR t.relispartition)))
$$;

-- Columns outside the family in which samples of the key's IDs turn up.
CREATE FUNCTION _snowflake.stray_id_warnings(m _snowflake.migration) RETURNS SETOF _snowflake.finding
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    k _snowflake.key := (m.job).keys[1];
    job _snowflake.job := m.job;
    suspects _snowflake.suspect[];
BEGIN
    k.change := 'renumber';  -- to a reference that is left out, undo is one
    k.was_renumbered := false;
    job.keys := ARRAY[k];
    m.job := job;
    suspects := _snowflake.suspects(m);
    RETURN QUERY
    SELECT 'warning', 'likely_reference', _snowflake.column_name((r.suspect).rel, (r.suspect).col),
           format('it is likely to hold IDs of %s%s, which it keeps, and which no row will have. If so, roll back, '
                  'and first name it in "also" of snowflake_migrate()', k.tbl, r.evidence), NULL, NULL::int[]
    FROM _snowflake.likely_references(job.keys, suspects, _snowflake.suspicions(m, suspects, '{}')) r
    WHERE r.evidence IS NOT NULL;
END
$$;

CREATE FUNCTION _snowflake.restore_blockers(m _snowflake.migration) RETURNS SETOF _snowflake.finding
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    k _snowflake.key := (m.job).keys[1];
BEGIN
    RETURN QUERY SELECT * FROM _snowflake.family_findings(m);
    RETURN QUERY SELECT * FROM _snowflake.dependant_blockers(m);
    RETURN QUERY SELECT * FROM _snowflake.old_column_blockers(k);
    RETURN QUERY SELECT * FROM _snowflake.row_findings(m, '{}');
    RETURN QUERY SELECT * FROM _snowflake.row_finding(
        'blocker', 'no_old_key', _snowflake.column_name(k.tbl, k.keep_old_as), NULL,
        format('SELECT %1$I FROM %2$s WHERE %1$I IS NOT NULL AND %3$I IS NULL', k.col, k.tbl, k.keep_old_as),
        'there is no old key to go back to in', '; give each of them one');
END
$$;

-- The old keys' default, with the name and kind that an identity had before it moved to them.
CREATE FUNCTION _snowflake.default_of_old_keys(k _snowflake.key, recorded jsonb) RETURNS jsonb
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN present->>'identity' IS NULL OR recorded->>'identity' IS NULL THEN present
                ELSE jsonb_set(recorded, '{sequences,0,last_value}', present->'sequences'->0->'last_value') END
    FROM _snowflake.default_record(k.tbl, k.keep_old_as) present
$$;

CREATE FUNCTION _snowflake.restore_old_keys(job _snowflake.job, record jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    k _snowflake.key := job.keys[1];
    old_default jsonb := _snowflake.default_of_old_keys(k, record->'old_default');
    used int8range := CASE WHEN k.new_id_type = 'int8'::regtype
                           THEN _snowflake.used_range(k.tbl, k.keep_old_as, 9223372036854775806) END;
    reached bigint := (old_default->'sequences'->0->>'last_value')::bigint;
    m _snowflake.migration := _snowflake.discover(job, family => ARRAY(
        SELECT _snowflake.with_old_type(f, k, record, CASE WHEN reached IS NULL THEN used ELSE range_merge(
                                                  coalesce(used, 'empty'), int8range(reached, reached, '[]')) END)
        FROM unnest(_snowflake.family(job)) f));
    findings _snowflake.finding[] := ARRAY(SELECT f FROM _snowflake.restore_blockers(m) f);
BEGIN
    PERFORM _snowflake.refuse(job, findings);
    PERFORM _snowflake.print_warnings(findings || ARRAY(SELECT f FROM _snowflake.stray_id_warnings(m) f));
    PERFORM _snowflake.translate_conditions(m);
    PERFORM _snowflake.run(job, ARRAY(SELECT s FROM _snowflake.change_steps(m) s), announce => true);
    PERFORM _snowflake.run_statements(
        job, _snowflake.column_name(k.tbl, k.keep_old_as),
        ARRAY(SELECT format('ALTER SEQUENCE %s OWNED BY NONE', s.seq)
              FROM _snowflake.key_sequences(k.tbl, k.keep_old_as) s
              WHERE s.is_owned_by_key AND NOT s.is_identity)
        || format('ALTER TABLE %s DROP COLUMN %I, ALTER COLUMN %I DROP DEFAULT', k.tbl, k.keep_old_as, k.col),
        _snowflake.owner_of(k.tbl));
    PERFORM _snowflake.run(job, ARRAY(
        SELECT s FROM _snowflake.restore_default_steps(k, old_default, _snowflake.base_type(k.tbl, k.col), used) s));
    PERFORM _snowflake.recompile_functions(m);
END
$$;

-- The sequence goes on above the highest old key, so old keys must be told from IDs. Imported IDs and other
-- servers' can be below first_id. So a value is an old key if it is below 2^40, and also below the IDs of a day
-- before first_id; one that fits an integer need only be below first_id.
--     default layout:           the limit is 2^40, so 5,000,000,000 is an old key
--     a layout's first day:     no ID is a day older, so the limit is 2^31, or first_id if that is lower
CREATE FUNCTION _snowflake.restore_old_default(job _snowflake.job, record jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    k _snowflake.key := job.keys[1];
    first_id bigint := (record->>'first_id')::bigint;
    day_before bigint := _snowflake.min_id(_snowflake.timestamp_of(first_id, k.layout) - interval '24 hours', k.layout);
    ceiling bigint := least(1::bigint << 40, greatest(day_before, least(first_id, 1::bigint << 31)));
BEGIN
    PERFORM _snowflake.run_statements(job, _snowflake.column_name(k.tbl, k.col),
                                      ARRAY[format('ALTER TABLE %s ALTER COLUMN %I DROP DEFAULT', k.tbl, k.col)],
                                      _snowflake.owner_of(k.tbl));
    PERFORM _snowflake.run(job, ARRAY(SELECT s FROM _snowflake.restore_default_steps(
        k, record->'old_default', 'int8', _snowflake.used_range(k.tbl, k.col, ceiling)) s));
END
$$;

CREATE FUNCTION _snowflake.undo(request _snowflake.request) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    job _snowflake.job;
    m _snowflake.migration;
    k _snowflake.key;
    record jsonb;
    held regclass[] := '{}'::regclass[];
    round int := 0;
BEGIN
    request.key := coalesce(request.key, (
        SELECT min(s.key::text) FROM _snowflake.state s WHERE s.tbl = request.tables[1] HAVING count(*) = 1));
    WHILE held IS NOT NULL LOOP
        round := round + 1;
        job := _snowflake.undo_job(request);
        k := job.keys[1];
        PERFORM _snowflake.require_read_committed();
        m := _snowflake.discover(job, false, ARRAY(
            SELECT f FROM unnest(_snowflake.family(job)) f WHERE f.is_key OR k.change = 'restore'));
        held := _snowflake.lock_more(m, held, round);
    END LOOP;
    record := _snowflake.record_of(k.tbl, k.col);
    IF k.change = 'restore' THEN
        PERFORM _snowflake.restore_old_keys(job, record);
    ELSIF record->>'phase' = 'done' THEN
        PERFORM _snowflake.refuse(job, ARRAY(SELECT f FROM _snowflake.conflict_blockers(job, m.family) f));
        PERFORM _snowflake.restore_old_default(job, record);
    END IF;
    DELETE FROM _snowflake.state s WHERE s.tbl = k.tbl AND s.key = k.col;
    RAISE NOTICE 'the migration of % is undone', _snowflake.column_name(k.tbl, k.col)
        USING DETAIL = CASE k.change WHEN 'restore' THEN 'The old keys are back, and the new IDs are gone.'
                                     ELSE 'Its columns stay bigint, and rows keep their IDs.' END;
END
$$;

CREATE FUNCTION _snowflake.undo_all(request _snowflake.request) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    one _snowflake.request := request;
BEGIN
    PERFORM _snowflake.check_request(request);
    one.schemas := NULL;
    FOR one.tables, one.key IN
        SELECT ARRAY[s.tbl], s.key
        FROM _snowflake.state s JOIN pg_class c ON c.oid = s.tbl JOIN pg_namespace n ON n.oid = c.relnamespace
        WHERE s.key = coalesce(request.key, s.key)
          AND (request.tables IS NULL AND request.schemas IS NULL OR s.tbl = ANY (request.tables)
               OR n.nspname = ANY (request.schemas))
    LOOP
        PERFORM _snowflake.undo(one);
    END LOOP;
END
$$;
