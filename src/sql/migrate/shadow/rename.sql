-- Follows the key's table when its schema is renamed, as happens when that is the extension's schema too.

CREATE FUNCTION _snowflake.shadow_moved_name(rel text, old_home text, new_home text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off AS $$
    SELECT CASE WHEN starts_with(rel, old_qualifier)
                THEN format('%I.%s', new_home, substr(rel, length(old_qualifier) + 1)) ELSE rel END
    FROM format('%I.', old_home) old_qualifier
$$;

-- The migration's functions show where they have gone.
CREATE FUNCTION _snowflake.shadow_moved_details(details jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    home name := (SELECT n.nspname FROM _snowflake.shadow_triggers(details) t
                  JOIN pg_proc p ON p.oid = t.routine JOIN pg_namespace n ON n.oid = p.pronamespace LIMIT 1);
BEGIN
    IF home IS NULL OR home = details->>'home' THEN
        RETURN details;
    END IF;
    RETURN details || jsonb_build_object('home', home) || (
        SELECT coalesce(jsonb_object_agg(part, (
                   SELECT coalesce(jsonb_object_agg(_snowflake.shadow_moved_name(t.key, details->>'home', home),
                                                    t.value), '{}')
                   FROM jsonb_each(details->part) t)), '{}')
        FROM unnest('{columns,cursors}'::text[]) part WHERE details ? part);
END
$$;

-- Writes a renumbering's functions again if they may name a schema that has gone. The one that the backfill calls
-- names the map's. All of them do if 0.1.0 wrote them, whose records have details.schema.
CREATE FUNCTION _snowflake.shadow_update_functions(state _snowflake.shadow_state) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    k _snowflake.key := state.key;
BEGIN
    UPDATE _snowflake.state s SET details = state.details - 'schema'
    WHERE (s.tbl, s.key) = (k.tbl, k.col) AND s.details <> state.details - 'schema';
    IF FOUND AND k.change = 'renumber' THEN
        PERFORM _snowflake.run_statements(
            state.job, k.tbl::text,
            _snowflake.shadow_id_function_sql(k, state.details) || ARRAY(
                SELECT _snowflake.shadow_sync_function_sql(k, state.details, sync.routine::regproc::text, t.members)
                FROM _snowflake.shadow_tables(state.shadowed) t
                JOIN _snowflake.shadow_triggers(state.details) sync USING (rel) WHERE NOT sync.is_copy),
            _snowflake.owner_of(k.tbl));
    END IF;
END
$$;
