-- Carries over what 0.1.0's tables held.

SELECT _snowflake.reserve_lower_halves(_snowflake.read_mark());

INSERT INTO _snowflake.lease_incarnation SELECT * FROM _snowflake_old.snowflake_lease_incarnation;
INSERT INTO _snowflake.lease_registry SELECT * FROM _snowflake_old.snowflake_lease_registry;

-- A shadow renumbering's function that gives IDs named the extension's schema, and writers call it, so it is replaced
-- at once. A broken migration must not stop the update; its next phase tries again.
CREATE FUNCTION _snowflake_update.replace_id_function(tbl regclass, key name) RETURNS void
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

-- Each record is written as a dump has it, and read as a restore would.
CREATE PROCEDURE _snowflake_update.import_records()
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET DateStyle = ISO AS $$
    SELECT _snowflake.import_0_1_0_record(s.tbl::text, s::text)
    FROM _snowflake_old._snowflake_state_store s JOIN pg_class c ON c.oid = s.tbl::oid;

    SELECT _snowflake_update.run_outside_extension(
        format('SELECT _snowflake_update.replace_id_function(%L, %L)', s.tbl, s.key), r.oid)
    FROM _snowflake.state s JOIN pg_roles r ON r.rolname = current_user
    WHERE s.phase IN ('backfill', 'indexes', 'verify', 'ready')
$$;
CALL _snowflake_update.import_records();
