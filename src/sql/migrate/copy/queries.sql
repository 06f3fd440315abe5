-- The queries that convert rows. They run under the user's search path, which checks may rely on.

-- The swap validates these checks on empty tables, so each row is checked as it is copied.
CREATE FUNCTION _snowflake.copy_checks(rel regclass, changes _snowflake.column_change[]) RETURNS SETOF pg_constraint
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT * FROM pg_constraint k
    WHERE k.conrelid = rel AND k.contype = 'c' AND k.convalidated
      AND (0::int2 || ARRAY(SELECT c.attnum FROM unnest(changes) c)) && k.conkey
$$;

CREATE FUNCTION _snowflake.copy_code_stamp(rel regclass, changes _snowflake.column_change[]) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake.code_stamp(
        ARRAY[rel::oid], ARRAY(SELECT k.oid FROM _snowflake.copy_checks(rel, changes) k),
        ARRAY(SELECT c.new_type_id::oid FROM unnest(changes) c
              WHERE _snowflake.base_of(c.new_type_id) <> c.new_type_id))
$$;

CREATE FUNCTION _snowflake.copy_checks_sql(rel regclass, changes _snowflake.column_change[]) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp
SET DateStyle = ISO SET IntervalStyle = postgres SET TimeZone = UTC SET extra_float_digits = 3
SET bytea_output = hex SET standard_conforming_strings = on AS $$
    SELECT string_agg(
        format('CASE WHEN (%s) IS FALSE THEN _snowflake.refuse_row(%L) ELSE true END', pg_get_expr(k.conbin, rel),
               format('a row of %s would violate check constraint "%s" after the migration', rel, k.conname)),
        ' AND ' ORDER BY k.conname)
    FROM _snowflake.copy_checks(rel, changes) k
$$;

-- A cast would make 7 of 007. The review refuses such text, and this does for rows that are written later.
CREATE FUNCTION _snowflake.spelling_check_sql(f _snowflake.member, kind text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('CASE WHEN %s COLLATE pg_catalog."C" OPERATOR(pg_catalog.<>) %s '
                  'THEN _snowflake.refuse_row(%L) ELSE true END', spelt,
                  _snowflake.cast_sql(_snowflake.cast_sql(spelt, 'text', 'int8', f.is_array), 'int8', 'text',
                                      f.is_array),
                  format('a value of %s would not stay the same as a bigint', _snowflake.column_name(f.rel, f.col)))
    FROM format(CASE WHEN f.stays_text AND NOT f.is_array
                     THEN 'CASE WHEN %s AND _snowflake.is_number(%s) THEN %2$s END' ELSE 'CASE WHEN %s THEN %s END' END,
                coalesce(_snowflake.condition_sql(f), 'true'),
                _snowflake.cast_sql(quote_ident(f.col), f.base_type, 'text', f.is_array)) spelt
    WHERE f.changes AND _snowflake.type_class(f.base_type) = 'text'
      AND CASE WHEN f.remaps THEN kind IN ('integer', 'digits') ELSE NOT f.stays_text END
$$;

-- `columns` are those of the migrated table, as copy_columns() gives them. `changes` are this table's, and
-- `old_row_checks` is a condition on its present columns. Checks may read a virtual column, or one that the
-- swap drops; both are stored as NULL. A column that stays as it is has no cast, and so names no type.
CREATE FUNCTION _snowflake.copy_query(source regclass, columns jsonb, changes _snowflake.column_change[],
    old_row_checks text)
RETURNS text LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (
        SELECT format('SELECT ctid%s FROM (SELECT ctid, tableoid%s FROM ONLY %s%s) %I%s',
                      string_agg(format(CASE WHEN n.is_stored THEN ', %I' ELSE ', NULL::%2$s AS %1$I' END, n.name,
                                        n.type), '' ORDER BY n.attnum),
                      string_agg(format(CASE WHEN c.attnum IS NULL AND n.type = format_type(was.atttypid, was.atttypmod)
                                             THEN ', %s' ELSE ', (%s)::%s AS %I' END,
                                        coalesce(c.new_value, quote_ident(old.col), quote_ident(n.name)), n.type,
                                        n.name), '' ORDER BY n.attnum) FILTER (WHERE NOT n.is_dropped)
                      || coalesce(string_agg(', ' || quote_ident(was.attname), '' ORDER BY n.attnum)
                                  FILTER (WHERE n.is_dropped), ''),
                      source, ' WHERE ' || old_row_checks, (SELECT r.relname FROM pg_class r WHERE r.oid = source),
                      ' WHERE ' || _snowflake.copy_checks_sql(source, changes))
        FROM jsonb_to_recordset(columns) n(attnum smallint, name name, type text, is_dropped boolean, is_stored boolean)
        LEFT JOIN pg_attribute was ON (was.attrelid, was.attnum) = (source, n.attnum) AND NOT was.attisdropped
        LEFT JOIN unnest(changes) c ON c.attnum = n.attnum
        LEFT JOIN unnest(changes) old ON old.keep_old_as = n.name);
END
$$;

CREATE FUNCTION _snowflake.copy_columns(rel regclass) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT jsonb_agg(jsonb_build_object(
                'attnum', a.attnum, 'name', a.attname, 'is_dropped', a.attisdropped,
                'is_stored', NOT a.attisdropped AND a.attgenerated <> 'v',
                'type', CASE WHEN a.attisdropped THEN '_snowflake.dropped_column'
                             ELSE format_type(a.atttypid, a.atttypmod) END))
            FROM pg_attribute a WHERE a.attrelid = rel AND a.attnum > 0);
END
$$;
