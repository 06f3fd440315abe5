-- What follows from a job for whoever reads its tables. Each is said once, for all the keys concerned.

CREATE FUNCTION _snowflake.epoch_caution(col name, first_id text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('New rows have %I >= %s. Old keys hold no time: snowflake_timestamp() is NULL for them, and their '
                  'rows count as "older than 90 days" only from 90 days after the activation.', col, first_id)
$$;

CREATE FUNCTION _snowflake.key_warnings(job _snowflake.job) RETURNS SETOF _snowflake.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'warning', w.code, _snowflake.name_list(array_agg(_snowflake.column_name(k.tbl, k.col) ORDER BY k.number)),
           concat(min(w.detail), ' The old keys move to a new last column, such as ' || quote_ident(
                      min(k.keep_old_as::text) FILTER (WHERE w.code = 'restart_clients' AND k.change = 'renumber'))
                      || ', which SELECT * and COPY will include.'), NULL, array_agg(k.number)
    FROM unnest(job.keys) k JOIN pg_attribute a ON (a.attrelid, a.attname) = (k.tbl, k.col), LATERAL (VALUES
        (1, 'old_keys_undated', CASE WHEN k.change = 'widen' AND k.kind = 'integer' AND NOT k.was_renumbered
            THEN _snowflake.epoch_caution(k.col, '<first generated ID>')
                 || ' To give them their true times, renumber the key with time_from.' END),
        (2, 'restart_clients', CASE
            WHEN k.change = 'renumber' OR _snowflake.type_class(_snowflake.base_of(a.atttypid)) <> 'integer'
            THEN 'clients must be restarted: one that is running keeps the old type and keys, and may lose its writes '
                 'without an error. Stop them before the keys change, and start them afterwards.' END),
        (3, 'no_time_source', CASE WHEN k.change = 'renumber' AND k.time_from IS NULL
            THEN 'without time_from or a single creation column, an old key that holds a time, such as a version 7 or '
                 '1 UUID or a ULID, gives its own, and any other gets the time of the migration' END),
        (4, 'identity_dropped', CASE WHEN a.attidentity = 'a' AND job.activate
            THEN 'GENERATED ALWAYS becomes a default, so an INSERT can give its own value' END)) w(place, code, detail)
    WHERE w.detail IS NOT NULL AND NOT k.generates AND k.change <> 'restore' GROUP BY w.place, w.code ORDER BY w.place
$$;

-- The rows that a creation column cannot date, and the tables that have several such columns.
CREATE FUNCTION _snowflake.creation_column_warnings(job _snowflake.job) RETURNS SETOF _snowflake.finding
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT found.*
    FROM (SELECT k FROM unnest(job.keys) k
          WHERE CASE WHEN _snowflake.is_time_unasked(k) AND NOT k.has_map THEN _snowflake.is_readable(k.tbl) END
          OFFSET 0) dated,
         _snowflake.row_finding(
             'warning', 'bad_time', _snowflake.column_name((k).tbl, (k).time_from), ARRAY[(k).number],
             format('SELECT k.%I FROM %s k WHERE (%s BETWEEN %s AND clock_timestamp()) IS NOT TRUE', (k).col, (k).tbl,
                    _snowflake.column_time_sql(k, 'k.' || quote_ident((k).time_from)),
                    _snowflake.time_literal((_snowflake.layout_info((k).layout)).epoch)),
             'it is NULL, before the layout''s epoch or in the future in',
             '; early rows get the epoch, and the others the time in their old key or that of the migration') found
    UNION ALL
    SELECT 'warning', 'no_time_source', _snowflake.column_name(k.tbl, k.col),
           format('its table has several creation columns, %s, so none is used; name one in time_from',
                  (SELECT string_agg(quote_ident(col), ' and ') FROM unnest(candidates) col)), NULL, ARRAY[k.number]
    FROM (SELECT * FROM unnest(job.keys) k WHERE k.change = 'renumber' AND k.time_from IS NULL) k,
         _snowflake.creation_columns(k.tbl) candidates
    WHERE cardinality(candidates) > 1
$$;

-- Only their worker numbers keep servers' IDs apart.
CREATE FUNCTION _snowflake.worker_warnings(job _snowflake.job) RETURNS SETOF _snowflake.finding
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'warning', 'renumbering_worker',
           _snowflake.name_list(array_agg(_snowflake.column_name(k.tbl, k.col) ORDER BY k.number)),
           format('new IDs use worker %s, which is not this server''s; another server that uses that number can make '
                  'the same IDs', k.worker), NULL, array_agg(k.number)
    FROM unnest(job.keys) k WHERE k.change = 'renumber' AND k.worker <> _snowflake.default_worker(k.layout)
    GROUP BY k.worker
$$;

CREATE FUNCTION _snowflake.sequence_warnings(job _snowflake.job) RETURNS SETOF _snowflake.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'warning', 'sequence_dropped', 'sequence ' || _snowflake.name_list(array_agg(DISTINCT s.seq::text)),
           fate || '; a client that calls nextval() or currval() on it for the key must use INSERT ... RETURNING, '
                   'lastval() or snowflake_nextval()', NULL, array_agg(DISTINCT k.number)
    FROM unnest(job.keys) k, _snowflake.key_sequences(k.tbl, k.col) s, LATERAL (
        SELECT CASE WHEN s.is_shared THEN 'another column shares it, so it stays and still gives small numbers'
                    WHEN k.change = 'renumber' AND NOT s.is_identity THEN 'it goes on to number the column of old keys'
                    WHEN job.activate THEN 'it is dropped' ELSE 'it is dropped at activation' END) f(fate)
    WHERE NOT k.generates AND k.change <> 'restore' GROUP BY fate ORDER BY fate
$$;

-- What a migration cannot keep as it is.
CREATE FUNCTION _snowflake.loss_warnings(m _snowflake.migration) RETURNS SETOF _snowflake.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'warning', 'view_refreshed', d.object,
           'it is filled again as by REFRESH, so stale contents are brought up to date', NULL, d.key_numbers
    FROM unnest(m.dependants) d WHERE d.contents = 'refresh'
    UNION ALL
    SELECT 'warning', 'domain_dropped', _snowflake.name_list(array_agg(DISTINCT _snowflake.column_name(f.rel, f.col))),
           format('it becomes a plain %s, and leaves its domain, %s', f.new_type, t.oid::regtype), NULL,
           array_agg(DISTINCT f.key_number)
    FROM unnest(m.family) f JOIN pg_attribute a ON (a.attrelid, a.attnum) = (f.rel, f.attnum)
    JOIN pg_type t ON t.oid = a.atttypid AND t.typtype = 'd'
    WHERE f.changes AND f.is_root AND f.new_type_id <> t.oid GROUP BY t.oid, f.new_type
    UNION ALL  -- from PostgreSQL 18, where NOT NULL has a name; an inherited one cannot be renamed
    SELECT 'warning', 'constraint_renamed',
           _snowflake.name_list(array_agg(DISTINCT format('constraint %I on table %s', x.conname, c.rel))),
           format('PostgreSQL gives this inherited NOT NULL constraint its parent''s name, %I', parent.conname), NULL,
           c.key_numbers
    FROM unnest(m.changes) c
    JOIN pg_constraint x ON x.conrelid = c.rel AND x.contype = 'n' AND x.conkey[1] = c.attnum AND NOT x.conislocal
    JOIN pg_inherits i ON i.inhrelid = c.rel
    JOIN pg_attribute a ON (a.attrelid, a.attname) = (i.inhparent, c.col)
    JOIN pg_constraint parent ON parent.conrelid = a.attrelid AND parent.contype = 'n' AND parent.conkey[1] = a.attnum
    WHERE x.conname <> parent.conname GROUP BY parent.oid, parent.conname, c.key_numbers
$$;
