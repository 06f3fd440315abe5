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
    IF renumbers AND _snowflake.has_rows(_snowflake.new_rows_query(k)) THEN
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
    job.exclude := _snowflake.excluded_columns(request.exclude, request.search_path);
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

-- A type, as a record keeps it and as a column has it.
CREATE TYPE _snowflake.column_type AS (type_id oid, typmod int, collation_id oid);

-- The first type other than bigint that the records of the job's keys have for each column.
CREATE FUNCTION _snowflake.recorded_types(job _snowflake.job)
RETURNS TABLE (rel regclass, col name, type _snowflake.column_type)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT DISTINCT ON (1, 2) c."table"::regclass, c."column",
           ROW(type_id, c.typmod, to_regcollation(c."collation"))::_snowflake.column_type
    FROM unnest(job.keys) k, _snowflake.record_of(k.tbl, k.col) record,
         jsonb_array_elements(record->'columns') WITH ORDINALITY entry,
         jsonb_to_record(entry.value)
             c(role text, "table" text, "column" name, type text, typmod int, "collation" text),
         to_regtype(c.type) type_id, _snowflake.element_type(type_id) element
    WHERE c.role IN ('remapped', 'widened')
      AND _snowflake.can_hold(_snowflake.type_class(element), record->'options'->>'kind')
    ORDER BY 1, 2, element = 'int8'::regtype, entry.ordinality
$$;

-- A domain that has gained a check gives way to its base type, since the rewrite would evaluate that with the caller's
-- rights. With is_unlimited, any type gives way to that of its class which holds every bigint.
CREATE FUNCTION _snowflake.usable_type(old _snowflake.column_type, is_array boolean, is_unlimited boolean)
RETURNS _snowflake.column_type LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    element regtype := _snowflake.element_type(old.type_id);
BEGIN
    IF is_unlimited OR EXISTS (
        SELECT FROM pg_type base, unnest(ARRAY[old.type_id, nullif(base.typelem, 0)]) outermost,
                    _snowflake.type_chain(outermost) t
        JOIN pg_constraint c ON c.contypid = t.oid AND c.contype = 'c'
        WHERE base.oid = _snowflake.base_of(old.type_id))
    THEN
        old.type_id := CASE WHEN is_unlimited AND _snowflake.type_class(element) = 'integer' THEN 'int8'::regtype
                            ELSE element END;
        old.typmod := -1;
    END IF;
    IF is_array AND _snowflake.base_of(old.type_id) = _snowflake.element_type(old.type_id) THEN
        old.type_id := (SELECT t.typarray FROM pg_type t WHERE t.oid = old.type_id);
    END IF;
    RETURN old;
END
$$;

-- The whole numbers that a type holds; NULL if that is every bigint.
CREATE FUNCTION _snowflake.type_range(old _snowflake.column_type) RETURNS numrange
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT numrange(-highest - 1, highest, '[]')
    FROM _snowflake.element_type(old.type_id) element,
         coalesce(greatest(old.typmod, (SELECT max(t.typtypmod) FROM _snowflake.type_chain(old.type_id) t)) - 4) size,
         coalesce(_snowflake.highest_value(element), CASE WHEN size > 0 THEN 10::numeric ^ least(
             19, CASE _snowflake.type_class(element) WHEN 'text' THEN size ELSE (size >> 16) - (size & 1023) END) - 1
         END) highest
    WHERE highest < 9223372036854775807
$$;

-- The span of a key's numbers after undo, with the next that its sequences give. NULL if they are no numbers.
CREATE FUNCTION _snowflake.undone_range(k _snowflake.key, old_default jsonb) RETURNS numrange
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF k.new_id_type <> 'int8'::regtype THEN
        RETURN NULL;
    END IF;
    RETURN (
        SELECT numrange(min(n), max(n), '[]')
        FROM (SELECT unnest(ARRAY[r.low, r.high]) FROM _snowflake.run_on_all_rows(concat(
                  format('SELECT min(%1$I)::numeric, max(%1$I)::numeric FROM %2$s',
                         coalesce(k.keep_old_as, k.col), k.tbl),
                  CASE WHEN k.has_map THEN format(
                      ' WHERE %I < (SELECT min(old_id) FROM %s) UNION ALL SELECT min(new_id), max(new_id) FROM %2$s',
                      k.col, k.map) END)) r(low numeric, high numeric)
              UNION ALL
              SELECT _snowflake.next_in_sequence(s) FROM _snowflake.recorded_sequences(old_default) s) numbers(n)
        HAVING count(n) > 0);
END
$$;

-- Whether a column keeps a value outside a range. `members` are all of that column's.
CREATE FUNCTION _snowflake.keeps_value_outside(job _snowflake.job, members _snowflake.member[], allowed numrange)
RETURNS boolean LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    is_outside text := format(' AND id NOT BETWEEN %s AND %s', lower(allowed), upper(allowed));
    f _snowflake.member;
    covered text := 'false';
BEGIN
    FOR f IN SELECT * FROM unnest(members) x WHERE x.remaps LOOP
        IF NOT f.is_key AND _snowflake.has_rows(
            format('%s%s AND NOT %s', _snowflake.held_values_sql(f), is_outside,
                   _snowflake.is_restored_sql(job.keys[f.key_number], f)), is_rare => true)
        THEN
            RETURN true;
        END IF;
        covered := covered || ' OR ' || coalesce(_snowflake.condition_sql(f), 'true');
    END LOOP;
    RETURN _snowflake.has_rows(
        _snowflake.held_values_sql(members[1], format('(%s) IS NOT TRUE', covered)) || is_outside, is_rare => true);
END
$$;

-- The type that each column goes back to, before its values are read. One that has no recorded type keeps its own,
-- unless the old keys are no integers. Columns that keep theirs, and are not remapped, are left out.
CREATE FUNCTION _snowflake.old_types(job _snowflake.job, family _snowflake.member[], is_wanted boolean)
RETURNS TABLE (rel regclass, col name, members _snowflake.member[], type _snowflake.column_type)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH recorded AS MATERIALIZED (
        SELECT * FROM _snowflake.recorded_types(job)
    ), of_key AS MATERIALIZED (
        SELECT k.number, coalesce(CASE WHEN a.attname IS NOT NULL
                                       THEN ROW(a.atttypid, a.atttypmod, a.attcollation)::_snowflake.column_type END,
                                  r.type) AS type
        FROM unnest(job.keys) k LEFT JOIN recorded r ON (r.rel, r.col) = (k.tbl, k.col)
        LEFT JOIN pg_attribute a ON (a.attrelid, a.attname) = (k.tbl, k.keep_old_as)
    )
    SELECT c.rel, c.col, c.members, _snowflake.usable_type(old.type, (c.members[1]).is_array, false)
    FROM (SELECT f.rel, f.col, array_agg(f ORDER BY NOT f.remaps) AS members FROM unnest(family) f
          WHERE f.is_root AND NOT f.stays_text GROUP BY f.rel, f.col) c
    JOIN pg_attribute a ON (a.attrelid, a.attname) = (c.rel, c.col)
    JOIN of_key ON of_key.number = (c.members[1]).key_number
    LEFT JOIN recorded r ON (r.rel, r.col) = (c.rel, c.col),
    LATERAL (SELECT coalesce(
        r.type, CASE WHEN _snowflake.type_class(_snowflake.element_type((of_key.type).type_id)) <> 'integer'
                     THEN of_key.type END,
        ROW(a.atttypid, a.atttypmod, a.attcollation)::_snowflake.column_type)) old(type)
    WHERE (c.members[1]).remaps
       OR is_wanted AND (old.type).type_id <> a.atttypid AND (c.members[1]).base_type = 'int8'::regtype
$$;

-- The family with the types that undo gives it. A column stays wide if a number that it has or will get does not fit
-- its old type, or if it also holds a key that stays migrated. Without `ranges`, by key number, no row is read.
CREATE FUNCTION _snowflake.undone_family(job _snowflake.job, request _snowflake.request, ranges numrange[])
RETURNS _snowflake.member[] LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    family _snowflake.member[] := _snowflake.family(job);
    others _snowflake.job := _snowflake.recorded_job(ARRAY(
        SELECT ROW(s.tbl, s.key)::_snowflake.table_column FROM _snowflake.state s
        WHERE ranges IS NOT NULL AND (s.tbl, s.key) NOT IN (SELECT k.tbl, k.col FROM unnest(job.keys) k)));
    next record;
    f _snowflake.member;
    undone _snowflake.member[] := '{}'::_snowflake.member[];
BEGIN
    FOR next IN
        WITH shared AS MATERIALIZED (
            SELECT c.rel, c.col FROM _snowflake.family_columns(others.keys) c WHERE others.keys IS NOT NULL
        ), chosen AS MATERIALIZED (
            SELECT old.rel, old.col, _snowflake.usable_type(old.type, (old.members[1]).is_array, CASE
                WHEN ranges IS NULL OR allowed IS NULL OR NOT _snowflake.is_readable(old.rel)
                     OR _snowflake.type_class((old.members[1]).base_type) <> 'integer' THEN false
                WHEN (old.rel, old.col) IN (TABLE shared) THEN true
                WHEN EXISTS (SELECT FROM unnest(old.members) x WHERE NOT ranges[x.key_number] <@ allowed) THEN true
                ELSE _snowflake.keeps_value_outside(job, old.members, allowed) END) AS type
            FROM _snowflake.old_types(job, family, request.renumber IS NOT FALSE) old,
                 _snowflake.type_range(old.type) allowed
        )
        SELECT x, (c.type).*, a.atttypid
        FROM unnest(family) x JOIN pg_attribute a ON (a.attrelid, a.attnum) = (x.rel, x.attnum)
        LEFT JOIN (SELECT part, chosen.* FROM chosen, _snowflake.table_tree(chosen.rel) part) c
            ON (c.part, c.col) = (x.rel, x.col)
    LOOP
        f := next.x;
        f.changes := f.remaps OR (next.type_id <> next.atttypid) IS TRUE;
        IF next.type_id IS NOT NULL THEN
            f.new_type_id := next.type_id;
            f.new_type := _snowflake.type_sql(next.type_id, next.typmod, next.collation_id);
        END IF;
        undone := undone || f;
    END LOOP;
    RETURN undone;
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
    WHILE held IS NOT NULL LOOP
        round := round + 1;
        m.job := _snowflake.undo_job(request);
        m := _snowflake.discover(m.job, false, _snowflake.undone_family(m.job, request, NULL));
        IF round = 1 THEN
            PERFORM _snowflake.refuse_undo(m.job, ARRAY(SELECT f FROM _snowflake.lock_table_blockers(m) f));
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
        RETURN _snowflake.default_record(k.tbl, k.col) - 'expression';
    END IF;
    RETURN _snowflake.restore_sequences(job, k, record->'old_default', _snowflake.small_key_limit(k, record));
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
    findings := ARRAY(SELECT f FROM _snowflake.undo_findings(m) f);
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
    PERFORM _snowflake.recompile_functions(m);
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
