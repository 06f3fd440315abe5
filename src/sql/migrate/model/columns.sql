-- What the catalog says of a column and its table. The portable edition has these too.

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

-- NULL for a type that is no integer.
CREATE FUNCTION _snowflake.highest_value(integer_type regtype) RETURNS bigint
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE integer_type WHEN 'int2'::regtype THEN 32767 WHEN 'int4'::regtype THEN 2147483647
                             WHEN 'int8'::regtype THEN 9223372036854775807 END
$$;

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

-- A table with its partitions and inheritance children.
CREATE FUNCTION _snowflake.table_tree(root regclass) RETURNS SETOF regclass
LANGUAGE plpgsql STABLE STRICT ROWS 2 SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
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
