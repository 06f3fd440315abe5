-- The relations that a migration must lock to change its columns.

CREATE FUNCTION _snowflake.lock_set(m _snowflake.migration) RETURNS regclass[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(
        SELECT wanted.rel
        FROM (SELECT f.rel FROM unnest(m.family) f WHERE f.changes OR f.is_key
              UNION SELECT d.rel FROM unnest(m.dependants) d
              UNION SELECT _snowflake.table_tree(side)
                    FROM unnest(m.dependants) d JOIN pg_constraint k ON k.oid = d.objid,
                         unnest(ARRAY[k.conrelid, k.confrelid]) side
                    WHERE d.kind = 'foreign key'
              UNION SELECT s.seq FROM unnest((m.job).keys) k, _snowflake.key_sequences(k.tbl, k.col) s
                    WHERE (s.is_owned_by_key OR NOT s.is_shared)  -- other nodes must be able to tell their positions
                      AND NOT _snowflake.is_on_citus(k.tbl)) wanted
        JOIN pg_class c ON c.oid = wanted.rel
        WHERE pg_has_role(c.relowner, 'USAGE') AND NOT pg_is_other_temp_schema(c.relnamespace)
        ORDER BY 1);
END
$$;

-- Takes the locks of a migration that are not held yet. Returns all that are held, or NULL if none
-- was missing. What must change may grow while we wait, so callers read it again until then.
CREATE FUNCTION _snowflake.lock_more(m _snowflake.migration, held regclass[], round int) RETURNS regclass[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    wanted regclass[] := _snowflake.lock_set(m);
BEGIN
    IF NOT EXISTS (SELECT unnest(wanted) EXCEPT SELECT unnest(held)) THEN
        RETURN NULL;
    ELSIF round > 10 THEN
        RAISE lock_not_available
            USING MESSAGE = format('objects that depend on %s keep appearing', _snowflake.job_name(m.job)),
            HINT = 'Migrate when no other schema change is running.';
    END IF;
    PERFORM _snowflake.lock(m.job, wanted, 'ACCESS EXCLUSIVE');
    RETURN held || wanted;
END
$$;
