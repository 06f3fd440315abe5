-- Checks and stores a record that comes in, from a migration or a restore.

-- Whether a key's stored record has this entry among its columns, whatever they were called then.
CREATE FUNCTION _snowflake.has_entry(rel regclass, col name, entry jsonb) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT EXISTS (SELECT FROM _snowflake.state s, jsonb_array_elements(s.record->'columns') stored
                   WHERE s.tbl = rel AND s.key = col
                     AND stored - '{column,when_col}'::text[] = entry - '{column,when_col}'::text[])
$$;

-- The reverse of named_record, with the caller's rights. No column of another role is added, or an owner
-- could have a superuser's later call change it. NULL if the table is absent, as when a dump left it out.
CREATE FUNCTION _snowflake.numbered_record(named jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    tbl regclass := to_regclass(named->>'table');
BEGIN
    IF named->'version' IS DISTINCT FROM '1' THEN
        RAISE feature_not_supported USING
            MESSAGE = format('migration record of %s has an unknown version, %s', named->>'table', named->'version'),
            HINT = 'Restore this dump with the version of snowflake that made it, or a later one.';
    END IF;
    IF tbl IS NULL THEN
        RETURN NULL;
    END IF;
    IF NOT _snowflake.owns(tbl) THEN
        RAISE insufficient_privilege USING MESSAGE = format('must be owner of table %s', tbl);
    END IF;
    -- A layout that cannot be read would break snowflake_migrations for a superuser too.
    PERFORM (named->part->>'layout')::_snowflake.layout FROM unnest('{options,pending}'::text[]) part;
    RETURN named || jsonb_build_object(
        'table', tbl::oid, 'key', coalesce(named->>'key', ''),
        'key_attnum', (SELECT a.attnum FROM pg_attribute a WHERE a.attrelid = tbl AND a.attname = named->>'key'),
        'columns', (
            SELECT coalesce(jsonb_agg(numbered), '[]')
            FROM jsonb_array_elements(named->'columns') entry
            JOIN pg_attribute a ON a.attrelid = to_regclass(entry->>'table') AND a.attname = (entry->>'column')::name
            LEFT JOIN pg_attribute condition
                ON condition.attrelid = a.attrelid AND condition.attname = (entry->>'when_col')::name,
            LATERAL (SELECT entry - 'table' || jsonb_build_object(
                         'rel', a.attrelid, 'attnum', a.attnum, 'when_attnum', condition.attnum)) n(numbered)
            WHERE a.attnum > 0
              AND (_snowflake.owns(a.attrelid) OR _snowflake.has_entry(tbl, (named->>'key')::name, numbered))));
END
$$;

-- Needs the right to write to the store. Returns true.
CREATE FUNCTION _snowflake.store_record(numbered jsonb) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stored _snowflake.state_store := jsonb_populate_record(NULL::_snowflake.state_store,
                                                           numbered - '{id,tbl,record}'::text[]);
BEGIN
    IF numbered IS NOT NULL THEN
        stored.id := gen_random_uuid();
        stored.tbl := (numbered->>'table')::oid;
        stored.record := numbered - 'table' - ARRAY(SELECT jsonb_object_keys(to_jsonb(stored)));
        DELETE FROM _snowflake.state_store s
        WHERE s.tbl = stored.tbl AND _snowflake.recorded_key(s.tbl, s.record) = numbered->>'key';
        INSERT INTO _snowflake.state_store SELECT (stored).*;
    END IF;
    RETURN true;
END
$$;
