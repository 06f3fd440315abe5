-- Logs for tables that get no copy. A key that is bigint already is only activated, and if it leads no index, a log is
-- what spares the swap a scan for its highest value.

CREATE FUNCTION _snowflake.start_bare_log(rel regclass) RETURNS void
    AS 'MODULE_PATHNAME_migrate', 'snowflake_start_bare_log' LANGUAGE c STRICT;

-- Deletes the entries that the statement's snapshot sees, and returns where the log starts now.
CREATE FUNCTION _snowflake.empty_bare_log(rel regclass, log_start tid) RETURNS tid
    AS 'MODULE_PATHNAME_migrate', 'snowflake_empty_bare_log' LANGUAGE c STRICT;

-- It changes if the table's rows or the log's move, or if a write may have got past the trigger.
CREATE FUNCTION _snowflake.bare_log_stamp(rel regclass) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN concat_ws(',', pg_relation_filenode(rel),
                     pg_relation_filenode(to_regclass(_snowflake.work_table_name('log', rel))),
                     ARRAY(SELECT t.xmin FROM pg_trigger t
                           WHERE t.tgrelid = rel AND t.tgfoid = '_snowflake.log_change'::regproc));
END
$$;

-- They count only from the recount on, so those of an earlier plan or call are made anew.
CREATE FUNCTION _snowflake.start_bare_logs(plan _snowflake.copy_plan) RETURNS _snowflake.bare_log[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    job _snowflake.job := _snowflake.one_try((plan.m).job);
    rels regclass[] := ARRAY(SELECT unnest(k.rels) FROM unnest(plan.key_sources) k
                             EXCEPT SELECT s.rel FROM unnest(plan.sources) s);
BEGIN
    IF rels <> '{}' THEN
        PERFORM _snowflake.drop_work_tables(job, ARRAY(
            SELECT w.rel FROM _snowflake.work_tables() w
            WHERE w.source = ANY (rels::oid[]) AND w.purpose IN ('copy', 'log', 'places')));
        PERFORM _snowflake.stop_vacuum(rels);
        PERFORM _snowflake.lock(job, rels, 'SHARE ROW EXCLUSIVE');
        PERFORM _snowflake.start_bare_log(rel) FROM unnest(rels) rel;
    END IF;
    RETURN ARRAY(SELECT ROW(rel, _snowflake.bare_log_stamp(rel), '(0,0)')::_snowflake.bare_log FROM unnest(rels) rel);
END
$$;

CREATE FUNCTION _snowflake.bare_tables(logs _snowflake.bare_log[]) RETURNS _snowflake.busy_table[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(SELECT ROW(l.rel, l.stamp <> _snowflake.bare_log_stamp(l.rel), true,
                            l.log_start)::_snowflake.busy_table FROM unnest(logs) l);
END
$$;

CREATE FUNCTION _snowflake.empty_bare_logs(logs _snowflake.bare_log[]) RETURNS _snowflake.bare_log[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(SELECT ROW(l.rel, l.stamp,
                            CASE WHEN l.stamp = _snowflake.bare_log_stamp(l.rel)
                                 THEN _snowflake.empty_bare_log(l.rel, l.log_start) ELSE l.log_start END
                           )::_snowflake.bare_log FROM unnest(logs) l);
END
$$;
