-- Undoes a migration before its swap. It must work whatever has happened to the schema, so it goes by the migration's
-- triggers as well as by the names in the record.

-- A trigger's condition names its table's shadows, which finds those of a renamed table.
CREATE FUNCTION _snowflake.shadow_added_columns(tbl regclass, details jsonb)
RETURNS TABLE (rel regclass, attnum smallint)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH named AS (
        SELECT t.key, _snowflake.shadow_column(col::name) AS shadow
        FROM jsonb_each(details->'columns') t, jsonb_array_elements_text(t.value) col
    )
    SELECT a.attrelid::regclass, a.attnum
    FROM named JOIN pg_attribute a ON (a.attrelid, a.attname) = (to_regclass(named.key), named.shadow)
    JOIN pg_class c ON c.oid = a.attrelid WHERE _snowflake.owner_has_rights_of(tbl, c.relowner)
    UNION
    SELECT a.attrelid::regclass, a.attnum
    FROM _snowflake.shadow_triggers(details) sync
    JOIN pg_trigger t ON (t.tgrelid, t.tgname) = (sync.rel, sync.name)
    JOIN pg_depend d ON (d.classid, d.objid, d.refclassid) = ('pg_trigger'::regclass, t.oid, 'pg_class'::regclass)
    JOIN pg_attribute a ON (a.attrelid, a.attnum) = (d.refobjid, d.refobjsubid)
    WHERE a.attname IN (SELECT shadow FROM named)
$$;

-- Dropping a shadow column takes the indexes and checks on it along.
CREATE FUNCTION _snowflake.shadow_abort_sql(tbl regclass, details jsonb, OUT rels regclass[], OUT statements text[])
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    shadowed oid[] := ARRAY(SELECT DISTINCT c.rel FROM _snowflake.shadow_added_columns(tbl, details) c);
    foreign_keys oid[] := ARRAY(
        SELECT k.oid FROM pg_constraint k
        WHERE k.contype = 'f' AND (k.conrelid = ANY (shadowed) OR k.confrelid = ANY (shadowed))
          AND _snowflake.shadow_is_own_name(k.conname));
BEGIN
    rels := ARRAY(SELECT unnest(shadowed)
                  UNION SELECT unnest(ARRAY[k.conrelid, k.confrelid]) FROM pg_constraint k
                  WHERE k.oid = ANY (foreign_keys))::regclass[]
         || _snowflake.shadow_own_tables(tbl, details);
    statements := _snowflake.shadow_drop_own_sql(tbl, details)
        || ARRAY(SELECT format('ALTER TABLE %s DROP CONSTRAINT %I', k.conrelid::regclass, k.conname)
                 FROM pg_constraint k WHERE k.oid = ANY (foreign_keys))
        || ARRAY(SELECT 'DROP INDEX ' || c.oid::regclass::text FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid
                 WHERE i.indrelid = ANY (shadowed) AND _snowflake.shadow_is_own_name(c.relname))
        || ARRAY(SELECT format('ALTER TABLE %s DROP COLUMN %I', c.rel, a.attname)
                 FROM _snowflake.shadow_added_columns(tbl, details) c
                 JOIN pg_attribute a ON (a.attrelid, a.attnum) = (c.rel, c.attnum)
                 WHERE a.attislocal ORDER BY _snowflake.tree_size(c.rel) DESC);
END
$$;

CREATE FUNCTION _snowflake.shadow_abort(tbl regclass, key name, lock_timeout text, retries int) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    state _snowflake.shadow_state;
    undo record;
BEGIN
    PERFORM _snowflake.claim(ARRAY[tbl], false);
    IF (_snowflake.shadow_find(tbl, key)).phase IS NULL THEN
        RAISE NOTICE 'no online migration of % has been started; nothing to abort', tbl;
        RETURN;
    END IF;
    state := _snowflake.shadow_open(tbl, key, lock_timeout, retries);
    IF NOT _snowflake.shadow_is_preparing(state.phase) THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('the migration of %s is past its swap, and cannot be aborted', tbl),
            DETAIL = format('It is in phase %s.', state.phase),
            HINT = 'Once it has finished, snowflake_migrate_undo() goes back.';
    END IF;
    PERFORM _snowflake.check_table(rel, NULL)  -- or only the caller's part would be undone
    FROM jsonb_object_keys(state.details->'columns') name, to_regclass(name) rel WHERE rel IS NOT NULL;
    SELECT * INTO undo FROM _snowflake.shadow_abort_sql(tbl, state.details);
    PERFORM _snowflake.lock(state.job, undo.rels, 'ACCESS EXCLUSIVE');
    PERFORM _snowflake.run(state.job, ARRAY(SELECT s FROM _snowflake.step_of(
        'drop', 'an object on a shadow column', 'drop the shadows', undo.statements, _snowflake.owner_of(tbl)) s));
    PERFORM _snowflake.forget_pending(state.job);
    RAISE NOTICE 'aborted the online migration of %', tbl;
END
$$;
