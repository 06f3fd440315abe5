-- Orphans: values of a reference that no row has as its key. Each gets an entry in the key's map, so it comes out
-- the same in every column.
--
--   Old value                  New value
--   an integer                 itself
--   the nil UUID, empty text   0
--   any other                  an ID from the generator, which never gives it again
--
-- Where the value changes, the pair is saved for undo in a table beside the key's, which only the owner can read.
-- That table is made with the first pair, and is named after the map until the migration concludes.

-- Gives a new object to rel's owner alone, whatever the default privileges say.
CREATE FUNCTION _snowflake.private_sql(rel regclass, target text, object_type "char") RETURNS text[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('ALTER %s OWNER TO %s', target, owner::regrole) || _snowflake.privileges_sql(
        target, ARRAY(SELECT makeaclitem(owner, owner, a.privilege_type, false)
                      FROM aclexplode(acldefault(object_type, owner)) a WHERE a.grantee = owner), owner, object_type)
    FROM _snowflake.owner_of(rel) owner
$$;

CREATE FUNCTION _snowflake.pending_orphans_name(map text) RETURNS name
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ('_snowflake_pending_' || (parse_ident(map))[2])::name
$$;

-- The table of saved pairs of a migration that is under way; NULL if it has none.
CREATE FUNCTION _snowflake.pending_orphans(map text, owner oid) RETURNS regclass
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    name name := _snowflake.pending_orphans_name(map);
BEGIN
    RETURN (SELECT c.oid FROM pg_class c WHERE c.relname = name AND c.relkind = 'r' AND c.relowner = owner LIMIT 1);
END
$$;

CREATE FUNCTION _snowflake.drop_pending_orphans(map text, owner oid) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    pending regclass := _snowflake.pending_orphans(map, owner);
BEGIN
    IF _snowflake.owns(pending) THEN
        EXECUTE format('DROP TABLE %s', pending);
    END IF;
END
$$;

-- Saves the entries of the key's map, aliased m, that meet `condition`.
CREATE FUNCTION _snowflake.save_orphans(tbl regclass, col name, map text, condition text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    pairs text := format('SELECT m.old_id, m.new_id FROM %s m WHERE %s', map, condition);
    saved text := coalesce(_snowflake.saved_orphans(tbl, col),
                           _snowflake.pending_orphans(map, _snowflake.owner_of(tbl)));
    statement text;
BEGIN
    IF NOT _snowflake.has_rows(pairs) THEN
        RETURN;
    END IF;
    IF saved IS NULL THEN
        SELECT format('%s.%I', c.relnamespace::regnamespace, _snowflake.pending_orphans_name(map)) INTO saved
        FROM pg_class c WHERE c.oid = tbl;
        FOREACH statement IN ARRAY ARRAY[
            format('CREATE TABLE %s (old_id %s NOT NULL, new_id bigint NOT NULL, CONSTRAINT %I PRIMARY KEY (new_id))',
                   saved, _snowflake.base_type(map::regclass, 'old_id'), '_snowflake_' || gen_random_uuid()),
            format('COMMENT ON TABLE %s IS %L', saved,
                   'The old values of references that had no parent when their key was renumbered. '
                   'Undo needs it; drop it with the column of old keys.')]
            || _snowflake.private_sql(tbl, 'TABLE ' || saved, 'r')
        LOOP
            EXECUTE statement;
        END LOOP;
    END IF;
    PERFORM FROM _snowflake.run_on_all_rows(format('INSERT INTO %s %s ON CONFLICT DO NOTHING', saved, pairs))
        r(n bigint);
END
$$;

-- The new value of the orphan `old_id`, where the table above fixes it; otherwise the SQL gives NULL.
-- Undo leaves a number as it is, and writes it into a UUID as its last digits.
CREATE FUNCTION _snowflake.kept_value_sql(k _snowflake.key, old_id text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF k.change = 'restore' THEN
        RETURN format(CASE _snowflake.type_class(k.new_id_type)
                      WHEN 'uuid' THEN 'lpad(to_hex(%1$s), 32, ''0'')::uuid'
                      WHEN 'text' THEN 'CASE %1$s WHEN 0 THEN '''' ELSE %1$s::text END'
                      ELSE '%s::%s' END, old_id, k.new_id_type);
    ELSIF k.kind IN ('integer', 'digits') THEN
        RETURN _snowflake.cast_sql(old_id, _snowflake.kind_type(k.kind), 'int8', or_null => true);
    END IF;
    RETURN format('CASE WHEN %s = %L THEN 0::bigint END', old_id, _snowflake.no_parent_value(k.kind));
END
$$;

-- Whether a number could be one of the IDs in the key's map, all of which have its worker number. It spares most
-- numbers the search.
CREATE FUNCTION _snowflake.could_be_mapped_sql(k _snowflake.key, number text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('(%1$s >= 0 AND %1$s & %2$s = %3$s)', number,
                  (1::bigint << (i.datacenter_bits + i.worker_bits + i.process_bits + i.sequence_bits)) - 1
                  - CASE WHEN i.sequence_bits = 0 THEN 0
                         ELSE ((1::bigint << i.sequence_bits) - 1) * (_snowflake.epoch_id(k, 1) - first) END, first)
    FROM _snowflake.layout_info(k.layout) i, _snowflake.epoch_id(k, 0) first
$$;

-- A query for the values of a member that the map needs, as `old_id`. A late member keeps its numbers without it.
CREATE FUNCTION _snowflake.old_ids_sql(k _snowflake.key, f _snowflake.member, rows text DEFAULT NULL) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN format('SELECT %s%s AS old_id FROM (%s) held%s',
                  _snowflake.cast_sql('id', f.base_type, _snowflake.kind_type(k.kind), or_null => true),
                  CASE k.kind WHEN 'text' THEN ' COLLATE pg_catalog."C"' END,
                  _snowflake.held_values_sql(f, rows => rows),
                  CASE WHEN f.is_late AND _snowflake.type_class(f.base_type) <> 'uuid' THEN
                      format(' WHERE %s IS NULL', _snowflake.cast_sql('id', f.base_type, 'int8', or_null => true)) END);
END
$$;

-- A query for the entries that the map lacks for `old_ids`, a query. `condition` is a further one on o.old_id.
-- `may_search` is evaluated before a number is looked for among the map's new IDs, and is true or fails.
CREATE FUNCTION _snowflake.orphan_entries_query(
    k _snowflake.key, old_ids text, condition text DEFAULT 'true', may_search text DEFAULT 'true')
RETURNS text LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    entries text := format(
        'SELECT old_id, %s AS new_id FROM (SELECT DISTINCT old_id FROM (%s) o WHERE old_id IS NOT NULL AND %s '
        'AND NOT EXISTS (SELECT FROM %s m WHERE m.old_id = o.old_id)) unknown',
        _snowflake.kept_value_sql(k, 'old_id'), old_ids, condition, k.map);
BEGIN
    IF k.change = 'restore' THEN
        RETURN entries;
    END IF;
    RETURN format(
        'SELECT old_id, CASE WHEN new_id IS NULL THEN _snowflake.nextval(%L) WHEN NOT %s THEN new_id '
        'WHEN NOT %s THEN NULL WHEN NOT EXISTS (SELECT FROM %s m WHERE m.new_id = e.new_id) THEN new_id '
        'WHEN _snowflake.refuse_row(%L || new_id) THEN NULL END FROM (%s OFFSET 0) e',
        k.layout, _snowflake.could_be_mapped_sql(k, 'new_id'), may_search, k.map,
        format('a reference with no parent would come to mean the row of %s that has the new ID ', k.tbl), entries);
END
$$;

-- Adds the rows of `entries`, a query, to a map that is an ordinary table. With `layout`, it also saves those that
-- change: the clock must have passed the map's other IDs.
CREATE FUNCTION _snowflake.add_orphans(tbl regclass, col name, map text, entries text, layout _snowflake.layout)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    earlier_id bigint := _snowflake.nextval(layout);
    added bigint;
BEGIN
    SELECT r.n INTO added FROM _snowflake.run_on_all_rows(format(
        'INSERT INTO %s (old_id, new_id) %s ON CONFLICT DO NOTHING', map, entries)) r(n bigint);
    IF added > 0 AND layout IS NOT NULL THEN
        PERFORM _snowflake.save_orphans(tbl, col, map, _snowflake.changed_since_sql(earlier_id));
    END IF;
END
$$;

-- Whether the entry m is that of an orphan which was given 0, or an ID after `earlier_id`.
CREATE FUNCTION _snowflake.changed_since_sql(earlier_id bigint) RETURNS text
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('(m.new_id > %s OR m.new_id = 0) AND m.old_id::text <> m.new_id::text', earlier_id)
$$;

-- `members` are those to read. The step has no owner, since run_on_all_rows() itself keeps owners' code from the
-- caller's rights. It goes by the owner of the map for that, so the key's owner gets the map if it may have it.
CREATE FUNCTION _snowflake.orphan_step(k _snowflake.key, members _snowflake.member[], condition text DEFAULT 'true')
RETURNS SETOF _snowflake.step LANGUAGE plpgsql STABLE ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    old_ids text := (SELECT string_agg(_snowflake.old_ids_sql(k, f), ' UNION ALL ') FROM unnest(members) f
                     WHERE f.is_root AND f.remaps AND (NOT f.is_key OR k.change = 'restore' AND k.has_map));
BEGIN
    RETURN QUERY SELECT * FROM _snowflake.step_of(
        'map', _snowflake.column_name(k.tbl, k.col), 'add the values of references that have no parent',
        ARRAY[(SELECT format('ALTER TABLE %s OWNER TO %s', k.map, c.relowner::regrole) FROM pg_class c
               WHERE c.oid = k.tbl AND pg_get_userbyid(c.relowner) <> current_user AND to_regclass(k.map) IS NULL
                 AND (current_setting('is_superuser')::boolean
                      OR has_schema_privilege(c.relowner, c.relnamespace, 'CREATE'))),
              format('SELECT _snowflake.add_orphans(%L, %L, %L, %L, %L)', k.tbl, k.col, k.map,
                     _snowflake.orphan_entries_query(k, old_ids, condition),
                     CASE WHEN k.change <> 'restore' AND k.kind <> 'integer' THEN k.layout END)],
        NULL, stage => 'rows')
    WHERE old_ids IS NOT NULL;
END
$$;
