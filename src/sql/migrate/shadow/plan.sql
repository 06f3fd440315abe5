-- This method's plan.

-- Steps as the plan shows them: each says its phase, and holds an exclusive lock only briefly.
CREATE FUNCTION _snowflake.shadow_in_phase(phase text, steps _snowflake.step[]) RETURNS _snowflake.step[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(
        SELECT ROW(s.code, s.stage, s.object, phase || ': ' || s.action,
                   CASE s.lock WHEN 'ACCESS EXCLUSIVE' THEN s.lock || ', briefly' ELSE s.lock END,
                   CASE WHEN s.lock <> 'ACCESS EXCLUSIVE' THEN s.bytes END, s.statements, s.owner,
                   s.as_owner)::_snowflake.step
        FROM unnest(steps) s)
$$;

CREATE FUNCTION _snowflake.shadow_backfill_steps(state _snowflake.shadow_state) RETURNS SETOF _snowflake.step
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT s.* FROM unnest((state.job).keys) k, _snowflake.step_of(
        'map', k.tbl::text, 'give each row its new ID', ARRAY[_snowflake.shadow_command(k.tbl, 'backfill')], NULL,
        _snowflake.tree_bytes(k.tbl), 'ACCESS SHARE') s
    WHERE k.change = 'renumber'
    UNION ALL
    SELECT s.*
    FROM _snowflake.shadow_tables(state.shadowed) t, _snowflake.shadow_begin_pass(state, t.rel, NULL) pass,
         _snowflake.step_of(
             'shadow_backfill', t.rel::text,
             'fill its shadows in batches. No trigger or rule fires and no row is hidden, which takes no privilege '
             'but ownership (not session_replication_role)',
             ARRAY[format('UPDATE ONLY %s t SET %s WHERE t.ctid >= $1 AND t.ctid < $2', t.rel, pass.assignments)],
             t.owner, pg_table_size(t.rel), 'ROW EXCLUSIVE') s
    WHERE t.kind = 'r'
$$;

-- The steps of the phases before finish.
CREATE FUNCTION _snowflake.shadow_steps(state _snowflake.shadow_state) RETURNS _snowflake.step[]
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake.shadow_in_phase('start', ARRAY(SELECT s FROM _snowflake.shadow_start_steps(state) s))
        || _snowflake.shadow_in_phase('backfill', ARRAY(SELECT s FROM _snowflake.shadow_backfill_steps(state) s))
        || _snowflake.shadow_in_phase('indexes', ARRAY(
               SELECT s FROM _snowflake.shadow_twins(state.shadowed) twin, _snowflake.step_of(
                   'shadow_twin', twin.rel::text, 'index its shadows until finish',
                   ARRAY[_snowflake.shadow_twin_sql(twin)], NULL, pg_table_size(twin.rel), 'SHARE UPDATE EXCLUSIVE') s))
        || _snowflake.shadow_in_phase('verify', ARRAY(
               SELECT s FROM _snowflake.step_of(
                   'validate', (state.key).tbl::text, 'compare every row and analyze',
                   ARRAY[_snowflake.shadow_command((state.key).tbl, 'verify')], NULL, NULL, 'SHARE UPDATE EXCLUSIVE') s
               WHERE cardinality(state.shadowed) > 0))
$$;

CREATE FUNCTION _snowflake.shadow_finish_steps(state _snowflake.shadow_state, m _snowflake.migration)
RETURNS _snowflake.step[] LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake.shadow_in_phase(
        'finish', ARRAY(SELECT s FROM _snowflake.copy_steps(_snowflake.shadow_copy_plan(state, m)) s))
$$;

CREATE FUNCTION _snowflake.shadow_resume_step(state _snowflake.shadow_state) RETURNS _snowflake.step
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT * FROM _snowflake.step_of(
        'resume', (state.key).tbl::text, format('resume its migration, which is in phase %s', state.phase),
        ARRAY[_snowflake.shadow_command((state.key).tbl, state.phase)], NULL, lock => NULL)
$$;
