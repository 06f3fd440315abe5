-- The plan: every blocker, every warning, a line for each key, and then the steps of each key's method.

-- The plan of one part of a call.
CREATE TYPE _snowflake.part_plan AS (
    m        _snowflake.migration,
    findings _snowflake.finding[],
    steps    _snowflake.step[],
    groups   _snowflake.migration[]  -- those that the copy method takes in turn
);

-- A rewritten table takes its present size again, and four bytes more a row for each widened column. The copy method
-- also needs room to sort an index, and in a renumbering more for the map and its cache.
CREATE FUNCTION _snowflake.rewritten_tables(changes _snowflake.column_change[])
RETURNS TABLE (bytes bigint, passing_bytes bigint, is_permanent boolean)
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake.stored_bytes(c.oid) + greatest(c.reltuples, 0)::bigint * x.added_bytes,
           greatest(c.reltuples, 0)::bigint * x.passing_bytes, c.relpersistence = 'p'
    FROM (SELECT rel, sum(CASE WHEN keep_old_as IS NULL THEN 4 ELSE 60 END) AS added_bytes,
                 greatest(20, 60 * count(keep_old_as)) AS passing_bytes
          FROM unnest(changes) GROUP BY rel) x
    JOIN pg_class c ON c.oid = x.rel AND c.relkind = 'r'
$$;

-- The groups take their disk one after another. All rows go through the WAL, with about a sixth on top, unless the
-- table is unlogged or wal_level is minimal. The shadow method first updates and indexes every row; its factors were
-- measured on a parent and an indexed child of a million narrow rows each.
CREATE FUNCTION _snowflake.totals(method text, groups _snowflake.migration[], lock_timeout text)
RETURNS _snowflake.step
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake.plan_line('totals', 'total', format(
               '%s %s; disk: about %s more %s; WAL: about %s; lock timeout: %s', sum(tables),
               CASE sum(tables) WHEN 1 THEN 'table' ELSE 'tables' END,
               pg_size_pretty(round(coalesce(max(bytes), 0) * CASE method WHEN 'shadow' THEN 2.3 ELSE 1 END)),
               CASE count(*) WHEN 1 THEN 'until the end'
                             ELSE format('at a time, for the largest of %s groups', count(*)) END,
               pg_size_pretty(round(coalesce(sum(logged_bytes), 0)
                                    * CASE method WHEN 'shadow' THEN 4.9 ELSE 1.17 END)), lock_timeout), NULL)
    FROM unnest(groups) g, LATERAL (
        SELECT count(*), sum(t.bytes + CASE method WHEN 'copy' THEN t.passing_bytes ELSE 0 END),
               sum(t.bytes) FILTER (
                   WHERE t.is_permanent AND (current_setting('wal_level') <> 'minimal' OR method <> 'one-call'))
        FROM _snowflake.rewritten_tables(g.changes) t) of_group(tables, bytes, logged_bytes)
$$;

-- A line for each key, which says what becomes of it.
CREATE FUNCTION _snowflake.key_lines(m _snowflake.migration) RETURNS _snowflake.step[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(
        SELECT _snowflake.plan_line('key', _snowflake.column_name(k.tbl, k.col), concat(
                   CASE WHEN k.change = 'renumber' THEN 'renumbered' || coalesce(' by ' || quote_ident(k.time_from), '')
                        WHEN k.generates THEN 'generates IDs already'
                        WHEN NOT (m.job).activate THEN 'widened only'
                        WHEN family.key_changes THEN 'widened, then generates IDs'
                        ELSE 'generates IDs from now on' END,
                   '; ' || _snowflake.name_list(family.others)
                   || CASE cardinality(family.others) WHEN 1 THEN ' changes' ELSE ' change' END || ' with it'), NULL)
        FROM unnest((m.job).keys) k JOIN (
            SELECT f.key_number, bool_or(f.is_key AND f.changes),
                   array_agg(DISTINCT _snowflake.column_name(f.rel, f.col))
                       FILTER (WHERE f.is_root AND f.changes AND NOT f.is_key)
            FROM unnest(m.family) f GROUP BY f.key_number) family(number, key_changes, others) USING (number)
        ORDER BY k.number)
$$;

-- Its steps are empty if they can be worked out, and otherwise NULL.
CREATE FUNCTION _snowflake.assessed_plan(m _snowflake.migration, method_findings _snowflake.finding[])
RETURNS _snowflake.part_plan LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    assessed record := _snowflake.assess(m, method_findings);
    plan _snowflake.part_plan;
BEGIN
    plan.m := assessed.m;
    plan.findings := assessed.findings;
    IF (SELECT bool_and(k.kind IS NOT NULL) FROM unnest(((plan.m).job).keys) k) THEN
        plan.steps := '{}';
    END IF;
    RETURN plan;
END
$$;

-- The plan of a shadow migration that is under way.
CREATE FUNCTION _snowflake.resumed_shadow_plan(state _snowflake.shadow_state) RETURNS _snowflake.part_plan
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    problems text[];
    plan _snowflake.part_plan;
BEGIN
    IF _snowflake.shadow_is_preparing(state.phase) THEN
        state := _snowflake.shadow_with_references(state);
        plan.m := _snowflake.shadow_discover(state);
        problems := ARRAY(SELECT format('%s: %s', p.object, p.problem)
                          FROM _snowflake.shadow_structure_problems(state) p);
        plan := _snowflake.assessed_plan(plan.m, _snowflake.shadow_out_of_step(state.key, problems)
                                                 || _snowflake.shadow_finish_findings(state, plan.m));
    END IF;
    plan.steps := _snowflake.shadow_resume_step(state)
               || CASE WHEN plan.steps IS NOT NULL THEN _snowflake.shadow_finish_steps(state, plan.m) END;
    RETURN plan;
END
$$;

-- It has no steps for a job that the method cannot describe; its findings say why.
CREATE FUNCTION _snowflake.new_shadow_plan(job _snowflake.job) RETURNS _snowflake.part_plan
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    state _snowflake.shadow_state := _snowflake.shadow_new_state(job);
    plan _snowflake.part_plan;
BEGIN
    plan.m := _snowflake.shadow_new_migration(state);
    plan := _snowflake.assessed_plan(plan.m, ARRAY(SELECT f FROM _snowflake.shadow_findings(state, plan.m) f));
    IF plan.steps IS NOT NULL AND cardinality(job.keys) = 1
       AND NOT EXISTS (SELECT FROM unnest((plan.m).changes) c WHERE NOT _snowflake.owns(c.rel))
    THEN
        plan.steps := _snowflake.shadow_steps(state) || _snowflake.shadow_finish_steps(state, plan.m);
    END IF;
    RETURN plan;
END
$$;

-- `follows` are the tables of the parts before this one.
CREATE FUNCTION _snowflake.plan_of_part(request _snowflake.request, follows regclass[]) RETURNS _snowflake.part_plan
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    tables regclass[] := _snowflake.requested_tables(request);
    job _snowflake.job;
    plan _snowflake.part_plan;
BEGIN
    IF request.method = 'shadow' AND cardinality(tables) = 1 AND EXISTS (
        SELECT FROM _snowflake.latest_record(tables[1], request.key) s
        WHERE s.method = 'online' AND s.phase NOT IN ('widened', 'done'))
    THEN
        RETURN _snowflake.resumed_shadow_plan(
            _snowflake.shadow_resumed(_snowflake.shadow_find(tables[1], request.key), request));
    END IF;
    job := _snowflake.job_of(request);
    job.follows := follows;
    job := _snowflake.follow_references(job);
    IF job.method = 'shadow' AND cardinality(job.keys) > 0 THEN
        RETURN _snowflake.new_shadow_plan(job);
    END IF;
    -- A plan changes nothing, so to read it waits as long as the one-call method does.
    plan.m := _snowflake.discover(_snowflake.with_lock_options(job, coalesce(request.lock_timeout, '2s'), NULL));
    plan := _snowflake.assessed_plan(
        plan.m, CASE job.method WHEN 'copy' THEN ARRAY(SELECT f FROM _snowflake.copy_findings(plan.m) f) END);
    plan.m.job.lock_timeout := job.lock_timeout;
    IF plan.steps IS NOT NULL AND job.method = 'copy' THEN
        plan.groups := _snowflake.key_groups(plan.m);
        plan.steps := ARRAY(SELECT _snowflake.copy_steps(_snowflake.copy_plan_of(unnest(plan.groups))));
    ELSIF plan.steps IS NOT NULL THEN
        plan.steps := ARRAY(SELECT s FROM _snowflake.one_call_steps(plan.m) s);
    END IF;
    RETURN plan;
END
$$;

CREATE FUNCTION _snowflake.plan(request _snowflake.request)
RETURNS TABLE (step int, severity text, code text, object text, detail text, sql text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = 0 AS $$
DECLARE
    part _snowflake.request;
    plan _snowflake.part_plan;
    follows regclass[];
    groups _snowflake.migration[];
    findings _snowflake.finding[];
    keys _snowflake.step[];
    steps _snowflake.step[];
BEGIN
    PERFORM _snowflake.check_request(request);
    PERFORM set_config('lock_timeout', coalesce(request.lock_timeout, '2s'), true);
    FOREACH part IN ARRAY CASE WHEN request.method IN ('auto', 'copy') THEN _snowflake.online_parts(request)
                               ELSE ARRAY[request] END
    LOOP
        plan := _snowflake.plan_of_part(part, follows);
        follows := follows || _snowflake.requested_tables(part);
        groups := groups || coalesce(plan.groups, ARRAY[plan.m]);
        findings := findings || ARRAY(SELECT f FROM unnest(plan.findings) f WHERE (f = ANY (findings)) IS NOT TRUE);
        keys := keys || _snowflake.key_lines(plan.m);
        steps := steps || plan.steps;
    END LOOP;
    RETURN QUERY
    SELECT row_number() OVER (ORDER BY line.section, line.place)::int, line.severity, line.code, line.object,
           line.detail, line.sql
    FROM (SELECT array_position('{blocker,warning}', f.severity), f.ordinality, f.severity, f.code, f.object, f.detail,
                 f.sql
          FROM unnest(findings) WITH ORDINALITY f
          UNION ALL
          SELECT 3, row_number() OVER (), 'step', s.code, s.object, _snowflake.step_detail(s),
                 array_to_string(s.statements, E';\n')
          FROM unnest(keys || steps || _snowflake.totals(request.method, groups, coalesce(
              ((plan.m).job).lock_timeout, (_snowflake.empty_job(request)).lock_timeout))) s
         ) line(section, place, severity, code, object, detail, sql)
    ORDER BY 1;
EXCEPTION WHEN lock_not_available THEN
    PERFORM _snowflake.report_unreadable();
END
$$;
