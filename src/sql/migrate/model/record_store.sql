-- Where the records of migrations are kept. A role sees and changes only those of tables that it
-- owns. ../README.md gives a record's fields.
--
-- Row-level security would make pg_dump fail for all but superusers. So the rows live in a table
-- that nobody is granted, behind a view, and pg_dump is pointed at _snowflake.incoming_records: an empty
-- table whose dump condition appends the records that the dumping role may see. Records inserted
-- there, by a restore or by a migration, are checked and passed on by triggers.

-- A column's name now. It is followed by number through a rename, and by name if another has taken
-- its place. NULL if it has been dropped.
CREATE FUNCTION _snowflake.present_name(rel oid, number smallint, recorded name) RETURNS name
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN coalesce(
        (SELECT a.attname FROM pg_attribute a WHERE a.attrelid = rel AND a.attnum = number AND NOT a.attisdropped),
        (SELECT a.attname FROM pg_attribute a WHERE a.attrelid = rel AND a.attname = recorded AND a.attnum > 0));
END
$$;

-- While a migration is under way its key goes by name, as its triggers and work tables do.
CREATE FUNCTION _snowflake.recorded_key(tbl regclass, record jsonb) RETURNS name
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN coalesce(
        CASE WHEN NOT record ? 'pending'
             THEN _snowflake.present_name(tbl, (record->>'key_attnum')::smallint, record->>'key') END,
        record->>'key');
END
$$;

CREATE VIEW _snowflake.state WITH (security_barrier) AS
    SELECT s.tbl, _snowflake.recorded_key(s.tbl, s.record) AS key, s.method, s.phase, s.rows_done, s.rows_total,
           s.first_id, s.details, s.started_at, s.updated_at, s.record
    FROM _snowflake.state_store s WHERE _snowflake.owns(s.tbl);

-- A stored row, or one of the view's, as a record that names everything and so fits any database.
CREATE FUNCTION _snowflake.named_record(stored jsonb, tbl regclass) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off AS $$
BEGIN
    RETURN (stored->'record') - 'key_attnum' || stored - '{id,tbl,record}'::text[] || jsonb_build_object(
        'table', tbl::text, 'key', _snowflake.recorded_key(tbl, stored->'record'),
        'columns', (
            SELECT coalesce(jsonb_agg(entry - '{rel,attnum,when_attnum}'::text[] || jsonb_strip_nulls(
                       jsonb_build_object(
                           'table', c.rel::regclass::text, 'column', present,
                           'when_col', _snowflake.present_name(c.rel, c.when_attnum, c.when_col)))), '[]')
            FROM jsonb_array_elements(stored->'record'->'columns') entry,
                 jsonb_to_record(entry) c(rel oid, attnum smallint, "column" name, when_attnum smallint, when_col name),
                 _snowflake.present_name(c.rel, c.attnum, c."column") present
            WHERE present IS NOT NULL));
END
$$;

-- Here current_user is the definer, so it goes by the connection's role. Backup roles
-- (pg_read_all_data) own nothing, but can read the store.
CREATE FUNCTION _snowflake.dumped_records() RETURNS TABLE (record jsonb, placeholder boolean)
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake.named_record(to_jsonb(s), s.tbl), NULL::boolean
    FROM _snowflake.state_store s JOIN pg_class c ON c.oid = s.tbl,
         coalesce(nullif(current_setting('role'), 'none')::name, session_user) dumper
    WHERE pg_has_role(dumper, c.relowner, 'USAGE') OR has_table_privilege(dumper, s.tableoid, 'SELECT')
    ORDER BY s.tbl::text, s.record->>'key'
$$;

SELECT pg_catalog.pg_extension_config_dump(
    '_snowflake.incoming_records', 'AS unread (a, b) RIGHT JOIN _snowflake.dumped_records() ON false');

CREATE FUNCTION _snowflake.check_incoming_record() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    NEW.record := _snowflake.numbered_record(NEW.record);
    RETURN NEW;
END
$$;

-- After each statement, it forgets dropped tables, without waiting for another that does the same.
CREATE FUNCTION _snowflake.keep_incoming_record() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF TG_LEVEL = 'ROW' THEN
        PERFORM _snowflake.store_record(NEW.record);
    ELSE
        DELETE FROM _snowflake.state_store s
        WHERE s.id = ANY (ARRAY(SELECT gone.id FROM _snowflake.state_store gone
                                WHERE NOT EXISTS (SELECT FROM pg_class c WHERE c.oid = gone.tbl)
                                FOR UPDATE SKIP LOCKED));
    END IF;
    RETURN NULL;
END
$$;

-- Triggers fire in order of name.
CREATE TRIGGER first_check BEFORE INSERT ON _snowflake.incoming_records
    FOR EACH ROW EXECUTE FUNCTION _snowflake.check_incoming_record();
CREATE TRIGGER then_keep BEFORE INSERT ON _snowflake.incoming_records
    FOR EACH ROW EXECUTE FUNCTION _snowflake.keep_incoming_record();
CREATE TRIGGER tidy AFTER INSERT ON _snowflake.incoming_records
    FOR EACH STATEMENT EXECUTE FUNCTION _snowflake.keep_incoming_record();
ALTER TABLE _snowflake.incoming_records ENABLE ALWAYS TRIGGER first_check, ENABLE ALWAYS TRIGGER then_keep;

-- A publication of all tables carries the store, but a subscriber keeps its own record: it has
-- migrated first, and its tables have other OIDs. Only replication workers have no client query.
CREATE FUNCTION _snowflake.ignore_row() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN NULL;
END
$$;
CREATE TRIGGER not_replicated BEFORE INSERT OR UPDATE OR DELETE ON _snowflake.state_store
    FOR EACH ROW WHEN (pg_catalog.current_query() IS NULL) EXECUTE FUNCTION _snowflake.ignore_row();
ALTER TABLE _snowflake.state_store ENABLE REPLICA TRIGGER not_replicated;

CREATE FUNCTION _snowflake.activation_command(tbl regclass, key name) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('CALL %s(%L, key => %L)', _snowflake.public_name('snowflake_migrate_activate'), tbl, key)
$$;

-- What carries a key's migration on. It is worked out when asked for, and so follows any renaming.
CREATE FUNCTION _snowflake.next_command(tbl regclass, key name, method text, phase text, details jsonb) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE
        WHEN phase = 'widened' THEN _snowflake.activation_command(tbl, key)
        WHEN phase = 'done' AND (details ? 'after_swap') IS NOT TRUE THEN NULL
        ELSE format(CASE WHEN method <> 'online' THEN 'CALL %s_online(ARRAY[%L]::regclass[], key => %L)'
                         WHEN phase = 'backfill' THEN 'CALL %s_backfill(%L)'
                         WHEN phase = 'indexes' THEN E'SELECT %s_indexes(%L) \\gexec'
                         WHEN phase = 'verify' THEN 'SELECT * FROM %s_verify(%L)'
                         ELSE 'CALL %s_finish(%L)' END,
                    _snowflake.extension_schema()::text || '.snowflake_migrate', tbl, key) END
$$;

-- Whether the caller may read a key: in its table or a partition, a column that holds it, or a view of those.
CREATE FUNCTION _snowflake.may_read_key(tbl regclass, key name, columns jsonb) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    holder record;
BEGIN
    FOR holder IN
        SELECT part::oid AS rel, (SELECT a.attnum FROM pg_attribute a WHERE a.attrelid = part AND a.attname = key)
        FROM _snowflake.table_tree(tbl) part
        UNION ALL
        SELECT c.rel, c.attnum FROM jsonb_to_recordset(columns) c(rel oid, attnum smallint)
    LOOP
        IF has_column_privilege(holder.rel, holder.attnum, 'SELECT') OR EXISTS (
            SELECT FROM pg_depend d
            WHERE (d.refclassid, d.refobjid, d.refobjsubid) = ('pg_class'::regclass, holder.rel, holder.attnum)
              AND has_any_column_privilege(CASE d.classid
                  WHEN 'pg_rewrite'::regclass THEN (SELECT v.ev_class FROM pg_rewrite v WHERE v.oid = d.objid)
                  WHEN 'pg_constraint'::regclass
                  THEN (SELECT f.conrelid FROM pg_constraint f WHERE f.oid = d.objid AND f.conrelid <> holder.rel)
                  END, 'SELECT'))
        THEN
            RETURN true;
        END IF;
    END LOOP;
    RETURN false;
END
$$;

-- All that a key's other readers learn of its record. src/pg/columns/old_keys.cpp knows it by name.
CREATE VIEW _snowflake.first_ids WITH (security_barrier) AS
    SELECT s.tbl, key, s.first_id FROM _snowflake.state_store s, _snowflake.recorded_key(s.tbl, s.record) key
    WHERE s.first_id IS NOT NULL AND _snowflake.owns(s.tbl) IS NOT TRUE
      AND _snowflake.may_read_key(s.tbl, key, s.record->'columns'::text);

CREATE VIEW @extschema@.snowflake_migrations AS
    SELECT tbl, key, method,
           CASE WHEN method = 'online' AND phase IN ('widened', 'done') AND details ? 'after_swap'::text THEN 'swapped'
                ELSE phase END AS phase,
           rows_done, rows_total,
           CASE WHEN phase IN ('widened', 'done') THEN 100.0
                WHEN forecast.progress IS NOT NULL THEN forecast.progress
                WHEN rows_total > 0 AND rows_done IS NOT NULL
                THEN least(100.0, pg_catalog.round(100.0 * rows_done::numeric / rows_total::numeric, 1))
           END AS progress,
           first_id, _snowflake.next_command(tbl, key, method, phase, details) COLLATE "default" AS next_command,
           (coalesce(record->'pending'::text, record->'options'::text)->>'layout'::text)::@extschema@.snowflake_layout
               AS layout,
           started_at, updated_at, forecast.time_left
    FROM _snowflake.state, _snowflake.read_forecast(
        CASE WHEN phase IN ('backfill', 'ready', 'copy', 'catch up') THEN details->'forecast'::text END,
        CASE WHEN details ? 'forecast'::text THEN _snowflake.claimant(tbl) IS NOT NULL END) forecast
    UNION ALL
    SELECT tbl, key, NULL, NULL, NULL, NULL, NULL, first_id, NULL, NULL, NULL, NULL, NULL FROM _snowflake.first_ids;
COMMENT ON VIEW @extschema@.snowflake_migrations IS
    'Key migrations of the tables that you own, and the first generated ID of the keys that you may read';
