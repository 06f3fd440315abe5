-- The record of the keys that a column had before it generated IDs. They hold no time. README.md has the rules.

-- Every value up to last_key is an old key, and its row was made before older_than. NULLs for a column with none.
-- A key that was renamed is known by its default.
CREATE FUNCTION _snowflake.old_keys(tbl regclass, col name, OUT last_key bigint, OUT older_than timestamptz)
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    SELECT max(upper(r.keys)) - 1, max(r.older_than) INTO last_key, older_than
    FROM _snowflake.source_columns(old_keys.tbl, old_keys.col) s JOIN _snowflake.old_key_records r ON r.tbl = s.rel
    WHERE CASE WHEN EXISTS (SELECT FROM pg_attribute a WHERE a.attrelid = s.rel AND a.attname = r.col)
               THEN r.col = s.col
               ELSE r.is_key AND _snowflake.column_layout(s.rel, s.col) IS NOT NULL END;
END
$$;

CREATE FUNCTION _snowflake.owns(rel oid) RETURNS boolean
LANGUAGE sql STABLE RETURN (SELECT pg_has_role(c.relowner, 'USAGE') FROM pg_class c WHERE c.oid = rel);

CREATE FUNCTION _snowflake.edition_owner() RETURNS oid
LANGUAGE sql STABLE RETURN (SELECT c.relowner FROM pg_class c WHERE c.oid = '_snowflake.old_key_records'::regclass);

CREATE FUNCTION _snowflake.can_read_all(rel oid) RETURNS boolean
LANGUAGE sql STABLE
RETURN (SELECT has_schema_privilege(c.relnamespace, 'USAGE') AND has_table_privilege(rel, 'SELECT')
            AND NOT row_security_active(rel) FROM pg_class c WHERE c.oid = rel);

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
        EXECUTE format('SELECT EXISTS (SELECT FROM %s WHERE %s)', tbl, _snowflake.has_keys_sql(columns, keys))
        INTO answer;
        RETURN answer;
    END IF;
    RETURN tbl < '_snowflake.old_key_records'::regclass OR columns = '{}' OR EXISTS (
        SELECT FROM unnest(columns) col
        WHERE NOT EXISTS (SELECT FROM _snowflake.source_columns(tbl, col) s
                          WHERE _snowflake.column_layout(s.rel, s.col) IS NOT NULL));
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
    NEW.keys := NEW.keys + coalesce(OLD.keys, '{}');
    RETURN NEW;
END
$$;

CREATE OR REPLACE TRIGGER check_old_keys BEFORE INSERT OR UPDATE ON _snowflake.old_key_records
    FOR EACH ROW EXECUTE FUNCTION _snowflake.check_old_keys();

CREATE FUNCTION _snowflake.end_of_old_keys(layout _snowflake.parsed_layout) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE COST 1 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN coalesce(upper(_snowflake.old_key_ranges(layout)), 0);
END
$$;

-- All values below this one are old keys. NULL if the layout has none.
CREATE FUNCTION _snowflake.end_of_small_keys(layout _snowflake.parsed_layout) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE COST 1 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN lower('{(,)}'::int8multirange - _snowflake.old_key_ranges(layout));
END
$$;

-- Writes the record into the bodies of three functions, which the planner folds into the decoders.
CREATE FUNCTION _snowflake.publish_old_keys() RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    definition CONSTANT text := 'CREATE OR REPLACE FUNCTION _snowflake.%s(%s layout _snowflake.parsed_layout)'
                                ' RETURNS %s LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN %s';
    ranges text;
    end_of_all bigint;
    has_gaps boolean;
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN  -- an old snapshot would miss records
        RAISE object_not_in_prerequisite_state USING MESSAGE = 'recording old keys needs a READ COMMITTED transaction',
            HINT = 'Begin it with BEGIN ISOLATION LEVEL READ COMMITTED.';
    END IF;
    PERFORM pg_advisory_xact_lock(_snowflake.edition_lock(), 0);
    SELECT string_agg(format('WHEN %s THEN %L', times, keys), ' ' ORDER BY times),
           max(upper(keys)), bool_or(keys <> int8multirange(int8range(NULL, upper(keys))))
    INTO ranges, end_of_all, has_gaps
    FROM (SELECT format('(layout).epoch_ms = %L AND (layout).tick_ms = %s AND (layout).time_shift = %s',
                        l.epoch_ms, l.tick_ms, l.time_shift), range_agg(one_range)
          FROM _snowflake.old_key_records r, _snowflake.parse(r.layout) l, unnest(r.keys) one_range
          GROUP BY 1) by_times (times, keys);
    IF ranges IS NOT NULL THEN
        EXECUTE format(definition, 'old_key_ranges', '', 'int8multirange',
                       format('CASE %s ELSE int8multirange() END', ranges));
        -- A wrong false only costs time, so layouts are told apart only where some old keys are large.
        EXECUTE format(definition, 'is_past_old_keys', 'id bigint,', 'boolean', concat(
            'id >= ', greatest(end_of_all, 0),
            CASE WHEN end_of_all > 2 ^ 31 THEN ' OR id >= _snowflake.end_of_old_keys(layout)' END));
        EXECUTE format(definition, 'is_old_key', 'id bigint,', 'boolean', concat(
            'id < _snowflake.end_of_small_keys(layout)',
            CASE WHEN has_gaps THEN ' OR id <@ _snowflake.old_key_ranges(layout)' END));
        PERFORM _snowflake.outdate_plans();
    END IF;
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
        IF s.kind = 'index' THEN
            EXECUTE format('REINDEX INDEX %s', s.index);
        ELSIF s.kind = 'generated column' THEN
            PERFORM _snowflake.regenerate(s.rel, s.generated, s.columns, keys);
        END IF;
    END LOOP;
END
$$;

-- The extension has this too, with the same arguments: a migration script calls it in either. `highest` is the highest
-- old key or the sequence's position, and `family` has a "table" and a "column" for each column that holds the keys.
-- With no first_id, it only adds the family to the key's record.
CREATE FUNCTION _snowflake.record_old_keys(
    key_table regclass, key name, key_layout text, first_id bigint, highest bigint, family jsonb DEFAULT '[]')
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    l _snowflake.parsed_layout := _snowflake.parse(key_layout);
    small bigint := least(2147483647, _snowflake.last_id_until(l.epoch_ms + 999, l));
    known int8multirange := _snowflake.old_key_ranges(l);
    added int8multirange;
BEGIN
    PERFORM pg_advisory_xact_lock(_snowflake.edition_lock(), 0);
    IF first_id IS NOT NULL THEN
        INSERT INTO _snowflake.old_key_records
        VALUES (key_table, key, _snowflake.layout_text(l), true,
                _snowflake.key_ranges(key_table, key, l, least(greatest(highest, small), first_id - 1)),
                _snowflake.time_at(_snowflake.tick_start_ms(first_id, l) + l.tick_ms))
        ON CONFLICT (tbl, col, layout) DO UPDATE SET keys = excluded.keys, older_than = excluded.older_than
        RETURNING keys - known INTO added;
    END IF;
    IF NOT isempty(added) THEN
        PERFORM _snowflake.publish_old_keys();
        PERFORM _snowflake.forget_times(added);
    END IF;
    INSERT INTO _snowflake.old_key_records
    SELECT DISTINCT f."table", f."column", r.layout, false, r.keys, r.older_than
    FROM _snowflake.old_key_records r, jsonb_to_recordset(family) f ("table" regclass, "column" name)
    WHERE (r.tbl, r.col) = (key_table, key) AND (f."table", f."column") <> (key_table, key)
        AND _snowflake.owns(f."table")
    ON CONFLICT (tbl, col, layout) DO UPDATE
        SET keys = excluded.keys, older_than = greatest(old_key_records.older_than, excluded.older_than);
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
