-- The plan: every blocker, then every warning, then the steps of the chosen method.

-- A rewritten table takes its present size again, and four bytes more a row for each widened column.
-- All of that goes through the WAL too, with about a sixth on top, unless the table is unlogged or
-- wal_level is minimal. The shadow method writes every row twice.
CREATE FUNCTION _snowflake.totals(m _snowflake.migration) RETURNS _snowflake.step
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'totals', 'total',
           format('%s %s; disk: about %s more until the end; WAL: about %s', count(*),
                  CASE count(*) WHEN 1 THEN 'table' ELSE 'tables' END, pg_size_pretty(coalesce(sum(bytes), 0)),
                  pg_size_pretty(round(coalesce(sum(bytes) FILTER (WHERE is_logged), 0)
                                       * CASE (m.job).method WHEN 'shadow' THEN 3.7 ELSE 1.17 END))),
           NULL, NULL::bigint, NULL::text[], NULL::oid, false
    FROM (SELECT pg_total_relation_size(c.oid) + greatest(c.reltuples, 0)::bigint * x.added_bytes AS bytes,
                 c.relpersistence = 'p' AND (current_setting('wal_level') <> 'minimal' OR (m.job).method <> 'one-call')
                     AS is_logged
          FROM (SELECT rel, sum(CASE WHEN keep_old_as IS NULL THEN 4 ELSE 60 END) AS added_bytes
                FROM unnest(m.changes) GROUP BY rel) x
          JOIN pg_class c ON c.oid = x.rel AND c.relkind = 'r') tables
$$;

CREATE FUNCTION _snowflake.method_steps(m _snowflake.migration) RETURNS SETOF _snowflake.step
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    CASE (m.job).method
    WHEN 'copy' THEN RETURN QUERY SELECT * FROM _snowflake.copy_steps(m);
    WHEN 'shadow' THEN RETURN QUERY SELECT * FROM _snowflake.shadow_steps(m);
    ELSE RETURN QUERY SELECT * FROM _snowflake.one_call_steps(m);
    END CASE;
END
$$;

CREATE FUNCTION _snowflake.method_findings(job _snowflake.job) RETURNS _snowflake.finding[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF job.method = 'copy' THEN
        RETURN ARRAY(SELECT f FROM _snowflake.copy_findings(_snowflake.discover(job)) f);
    ELSIF job.method = 'shadow' THEN
        RETURN ARRAY(SELECT f FROM _snowflake.shadow_findings(_snowflake.discover(job)) f);
    END IF;
    RETURN NULL;
END
$$;

CREATE FUNCTION _snowflake.plan(request _snowflake.request)
RETURNS TABLE (step int, severity text, code text, object text, detail text, sql text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off SET lock_timeout = 0 AS $$
DECLARE
    job _snowflake.job := _snowflake.job_of(request);
    assessed record;
    steps _snowflake.step[];
BEGIN
    PERFORM set_config('lock_timeout', coalesce(request.lock_timeout, '2s'), true);
    job.lock_timeout := CASE job.method WHEN 'one-call' THEN job.lock_timeout ELSE current_setting('lock_timeout') END;
    SELECT * INTO assessed FROM _snowflake.assess(job, _snowflake.method_findings(job));
    IF NOT EXISTS (SELECT FROM unnest(((assessed.m).job).keys) k WHERE k.kind IS NULL)
       AND cardinality(((assessed.m).job).keys) > 0
    THEN
        steps := ARRAY(SELECT s FROM _snowflake.method_steps(assessed.m) s);
    END IF;
    RETURN QUERY
    SELECT row_number() OVER (ORDER BY line.part, line.place)::int, line.severity, line.code, line.object,
           line.detail, line.sql
    FROM (SELECT array_position('{blocker,warning}', f.severity), f.ordinality, f.severity, f.code, f.object, f.detail,
                 f.sql
          FROM unnest(assessed.findings) WITH ORDINALITY f
          UNION ALL
          SELECT 3, row_number() OVER (), 'step', s.code, s.object, _snowflake.step_detail(s),
                 array_to_string(s.statements, E';\n')
          FROM unnest(steps || _snowflake.totals(assessed.m)) s) line(part, place, severity, code, object, detail, sql)
    ORDER BY 1;
EXCEPTION WHEN lock_not_available THEN
    PERFORM _snowflake.report_unreadable();
END
$$;

