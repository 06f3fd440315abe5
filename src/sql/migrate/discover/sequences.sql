-- The sequences that have fed a key.

CREATE FUNCTION _snowflake.is_view_default(default_id oid) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT EXISTS (SELECT FROM pg_attrdef d JOIN pg_class c ON c.oid = d.adrelid
                   WHERE d.oid = default_id AND c.relkind = 'v')
$$;

-- The sequence in a default like nextval('users_seq'::text), which old schemas have, and which the catalog does not
-- track. A bare name is taken for the sequence beside the table.
CREATE FUNCTION _snowflake.sequence_by_name(tbl regclass, col name) RETURNS oid
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    written text := substring(_snowflake.column_default(tbl, col) FROM '^nextval[(][(]''([^'']+)''::text[)]');
BEGIN
    IF written IS NULL THEN
        RETURN NULL;
    END IF;
    BEGIN  -- a subtransaction is dear once many tables have changed
        RETURN (SELECT s.oid FROM parse_ident(written) parts, pg_class t, pg_class s
                JOIN pg_namespace n ON n.oid = s.relnamespace
                WHERE t.oid = tbl AND s.relname = parts[cardinality(parts)]::name
                  AND coalesce(n.nspname = parts[cardinality(parts) - 1]::name, n.oid = t.relnamespace));
    EXCEPTION WHEN invalid_parameter_value THEN  -- it is no name
        RETURN NULL;
    END;
END
$$;

-- is_shared: another table's column takes its default from it, or may for all that the catalog shows. other_user:
-- something other than a default depends on it, if it is not shared. Views' defaults are left to view_defaults.sql.
CREATE FUNCTION _snowflake.key_sequences(tbl regclass, col name)
RETURNS TABLE (seq regclass, is_identity boolean, is_owned_by_key boolean, is_shared boolean, other_user text)
LANGUAGE plpgsql STABLE ROWS 1 SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY
    WITH key AS (
        SELECT a.attrelid, a.attnum, d.oid AS default_id
        FROM _snowflake.table_tree(tbl) rel
        JOIN pg_attribute a ON a.attrelid = rel AND a.attname = col
        LEFT JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (a.attrelid, a.attnum)
    ), link(seq, deptype) AS (
        SELECT d.objid, d.deptype FROM key JOIN pg_depend d
            ON (d.classid, d.refclassid, d.refobjid, d.refobjsubid)
             = ('pg_class'::regclass, 'pg_class'::regclass, key.attrelid, key.attnum)
        UNION
        SELECT d.refobjid, 'n' FROM key, LATERAL (  -- a join may read all defaults' rows for each partition
            SELECT * FROM pg_depend d WHERE (d.classid, d.objid) = ('pg_attrdef'::regclass, key.default_id) OFFSET 0) d
        WHERE d.refclassid = 'pg_class'::regclass
        UNION
        SELECT named, 't' FROM _snowflake.sequence_by_name(tbl, col) named
    ), fed AS (
        SELECT link.seq, bool_or(deptype = 'i') AS is_identity, bool_or(deptype IN ('a', 'i')) AS is_owned_by_key,
               bool_and(deptype = 't') AS is_untracked
        FROM link JOIN pg_sequence s ON s.seqrelid = link.seq GROUP BY link.seq
    )
    SELECT fed.seq::regclass, is_identity, is_owned_by_key, shared.is_shared,
           CASE WHEN is_identity OR NOT shared.is_shared THEN (
               SELECT min(pg_describe_object(d.classid, d.objid, d.objsubid)) FROM pg_depend d
               WHERE (d.refclassid, d.refobjid, d.deptype) = ('pg_class'::regclass, fed.seq, 'n')
                 AND (d.classid <> 'pg_attrdef'::regclass
                      OR d.objid <> ALL (own.defaults) AND NOT _snowflake.is_view_default(d.objid))) END
    FROM fed, (SELECT array_remove(array_agg(default_id), NULL) FROM key) own(defaults), LATERAL (
        SELECT is_untracked OR EXISTS (
                       SELECT FROM pg_depend d
                       WHERE (d.refclassid, d.refobjid, d.deptype) = ('pg_class'::regclass, fed.seq, 'n')
                         AND d.classid = 'pg_attrdef'::regclass AND d.objid <> ALL (own.defaults)
                         AND NOT _snowflake.is_view_default(d.objid))
               OR NOT is_owned_by_key AND EXISTS (
                   SELECT FROM pg_depend d
                   WHERE (d.classid, d.objid, d.refclassid) = ('pg_class'::regclass, fed.seq, 'pg_class'::regclass))
        OFFSET 0) shared(is_shared)
    ORDER BY fed.seq;
END
$$;

-- What a sequence would give next, were it endless. NULL if the caller cannot tell. Only the sequence's own row
-- shows where one stands that has been restarted and not called since.
CREATE FUNCTION _snowflake.next_value(seq regclass) RETURNS numeric
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    step numeric := (SELECT q.seqincrement FROM pg_sequence q WHERE q.seqrelid = seq);
    next_key numeric;
BEGIN
    IF EXISTS (SELECT FROM pg_class c WHERE c.oid = seq AND (c.relpersistence <> 'p' AND pg_is_in_recovery()
                                                             OR NOT has_schema_privilege(c.relnamespace, 'USAGE')))
    THEN
        RETURN NULL;
    ELSIF has_sequence_privilege(seq, 'SELECT') THEN
        EXECUTE format('SELECT last_value + is_called::int * $1 FROM %s', seq) INTO next_key USING step;
    ELSIF has_sequence_privilege(seq, 'USAGE') THEN
        next_key := pg_sequence_last_value(seq) + step;
    END IF;
    RETURN next_key;
END
$$;

-- A sequence that stays in use for the key, or for its old values, gets room to go on. Citus leaves a copy on its
-- workers when it undistributes the table, and must be told to send the sequence again next time.
CREATE FUNCTION _snowflake.widen_sequence_sql(tbl regclass, col name) RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(SELECT unnest(ARRAY[
                     CASE WHEN _snowflake.has_citus() AND NOT _snowflake.is_on_citus(tbl) THEN format(
                         'SELECT citus_unmark_object_distributed(%L::regclass, %L::regclass, 0, false)',
                         'pg_catalog.pg_class', s.seq) END,
                     format('ALTER SEQUENCE %s AS bigint', s.seq)])
                 FROM _snowflake.key_sequences(tbl, col) s JOIN pg_sequence q ON q.seqrelid = s.seq
                 WHERE NOT s.is_identity AND NOT s.is_shared AND q.seqtypid <> 'int8'::regtype
                   AND _snowflake.owns(s.seq));
END
$$;

-- Whether a column has or owns a sequence, or anything else depends on it.
CREATE FUNCTION _snowflake.is_sequence_in_use(seq regclass) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT EXISTS (SELECT FROM pg_depend d WHERE (d.refclassid, d.refobjid) = ('pg_class'::regclass, seq))
        OR EXISTS (SELECT FROM pg_depend d WHERE (d.classid, d.objid) = ('pg_class'::regclass, seq)
                                             AND d.refclassid IN ('pg_class'::regclass, 'pg_extension'::regclass))
$$;

