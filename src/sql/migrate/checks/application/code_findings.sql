-- Turns the uses of keys into blockers and warnings, one for each object and code.

-- What to do about a column outside the family that meets the key k.
CREATE FUNCTION _snowflake.column_remedy(k _snowflake.key, rel regclass, col name) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE
        WHEN c.relkind NOT IN ('r', 'p') THEN format('make %s bigint', _snowflake.column_name(rel, col))
        WHEN parent IS NOT NULL
        THEN format('%s holds the key of %s, so migrate both in one call: %s(ARRAY[%L, %L]::regclass[])',
                    _snowflake.column_name(rel, col), parent, _snowflake.public_name('snowflake_migrate_all'),
                    k.tbl, parent)
        ELSE format('%s has no foreign key; name it in "also" if it holds %s, or else give it room',
                    _snowflake.column_name(rel, col), _snowflake.column_name(k.tbl, k.col))
        END
    FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid, LATERAL (
        SELECT min(CASE WHEN x.contype = 'f' THEN x.confrelid ELSE x.conrelid END)::regclass FROM pg_constraint x
        WHERE x.conrelid = c.oid AND x.conkey = ARRAY[a.attnum]
          AND (x.contype = 'f' OR x.contype = 'p' AND (a.atthasdef OR a.attidentity <> ''))) p(parent)
    WHERE c.oid = rel AND a.attname = col
$$;

-- What is wrong with a use of the key k, and the change to make.
CREATE FUNCTION _snowflake.use_fault(u _snowflake.key_use, k _snowflake.key, OUT fault text, OUT remedy text)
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
        WHEN 'narrow variable' THEN format('%s is %s, too narrow for what it takes from a new ID of %s',
                                           u.variable, u.type_name, key)
        WHEN 'narrow cast' THEN format('it casts %s to %s, which cannot hold a new ID', key, u.type_name)
        WHEN 'narrow input' THEN format('it reads a value for %s as %s, which cannot hold a new ID', key, u.type_name)
        WHEN 'function' THEN format('it passes %s to %s(), which may fail or cut a new ID short', key, u.detail)
        WHEN 'arithmetic'
        THEN format('it applies %s to %s, which overflows or loses digits with a new ID', u.detail, key)
        WHEN 'subscript' THEN format('it uses %s as an array subscript, which a new ID is too large for', key)
        WHEN 'range' THEN format('it %s the numbers between values of %s, and new IDs are billions apart',
                                 CASE u.detail WHEN '-' THEN 'counts' ELSE 'steps through' END, key)
        WHEN 'offset'
        THEN format('it finds rows by adding to or subtracting from %s, and new IDs are billions apart', key)
        WHEN 'embedded' THEN format('it looks for %s inside the values of %s, which keep the old keys', key,
                                    _snowflake.column_name(u.target, col))
        WHEN 'key assigned' THEN format('it assigns %s itself, so %snew rows would not get generated IDs', key,
                                        CASE WHEN NOT u.is_certain THEN 'some ' END)
        WHEN 'constant' THEN format('it names a row by the constant %s, and %s is renumbered',
                                    _snowflake.excerpt(u.detail), key)
        WHEN 'sequence' THEN format('it uses sequence %s, which will no longer give %s', u.target::regclass, key)
        WHEN 'some sequence' THEN format('it calls %s() for a sequence whose name is not recorded', u.detail)
        WHEN 'row copied' THEN format('it copies a row of %s by position, and that table gains a column, %s',
                                      u.target::regclass, gained)
        WHEN 'row written' THEN format('it makes a row of %s by position, and that table gains a column, %s',
                                       u.target::regclass, gained)
        WHEN 'unread' THEN format('it may use %s, and cannot be checked (%s)', key, u.detail)
        ELSE format('it does not work once %s is %s (%s)', key, k.new_id_type, u.detail) END;
    remedy := CASE
        WHEN u.kind = 'embedded'
        THEN format('accept this, and update those values afterwards from %I', k.keep_old_as)
        WHEN col IS NOT NULL THEN _snowflake.column_remedy(k, u.target, col)
        WHEN u.kind = 'narrow variable' AND u.type_name ~ '^(bigint|character)'
        THEN format('make %s %s', u.variable, CASE u.type_name WHEN 'bigint' THEN 'numeric' ELSE 'text' END)
        WHEN u.variable IS NOT NULL THEN format('make %s bigint', u.variable)
                                         || CASE WHEN right(u.type_name, 2) = '[]' THEN '[]' ELSE '' END
        WHEN u.kind = 'no function' AND u.target >= 16384
        THEN format('give %s a bigint argument', u.target::regprocedure)
        WHEN u.kind = 'no function' AND u.target::regproc::text LIKE '%advisory%'
        THEN 'lock by one bigint, such as hashtextextended(''a name'', the key)'
        WHEN u.kind IN ('narrow cast', 'narrow input') THEN 'cast it to a type with room, such as bigint'
        WHEN u.kind IN ('function', 'subscript') THEN 'allow for 19 digits, or use a column with a sequence of its own'
        WHEN u.kind = 'arithmetic' THEN 'cast it to numeric first'
        WHEN u.kind = 'range' THEN 'go by the rows, as in WHERE key > last ORDER BY key LIMIT 1000, or count(*)'
        WHEN u.kind = 'offset' THEN 'go by the rows, as in ORDER BY key DESC OFFSET 1000 LIMIT 1, or lag()'
        WHEN u.kind = 'key assigned'
        THEN format('remove the assignment, or assign %s()', _snowflake.public_name('snowflake_nextval'))
        WHEN u.kind = 'constant' THEN 'find the row by another column'
        WHEN u.kind = 'sequence' THEN 'use the column''s default with INSERT ... RETURNING, or snowflake_nextval()'
        WHEN u.kind = 'some sequence' THEN 'if that is a key''s, use INSERT ... RETURNING or snowflake_nextval()'
        WHEN u.kind IN ('row copied', 'row written') THEN 'list the columns'
        WHEN u.kind = 'unread' THEN 'see that it keeps the key in bigint'
        WHEN u.query_id IS NOT NULL THEN 'change the statement'
        ELSE 'change it, or drop it and create it again afterwards' END;
END
$$;

-- Whether a constant can name a row. Zero and negative numbers mostly stand for none, so the table is asked.
CREATE FUNCTION _snowflake.names_row(k _snowflake.key, constant text) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN constant !~ '^(0|-[0-9]{1,18})$' THEN true ELSE _snowflake.query_as_owner(k.tbl, format(
        'SELECT $1 FROM %s WHERE %I OPERATOR(pg_catalog.=) %L', k.tbl, k.col, constant), '{}') IS NOT NULL END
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
        SELECT u, u.* FROM unnest(uses) u WHERE u.kind NOT IN ('reference', 'other key', 'unparsed')
    ), own AS (
        SELECT f.rel, f.key_number FROM unnest(m.family) f WHERE f.is_key
    ), unread AS (
        SELECT use.u, p.pronamespace, word COLLATE "C"
        FROM use JOIN pg_proc p ON p.oid = use.objid, unnest(_snowflake.words(coalesce(use.statement, p.prosrc))) word
        WHERE use.kind = 'unread' AND use.sources = '{}'
    ), sequence AS (
        SELECT s.seq, s.is_shared, k.number, k.change = 'renumber' AND NOT s.is_identity AS is_kept
        FROM unnest((m.job).keys) k, _snowflake.key_sequences(k.tbl, k.col) s
        WHERE EXISTS (SELECT FROM use WHERE kind IN ('sequence', 'some sequence'))
    ), sequence_use AS (
        SELECT use.*, s.seq, s.number FROM use, unnest(sources) source JOIN sequence s ON s.number = source
        WHERE kind = 'sequence' AND (target = s.seq) IS NOT FALSE
          AND (s.is_shared AND classid = 'pg_attrdef'::regclass) IS NOT TRUE  -- as in an archive made with LIKE
        UNION ALL
        SELECT use.*, s.seq, s.number FROM use JOIN sequence s ON s.seq = use.target
        WHERE CASE WHEN s.is_shared  -- it goes on to serve the other tables
                   THEN kind = 'currval'
                        AND (destination, s.number) IN (SELECT rel::oid, key_number FROM own) IS NOT FALSE
                   ELSE kind = 'sequence' AND (statement IS NOT NULL OR s.is_kept) END  -- else it is sequence_in_use
    ), blamed(u, number) AS (
        SELECT u, unnest(sources) FROM use WHERE kind <> 'sequence'
        UNION
        SELECT ROW('sequence', classid, objid, trigger_id, statement, line, sources, is_certain, detail, seq, attnum,
                   NULL, variable, type_name, query_id, false)::_snowflake.key_use, number FROM sequence_use
        UNION
        SELECT u, (SELECT min(number) FROM sequence) FROM use WHERE kind = 'some sequence'
        UNION
        SELECT u, number FROM use JOIN own ON own.rel = use.target JOIN key ON key.number = own.key_number
        WHERE kind IN ('row copied', 'row written') AND key.change = 'renumber' AND statement IS NOT NULL
          AND (destination, number) NOT IN (SELECT o.rel::oid, o.key_number FROM own o) IS NOT FALSE
        UNION
        SELECT u, number FROM use, key  -- shadows are those of one key
        WHERE kind IN ('row copied', 'row written') AND statement IS NOT NULL
          AND cardinality(array_positions(m.shadowed, target::regclass))
              > cardinality(array_positions(m.shadowed, destination::regclass))
        UNION
        -- A name means the table beside the routine, if there is one.
        SELECT u, number FROM unread JOIN key USING (word)
        WHERE key.relnamespace = unread.pronamespace
           OR (unread.pronamespace, word) NOT IN (SELECT c.relnamespace, _snowflake.word_of(c.relname) FROM pg_class c)
    )
    SELECT u, k FROM blamed JOIN key USING (number)
    WHERE CASE WHEN (u).kind IN ('type error', 'no function') THEN true
               WHEN (u).kind = 'constant' THEN key.change = 'renumber' AND _snowflake.names_row(k, (u).detail)
               WHEN (u).kind = 'embedded' THEN key.change = 'renumber'
               ELSE key.change <> 'restore' END
$$;

-- Whether a fault is evidence that this call does harm. Going back is never held up by code that is stored as text.
CREATE FUNCTION _snowflake.use_blocks(u _snowflake.key_use, k _snowflake.key, activates boolean) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE
        WHEN u.kind IN ('type error', 'no function') AND u.statement IS NULL THEN true
        WHEN u.kind IN ('unread', 'some sequence') OR u.kind = 'key assigned' AND NOT u.is_certain THEN false
        WHEN k.change = 'restore' OR (SELECT t.tgenabled = 'D' FROM pg_trigger t WHERE t.oid = u.trigger_id) THEN false
        WHEN u.kind IN ('type error', 'no function') THEN true
        WHEN u.kind IN ('row copied', 'row written') THEN k.change = 'widen' OR NOT k.generates  -- a column is added
        WHEN k.generates THEN u.is_changed
        ELSE activates OR k.change = 'renumber' END  -- else the values stay as they are
$$;

-- The code for a fault that stops every write of a new row, or every read of one; NULL for any other.
CREATE FUNCTION _snowflake.certain_code(u _snowflake.key_use, k _snowflake.key) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE
        WHEN u.kind IN ('type error', 'no function') AND u.statement IS NULL THEN 'dependant_breaks'
        WHEN NOT u.is_certain OR u.query_id IS NOT NULL OR u.classid = 'pg_proc'::regclass AND NOT is_fired THEN NULL
        WHEN u.kind IN ('type error', 'no function', 'row copied') THEN 'trigger_fails'
        WHEN u.kind = 'narrow column' THEN 'write_overflows'
        WHEN u.kind = 'key assigned' THEN 'trigger_assigns_key'
        WHEN is_fired AND (u.kind IN ('narrow variable', 'narrow cast') OR u.kind = 'sequence' AND k.change = 'widen')
        THEN 'trigger_fails'
        WHEN u.kind = 'narrow cast' THEN 'cast_overflows' END
    FROM (SELECT EXISTS (SELECT FROM pg_trigger t WHERE t.oid = u.trigger_id AND t.tgenabled IN ('O', 'A'))) t(is_fired)
$$;

-- Each fault with its code. An object's other faults go under a certain one's code, so that one word in `accept`
-- serves for the object. A statement that will not parse has no other faults, and one that blocks has no warnings.
CREATE FUNCTION _snowflake.judged_uses(m _snowflake.migration, uses _snowflake.key_use[])
RETURNS TABLE (u _snowflake.key_use, k _snowflake.key, blocks boolean, code text, trigger_id oid)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH fault AS MATERIALIZED (
        SELECT u, k, blocks, CASE WHEN blocks THEN _snowflake.certain_code(u, k) END AS certain,
               (u).kind IN ('type error', 'no function') AS breaks
        FROM _snowflake.faulty_uses(m, uses), _snowflake.use_blocks(u, k, (m.job).activate) blocks
    ), compared AS (
        SELECT *, bool_or(breaks) OVER statement AS any_breaks, bool_or(blocks) OVER statement AS any_blocks,
               min(nullif(certain, 'dependant_breaks')) OVER object AS objects_code,
               min((u).trigger_id) FILTER (WHERE certain IS NOT NULL) OVER object AS objects_trigger
        FROM fault WINDOW object AS (PARTITION BY (u).classid, (u).objid, (u).query_id),
                          statement AS (PARTITION BY (u).classid, (u).objid, (u).query_id, (u).statement, (k).number)
    )
    SELECT u, k, blocks,
           coalesce(certain, CASE WHEN blocks THEN objects_code END,
                    CASE WHEN (u).kind = 'constant' THEN 'key_constant' WHEN (u).kind = 'embedded' THEN 'embedded_key'
                         WHEN (u).kind IN ('unread', 'some sequence') THEN 'unread_code' ELSE 'unsafe_use' END),
           CASE WHEN blocks AND objects_code IS NOT NULL THEN coalesce((u).trigger_id, objects_trigger) END
    FROM compared WHERE (breaks OR certain IS NOT NULL OR NOT any_breaks) AND (blocks OR NOT any_blocks)
$$;

-- The statement that makes room in the column that a use overflows; NULL if there is none.
CREATE FUNCTION _snowflake.use_sql(u _snowflake.key_use, k _snowflake.key) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('ALTER TABLE %s ALTER COLUMN %I TYPE %s', a.attrelid::regclass, a.attname,
                  CASE WHEN t.typcategory = 'S' THEN 'text' WHEN t.oid IN ('int8'::regtype, 'numeric'::regtype)
                       THEN 'numeric' ELSE 'bigint' END)
    FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
    WHERE (a.attrelid, a.attnum) = (u.target, u.attnum) AND t.typcategory IN ('N', 'S')
      AND u.kind = 'narrow column' AND k.change = 'widen'
$$;

-- A fault is told once, with its first statement. One that stops a trigger is the trigger's.
CREATE FUNCTION _snowflake.fault_findings(m _snowflake.migration, uses _snowflake.key_use[])
RETURNS SETOF _snowflake.finding LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
    WITH fault AS (
        SELECT blocks, code, trigger_id, (u).classid, (u).objid, (u).query_id,
               array_agg(DISTINCT (k).number) AS numbers,
               (array_agg(u ORDER BY (u).line, (k).number, (u).statement, (u).detail))[1] AS u,
               (array_agg(k ORDER BY (u).line, (k).number, (u).statement, (u).detail))[1] AS k
        FROM _snowflake.judged_uses(m, uses)
        GROUP BY blocks, code, trigger_id, (u).classid, (u).objid, (u).query_id, coalesce((u).variable, (u).kind),
                 (u).target, (u).attnum
    )
    SELECT CASE WHEN blocks THEN 'blocker' ELSE 'warning' END, code,
           coalesce('client statement ' || query_id, pg_describe_object('pg_trigger'::regclass, trigger_id, 0),
                    pg_describe_object(classid, objid, 0)),
           string_agg(concat(CASE WHEN trigger_id IS NOT NULL THEN format('in function %s, ', objid::regprocedure) END,
                             said.fault, ' (' || nullif(concat_ws(': ', 'line ' || (u).line,
                                                                  _snowflake.excerpt((u).statement)), '') || ')',
                             '; ', said.remedy), E'.\nAlso, ' ORDER BY (u).line, said.fault)
           || CASE WHEN blocks AND query_id IS NOT NULL
                   THEN format('. If no client runs it any more, accept this, or forget it with '
                               'pg_stat_statements_reset(0, 0, %s)', query_id) ELSE '' END,
           string_agg(DISTINCT _snowflake.use_sql(u, k), E';\n'),
           ARRAY(SELECT DISTINCT unnest(n::int[]) FROM unnest(array_agg(numbers::text)) n ORDER BY 1)
    FROM fault, _snowflake.use_fault(u, k) said
    GROUP BY blocks, code, query_id, 3 ORDER BY 3, code
$$;

-- The findings for these uses and for clients' statements. A check that is told as check_fails is not told again.
CREATE FUNCTION _snowflake.use_findings(m _snowflake.migration, uses _snowflake.key_use[])
RETURNS SETOF _snowflake.finding LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH clients AS MATERIALIZED (SELECT * FROM _snowflake.client_uses(m) WHERE cardinality((m.job).keys) > 0)
    SELECT f.* FROM clients c, _snowflake.fault_findings(m, use_findings.uses || c.uses) f
    WHERE CASE WHEN f.code IN ('unsafe_use', 'key_constant', 'embedded_key') AND starts_with(f.object, 'constraint ')
               THEN f.object NOT IN (SELECT x.object FROM _snowflake.check_findings(m) x) ELSE true END
    UNION ALL
    SELECT 'warning', 'client_statements', 'client statements', summary, NULL, NULL FROM clients
$$;
