-- A renumbering's map from old key to new ID. Parent and child both consult it, so it does not matter which is
-- written first. The backfill fills it and, in the same transaction, puts a row in the table "ready". A snapshot that
-- does not see that row leaves shadows NULL; any other adds to the map the keys that it lacks.

-- A member's value in the row that `prefix` names: as the map holds it, or in a widening as the shadow does. Text
-- that is no bigint has no shadow, and stops finish rather than the application's write.
CREATE FUNCTION _snowflake.shadow_source_sql(k _snowflake.key, f _snowflake.member, prefix text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN f.remaps THEN _snowflake.cast_sql(value, f.base_type, _snowflake.kind_type(k.kind))
                                   || CASE k.kind WHEN 'text' THEN ' COLLATE pg_catalog."C"' ELSE '' END
                ELSE _snowflake.cast_sql(value, f.base_type, 'int8', or_null => true) END
    FROM format('%s.%I', prefix, f.col) value
$$;

-- PL/pgSQL that puts an old key's new ID in `target`, and first adds it to the map if need be: with an ID for the time
-- `instant`, which is SQL, or if that is NULL from the generator. It tries again if that ID has just been taken.
CREATE FUNCTION _snowflake.shadow_id_code(
    k _snowflake.key, map text, old_id text, from_child text, target text, instant text DEFAULT NULL)
RETURNS text LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format(
'        SELECT new_id INTO %4$s FROM %1$s WHERE old_id = %2$s;
        WHILE NOT FOUND LOOP
            INSERT INTO %1$s VALUES (%2$s, %5$s, %3$s) ON CONFLICT DO NOTHING;
            SELECT new_id INTO %4$s FROM %1$s WHERE old_id = %2$s;
        END LOOP;', map, old_id, from_child, target,
        CASE WHEN instant IS NULL THEN generated ELSE format(
            'coalesce(_snowflake.dated_id(%L::regclass, %L::_snowflake.layout, %L::int4, %s, 1::int8), %s)',
            map, k.layout, k.worker, instant, generated) END)
    FROM format('_snowflake.nextval(%L)', k.layout) generated
$$;

-- The function (old key, whether a child asks) that gives a new ID. The backfill calls it as a child's owner.
CREATE FUNCTION _snowflake.shadow_id_function_sql(k _snowflake.key, details jsonb) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('CREATE OR REPLACE FUNCTION %s(%s, boolean) RETURNS bigint LANGUAGE plpgsql STRICT '
                  'SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS %L',
                  _snowflake.shadow_object(details, 'id'), _snowflake.kind_type(k.kind),
                  format(E'DECLARE\n    id bigint;\nBEGIN\n%s\n    RETURN id;\nEND',
                         _snowflake.shadow_id_code(k, _snowflake.shadow_object(details, 'map'), '$1', '$2', 'id')))
$$;

CREATE FUNCTION _snowflake.shadow_make_map_sql(k _snowflake.key, details jsonb) RETURNS text[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY[
        format('CREATE TABLE %s (old_id %s%s NOT NULL, new_id bigint NOT NULL, '
               'from_child boolean NOT NULL DEFAULT false, %s)',
               map, _snowflake.kind_type(k.kind), CASE k.kind WHEN 'text' THEN ' COLLATE pg_catalog."C"' END,
               _snowflake.map_check_sql(k)),
        format('CREATE TABLE %s ()', ready),
        _snowflake.shadow_id_function_sql(k, details)]
        || _snowflake.private_sql(k.tbl, 'TABLE ' || map, 'r')
        || _snowflake.private_sql(k.tbl, 'TABLE ' || ready, 'r')
        || _snowflake.private_sql(k.tbl, 'FUNCTION ' || _snowflake.shadow_object(details, 'id'), 'f')
    FROM _snowflake.shadow_object(details, 'map') map, _snowflake.shadow_object(details, 'ready') ready
$$;

-- Gives the map the orphans of some members. It may still lack the key of a parent that is newer than itself.
CREATE FUNCTION _snowflake.shadow_add_orphans(state _snowflake.shadow_state, members _snowflake.member[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    k _snowflake.key := state.key;
BEGIN
    state.job.lock_timeout := '0';
    PERFORM _snowflake.run(state.job, ARRAY(SELECT s FROM _snowflake.orphan_step(k, members, format(
        'NOT EXISTS (SELECT FROM %s k WHERE %s = o.old_id)', k.tbl, _snowflake.old_id_sql(k, k.col))) s));
END
$$;

-- Whether the entry m is one that a child's trigger made, for a key that no row has. A trigger cannot tell an orphan
-- from a child that comes before its parent, and gives both an ID. The map has an index of those few entries.
CREATE FUNCTION _snowflake.shadow_is_lost_sql(k _snowflake.key) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('m.from_child AND NOT EXISTS (SELECT FROM %s k WHERE k.%I = m.new_id%s)', k.tbl,
                  _snowflake.shadow_column(k.col),
                  CASE WHEN _snowflake.type_class(_snowflake.base_type(k.tbl, k.col)) <> 'text'  -- either index will do
                       THEN format(' AND k.%I = m.old_id', k.col) END)
$$;

-- Whether it is one of those, and should have kept its value instead.
CREATE FUNCTION _snowflake.shadow_is_unsettled_sql(k _snowflake.key) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('%s AND m.new_id <> %s', _snowflake.shadow_is_lost_sql(k), _snowflake.kept_value_sql(k, 'm.old_id'))
$$;

-- Corrects such entries, and writes the rows that hold them again, which puts their shadows and their copies right.
CREATE FUNCTION _snowflake.shadow_settle_orphans(state _snowflake.shadow_state) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
DECLARE
    k _snowflake.key := state.key;
    unsettled text;
    f _snowflake.member;
BEGIN
    SELECT quote_literal(r.ids) INTO unsettled FROM _snowflake.run_on_all_rows(format(
        'SELECT array_agg(m.old_id)::text FROM %s m WHERE %s', k.map, _snowflake.shadow_is_unsettled_sql(k)))
        r(ids text);
    IF unsettled IS NULL THEN
        RETURN;
    END IF;
    PERFORM FROM _snowflake.run_on_all_rows(format('UPDATE %s SET new_id = %s WHERE old_id = ANY (%s)', k.map,
                                                   _snowflake.kept_value_sql(k, 'old_id'), unsettled)) r(n bigint);
    FOR f IN SELECT * FROM unnest(state.family) x WHERE x.is_root AND x.remaps LOOP
        PERFORM FROM _snowflake.run_on_all_rows(format(
            'UPDATE %s t SET %s WHERE EXISTS (SELECT FROM (%s) o WHERE old_id = ANY (%s))', f.rel,
            CASE WHEN (f.rel, f.col) IN (SELECT s.rel, s.col FROM unnest(state.shadowed) s)
                 THEN format('%I = %s', _snowflake.shadow_column(f.col),
                             _snowflake.kept_value_sql(k, _snowflake.shadow_source_sql(k, f, 't')))
                 ELSE format('%1$I = %1$I', f.col) END,
            _snowflake.old_ids_sql(k, f, '(SELECT t.*) m'), unsettled)) r(n bigint);
    END LOOP;
END
$$;

-- One sort and one transaction, which locks nothing that the application needs. Its last tick has ended before
-- anything calls the generator for this key, so those IDs are higher.
CREATE FUNCTION _snowflake.shadow_fill_map(state _snowflake.shadow_state) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off SET standard_conforming_strings = on AS $$
DECLARE
    k _snowflake.key := state.key;
    map text := k.map;
    ready text := _snowflake.shadow_object(state.details, 'ready');
    patient _snowflake.job := state.job;
BEGIN
    IF k.change <> 'renumber' THEN
        RETURN;
    ELSIF EXISTS (SELECT FROM _snowflake.run_on_all_rows('SELECT 1 FROM ' || ready) AS r(one int)) THEN
        RETURN;
    END IF;
    IF k.bad_time = 'error' THEN  -- for rows written since start
        PERFORM _snowflake.refuse(state.job, ARRAY(SELECT f FROM _snowflake.time_findings(k) f));
    END IF;
    RAISE NOTICE 'giving each row of % its new ID', k.tbl;
    PERFORM FROM _snowflake.run_on_all_rows(format(
        'INSERT INTO %s (old_id, new_id) %s', map, _snowflake.map_query(k, clock_timestamp()))) AS r(n bigint);
    PERFORM _snowflake.end_tick(k.layout);
    patient.lock_timeout := '0';
    PERFORM _snowflake.run_statements(patient, map, ARRAY[
        format('CREATE UNIQUE INDEX ON %s (old_id)', map), format('CREATE UNIQUE INDEX ON %s (new_id)', map),
        format('CREATE INDEX ON %s (new_id) WHERE from_child', map), 'ANALYZE ' || map],
        _snowflake.owner_of(k.tbl));
    PERFORM _snowflake.shadow_add_orphans(state, state.shadowed);
    PERFORM FROM _snowflake.run_on_all_rows(format('INSERT INTO %s DEFAULT VALUES', ready)) AS r(n bigint);
END
$$;

-- The transactions that may yet commit a row without its new ID, because they did not see the map.
CREATE FUNCTION _snowflake.shadow_older_transactions(state _snowflake.shadow_state) RETURNS text[]
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT _snowflake.older_transactions(ARRAY(SELECT f.rel FROM unnest(state.shadowed) f))
    WHERE (state.key).change = 'renumber' AND state.phase = 'backfill' AND NOT state.details ? 'cursors'
$$;
