-- Gives a key back the default that _snowflake.default_record described. A table's owner can forge a
-- record, so every statement made from one runs as that owner.

CREATE TYPE _snowflake.recorded_sequence AS (
    schema name, name name, is_identity boolean, is_owned boolean, type text, increment bigint, min bigint,
    max bigint, start bigint, cache bigint, cycle boolean, comment text, last_value bigint, grants jsonb);

-- A limit that was only its type's is left to the type that the sequence has now.
CREATE FUNCTION _snowflake.sequence_options_sql(s _snowflake.recorded_sequence) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT concat_ws(' ', 'INCREMENT ' || s.increment,
                     CASE WHEN s.min >= -highest THEN 'MINVALUE ' || s.min END,
                     CASE WHEN s.max < highest THEN 'MAXVALUE ' || s.max END,
                     'START ' || s.start, 'CACHE ' || s.cache, CASE WHEN s.cycle THEN 'CYCLE' END)
    FROM _snowflake.highest_value(to_regtype(s.type)) highest
$$;

-- A sequence that is still there, because it is shared or fed the old keys, only ever moves on.
CREATE FUNCTION _snowflake.old_sequence_restore_sql(
    k _snowflake.key, s _snowflake.recorded_sequence, identity text, key_type regtype, used int8range)
RETURNS text[] LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    name text := format('%I.%I', s.schema, s.name);
    present regclass := CASE WHEN NOT s.is_identity THEN to_regclass(name) END;
    reached bigint := coalesce(CASE WHEN present IS NOT NULL THEN pg_sequence_last_value(present) END, s.last_value);
    last bigint := CASE
        WHEN s.increment > 0 THEN greatest(reached, CASE WHEN upper(used) > s.min THEN upper(used) - 1 END)
                        ELSE least(reached, CASE WHEN lower(used) <= s.max THEN lower(used) END) END;
BEGIN
    RETURN ARRAY[
        CASE WHEN s.is_identity
             THEN format('ALTER TABLE %s ALTER COLUMN %I ADD GENERATED %s AS IDENTITY (SEQUENCE NAME %s %s)', k.tbl,
                         k.col, CASE identity WHEN 'a' THEN 'ALWAYS' ELSE 'BY DEFAULT' END, name,
                         _snowflake.sequence_options_sql(s))
             WHEN present IS NULL THEN format('CREATE SEQUENCE %s %s', name, _snowflake.sequence_options_sql(s))
             WHEN s.is_owned AND key_type IN ('int2'::regtype, 'int4'::regtype)
             THEN format('ALTER SEQUENCE %s AS %s', name, key_type) END,
        CASE WHEN s.is_owned AND NOT s.is_identity
             THEN format('ALTER SEQUENCE %s OWNED BY %s.%I', name, k.tbl, k.col) END,
        CASE WHEN last IS NOT NULL AND (present IS NULL OR last IS DISTINCT FROM reached)
             THEN format('SELECT pg_catalog.setval(%L, %L)', name, last) END,
        CASE WHEN present IS NULL THEN format('COMMENT ON SEQUENCE %s IS ', name) || quote_literal(s.comment) END]
        || ARRAY(SELECT format('GRANT %s ON SEQUENCE %s TO %s%s', g.privilege, name,
                               coalesce(quote_ident(g.role), 'PUBLIC'),
                               CASE WHEN g.is_grantable THEN ' WITH GRANT OPTION' END)
                 FROM jsonb_to_recordset(nullif(s.grants, 'null')) g(role name, privilege text, is_grantable boolean)
                 WHERE present IS NULL AND g.privilege IN ('USAGE', 'SELECT', 'UPDATE')
                   AND (g.role IS NULL OR g.role IN (SELECT r.rolname FROM pg_roles r)));
END
$$;

-- A key's own sequence must be in its table's schema, which may be another by now. And its name may have
-- gone to another table's, as when the table was renamed and a new one took its place.
CREATE FUNCTION _snowflake.relocated_default(tbl regclass, recorded jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    schema name := (SELECT n.nspname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = tbl);
    s record;
    free_name name;
    suffix int;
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
        free_name := s.name;
        suffix := 0;
        WHILE to_regclass(format('%I.%I', schema, free_name)) IS NOT NULL LOOP
            suffix := suffix + 1;
            free_name := substr(('______' || s.name)::name::text, 7) || suffix;  -- cut so that the suffix fits
        END LOOP;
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

-- `used` spans the old keys.
CREATE FUNCTION _snowflake.restore_default_steps(k _snowflake.key, recorded jsonb, key_type regtype, used int8range)
RETURNS SETOF _snowflake.step LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT step.* FROM _snowflake.relocated_default(k.tbl, recorded) old, _snowflake.step_of(
        'old_default', _snowflake.column_name(k.tbl, k.col), 'bring its old default back',
        ARRAY(SELECT unnest(_snowflake.old_sequence_restore_sql(k, s, old->>'identity', key_type, used))
              FROM jsonb_populate_recordset(NULL::_snowflake.recorded_sequence, old->'sequences') s)
        || (format('ALTER TABLE %s ALTER COLUMN %I SET DEFAULT ', k.tbl, k.col) || (old->>'expression')),
        _snowflake.owner_of(k.tbl), as_owner => true) step
$$;
