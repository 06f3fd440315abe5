-- Carries on with a shadow migration that release 0.1.0 started.

-- 0.1.0's hashes of a schema, in details.schema. They leave out casts, parentheses and spaces.
CREATE FUNCTION _snowflake.schema_items_0_1_0(m _snowflake.migration, details jsonb) RETURNS _snowflake.schema_item[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off
SET DateStyle = ISO SET IntervalStyle = postgres SET TimeZone = UTC SET extra_float_digits = 3
SET bytea_output = hex SET standard_conforming_strings = on SET quote_all_identifiers = off AS $$
DECLARE
    qualifier text := _snowflake.extension_schema()::text || '.';
    old_qualifier text := coalesce((details->>'extension_schema') || '.', qualifier);
BEGIN
    RETURN ARRAY(
        SELECT ROW(CASE WHEN item.name IS NULL THEN (_snowflake.shadow_key(m)).tbl::text ELSE item.rel END,
                   item.object, item.kind, item.name,
                   _snowflake.shadow_hash(concat(
                       replace(item.object, qualifier, old_qualifier),
                       regexp_replace(replace(definition, qualifier, old_qualifier) COLLATE "C",
                                      '::[a-z ]+([[][]])?|[()[:space:]]', '', 'g'))))::_snowflake.schema_item
        FROM unnest(_snowflake.shadow_schema_items(m, details)) item,
        LATERAL (SELECT CASE WHEN item.name IS NOT NULL THEN item.rel::regclass END) owning(rel),
        LATERAL (SELECT CASE item.kind
            WHEN 'column' THEN (
                SELECT concat_ws(',', format_type(a.atttypid, a.atttypmod), a.attnotnull, a.attidentity,
                                 pg_get_expr(d.adbin, d.adrelid))
                FROM pg_attribute a LEFT JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (a.attrelid, a.attnum)
                WHERE (a.attrelid, a.attname) = (owning.rel, item.name))
            WHEN 'index' THEN (SELECT pg_get_indexdef(c.oid) FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid
                               WHERE (i.indrelid, c.relname) = (owning.rel, item.name))
            WHEN 'constraint' THEN (SELECT pg_get_constraintdef(k.oid) FROM pg_constraint k
                                    WHERE (k.conrelid, k.conname) = (owning.rel, item.name)) END) printed(definition));
END
$$;

-- Those hashes can miss a change to an expression. But whatever was replaced is newer than its twin, which is then
-- best made again.
CREATE FUNCTION _snowflake.schema_changes_0_1_0(m _snowflake.migration, details jsonb)
RETURNS TABLE (object text, problem text) LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY SELECT * FROM _snowflake.schema_changes(_snowflake.schema_items_0_1_0(m, details), details->'schema');
    IF FOUND THEN
        RETURN;
    END IF;
    RETURN QUERY
    SELECT d.object, format('it may have been replaced since its twin was made; run %s, then the indexes phase',
                            ((_snowflake.shadow_drop_steps(ARRAY[twin], ARRAY[twin.purpose]))[1]).statements[1])
    FROM unnest(_snowflake.shadow_twins(m)) twin JOIN unnest(m.dependants) d ON d.objid = twin.original
    WHERE CASE twin.purpose
        WHEN 'check' THEN d.objid > (SELECT k.oid FROM pg_constraint k
                                          WHERE (k.conrelid, k.conname) = (twin.rel, twin.name))
        WHEN 'index' THEN d.objid > to_regclass(_snowflake.shadow_index_name(twin))::oid AND EXISTS (
            SELECT FROM pg_index i
            WHERE i.indexrelid = d.objid AND (i.indexprs IS NOT NULL OR i.indpred IS NOT NULL)) END;
END
$$;

-- Gives the migration today's functions and, if its schema is as 0.1.0 recorded it, today's fingerprint.
CREATE FUNCTION _snowflake.adopt_0_1_0_migration(state _snowflake.shadow_state) RETURNS _snowflake.shadow_state
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    m _snowflake.migration;
BEGIN
    PERFORM _snowflake.shadow_lock_to_read(state.job);
    PERFORM _snowflake.shadow_rewrite_functions(state);
    m := _snowflake.shadow_discover(state.job, state.details);
    IF NOT EXISTS (SELECT FROM _snowflake.schema_changes_0_1_0(m, state.details)) THEN
        state.details := state.details || jsonb_build_object(
            'fingerprint', _snowflake.schema_fingerprint(_snowflake.shadow_schema_items(m, state.details)));
        PERFORM _snowflake.shadow_advance(state.key, state.phase, state.details);
    END IF;
    RETURN state;
END
$$;

-- What a record of 0.1.0 gains when it is read, so that the extension's schema can be renamed afterwards.
CREATE FUNCTION _snowflake.shadow_fields_0_1_0(phase text, details jsonb) RETURNS jsonb
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off AS $$
    SELECT jsonb_build_object(
        'next_command', _snowflake.shadow_stored_command(phase),
        'details', details || jsonb_build_object('extension_schema', _snowflake.extension_schema()::text))
$$;

-- The function that gives IDs named that schema too, and writers call it, so the update replaces it at once. It does
-- no more, because generators wait for it. A broken migration must not stop the update; its next phase tries again.
CREATE FUNCTION _snowflake.replace_id_function_0_1_0(tbl regclass, key name) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    state _snowflake.shadow_state;
BEGIN
    state := _snowflake.shadow_find(tbl, key);
    IF EXISTS (SELECT FROM pg_proc p WHERE p.oid = to_regproc(_snowflake.shadow_object(state.details, 'id'))
                                       AND p.proowner = _snowflake.owner_of(tbl))
    THEN
        EXECUTE _snowflake.shadow_id_function_sql(state.key, state.details);
    END IF;
EXCEPTION WHEN OTHERS THEN
    RAISE WARNING 'could not bring the migration of % up to date: %', tbl, SQLERRM
        USING HINT = 'Its next phase will. Do not rename the extension''s schema until then.';
END
$$;
