-- What the partition functions need, and the extension does in C.

CREATE FUNCTION _snowflake.partition_key(parent regclass) RETURNS name
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    key record;
BEGIN
    SELECT c.relname, a.attname, CASE
        WHEN p.partrelid IS NULL THEN 'It is not a partitioned table.'
        WHEN p.partstrat <> 'r' THEN 'It is partitioned by list or by hash.'
        WHEN p.partnatts <> 1 OR a.attname IS NULL THEN 'Its partition key is an expression, or has several columns.'
        WHEN o.opcintype <> 'bigint'::regtype OR NOT o.opcdefault
            THEN 'Its partition key is not a bigint in the usual order.' END AS fault
    INTO key
    FROM pg_class c
        LEFT JOIN pg_partitioned_table p ON p.partrelid = c.oid
        LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = p.partattrs[0]
        LEFT JOIN pg_opclass o ON o.oid = p.partclass[0]
    WHERE c.oid = parent;
    IF NOT FOUND THEN
        RAISE undefined_table USING MESSAGE = format('relation with OID %s does not exist', parent::oid);
    ELSIF key.fault IS NOT NULL THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('"%s" is not range-partitioned on a bigint column', key.relname),
            DETAIL = key.fault, HINT = 'Create the table with PARTITION BY RANGE (id).';
    END IF;
    RETURN key.attname;
END
$$;

-- SQL can see a bound only as text: FOR VALUES FROM ('123') TO (MAXVALUE), or DEFAULT.
CREATE FUNCTION _snowflake.partition_bounds(parent regclass)
RETURNS TABLE (partition regclass, from_id bigint, to_id bigint, is_default boolean)
LANGUAGE sql STRICT SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake.partition_key(parent);
    SELECT c.oid::regclass, nullif(b.word[4], 'MINVALUE')::bigint, nullif(b.word[6], 'MAXVALUE')::bigint,
        b.word[1] = 'DEFAULT'
    FROM pg_inherits i JOIN pg_class c ON c.oid = i.inhrelid,
        string_to_array(translate(pg_get_expr(c.relpartbound, 0), '()''', ''), ' ') b (word)
    WHERE i.inhparent = parent AND NOT i.inhdetachpending
$$;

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

-- Before PostgreSQL 17 this fails while writers are queued behind our SHARE lock, and then another round is tried.
CREATE FUNCTION _snowflake.try_upgrade_lock(rel regclass) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE format('LOCK TABLE ONLY %s IN ACCESS EXCLUSIVE MODE NOWAIT', rel);
    RETURN true;
EXCEPTION WHEN lock_not_available THEN
    RETURN false;
END
$$;
