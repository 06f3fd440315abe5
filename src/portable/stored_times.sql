-- Keeps the indexes and generated columns that store a decoded time in step with the record of old keys.

CREATE FUNCTION _snowflake.can_read_all(rel oid) RETURNS boolean
LANGUAGE sql STABLE
RETURN (SELECT has_schema_privilege(c.relnamespace, 'USAGE') AND has_table_privilege(rel, 'SELECT')
            AND NOT row_security_active(rel) FROM pg_class c WHERE c.oid = rel);

-- The indexes, generated columns and partition keys that store a decoded time, each with the columns that it decodes.
CREATE FUNCTION _snowflake.stored_times()
RETURNS TABLE (rel regclass, kind text, index regclass, generated name, columns name[])
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT d.rel::regclass, d.kind, i.indexrelid::regclass, g.attname, ARRAY(
        SELECT a.attname FROM pg_attribute a
        WHERE a.attrelid = d.rel AND a.atttypid IN ('bigint'::regtype, 'int'::regtype) AND quote_ident(a.attname) IN (
            SELECT argument[1] FROM regexp_matches(
                coalesce(pg_get_indexdef(i.indexrelid), pg_get_expr(e.adbin, e.adrelid), pg_get_partkeydef(d.rel)),
                '[\w"]\(+("(?:[^"]|"")+"|\w+)[,)]', 'g') argument))
    FROM _snowflake.definitions(_snowflake.callers('{snowflake_timestamp,snowflake_parts,snowflake_json}', true)) d
        JOIN pg_class c ON c.oid = d.rel
        LEFT JOIN pg_index i ON d.kind = 'index' AND i.indexrelid = d.id
        LEFT JOIN pg_attrdef e ON e.adrelid = d.rel AND (e.adnum = d.part OR (e.tableoid, e.oid) = (d.class, d.id))
        LEFT JOIN pg_attribute g ON (g.attrelid, g.attnum) = (e.adrelid, e.adnum)
    WHERE NOT pg_is_other_temp_schema(c.relnamespace)
        AND (d.kind = 'partition key' OR d.kind IN ('index', 'generated column') AND c.relkind IN ('r', 'm'));
END
$$;

-- A condition for the rows that have one of some keys. With no columns, that could be any row.
CREATE FUNCTION _snowflake.has_keys_sql(columns name[], keys int8multirange) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce(string_agg(format('%1$I < %2$L::bigint AND %1$I::bigint <@ %3$L::int8multirange',
                                      col, upper(keys), keys), ' OR '), 'true')
    FROM unnest(columns) col
$$;

-- A table that cannot be read is taken to have none if the columns hold generated IDs, and it is newer than the
-- record, so that no script can have widened them without a trace.
CREATE FUNCTION _snowflake.may_have_keys(tbl regclass, columns name[], keys int8multirange) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
DECLARE
    answer boolean;
BEGIN
    IF isempty(keys) OR NOT (SELECT c.relispopulated FROM pg_class c WHERE c.oid = tbl) THEN
        RETURN false;
    ELSIF _snowflake.can_read_all(tbl) THEN
        EXECUTE format('SELECT EXISTS (SELECT 1 FROM %s WHERE %s)', tbl, _snowflake.has_keys_sql(columns, keys))
        INTO answer;
        RETURN answer;
    END IF;
    RETURN tbl < '_snowflake.old_key_records'::regclass OR columns = '{}' OR EXISTS (
        SELECT FROM unnest(columns) col
        WHERE NOT EXISTS (SELECT FROM _snowflake.source_columns(tbl, col) s
                          WHERE _snowflake.column_layout(s.rel, s.col) IS NOT NULL));
END
$$;

-- Computes a generated column again, by setting the columns that it decodes to themselves. No trigger fires, and no
-- policy hides a row. This runs the table's expressions, so its owner must be trusted.
CREATE FUNCTION _snowflake.regenerate(tbl regclass, col name, columns name[], keys int8multirange) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
DECLARE
    c pg_class := (SELECT t FROM pg_class t WHERE t.oid = tbl);
    assignments text := (
        SELECT string_agg(format('%1$I = %1$I', a.attname), ', ') FROM pg_attribute a
        WHERE a.attrelid = tbl AND a.attnum > 0 AND NOT a.attisdropped AND a.attgenerated = ''
            AND (a.attname = ANY (columns) OR columns = '{}'));
    suspend text;
    resume text;
BEGIN
    IF c.relowner <> _snowflake.edition_owner() AND NOT pg_has_role(c.relowner, current_user, 'USAGE') THEN
        RAISE insufficient_privilege USING MESSAGE = format('column %I of %s stores times of old keys', col, tbl),
            HINT = format('Run SET ROLE %s first, so that it can be computed again.', c.relowner::regrole);
    END IF;
    SELECT string_agg(format('ALTER TABLE ONLY %s %s;', tbl, s.off), ''),
           string_agg(format('ALTER TABLE ONLY %s %s;', tbl, s.back), '') INTO suspend, resume
    FROM (SELECT format('DISABLE TRIGGER %I', t.tgname),
                 format('ENABLE %s TRIGGER %I', CASE t.tgenabled WHEN 'A' THEN 'ALWAYS' END, t.tgname)
          FROM pg_trigger t WHERE t.tgrelid = tbl AND NOT t.tgisinternal AND t.tgenabled IN ('O', 'A')
          UNION ALL
          SELECT 'NO FORCE ROW LEVEL SECURITY', 'FORCE ROW LEVEL SECURITY' WHERE c.relforcerowsecurity) s (off, back);
    EXECUTE format('%s UPDATE ONLY %s SET %s WHERE %s; %s',
                   suspend, tbl, assignments, _snowflake.has_keys_sql(columns, keys), resume);
END
$$;

-- A connection keeps an index's expression as it was folded, until the index is altered while it has that closed.
-- Resetting no option does so for the others, and a rollback of it for this one.
CREATE FUNCTION _snowflake.outdate_index(index regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    alteration CONSTANT text := format('ALTER INDEX %s RESET (snowflake)', index);
BEGIN
    EXECUTE alteration;
    BEGIN
        EXECUTE alteration;
        RAISE SQLSTATE 'SF001';
    EXCEPTION WHEN SQLSTATE 'SF001' THEN
        RETURN;
    END;
END
$$;

-- Brings what stores a time into line with the decoders, now that some keys have none. Indexes go first, since an
-- UPDATE takes them to be right.
CREATE FUNCTION _snowflake.forget_times(keys int8multirange) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s record;
BEGIN
    FOR s IN SELECT * FROM _snowflake.stored_times() t WHERE _snowflake.owns(t.rel) ORDER BY t.index LOOP
        IF s.kind = 'index' THEN
            PERFORM _snowflake.outdate_index(s.index);
        END IF;
        CONTINUE WHEN NOT _snowflake.may_have_keys(s.rel, s.columns, keys);
        PERFORM _snowflake.check_shards_see_old_keys(s.rel);
        IF s.kind = 'index' THEN
            EXECUTE format('REINDEX INDEX %s', s.index);
        ELSIF s.kind = 'generated column' THEN
            PERFORM _snowflake.regenerate(s.rel, s.generated, s.columns, keys);
        END IF;
    END LOOP;
END
$$;
