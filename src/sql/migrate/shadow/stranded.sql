-- What the application has built on a shadow, and finish cannot carry over to the finished column.

-- Routines that are stored as text, and name a shadow together with its table. A bare word does not count if the
-- routine declares it: in "DECLARE id_new bigint", id_new is a variable.
CREATE FUNCTION _snowflake.shadow_stranded_routines(shadowed _snowflake.member[])
RETURNS TABLE (object text, detail text, sql text) LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp
SET standard_conforming_strings = on AS $$
    WITH routine AS MATERIALIZED (
        SELECT p.oid, p.prosrc, p.proargtypes, p.proargnames, _snowflake.words(p.prosrc) AS words
        FROM _snowflake.users_routines() p WHERE p.prosrc ~* '_new' AND NOT starts_with(p.proname, '_snowflake_')
    )
    SELECT pg_describe_object('pg_proc'::regclass, r.oid, 0),
           format('its text names %s, which finish drops; have it use a view of that column, or accept this and '
                  'change it as finish ends', min(_snowflake.column_name(f.rel, shadow))), NULL
    FROM routine r, unnest(shadowed) f JOIN pg_class c ON c.oid = f.rel, _snowflake.shadow_column(f.col) shadow,
         _snowflake.words(shadow::text) parts, LATERAL (SELECT parts[cardinality(parts)]) w(word)
    WHERE word = ANY (r.words)
      AND (_snowflake.word_of(c.relname) = ANY (r.words) OR c.reltype = ANY (r.proargtypes)
           OR EXISTS (SELECT FROM pg_trigger t WHERE (t.tgrelid, t.tgfoid) = (c.oid, r.oid)))
      AND (r.prosrc ~* format('\."?%s\M', word)
           OR r.prosrc !~* format('(\mdeclare|;)\s*%s\s+\w', word) AND (word = ANY (r.proargnames)) IS NOT TRUE)
    GROUP BY r.oid
$$;

CREATE FUNCTION _snowflake.grantee_name(grantee oid) RETURNS name
LANGUAGE sql STABLE RETURN CASE grantee WHEN 0::oid THEN 'public'::name ELSE pg_get_userbyid(grantee) END;

-- The members' own column grants, each as [column, role, privilege]. Start gives them to the shadows too.
CREATE FUNCTION _snowflake.shadow_grants(shadowed _snowflake.member[]) RETURNS jsonb
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce(jsonb_agg(DISTINCT jsonb_build_array(f.col, role, g.privilege_type)), '[]')
    FROM unnest(shadowed) f JOIN pg_attribute a ON (a.attrelid, a.attnum) = (f.rel, f.attnum), aclexplode(a.attacl) g,
         _snowflake.grantee_name(g.grantee) role
$$;

-- Grants that have been made on a shadow alone. One of `from_start` that the column has lost since was revoked, and
-- goes with the shadow. So do all, if a release that recorded none started the migration.
CREATE FUNCTION _snowflake.shadow_stranded_grants(shadowed _snowflake.member[], from_start jsonb)
RETURNS TABLE (object text, detail text, sql text) LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake.column_name(f.rel, a.attname),
           format('%I has the %s privilege on it, but not on %I, which takes its place; grant it there too, or '
                  'revoke it here', role, g.privilege_type, f.col), NULL
    FROM unnest(shadowed) f
    JOIN pg_attribute a ON (a.attrelid, a.attname) = (f.rel, _snowflake.shadow_column(f.col)), aclexplode(a.attacl) g,
    _snowflake.grantee_name(g.grantee) role
    WHERE NOT has_column_privilege(role, f.rel, f.attnum, g.privilege_type)
      AND NOT from_start @> jsonb_build_array(jsonb_build_array(f.col, role, g.privilege_type))
$$;

-- Columns outside the family that have a foreign key to a shadow, and are too narrow for an ID.
CREATE FUNCTION _snowflake.shadow_stranded_references(shadowed _snowflake.member[], family _snowflake.member[])
RETURNS TABLE (object text, detail text, sql text) LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake.column_name(k.conrelid, a.attname),
           format('it refers to %s, but is %s and cannot hold a new ID; make it bigint',
                  _snowflake.column_name(f.rel, shadow.attname), a.atttypid::regtype),
           format('ALTER TABLE %s ALTER COLUMN %I TYPE bigint', k.conrelid::regclass, a.attname)
    FROM unnest(shadowed) f
    JOIN pg_attribute shadow ON (shadow.attrelid, shadow.attname) = (f.rel, _snowflake.shadow_column(f.col))
    JOIN pg_constraint k ON k.confrelid = f.rel AND k.conparentid = 0
    JOIN pg_attribute a ON (a.attrelid, a.attnum) = (k.conrelid, k.conkey[array_position(k.confkey, shadow.attnum)])
    WHERE NOT _snowflake.fits_id(a.atttypid, a.atttypmod)
      AND (a.attrelid, a.attnum) NOT IN (SELECT member.rel::oid, member.attnum FROM unnest(family) member)
$$;

CREATE FUNCTION _snowflake.shadow_stranded_blockers(state _snowflake.shadow_state) RETURNS SETOF _snowflake.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'blocker', 'shadow_in_use', object, detail, sql, ARRAY[(state.key).number]
    FROM (SELECT * FROM _snowflake.shadow_stranded_routines(state.shadowed)
          UNION SELECT * FROM _snowflake.shadow_stranded_grants(state.shadowed, state.details->'grants')
          UNION SELECT * FROM _snowflake.shadow_stranded_references(state.shadowed, state.family)) stranded
    ORDER BY object, detail
$$;
