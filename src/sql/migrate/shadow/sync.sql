-- What start adds: the shadow columns, and the triggers that keep them in step. A widened column's shadow is a copy,
-- and a renumbered one's comes from the map.

-- BEFORE triggers fire in order of name, and ours must see the row as the others have left it. NULL if no name that
-- fits would come last.
CREATE FUNCTION _snowflake.shadow_trigger_name(rel regclass, suffix text) RETURNS name
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT candidate::name
    FROM (SELECT coalesce(max(t.tgname::text COLLATE "C"), '') FROM pg_trigger t
          WHERE t.tgrelid IN (SELECT _snowflake.table_tree(rel)) AND t.tgtype & 3 = 3) triggers(last),
         concat(CASE WHEN last < 'zz_' THEN 'zz' ELSE substring(last FROM '^[^ -}]*') || '~' END, suffix) candidate
    WHERE octet_length(candidate) < 64
$$;

-- The time of a trigger's row. The application's writes must not fail if time_from is renamed or dropped.
CREATE FUNCTION _snowflake.shadow_time_sql(k _snowflake.key) RETURNS text
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake.late_time_sql(k, format('NEW.%I', k.col), format(
        '_snowflake.field_of(NEW, %L, NULL::%s)', k.time_from,
        coalesce(_snowflake.base_type(k.tbl, k.time_from), 'timestamp')))
$$;

-- Runs a query for the time of a child's parent. NULL if the parent's table or its columns have other names by now.
CREATE FUNCTION _snowflake.parent_time(tbl text, query text, old_id anyelement) RETURNS timestamptz
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    instant timestamptz;
BEGIN
    IF _snowflake.owns(to_regclass(tbl)) THEN
        EXECUTE query INTO instant USING old_id;
    END IF;
    RETURN instant;
EXCEPTION WHEN syntax_error_or_access_rule_violation THEN
    RETURN NULL;
END
$$;

-- The same for a child, which can be the first to ask for a parent that was written while the map was being filled.
-- NULL if no index finds the parent.
CREATE FUNCTION _snowflake.shadow_parent_time_sql(k _snowflake.key, old_id text) RETURNS text
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('_snowflake.parent_time(%L, %L, %s)', k.tbl, format(
        'SELECT %s FROM %s k WHERE k.%I = $1%s',
        _snowflake.late_time_sql(k, format('k.%I', k.col), 'k.' || quote_ident(k.time_from)), k.tbl, k.col,
        CASE _snowflake.type_class(_snowflake.base_type(k.tbl, k.col))
            WHEN 'text' THEN '::text COLLATE "default"' END), old_id)
    WHERE _snowflake.leads_an_index(ARRAY(SELECT c.oid FROM _snowflake.table_tree(k.tbl) rel
                                          JOIN pg_class c ON c.oid = rel AND c.relkind = 'r'), k.col)
$$;

-- The part of a trigger for one member. A renumbered reference may be given as its new ID alone. Fields are always
-- quoted, because PL/pgSQL reserves more words than SQL does.
--
-- A renumbering's runs with the map's schema on its path, where others may create. So each function and type in it is
-- qualified, and each operator has an exact match in pg_catalog.
CREATE FUNCTION _snowflake.shadow_sync_code(k _snowflake.key, details jsonb, f _snowflake.member) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = on AS $$
    SELECT format(CASE WHEN k.change <> 'renumber' THEN '    NEW.%2$I := %9$s;' ELSE
'    IF %3$s AND NEW.%2$I IS NOT NULL AND NEW.%2$I IS DISTINCT FROM OLD.%2$I AND NOT %6$s THEN
        NEW.%1$I := (SELECT old_id FROM %4$s WHERE new_id = NEW.%2$I);
        IF NEW.%1$I IS NULL THEN
            RAISE foreign_key_violation USING MESSAGE = pg_catalog.textcat(%8$L, NEW.%2$I::pg_catalog.text);
        END IF;
    ELSIF NEW.%2$I = OLD.%2$I AND NOT %6$s THEN
        NULL;
    ELSIF NEW.%1$I IS NOT NULL AND EXISTS (SELECT FROM %5$I) THEN
%7$s
    ELSE
        NEW.%2$I := NULL;
    END IF;' END,
        f.col, _snowflake.shadow_column(f.col), from_child, map, (details->>'prefix') || 'ready',
        format('(%s IS DISTINCT FROM %s)', source, _snowflake.shadow_source_sql(k, f, 'OLD')),
        _snowflake.shadow_id_code(k, map, source, from_child, format('NEW.%I', _snowflake.shadow_column(f.col)),
                                  CASE WHEN f.is_key AND f.remaps THEN _snowflake.shadow_time_sql(k)
                                       WHEN f.remaps THEN _snowflake.shadow_parent_time_sql(k, source) END),
        format('no row of %s has the new ID ', (SELECT c.relname FROM pg_class c WHERE c.oid = k.tbl)), source)
    FROM quote_ident((details->>'prefix') || 'map') map, text(NOT f.is_key) from_child,
         _snowflake.shadow_source_sql(k, f, 'NEW') source
$$;

-- No schema is named in the text, since one can be renamed while the application writes. A renumbering's function
-- finds the map in whichever schema it is in itself.
CREATE FUNCTION _snowflake.shadow_sync_function_sql(
    k _snowflake.key, details jsonb, routine text, members _snowflake.member[])
RETURNS text LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('CREATE OR REPLACE FUNCTION %s() RETURNS trigger LANGUAGE plpgsql%s AS %L', routine,
                  CASE k.change WHEN 'renumber' THEN ' SECURITY DEFINER SET search_path = pg_catalog, pg_temp' END,
                  concat_ws(E'\n', CASE k.change WHEN 'renumber' THEN
                                E'DECLARE\n    path pg_catalog.text := pg_catalog.set_config(''search_path'', '
                                '_snowflake.trigger_path(TG_RELID, TG_NAME), true);' END,
                            'BEGIN', string_agg(_snowflake.shadow_sync_code(k, details, f), E'\n'),
                            '    RETURN NEW;', 'END'))
    FROM unnest(members) f
$$;

-- The trigger is enabled ALWAYS, for writers in replica mode. Its condition names each column, which stops anyone
-- from dropping it or changing its type. Whoever owns its function sees every row written, so that is the table's
-- owner, or for a renumbering the key's, who has that owner's rights.
CREATE FUNCTION _snowflake.shadow_trigger_sql(
    k _snowflake.key, details jsonb, rel regclass, members _snowflake.member[])
RETURNS text[] LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    routine text := _snowflake.shadow_object(details, 'sync_' || _snowflake.shadow_hash(rel::text));
    name name := _snowflake.shadow_trigger_name(rel, details->>'trigger');
    condition text := (
        SELECT string_agg(format(CASE WHEN f.remaps OR _snowflake.type_class(f.base_type) <> 'integer'
                                      THEN 'NEW.%I IS NOT NULL OR NEW.%I IS NOT NULL'
                                      ELSE 'NEW.%I IS DISTINCT FROM NEW.%I' END,
                                 _snowflake.shadow_column(f.col), f.col), ' OR ')
        FROM unnest(members) f);
BEGIN
    RETURN ARRAY[_snowflake.shadow_sync_function_sql(k, details, routine, members),
                 format('CREATE TRIGGER %I BEFORE INSERT OR UPDATE ON %s FOR EACH ROW WHEN (%s) EXECUTE FUNCTION %s()',
                        name, rel, condition, routine),
                 format('ALTER TABLE %s ENABLE ALWAYS TRIGGER %I', rel, name)]
        || _snowflake.private_sql(CASE k.change WHEN 'renumber' THEN k.tbl ELSE rel END, 'FUNCTION ' || routine, 'f');
END
$$;

-- A step on a member's table, named after the member.
CREATE FUNCTION _snowflake.shadow_member_step(code text, f _snowflake.member, action text, statements text[])
RETURNS SETOF _snowflake.step LANGUAGE plpgsql STABLE ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY SELECT * FROM _snowflake.step_of(
        code, _snowflake.column_name(f.rel, f.col), action, statements, _snowflake.owner_of(f.rel));
END
$$;

-- An inheritance child that declares the column itself gets its shadow before its parent does.
CREATE FUNCTION _snowflake.shadow_start_steps(state _snowflake.shadow_state) RETURNS SETOF _snowflake.step
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    k _snowflake.key := state.key;
    details jsonb := state.details;
BEGIN
    IF k.change = 'renumber' THEN
        RETURN QUERY SELECT * FROM _snowflake.step_of(
            'map', k.tbl::text, 'make the map from old keys to new IDs', _snowflake.shadow_make_map_sql(k, details),
            _snowflake.owner_of(k.tbl));
    END IF;
    RETURN QUERY
    SELECT s.* FROM unnest(state.shadowed) f JOIN pg_attribute a ON (a.attrelid, a.attnum) = (f.rel, f.attnum),
         _snowflake.shadow_column(f.col) shadow,
         _snowflake.shadow_member_step('shadow_column', f, 'add its shadow column', ARRAY[
             format('ALTER TABLE %s ADD COLUMN %I bigint', f.rel, shadow),
             format('COMMENT ON COLUMN %s.%I IS %L', f.rel, shadow, format(
                 'The value that %I will have when its migration finishes; kept in step by snowflake-migrate',
                 f.col))]) s
    WHERE a.attislocal ORDER BY _snowflake.tree_size(f.rel), f.rel::text COLLATE "C", f.attnum;
    RETURN QUERY
    SELECT s.* FROM unnest(state.shadowed) f JOIN pg_attribute a ON (a.attrelid, a.attnum) = (f.rel, f.attnum),
         _snowflake.shadow_column(f.col) shadow,
         _snowflake.shadow_member_step(
             'shadow_column', f, 'give its shadow its grants and security labels',
             ARRAY(SELECT format('GRANT %s (%I) ON %s TO %s', g.privilege_type, shadow, f.rel,
                                 _snowflake.role_sql(g.grantee)) FROM aclexplode(a.attacl) g)
             || ARRAY(SELECT _snowflake.labels_sql(format('COLUMN %s.%I', f.rel, shadow),
                                                   'pg_class', f.rel, f.attnum))) s;
    RETURN QUERY
    SELECT s.* FROM _snowflake.shadow_tables(state.shadowed) t, _snowflake.step_of(
        'shadow_sync', t.rel::text, 'keep its shadows in step',
        _snowflake.shadow_trigger_sql(k, details, t.rel, t.members), t.owner) s
    WHERE NOT t.is_partition;
END
$$;
