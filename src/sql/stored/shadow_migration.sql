-- What a shadow migration of 0.1.0 or 0.2.0 has that later ones do not.

-- Those releases made each foreign key again over the shadows. One that a restore has put in front of its original
-- undoes the original's SET NULL or SET DEFAULT, so the indexes phase drops them.
CREATE FUNCTION _snowflake.stored_foreign_keys(shadowed regclass[])
RETURNS TABLE (rel regclass, refers_to regclass, drop_sql text)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT k.conrelid::regclass, k.confrelid::regclass,
           format('ALTER TABLE %s DROP CONSTRAINT %I', k.conrelid::regclass, k.conname)
    FROM pg_constraint k
    WHERE k.contype = 'f' AND (k.conrelid = ANY (shadowed::oid[]) OR k.confrelid = ANY (shadowed::oid[]))
      AND _snowflake.is_our_name(k.conname)
$$;

CREATE FUNCTION _snowflake.drop_stored_foreign_keys(job _snowflake.job, shadowed regclass[]) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake.lock(job, array_agg(k.rel) || array_agg(k.refers_to), 'ACCESS EXCLUSIVE')
    FROM _snowflake.stored_foreign_keys(shadowed) k HAVING count(*) > 0;
    SELECT _snowflake.run_statements(job, k.rel::text, ARRAY[k.drop_sql], _snowflake.owner_of(k.rel))
    FROM _snowflake.stored_foreign_keys(shadowed) k
$$;

-- Their maps refuse every negative ID, but an integer with no parent keeps its value, -1 too. The caller commits
-- at once, since the application's writes wait for this lock.
CREATE FUNCTION _snowflake.update_stored_map(job _snowflake.job, k _snowflake.key) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    map regclass := to_regclass(k.map);
    name name := (SELECT c.conname FROM pg_constraint c
                  WHERE c.conrelid = map AND c.contype = 'c' AND cardinality(c.conkey) = 1 LIMIT 1);
BEGIN
    IF name IS NOT NULL AND k.change = 'renumber' AND k.kind IN ('integer', 'digits') THEN
        PERFORM _snowflake.lock(job, ARRAY[map], 'ACCESS EXCLUSIVE');
        PERFORM _snowflake.run_statements(job, k.map, ARRAY[format(
            'ALTER TABLE %s DROP CONSTRAINT %I, ADD %s NOT VALID', map, name, _snowflake.map_check_sql(k))],
            _snowflake.owner_of(map));
    END IF;
END
$$;

-- VALIDATE CONSTRAINT, as the table's owner, with forced row-level security out of the way.
CREATE FUNCTION _snowflake.validate_on_all_rows(rel regclass, constraint_name name) RETURNS void
    AS 'MODULE_PATHNAME_migrate', 'snowflake_validate_unseen' LANGUAGE c STRICT;

-- Gives a partitioned table the foreign key that its partitions have by now.
CREATE FUNCTION _snowflake.adopt_foreign_key(job _snowflake.job, rel regclass, task jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    model record;
BEGIN
    SELECT k.confrelid, pg_get_constraintdef(k.oid) AS definition INTO STRICT model FROM pg_constraint k
    WHERE k.conrelid = (task->'like'->>'rel')::regclass AND k.conname = task->'like'->>'name' AND k.contype = 'f';
    PERFORM _snowflake.lock(
        job, ARRAY(SELECT _snowflake.table_tree(side) FROM unnest(ARRAY[rel::oid, model.confrelid]) side),
        'ACCESS EXCLUSIVE');
    PERFORM _snowflake.run_statements(job, rel::text, ARRAY[
        format('ALTER TABLE %s ADD CONSTRAINT %I %s', rel, task->>'name', model.definition),
        format('COMMENT ON CONSTRAINT %I ON %s IS %L', task->>'name', rel, task->>'comment')],
        _snowflake.owner_of(rel));
END
$$;

-- NULL if it has been dropped. If its schema has been renamed, it is looked for beside the key's table.
CREATE FUNCTION _snowflake.stored_task_relation(tbl regclass, name text) RETURNS regclass
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce(to_regclass(name), (
        SELECT c.oid::regclass FROM pg_class c JOIN pg_class key ON key.relnamespace = c.relnamespace,
                                    parse_ident(name) parts
        WHERE key.oid = tbl AND c.relname = parts[2] AND to_regnamespace(quote_ident(parts[1])) IS NULL))
$$;

-- A record in phase 'swapped' has details.tasks, each {"do": refresh | analyze | validate | adopt, "rel": ...,
-- "name": ...}, and the details.final_phase that follows them. This does the first, and takes it off the list.
CREATE FUNCTION _snowflake.do_stored_task(job _snowflake.job, stored jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET row_security = on AS $$
DECLARE
    k _snowflake.key := job.keys[1];
    task jsonb := stored->'tasks'->0;
    remaining jsonb := (stored->'tasks') - 0;
    rel regclass := _snowflake.stored_task_relation(k.tbl, task->>'rel');
    patient _snowflake.job := job;
BEGIN
    UPDATE _snowflake.state s
    SET phase = CASE remaining WHEN '[]' THEN s.details->>'final_phase' ELSE s.phase END,
        details = CASE WHEN remaining <> '[]' THEN jsonb_set(s.details, '{tasks}', remaining) END,
        updated_at = clock_timestamp()
    WHERE (s.tbl, s.key) = (k.tbl, k.col);
    patient.lock_timeout := '0';
    IF rel IS NULL AND task->>'do' = 'refresh' THEN
        PERFORM _snowflake.run(patient, ARRAY(SELECT s FROM unnest(_snowflake.unfilled_views(ROW(k.tbl, k.col))) view,
                                                            _snowflake.fill_contents_step(view, NULL) s));
    END IF;
    IF rel IS NULL THEN
        RETURN;
    END IF;
    RAISE NOTICE 'after the swap: % %', task->>'do', concat_ws(' on ', quote_ident(task->>'name'), rel);
    CASE task->>'do'
    WHEN 'refresh' THEN
        PERFORM _snowflake.run(patient, ARRAY(SELECT s FROM _snowflake.fill_contents_step(rel, NULL) s));
    WHEN 'analyze' THEN PERFORM _snowflake.run(patient, ARRAY(SELECT s FROM _snowflake.analyze_step(rel) s));
    WHEN 'adopt' THEN PERFORM _snowflake.adopt_foreign_key(job, rel, task);
    ELSE
        PERFORM set_config('search_path', _snowflake.user_path(job), true);
        PERFORM _snowflake.validate_on_all_rows(rel, pg_catalog.jsonb_object_field_text(task, 'name')::pg_catalog.name);
    END CASE;
END
$$;
