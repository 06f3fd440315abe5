-- How stored objects and clients' statements use a job's keys. src/pg/migrate/application/flow.h reads them.

-- The first four arrays describe the columns that hold keys, and the next two the objects to read.
CREATE FUNCTION _snowflake.follow_keys(
    rels oid[], attnums smallint[], new_types oid[], are_keys boolean[], classids oid[], objids oid[], search_path text)
RETURNS SETOF _snowflake.key_use AS 'MODULE_PATHNAME_migrate', 'snowflake_follow_keys' LANGUAGE c STABLE STRICT
SET client_min_messages = error;

CREATE FUNCTION _snowflake.follow_statements(
    rels oid[], attnums smallint[], new_types oid[], are_keys boolean[], ids bigint[], texts text[], search_path text)
RETURNS SETOF _snowflake.key_use AS 'MODULE_PATHNAME_migrate', 'snowflake_follow_statements' LANGUAGE c STABLE STRICT
SET client_min_messages = error;

CREATE FUNCTION _snowflake.words(source text) RETURNS text[]
    AS 'MODULE_PATHNAME_migrate', 'snowflake_words' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;

-- A word that any text which spells the name must have; '' if the name has none.
CREATE FUNCTION _snowflake.word_of(spelled name) RETURNS text
LANGUAGE sql IMMUTABLE STRICT RETURN coalesce((_snowflake.words(spelled::text))[1], '') COLLATE "C";

-- The routines whose source the catalog has, other than the server's and our internal ones.
CREATE FUNCTION _snowflake.users_routines() RETURNS SETOF pg_proc
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT * FROM pg_proc p
    WHERE p.oid >= 16384 AND p.pronamespace <> '_snowflake'::regnamespace
      AND p.prolang NOT IN (SELECT l.oid FROM pg_language l WHERE l.lanname IN ('c', 'internal'))
$$;

-- The application's own routines, each with the words by which it can name a relation or another routine.
CREATE FUNCTION _snowflake.routine_words() RETURNS TABLE (oid oid, name text, types oid[], words text[])
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT p.oid, _snowflake.word_of(p.proname), p.proargtypes::oid[] || p.prorettype,
           _snowflake.words(p.prosrc) || ''::text || ARRAY(
               SELECT _snowflake.word_of(callee.proname)
               FROM pg_depend d JOIN pg_proc callee ON callee.oid = d.refobjid
               WHERE p.prosqlbody IS NOT NULL
                 AND (d.classid, d.objid, d.refclassid) = ('pg_proc'::regclass, p.oid, 'pg_proc'::regclass))
    FROM _snowflake.users_routines() p
    WHERE p.prokind IN ('f', 'p') AND p.prorettype <> 'event_trigger'::regtype
      AND p.oid NOT IN (SELECT d.objid FROM pg_depend d WHERE (d.classid, d.deptype) = ('pg_proc'::regclass, 'e'))
$$;

-- The routines that may use these relations: by a name in their text, by an argument or result, or
-- by calling one that may. This only narrows down what is parsed.
CREATE FUNCTION _snowflake.routines_near(rels oid[], more_words text[]) RETURNS SETOF oid
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH RECURSIVE routine AS MATERIALIZED (
        SELECT r.oid, r.name COLLATE "C", r.types, r.words FROM _snowflake.routine_words() r
    ), mention AS MATERIALIZED (
        SELECT DISTINCT r.name, word COLLATE "C" FROM routine r, unnest(r.words) word
    ), rel AS (
        SELECT c.relname, c.reltype FROM unnest(rels) id JOIN pg_class c ON c.oid = id
    ), taking AS (
        SELECT r.oid, r.name FROM routine r, unnest(r.types) type WHERE type IN (SELECT reltype FROM rel)
    ), wanted(word) AS (
        SELECT _snowflake.word_of(relname) COLLATE "C" FROM rel
        UNION SELECT unnest(more_words)
        UNION SELECT name FROM taking
        UNION SELECT mention.name FROM wanted JOIN mention USING (word)
    )
    SELECT r.oid FROM routine r, unnest(r.words) word WHERE word COLLATE "C" IN (SELECT w.word FROM wanted w)
    UNION SELECT oid FROM taking
$$;

-- The routines, each as itself or as the function of each of its triggers, and all triggers on rels.
CREATE FUNCTION _snowflake.code_objects(rels oid[], routines oid[]) RETURNS TABLE (classid oid, objid oid)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'pg_proc'::regclass::oid, p.oid FROM unnest(routines) id JOIN pg_proc p ON p.oid = id
    WHERE p.prorettype <> 'trigger'::regtype
    UNION ALL
    SELECT 'pg_trigger'::regclass::oid, t.oid FROM pg_trigger t
    WHERE NOT t.tgisinternal AND t.tgparentid = 0 AND NOT _snowflake.is_our_name(t.tgname)
      AND (t.tgrelid IN (SELECT unnest(rels)) OR t.tgfoid IN (SELECT unnest(routines)))
$$;

CREATE FUNCTION _snowflake.path_text(schemas name[]) RETURNS text
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce(string_agg(quote_ident(schema), ', '), '') FROM unnest(schemas) schema
$$;

-- What is built on the family's columns that keep their type, directly or through views. These are no dependants,
-- but they will meet larger values all the same. A view is given as a relation.
CREATE FUNCTION _snowflake.undisturbed_objects(m _snowflake.migration) RETURNS TABLE (classid oid, objid oid)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH RECURSIVE object(classid, objid, attnum) AS (
        SELECT 'pg_class'::regclass::oid, f.rel::oid, f.attnum FROM unnest(m.family) f WHERE NOT f.changes
        UNION
        SELECT CASE WHEN r.oid IS NULL THEN d.classid ELSE o.classid END, coalesce(r.ev_class, d.objid), NULL
        FROM object o JOIN pg_depend d ON (d.refclassid, d.refobjid) = (o.classid, o.objid)
        LEFT JOIN pg_rewrite r ON (d.classid, d.objid, '1') = ('pg_rewrite'::regclass, r.oid, r.ev_type)
        WHERE o.classid = 'pg_class'::regclass AND (d.refobjsubid = o.attnum) IS NOT FALSE
          AND d.classid <> 'pg_attrdef'::regclass
    )
    SELECT o.classid, o.objid FROM object o WHERE o.attnum IS NULL
$$;

-- The family's tables, and the views over them.
CREATE FUNCTION _snowflake.relations_of(m _snowflake.migration) RETURNS oid[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT f.rel::oid FROM unnest(m.family) f
                 UNION SELECT d.rel FROM unnest(m.dependants) d WHERE d.kind IN ('view', 'materialized view')
                 UNION SELECT c.oid FROM _snowflake.undisturbed_objects(m) o JOIN pg_class c ON c.oid = o.objid
                       WHERE o.classid = 'pg_class'::regclass AND c.relkind IN ('v', 'm'))
$$;

-- The sequences that the keys' tables own or draw on.
CREATE FUNCTION _snowflake.sequences_near(keys _snowflake.key[]) RETURNS SETOF pg_class
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT * FROM pg_class c
    WHERE c.relkind = 'S' AND c.oid IN (
        SELECT d.objid FROM pg_depend d
        WHERE (d.classid, d.refclassid) = ('pg_class'::regclass, 'pg_class'::regclass)
          AND d.refobjid IN (SELECT k.tbl FROM unnest(keys) k)
        UNION
        SELECT d.refobjid FROM unnest(keys) k JOIN pg_attrdef a ON a.adrelid = k.tbl
        JOIN pg_depend d ON (d.classid, d.objid) = ('pg_attrdef'::regclass, a.oid))
$$;

-- The stored trees that call these routines, and what is built on the views among them. A view is given as a relation.
CREATE FUNCTION _snowflake.callers_of(routines oid[]) RETURNS TABLE (classid oid, objid oid)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH RECURSIVE object(classid, objid) AS (
        SELECT 'pg_proc'::regclass::oid, p.oid FROM unnest(routines) id JOIN pg_proc p ON p.oid = id
        WHERE p.prorettype <> 'trigger'::regtype
        UNION
        SELECT coalesce(a.tableoid, CASE WHEN r.oid IS NULL THEN d.classid ELSE 'pg_class'::regclass::oid END),
               coalesce(a.oid, r.ev_class, d.objid)
        FROM object o JOIN pg_depend d ON (d.refclassid, d.refobjid) = (o.classid, o.objid)
        LEFT JOIN pg_rewrite r ON (d.classid, d.objid, '1') = ('pg_rewrite'::regclass, r.oid, r.ev_type)
        LEFT JOIN pg_attrdef a  -- PostgreSQL 14 records a generated column's calls under the column
               ON (d.classid, d.objid, d.objsubid) = ('pg_class'::regclass, a.adrelid, a.adnum)
        WHERE o.classid IN ('pg_proc'::regclass, 'pg_class'::regclass) AND d.classid <> 'pg_proc'::regclass
          AND (d.objsubid = 0 OR a.oid IS NOT NULL)
    )
    SELECT o.classid, o.objid FROM object o WHERE o.classid <> 'pg_proc'::regclass
$$;

-- What names one of those sequences or calls one of these routines, and the defaults and generated columns of the
-- family's tables. A key's own default, and a view's, are the migration's to replace.
CREATE FUNCTION _snowflake.indirect_users(m _snowflake.migration, routines oid[]) RETURNS TABLE (classid oid, objid oid)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN r.oid IS NULL THEN d.classid ELSE d.refclassid END, coalesce(r.ev_class, d.objid)
    FROM _snowflake.sequences_near((m.job).keys) s
    JOIN pg_depend d ON (d.refclassid, d.refobjid, d.deptype) = ('pg_class'::regclass, s.oid, 'n')
    LEFT JOIN pg_rewrite r ON (d.classid, d.objid, '1') = ('pg_rewrite'::regclass, r.oid, r.ev_type)
    UNION
    SELECT * FROM _snowflake.callers_of(routines)
    UNION
    SELECT 'pg_attrdef'::regclass, a.oid FROM pg_attrdef a WHERE a.adrelid IN (SELECT f.rel FROM unnest(m.family) f)
    EXCEPT
    SELECT 'pg_attrdef'::regclass, a.oid FROM pg_attrdef a JOIN pg_class c ON c.oid = a.adrelid
    WHERE c.relkind = 'v'
       OR (a.adrelid, a.adnum) IN (SELECT f.rel::oid, f.attnum FROM unnest(m.family) f WHERE f.is_key)
$$;

-- Reads these objects and these statements; either pair of arrays may be NULL. NULL if there are no uses.
CREATE FUNCTION _snowflake.read_uses(
    m _snowflake.migration, classids oid[], objids oid[], query_ids bigint[], queries text[])
RETURNS _snowflake.key_use[] LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH held AS MATERIALIZED (
        SELECT row_number() OVER ()::int AS place, f.rel::oid, f.attnum, bool_or(f.is_key) AS is_key,
               coalesce(min(f.new_type_id::oid) FILTER (WHERE f.changes), a.atttypid) AS new_type,
               array_agg(f.key_number) AS key_numbers, bool_or(f.changes) AS changes
        FROM unnest(m.family) f JOIN pg_attribute a ON (a.attrelid, a.attnum) = (f.rel, f.attnum)
        GROUP BY f.rel, f.attnum, a.atttypid
    ), use AS MATERIALIZED (
        SELECT DISTINCT u.*
        FROM (SELECT array_agg(rel ORDER BY place), array_agg(attnum ORDER BY place),
                     array_agg(new_type ORDER BY place), array_agg(is_key ORDER BY place) FROM held) h(r, a, t, k),
        LATERAL (
            SELECT * FROM _snowflake.follow_keys(h.r, h.a, h.t, h.k, classids, objids,
                                                 _snowflake.path_text((m.job).search_path))
            UNION ALL  -- a client's search_path is not recorded
            SELECT * FROM _snowflake.follow_statements(h.r, h.a, h.t, h.k, query_ids, queries, _snowflake.path_text(
                (m.job).search_path || ARRAY(
                    SELECT DISTINCT n.nspname FROM unnest((m.job).keys) k JOIN pg_class c ON c.oid = k.tbl
                    JOIN pg_namespace n ON n.oid = c.relnamespace ORDER BY 1)))) u
    ), source AS (
        SELECT s.sources, array_agg(DISTINCT number) AS key_numbers, bool_or(held.changes) AS changes
        FROM (SELECT DISTINCT sources FROM use) s, unnest(s.sources) p(place) JOIN held USING (place),
             unnest(held.key_numbers) number
        GROUP BY s.sources
    )
    SELECT array_agg(ROW(kind, classid, objid, trigger_id, statement, line, coalesce(source.key_numbers, '{}'),
                         is_certain, detail, target, attnum, destination, variable, type_name, query_id,
                         coalesce(source.changes, false))::_snowflake.key_use)
    FROM use LEFT JOIN source USING (sources)
$$;

-- Reads what the catalog stores about the family, and these routines. NULL if there are no uses.
CREATE FUNCTION _snowflake.key_uses(m _snowflake.migration, routines oid[]) RETURNS _snowflake.key_use[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake.read_uses(m, array_agg(classid), array_agg(objid), NULL, NULL)
    FROM (SELECT d.classid::oid, d.objid FROM unnest(m.dependants) d WHERE d.kind NOT IN ('foreign key', 'key')
          UNION SELECT * FROM _snowflake.undisturbed_objects(m)
          UNION SELECT * FROM _snowflake.indirect_users(m, routines)
          UNION SELECT * FROM _snowflake.code_objects(_snowflake.relations_of(m), routines)) object
$$;

-- A statement on one line, and short enough to read.
CREATE FUNCTION _snowflake.excerpt(statement text) RETURNS text
LANGUAGE sql IMMUTABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN length(line) > 160 THEN left(line, 157) || '...' ELSE line END
    FROM array_to_string(array_remove(string_to_array(translate(statement, E'\n\r\t', '   '), ' '), ''), ' ') line
$$;

-- The routines to read, and the words besides tables' names by which they are found.
CREATE FUNCTION _snowflake.routines_of(m _snowflake.migration) RETURNS oid[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT _snowflake.routines_near(_snowflake.relations_of(m), ARRAY(
        SELECT _snowflake.word_of(s.relname) FROM _snowflake.sequences_near((m.job).keys) s)))
$$;
