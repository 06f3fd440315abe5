-- The columns outside a family that could hold one of its keys, and would come to harm if they did.

-- A column; or a field of the JSON in one; or those rows of a polymorphic one that have one type.
CREATE TYPE _snowflake.suspect AS (
    place      int,      -- among the suspects
    rel        regclass,
    col        name,
    field      text,
    type_col   name,     -- if it looks polymorphic
    type_value text,
    spelled    text,     -- the name of the column, field or type, in snake case
    schema     oid,
    class      text,     -- as type_class() gives it, or 'json' or 'ltree'
    is_array   boolean,
    is_narrow  boolean,
    is_key     boolean,  -- of its own table, with a default, so that only its values can tell
    sample     text[]    -- of a field; a column is sampled only if it is suspected
);

CREATE FUNCTION _snowflake.fits_id(type_id oid, typmod int) RETURNS boolean
    AS 'MODULE_PATHNAME_migrate', 'snowflake_fits_id' LANGUAGE c STABLE STRICT PARALLEL SAFE;

-- The kind of part, as key_like_parts() gives it, that a key's values are.
CREATE FUNCTION _snowflake.part_kind(key_kind text) RETURNS text
LANGUAGE sql IMMUTABLE RETURN CASE key_kind WHEN 'digits' THEN 'integer' ELSE key_kind END;

-- Whether it would do harm for such a column to hold the key.
CREATE FUNCTION _snowflake.would_break(key_kind text, change text, class text, is_narrow boolean) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN (class IN ('text', 'json', 'ltree') OR class = key_kind OR (class, key_kind) = ('uuid', 'text')
        OR class IN ('integer', 'numeric') AND key_kind IN ('integer', 'digits'))
       AND (change <> 'widen' OR is_narrow OR key_kind = 'digits' AND class = 'text');

-- Before values change, a table is read as far as it takes to see what a column holds.
CREATE FUNCTION _snowflake.changes_values(keys _snowflake.key[]) RETURNS boolean
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT EXISTS (SELECT FROM unnest(keys) k WHERE k.change <> 'widen')
$$;

-- The columns that no constraint or counter accounts for. One with a fraction holds no key.
CREATE FUNCTION _snowflake.loose_columns(
    m _snowflake.migration, twins _snowflake.twin[], ignored _snowflake.table_column[])
RETURNS SETOF _snowflake.suspect LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH own_key AS MATERIALIZED (
        SELECT a.attrelid, a.attnum, _snowflake.type_class(_snowflake.base_of(a.atttypid)) AS class
        FROM pg_attribute a
        WHERE a.attrelid >= 16384 AND CASE
            WHEN (a.attrelid, a.attname) IN (SELECT t.rel::oid, t.key FROM unnest(twins) t WHERE t.has_copied_key)
            THEN false
            WHEN a.atthasdef AND (a.attrelid, a.attnum) IN (
                SELECT x.conrelid, unnest(x.conkey) FROM pg_constraint x WHERE x.contype = 'p')
            THEN _snowflake.origin_of(a.attrelid, a.attname) <> 'other'
            ELSE a.attidentity <> '' END
    ), accounted(rel, attnum) AS (
        SELECT f.rel::oid, f.attnum FROM unnest(m.family) f
        WHERE f.when_value IS NULL AND (f.remaps OR f.is_key OR NOT (SELECT _snowflake.changes_values((m.job).keys)))
        UNION SELECT x.conrelid, unnest(x.conkey) FROM pg_constraint x WHERE x.contype = 'f'
        UNION SELECT attrelid, attnum FROM own_key WHERE class NOT IN ('uuid', 'text')
        UNION SELECT a.attrelid, a.attnum
              FROM (SELECT * FROM unnest(ignored)
                    UNION ALL SELECT s.tbl, s.record->'options'->>'keep_old_as' FROM _snowflake.state s
                              WHERE s.record->'options'->>'change' = 'renumber') c
              JOIN pg_attribute a ON (a.attrelid, a.attname) = (c.rel, c.col)
    ), attribute AS MATERIALIZED (
        SELECT a.attrelid, a.attname, a.atttypid, a.atttypmod, c.relnamespace,
               (a.attrelid, a.attnum) IN (SELECT attrelid, attnum FROM own_key) AS is_key
        FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
        WHERE c.oid >= 16384 AND c.relkind IN ('r', 'p', 'f') AND c.relpersistence <> 't' AND a.attinhcount = 0
          AND a.attgenerated = '' AND c.relnamespace <> '_snowflake'::regnamespace
          AND c.relnamespace IS DISTINCT FROM to_regnamespace('_timescaledb_internal')
          AND NOT starts_with(c.relname, '_snowflake') AND NOT starts_with(a.attname, '_snowflake')
          AND NOT (a.atttypid = 'numeric'::regtype AND a.atttypmod >= 0 AND (a.atttypmod - 4) & 2047 <> 0)
          AND c.oid NOT IN (SELECT d.objid FROM pg_depend d WHERE (d.classid, d.deptype) = ('pg_class'::regclass, 'e'))
          AND NOT EXISTS (SELECT FROM accounted x WHERE (x.rel, x.attnum) = (a.attrelid, a.attnum))
    ), type AS MATERIALIZED (
        SELECT t.*, class, element <> _snowflake.base_of(atttypid) AS is_array, is_narrow
        FROM (SELECT DISTINCT atttypid, atttypmod FROM attribute) t, _snowflake.element_type(atttypid) element,
             LATERAL (SELECT coalesce(_snowflake.type_class(element),
                                      (SELECT CASE WHEN e.typname IN ('json', 'jsonb', 'hstore') THEN 'json'
                                                   WHEN e.typname = 'ltree' THEN 'ltree'
                                                   WHEN e.typname IN ('float4', 'float8') THEN 'numeric' END
                                       FROM pg_type e WHERE e.oid = element)),
                             NOT _snowflake.fits_id(atttypid, atttypmod)) facts(class, is_narrow)
        WHERE EXISTS (SELECT FROM (SELECT DISTINCT k.kind, k.change FROM unnest((m.job).keys) k) k
                      WHERE _snowflake.would_break(k.kind, k.change, class, is_narrow))
    )
    SELECT NULL::int, attrelid::regclass, attname, NULL,
           CASE WHEN class <> 'json' THEN _snowflake.type_column(attrelid, attname) END, NULL,
           CASE attname WHEN 'whodunnit' THEN 'user_id' ELSE _snowflake.snake_case(attname) END,  -- PaperTrail's
           relnamespace, class, is_array, is_narrow, is_key, NULL::text[]
    FROM attribute JOIN type USING (atttypid, atttypmod)
$$;

-- One for each field of a column's documents. A bare id may be that of a row which another column says the table of.
CREATE FUNCTION _snowflake.json_suspects(s _snowflake.suspect) RETURNS SETOF _snowflake.suspect
LANGUAGE plpgsql STABLE ROWS 5 SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    documents text[] := s.sample;
BEGIN
    FOR s.field, s.sample, s.is_array IN SELECT * FROM _snowflake.json_fields(documents) LOOP
        s.spelled := _snowflake.snake_case(translate(coalesce(nullif(s.field, ''), s.col), '.', '_'));
        RETURN NEXT s;
        CONTINUE WHEN s.field <> 'id';
        FOR s.spelled IN
            SELECT DISTINCT _snowflake.key_name_for(kind)
            FROM _snowflake.kind_columns(s.rel) col, unnest(_snowflake.type_values(s.rel, col, false)) kind
        LOOP
            RETURN NEXT s;
        END LOOP;
    END LOOP;
END
$$;

-- A suspect for each field of a column's JSON, which text can hold too. Or else its own, and one for each of its types.
CREATE FUNCTION _snowflake.with_parts(s _snowflake.suspect, reads_all boolean) RETURNS SETOF _snowflake.suspect
LANGUAGE plpgsql STABLE ROWS 2 SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    part _snowflake.suspect := s;
BEGIN
    IF reads_all AND _snowflake.owns(s.rel) THEN
        PERFORM pg_relation_size(s.rel);  -- waits for a table that is locked, which a sample would pass over
    END IF;
    IF reads_all AND s.class IN ('json', 'text', 'ltree') THEN
        s.sample := _snowflake.sample(  -- text is common, so where there are statistics those must do
            s.rel, s.col, s.class <> 'text' OR (SELECT c.reltuples <= 0 FROM pg_class c WHERE c.oid = s.rel));
    END IF;
    FOR part.field, part.sample IN SELECT * FROM _snowflake.global_ids(s.sample) LOOP
        part.spelled := _snowflake.key_name_for(part.field);
        RETURN NEXT part;
    END LOOP;
    IF s.class = 'json' OR s.class = 'text' AND s.sample[1] ~ '^[[{]' AND NOT s.is_array THEN
        RETURN QUERY SELECT * FROM _snowflake.json_suspects(s);
        IF FOUND THEN
            RETURN;
        END IF;
    END IF;
    RETURN NEXT s;
    part := s;
    part.sample := NULL;
    FOR part.type_value IN SELECT unnest(_snowflake.type_values(s.rel, s.type_col, reads_all)) LOOP
        part.spelled := _snowflake.key_name_for(_snowflake.class_name(s.rel, s.type_col, part.type_value));
        RETURN NEXT part;
    END LOOP;
END
$$;

CREATE FUNCTION _snowflake.suspects(m _snowflake.migration, twins _snowflake.twin[], ignored _snowflake.table_column[])
RETURNS _snowflake.suspect[] LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    reads_all boolean := _snowflake.changes_values((m.job).keys);
    suspect _snowflake.suspect;
    suspects _snowflake.suspect[] := '{}'::_snowflake.suspect[];
BEGIN
    FOR suspect IN
        SELECT part.* FROM _snowflake.loose_columns(m, twins, ignored) s, _snowflake.with_parts(s, reads_all) part
    LOOP
        suspect.place := cardinality(suspects) + 1;
        suspects := suspects || suspect;
    END LOOP;
    RETURN suspects;
END
$$;

-- A UUID column is read until a value turns up, since that may be all that gives it away.
CREATE FUNCTION _snowflake.sample_of(s _snowflake.suspect, reads_all boolean) RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN coalesce(s.sample, _snowflake.sample(
        s.rel, s.col, reads_all AND (s.class = 'uuid' OR s.type_col IS NOT NULL), s.type_col, s.type_value));
END
$$;
