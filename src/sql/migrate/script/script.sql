-- The one-call method's steps as a script, for a database that has the portable edition. It is made on a
-- schema-only copy, so whatever depends on rows is left for the script to find out.

-- Quotes text with dollars, and a tag that does not occur in it.
CREATE FUNCTION _snowflake.dollar_quoted(body text, tag text) RETURNS text
LANGUAGE plpgsql IMMUTABLE STRICT SET search_path = pg_catalog, pg_temp AS $function$
BEGIN
    WHILE strpos(body, '$' || tag) > 0 LOOP
        tag := tag || '_';
    END LOOP;
    RETURN format('$%1$s$%2$s$%1$s$', tag, body);
END
$function$;

CREATE FUNCTION _snowflake.script_lines(steps _snowflake.step[]) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT string_agg(format(E'\n    -- %s\n%s', translate(s.object || ': ' || s.action, E'\r\n', '  '), (
            SELECT string_agg(format(E'    EXECUTE %s;\n', _snowflake.dollar_quoted(statement, 'sql')), '')
            FROM unnest(s.statements) statement)), '' ORDER BY s.ordinality)
    FROM unnest(steps) WITH ORDINALITY s
$$;

-- Statements that make temporary copies of some of our functions, which call each other.
CREATE FUNCTION _snowflake.carried_functions(names text[]) RETURNS text[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT regexp_replace(pg_get_functiondef(('_snowflake.' || name)::regproc),
                                       '_snowflake[.](?=' || array_to_string(names, '|') || ')',
                                       'pg_temp.snowflake_', 'g')
                 FROM unnest(names) name)
$$;

-- Defines pg_temp.snowflake_check_schema(), which fails unless the schema is the one that the script was made for.
CREATE FUNCTION _snowflake.schema_check_steps(m _snowflake.migration) RETURNS SETOF _snowflake.step
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    relations text[] := ARRAY(SELECT unnest(_snowflake.lock_set(m))::text
                              UNION SELECT f.rel::text FROM unnest(m.family) f);
    body text := format($body$
DECLARE
    differences text;
BEGIN
    SELECT string_agg(key || CASE WHEN here.value IS NULL THEN ' is missing here'
                                  WHEN copy.value IS NULL THEN ' was not in the copy' ELSE ' differs' END,
                      E'\n' ORDER BY key)
    INTO differences
    FROM jsonb_each(pg_temp.snowflake_describe_schema(%L)) here FULL JOIN jsonb_each(%L) copy USING (key)
    WHERE here.value IS DISTINCT FROM copy.value;
    IF differences IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = 'this database''s schema does not match the one that the script was made for',
            DETAIL = differences,
            HINT = 'Make the script again, on a new copy with the same owners, grants and PostgreSQL version.';
    END IF;
END$body$, relations, jsonb_pretty(_snowflake.describe_schema(relations)));
BEGIN
    RETURN QUERY SELECT * FROM _snowflake.step_of('check', 'schema', 'check that it matches the copy''s',
        _snowflake.carried_functions(
            '{type_chain,describe_domains,describe_view,describe_relation,describe_object,describe_schema}') || ARRAY[
        'CREATE FUNCTION pg_temp.snowflake_check_schema() RETURNS void LANGUAGE plpgsql AS '
            || _snowflake.dollar_quoted(body, 'check'),
        'SELECT pg_temp.snowflake_check_schema()'], NULL);
END
$$;

-- Forced row-level security is lifted while the keys are read.
CREATE FUNCTION _snowflake.old_key_lines(m _snowflake.migration) RETURNS text
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT concat(_snowflake.script_lines(ARRAY(SELECT s FROM _snowflake.row_security_steps(m.family, false) s)),
                  string_agg(_snowflake.record_lines(m, k), '' ORDER BY k.number),
                  _snowflake.script_lines(ARRAY(SELECT s FROM _snowflake.row_security_steps(m.family, true) s)))
    FROM unnest((m.job).keys) k
$$;

-- The rewrites, between the steps of not_null_sql(). The script finds those for itself, since a restore does not keep
-- which partitions have a NOT NULL of their own. It does so before it drops any key, as the extension does.
CREATE FUNCTION _snowflake.change_lines(m _snowflake.migration, steps _snowflake.step[]) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    rewrites int[] := array_positions(ARRAY(SELECT s.code FROM unnest(steps) s), 'rewrite');
    first int := rewrites[1];
    last int := rewrites[cardinality(rewrites)];
    parents jsonb := (SELECT jsonb_agg(jsonb_build_object('rel', c.rel, 'col', c.col)) FROM unnest(m.changes) c
                      WHERE c.is_root AND c.rel IN (SELECT i.inhparent FROM pg_inherits i));
BEGIN
    IF parents IS NULL OR current_setting('server_version_num')::int < 180000 THEN
        RETURN _snowflake.script_lines(steps);
    END IF;
    RETURN format($lines$%s
    FOR around IN
        SELECT s.* FROM jsonb_to_recordset(%L) c (rel regclass, col name), pg_temp.snowflake_not_null_sql(rel, col) s
    LOOP
        parting := parting || around.before;
        joining := joining || around.after;
    END LOOP;
    DROP FUNCTION pg_temp.snowflake_not_null_sql, pg_temp.snowflake_notes_sql, pg_temp.snowflake_labels_sql,
        pg_temp.snowflake_table_tree;
%s
    BEGIN
        FOREACH statement IN ARRAY parting LOOP EXECUTE statement; END LOOP;
    EXCEPTION WHEN object_not_in_prerequisite_state THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = 'a partition has a NOT NULL of its own on an identity', DETAIL = SQLERRM,
            HINT = 'Detach the partition and attach it again, and then each one below it. Then run this again.';
    END;
%s
    FOREACH statement IN ARRAY joining LOOP EXECUTE statement; END LOOP;
%s$lines$,
        _snowflake.script_lines(ARRAY(SELECT s FROM _snowflake.step_of(
            'not_null', 'child tables', 'find the NOT NULLs to part from their parent''s during the rewrite',
            _snowflake.carried_functions('{table_tree,labels_sql,notes_sql,not_null_sql}'), NULL) s)),
        parents, _snowflake.script_lines(steps[:first - 1]), _snowflake.script_lines(steps[first:last]),
        _snowflake.script_lines(steps[last + 1:]));
END
$$;

CREATE FUNCTION _snowflake.script_body(m _snowflake.migration) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    steps _snowflake.step[] := ARRAY(SELECT s FROM _snowflake.one_call_steps(m) s);
BEGIN
    RETURN format($body$
DECLARE
    caller_path text := pg_catalog.current_setting('search_path');
    populated text[];
    view text;
    routine pg_catalog.pg_proc;
    first_id bigint;
    highest bigint;
    patience interval;
    around record;
    parting text[] := '{}';
    joining text[] := '{}';
    statement text;
BEGIN
    SET LOCAL search_path = pg_catalog;
    PERFORM set_config('search_path', concat_ws(', ', 'pg_catalog', nullif(caller_path, '')), true),
        set_config('lock_timeout', %L, true), set_config('default_tablespace', '', true),
        set_config('check_function_bodies', 'off', true), set_config('standard_conforming_strings', 'on', true),
        set_config('array_nulls', 'on', true), set_config('transform_null_equals', 'off', true),
        set_config('xmloption', 'content', true), set_config('row_security', 'on', true);
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = 'this script needs a READ COMMITTED transaction';
    ELSIF to_regproc('_snowflake.record_old_keys') IS NULL THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = 'this script needs a later release of snowflake',
            HINT = 'Install or update either edition in this database first.';
    END IF;
%s%s
    -- More can begin during a long wait, so it is repeated.
    patience := nullif(current_setting('lock_timeout')::interval, '0') * %s;
    FOR pass IN 1..3 LOOP
        PERFORM pg_temp.snowflake_snapshots_await(patience);
    END LOOP;
%s
    -- It may have changed while we waited.
    PERFORM pg_temp.snowflake_check_schema();
    DROP FUNCTION pg_temp.snowflake_check_schema, pg_temp.snowflake_describe_schema, pg_temp.snowflake_describe_object,
        pg_temp.snowflake_describe_relation, pg_temp.snowflake_describe_view, pg_temp.snowflake_describe_domains,
        pg_temp.snowflake_type_chain;
    populated := ARRAY(SELECT name FROM unnest(%L::text[]) name
                       WHERE (SELECT c.relispopulated FROM pg_class c WHERE c.oid = name::regclass));
%s%s
    FOREACH view IN ARRAY populated LOOP
        EXECUTE format('REFRESH MATERIALIZED VIEW %%1$s; ANALYZE %%1$s', view);
    END LOOP;
    -- An open connection keeps the old types in a compiled routine until that is altered.
    FOR routine IN SELECT p.* FROM pg_proc p JOIN pg_language l ON l.oid = p.prolang
                   WHERE l.lanname = 'plpgsql' AND pg_has_role(p.proowner, 'USAGE')
                       AND NOT pg_is_other_temp_schema(p.pronamespace)
    LOOP
        EXECUTE format('ALTER ROUTINE %%s SECURITY %%s', routine.oid::regprocedure,
                       CASE WHEN routine.prosecdef THEN 'DEFINER' ELSE 'INVOKER' END);
    END LOOP;
    PERFORM pg_temp.snowflake_snapshots_check(patience);
    DROP FUNCTION pg_temp.snowflake_snapshots_check, pg_temp.snowflake_snapshots_await,
        pg_temp.snowflake_snapshots_reason_to_keep, pg_temp.snowflake_snapshots_held;
    PERFORM set_config('search_path', caller_path, true);
END
$body$,
        (m.job).lock_timeout,
        _snowflake.script_lines(ARRAY(SELECT s FROM _snowflake.schema_check_steps(m) s)),
        _snowflake.script_lines(ARRAY(SELECT s FROM _snowflake.step_of(
            'check', 'older transactions', 'wait for them, since they would see the rewritten tables as empty',
            _snowflake.carried_functions('{snapshots_held,snapshots_reason_to_keep,snapshots_await,snapshots_check}'),
            NULL) s)),
        (m.job).retries + 1::bigint,
        _snowflake.script_lines(ARRAY(SELECT s FROM unnest(steps) s WHERE s.stage = 'lock')),
        ARRAY(SELECT d.rel::text FROM unnest(m.dependants) d WHERE d.kind = 'materialized view' ORDER BY d.position),
        _snowflake.old_key_lines(m),
        _snowflake.change_lines(m, ARRAY(SELECT s FROM unnest(steps) s
                                         WHERE s.stage NOT IN ('lock', 'contents') AND s.code <> 'not_null')));
END
$$;

CREATE FUNCTION _snowflake.script(request _snowflake.request) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET DateStyle = ISO SET IntervalStyle = postgres
SET extra_float_digits = 3 SET standard_conforming_strings = on AS $$
DECLARE
    job _snowflake.job := _snowflake.follow_references(_snowflake.job_of(request));
    assessed record;
BEGIN
    SELECT * INTO assessed FROM _snowflake.assess(_snowflake.discover(job), ARRAY(
        SELECT ROW('blocker', 'not_a_widening', _snowflake.column_name(k.tbl, k.col),
                   'a script can only widen an integer key; converting or renumbering one needs the extension',
                   NULL, ARRAY[k.number])::_snowflake.finding
        FROM unnest(job.keys) k WHERE k.kind <> 'integer' OR k.change <> 'widen'));
    job := (assessed.m).job;
    -- The copy need not be able to generate IDs.
    PERFORM _snowflake.refuse(job, ARRAY(SELECT f FROM unnest(assessed.findings) f WHERE f.code <> 'generator'));
    PERFORM _snowflake.print_warnings(assessed.findings);
    IF cardinality(job.keys) = 0 THEN
        RETURN '-- There is no key to migrate.';
    END IF;
    RETURN format(E'-- Migrates %s to snowflake IDs. Run it as the tables'' owner.\n'
                  '-- It is one statement, so it succeeds or fails whole.\nDO %s;',
                  translate(_snowflake.job_name(job), E'\r\n', '  '),
                  _snowflake.dollar_quoted(_snowflake.script_body(assessed.m), 'migration'));
END
$$;
