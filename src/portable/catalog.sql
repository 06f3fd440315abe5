-- What the partition functions get from the extension's C++.

CREATE FUNCTION _snowflake.partition_key(parent regclass) RETURNS name
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    key record;
BEGIN
    SELECT c.relname, a.attname, CASE
        WHEN p.partrelid IS NULL THEN 'It is not a partitioned table.'
        WHEN p.partstrat <> 'r' THEN 'It is partitioned by list or by hash.'
        WHEN p.partnatts <> 1 OR a.attname IS NULL THEN 'Its partition key is an expression, or has several columns.'
        WHEN o.opcintype <> 'bigint'::regtype OR NOT o.opcdefault
            THEN 'Its partition key is not a bigint in the usual order.' END AS fault
    INTO key
    FROM pg_class c
        LEFT JOIN pg_partitioned_table p ON p.partrelid = c.oid
        LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = p.partattrs[0]
        LEFT JOIN pg_opclass o ON o.oid = p.partclass[0]
    WHERE c.oid = parent;
    IF NOT FOUND THEN
        RAISE undefined_table USING MESSAGE = format('relation with OID %s does not exist', parent::oid);
    ELSIF key.fault IS NOT NULL THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('"%s" is not range-partitioned on a bigint column', key.relname),
            DETAIL = key.fault, HINT = 'Create the table with PARTITION BY RANGE (id).';
    END IF;
    RETURN key.attname;
END
$$;

-- SQL can see a bound only as text: FOR VALUES FROM ('123') TO (MAXVALUE), or DEFAULT.
CREATE FUNCTION _snowflake.partition_bounds(parent regclass)
RETURNS TABLE (partition regclass, from_id bigint, to_id bigint, is_default boolean)
LANGUAGE sql STRICT SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake.partition_key(parent);
    SELECT c.oid::regclass, nullif(b.word[4], 'MINVALUE')::bigint, nullif(b.word[6], 'MAXVALUE')::bigint,
        b.word[1] = 'DEFAULT'
    FROM pg_inherits i JOIN pg_class c ON c.oid = i.inhrelid,
        string_to_array(translate(pg_get_expr(c.relpartbound, 0), '()''', ''), ' ') b (word)
    WHERE i.inhparent = parent AND NOT i.inhdetachpending
$$;

-- Before PostgreSQL 17 this fails while writers are queued behind our SHARE lock, and then another round is tried.
CREATE FUNCTION _snowflake.try_upgrade_lock(rel regclass) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE format('LOCK TABLE ONLY %s IN ACCESS EXCLUSIVE MODE NOWAIT', rel);
    RETURN true;
EXCEPTION WHEN lock_not_available THEN
    RETURN false;
END
$$;
