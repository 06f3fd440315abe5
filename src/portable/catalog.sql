-- What the extension reads from the catalogs and the planner in C.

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

-- Whether SQL text has a name as a word of its own, in any case.
CREATE FUNCTION _snowflake.has_name(sql text, name text) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN strpos(lower(sql COLLATE "C"), lower(name COLLATE "C")) > 0
    AND sql COLLATE "C" ~* ('(^|\W)' || regexp_replace(name COLLATE "C", '[!-/:-@[-^`{-~]', '\\\&', 'g') || '(\W|$)');

-- The forms of our functions that a call with no layout reaches, or with `every_form` all of them; and the functions
-- that call those. The server notes nothing of what a quoted body calls, so that is searched for the name.
CREATE FUNCTION _snowflake.callers(names text[], every_form boolean) RETURNS oid[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN ARRAY(
        WITH RECURSIVE caller AS (
            SELECT p.oid, p.proname FROM pg_proc p JOIN pg_type t ON t.typnamespace = p.pronamespace
            WHERE t.oid = _snowflake.layout_type() AND p.proname = ANY (names::name[])
                AND (every_form OR p.pronargs = 1 OR p.pronargdefaults > 0)
            UNION
            SELECT next.* FROM caller c, LATERAL (
                SELECT p.oid, p.proname FROM pg_depend d JOIN pg_proc p ON p.oid = d.objid
                WHERE (d.refclassid, d.refobjid, d.classid) = ('pg_proc'::regclass, c.oid, 'pg_proc'::regclass)
                UNION ALL
                SELECT p.oid, p.proname FROM pg_proc p
                WHERE p.oid >= 16384 AND p.pronamespace <> '_snowflake'::regnamespace AND p.provolatile <> 'v'
                    AND _snowflake.has_name(p.prosrc, c.proname)) next)
        SELECT oid FROM caller);
END
$$;

-- The stored definitions that call one of some functions, each with its table or view.
CREATE FUNCTION _snowflake.definitions(functions oid[]) RETURNS TABLE (rel oid, kind text, class oid, id oid, part int)
LANGUAGE plpgsql STABLE ROWS 3 SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY
    SELECT DISTINCT home.rel,
        CASE WHEN d.objsubid > 0 OR d.classid = 'pg_attrdef'::regclass AND home.deptype = 'i' THEN 'generated column'
             WHEN d.classid = 'pg_class'::regclass AND d.objid = home.rel THEN 'partition key'
             WHEN d.classid = 'pg_class'::regclass THEN 'index'
             WHEN d.classid IN ('pg_constraint'::regclass, 'pg_statistic_ext'::regclass) THEN 'check or statistics'
             ELSE 'query' END,
        d.classid, d.objid, d.objsubid
    FROM pg_depend d, LATERAL (
        SELECT o.refobjid, o.deptype FROM pg_depend o
        WHERE (o.classid, o.objid, o.refclassid) = (d.classid, d.objid, 'pg_class'::regclass)
            AND o.deptype IN ('a', 'i') AND NOT EXISTS (
                SELECT FROM pg_class c WHERE (d.classid, d.objid) = (c.tableoid, c.oid) AND c.relkind IN ('r', 'p'))
        UNION ALL
        SELECT c.oid, 'a' FROM pg_class c WHERE (d.classid, d.objid) = (c.tableoid, c.oid) AND c.relkind IN ('r', 'p')
        UNION ALL
        SELECT o.objid, 'a' FROM pg_constraint c JOIN pg_depend o  -- a domain's check
            ON (o.refclassid, o.refobjid, o.classid) = ('pg_type'::regclass, c.contypid, 'pg_class'::regclass)
        WHERE (d.classid, d.objid) = (c.tableoid, c.oid) OFFSET 0) home (rel, deptype)
    WHERE d.refclassid = 'pg_proc'::regclass AND d.refobjid = ANY (functions);
END
$$;

-- While a statement is planned, these include all that it uses.
CREATE FUNCTION _snowflake.locked_relations() RETURNS TABLE (rel oid, writes boolean)
LANGUAGE sql STABLE ROWS 10 SET search_path = pg_catalog, pg_temp AS $$
    SELECT l.relation, bool_or(l.mode = 'RowExclusiveLock') FROM pg_locks l
    WHERE l.pid = pg_backend_pid() AND l.locktype = 'relation' GROUP BY l.relation
$$;

-- The text of the statement that is being planned, in lower case, without comments, and with ? for each string. It is
-- empty for a PL/pgSQL expression. Call this in an assignment of its own, or it finds the statement that calls it.
CREATE FUNCTION _snowflake.planned_statement() RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    context text;
    frame text[];
    sql text := current_query();
BEGIN
    GET DIAGNOSTICS context = PG_CONTEXT;
    frame := regexp_match(context, '\n(?:SQL function "(?!snowflake_|settled_)([^\n]*)" (?:during startup|statement)'
                                   '|SQL statement "((?:(?!"\n(?:PL/pg)?SQL ).)*)|(?:PL/pg)?SQL (?:expr|assign))');
    IF frame[1] IS NOT NULL THEN
        SELECT string_agg(coalesce(pg_get_function_sqlbody(p.oid), p.prosrc), ';') INTO sql
        FROM pg_proc p WHERE p.proname = frame[1]::name AND p.provolatile <> 'i';
    ELSIF frame IS NOT NULL THEN
        sql := frame[2];
    ELSIF sql ~* '^\s*(explain\M.*)?execute\M' THEN
        SELECT string_agg(s.statement, ';') INTO sql
        FROM pg_prepared_statements s WHERE s.from_sql AND _snowflake.has_name(current_query(), s.name);
    END IF;
    IF sql IS NULL OR sql !~* 'snowflake_' THEN
        RETURN '';
    END IF;
    sql := regexp_replace(sql, '(''[^'']*'')|--[^\n]*|/\*(?:[^*]|\*+[^*/])*\*+/', '\1 ', 'g');
    RETURN lower(regexp_replace(sql, '''[^'']*''', '?', 'g') COLLATE "C");
END
$$;

-- A regular expression for parentheses and all that is in them, to a depth of five.
CREATE FUNCTION _snowflake.parentheses_pattern() RETURNS text
LANGUAGE sql IMMUTABLE RETURN repeat('\((?:[^()]|', 4) || '\([^()]*\)' || repeat(')*\)', 4);
