-- Which members of the key's family have shadows. The others change only at finish.

-- A shadow holds one ID, in every row.
CREATE FUNCTION _snowflake.can_have_shadow(f _snowflake.member) RETURNS boolean
LANGUAGE sql IMMUTABLE RETURN (f).changes AND NOT (f).is_array AND NOT (f).stays_text AND (f).when_value IS NULL;

-- The tables of some members, the key's first. kind is relkind.
CREATE FUNCTION _snowflake.shadow_tables(shadowed _snowflake.member[])
RETURNS TABLE (rel regclass, kind "char", is_partition boolean, owner oid, columns name[], members _snowflake.member[])
LANGUAGE plpgsql STABLE ROWS 10 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT f.rel, c.relkind, c.relispartition, c.relowner, array_agg(f.col ORDER BY f.attnum),
           array_agg(f ORDER BY f.attnum)
    FROM unnest(shadowed) f JOIN pg_class c ON c.oid = f.rel
    GROUP BY f.rel, c.relkind, c.relispartition, c.relowner ORDER BY NOT bool_or(f.is_key), f.rel::text COLLATE "C";
END
$$;

-- An integer that joins a key after its renumbering is only widened; one that holds old keys is a blocker.
CREATE FUNCTION _snowflake.shadow_family(job _snowflake.job) RETURNS _snowflake.member[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    f _snowflake.member;
    family _snowflake.member[] := '{}'::_snowflake.member[];
BEGIN
    FOREACH f IN ARRAY _snowflake.family(job) LOOP
        IF f.is_late AND _snowflake.can_have_shadow(f) AND _snowflake.type_class(f.base_type) = 'integer' THEN
            f.remaps := false;
            f.changes := f.base_type <> 'int8'::regtype;
        END IF;
        family := family || f;
    END LOOP;
    RETURN family;
END
$$;

-- The columns whose shadows a trigger still keeps in step, though their foreign key has been dropped. The application
-- may be reading those shadows, so they stay in the family.
CREATE FUNCTION _snowflake.shadow_loose_references(state _snowflake.shadow_state) RETURNS _snowflake.reference[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(
        SELECT ROW(s.rel, a.attname, NULL, NULL, false, true)::_snowflake.reference
        FROM _snowflake.shadow_columns((state.key).tbl, state.details) s
        JOIN pg_attribute a ON a.attrelid = s.rel AND _snowflake.shadow_column(a.attname) = s.col
        WHERE s.has_trigger AND a.attinhcount = 0 AND a.attname <> s.col
          AND (s.rel, a.attname) NOT IN (SELECT c.rel, c.col FROM _snowflake.family_columns((state.job).keys) c))
$$;

-- Reads the members of a started migration as they are now. One that has joined since has no shadow, unless it
-- inherits one.
CREATE FUNCTION _snowflake.shadow_with_members(state _snowflake.shadow_state) RETURNS _snowflake.shadow_state
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    state.key.also := (state.key).also || _snowflake.shadow_loose_references(state);
    state.key.map := _snowflake.shadow_object(state.details, 'map');
    state.key.has_map := (state.key).change = 'renumber' AND state.phase <> 'backfill';
    state.job.keys := ARRAY[state.key];
    state.family := _snowflake.shadow_family(state.job);
    state.shadowed := ARRAY(
        SELECT f FROM unnest(state.family) f
        JOIN pg_attribute a ON (a.attrelid, a.attname) = (f.rel, _snowflake.shadow_column(f.col))
        WHERE _snowflake.can_have_shadow(f) AND (a.attinhcount > 0 OR (f.rel, a.attname) IN (
            SELECT s.rel, s.col FROM _snowflake.shadow_columns((state.key).tbl, state.details) s)));
    RETURN state;
END
$$;

-- Reading a table's definition waits for whoever is changing it. This bounds that wait like any other.
CREATE FUNCTION _snowflake.shadow_lock_to_read(state _snowflake.shadow_state) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake.lock(state.job, ARRAY(SELECT DISTINCT f.rel FROM unnest(state.family) f
                                            WHERE _snowflake.owns(f.rel)), 'ACCESS SHARE')
$$;
