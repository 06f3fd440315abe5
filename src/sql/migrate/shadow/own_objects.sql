-- The migration's own columns, indexes, functions, tables and triggers: guarding, finding and dropping them.

-- In rising order of this, children precede their parents.
CREATE FUNCTION _snowflake.tree_size(root regclass) RETURNS bigint
LANGUAGE sql STABLE STRICT RETURN (SELECT count(*) FROM _snowflake.table_tree(root));

-- Whether the owner of tbl has a role's rights.
CREATE FUNCTION _snowflake.owner_has_rights_of(tbl regclass, role oid) RETURNS boolean
LANGUAGE sql STABLE RETURN pg_has_role(_snowflake.owner_of(tbl), role, 'USAGE'::text);

-- Its triggers, with their copies on partitions. The stamp changes if one is ever switched off and on again, or
-- restored from a dump.
CREATE FUNCTION _snowflake.shadow_triggers(details jsonb)
RETURNS TABLE (rel regclass, name name, is_copy boolean, is_always boolean, routine oid, stamp text)
LANGUAGE plpgsql STABLE ROWS 10 SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    suffix text := details->>'trigger';
    prefix text := details->>'prefix';
BEGIN
    RETURN QUERY
    SELECT t.tgrelid::regclass, t.tgname, t.tgparentid <> 0, t.tgenabled = 'A', t.tgfoid, concat(t.oid, '/', t.xmin)
    FROM pg_trigger t
    WHERE CASE WHEN right(t.tgname, length(suffix)) = suffix
               THEN (SELECT starts_with(p.proname, prefix) FROM pg_proc p WHERE p.oid = t.tgfoid)
                    AND _snowflake.owns(t.tgrelid) END;
END
$$;

CREATE FUNCTION _snowflake.shadow_stamp(details jsonb) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake.shadow_hash(coalesce(string_agg(t.stamp, ' ' ORDER BY t.stamp), ''))
    FROM _snowflake.shadow_triggers(details) t
$$;

-- Whether a trigger that has been added since start can change a row after its shadows have been set.
CREATE FUNCTION _snowflake.shadow_is_overtaken(details jsonb) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT EXISTS (SELECT FROM _snowflake.shadow_triggers(details) sync JOIN pg_trigger t ON t.tgrelid = sync.rel
                   WHERE t.tgtype & 3 = 3 AND t.tgname > sync.name)  -- BEFORE, and FOR EACH ROW
$$;

-- The record is its owner's to edit, so a name in it claims only that role's objects, and those of the former owner
-- whose function the table's trigger still runs.
CREATE FUNCTION _snowflake.shadow_may_claim(tbl regclass, details jsonb, owner oid) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake.owner_has_rights_of(tbl, owner) OR pg_has_role(owner, 'USAGE') AND EXISTS (
        SELECT FROM _snowflake.shadow_triggers(details) t JOIN pg_proc p ON p.oid = t.routine
        WHERE t.rel = tbl AND p.proowner = owner)
$$;

CREATE FUNCTION _snowflake.shadow_own_tables(tbl regclass, details jsonb) RETURNS regclass[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT own FROM unnest('{map,ready}'::text[]) purpose,
                                 to_regclass(_snowflake.shadow_object(details, purpose)) own
                 WHERE _snowflake.shadow_may_claim(tbl, details, _snowflake.owner_of(own)))
$$;

-- The shadows. A trigger's condition names those of its table, which finds them after a rename; the record's names
-- find those whose trigger has been dropped.
CREATE FUNCTION _snowflake.shadow_columns(tbl regclass, details jsonb)
RETURNS TABLE (rel regclass, col name, has_trigger boolean)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH named AS (
        SELECT t.key, _snowflake.shadow_column(col::name) AS shadow
        FROM jsonb_each(details->'columns') t, jsonb_array_elements_text(t.value) col
    )
    SELECT attrelid::regclass, attname, bool_or(is_used) FROM (
        SELECT a.attrelid, a.attname, false
        FROM named JOIN pg_attribute a ON (a.attrelid, a.attname) = (to_regclass(named.key), named.shadow)
        JOIN pg_class c ON c.oid = a.attrelid WHERE _snowflake.owner_has_rights_of(tbl, c.relowner)
        UNION ALL
        SELECT a.attrelid, a.attname, true
        FROM _snowflake.shadow_triggers(details) sync
        JOIN pg_trigger t ON (t.tgrelid, t.tgname) = (sync.rel, sync.name)
        JOIN pg_depend d ON (d.classid, d.objid, d.refclassid) = ('pg_trigger'::regclass, t.oid, 'pg_class'::regclass)
        JOIN pg_attribute a ON (a.attrelid, a.attnum) = (d.refobjid, d.refobjsubid)
        WHERE a.attname IN (SELECT shadow FROM named)) shadows(attrelid, attname, is_used)
    GROUP BY attrelid, attname
$$;

-- What must be locked to take the shadows off `rels`.
CREATE FUNCTION _snowflake.shadow_locks(tbl regclass, details jsonb, rels regclass[]) RETURNS regclass[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT rels || _snowflake.shadow_own_tables(tbl, details)
        || ARRAY(SELECT unnest(ARRAY[k.rel, k.refers_to]) FROM _snowflake.stored_foreign_keys(rels) k)
$$;

-- Drops what keeps the shadows of `rels` in step, and what indexes them.
CREATE FUNCTION _snowflake.shadow_drop_helpers_sql(tbl regclass, details jsonb, rels regclass[]) RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    home text := details->>'home';
    prefix text := details->>'prefix';
    in_use oid[] := ARRAY(SELECT t.routine FROM _snowflake.shadow_triggers(details) t);
BEGIN
    RETURN ARRAY(SELECT format('DROP TRIGGER %I ON %s', t.name, t.rel)
                 FROM _snowflake.shadow_triggers(details) t WHERE NOT t.is_copy)
        || ARRAY(SELECT 'DROP FUNCTION ' || p.oid::regprocedure::text
                 FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace
                 WHERE n.nspname = home AND CASE WHEN starts_with(p.proname, prefix)
                     THEN p.oid = ANY (in_use) OR _snowflake.shadow_may_claim(tbl, details, p.proowner) END)
        || ARRAY(SELECT k.drop_sql FROM _snowflake.stored_foreign_keys(rels) k)
        || ARRAY(SELECT 'DROP INDEX ' || c.oid::regclass::text FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid
                 WHERE i.indrelid = ANY (rels::oid[]) AND _snowflake.is_our_name(c.relname) AND NOT c.relispartition);
END
$$;

-- Drops the map and `shadows`, which are those that their tables declare themselves.
CREATE FUNCTION _snowflake.shadow_drop_data_sql(tbl regclass, details jsonb, shadows _snowflake.table_column[])
RETURNS text[] LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT 'DROP TABLE ' || own::text FROM unnest(_snowflake.shadow_own_tables(tbl, details)) own)
        || ARRAY(SELECT format('ALTER TABLE %s DROP COLUMN %I', s.rel, s.col) FROM unnest(shadows) s
                 ORDER BY _snowflake.tree_size(s.rel) DESC)
$$;
