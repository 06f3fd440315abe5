-- The map: a table that gives each old key its new ID.

-- The ID at the epoch with the key's worker and the given sequence number.
CREATE FUNCTION _snowflake.epoch_id(k _snowflake.key, sequence int) RETURNS bigint
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    info record;
BEGIN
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

-- A query for (old_id, new_id), with one sort.
--
-- A slot is tick * (IDs a tick) + sequence. The row in place n of the time order takes the first
-- free slot at or after its own tick, which is n + the running maximum of (first slot - place).
-- It goes no higher than leaves room for the later rows below the tick of ceiling. Both bounds
-- rise strictly with n, so no two rows share a slot. Slots below zero give negative IDs.
CREATE FUNCTION _snowflake.map_query(k _snowflake.key, migration_time timestamptz, ceiling timestamptz)
RETURNS text LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    info record;
    per_tick bigint;
    tick_us bigint;
    base_id bigint := _snowflake.epoch_id(k, 0);
BEGIN
    SELECT * INTO info FROM _snowflake.layout_info(k.layout);
    per_tick := 1::bigint << info.sequence_bits;
    tick_us := (extract(epoch FROM info.tick) * 1000000)::bigint;
    RETURN format(
'SELECT old_id, CASE WHEN slot < 0 THEN slot ELSE slot / %1$s * %2$s + slot %% %1$s * %3$s + %4$s END AS new_id
FROM (SELECT old_id, least(place + max(first_slot - place) OVER (ROWS UNBOUNDED PRECEDING),
                           %5$s - (SELECT count(%6$I) FROM %7$s) + place - 1) AS slot
      FROM (SELECT old_id, row_number() OVER (ORDER BY us, old_id ROWS UNBOUNDED PRECEDING) AS place,
                   us / %8$s * %1$s AS first_slot
            FROM (SELECT %9$s AS old_id,
                         _snowflake.microseconds(greatest(least(%10$s, %11$s), %12$s), %12$s) AS us
                  FROM %7$s k WHERE k.%6$I IS NOT NULL) timed
            ORDER BY us, old_id) placed) slotted',
        per_tick,
        1::bigint << (info.datacenter_bits + info.worker_bits + info.process_bits + info.sequence_bits),
        CASE WHEN per_tick > 1 THEN _snowflake.epoch_id(k, 1) - base_id ELSE 0 END,
        base_id,
        _snowflake.microseconds(least(ceiling, info.last_instant), info.epoch) / tick_us * per_tick,
        k.col, k.tbl, tick_us, _snowflake.old_id_sql(k, k.col), _snowflake.time_sql(k, migration_time),
        _snowflake.time_literal(migration_time), _snowflake.time_literal(info.epoch));
END
$$;

-- The same for a key that has its IDs already: from the old keys to them, or to undo, back.
CREATE FUNCTION _snowflake.recorded_map_query(k _snowflake.key) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('SELECT %s, %s FROM %s k WHERE k.%I IS NOT NULL AND k.%I IS NOT NULL',
                  _snowflake.old_id_sql(k, CASE k.change WHEN 'restore' THEN k.col ELSE k.keep_old_as END),
                  _snowflake.cast_sql(format('k.%I', target), _snowflake.base_type(k.tbl, target), k.new_id_type),
                  k.tbl, k.col, k.keep_old_as)
    FROM (SELECT CASE k.change WHEN 'restore' THEN k.keep_old_as ELSE k.col END) chosen(target)
$$;

-- The keys whose members are remapped.
CREATE FUNCTION _snowflake.mapped_keys(m _snowflake.migration) RETURNS SETOF _snowflake.key
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT k FROM unnest((m.job).keys) k
    WHERE k.number IN (SELECT f.key_number FROM unnest(m.family) f WHERE f.remaps) ORDER BY k.number
$$;

-- The map does not outlive the transaction. Rows that crowd the present may spill up to a second
-- past it, which drop_map_step waits out.
CREATE FUNCTION _snowflake.make_map_step(k _snowflake.key, present timestamptz) RETURNS SETOF _snowflake.step
LANGUAGE plpgsql ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY SELECT * FROM _snowflake.step_of(
        'map', _snowflake.column_name(k.tbl, k.col),
        CASE k.change WHEN 'renumber'
                      THEN format('give each row a new ID, in order of %s', coalesce(quote_ident(k.time_from), 'time'))
                      ELSE format('pair the IDs with the old keys in %I', k.keep_old_as) END,
        ARRAY[format('CREATE %s TABLE %s (old_id %s%s NOT NULL, new_id %s NOT NULL%s)',
                     (SELECT CASE c.relpersistence WHEN 't' THEN 'TEMPORARY' ELSE 'UNLOGGED' END
                      FROM pg_class c WHERE c.oid = k.tbl), k.map, _snowflake.kind_type(k.kind),
                     CASE k.kind WHEN 'text' THEN ' COLLATE pg_catalog."C"' END, k.new_id_type,
                     CASE k.change WHEN 'renumber'
                                   THEN ' CONSTRAINT rows_fit_between_epoch_and_now CHECK (new_id >= 0)' END),
              format(E'SET LOCAL search_path = pg_catalog, pg_temp;\nINSERT INTO %s\n%s', k.map,
                     CASE k.change WHEN 'renumber' THEN _snowflake.map_query(k, present, present + interval '1 second')
                                   ELSE _snowflake.recorded_map_query(k) END),
              format('CREATE UNIQUE INDEX ON %s (old_id)', k.map)],
        _snowflake.owner_of(k.tbl), _snowflake.tree_bytes(k.tbl), stage => 'rows');
END
$$;

CREATE FUNCTION _snowflake.drop_map_step(k _snowflake.key) RETURNS SETOF _snowflake.step
LANGUAGE plpgsql STABLE ROWS 1 SET search_path = pg_catalog, pg_temp SET IntervalStyle = postgres AS $$
BEGIN
    RETURN QUERY SELECT * FROM _snowflake.step_of(
        'drop_map', _snowflake.column_name(k.tbl, k.col), 'let the clock pass the last new ID, and drop the map',
        ARRAY[CASE k.change WHEN 'renumber' THEN format(
                  'SELECT pg_sleep_until(least(_snowflake.timestamp_of(max(new_id), %L) + %L, clock_timestamp() + %L)) '
                  'FROM %s HAVING count(*) > 0', k.layout, (_snowflake.layout_info(k.layout)).tick, '2 seconds',
                  k.map) END,
              'DROP TABLE ' || k.map],
        _snowflake.owner_of(k.tbl), stage => 'rows');
END
$$;
