-- Undoes a migration before its swap. It must work whatever has happened to the schema, so it asks nothing of the
-- key's family.

CREATE FUNCTION _snowflake.shadow_abort(state _snowflake.shadow_state) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    tbl regclass := (state.key).tbl;
    rels regclass[] := ARRAY(SELECT DISTINCT s.rel FROM _snowflake.shadow_columns(tbl, state.details) s);
BEGIN
    PERFORM _snowflake.check_table(rel, NULL)  -- or only the caller's part would be undone
    FROM jsonb_object_keys(state.details->'columns') name, to_regclass(name) rel WHERE rel IS NOT NULL;
    PERFORM _snowflake.lock(state.job, _snowflake.shadow_locks(tbl, state.details, rels), 'ACCESS EXCLUSIVE');
    PERFORM _snowflake.run_statements(
        state.job, 'an object on a shadow column',
        _snowflake.shadow_drop_helpers_sql(tbl, state.details, rels)
        || _snowflake.shadow_drop_data_sql(tbl, state.details, ARRAY(
               SELECT ROW(s.rel, s.col)::_snowflake.table_column FROM _snowflake.shadow_columns(tbl, state.details) s
               JOIN pg_attribute a ON (a.attrelid, a.attname) = (s.rel, s.col) WHERE a.attislocal)),
        _snowflake.owner_of(tbl));
    PERFORM _snowflake.drop_pending_orphans(_snowflake.shadow_object(state.details, 'map'), _snowflake.owner_of(tbl));
    PERFORM _snowflake.forget_pending(state.job);
END
$$;
