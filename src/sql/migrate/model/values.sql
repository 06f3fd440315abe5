-- SQL for the values that members hold. The statements that use it may run under the user's search
-- path, so it qualifies every name.

-- These two give NULL for other text. Their bodies are parsed at installation, so they are inlined.
-- The casts make each operator an exact match, which nothing in the extension's schema can outbid.
CREATE FUNCTION _snowflake.as_uuid(id text) RETURNS uuid
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN id COLLATE "C"
                 ~ '^([0-9a-fA-F]{4}(-?[0-9a-fA-F]{4}){7}|[{][0-9a-fA-F]{4}(-?[0-9a-fA-F]{4}){7}[}])$'::text
            THEN id::uuid END;

-- Only as bigint would print it, since 007 and 7 are different keys.
CREATE FUNCTION _snowflake.as_bigint(id text) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN id COLLATE "C" ~ '^(0|-?[1-9][0-9]{0,18})$'::text THEN
    CASE WHEN id::numeric BETWEEN '-9223372036854775808'::numeric AND '9223372036854775807'::numeric
         THEN id::bigint END END;

-- A whole number in any spelling.
CREATE FUNCTION _snowflake.is_number(id text) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN id COLLATE "C" ~ '^[[:space:]]*[+-]?[0-9]+[[:space:]]*$'::text;

-- as_bigint() of each element, in one dimension.
CREATE FUNCTION _snowflake.as_bigints(ids text[]) RETURNS bigint[]
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(SELECT _snowflake.as_bigint(id) FROM unnest(ids) id);
END
$$;

-- The array with NULL for each element that as_bigint() can read.
CREATE FUNCTION _snowflake.without_bigints(ids text[]) RETURNS text[]
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    id text;
BEGIN
    FOR id IN SELECT x FROM unnest(ids) x WHERE _snowflake.as_bigint(x) IS NOT NULL LOOP
        ids := array_replace(ids COLLATE "C", id, NULL);
    END LOOP;
    RETURN ids;
END
$$;

-- The type in which a map holds old keys of a kind.
CREATE FUNCTION _snowflake.kind_type(kind text) RETURNS regtype
LANGUAGE sql IMMUTABLE
RETURN CASE kind WHEN 'integer' THEN 'int8'::regtype WHEN 'digits' THEN 'numeric'::regtype
                 WHEN 'uuid' THEN 'uuid'::regtype WHEN 'text' THEN 'text'::regtype END;

-- What stands for "no parent" in a reference of a class, or to a key of a kind, where NULL does not.
CREATE FUNCTION _snowflake.no_parent_value(class text) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN CASE class WHEN 'uuid' THEN '00000000-0000-0000-0000-000000000000' WHEN 'text' THEN '' ELSE '0' END;

-- A column's default if that is such a value; otherwise NULL.
CREATE FUNCTION _snowflake.no_parent_default(rel regclass, col name) RETURNS text
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
    SELECT (regexp_match(_snowflake.column_default(rel, col),
                         '^[(]*''?(0|0{8}(?:-0{4}){3}-0{12}|)''?(?:[)]|::[^''()]+(?:[(][0-9,]+[)])?)*$'))[1]
$$;

-- Whether a column of this class can hold keys of this kind.
CREATE FUNCTION _snowflake.can_hold(class text, kind text) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN (class = 'text'::text OR (class = 'uuid'::text) = (kind = ANY ('{uuid,text}'::text[]))) IS TRUE;

CREATE FUNCTION _snowflake.is_assignable(from_type regtype, to_type regtype) RETURNS boolean
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN _snowflake.type_class(from_type) = _snowflake.type_class(to_type)
        OR ARRAY[_snowflake.type_class(from_type), _snowflake.type_class(to_type)] <@ '{integer,numeric}';
END
$$;

-- A value, or an array of them, as another type. One that does not fit is an error, and is never
-- rounded. With or_null, a single value that does not fit gives NULL instead.
CREATE FUNCTION _snowflake.cast_sql(
    expression text, from_type regtype, to_type regtype, is_array boolean DEFAULT false, or_null boolean DEFAULT false)
RETURNS text LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    from_class text := _snowflake.type_class(from_type);
    to_class text := _snowflake.type_class(to_type);
    brackets text := CASE WHEN is_array THEN '[]' ELSE '' END;
    target text := 'pg_catalog.' || CASE to_class WHEN 'integer' THEN 'int8' ELSE to_class END || brackets;
    as_text text := format(CASE WHEN from_class = 'numeric' AND NOT is_array
                                THEN 'pg_catalog.trim_scale((%s)::pg_catalog.numeric)' ELSE '(%s)' END, expression)
                    || '::pg_catalog.text' || brackets;
BEGIN
    IF from_class = to_class OR (from_class, to_class) = ('integer', 'numeric') THEN
        RETURN format('(%s)::%s', expression, target);
    ELSIF or_null AND NOT is_array AND to_class <> 'text' THEN
        RETURN format(CASE to_class WHEN 'uuid' THEN '_snowflake.as_uuid(%s)::%s'
                      ELSE '_snowflake.as_bigint(%s)::%s' END,
                      as_text, target);
    END IF;
    RETURN CASE WHEN to_class = 'text' THEN as_text ELSE format('%s::%s', as_text, target) END;
END
$$;

-- The condition of an entry of "also", for the row that `prefix` names. NULL if it has none.
CREATE FUNCTION _snowflake.condition_sql(f _snowflake.member, prefix text DEFAULT '') RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN CASE WHEN f.when_value IS NOT NULL THEN
        format('%s%I::pg_catalog.text COLLATE pg_catalog."C" = %L::pg_catalog.text', prefix, f.when_col, f.when_value)
    END;
END
$$;

-- A query for the values that a member holds for its key, as `id`. `condition` picks other rows than its own, and
-- `rows` is another FROM clause than its table, aliased m.
CREATE FUNCTION _snowflake.held_values_sql(f _snowflake.member, condition text DEFAULT NULL, rows text DEFAULT NULL)
RETURNS text LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN format('SELECT id FROM (SELECT %s AS id FROM %s%s) held WHERE id IS NOT NULL%s',
                  format(CASE WHEN f.is_array THEN 'unnest(m.%I)' ELSE 'm.%I' END, f.col),
                  coalesce(rows, f.rel::text || ' m'),
                  ' WHERE ' || coalesce(condition, _snowflake.condition_sql(f, 'm.')),
                  CASE WHEN f.stays_text AND NOT f.is_array THEN ' AND id::text <> ''''' END);
END
$$;

-- For a query that finds a row which cannot be converted.
CREATE FUNCTION _snowflake.refuse_row(message text) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RAISE check_violation USING MESSAGE = message, HINT = 'Correct that, and run the migration again.';
END
$$;

-- A remapped member's new value. A late member keeps any number that is no old key. In a column that stays
-- text, whatever cannot be a key or a number refers to nothing, and stays.
-- It does without IS NULL, on which ALTER TABLE ... USING fails for a table with partitions or children.
CREATE FUNCTION _snowflake.remapped_sql(f _snowflake.member, kind text, map text, new_id_type regtype) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    col text := quote_ident(f.col);
    class text := _snowflake.type_class(f.base_type);
    otherwise text := CASE
        WHEN NOT f.is_late OR class = 'uuid' THEN _snowflake.cast_sql('NULL', new_id_type, new_id_type, f.is_array)
        WHEN f.is_array AND class = 'text' THEN format('_snowflake.as_bigints(%s::pg_catalog.text[])', col)
        ELSE _snowflake.cast_sql(col, f.base_type, 'int8', f.is_array, or_null => true) END;
    old_value text := CASE  -- a new ID's text cannot be read as a UUID
        WHEN NOT (f.is_late AND kind = 'uuid' AND class = 'text') THEN col
        WHEN f.is_array THEN format('_snowflake.without_bigints(%s::pg_catalog.text[])', col)
        ELSE format('CASE WHEN pg_catalog.num_nulls(%s) = 1 THEN %s END', otherwise, col) END;
    old_id text := _snowflake.cast_sql(old_value, f.base_type, _snowflake.kind_type(kind), f.is_array);
    new_value text;
BEGIN
    new_value := _snowflake.cast_sql(
        format('_snowflake.%s(%L, %s, %s)', CASE WHEN f.is_array THEN 'look_up_each' ELSE 'look_up' END,
               map, old_id, otherwise),
        new_id_type, _snowflake.element_type(f.new_type_id), f.is_array);
    IF f.stays_text AND NOT f.is_array THEN
        RETURN format('CASE WHEN %s THEN %s::pg_catalog.text ELSE %s END',
                      CASE kind WHEN 'text' THEN format('%s::pg_catalog.text = ''''::pg_catalog.text', col)
                      ELSE format('pg_catalog.num_nulls(%s) = 1 AND NOT _snowflake.is_number(%s::pg_catalog.text)',
                                  _snowflake.cast_sql(col, f.base_type, _snowflake.kind_type(kind), or_null => true),
                                  col) END, col, new_value);
    END IF;
    RETURN new_value;
END
$$;

