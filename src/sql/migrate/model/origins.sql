-- Where a column's values come from, and so which column is a table's key.

-- The names before a parenthesis, as they are written and in lower case.
CREATE FUNCTION _snowflake.called_names(source text) RETURNS SETOF name
LANGUAGE sql IMMUTABLE ROWS 3 SET search_path = pg_catalog, pg_temp AS $$
    SELECT unnest(ARRAY[m[1], lower(m[1])])::name FROM regexp_matches(source, '([[:word:]]+)"? *[(]', 'g') m
$$;

-- Whether an expression draws random values, itself or in users' functions, and uses no sequence or setting. An
-- extension's volatile function, such as uuid-ossp's, cannot be read, and is taken to draw them.
CREATE FUNCTION _snowflake.is_random(expression text) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = on
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN (
        WITH RECURSIVE called(name) AS (
            SELECT _snowflake.called_names(expression) COLLATE "C"
            UNION
            SELECT next COLLATE "C" FROM called, LATERAL (
                SELECT _snowflake.called_names(CASE WHEN l.lanname = 'c' AND p.provolatile = 'v' THEN 'random()'
                                                    ELSE coalesce(pg_get_function_sqlbody(p.oid), p.prosrc) END)
                FROM pg_proc p JOIN pg_language l ON l.oid = p.prolang
                WHERE p.proname = called.name AND p.oid >= 16384) body(next)
        )
        SELECT (bool_or(name IN ('random', 'gen_random_uuid', 'uuidv4', 'uuidv7'))
                AND NOT bool_or(name IN ('nextval', 'snowflake_nextval', 'current_setting'))) IS TRUE
        FROM called);
END
$$;

--   counter    an identity, or nextval() and nothing more
--   generator  this extension
--   random     a random UUID or text
--   other      any other default, such as 1, today's date or a generator of the application's
--   NULL       no default, or a 0 or '' that only stands in for one
CREATE FUNCTION _snowflake.origin_of(rel regclass, col name) RETURNS text
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on
SET quote_all_identifiers = off AS $$
DECLARE
    a pg_attribute := (SELECT x FROM pg_attribute x WHERE (x.attrelid, x.attname) = (rel, col));
    expression text := CASE WHEN a.attgenerated = '' THEN _snowflake.column_default(rel, col) END;
    uncast text := regexp_replace(expression COLLATE "C", '::[[:word:] ."]+([(][0-9,]+[)])?|[()]', '', 'g');
    class text := _snowflake.type_class(_snowflake.base_of(a.atttypid));
BEGIN
    IF a.attidentity <> '' OR uncast COLLATE "C" ~ '^nextval''([^'']|'''')*''$' THEN
        RETURN 'counter';
    ELSIF expression IS NULL OR uncast IN ('0', '''0''', '''''') THEN
        RETURN NULL;
    ELSIF class = 'integer' AND _snowflake.layout_of(rel, col) IS NOT NULL
          OR uncast = _snowflake.public_name('snowflake_nextval') THEN
        RETURN 'generator';
    ELSIF class IN ('uuid', 'text') AND _snowflake.is_random(expression) THEN
        RETURN 'random';
    END IF;
    RETURN 'other';
END
$$;

-- The primary key's only column. Of several, the only one that makes its own values, as in (tenant, id serial),
-- or else the only one that partitioning has not forced into it.
CREATE FUNCTION _snowflake.default_key(tbl regclass) RETURNS name
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    columns name[] := ARRAY(SELECT a.attname FROM pg_constraint k
                            JOIN pg_attribute a ON a.attrelid = k.conrelid AND a.attnum = ANY (k.conkey)
                            WHERE k.conrelid = tbl AND k.contype = 'p');
BEGIN
    IF cardinality(columns) <= 1 THEN
        RETURN columns[1];
    END IF;
    RETURN coalesce(
        (SELECT min(col::text) FROM unnest(columns) col WHERE _snowflake.origin_of(tbl, col) <> 'other'
         HAVING count(*) = 1),
        (SELECT min(col::text) FROM unnest(columns) col WHERE col <> ALL (_snowflake.partition_columns(tbl))
         HAVING count(*) = 1));
END
$$;

CREATE FUNCTION _snowflake.is_django_database() RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT EXISTS (SELECT FROM pg_class c WHERE c.relname = 'django_migrations' AND c.relkind = 'r')
$$;

-- Whether Django or one of its add-ons has the table's model. Those have 32-bit keys, some over a bigint column.
CREATE FUNCTION _snowflake.is_framework_table(tbl regclass) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT c.relname ~ '^(django_.*|auth_(user(_groups|_user_permissions)?|group(_permissions)?|permission))$'
            FROM pg_class c WHERE c.oid = tbl) AND _snowflake.is_django_database();
END
$$;

-- The columns of the caller's own tables that could be a key. NULL stands for all schemas.
CREATE FUNCTION _snowflake.candidate_columns(schemas name[])
RETURNS TABLE (rel regclass, col name, attnum smallint, is_primary boolean, has_source boolean)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH own AS MATERIALIZED (
        SELECT c.oid, _snowflake.default_key(c.oid) AS primary_key
        FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        WHERE c.relkind IN ('r', 'p') AND c.oid >= 16384 AND c.relpersistence <> 't' AND NOT c.relispartition
          AND c.relrewrite = 0 AND n.nspname <> '_timescaledb_internal'
          AND (schemas IS NULL OR n.nspname = ANY (schemas))
          AND pg_has_role(c.relowner, 'USAGE') AND NOT starts_with(c.relname, '_snowflake_')
          AND NOT EXISTS (SELECT FROM pg_depend d
                          WHERE (d.classid, d.objid, d.deptype) = ('pg_class'::regclass, c.oid, 'e'))
    )
    SELECT own.oid::regclass, a.attname, a.attnum, a.attname IS NOT DISTINCT FROM own.primary_key,
           a.attidentity <> '' OR a.atthasdef OR a.atttypid >= 16384
    FROM own JOIN pg_attribute a ON a.attrelid = own.oid
    WHERE a.attnum > 0 AND NOT a.attisdropped AND a.attinhcount = 0
      AND _snowflake.type_class(_snowflake.base_of(a.atttypid)) IS NOT NULL
$$;
