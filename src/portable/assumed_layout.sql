-- A call with no layout fails where some column of the database would read differently. README.md has the route.

-- The fields that a layout has elsewhere than the default layout has them.
CREATE FUNCTION _snowflake.other_fields(layout _snowflake.parsed_layout) RETURNS text[]
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    usual _snowflake.parsed_layout := _snowflake.preset('default');
BEGIN
    RETURN array_remove(ARRAY[
        CASE WHEN layout.epoch_ms <> usual.epoch_ms OR layout.tick_ms <> usual.tick_ms
               OR layout.time_shift <> usual.time_shift THEN 'time' END,
        CASE WHEN layout.worker_bits <> usual.worker_bits OR layout.worker_shift <> usual.worker_shift
             THEN 'worker' END,
        CASE WHEN layout.sequence_bits <> usual.sequence_bits OR layout.sequence_shift <> usual.sequence_shift
             THEN 'sequence' END], NULL);
END
$$;

-- The layouts that are written in an expression, or in the functions that it calls. Nothing is run, so it takes no
-- privilege and no trust.
CREATE FUNCTION _snowflake.layouts_written(expression text) RETURNS SETOF text
LANGUAGE plpgsql STABLE ROWS 1 SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    layout_pattern CONSTANT text := format('^(?=[\w\s,=:.+-]*$)\s*((%s)\s*($|[\s,].*=)|(epoch|tick|time)\s*=\s*\S)',
                                           array_to_string(_snowflake.preset_names(), '|'));
BEGIN
    RETURN QUERY
    WITH RECURSIVE source (sql) AS (
        SELECT expression COLLATE "C"
        UNION
        SELECT coalesce(pg_get_function_sqlbody(p.oid), p.prosrc)
        FROM source s, regexp_matches(s.sql, '(?:"([^"]+)"|([\w$\x80-\U0010FFFF]+))\s*\(', 'g') call, LATERAL (
            SELECT * FROM pg_proc p WHERE p.proname = coalesce(call[1], lower(call[2]))::name OFFSET 0) p
        WHERE p.oid >= 16384 AND p.proname NOT IN ('snowflake_nextval', 'snowflake_nextvals'))
    SELECT DISTINCT literal[1] FROM source s, regexp_matches(s.sql, '--[^\n]*|''([^'']*)''', 'g') literal
    WHERE literal[1] ~* layout_pattern;
END
$$;

-- False if nothing passes the generator a layout. In most databases that is all the planning of a call has to ask.
CREATE FUNCTION _snowflake.may_name_layouts() RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
BEGIN
    RETURN EXISTS (SELECT FROM pg_proc p WHERE p.proname = 'snowflake_nextval' AND p.pronargs > 0 AND EXISTS (
                       SELECT FROM pg_depend d WHERE (d.refclassid, d.refobjid) = (p.tableoid, p.oid) OFFSET 0))
        OR EXISTS (SELECT FROM pg_proc p WHERE p.oid >= 16384 AND p.prorettype = 'bigint'::regtype
                       AND p.pronamespace <> '_snowflake'::regnamespace AND p.proname <> 'snowflake_lastval'
                       AND p.prosrc ~* 'snowflake_nextval');
END
$$;

-- The columns whose default, or whose domain's, names a layout for the generator. It starts from the few functions
-- that can generate, and reads no other default.
CREATE FUNCTION _snowflake.column_layouts() RETURNS TABLE (rel oid, attnum int, layout text)
LANGUAGE plpgsql STABLE ROWS 5 SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET jit = off AS $$
BEGIN
    RETURN QUERY
    WITH RECURSIVE wrapper AS MATERIALIZED (
        SELECT p.oid, p.proname, p.prosrc FROM pg_proc p
        WHERE p.oid >= 16384 AND p.prorettype = 'bigint'::regtype AND p.provolatile = 'v' AND p.prosrc <> ''
            AND p.pronamespace <> '_snowflake'::regnamespace
    ), used (class, id, part, expression) AS (
        SELECT p.tableoid, p.oid, 0, NULL::text COLLATE "C" FROM pg_proc p
        WHERE p.proname = 'snowflake_nextval' AND p.pronargs > 0
        UNION
        SELECT next.* FROM used u, LATERAL (
            SELECT d.classid, d.objid, d.objsubid, coalesce(
                    (SELECT pg_get_expr(t.typdefaultbin, 0) FROM pg_type t
                     WHERE (t.tableoid, t.oid) = (d.classid, d.objid)), u.expression)
            FROM pg_depend d WHERE (d.refclassid, d.refobjid) = (u.class, u.id) AND u.class <> 'pg_class'::regclass
                AND d.deptype = 'n'
            UNION ALL
            SELECT u.class, w.oid, 0, NULL FROM pg_proc p, wrapper w
            WHERE (p.tableoid, p.oid) = (u.class, u.id) AND _snowflake.has_name(w.prosrc, p.proname)) next
    ), grouped AS (  -- a table's partitions all have the same expression
        SELECT pg_get_expr(d.adbin, 0) AS expression,
            array_agg(d.adrelid) AS rels, array_agg(d.adnum::int) AS attnums
        FROM used u JOIN pg_attrdef d ON (d.tableoid, d.oid) = (u.class, u.id) GROUP BY d.adbin
        UNION ALL
        SELECT u.expression, array_agg(u.id), array_agg(u.part)
        FROM used u JOIN pg_attribute a ON (a.attrelid, a.attnum) = (u.id, u.part) AND NOT a.atthasdef
        WHERE u.class = 'pg_class'::regclass AND u.expression IS NOT NULL GROUP BY u.expression)
    SELECT c.rel, c.attnum, l.layout
    FROM grouped g, _snowflake.layouts_written(g.expression) l (layout), unnest(g.rels, g.attnums) c (rel, attnum)
    WHERE l.layout <> 'default' AND NOT pg_is_other_temp_schema((SELECT relnamespace FROM pg_class WHERE oid = c.rel));
END
$$;

CREATE FUNCTION _snowflake.other_columns(fields text[]) RETURNS TABLE (rel oid, col name, layout text)
LANGUAGE plpgsql STABLE ROWS 5 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    WITH named AS (SELECT * FROM _snowflake.column_layouts()),
        other AS MATERIALIZED (
            SELECT l.layout FROM (SELECT DISTINCT n.layout FROM named n OFFSET 0) l
            WHERE _snowflake.other_fields(_snowflake.parse(l.layout)) && fields)
    SELECT n.rel, (SELECT a.attname FROM pg_attribute a WHERE (a.attrelid, a.attnum) = (n.rel, n.attnum)), n.layout
    FROM named n JOIN other o ON o.layout = n.layout;
END
$$;

-- Whether a view, policy or the like uses some column, and none that has the values of one of other_columns().
CREATE FUNCTION _snowflake.meets_only_default(class oid, id oid, fields text[]) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (
        WITH RECURSIVE used (rel, attnum) AS (
            SELECT d.refobjid, d.refobjsubid FROM pg_depend d
            WHERE (d.classid, d.objid, d.refclassid) = (class, id, 'pg_class'::regclass) AND d.refobjsubid > 0
            UNION
            SELECT d.refobjid, d.refobjsubid
            FROM used u JOIN pg_rewrite r ON r.ev_class = u.rel AND r.rulename = '_RETURN'
                JOIN pg_depend d ON (d.classid, d.objid, d.refclassid) = (r.tableoid, r.oid, 'pg_class'::regclass)
            WHERE d.refobjsubid > 0)
        SELECT EXISTS (TABLE used) AND NOT EXISTS (
            SELECT s.rel, s.col FROM used u JOIN pg_attribute a ON (a.attrelid, a.attnum) = (u.rel, u.attnum),
                _snowflake.source_columns(u.rel, a.attname) s
            INTERSECT
            SELECT o.rel, o.col FROM _snowflake.other_columns(fields) o));
END
$$;

-- Whether the call that is being planned may be one in a stored definition, which must go on working.
CREATE FUNCTION _snowflake.may_be_stored(callee text, fields text[]) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    definition record;
BEGIN
    FOR definition IN
        SELECT * FROM _snowflake.definitions(_snowflake.callers(ARRAY[callee], false)) d
        WHERE d.rel IN (SELECT l.rel FROM _snowflake.locked_relations() l) ORDER BY d.kind = 'query'
    LOOP
        IF definition.kind <> 'query' OR _snowflake.meets_only_default(definition.class, definition.id, fields) THEN
            RETURN true;
        END IF;
    END LOOP;
    RETURN false;
END
$$;

-- Whether a statement's own text calls one of our functions with no layout.
CREATE FUNCTION _snowflake.has_bare_call(statement text, callee text) RETURNS boolean
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    argument text := format('(?:[^(),]|%s)+', _snowflake.parentheses_pattern());
    arguments text := CASE callee WHEN 'snowflake_compose' THEN format('%1$s,%1$s,%1$s', argument) ELSE argument END;
BEGIN
    RETURN statement ~ format('\m%s"?\s*\(%s\)', callee, arguments);
END
$$;

CREATE FUNCTION _snowflake.refuse_assumption(callee text, rel oid, col name, layout text) RETURNS void
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RAISE invalid_parameter_value USING
        MESSAGE = format('%s needs a layout in this database', callee),
        DETAIL = format('Column %I of %s generates IDs in layout %L, which the default layout would misread.',
                        col, rel::regclass, layout),
        HINT = 'Pass the layout of the IDs that you mean. For the default layout, pass ''default''.';
END
$$;

CREATE FUNCTION _snowflake.check_assumption(callee text, statement text) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    fields text[] := CASE WHEN callee IN ('snowflake_timestamp', 'snowflake_min_id', 'snowflake_max_id') THEN '{time}'
                          WHEN callee = 'snowflake_worker' THEN '{worker}'
                          WHEN callee = 'snowflake_sequence' THEN '{sequence}'
                          ELSE '{time,worker,sequence}'::text[] END;
BEGIN
    IF NOT _snowflake.may_name_layouts() THEN
        RETURN;
    ELSIF _snowflake.has_bare_call(statement, callee) OR NOT _snowflake.may_be_stored(callee, fields) THEN
        PERFORM _snowflake.refuse_assumption(callee, o.rel, o.col, o.layout)
        FROM (SELECT * FROM _snowflake.other_columns(fields) ORDER BY rel LIMIT 1) o;
    END IF;
END
$$;

-- A VOLATILE function also sees the columns that the running statement has made.
CREATE FUNCTION _snowflake.check_assumption_anew(callee text, statement text) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM _snowflake.check_assumption(callee, statement);
END
$$;

-- IMMUTABLE so that it runs when a call is planned, and never for a row. A restore has check_function_bodies off.
CREATE FUNCTION _snowflake.assumed_layout(callee text) RETURNS snowflake_layout
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    statement text;
BEGIN
    -- may_name_layouts() cannot see a default that the running statement has made.
    IF NOT _snowflake.may_name_layouts() AND pg_stat_get_xact_tuples_inserted('pg_attrdef'::regclass) = 0 THEN
        RETURN 'default';
    ELSIF _snowflake.is_copying_definition() THEN
        RETURN 'default';
    END IF;
    statement := _snowflake.planned_statement('snowflake_', max_bytes => 16384);
    IF current_setting('check_function_bodies') = 'off' AND statement !~ '^\s*(select|with|insert|update|delete)\M' THEN
        RETURN 'default';
    ELSIF statement ~ '\mgenerated\s+always\s+as\s*\(' THEN
        PERFORM _snowflake.check_assumption_anew(callee, statement);
    ELSE
        PERFORM _snowflake.check_assumption(callee, statement);
    END IF;
    RETURN 'default';
END
$$;

-- The layout of snowflake_nextval(). That is the default of many columns, so only a statement that spells it out and
-- writes to a table with other times fails. A multi-row INSERT plans it for each row, and even fetching a long
-- statement's text is slow. So only the first few calls that are planned for a client's statement look at that.
CREATE FUNCTION _snowflake.assumed_generator() RETURNS _snowflake.parsed_layout
LANGUAGE plpgsql IMMUTABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    started text := extract(epoch FROM statement_timestamp());
    tally text := coalesce(current_setting('snowflake_portable.planned_calls', true), '');  -- started, and a + for each
    statement text;
BEGIN
    IF NOT starts_with(tally, started) THEN
        tally := started;
    ELSIF length(tally) >= length(started) + 16 THEN
        RETURN _snowflake.preset('default');
    END IF;
    IF to_regproc('_snowflake.is_citus_worker') IS NULL THEN  -- a Citus worker with a part of the edition
        PERFORM _snowflake.prepare_node();
    END IF;
    tally := set_config('snowflake_portable.planned_calls', tally || '+', true);
    statement := _snowflake.planned_statement('snowflake_nextval', max_bytes => 16384);
    IF statement ~ '\msnowflake_nextval"?\s*\(\s*\)' AND statement ~ '\m(insert|update)\M'
        AND statement !~ '\m(create|alter)\s+table\M'
    THEN
        PERFORM _snowflake.refuse_assumption('snowflake_nextval', o.rel, o.col, o.layout)
        FROM _snowflake.other_columns('{time}') o JOIN pg_class c ON c.oid = o.rel
        WHERE _snowflake.has_name(statement, c.relname)
            AND o.rel IN (SELECT l.rel FROM _snowflake.locked_relations() l WHERE l.writes);
    END IF;
    RETURN _snowflake.preset('default');
END
$$;

-- The first key of the advisory lock that is held to change our functions. The second is 0.
CREATE FUNCTION _snowflake.edition_lock() RETURNS int
LANGUAGE sql IMMUTABLE RETURN hashtext('snowflake portable edition');

-- Any change of a schema's row makes every connection plan its statements again, once that commits.
CREATE FUNCTION _snowflake.outdate_plans() RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS 'GRANT USAGE ON SCHEMA _snowflake TO PUBLIC';

-- IMMUTABLE so that a connection reads them once, and again after outdate_plans().
CREATE FUNCTION _snowflake.announced_fields() RETURNS text[]
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- A standby cannot read the table, and a Citus worker has none until it first generates.
    IF pg_is_in_recovery() OR to_regclass('_snowflake.announcements') IS NULL THEN
        RETURN '{}'::text[];
    END IF;
    RETURN ARRAY(SELECT unnest(a.fields) FROM _snowflake.announcements a WHERE a.made_in = _snowflake.database_oid());
END
$$;

-- A plan that assumed the default layout does not notice a new column. So the first statement that generates in
-- such a column's layout outdates all plans. It waits for nobody, and if it cannot be done now a later one does it.
CREATE FUNCTION _snowflake.announce_fields() RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '10ms' AS $$
DECLARE
    fields text[];
BEGIN
    fields := ARRAY(SELECT DISTINCT unnest(_snowflake.other_fields(_snowflake.parse(l.layout)))
                    FROM (SELECT DISTINCT layout FROM _snowflake.column_layouts()) l);
    IF fields <@ _snowflake.announced_fields() OR NOT pg_try_advisory_xact_lock(_snowflake.edition_lock(), 0) THEN
        RETURN;
    END IF;
    INSERT INTO _snowflake.announcements VALUES (_snowflake.database_oid(), fields);
    PERFORM _snowflake.run_ddl('SELECT _snowflake.outdate_plans()', everywhere => false);
EXCEPTION WHEN OTHERS THEN  -- a read-only transaction, or an event trigger's refusal, must not fail the statement
    RETURN;
END
$$;

-- parse(), for the generator.
CREATE FUNCTION _snowflake.announced(layout text) RETURNS _snowflake.parsed_layout
LANGUAGE plpgsql IMMUTABLE STRICT SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    parsed _snowflake.parsed_layout;
BEGIN
    IF to_regproc('_snowflake.is_citus_worker') IS NULL THEN  -- as in assumed_generator()
        PERFORM _snowflake.prepare_node();
    END IF;
    parsed := _snowflake.parse(layout);
    IF NOT _snowflake.other_fields(parsed) <@ _snowflake.announced_fields() THEN
        PERFORM _snowflake.announce_fields();
    END IF;
    RETURN parsed;
END
$$;
