-- Turns the uses of keys into blockers and warnings, one for each object and code.

-- What to do about a column outside the family that meets the key k.
CREATE FUNCTION _snowflake.column_remedy(k _snowflake.key, has_other_keys boolean, rel regclass, col name) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE
        WHEN c.relkind NOT IN ('r', 'p') THEN format('make %s bigint', _snowflake.column_name(rel, col))
        WHEN parent IS NOT NULL
        THEN format('%s holds the key of %s, so migrate both in one call: %s(ARRAY[%L, %L]::regclass[])',
                    _snowflake.column_name(rel, col), parent, _snowflake.public_name('snowflake_migrate_all'),
                    k.tbl, parent)
        ELSE format('%s has no foreign key; if it holds %s, pass also => ARRAY[%s]', _snowflake.column_name(rel, col),
                    _snowflake.column_name(k.tbl, k.col),
                    _snowflake.also_literal(rel, col, k.tbl, has_other_keys, CASE WHEN k.change = 'renumber'
                        THEN quote_ident(_snowflake.type_column(rel, col)) || ' = <its type>' END))
        END
    FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid, LATERAL (
        SELECT min(CASE WHEN x.contype = 'f' THEN x.confrelid ELSE x.conrelid END)::regclass FROM pg_constraint x
        WHERE x.conrelid = c.oid AND x.conkey = ARRAY[a.attnum]
          AND (x.contype = 'f' OR x.contype = 'p' AND (a.atthasdef OR a.attidentity <> ''))) p(parent)
    WHERE c.oid = rel AND a.attname = col
$$;

-- What is wrong with a use of the key k, and the change to make.
CREATE FUNCTION _snowflake.use_fault(u _snowflake.key_use, k _snowflake.key, has_other_keys boolean,
                                     OUT fault text, OUT remedy text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    key text := _snowflake.column_name(k.tbl, k.col);
    col name := (SELECT a.attname FROM pg_attribute a WHERE (a.attrelid, a.attnum) = (u.target, u.attnum));
    gained text := CASE WHEN k.change = 'renumber' AND u.target IN (SELECT _snowflake.table_tree(k.tbl))
                        THEN quote_ident(k.keep_old_as) ELSE 'a shadow' END;
BEGIN
    fault := CASE u.kind
        WHEN 'narrow column' THEN format('it writes %s into %s, which is %s and cannot hold a new ID', key,
                                         _snowflake.column_name(u.target, col), u.type_name)
        WHEN 'narrow variable' THEN format('%s is %s, and cannot hold a new ID of %s', u.variable, u.type_name, key)
        WHEN 'narrow cast' THEN format('it casts %s to %s, which cannot hold a new ID', key, u.type_name)
        WHEN 'product' THEN format('it multiplies %s, which overflows bigint with a new ID', key)
        WHEN 'key assigned' THEN format('it assigns %s itself, so new rows would not get generated IDs', key)
        WHEN 'constant' THEN format('it compares %s with a constant or setting, and will see new IDs instead', key)
        WHEN 'sequence' THEN format('it names sequence %s, which will no longer give %s', u.target::regclass, key)
        WHEN 'lastval' THEN format('it calls lastval(), which will not give the new ID of %s', key)
        WHEN 'row copied' THEN format('it copies a row of %s by position, and that table gains a column, %s',
                                      u.target::regclass, gained)
        WHEN 'row written' THEN format('it makes a row of %s by position, and that table gains a column, %s',
                                       u.target::regclass, gained)
        WHEN 'unread' THEN format('it may use %s, and cannot be checked (%s)', key, u.detail)
        ELSE format('it does not work once %s is %s (%s)', key, k.new_id_type, u.detail) END;
    remedy := CASE
        WHEN col IS NOT NULL THEN _snowflake.column_remedy(k, has_other_keys, u.target, col)
        WHEN u.variable IS NOT NULL THEN format('make %s bigint', u.variable)
                                         || CASE WHEN right(u.type_name, 2) = '[]' THEN '[]' ELSE '' END
        WHEN u.kind = 'no function' THEN format('give %s a bigint argument', u.target::regprocedure)
        WHEN u.kind = 'narrow cast' THEN 'cast it to bigint'
        WHEN u.kind = 'product' THEN 'cast it to numeric first'
        WHEN u.kind = 'key assigned'
        THEN format('remove the assignment, or assign %s()', _snowflake.public_name('snowflake_nextval'))
        WHEN u.kind = 'constant' THEN 'change the constant to match'
        WHEN u.kind IN ('sequence', 'lastval')
        THEN 'use INSERT ... RETURNING, snowflake_nextval() or snowflake_lastval()'
        WHEN u.kind IN ('row copied', 'row written') THEN 'list the columns'
        WHEN u.kind = 'unread' THEN 'see that it keeps the key in bigint'
        ELSE 'change it, or drop it and create it again afterwards' END;
END
$$;

-- The sequences that feed only a key.
CREATE FUNCTION _snowflake.own_sequences(keys _snowflake.key[])
RETURNS TABLE (seq regclass, number int, is_kept boolean)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = on AS $$
    SELECT s.seq, k.number, k.change = 'renumber' AND NOT s.is_identity
    FROM unnest(keys) k, _snowflake.key_sequences(k.tbl, k.col) s WHERE NOT s.is_shared
$$;

-- The uses that matter, each with every key that it concerns. Some kinds name a sequence or a table
-- in place of a key.
CREATE FUNCTION _snowflake.faulty_uses(m _snowflake.migration, uses _snowflake.key_use[])
RETURNS TABLE (u _snowflake.key_use, k _snowflake.key)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = off AS $$
    WITH key AS MATERIALIZED (
        SELECT k, k.number, k.change, c.relnamespace, _snowflake.word_of(c.relname) AS word
        FROM unnest((m.job).keys) k JOIN pg_class c ON c.oid = k.tbl
    ), use AS MATERIALIZED (
        SELECT u, u.* FROM unnest(uses) u WHERE u.kind NOT IN ('reference', 'call')
    ), own AS (
        SELECT f.rel, f.key_number FROM unnest(m.family) f WHERE f.is_key
    ), unread AS (
        SELECT use.u, p.pronamespace, word COLLATE "C"
        FROM use JOIN pg_proc p ON p.oid = use.objid, unnest(_snowflake.words(coalesce(use.statement, p.prosrc))) word
        WHERE use.kind = 'unread' AND use.sources = '{}'
    ), sequence AS (
        SELECT * FROM _snowflake.own_sequences((m.job).keys) WHERE EXISTS (SELECT FROM use WHERE kind = 'sequence')
    ), blamed(u, number) AS (
        SELECT u, unnest(sources) FROM use WHERE kind <> 'sequence'
        UNION
        SELECT ROW(kind, classid, objid, trigger_id, statement, line, sources, is_certain, detail, s.seq, attnum,
                   destination, variable, type_name)::_snowflake.key_use, s.number
        FROM use, unnest(sources) source JOIN sequence s ON s.number = source WHERE kind = 'sequence'
        UNION
        SELECT u, s.number FROM use JOIN sequence s ON s.seq = use.target
        WHERE kind = 'sequence' AND (statement IS NOT NULL OR s.is_kept)  -- else the catalog shows the use
        UNION
        SELECT u, number FROM use JOIN own ON own.rel = use.target JOIN key ON key.number = own.key_number
        WHERE kind = 'row copied' AND key.change = 'renumber' AND statement IS NOT NULL
          AND (destination, number) NOT IN (SELECT o.rel::oid, o.key_number FROM own o) IS NOT FALSE
        UNION
        SELECT u, number FROM use, key  -- shadows are those of one key
        WHERE kind IN ('row copied', 'row written') AND statement IS NOT NULL
          AND cardinality(array_positions(m.shadowed, target::regclass))
              > cardinality(array_positions(m.shadowed, destination::regclass))
        UNION
        SELECT u, min(number) FROM use JOIN pg_proc p ON p.oid = use.objid JOIN key ON key.relnamespace = p.pronamespace
        WHERE kind = 'lastval' AND target IS NULL AND (key.k).kind = 'integer' GROUP BY u
        UNION
        -- A name means the table beside the routine, if there is one.
        SELECT u, number FROM unread JOIN key USING (word)
        WHERE key.relnamespace = unread.pronamespace
           OR (unread.pronamespace, word) NOT IN (SELECT c.relnamespace, _snowflake.word_of(c.relname) FROM pg_class c)
    )
    SELECT u, k FROM blamed JOIN key USING (number)
    WHERE CASE WHEN (u).kind IN ('type error', 'no function') THEN true
               WHEN (u).kind = 'constant' THEN key.change = 'renumber' AND (u).classid <> 'pg_constraint'::regclass
               ELSE key.change <> 'restore' END
$$;

-- The code of the blocker that a use is; NULL if it is only a warning.
CREATE FUNCTION _snowflake.blocker_code(u _snowflake.key_use, k _snowflake.key, activates boolean) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE
        WHEN u.kind IN ('type error', 'no function') AND u.statement IS NULL THEN 'dependant_breaks'
        WHEN NOT u.is_certain OR k.change = 'restore' OR u.classid = 'pg_proc'::regclass AND NOT is_fired THEN NULL
        WHEN u.kind IN ('type error', 'no function', 'row copied') THEN 'trigger_fails'
        WHEN k.change = 'widen' AND (k.generates OR NOT activates) THEN NULL  -- this call brings no larger values
        WHEN u.kind = 'narrow column' THEN 'write_overflows'
        WHEN u.kind = 'key assigned' THEN 'trigger_assigns_key'
        WHEN is_fired AND (u.kind IN ('narrow variable', 'narrow cast') OR u.kind = 'sequence' AND k.change = 'widen')
        THEN 'trigger_fails'
        WHEN u.kind = 'narrow cast' THEN 'cast_overflows' END
    FROM (SELECT EXISTS (SELECT FROM pg_trigger t WHERE t.oid = u.trigger_id AND t.tgenabled IN ('O', 'A'))) t(is_fired)
$$;

CREATE FUNCTION _snowflake.warning_code(u _snowflake.key_use) RETURNS text
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE u.kind
        WHEN 'type error' THEN 'statement_breaks' WHEN 'no function' THEN 'statement_breaks'
        WHEN 'narrow column' THEN 'narrow_column' WHEN 'narrow variable' THEN 'narrow_variable'
        WHEN 'narrow cast' THEN 'narrow_cast' WHEN 'product' THEN 'key_multiplied'
        WHEN 'key assigned' THEN 'key_assigned' WHEN 'constant' THEN 'key_compared'
        WHEN 'sequence' THEN 'sequence_named' WHEN 'lastval' THEN 'lastval'
        WHEN 'row copied' THEN 'row_copied' WHEN 'row written' THEN 'row_copied'
        WHEN 'unread' THEN 'unread_code' END
$$;

-- A blocker in a trigger's function is the trigger's. A fault is told once, with its first
-- statement, and not as a warning too.
CREATE FUNCTION _snowflake.use_findings(m _snowflake.migration, uses _snowflake.key_use[])
RETURNS SETOF _snowflake.finding LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
    WITH judged AS (
        SELECT u, (k).number, blocker, coalesce(blocker, _snowflake.warning_code(u)) AS code,
               CASE WHEN blocker <> 'dependant_breaks' THEN (u).trigger_id END AS trigger_id,
               count(blocker) OVER (PARTITION BY (u).objid, (u).kind, (u).statement, (u).variable, (u).target)
                   AS blockers, k
        FROM _snowflake.faulty_uses(m, uses), _snowflake.blocker_code(u, k, (m.job).activate) blocker
    ), fault AS (
        SELECT code, blocker, trigger_id, (u).classid, (u).objid, array_agg(DISTINCT number) AS numbers,
               (array_agg(u ORDER BY (u).line, number, (u).statement))[1] AS u,
               (array_agg(k ORDER BY (u).line, number, (u).statement))[1] AS k
        FROM judged WHERE blocker IS NOT NULL OR blockers = 0
        GROUP BY code, blocker, trigger_id, (u).classid, (u).objid, (u).kind, (u).variable, (u).target, (u).attnum
    )
    SELECT CASE WHEN blocker IS NULL THEN 'warning' ELSE 'blocker' END, code,
           coalesce(pg_describe_object('pg_trigger'::regclass, trigger_id, 0), pg_describe_object(classid, objid, 0)),
           string_agg(concat(CASE WHEN trigger_id IS NOT NULL THEN format('in function %s, ', objid::regprocedure) END,
                             said.fault, ' (' || nullif(concat_ws(': ', 'line ' || (u).line,
                                                                  _snowflake.excerpt((u).statement)), '') || ')',
                             '; ', said.remedy), E'.\nAlso, ' ORDER BY (u).line, said.fault),
           string_agg(DISTINCT CASE WHEN (u).kind = 'narrow column' AND (k).change = 'widen' THEN (
               SELECT format('ALTER TABLE %s ALTER COLUMN %I TYPE %s', a.attrelid::regclass, a.attname,
                             CASE t.typcategory WHEN 'N' THEN 'bigint' WHEN 'S' THEN 'text' END)
               FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
               WHERE (a.attrelid, a.attnum) = ((u).target, (u).attnum) AND t.typcategory IN ('N', 'S')) END, E';\n'),
           ARRAY(SELECT DISTINCT unnest(n::int[]) FROM unnest(array_agg(numbers::text)) n ORDER BY 1)
    FROM fault, _snowflake.use_fault(u, k, cardinality((m.job).keys) > 1) said
    GROUP BY blocker, code, 3 ORDER BY 3, code
$$;

-- The routines that call one with such a warning, directly or not, and have none of their own.
CREATE FUNCTION _snowflake.caller_warnings(uses _snowflake.key_use[], found _snowflake.finding[])
RETURNS SETOF _snowflake.finding LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
    WITH RECURSIVE call AS MATERIALIZED (
        SELECT DISTINCT pg_describe_object(u.classid, u.objid, 0) AS caller,
               pg_describe_object('pg_proc'::regclass, u.target, 0) AS callee, u.statement
        FROM unnest(uses) u WHERE u.kind = 'call'
    ), warned AS (
        SELECT f.object, f.key_numbers FROM unnest(found) f WHERE f.code IN ('narrow_variable', 'statement_breaks')
    ), reached(object, cause, statement, key_numbers) AS (
        SELECT caller, callee, statement, key_numbers FROM warned JOIN call ON callee = object
        UNION
        SELECT caller, cause, call.statement, key_numbers FROM reached JOIN call ON callee = object
    )
    SELECT DISTINCT ON (object) 'warning', 'caller', object,
           concat('it relies on ', cause, ', which must change', ' (' || _snowflake.excerpt(statement) || ')',
                  '; see that it passes and keeps the key as bigint'), NULL, key_numbers
    FROM reached WHERE object NOT IN (SELECT f.object FROM unnest(found) f) ORDER BY object, cause, statement
$$;

-- Narrow arguments that are named like a reference, in routines with no other warning.
CREATE FUNCTION _snowflake.argument_warnings(m _snowflake.migration, found _snowflake.finding[])
RETURNS SETOF _snowflake.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = off AS $$
    WITH argument AS MATERIALIZED (
        SELECT row_number() OVER ()::int AS place, p.oid, p.pronamespace, a.name, a.type
        FROM _snowflake.users_routines() p,
             unnest(p.proargnames, coalesce(p.proallargtypes, p.proargtypes::oid[])) a(name, type)
        WHERE _snowflake.unmarked(_snowflake.snake_case(a.name)) <> _snowflake.snake_case(a.name)
          AND NOT _snowflake.fits_id(a.type, -1)
          AND p.oid NOT IN (SELECT d.objid FROM pg_depend d WHERE (d.classid, d.deptype) = ('pg_proc'::regclass, 'e'))
    )
    SELECT 'warning', 'narrow_argument', object,
           string_agg(DISTINCT format('argument %I is %s, and is named like a key of %s',
                                      a.name, a.type::regtype, k.tbl), '; ')
           || '; if it holds one, make it bigint', NULL, array_agg(DISTINCT k.number)
    FROM _snowflake.named_keys((m.job).keys, (SELECT array_agg(name ORDER BY place) FROM argument),
                               ARRAY(SELECT pronamespace FROM argument ORDER BY place)) n
    JOIN argument a USING (place) JOIN unnest((m.job).keys) k ON k.number = n.key_number,
    pg_describe_object('pg_proc'::regclass, a.oid, 0) object
    WHERE _snowflake.would_break(k.kind, k.change, _snowflake.type_class(_snowflake.element_type(a.type)), true)
      AND object NOT IN (SELECT f.object FROM unnest(found) f)
    GROUP BY object ORDER BY object
$$;

-- What only warns. `in_code` are the findings of use_findings().
CREATE FUNCTION _snowflake.code_warnings(
    m _snowflake.migration, uses _snowflake.key_use[], in_code _snowflake.finding[])
RETURNS SETOF _snowflake.finding LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT * FROM _snowflake.argument_warnings(m, in_code)
    UNION ALL SELECT * FROM _snowflake.caller_warnings(uses, in_code)
$$;
