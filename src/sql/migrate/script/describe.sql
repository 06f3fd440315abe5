-- Describes a schema, so that a script can tell whether it runs on the one that it was made for. The script carries
-- copies of the functions named describe_* and of type_chain(), so they must use nothing else of ours.
--
-- A schema-only copy must be described alike, though a restore parses each printed definition anew. That moves
-- casts to text and drops parentheses, so definitions are printed in the "pretty" form and without those casts.
-- It also reorders a policy's roles, a view's options and an inheriting table's columns, so lists are sorted.

-- A restore can also name a view's unnamed columns, so its query is parsed once more here. But not if it may have a
-- literal of a user's array, row or range type, whose reading can run a domain's check with the caller's rights.
CREATE FUNCTION _snowflake.describe_view(view oid) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    query text := pg_get_viewdef(view, true);
BEGIN
    IF NOT EXISTS (
        WITH RECURSIVE used(type) AS (
            SELECT d.refobjid FROM pg_rewrite r JOIN pg_depend d ON d.objid = r.oid
            WHERE r.ev_class = view AND (d.classid, d.refclassid) = ('pg_rewrite'::regclass, 'pg_type'::regclass)
            UNION
            SELECT t.typbasetype FROM used JOIN pg_type t ON t.oid = used.type)
        SELECT FROM used JOIN pg_type t ON t.oid = used.type LEFT JOIN pg_type element ON element.oid = t.typelem
        WHERE t.oid >= 16384 AND (t.typtype IN ('c', 'r', 'm') OR element.typtype IN ('c', 'r', 'm', 'd')))
    THEN
        EXECUTE format('CREATE TEMPORARY VIEW snowflake_reparsed AS SELECT FROM (%s) q',
                       rtrim(pg_get_viewdef(view), ';'));
        query := pg_get_viewdef(to_regclass('pg_temp.snowflake_reparsed'), true);
        DROP VIEW pg_temp.snowflake_reparsed;
    END IF;
    RETURN (SELECT ROW(query, c.relowner::regrole, ARRAY(
                SELECT unnest(coalesce(c.relacl, acldefault('r', c.relowner)))::text COLLATE "C"
                UNION SELECT a.attname || unnest(a.attacl)::text FROM pg_attribute a WHERE a.attrelid = view
                ORDER BY 1))::text
            FROM pg_class c WHERE c.oid = view);
END
$$;

-- The rules of a column's domains, which it loses with its type.
CREATE FUNCTION _snowflake.describe_domains(type oid) RETURNS text[]
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(
        SELECT ROW(format_type(t.typbasetype, t.typtypmod), t.typnotnull, pg_get_expr(t.typdefaultbin, 0, true), ARRAY(
            SELECT pg_get_constraintdef(k.oid, true) COLLATE "C" FROM pg_constraint k
            WHERE k.contypid = t.oid AND k.contype = 'c' ORDER BY 1))::text
        FROM _snowflake.type_chain(type) t WHERE t.typtype = 'd')
$$;

-- Some servers give each column an option of their own, pg_attver, which differs from database to database.
CREATE FUNCTION _snowflake.describe_relation(rel oid) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (
        SELECT ROW(
            c.relpersistence, c.relreplident, c.relforcerowsecurity, pg_get_expr(c.relpartbound, rel),
            ARRAY(SELECT unnest(c.reloptions) COLLATE "C" ORDER BY 1),
            pg_get_indexdef(rel, 0, true), i.indisclustered, i.indisreplident, s.seqtypid::regtype,
            (SELECT t.spcname FROM pg_tablespace t WHERE t.oid = c.reltablespace),
            ARRAY(SELECT ROW(CASE WHEN i.indrelid IS NULL THEN a.attname END, format_type(a.atttypid, a.atttypmod),
                             a.attcollation::regcollation, a.attnotnull, a.attidentity, a.attgenerated, a.attstattarget,
                             _snowflake.describe_domains(a.atttypid),
                             ARRAY(SELECT o FROM unnest(a.attoptions) o WHERE NOT starts_with(o, 'pg_attver=')))
                  FROM pg_attribute a WHERE a.attrelid = rel AND a.attnum > 0 AND NOT a.attisdropped
                  ORDER BY CASE WHEN c.relkind IN ('r', 'p') THEN a.attname END, a.attnum),
            CASE WHEN rel IN (SELECT prrelid FROM pg_publication_rel) THEN ARRAY(
                SELECT ROW(to_jsonb(p) - 'attnames' - 'rowfilter',
                           ARRAY(SELECT jsonb_array_elements_text(to_jsonb(p) -> 'attnames') COLLATE "C" ORDER BY 1))
                FROM pg_publication_tables p
                WHERE format('%I.%I', p.schemaname, p.tablename) = rel::regclass::text ORDER BY p.pubname) END,
            CASE WHEN c.relkind IN ('v', 'm') THEN _snowflake.describe_view(rel) END)::text
        FROM pg_class c LEFT JOIN pg_index i ON i.indexrelid = rel LEFT JOIN pg_sequence s ON s.seqrelid = rel
        WHERE c.oid = rel);
END
$$;

-- NULL for what the server made by itself, and may have named otherwise in the copy.
CREATE FUNCTION _snowflake.describe_object(class regclass, id oid) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF class = 'pg_publication_rel'::regclass AND current_setting('server_version_num')::int >= 150000 THEN
        RETURN (SELECT concat(pg_get_expr(prqual, prrelid, true)) FROM pg_publication_rel WHERE oid = id);
    END IF;
    RETURN CASE class::text
        WHEN 'pg_class' THEN _snowflake.describe_relation(id)
        WHEN 'pg_attrdef' THEN (SELECT pg_get_expr(adbin, adrelid, true) FROM pg_attrdef WHERE oid = id)
        WHEN 'pg_constraint' THEN (
            SELECT pg_get_constraintdef(id, true) FROM pg_constraint
            WHERE oid = id AND conparentid = 0 AND conislocal AND (contype <> 'n' OR connoinherit OR NOT convalidated))
        WHEN 'pg_rewrite' THEN (
            SELECT ROW(ev_enabled, pg_get_ruledef(id, true))::text FROM pg_rewrite
            WHERE oid = id AND rulename <> '_RETURN')
        WHEN 'pg_trigger' THEN (
            SELECT ROW(tgenabled, pg_get_triggerdef(id, true))::text FROM pg_trigger
            WHERE oid = id AND (NOT tgisinternal OR tgconstraint = 0))
        WHEN 'pg_policy' THEN (
            SELECT ROW(polcmd, polpermissive, pg_get_expr(polqual, polrelid, true),
                       pg_get_expr(polwithcheck, polrelid, true),
                       ARRAY(SELECT DISTINCT unnest(polroles)::regrole::text COLLATE "C" ORDER BY 1))::text
            FROM pg_policy WHERE oid = id)
        WHEN 'pg_proc' THEN (
            SELECT ROW(CASE WHEN prokind <> 'a' THEN pg_get_functiondef(id) END, proowner::regrole, ARRAY(
                SELECT unnest(coalesce(proacl, acldefault('f', proowner)))::text COLLATE "C" ORDER BY 1))::text
            FROM pg_proc WHERE oid = id)
        WHEN 'pg_statistic_ext' THEN (
            SELECT ROW(stxrelid::regclass, stxkind, stxowner::regrole, stxstattarget,
                       pg_get_expr(stxexprs, stxrelid, true),
                       ARRAY(SELECT attname FROM pg_attribute
                             WHERE attrelid = stxrelid AND attnum = ANY (stxkeys) ORDER BY 1))::text
            FROM pg_statistic_ext WHERE oid = id)
        WHEN 'pg_type' THEN NULL
        ELSE '' END;
END
$$;

-- {object: hash of its definition} for some relations and all that depends on them. Views and functions that are
-- made again start with the default privileges, so those count too.
CREATE FUNCTION _snowflake.describe_schema(relations text[]) RETURNS jsonb
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET DateStyle = ISO SET IntervalStyle = postgres
SET TimeZone = UTC SET extra_float_digits = 3 SET bytea_output = hex SET standard_conforming_strings = on
SET quote_all_identifiers = off AS $$
    WITH RECURSIVE object (class, id) AS (
        SELECT 'pg_class'::regclass::oid, to_regclass(r)::oid FROM unnest(relations) r
        UNION
        SELECT next.* FROM object, LATERAL (
            SELECT d.classid, d.objid FROM pg_depend d WHERE (d.refclassid, d.refobjid) = (class, id)
            UNION ALL
            SELECT 'pg_class'::regclass, r.ev_class FROM pg_rewrite r
            WHERE (class, id) = ('pg_rewrite'::regclass, r.oid) AND r.rulename = '_RETURN') next)
    SELECT coalesce(jsonb_object_agg(i.type || ' ' || i.identity, left(encode(sha256(convert_to(concat(
            replace(replace(definition, '::text[]', ''), '::text', ''),
            ARRAY(SELECT description FROM pg_description WHERE (classoid, objoid) = (class, id) ORDER BY 1),
            ARRAY(SELECT label FROM pg_seclabel WHERE (classoid, objoid) = (class, id) ORDER BY 1)
        ), CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)), 'hex'), 16)), '{}')
        || jsonb_build_object('the default privileges of the role that runs this', ARRAY(
            SELECT DISTINCT a.grantee::regrole::text COLLATE "C" FROM pg_default_acl d, aclexplode(d.defaclacl) a
            WHERE pg_get_userbyid(d.defaclrole) = current_user AND d.defaclobjtype IN ('r', 'f') ORDER BY 1))
    FROM object, pg_identify_object(class, id, 0) i, _snowflake.describe_object(class, id) definition
    WHERE i.schema IS DISTINCT FROM 'pg_toast' AND definition IS NOT NULL
$$;
