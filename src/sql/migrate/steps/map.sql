-- The map: a table that gives each old key its new ID.

-- The ID at the epoch with the key's worker and the given sequence number.
CREATE FUNCTION _snowflake.epoch_id(k _snowflake.key, sequence int) RETURNS bigint
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    info record;
BEGIN
    k.worker := _snowflake.worker_of(k);
    SELECT * INTO info FROM _snowflake.layout_info(k.layout);
    IF info.datacenter_bits = 0 THEN
        RETURN _snowflake.compose(info.epoch, k.worker, sequence, k.layout);
    END IF;
    RETURN _snowflake.compose(info.epoch, (k.worker % (1::bigint << info.worker_bits))::int, sequence, k.layout,
                      k.worker >> info.worker_bits);
END
$$;

-- A column of the key's table, aliased k, as the map holds old keys.
CREATE FUNCTION _snowflake.old_id_sql(k _snowflake.key, col name, or_null boolean DEFAULT false) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN _snowflake.cast_sql(format('k.%I', col), _snowflake.base_type(k.tbl, col), _snowflake.kind_type(k.kind),
                               or_null => or_null)
           || CASE k.kind WHEN 'text' THEN ' COLLATE pg_catalog."C"' ELSE '' END;
END
$$;

-- A query for each row's old_id and its time, `us`, as renumbered_id() takes it. Rows with no time get migration_time.
--
-- While the table is being written, a row can be later than any time that is given here. So the query takes the
-- latest possible time from the clock itself, after its snapshot.
CREATE FUNCTION _snowflake.timed_keys_query(k _snowflake.key, migration_time timestamptz)
RETURNS text LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format(
'SELECT %2$s AS old_id,
             _snowflake.microseconds(greatest(least(%3$s, (SELECT clock_timestamp())), %4$s), %4$s) AS us
      FROM %1$s k WHERE k.%5$I IS NOT NULL',
        k.tbl, _snowflake.old_id_sql(k, k.col), _snowflake.time_sql(k, migration_time),
        _snowflake.time_literal((_snowflake.layout_info(k.layout)).epoch), k.col)
$$;

-- A query for (old_id, new_id), with one sort.
CREATE FUNCTION _snowflake.map_query(k _snowflake.key, migration_time timestamptz, is_trial boolean DEFAULT false)
RETURNS text LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format(
'SELECT old_id, _snowflake.renumbered_id(us, %L, %L, %L, %L) OVER (ORDER BY us, old_id) AS new_id
FROM (%s) timed',
        k.tbl, k.layout, CASE WHEN is_trial THEN _snowflake.worker_of(k) ELSE k.worker END, is_trial,
        _snowflake.timed_keys_query(k, migration_time))
$$;

-- The table that has the old values of a renumbered key's orphans (orphans.sql); NULL if there is none.
CREATE FUNCTION _snowflake.saved_orphans(tbl regclass, col name) RETURNS regclass
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT c.oid::regclass FROM pg_class c
    WHERE c.relkind = 'r' AND c.oid = to_regclass(
        jsonb_path_query_first(_snowflake.record_of(tbl, col), '$.columns[*] ? (@.role == "orphans")')->>'table')
$$;

-- Whether an index keeps a column's values unique by themselves, in all of its table.
CREATE FUNCTION _snowflake.is_unique_alone(tbl regclass, col name) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT EXISTS (
        SELECT FROM pg_index i JOIN pg_class c ON c.oid = i.indrelid
        JOIN pg_attribute a ON (a.attrelid, a.attnum) = (i.indrelid, i.indkey[0])
        WHERE i.indrelid = tbl AND i.indisunique AND i.indisvalid AND i.indimmediate AND i.indpred IS NULL
          AND i.indnkeyatts = 1 AND a.attname = col AND (c.relkind = 'p' OR NOT c.relhassubclass))
$$;

-- The same for a key that has its IDs already: from the old keys to them, or to undo, back. It includes the orphans.
CREATE FUNCTION _snowflake.recorded_map_query(k _snowflake.key) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    goes_back boolean := k.change = 'restore';
    source name := CASE WHEN goes_back THEN k.col ELSE k.keep_old_as END;
    target name := CASE WHEN goes_back THEN k.keep_old_as ELSE k.col END;
    saved regclass := _snowflake.saved_orphans(k.tbl, k.col);
    pairs text;
BEGIN
    IF goes_back AND k.has_map THEN
        RETURN 'TABLE ' || k.map;
    END IF;
    pairs := format('SELECT %s%s, %s FROM %s k WHERE k.%I IS NOT NULL AND k.%I IS NOT NULL',
                    CASE WHEN NOT _snowflake.is_unique_alone(k.tbl, source) THEN 'DISTINCT ' END,
                    _snowflake.old_id_sql(k, source),
                    _snowflake.cast_sql(format('k.%I', target), _snowflake.base_type(k.tbl, target), k.new_id_type),
                    k.tbl, k.col, k.keep_old_as);
    IF saved IS NULL THEN
        RETURN pairs;
    END IF;
    RETURN format('%s UNION ALL SELECT * FROM (SELECT %s FROM %s) s(old_id, new_id) '
                  'WHERE NOT EXISTS (SELECT FROM %s k WHERE %s = s.old_id)', pairs,
                  CASE WHEN goes_back THEN 'new_id, ' || _snowflake.cast_sql(
                           'old_id', _snowflake.base_type(saved, 'old_id'), k.new_id_type)
                       ELSE 'old_id, new_id' END, saved, k.tbl, _snowflake.old_id_sql(k, source));
END
$$;

-- The keys whose members are remapped.
CREATE FUNCTION _snowflake.mapped_keys(m _snowflake.migration) RETURNS SETOF _snowflake.key
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT k FROM unnest((m.job).keys) k
    WHERE k.number IN (SELECT f.key_number FROM unnest(m.family) f WHERE f.remaps) ORDER BY k.number
$$;

-- A table's IDs are below zero if its rows do not fit into the layout's time. A number that is kept may be.
CREATE FUNCTION _snowflake.map_check_sql(k _snowflake.key) RETURNS text
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('CONSTRAINT rows_fit_between_epoch_and_now CHECK (new_id >= 0%s)',
                  CASE WHEN k.kind IN ('integer', 'digits') THEN ' OR new_id = old_id' END)
$$;

CREATE FUNCTION _snowflake.create_map_sql(k _snowflake.key) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('CREATE %s TABLE %s (old_id %s%s NOT NULL, new_id %s NOT NULL%s)',
                  CASE c.relpersistence WHEN 't' THEN 'TEMPORARY' ELSE 'UNLOGGED' END, k.map,
                  _snowflake.kind_type(k.kind), CASE k.kind WHEN 'text' THEN ' COLLATE pg_catalog."C"' END,
                  k.new_id_type, CASE k.change WHEN 'renumber' THEN ', ' || _snowflake.map_check_sql(k) END)
    FROM pg_class c WHERE c.oid = k.tbl
$$;

-- The map does not outlive the transaction. The tick of its last ID is waited out, so that the generator's
-- later ones are higher under any worker number.
CREATE FUNCTION _snowflake.make_map_step(k _snowflake.key, present timestamptz) RETURNS SETOF _snowflake.step
LANGUAGE plpgsql ROWS 1 SET search_path = pg_catalog, pg_temp SET IntervalStyle = postgres AS $$
BEGIN
    RETURN QUERY SELECT * FROM _snowflake.step_of(
        'map', _snowflake.column_name(k.tbl, k.col),
        CASE k.change WHEN 'renumber'
                      THEN format('give each row a new ID, in order of %s', coalesce(quote_ident(k.time_from), 'time'))
                      ELSE format('pair the IDs with the old keys in %I', k.keep_old_as) END,
        ARRAY[_snowflake.create_map_sql(k),
              format(E'SET LOCAL search_path = pg_catalog, pg_temp;\nINSERT INTO %s\n%s', k.map,
                     CASE k.change WHEN 'renumber' THEN _snowflake.map_query(k, present)
                                   ELSE _snowflake.recorded_map_query(k) END),
              format('CREATE UNIQUE INDEX ON %s (old_id)', k.map),
              CASE k.change WHEN 'renumber' THEN format(
                  'SELECT pg_sleep_until(least(_snowflake.timestamp_of(max(new_id), %L) + %L, clock_timestamp() + %L)) '
                  'FROM %s HAVING count(*) > 0', k.layout, (_snowflake.layout_info(k.layout)).tick, '2 seconds',
                  k.map) END],
        _snowflake.owner_of(k.tbl), _snowflake.tree_bytes(k.tbl), stage => 'rows');
END
$$;

CREATE FUNCTION _snowflake.drop_map_step(k _snowflake.key) RETURNS SETOF _snowflake.step
LANGUAGE plpgsql STABLE ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY SELECT * FROM _snowflake.step_of(
        'drop_map', _snowflake.column_name(k.tbl, k.col), 'drop the map', ARRAY['DROP TABLE ' || k.map],
        _snowflake.owner_of(k.tbl), stage => 'rows');
END
$$;
