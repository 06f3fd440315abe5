-- What stops a key from being migrated, or from generating, as far as the catalog shows.

-- Whether a column looks like the source of its values, and not just a part of a composite key.
CREATE FUNCTION _snowflake.is_own_key(rel regclass, col name) RETURNS boolean
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
    SELECT a.atthasdef OR a.attidentity <> '' OR EXISTS (
               SELECT FROM pg_index i
               WHERE i.indrelid = rel AND i.indisunique AND i.indnkeyatts = 1 AND i.indkey[0] = a.attnum)
           OR col IS NOT DISTINCT FROM _snowflake.default_key(rel)
    FROM pg_attribute a WHERE a.attrelid = rel AND a.attname = col
$$;

CREATE FUNCTION _snowflake.key_blockers(job _snowflake.job) RETURNS SETOF _snowflake.finding
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    starts _snowflake.table_column[] := ARRAY(SELECT ROW(k.tbl, k.col)::_snowflake.table_column
                                              FROM unnest(job.keys) k);
BEGIN
    RETURN QUERY
    SELECT 'blocker', fault.code, coalesce(_snowflake.column_name(k.tbl, k.col), k.tbl::text), fault.detail, NULL,
           ARRAY[k.number]
    FROM unnest(job.keys) WITH ORDINALITY k
    LEFT JOIN pg_attribute a ON a.attrelid = k.tbl AND a.attname = k.col
    LEFT JOIN (SELECT up.start, string_agg(_snowflake.column_name(up.rel, up.col), ', ') AS names
               FROM (SELECT * FROM _snowflake.reach(starts, '{target}')
                     EXCEPT SELECT * FROM _snowflake.reach(starts, '{referrer,child,parent}')) up
               WHERE _snowflake.is_own_key(up.rel, up.col) GROUP BY up.start) targets ON targets.start = k.ordinality,
    LATERAL (VALUES
        ('no_key', CASE WHEN k.col IS NULL
             THEN 'it has no primary key of one column; name the column to migrate with key => ''...''' END),
        ('key_type', CASE WHEN k.col IS NOT NULL AND k.kind IS NULL
             THEN format('its type, %s, holds neither integers, UUIDs nor text', format_type(a.atttypid, a.atttypmod))
             END),
        ('inherited_key',
         (SELECT format('it is inherited; migrate its parent table, %s, with key => %L', i.inhparent::regclass, k.col)
          FROM pg_inherits i WHERE i.inhrelid = k.tbl AND a.attinhcount > 0 ORDER BY i.inhseqno LIMIT 1)),
        ('key_is_reference', 'it refers to ' || targets.names
             || ', so its values are not its own to generate; migrate that key, and this column changes with it'),
        ('other_layout', CASE WHEN k.generates AND _snowflake.layout_of(k.tbl, k.col)::text <> k.layout::text
             THEN format('it already generates IDs in layout %L, and another would misread them',
                         _snowflake.layout_of(k.tbl, k.col)) END)) fault(code, detail)
    WHERE fault.detail IS NOT NULL;
    RETURN QUERY
    SELECT 'blocker', 'no_time_zone', _snowflake.column_name(k.tbl, k.time_from),
           'it has no time zone; say which one it is in, as with time_zone => ''UTC''', NULL, ARRAY[k.number]
    FROM unnest(job.keys) k
    WHERE k.change = 'renumber' AND k.time_zone IS NULL
      AND _snowflake.base_type(k.tbl, k.time_from) <> 'timestamptz'::regtype;
END
$$;

-- What the application expects of a key's values, where the schema shows it. One that is widened without being
-- activated keeps its default. A user who names a Django table is taken to have changed its model.
CREATE FUNCTION _snowflake.expectation_blockers(job _snowflake.job) RETURNS SETOF _snowflake.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'blocker', fault.code, _snowflake.column_name(k.tbl, k.col), fault.detail, NULL, ARRAY[k.number]
    FROM _snowflake.is_django_database() is_django, unnest(job.keys) k, LATERAL (VALUES
        ('own_default', CASE WHEN _snowflake.origin_of(k.tbl, k.col) = 'other'
             THEN format('its default, %s, is no counter, so the application may rely on the values that it gives; if '
                         'they are snowflake IDs, name their layout, and accept this',
                         _snowflake.column_default(k.tbl, k.col)) END),
        ('narrow_model', CASE
             WHEN NOT is_django THEN NULL
             WHEN _snowflake.is_framework_table(k.tbl)
             THEN 'its model is Django''s own, whose 32-bit field will not find rows with new IDs; leave it out'
             WHEN NOT k.is_named AND _snowflake.highest_value(_snowflake.base_type(k.tbl, k.col)) <= 2147483647
             THEN 'its Django model has a 32-bit key, and will not find rows with new IDs; deploy the model with a '
                  'BigAutoField first, and accept this, or exclude the table' END)) fault(code, detail)
    WHERE fault.detail IS NOT NULL
    UNION ALL
    SELECT 'blocker', 'own_default', _snowflake.column_name(k.tbl, k.col), format(
               'it seems to be a copy of %s, and would get other IDs than the same rows there; if so, leave the table '
               'out, and name this column in "also"', _snowflake.column_name(t.original, t.key)), NULL, ARRAY[k.number]
    FROM unnest(CASE WHEN _snowflake.changes_values(job.keys) THEN _snowflake.twins(job.keys) END) t
    JOIN unnest(job.keys) k ON (k.tbl, k.col) = (t.rel, t.key)
    JOIN unnest(job.keys) original ON (original.tbl, original.kind) = (t.original, k.kind)
    WHERE t.has_copied_key AND k.change = 'renumber'
$$;

-- A plan may be made where nothing can be generated: on a standby, or in a read-only transaction.
CREATE FUNCTION _snowflake.activation_blockers(job _snowflake.job) RETURNS SETOF _snowflake.finding
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET DateStyle = ISO AS $$
BEGIN
    RETURN QUERY
    SELECT 'blocker', 'generator', 'generator', s.reason, NULL, NULL::int[] FROM _snowflake.status() s
    WHERE cardinality(job.keys) > 0 AND NOT s.ready
      AND (s.worker_id IS NULL OR NOT current_setting('transaction_read_only')::boolean);
    RETURN QUERY
    SELECT 'blocker', 'layout', 'layout', fault, NULL, l.numbers
    FROM (SELECT k.layout::text, array_agg(k.number) FROM unnest(job.keys) k GROUP BY 1) l(layout, numbers),
         _snowflake.layout_info(l.layout::_snowflake.layout) i, _snowflake.status() s, unnest(ARRAY[
        CASE WHEN clock_timestamp() NOT BETWEEN i.epoch AND i.last_instant
             THEN format('it covers only %s to %s', i.epoch, i.last_instant) END,
        CASE WHEN i.worker_bits > 0 AND s.worker_id >= 1::bigint << (i.datacenter_bits + i.worker_bits)
             THEN format('it has no room for this server''s worker number, %s', s.worker_id) END]) fault
    WHERE fault IS NOT NULL;
    RETURN QUERY
    SELECT 'blocker', 'sequence_in_use', 'sequence ' || s.seq::text, fault, NULL, ARRAY[k.number]
    FROM unnest(job.keys) k, _snowflake.key_sequences(k.tbl, k.col) s, unnest(ARRAY[
        CASE WHEN NOT _snowflake.owns(s.seq)
             THEN 'it must be dropped, and belongs to another role; migrate as a member of that role' END,
        'it must be dropped, and ' || s.other_user || ' uses it; change that first']) fault
    WHERE fault IS NOT NULL AND (s.is_identity OR NOT s.is_shared AND k.change <> 'renumber');
END
$$;

-- A table is in one migration at a time. An online method's own keys are no conflict.
CREATE FUNCTION _snowflake.conflict_blockers(job _snowflake.job, family _snowflake.member[])
RETURNS SETOF _snowflake.finding
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    others _snowflake.job := _snowflake.recorded_job(ARRAY(
        SELECT ROW(s.tbl, s.key)::_snowflake.table_column FROM _snowflake.state s
        WHERE s.phase NOT IN ('widened', 'done') AND (s.tbl = ANY (job.follows)) IS NOT TRUE
          AND (s.method <> _snowflake.recorded_method(job.method)
               OR (s.tbl, s.key) NOT IN (SELECT k.tbl, k.col FROM unnest(job.keys) k))));
BEGIN
    IF others.keys IS NULL THEN
        RETURN;
    END IF;
    RETURN QUERY
    SELECT 'blocker', 'under_way', _snowflake.column_name(s.tbl, s.key),
           format('its online migration is in phase %s; finish or abort that first', s.phase),
           _snowflake.next_command(s.tbl, s.key, s.method, s.phase, s.details), array_agg(DISTINCT ours.key_number)
    FROM _snowflake.family_columns(others.keys) theirs
    JOIN unnest(family) ours ON ours.rel = theirs.rel
    JOIN unnest(others.keys) k ON k.number = theirs.key_number
    JOIN _snowflake.state s ON s.tbl = k.tbl AND s.key = k.col
    GROUP BY s.tbl, s.key, s.method, s.phase, s.details;
END
$$;
