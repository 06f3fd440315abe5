-- What follows from a job for whoever reads its tables. Each is said once, for all the keys concerned.

CREATE FUNCTION _snowflake.epoch_caution(col name, first_id text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('Old keys from a sequence decode to the layout''s epoch, so "since last week" omits their rows '
                  'and "delete what is older than 90 days" deletes them all. Guard such conditions with %I >= %s.',
                  col, first_id)
$$;

CREATE FUNCTION _snowflake.key_warnings(job _snowflake.job) RETURNS SETOF _snowflake.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'warning', w.code, _snowflake.name_list(array_agg(_snowflake.column_name(k.tbl, k.col) ORDER BY k.number)),
           min(w.detail), NULL, array_agg(k.number)
    FROM unnest(job.keys) k JOIN pg_attribute a ON (a.attrelid, a.attname) = (k.tbl, k.col), LATERAL (VALUES
        (1, 'old_keys_undated', CASE WHEN k.change = 'widen' AND k.kind = 'integer' AND NOT k.was_renumbered
            THEN _snowflake.epoch_caution(k.col, '<first generated ID>')
                 || ' Activation reports that ID, and snowflake_migrations keeps it as first_id.' END),
        (2, 'old_keys_moved', CASE WHEN k.change = 'renumber'
            THEN format('the old keys move to a new last column, such as %I, which SELECT * and COPY without a column '
                        'list will include; old keys held outside the database must be looked up there',
                        k.keep_old_as) END),
        (3, 'no_time_source', CASE WHEN k.change = 'renumber' AND k.time_from IS NULL
            THEN 'without time_from, an old key that holds a time, such as a version 7 or 1 UUID or a ULID, '
                 'gives its own, and any other gets the time of the migration' END),
        (4, 'text_key', CASE WHEN _snowflake.type_class(_snowflake.base_of(a.atttypid)) = 'text'
            THEN 'it is text and becomes bigint, so applications can store no text in it afterwards' END),
        (5, 'identity_dropped', CASE WHEN a.attidentity = 'a' AND job.activate
            THEN 'GENERATED ALWAYS becomes a default, so an INSERT can give its own value' END),
        (6, 'renumbering_worker', CASE WHEN k.change = 'renumber'
            THEN format('new IDs use worker %s; shards or servers whose rows may meet must each migrate with a '
                        'different worker, which no generator uses', k.worker) END)) w(place, code, detail)
    WHERE w.detail IS NOT NULL AND NOT k.generates AND k.change <> 'restore' GROUP BY w.place, w.code ORDER BY w.place
$$;

-- Renumbered IDs come from no shared counter, so two tables with the same worker can get the same ones.
CREATE FUNCTION _snowflake.worker_warnings(job _snowflake.job) RETURNS SETOF _snowflake.finding
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH ours AS MATERIALIZED (
        SELECT k.number, k.tbl, k.col, k.worker, k.layout::text FROM unnest(job.keys) k WHERE k.change = 'renumber'
    ), taken(worker, used_by) AS MATERIALIZED (
        SELECT (s.record->'options'->>'worker')::int, 'the renumbering of ' || _snowflake.column_name(s.tbl, s.key)
        FROM _snowflake.state s
        WHERE s.record->'options'->>'change' = 'renumber'
          AND s.record->'options'->>'layout' IN (SELECT layout FROM ours)
          AND (s.tbl, s.key) NOT IN (SELECT tbl, col FROM ours)
        UNION ALL
        SELECT s.worker_id, 'this server''s generator' FROM _snowflake.status() s
    )
    SELECT 'warning', 'worker_in_use', o.names,
           format('worker %s is also used by %s, so its new IDs may equal those of other tables%s', worker, t.users,
                  (SELECT '; to keep them apart, pass worker => ' || max(above.worker - 1)::text FROM taken above
                   WHERE above.worker BETWEEN 1 AND o.worker
                     AND NOT EXISTS (SELECT FROM taken below WHERE below.worker = above.worker - 1))), NULL, o.numbers
    FROM (SELECT worker, _snowflake.name_list(array_agg(_snowflake.column_name(tbl, col) ORDER BY number)) AS names,
                 array_agg(number) AS numbers FROM ours GROUP BY worker) o
    JOIN (SELECT worker, _snowflake.name_list(array_agg(used_by ORDER BY used_by)) AS users
          FROM taken GROUP BY worker) t
        USING (worker)
$$;

CREATE FUNCTION _snowflake.sequence_warnings(job _snowflake.job) RETURNS SETOF _snowflake.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'warning', w.code, 'sequence ' || _snowflake.name_list(array_agg(DISTINCT s.seq::text)), w.detail, NULL,
           array_agg(DISTINCT k.number)
    FROM unnest(job.keys) k, _snowflake.key_sequences(k.tbl, k.col) s, LATERAL (VALUES
        ('sequence_shared', CASE WHEN s.is_shared
            THEN 'another column shares it, so it stays and still gives small numbers' END),
        ('sequence_dropped', CASE WHEN NOT s.is_shared AND (s.is_identity OR k.change = 'widen')
            THEN 'it is dropped' || CASE WHEN job.activate THEN '' ELSE ' at activation' END
                 || ', so an application that calls nextval(), currval() or lastval() for the key will fail; use '
                    'INSERT ... RETURNING, snowflake_nextval() or snowflake_lastval()' END),
        ('sequence_kept', CASE WHEN NOT s.is_shared AND NOT s.is_identity AND k.change = 'renumber'
            THEN 'it goes on to number the column of old keys, so currval() and lastval() will not give a row''s ID; '
                 'use INSERT ... RETURNING or snowflake_lastval()' END)) w(code, detail)
    WHERE w.detail IS NOT NULL AND NOT k.generates AND k.change <> 'restore' GROUP BY w.code, w.detail ORDER BY w.code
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
