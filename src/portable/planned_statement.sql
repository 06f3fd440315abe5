-- What a function that the planner runs can learn of the statement that is being planned.

-- While a statement is planned, these include all that it uses.
CREATE FUNCTION _snowflake.locked_relations() RETURNS TABLE (rel oid, writes boolean)
LANGUAGE sql STABLE ROWS 10 SET search_path = pg_catalog, pg_temp AS $$
    SELECT l.relation, bool_or(l.mode = 'RowExclusiveLock') FROM pg_locks l
    WHERE l.pid = pg_backend_pid() AND l.locktype = 'relation' GROUP BY l.relation
$$;

-- The text of the statement that is being planned, in lower case, without comments, and with ? for each string. It is
-- empty for a PL/pgSQL expression. Call this in an assignment of its own, or it finds the statement that calls it.
-- A multi-row INSERT can ask once for each row, so it is also empty unless the text is short and matches `pattern`.
CREATE FUNCTION _snowflake.planned_statement(pattern text, max_bytes int) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    context text;
    frame text[];
    sql text := current_query();
BEGIN
    GET DIAGNOSTICS context = PG_CONTEXT;
    IF octet_length(context) > max_bytes THEN
        RETURN '';
    END IF;
    frame := regexp_match(context, '\n(?:SQL function "(?!snowflake_|settled_)([^\n]*)" (?:during startup|statement)'
                                   '|SQL statement "((?:(?!"\n(?:PL/pg)?SQL ).)*)|(?:PL/pg)?SQL (?:expr|assign))');
    IF frame[1] IS NOT NULL THEN
        SELECT string_agg(coalesce(pg_get_function_sqlbody(p.oid), p.prosrc), ';') INTO sql
        FROM pg_proc p WHERE p.proname = frame[1]::name AND p.provolatile <> 'i';
    ELSIF frame IS NOT NULL THEN
        sql := frame[2];
    ELSIF octet_length(sql) > max_bytes THEN
        RETURN '';
    ELSIF sql ~* '^\s*(explain\M.*)?execute\M' THEN
        SELECT string_agg(s.statement, ';') INTO sql
        FROM pg_prepared_statements s WHERE s.from_sql AND _snowflake.has_name(current_query(), s.name);
    END IF;
    IF sql IS NULL OR octet_length(sql) > max_bytes OR sql !~* pattern THEN
        RETURN '';
    END IF;
    sql := regexp_replace(sql, '(''[^'']*'')|--[^\n]*|/\*(?:[^*]|\*+[^*/])*\*+/', '\1 ', 'g');
    RETURN lower(regexp_replace(sql, '''[^'']*''', '?', 'g') COLLATE "C");
END
$$;

-- A regular expression for parentheses and all that is in them, to a depth of five.
CREATE FUNCTION _snowflake.parentheses_pattern() RETURNS text
LANGUAGE sql IMMUTABLE RETURN repeat('\((?:[^()]|', 4) || '\([^()]*\)' || repeat(')*\)', 4);
