-- Makes the plan, and the work tables that it needs.

-- The one-call method's steps, without those that read or write rows.
CREATE FUNCTION _snowflake.swap_steps(m _snowflake.migration, has_copies boolean) RETURNS _snowflake.step[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    m.dependants := ARRAY(
        SELECT CASE WHEN d.kind <> 'foreign key' OR NOT has_copies THEN d
               ELSE jsonb_populate_record(d, jsonb_build_object('create_sql', ARRAY(
                   SELECT format('SELECT _snowflake.add_proven_key(%L)', s) FROM unnest(d.create_sql) s))) END
        FROM unnest(m.dependants) d);
    RETURN ARRAY(SELECT s FROM _snowflake.change_steps(m) s WHERE s.stage IN ('drop', 'define', 'last'));
END
$$;

-- Whether an index, a check or the like of these tables has a user's IMMUTABLE function, or operator. The server calls
-- one whose arguments are constants as it defines the object.
CREATE FUNCTION _snowflake.folds_code(tables regclass[]) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
    SELECT EXISTS (
        SELECT FROM pg_depend part JOIN pg_depend used USING (classid, objid)
        LEFT JOIN pg_operator o ON (o.tableoid, o.oid) = (used.refclassid, used.refobjid)
        JOIN pg_proc p ON p.oid = CASE used.refclassid WHEN 'pg_proc'::regclass THEN used.refobjid ELSE o.oprcode END
        JOIN pg_language l ON l.oid = p.prolang
        WHERE part.refclassid = 'pg_class'::regclass AND part.refobjid = ANY (tables::oid[])
          AND part.classid <> 'pg_rewrite'::regclass AND p.oid >= 16384 AND p.provolatile = 'i'
          AND l.lanname NOT IN ('c', 'internal'))
$$;

CREATE FUNCTION _snowflake.copy_plan_of(m _snowflake.migration) RETURNS _snowflake.copy_plan
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    plan _snowflake.copy_plan;
    steps _snowflake.step[];
BEGIN
    plan.m := m;
    plan.locks := _snowflake.lock_set(m);
    plan.folds_code := _snowflake.folds_code(plan.locks);
    plan.sources := _snowflake.copy_sources(m);
    plan.key_sources := _snowflake.key_sources(m);
    steps := _snowflake.swap_steps(m, has_copies => plan.sources <> '{}');
    plan.drop_steps := ARRAY(SELECT s FROM unnest(steps) s WHERE s.stage = 'drop');
    plan.alter_steps := ARRAY(SELECT s FROM unnest(steps) s WHERE s.stage = 'define');
    plan.last_steps := ARRAY(SELECT s FROM unnest(steps) s WHERE s.stage = 'last');
    IF cardinality(plan.last_steps) > 0 THEN
        plan.last_steps := ARRAY(SELECT s FROM _snowflake.row_security_steps(m.family, false) s) || plan.last_steps
                        || ARRAY(SELECT s FROM _snowflake.row_security_steps(m.family, true) s);
    END IF;
    RETURN plan;
END
$$;

-- A map that someone has emptied is made again, and so is every copy that used it. pg_upgrade leaves out the
-- index of a map that is yet to be filled.
CREATE FUNCTION _snowflake.copy_make_maps(m _snowflake.migration) RETURNS oid[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM _snowflake.drop_work_table(c.oid)
    FROM _snowflake.mapped_keys(m) k JOIN pg_class c ON c.oid = to_regclass(k.map)
    WHERE NOT c.relispopulated OR NOT EXISTS (SELECT FROM pg_index i WHERE i.indrelid = c.oid)
       OR _snowflake.base_type(c.oid, 'old_id') <> _snowflake.kind_type(k.kind);
    RETURN ARRAY(SELECT coalesce(to_regclass(k.map),
                                 _snowflake.copy_create_map(k.tbl, a.attnum, _snowflake.kind_type(k.kind)))
                 FROM _snowflake.mapped_keys(m) k JOIN pg_attribute a ON (a.attrelid, a.attname) = (k.tbl, k.col));
END
$$;

-- Those of the caller's tables that have a key, or a column that changes.
CREATE FUNCTION _snowflake.own_tables(m _snowflake.migration) RETURNS regclass[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT c.oid::regclass FROM pg_class c
                 WHERE c.oid IN (SELECT f.rel FROM unnest(m.family) f WHERE f.changes OR f.is_key)
                   AND c.relkind IN ('r', 'p') AND _snowflake.owns(c.oid))
$$;

-- Claims the tables, and stamps the catalog. `outline` is the migration without its SQL. The caller reads
-- the definitions afterwards, so that a change in between is noticed too.
CREATE FUNCTION _snowflake.copy_secure(outline _snowflake.migration, run _snowflake.copy_run)
RETURNS _snowflake.copy_run LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    run := _snowflake.copy_claim(run, _snowflake.own_tables(outline));
    PERFORM _snowflake.lock(outline.job, run.claimed, 'ACCESS SHARE');
    run.watched := _snowflake.stamped_objects(outline);
    run.stamp := _snowflake.catalog_stamp(run.watched);
    RETURN run;
END
$$;

-- Claims, until the call ends, those of the tables that are the caller's and are not claimed yet.
CREATE FUNCTION _snowflake.copy_claim(run _snowflake.copy_run, tables regclass[]) RETURNS _snowflake.copy_run
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    tables := ARRAY(SELECT c.oid FROM pg_class c
                    WHERE c.oid IN (SELECT unnest(tables) EXCEPT SELECT unnest(run.claimed))
                      AND c.relkind IN ('r', 'p') AND _snowflake.owns(c.oid));
    PERFORM _snowflake.claim(tables, true);
    run.claimed := run.claimed || tables;
    RETURN run;
END
$$;

-- Runs the first half of the swap and rolls it back. That shows, before any row is copied, that
-- every dependant can be made again, and what shape each table will have.
CREATE FUNCTION _snowflake.copy_rehearse(plan _snowflake.copy_plan, run _snowflake.copy_run)
RETURNS TABLE (rel regclass, shape bigint, columns jsonb)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM _snowflake.require_same_catalog(plan, run);
    PERFORM _snowflake.copy_lock(plan, run, '{}');
    PERFORM _snowflake.copy_alter_empty(plan);
    RETURN QUERY SELECT s.rel, _snowflake.copy_note_shape(s.rel, s.name::regclass),
                        _snowflake.copy_columns(s.name::regclass)
                 FROM unnest(plan.sources) s;
    RAISE SQLSTATE 'SF001';  -- caught on the next line, which rolls all of this back
EXCEPTION WHEN SQLSTATE 'SF001' THEN
    RETURN;
END
$$;

-- The versions of columns and code count, because a copy that was filled while they were changed is wrong, even if the
-- change has been undone.
CREATE FUNCTION _snowflake.copy_design(plan _snowflake.copy_plan, run _snowflake.copy_run)
RETURNS _snowflake.copy_source[] LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    all_changes _snowflake.column_change[] := (plan.m).changes || _snowflake.view_changes(plan.m);
BEGIN
    RETURN ARRAY(
        SELECT ROW(s.rel, s.name, s.is_view, s.key_numbers, hashtextextended(concat_ws(
                       ',', r.shape, conversion, _snowflake.copy_code_stamp(s.rel, c.changes), spelling.labels,
                       ARRAY(SELECT a.xmin FROM pg_attribute a WHERE a.attrelid = s.rel ORDER BY a.attnum),
                       ARRAY(SELECT to_regclass(k.map)::oid FROM unnest(((plan.m).job).keys) k
                             WHERE k.number = ANY (s.key_numbers) ORDER BY 1)), 0), conversion)::_snowflake.copy_source
        FROM unnest(plan.sources) s JOIN _snowflake.copy_rehearse(plan, run) r USING (rel)
        LEFT JOIN (SELECT c.rel, array_agg(c) AS changes FROM unnest(all_changes) c GROUP BY c.rel) c USING (rel)
        LEFT JOIN (SELECT f.rel, string_agg(DISTINCT _snowflake.spelling_check_sql(f, k.kind), ' AND ') AS checks,
                          string_agg(DISTINCT label.xmin::text, ',') AS labels
                   FROM unnest((plan.m).family) f JOIN unnest(((plan.m).job).keys) k ON k.number = f.key_number
                   LEFT JOIN pg_enum label ON label.enumlabel = f.when_value
                                          AND label.enumtypid = _snowflake.base_type(f.rel, f.when_col)
                   GROUP BY f.rel) spelling USING (rel),
        _snowflake.copy_query(s.rel, r.columns, c.changes, spelling.checks) conversion
        ORDER BY s.is_view, s.rel);
END
$$;

-- Keeps each copy that can be carried on, and makes the others anew. Returns the sources, designed.
CREATE FUNCTION _snowflake.copy_prepare(plan _snowflake.copy_plan, run _snowflake.copy_run)
RETURNS _snowflake.copy_source[] LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET default_tablespace = '' AS $$
DECLARE
    sources _snowflake.copy_source[] := CASE WHEN plan.sources = '{}' THEN '{}'
                                             ELSE _snowflake.copy_design(plan, run) END;
    wanted regclass[] := ARRAY(SELECT s.rel FROM unnest(sources) s
                               WHERE (_snowflake.copy_status(s.rel)).design IS DISTINCT FROM s.design);
    outdated regclass[] := ARRAY(SELECT w.rel FROM _snowflake.work_tables() w
                                 WHERE w.source = ANY (wanted::oid[]) AND w.purpose IN ('copy', 'log', 'places'));
BEGIN
    PERFORM _snowflake.copy_create(rel) FROM unnest(wanted) rel
    WHERE rel NOT IN (SELECT w.source FROM _snowflake.work_tables() w WHERE w.rel = ANY (outdated));
    PERFORM _snowflake.drop_unused_work_tables(_snowflake.one_try((plan.m).job));
    PERFORM _snowflake.drop_work_tables(_snowflake.one_try((plan.m).job), outdated);
    PERFORM _snowflake.copy_create(rel) FROM unnest(wanted) rel
    WHERE to_regclass(_snowflake.work_table_name('copy', rel)) IS NULL;
    RETURN sources;
END
$$;
