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

-- A table as a FROM item that any other can be joined to. Citus joins only colocated tables by itself.
CREATE FUNCTION _snowflake.joinable_sql(rel regclass, VARIADIC columns name[]) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN _snowflake.is_on_citus(rel)
                THEN format('(SELECT DISTINCT %s FROM %s OFFSET 0)', string_agg(DISTINCT quote_ident(col), ', '), rel)
                ELSE rel::text END
    FROM unnest(columns) col
$$;

-- How a statement starts that alters one table of a tree. TimescaleDB passes a hypertable's on to its chunks, and takes
-- none for them, so theirs is NULL.
CREATE FUNCTION _snowflake.alter_only_sql(rel regclass) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN _snowflake.stored_by(rel) IS DISTINCT FROM 'timescaledb' THEN 'ALTER TABLE ONLY ' || rel::text
                WHEN NOT _snowflake.is_chunk(rel) THEN 'ALTER TABLE ' || rel::text END
$$;

CREATE FUNCTION _snowflake.is_chunk(rel regclass) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT EXISTS (SELECT FROM pg_inherits i WHERE i.inhrelid = rel)
       AND _snowflake.stored_by(rel) IS NOT DISTINCT FROM 'timescaledb'
$$;

-- NULL where the rows are in Citus's shards.
CREATE FUNCTION _snowflake.tree_bytes(root regclass) RETURNS bigint
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT sum(pg_table_size(rel))::bigint FROM _snowflake.table_tree(root) rel
            WHERE NOT _snowflake.is_on_citus(root));
END
$$;
