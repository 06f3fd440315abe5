-- The layout in which a column generates, and the columns whose values it has.

CREATE FUNCTION _snowflake.layout_type() RETURNS regtype
LANGUAGE sql STABLE RETURN 'snowflake_layout'::regtype;

-- The layout that an expression, as the server prints it, names or generates in; NULL if that cannot be told.
-- It follows functions of no arguments into their RETURN bodies. It runs another function only if that is
-- IMMUTABLE and its owner has the caller's rights already.
CREATE FUNCTION _snowflake.layout_in_expression(expression text) RETURNS text
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    generator text := (SELECT format('%s.snowflake_nextval(', t.typnamespace::regnamespace)
                       FROM pg_type t WHERE t.oid = _snowflake.layout_type());
    literal text := split_part(expression, '''', 2);
    callee pg_proc;
BEGIN
    IF expression = generator || ')' THEN
        RETURN 'default';
    ELSIF starts_with(expression, generator) THEN
        RETURN _snowflake.layout_in_expression(left(substr(expression, length(generator) + 1), -1));
    ELSIF expression = format('%L::text', literal)
        OR starts_with(expression || ', ', format('(%L::text)::%s, ', literal, _snowflake.layout_type()))
    THEN
        RETURN literal;
    END IF;
    SELECT p.* INTO callee FROM pg_proc p
    WHERE p.pronargs = 0 AND p.prorettype IN ('bigint'::regtype, _snowflake.layout_type())
        AND starts_with(expression || ', ', p.oid::regprocedure || ', ');
    IF callee.prosqlbody IS NOT NULL AND starts_with(pg_get_function_sqlbody(callee.oid), 'RETURN ') THEN
        RETURN _snowflake.layout_in_expression(substr(pg_get_function_sqlbody(callee.oid), length('RETURN ') + 1));
    ELSIF callee.prorettype = _snowflake.layout_type() AND callee.provolatile = 'i'
        AND pg_has_role(callee.proowner, current_user, 'USAGE')
    THEN
        EXECUTE format('SELECT %s', callee.oid::regprocedure) INTO literal;
        RETURN literal;
    END IF;
    RETURN NULL;
EXCEPTION WHEN undefined_object OR undefined_function THEN  -- its body needs a search_path
    RETURN NULL;
END
$$;

-- A table attached as a partition need not have the default that fills it, so its ancestors are asked too.
CREATE FUNCTION _snowflake.column_layout(tbl regclass, key name) RETURNS text
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake.layout_text(_snowflake.parse(_snowflake.layout_in_expression(nearest.expression)))
    FROM (SELECT pg_get_expr(d.adbin, d.adrelid)
          FROM (SELECT tbl, 0 UNION ALL SELECT * FROM pg_partition_ancestors(tbl) WITH ORDINALITY) t (rel, distance)
              JOIN pg_attribute a ON a.attrelid = t.rel AND a.attname = key AND a.attgenerated = ''
              JOIN pg_attrdef d ON d.adrelid = a.attrelid AND d.adnum = a.attnum
          ORDER BY t.distance LIMIT 1) nearest (expression)
$$;

CREATE FUNCTION _snowflake.layout_of(tbl regclass, key name) RETURNS snowflake_layout
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    layouts text[];
BEGIN
    IF tbl IS NOT NULL AND key IS NOT NULL
        AND NOT EXISTS (SELECT FROM pg_attribute a WHERE a.attrelid = tbl AND a.attname = key)
    THEN
        RAISE undefined_column USING MESSAGE = format('column "%s" of relation %s does not exist', key, tbl);
    END IF;
    key := coalesce(key, (SELECT a.attname FROM pg_index i, pg_attribute a
                          WHERE i.indrelid = tbl AND i.indisprimary AND i.indnkeyatts = 1
                              AND a.attrelid = tbl AND a.attnum = i.indkey[0]));
    layouts := ARRAY(SELECT DISTINCT layout FROM pg_attribute a, _snowflake.column_layout(tbl, a.attname) layout
                     WHERE a.attrelid = tbl AND a.attname = coalesce(key, a.attname) AND layout IS NOT NULL);
    IF cardinality(layouts) > 1 THEN
        RAISE invalid_parameter_value USING MESSAGE = format('table %s has more than one layout', tbl),
            DETAIL = format('Its columns generate in "%s" and in "%s".', layouts[1], layouts[2]),
            HINT = 'Name the column in the key argument.';
    END IF;
    RETURN layouts[1]::_snowflake.layout;
END
$$;

CREATE FUNCTION snowflake_layout_of(tbl regclass, key name DEFAULT NULL) RETURNS snowflake_layout
LANGUAGE sql STABLE RETURN _snowflake.layout_of(tbl, key);

-- A column, and those whose values it has: its parent tables' columns, and the keys that it references.
CREATE FUNCTION _snowflake.source_columns(of_rel oid, of_col name) RETURNS TABLE (rel oid, col name)
LANGUAGE sql STABLE STRICT ROWS 2 SET search_path = pg_catalog, pg_temp AS $$
    WITH RECURSIVE source (rel, col) AS (
        SELECT of_rel, of_col COLLATE "C"
        UNION
        SELECT next.* FROM source s, LATERAL (
            SELECT i.inhparent, s.col FROM pg_inherits i WHERE i.inhrelid = s.rel
            UNION ALL
            SELECT c.confrelid, referenced.attname
            FROM pg_constraint c JOIN pg_attribute a ON a.attrelid = c.conrelid AND a.attname = s.col
                JOIN pg_attribute referenced ON referenced.attrelid = c.confrelid
                    AND referenced.attnum = c.confkey[array_position(c.conkey, a.attnum)]
            WHERE c.conrelid = s.rel AND c.contype = 'f') next)
    TABLE source
$$;
