-- Small questions put to the catalog.

CREATE FUNCTION _snowflake.column_name(rel regclass, col name) RETURNS text
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN format('%s.%I', rel, col);
END
$$;

-- `stem`, with a number after it if a relation in rel's schema has that name.
CREATE FUNCTION _snowflake.free_name_beside(rel regclass, stem text) RETURNS name
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    schema regnamespace := (SELECT c.relnamespace FROM pg_class c WHERE c.oid = rel);
    candidate name := stem;
    suffix int := 0;
BEGIN
    WHILE to_regclass(format('%s.%I', schema, candidate)) IS NOT NULL LOOP
        suffix := suffix + 1;
        candidate := substr(('______' || stem)::name::text, 7) || suffix;  -- cut so that the suffix fits
    END LOOP;
    RETURN candidate;
END
$$;

CREATE FUNCTION _snowflake.owns(rel regclass) RETURNS boolean
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN EXISTS (SELECT FROM pg_class c WHERE c.oid = rel AND pg_has_role(c.relowner, 'USAGE'));
END
$$;

-- A type, then each type beneath it if it is a domain.
CREATE FUNCTION _snowflake.type_chain(outermost oid) RETURNS SETOF pg_type
LANGUAGE plpgsql STABLE STRICT ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    link pg_type;
BEGIN
    link.typbasetype := outermost;
    WHILE link.typbasetype <> 0 LOOP  -- a domain cannot be its own base
        SELECT * INTO link FROM pg_type t WHERE t.oid = link.typbasetype;
        RETURN NEXT link;
    END LOOP;
END
$$;

CREATE FUNCTION _snowflake.base_of(outermost oid) RETURNS regtype
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN CASE WHEN outermost < 16384 THEN outermost
                ELSE (SELECT t.oid FROM _snowflake.type_chain(outermost) t WHERE t.typtype <> 'd') END;
END
$$;

-- NULL if there is no such column.
CREATE FUNCTION _snowflake.base_type(rel regclass, col name) RETURNS regtype
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT _snowflake.base_of(a.atttypid) FROM pg_attribute a
            WHERE a.attrelid = rel AND a.attname = col AND a.attnum > 0);
END
$$;

-- The type beneath any domains and, if that is an array, beneath its elements' too.
CREATE FUNCTION _snowflake.element_type(outermost oid) RETURNS regtype
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT CASE WHEN t.typcategory = 'A' THEN _snowflake.base_of(t.typelem) ELSE t.oid::regtype END
            FROM pg_type t WHERE t.oid = _snowflake.base_of(outermost));
END
$$;

-- NULL for a type that can hold no key.
CREATE FUNCTION _snowflake.type_class(base_type regtype) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN CASE WHEN base_type::oid = ANY ('{int2,int4,int8}'::regtype[]::oid[]) THEN 'integer'
            WHEN base_type::oid = ANY ('{text,varchar,bpchar}'::regtype[]::oid[]) THEN 'text'
            WHEN base_type::oid = 'uuid'::regtype::oid THEN 'uuid'
            WHEN base_type::oid = 'numeric'::regtype::oid THEN 'numeric' END;

-- A type as ALTER TABLE takes it.
CREATE FUNCTION _snowflake.type_sql(type_id oid, typmod int, collation_id oid) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT concat(format_type(t.oid, typmod),
                          ' COLLATE ' || nullif(nullif(collation_id, t.typcollation), 0)::regcollation::text)
            FROM pg_type t WHERE t.oid = type_id);
END
$$;

CREATE FUNCTION _snowflake.is_null_constant(expression pg_node_tree) RETURNS boolean
    AS 'MODULE_PATHNAME_migrate', 'snowflake_is_null_constant' LANGUAGE c IMMUTABLE STRICT;

CREATE FUNCTION _snowflake.is_empty_array(expression pg_node_tree) RETURNS boolean
    AS 'MODULE_PATHNAME_migrate', 'snowflake_is_empty_array' LANGUAGE c IMMUTABLE STRICT;

-- The default that a column has, or takes from its domain. NULL for none, and for DEFAULT NULL.
CREATE FUNCTION _snowflake.column_default(rel regclass, col name) RETURNS text
LANGUAGE plpgsql STABLE STRICT SET plan_cache_mode = force_generic_plan
SET search_path = pg_catalog, pg_temp SET DateStyle = ISO SET standard_conforming_strings = on AS $$
BEGIN
    RETURN (SELECT pg_get_expr(expression, coalesce(d.adrelid, 0))
            FROM pg_attribute a
            JOIN pg_type t ON t.oid = a.atttypid
            LEFT JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (a.attrelid, a.attnum),
            coalesce(d.adbin, t.typdefaultbin) expression
            WHERE a.attrelid = rel AND a.attname = col AND NOT _snowflake.is_null_constant(expression));
END
$$;

CREATE FUNCTION _snowflake.owner_of(rel regclass) RETURNS oid
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT c.relowner FROM pg_class c WHERE c.oid = rel);
END
$$;

CREATE FUNCTION _snowflake.extension_of(catalog regclass, id oid) RETURNS name
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT e.extname FROM pg_depend d JOIN pg_extension e ON e.oid = d.refobjid
            WHERE (d.classid, d.objid, d.deptype) = (catalog, id, 'e'));
END
$$;

-- Whether an index, constraint or trigger is one that the shadow method has added.
CREATE FUNCTION _snowflake.is_our_name(name text) RETURNS boolean
LANGUAGE sql IMMUTABLE RETURN coalesce(name COLLATE "C" ~ '_snowflake_[0-9a-f]{8}$'::text, false);

-- A table with its partitions and inheritance children.
CREATE FUNCTION _snowflake.table_tree(root regclass) RETURNS SETOF regclass
LANGUAGE plpgsql STABLE STRICT ROWS 2 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_inherits i WHERE i.inhparent = root) THEN
        RETURN NEXT root;
        RETURN;
    END IF;
    RETURN QUERY
    WITH RECURSIVE tree(rel) AS (
        SELECT root::oid
        UNION
        SELECT unnest(ARRAY(SELECT i.inhrelid FROM pg_inherits i WHERE i.inhparent = tree.rel)) FROM tree
    )
    SELECT rel::regclass FROM tree;
END
$$;

CREATE FUNCTION _snowflake.tree_bytes(root regclass) RETURNS bigint
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT sum(pg_table_size(rel))::bigint FROM _snowflake.table_tree(root) rel);
END
$$;

-- Whether all of a table's rows can be read: it is the caller's, and no part of it is foreign.
CREATE FUNCTION _snowflake.is_readable(root regclass) RETURNS boolean
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN _snowflake.owns(root) AND NOT EXISTS (
        SELECT FROM _snowflake.table_tree(root) part JOIN pg_foreign_table f ON f.ftrelid = part);
END
$$;

CREATE FUNCTION _snowflake.partition_columns(tbl regclass) RETURNS name[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(SELECT DISTINCT a.attname FROM _snowflake.table_tree(tbl) part
                 JOIN pg_partitioned_table p ON p.partrelid = part
                 JOIN pg_attribute a ON a.attrelid = p.partrelid AND a.attnum = ANY (p.partattrs) ORDER BY 1);
END
$$;

-- NULL for a type that is no integer.
CREATE FUNCTION _snowflake.highest_value(integer_type regtype) RETURNS bigint
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE integer_type WHEN 'int2'::regtype THEN 32767 WHEN 'int4'::regtype THEN 2147483647
                             WHEN 'int8'::regtype THEN 9223372036854775807 END
$$;
