-- Adds to the record of old keys. README.md has the rules.

-- No table has real IDs up to this one: those of a layout's first second, or of a preset's first hour.
CREATE FUNCTION _snowflake.last_unused_id(layout _snowflake.parsed_layout) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN _snowflake.last_id_until(layout.epoch_ms - 1 + CASE
        WHEN _snowflake.layout_text(layout) = ANY (_snowflake.preset_names()) THEN 3600000 ELSE 1000 END, layout);
END
$$;

-- A column's values up to last_key. Those that could be another table's IDs are kept as closely as 1,024 ranges allow.
CREATE FUNCTION _snowflake.key_ranges(tbl regclass, col name, layout _snowflake.parsed_layout, last_key bigint)
RETURNS int8multirange LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
DECLARE
    unused bigint := least(last_key, _snowflake.last_unused_id(layout));
    large int8multirange;
BEGIN
    IF last_key > unused THEN
        EXECUTE format($sql$
            WITH spaced AS (
                SELECT key, key - lag(key) OVER (ORDER BY key) AS gap
                FROM (SELECT %1$I::bigint FROM %2$s WHERE %1$I > $1 AND %1$I < $2 UNION ALL SELECT $2) k (key))
            SELECT int8multirange(int8range((SELECT min(key) FROM spaced), $2, '[]'))
                - coalesce(range_agg(int8range(key - gap, key, '()')), '{}')
            FROM (SELECT * FROM spaced WHERE gap > 1 ORDER BY gap DESC LIMIT 1023) widest$sql$, col, tbl)
        INTO large USING unused, last_key;
    END IF;
    RETURN int8multirange(int8range(NULL, unused, '(]')) + coalesce(large, '{}');
END
$$;

-- Any role may write the record of its own tables, as long as that changes nothing in another's.
CREATE FUNCTION _snowflake.check_old_keys() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    layout _snowflake.parsed_layout := _snowflake.parse(NEW.layout);
    added int8multirange := NEW.keys - _snowflake.old_key_ranges(layout);
    obstacle record;
BEGIN
    IF _snowflake.owns(NEW.tbl) IS NULL THEN
        RETURN NULL;  -- a dump's row for a table that had been dropped
    ELSIF NOT _snowflake.owns(NEW.tbl) THEN
        RAISE insufficient_privilege USING MESSAGE = format('must be owner of table %s', NEW.tbl);
    ELSIF upper(NEW.keys) - 1 BETWEEN -1 AND _snowflake.last_id_until(_snowflake.clock_ms(), layout) IS NOT TRUE THEN
        RAISE invalid_parameter_value USING MESSAGE = format('old keys of %s reach into the future', NEW.tbl),
            HINT = 'Name the layout in which the column generates.';
    END IF;

    SELECT c.oid::regclass AS rel INTO obstacle FROM pg_class c
    WHERE upper(added) - 1 > _snowflake.last_unused_id(layout) AND NOT pg_has_role(_snowflake.edition_owner(), 'USAGE')
        AND c.oid >= 16384 AND c.relkind IN ('r', 'p') AND c.relnamespace <> '_snowflake'::regnamespace
        AND c.relpersistence <> 't' AND NOT _snowflake.owns(c.oid);
    IF FOUND THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('old keys of %s are large enough to be IDs of %s', NEW.tbl, obstacle.rel),
            DETAIL = 'Values that are recorded as old keys have no time in any table.',
            HINT = format('Run this as a role that is also a member of %s.', _snowflake.edition_owner()::regrole);
    END IF;

    SELECT * INTO obstacle FROM _snowflake.stored_times() s
    WHERE CASE WHEN s.kind = 'partition key' OR NOT _snowflake.owns(s.rel)
               THEN _snowflake.may_have_keys(s.rel, s.columns, added) END;
    IF FOUND THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('cannot record the old keys of %s', NEW.tbl),
            DETAIL = format('Table %s may have the same values, and its %s stores their times.',
                            obstacle.rel, obstacle.kind),
            HINT = CASE obstacle.kind WHEN 'partition key' THEN 'Partition that table by the ID itself.'
                        ELSE 'Run this as a role that also owns that table.' END;
    END IF;
    RETURN NEW;
END
$$;

CREATE OR REPLACE TRIGGER check_old_keys BEFORE INSERT OR UPDATE ON _snowflake.old_key_records
    FOR EACH ROW EXECUTE FUNCTION _snowflake.check_old_keys();

-- Publishes a record that a dump's data or replication has brought. record_old_keys() publishes its own, since there a
-- failure must be an error.
CREATE FUNCTION _snowflake.adopt_old_keys() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT NEW.keys <@ _snowflake.old_key_ranges(_snowflake.parse(NEW.layout)) THEN
        PERFORM _snowflake.mend_old_keys();
    END IF;
    RETURN NULL;
END
$$;

CREATE OR REPLACE TRIGGER adopt_old_keys AFTER INSERT ON _snowflake.old_key_records FOR EACH ROW
    WHEN (current_setting('snowflake_portable.is_recording', true) IS DISTINCT FROM 'on')
    EXECUTE FUNCTION _snowflake.adopt_old_keys();
ALTER TABLE _snowflake.old_key_records ENABLE ALWAYS TRIGGER adopt_old_keys;

-- The extension has this too, with the same arguments: a migration script calls it in either. `highest` is the highest
-- old key or the sequence's position, and `family` has a "table" and a "column" for each column that holds the keys.
-- With no first_id, it only adds the family to the key's record. With holds_ids, the key's values are IDs already,
-- and only those near the epoch are old keys.
CREATE FUNCTION _snowflake.record_old_keys(
    key_table regclass, key name, key_layout text, first_id bigint, highest bigint, family jsonb DEFAULT '[]',
    holds_ids boolean DEFAULT false)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    l _snowflake.parsed_layout := _snowflake.parse(key_layout);
    small bigint := least(2147483647, _snowflake.last_id_until(l.epoch_ms + 999, l));
    known int8multirange := _snowflake.old_key_ranges(l);
    added int8multirange;
    activated timestamptz;
BEGIN
    PERFORM _snowflake.begin_shared_change();
    PERFORM pg_advisory_xact_lock(_snowflake.edition_lock(), 0);
    IF holds_ids THEN
        EXECUTE format('SELECT max(%1$I) FROM %2$s WHERE %1$I <= $1', key, key_table) INTO highest
        USING first_id / 65536;
    END IF;
    IF first_id IS NOT NULL THEN
        PERFORM set_config('snowflake_portable.is_recording', 'on', true);
        INSERT INTO _snowflake.old_key_records
        VALUES (key_table, key, _snowflake.layout_text(l), true,
                _snowflake.key_ranges(key_table, key, l, least(greatest(highest, small), first_id - 1)),
                _snowflake.time_at(_snowflake.tick_start_ms(first_id, l) + l.tick_ms))
        RETURNING keys - known, older_than INTO added, activated;
        PERFORM set_config('snowflake_portable.is_recording', '', true);
        UPDATE _snowflake.old_key_records r SET older_than = activated
        WHERE (r.tbl, r.col, r.layout) = (key_table, key, _snowflake.layout_text(l)) AND r.older_than <> activated;
    END IF;
    IF NOT isempty(added) THEN
        PERFORM _snowflake.publish_old_keys();
        PERFORM _snowflake.forget_times(added);
    END IF;
    INSERT INTO _snowflake.old_key_records
    SELECT f."table", f."column", r.layout, false, r.keys, r.older_than
    FROM _snowflake.old_key_records r, jsonb_to_recordset(family) f ("table" regclass, "column" name)
    WHERE (r.tbl, r.col) = (key_table, key) AND (f."table", f."column") <> (key_table, key)
        AND _snowflake.owns(f."table")
    EXCEPT TABLE _snowflake.old_key_records;
    PERFORM _snowflake.share_state();
END
$$;

-- Without first_id, the old keys are those that are too small to be IDs, and are known to be older than now.
CREATE FUNCTION _snowflake.record_widened_key(tbl regclass, key name, first_id bigint) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
DECLARE
    layout text := _snowflake.layout_of(tbl, key);
    l _snowflake.parsed_layout := _snowflake.parse(layout);
    highest bigint;
BEGIN
    IF layout IS NULL OR key IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = format('column "%s" of %s does not generate IDs', key, tbl),
            HINT = 'Name a column whose default is snowflake_nextval().';
    END IF;
    PERFORM _snowflake.begin_shared_change();
    EXECUTE format('SELECT max(%1$I) FROM %2$s WHERE %1$I <= $1', key, tbl) INTO highest
    USING coalesce(first_id - 1, _snowflake.last_unused_id(l));
    IF highest IS NOT NULL OR first_id IS NOT NULL THEN
        PERFORM _snowflake.record_old_keys(
            tbl, key, layout, coalesce(first_id, _snowflake.first_id_from(_snowflake.clock_ms(), l)), highest);
    END IF;
    RETURN (_snowflake.old_keys(tbl, key)).last_key;
END
$$;

CREATE FUNCTION snowflake_record_old_keys(tbl regclass, key name, first_id bigint DEFAULT NULL) RETURNS bigint
LANGUAGE sql VOLATILE RETURN _snowflake.record_widened_key(tbl, key, first_id);

-- The last step of an update: records the keys that a script of release 0.2.0 widened. Only an indexed column is read.
CREATE FUNCTION _snowflake.find_old_keys() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '2s' AS $$
DECLARE
    k record;
    detail text;
BEGIN
    FOR k IN
        SELECT DISTINCT c.oid::regclass AS tbl, a.attname AS col
        FROM pg_depend d JOIN pg_proc p ON (p.tableoid, p.oid) = (d.refclassid, d.refobjid)
            JOIN pg_attrdef e ON (e.tableoid, e.oid) = (d.classid, d.objid)
            JOIN pg_attribute a ON (a.attrelid, a.attnum) = (e.adrelid, e.adnum)
            JOIN pg_index i ON i.indrelid = a.attrelid AND a.attnum = ANY (i.indkey)
            JOIN pg_class c ON c.oid = a.attrelid
        WHERE p.proname = 'snowflake_nextval' AND NOT c.relispartition AND c.relpersistence <> 't' ORDER BY 1, 2
    LOOP
        BEGIN
            CONTINUE WHEN (_snowflake.old_keys(k.tbl, k.col)).last_key IS NOT NULL;
            CONTINUE WHEN _snowflake.record_widened_key(k.tbl, k.col, NULL) IS NULL;
            RAISE NOTICE 'recorded the old keys in column % of %', quote_ident(k.col), k.tbl;
        EXCEPTION WHEN OTHERS THEN  -- no table may keep the edition from being updated
            GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL;
            RAISE WARNING 'any old keys in column % of % are not recorded', quote_ident(k.col), k.tbl
                USING DETAIL = rtrim(format('%s. %s', SQLERRM, detail)),
                HINT = format('If a script migrated it, run SELECT snowflake_record_old_keys(%L, %L) as its owner.',
                              k.tbl, k.col);
        END;
    END LOOP;
END
$$;
