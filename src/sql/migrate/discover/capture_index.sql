-- Captures indexes, and the constraints that have one. They are dropped and made again rather than
-- left to ALTER TABLE, which forgets the names and settings of a partitioned index's parts.

CREATE FUNCTION _snowflake.create_index_sql(index oid) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN t.spcname IS NULL THEN definition
                ELSE format('%s TABLESPACE %I%s', left(definition, length(definition) - length(predicate)),
                            t.spcname, predicate) END
    FROM pg_index i
    JOIN pg_class c ON c.oid = i.indexrelid
    LEFT JOIN pg_tablespace t ON t.oid = c.reltablespace,
    pg_get_indexdef(index) definition,
    coalesce(' WHERE ' || pg_get_expr(i.indpred, i.indrelid), '') predicate
    WHERE i.indexrelid = index
$$;

-- pg_get_constraintdef leaves out the tablespace, and a key's storage parameters.
CREATE FUNCTION _snowflake.capture_key(d _snowflake.dependant) RETURNS _snowflake.dependant
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    k record;
BEGIN
    SELECT x.conname, x.contype, c.oid::regclass AS index, c.relname, c.reloptions, t.spcname,
           c.relkind = 'i' AND NOT i.indisexclusion AS adopts_index, pg_get_constraintdef(x.oid) AS definition,
           format('ALTER TABLE ONLY %s ADD CONSTRAINT %I ', d.rel, x.conname) AS add,
           concat(CASE WHEN x.condeferrable THEN ' DEFERRABLE' END,
                  CASE WHEN x.condeferred THEN ' INITIALLY DEFERRED' END) AS timing
    INTO k
    FROM pg_constraint x
    JOIN pg_index i ON i.indexrelid = x.conindid
    JOIN pg_class c ON c.oid = x.conindid
    LEFT JOIN pg_tablespace t ON t.oid = c.reltablespace
    WHERE x.oid = d.objid;
    d.drop_sql := format('ALTER TABLE %s DROP CONSTRAINT %I', d.rel, k.conname);
    d.settings_sql := _snowflake.notes_sql(format('CONSTRAINT %I ON %s', k.conname, d.rel), d.classid, d.objid);
    IF k.adopts_index THEN
        d.create_sql := ARRAY[_snowflake.create_index_sql(k.index)];
        d.constrain_sql := format('%s%s USING INDEX %I%s', k.add,
                                  CASE k.contype WHEN 'p' THEN 'PRIMARY KEY' ELSE 'UNIQUE' END, k.relname, k.timing);
    ELSE
        d.create_sql := ARRAY[
            concat(k.add, left(k.definition, length(k.definition) - length(k.timing)),
                   CASE WHEN k.contype <> 'x' THEN ' WITH (' || _snowflake.options_sql(k.reloptions) || ')' END,
                   k.timing),
            format('ALTER INDEX %s SET TABLESPACE ', k.index) || quote_ident(k.spcname)];
    END IF;
    RETURN d;
END
$$;

CREATE FUNCTION _snowflake.index_attach_sql(index regclass) RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(
        SELECT format('ALTER INDEX %s ATTACH PARTITION %s', h.inhparent::regclass, index)
        FROM pg_inherits h WHERE h.inhrelid = index
        UNION ALL
        SELECT format('ALTER TABLE ONLY %s %s %I', i.indrelid::regclass, mark.clause, c.relname)
        FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid,
             LATERAL (VALUES (i.indisclustered, 'CLUSTER ON'),
                             (i.indisreplident, 'REPLICA IDENTITY USING INDEX')) mark(is_set, clause)
        WHERE i.indexrelid = index AND mark.is_set);
END
$$;

-- The index that a dependant is, or that its constraint has.
CREATE FUNCTION _snowflake.index_of(d _snowflake.dependant) RETURNS regclass
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN CASE WHEN d.kind = 'index' THEN d.objid
                WHEN d.kind IN ('key', 'exclusion') THEN (SELECT k.conindid FROM pg_constraint k WHERE k.oid = d.objid)
           END;
END
$$;

CREATE FUNCTION _snowflake.capture_index(d _snowflake.dependant) RETURNS _snowflake.dependant
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    index regclass := _snowflake.index_of(d);
    i record;
BEGIN
    IF d.kind = 'index' THEN
        d.drop_sql := format('DROP INDEX %s', index);
        d.create_sql := ARRAY[_snowflake.create_index_sql(index)];
    ELSE
        d := _snowflake.capture_key(d);
    END IF;
    d.attach_sql := _snowflake.index_attach_sql(index);
    d.settings_sql := d.settings_sql || _snowflake.notes_sql('INDEX ' || index::text, 'pg_class', index) || ARRAY(
        SELECT format('ALTER INDEX %s ALTER COLUMN %s SET STATISTICS %s', index, a.attnum, a.attstattarget)
        FROM pg_attribute a WHERE a.attrelid = index AND a.attstattarget >= 0);

    SELECT c.relispartition, c.relkind = 'i' AND NOT x.indisvalid AS is_broken
    INTO i FROM pg_index x JOIN pg_class c ON c.oid = x.indexrelid WHERE x.indexrelid = index;
    IF i.relispartition THEN
        d.drop_sql := NULL;
    END IF;
    IF i.is_broken THEN
        d.blocker_code := 'invalid_index';
        d.blocker := 'it is invalid; drop it or REINDEX it';
    END IF;
    RETURN d;
END
$$;
