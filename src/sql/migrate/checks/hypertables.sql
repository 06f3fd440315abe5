-- What stops a migration of TimescaleDB's hypertables. Only call this where TimescaleDB is installed.

-- A range's chunk interval and policies count in keys. After the first ID there would be a chunk for each millisecond,
-- and retention would drop all the old rows. After an undo it would drop the new ones.
CREATE FUNCTION _snowflake.hypertable_blockers(m _snowflake.migration, is_undo boolean) RETURNS SETOF _snowflake.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'blocker', 'hypertable', _snowflake.column_name(f.rel, f.col), fault.detail, fault.sql,
           array_agg(DISTINCT k.number)
    FROM unnest(m.family) f JOIN unnest((m.job).keys) k ON k.number = f.key_number
    JOIN timescaledb_information.hypertables h
        ON to_regclass(format('%I.%I', h.hypertable_schema, h.hypertable_name)) = f.rel
    LEFT JOIN timescaledb_information.dimensions d
        ON (d.hypertable_schema, d.hypertable_name, d.column_name) = (h.hypertable_schema, h.hypertable_name, f.col),
    LATERAL (SELECT extnamespace::regnamespace FROM pg_extension WHERE extname = 'timescaledb') e(schema),
    LATERAL (VALUES
        (CASE WHEN d.column_name IS NOT NULL AND (f.changes OR d.num_partitions IS NULL AND k.generates = is_undo)
              THEN 'the hypertable is partitioned by it, and its chunks and policies would not fit other keys. '
                   'Create a hypertable that is partitioned by time, copy the rows, swap the names, then migrate' END,
         NULL),
        (CASE WHEN f.changes AND d.column_name IS NULL AND EXISTS (
                  SELECT FROM timescaledb_information.chunks c
                  WHERE (c.hypertable_schema, c.hypertable_name) = (h.hypertable_schema, h.hypertable_name)
                    AND c.is_compressed)
              THEN 'TimescaleDB cannot change its type in compressed chunks; decompress them, migrate, and let the '
                   'policy compress them again' END,
         format('SELECT %1$s.decompress_chunk(chunk) FROM %1$s.show_chunks(%2$L) chunk', e.schema, f.rel)),
        (CASE WHEN f.is_key AND h.compression_enabled AND d.column_name IS NULL AND CASE
                  WHEN k.generates
                  THEN is_undo AND _snowflake.record_of(k.tbl, k.col)->'old_default'->>'identity' IS NOT NULL
                  ELSE (SELECT NOT is_undo AND a.attidentity <> '' FROM pg_attribute a
                        WHERE (a.attrelid, a.attnum) = (f.rel, f.attnum)) END
              THEN 'TimescaleDB cannot drop or add an identity while compression is enabled; decompress the chunks, '
                   'remove any compression policy, turn compression off, migrate, and turn it on again' END,
         format(E'SELECT %1$s.decompress_chunk(chunk) FROM %1$s.show_chunks(%2$L) chunk;\n'
                'SELECT %1$s.remove_compression_policy(%2$L, if_exists => true);\n'
                'ALTER TABLE %2$s SET (timescaledb.compress = false)', e.schema, f.rel))) fault(detail, sql)
    WHERE fault.detail IS NOT NULL GROUP BY f.rel, f.col, fault.detail, fault.sql
    UNION ALL
    (SELECT 'blocker', 'hypertable', 'continuous aggregate ' || name,
            'it uses a column that changes; drop it, after any views on it, migrate, and create them again. It loses '
            'what retention has dropped from the hypertable, so copy that out first',
            'DROP MATERIALIZED VIEW ' || name, d.key_numbers
     FROM unnest(m.dependants) d JOIN _timescaledb_catalog.continuous_agg a
         ON d.objid = to_regclass(format('%I.%I', a.direct_view_schema, a.direct_view_name)) AND d.kind = 'view',
     format('%I.%I', a.user_view_schema, a.user_view_name) name
     ORDER BY a.mat_hypertable_id DESC)  -- one that is built on another goes first
$$;
