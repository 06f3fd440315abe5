-- Finds and drops work tables. Each is named for its purpose and its source's OID.

CREATE FUNCTION _snowflake.work_table_name(purpose text, source oid) RETURNS text
LANGUAGE sql IMMUTABLE RETURN '_snowflake.'::text || purpose || '_'::text || source::text;

-- The caller's work tables, and those that the former owner of one of the caller's tables has left.
CREATE FUNCTION _snowflake.work_tables() RETURNS TABLE (rel regclass, purpose text, source oid)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT c.oid::regclass, split_part(c.relname, '_', 1), split_part(c.relname, '_', 2)::oid
    FROM pg_depend d JOIN pg_class c ON c.oid = d.objid
    WHERE (d.refclassid, d.refobjid, d.classid, d.deptype)
          = ('pg_extension'::regclass, (SELECT e.oid FROM pg_extension e WHERE e.extname = 'snowflake'),
             'pg_class'::regclass, 'e')
      AND CASE c.relkind WHEN 'm'
          THEN pg_has_role(c.relowner, 'USAGE') OR _snowflake.owns(split_part(c.relname, '_', 2)::oid) END
$$;

-- Those that have something in their logs or pages left to copy. One that has lost its copy counts, so that a round
-- reports it.
CREATE FUNCTION _snowflake.busy_tables(rels regclass[]) RETURNS _snowflake.busy_table[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(SELECT ROW(rel, c.is_stale, c.backlog > 0, c.log_start)::_snowflake.busy_table
                 FROM unnest(rels) rel, _snowflake.copy_status(rel, 1) c
                 WHERE (c.backlog = 0 AND c.pages_left = 0) IS NOT TRUE);
END
$$;

-- Autovacuum gives way only to a request that has waited for deadlock_timeout. These can wait so
-- long, because no reader or writer queues behind them.
CREATE FUNCTION _snowflake.stop_vacuum(rels regclass[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = 0 AS $$
DECLARE
    rel regclass;
BEGIN
    PERFORM set_config('lock_timeout', (1000 + s.setting::bigint)::text, true)
    FROM pg_settings s WHERE s.name = 'deadlock_timeout';
    FOREACH rel IN ARRAY rels LOOP
        PERFORM _snowflake.copy_stop_vacuum(rel);
    END LOOP;
EXCEPTION WHEN lock_not_available THEN
    RAISE lock_not_available USING MESSAGE = format('could not lock %s', rel),
        DETAIL = coalesce(_snowflake.lock_holders(rel), 'Its TOAST table is being vacuumed, or was until now.'),
        HINT = 'Let that end, or raise retries.';
END
$$;

-- A log goes with its trigger, and for that its table must be locked.
CREATE FUNCTION _snowflake.drop_work_tables(job _snowflake.job, doomed regclass[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    logged regclass[] := ARRAY(
        SELECT t.tgrelid FROM pg_depend d JOIN pg_trigger t ON t.oid = d.objid
        WHERE (d.classid, d.refclassid) = ('pg_trigger'::regclass, 'pg_class'::regclass)
          AND d.refobjid = ANY (doomed::oid[]));
BEGIN
    PERFORM _snowflake.stop_vacuum(doomed || logged);
    PERFORM _snowflake.lock(job, logged, 'ACCESS EXCLUSIVE');
    PERFORM _snowflake.drop_pending_orphans(rel::text, _snowflake.owner_of(rel)) FROM unnest(doomed) rel;
    PERFORM _snowflake.drop_work_table(rel) FROM unnest(doomed) rel;
END
$$;

-- Drops what no recorded migration needs: after a swap or an abort, or when a table has been
-- dropped, has left its family or has changed hands.
CREATE FUNCTION _snowflake.drop_unused_work_tables(job _snowflake.job) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake.drop_work_tables(job, ARRAY(
        SELECT w.rel FROM _snowflake.work_tables() w
        WHERE (w.source::text NOT IN (SELECT jsonb_array_elements_text(s.details->'sources') FROM _snowflake.state s)
               OR NOT _snowflake.owns(w.rel))
          AND w.source NOT IN (SELECT l.objid FROM pg_locks l  -- claimed, as in _snowflake.claimant()
                               JOIN pg_database d ON d.oid = l.database AND d.datname = current_database()
                               WHERE l.locktype = 'object' AND l.objsubid = 21326 AND l.pid <> pg_backend_pid())))
$$;
