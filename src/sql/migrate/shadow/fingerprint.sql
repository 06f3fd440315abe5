-- Tells whether tables' definitions have changed since an online migration started. A fingerprint is the same after
-- a dump and restore, and after the extension's schema is renamed. It holds only hashes, never SQL.
--
--     at start:   recorded := schema_fingerprint(schema_items(rels, dependants))
--     later:      schema_changes(schema_items(rels, dependants), recorded)
--
-- A method leaves the items of its own objects out of both.

CREATE TYPE _snowflake.schema_item AS (
    rel    text,
    object text,    -- as a message names it
    kind   text,
    name   name,    -- NULL for a dependant
    hash   text
);

-- pg_get_expr(), without the differences that a restore makes.
CREATE FUNCTION _snowflake.canonical_expression(expression pg_node_tree, rel oid) RETURNS text
    AS 'MODULE_PATHNAME_migrate', 'snowflake_canonical_expression' LANGUAGE c STABLE STRICT;

-- What pg_get_indexdef() says, with canonical expressions, and the tablespace.
CREATE FUNCTION _snowflake.index_fingerprint(index oid) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (
        SELECT concat_ws(
            ',', i.indisunique, i.indnkeyatts, i.indoption, am.amname, c.reloptions, space.spcname,
            nullif(to_jsonb(i)->>'indnullsnotdistinct', 'false'),  -- PostgreSQL 14 has no such column
            _snowflake.canonical_expression(i.indexprs, i.indrelid),
            'WHERE ' || _snowflake.canonical_expression(i.indpred, i.indrelid),
            ARRAY(SELECT concat_ws(' ', (SELECT a.attname FROM pg_attribute a
                                         WHERE (a.attrelid, a.attnum) = (i.indrelid, k.attnum)),
                                   (SELECT o.opcname FROM pg_opclass o WHERE o.oid = k.class), k.coll::regcollation,
                                   (SELECT a.attoptions FROM pg_attribute a
                                    WHERE (a.attrelid, a.attnum) = (index, k.place::int2)))
                  FROM unnest(i.indkey::int2[], i.indclass::oid[], i.indcollation::oid[])
                      WITH ORDINALITY k(attnum, class, coll, place) ORDER BY k.place))
        FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid JOIN pg_am am ON am.oid = c.relam
        LEFT JOIN pg_tablespace space ON space.oid = c.reltablespace WHERE i.indexrelid = index);
END
$$;

CREATE FUNCTION _snowflake.table_definitions(rels oid[])
RETURNS TABLE (rel oid, kind text, name name, identity text, definition text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT a.attrelid, 'column', a.attname, quote_ident(a.attname),
           concat_ws(',', format_type(a.atttypid, a.atttypmod), a.attcollation::regcollation, a.attnotnull,
                     a.attidentity, a.attgenerated, _snowflake.canonical_expression(d.adbin, d.adrelid))
    FROM pg_attribute a LEFT JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (a.attrelid, a.attnum)
    WHERE a.attrelid = ANY (rels) AND a.attnum > 0 AND NOT a.attisdropped
    UNION ALL
    SELECT i.indrelid, 'index', c.relname, c.oid::regclass::text, _snowflake.index_fingerprint(c.oid)
    FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid WHERE i.indrelid = ANY (rels) AND i.indisvalid
    UNION ALL
    SELECT k.conrelid, 'constraint', k.conname, quote_ident(k.conname),
           concat_ws(',', k.convalidated, k.contype = 'c' AND k.connoinherit, k.condeferrable, k.condeferred,
                     nullif(to_jsonb(k)->>'conenforced', 'true'),  -- from PostgreSQL 18
                     CASE k.contype WHEN 'c' THEN _snowflake.canonical_expression(k.conbin, k.conrelid)
                                    WHEN 'x' THEN k.conexclop::regoperator[]::text  -- its index has the rest
                                    ELSE pg_get_constraintdef(k.oid) END)
    FROM pg_constraint k
    WHERE (k.conrelid = ANY (rels) OR k.confrelid = ANY (rels)) AND k.conparentid = 0 AND k.coninhcount = 0
      AND k.contype <> 'n'
    UNION ALL
    SELECT t.tgrelid, 'trigger', t.tgname, quote_ident(t.tgname), NULL
    FROM pg_trigger t WHERE t.tgrelid = ANY (rels) AND NOT t.tgisinternal AND t.tgparentid = 0
    UNION ALL
    SELECT i.inhrelid, 'parent', c.relname, c.oid::regclass::text, NULL
    FROM pg_inherits i JOIN pg_class c ON c.oid = i.inhparent WHERE i.inhrelid = ANY (rels);
END
$$;

-- Views, policies and the like count by name only, since a swap reads their definitions afresh.
CREATE FUNCTION _snowflake.schema_items(rels regclass[], dependants _snowflake.dependant[])
RETURNS _snowflake.schema_item[] LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off
SET DateStyle = ISO SET IntervalStyle = postgres SET TimeZone = UTC SET extra_float_digits = 3
SET bytea_output = hex SET standard_conforming_strings = on SET quote_all_identifiers = off AS $$
DECLARE
    our_qualifier text := _snowflake.extension_schema()::text || '.';
BEGIN
    RETURN ARRAY(
        SELECT ROW(item.rel, item.object, item.kind, item.name, left(encode(sha256(convert_to(
                       replace(concat(item.object, ':', item.definition), our_qualifier, ''), 'UTF8')), 'hex'), 16)
               )::_snowflake.schema_item
        FROM (SELECT t.rel::regclass::text, t.kind || ' ' || t.identity, t.kind, t.name, t.definition
              FROM _snowflake.table_definitions(rels::oid[]) t
              UNION ALL
              SELECT 'dependants', d.kind || ' ' || (pg_identify_object(d.classid, d.objid, 0)).identity, d.kind,
                     NULL, NULL
              FROM unnest(dependants) d WHERE d.kind NOT IN ('index', 'key', 'foreign key', 'check')
        ) item(rel, object, kind, name, definition));
END
$$;

-- {table: [hash, ...]}
CREATE FUNCTION _snowflake.schema_fingerprint(items _snowflake.schema_item[]) RETURNS jsonb
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce(jsonb_object_agg(rel, hashes), '{}')
    FROM (SELECT rel, jsonb_agg(hash) AS hashes FROM unnest(items) GROUP BY rel) tables
$$;

CREATE FUNCTION _snowflake.schema_changes(items _snowflake.schema_item[], fingerprint jsonb)
RETURNS TABLE (object text, problem text) LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT rel, format('the schema has changed since start (%s); undo that, or abort and start again',
                       coalesce('new or different: ' || string_agg(present.object, ', ' ORDER BY present.object),
                                'something has been dropped or renamed'))
    FROM unnest(items) present
    FULL JOIN (SELECT t.key AS rel, jsonb_array_elements_text(t.value) AS hash FROM jsonb_each(fingerprint) t) recorded
        USING (rel, hash)
    WHERE present.hash IS NULL OR recorded.hash IS NULL
    GROUP BY rel ORDER BY rel;
END
$$;
