-- Gives a key back the default that _snowflake.default_record described. A table's owner can forge a
-- record, so every statement made from one runs as that owner.

CREATE FUNCTION _snowflake.old_sequence_restore_sql(k _snowflake.key, s _snowflake.recorded_sequence, identity text)
RETURNS text[] LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    name text := format('%I.%I', s.schema, s.name);
    present regclass := CASE WHEN NOT s.is_identity THEN to_regclass(name) END;
BEGIN
    RETURN ARRAY[
        CASE WHEN s.is_identity
             THEN format('ALTER TABLE %s ALTER COLUMN %I ADD GENERATED %s AS IDENTITY (SEQUENCE NAME %s %s)', k.tbl,
                         k.col, CASE identity WHEN 'a' THEN 'ALWAYS' ELSE 'BY DEFAULT' END, name,
                         _snowflake.sequence_options_sql(s))
             WHEN present IS NULL THEN format('CREATE SEQUENCE %s %s', name, _snowflake.sequence_options_sql(s)) END,
        CASE WHEN s.is_owned AND NOT s.is_identity
             THEN format('ALTER SEQUENCE %s OWNED BY %s.%I', name, k.tbl, k.col) END,
        CASE WHEN _snowflake.is_on_citus(k.tbl) AND NOT s.is_identity
             THEN format('SELECT _snowflake.mark_distributed(%L)', name) END,
        CASE WHEN present IS NULL THEN format('COMMENT ON SEQUENCE %s IS ', name) || quote_literal(s.comment) END,
        CASE WHEN present IS NULL THEN format('SELECT _snowflake.set_sequence_grants(%L, %L)', name, s.grants) END];
END
$$;

-- The sequence goes on from its recorded place, past the keys below `below`. One that is still there, because it is
-- shared or fed the old keys, has its own place. Citus's coordinator keeps out of its workers' keys. It reads the
-- shards through the caller's connections, so there the owner's right to the sequence is checked by hand.
CREATE FUNCTION _snowflake.resume_step(k _snowflake.key, s _snowflake.recorded_sequence, below bigint)
RETURNS SETOF _snowflake.step LANGUAGE plpgsql ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    name text := format('%I.%I', s.schema, s.name);
    present regclass := CASE WHEN NOT s.is_identity THEN to_regclass(name) END;
    owner oid := _snowflake.owner_of(k.tbl);
    is_distributed boolean := _snowflake.is_on_citus(k.tbl);
BEGIN
    IF _snowflake.has_citus() AND NOT k.was_renumbered AND coalesce(s.last_value, 0) <= _snowflake.keys_of_a_node() THEN
        below := least(below, _snowflake.keys_of_a_node() + 1);
    END IF;
    RETURN QUERY SELECT * FROM _snowflake.step_of(
        'old_default', _snowflake.column_name(k.tbl, k.col), 'carry on from the last old key',
        ARRAY[format('SELECT _snowflake.resume_sequence(%L, %L, %L, %L, %L, %L)', name,
                     CASE WHEN present IS NULL THEN coalesce(s.last_value, s.restart) END, s.last_value IS NOT NULL,
                     k.tbl, k.col, below)],
        CASE WHEN NOT is_distributed OR NOT has_sequence_privilege(owner, present, 'UPDATE') THEN owner END,
        as_owner => true)
    WHERE _snowflake.type_class(_snowflake.base_type(k.tbl, k.col)) = 'integer';
END
$$;

-- For each worker of a Citus cluster, by group ID, the last old key that it has given.
CREATE FUNCTION _snowflake.last_keys_of_nodes(k _snowflake.key, old_default jsonb) RETURNS jsonb
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce(jsonb_object_agg(node_group, last_key), '{}')
    FROM (SELECT node_group, max(last_key)
          FROM (SELECT n.key::bigint, n.value::bigint
                FROM _snowflake.recorded_sequences(old_default) s, jsonb_each_text(s.nodes) n
                UNION ALL
                SELECT * FROM _snowflake.run_on_all_rows(format(
                    'SELECT (%1$I - 1) / %3$s, max(%1$I)::bigint FROM %2$s WHERE %1$I > %3$s AND %1$I <= %4$L::bigint '
                    'GROUP BY 1', k.col, k.tbl, _snowflake.keys_of_a_node(),
                    (_snowflake.old_keys(k.tbl, k.col)).last_key)) r(node_group bigint, last_key bigint)
               ) given(node_group, last_key)
          GROUP BY node_group) highest(node_group, last_key)
$$;

-- A key's own sequence must be in its table's schema, which may be another by now. And its name may have
-- gone to another table's, as when the table was renamed and a new one took its place.
CREATE FUNCTION _snowflake.relocated_default(tbl regclass, recorded jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    schema name := (SELECT n.nspname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = tbl);
    s record;
    free_name name;
BEGIN
    FOR s IN
        SELECT r.*, was, EXISTS (SELECT FROM pg_sequence q WHERE q.seqrelid = to_regclass(was) AND NOT r.is_identity
                                 AND NOT EXISTS (SELECT FROM pg_depend d
                                                 WHERE (d.classid, d.objid) = ('pg_class'::regclass, q.seqrelid)
                                                   AND d.refclassid = d.classid)) AS is_left
        FROM jsonb_populate_recordset(NULL::_snowflake.recorded_sequence, recorded->'sequences') WITH ORDINALITY r,
             format('%I.%I', r.schema, r.name) was
        WHERE r.is_owned
    LOOP
        IF s.is_left THEN
            recorded := jsonb_set(recorded, ARRAY['sequences', (s.ordinality - 1)::text, 'is_owned'],
                                  to_jsonb(s.schema = schema));
            CONTINUE;
        END IF;
        free_name := _snowflake.free_name_beside(tbl, s.name);
        recorded := jsonb_set(recorded, ARRAY['sequences', (s.ordinality - 1)::text],
                              (recorded->'sequences'->(s.ordinality::int - 1))
                              || jsonb_build_object('schema', schema, 'name', free_name))
            || jsonb_build_object('expression', replace(
                   recorded->>'expression', '''' || replace(s.was, '''', '''''') || '''::regclass',
                   format('%L::regclass', format('%I.%I', schema, free_name))));
    END LOOP;
    RETURN recorded;
END
$$;

-- The old keys' default, with the name and kind that an identity had before it moved to them.
CREATE FUNCTION _snowflake.default_of_old_keys(k _snowflake.key, recorded jsonb) RETURNS jsonb
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN present->>'identity' IS NULL OR recorded->>'identity' IS NULL THEN present
                ELSE jsonb_set(recorded || jsonb_build_object('children_count', present->'children_count'),
                               '{sequences,0}', (recorded->'sequences'->0) || jsonb_build_object(
                                   'last_value', present->'sequences'->0->'last_value',
                                   'restart', present->'sequences'->0->'restart')) END
    FROM _snowflake.default_record(k.tbl, k.keep_old_as) present
$$;

CREATE FUNCTION _snowflake.recorded_sequences(old_default jsonb) RETURNS SETOF _snowflake.recorded_sequence
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT * FROM jsonb_populate_recordset(NULL::_snowflake.recorded_sequence, old_default->'sequences')
$$;

-- The value that a sequence will give next.
CREATE FUNCTION _snowflake.next_in_sequence(s _snowflake.recorded_sequence) RETURNS numeric
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce(p.last_value::numeric + CASE WHEN p.is_called THEN s.increment ELSE 0 END,
                    s.last_value::numeric + s.increment, s.restart, s.start)
    FROM _snowflake.sequence_position(CASE WHEN NOT s.is_identity THEN (
        SELECT q.seqrelid FROM pg_sequence q WHERE q.seqrelid = to_regclass(format('%I.%I', s.schema, s.name))) END) p
$$;

-- Drops the key's present default, and brings back its sequences. Returns old_default with their names now.
CREATE FUNCTION _snowflake.restore_sequences(job _snowflake.job, k _snowflake.key, old_default jsonb, below bigint)
RETURNS jsonb LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    old_default := _snowflake.relocated_default(k.tbl, old_default || jsonb_build_object(
        'sequences', jsonb_path_query_array(old_default, '$.sequences[*] ? (!(@.is_spare == true))')));
    PERFORM _snowflake.run(job, ARRAY(SELECT step FROM _snowflake.step_of(
        'old_default', _snowflake.column_name(k.tbl, k.col), 'bring its sequences back',
        format('ALTER TABLE %s ALTER COLUMN %I DROP DEFAULT', k.tbl, k.col)
        || ARRAY(SELECT unnest(_snowflake.old_sequence_restore_sql(k, s, old_default->>'identity'))
                 FROM _snowflake.recorded_sequences(old_default) s),
        _snowflake.owner_of(k.tbl), as_owner => true, stage => _snowflake.source_stage(k.tbl)) step)
        || ARRAY(SELECT r FROM _snowflake.recorded_sequences(old_default) s, _snowflake.resume_step(k, s, below) r));
    RETURN old_default;
END
$$;

-- Sets the default, once the key has its type. If that is narrow again, a sequence that it owns takes the same, and
-- another of its own the one that it had; but not one whose limits need more.
CREATE FUNCTION _snowflake.restore_default(job _snowflake.job, k _snowflake.key, old_default jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    name text := _snowflake.column_name(k.tbl, k.col);
    key_type regtype := _snowflake.base_type(k.tbl, k.col);
BEGIN
    PERFORM _snowflake.run(job, ARRAY(SELECT step FROM _snowflake.step_of(
        'old_default', name, 'bring its old default back',
        ARRAY[format('ALTER TABLE %s ALTER COLUMN %I SET DEFAULT ', k.tbl, k.col) || (old_default->>'expression'),
              CASE WHEN old_default->>'identity' IS NOT NULL AND old_default->'children_count' = 'true'
                   THEN format('SELECT _snowflake.share_identity(%L, %L)', k.tbl, k.col) END],
        _snowflake.owner_of(k.tbl), as_owner => true, stage => _snowflake.source_stage(k.tbl)) step));
    PERFORM _snowflake.run_statements(job, name, ARRAY(
        SELECT unnest(ARRAY[
            CASE WHEN _snowflake.is_on_citus(k.tbl) THEN format('SELECT _snowflake.drop_node_range(%L)', s.seq) END,
            format('ALTER SEQUENCE %s AS %s', s.seq, narrow)])
        FROM _snowflake.key_sequences(k.tbl, k.col) s JOIN pg_sequence q ON q.seqrelid = s.seq
        JOIN _snowflake.recorded_sequences(old_default) old
            ON to_regclass(format('%I.%I', old.schema, old.name)) = s.seq,
        coalesce(CASE WHEN NOT s.is_owned_by_key THEN to_regtype(old.type) END, key_type) narrow,
        _snowflake.highest_value(narrow) highest
        WHERE key_type IN ('int2'::regtype, 'int4'::regtype) AND NOT s.is_identity AND narrow <> q.seqtypid
          AND _snowflake.owns(s.seq)
          AND NOT EXISTS (SELECT FROM unnest(ARRAY[q.seqmin, q.seqmax, q.seqstart, _snowflake.next_in_sequence(old)]) n
                          WHERE n NOT BETWEEN -highest - 1 AND highest AND abs(n) < 9223372036854775807)),
        _snowflake.owner_of(k.tbl), _snowflake.source_stage(k.tbl));
    IF _snowflake.is_on_citus(k.tbl) AND _snowflake.type_class(key_type) = 'integer' THEN
        PERFORM _snowflake.run(job, ARRAY(SELECT step FROM _snowflake.fit_sequences_step(
            k.tbl, k.col, _snowflake.last_keys_of_nodes(k, old_default)) step));
    END IF;
END
$$;
