-- Materialized views that cannot keep their rows as they are. None is ever committed unpopulated, or with old keys.
--
--   Its columns                           Before the swap          In the swap     Afterwards
--   are keys, or are not made from one    copied, with new IDs     exchanged       refreshed, or a warning
--   include one computed from a key       nothing                  refreshed       nothing

-- For each column of a view: the number of the key that it holds as it is, 0 for none, or -1 if it may be computed
-- from one. The arrays say the same of the tables' columns.
CREATE FUNCTION _snowflake.view_keys(view regclass, rels regclass[], attnums smallint[], key_numbers int[])
RETURNS int[] AS 'MODULE_PATHNAME_migrate', 'snowflake_view_keys' LANGUAGE c STABLE STRICT;

-- The views of the table's first line, with their view_keys(). A column that has other values beside one key's counts
-- as computed.
CREATE FUNCTION _snowflake.remapped_views(m _snowflake.migration) RETURNS TABLE (rel regclass, column_keys int[])
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH held AS MATERIALIZED (
        SELECT coalesce(array_agg(rel), '{}') AS rels, coalesce(array_agg(attnum), '{}') AS attnums,
               coalesce(array_agg(number), '{}') AS numbers
        FROM (SELECT f.rel, f.attnum,
                     CASE WHEN count(*) = 1 AND bool_and(f.when_value IS NULL AND NOT f.stays_text AND NOT f.is_late)
                          THEN min(f.key_number) ELSE -1 END AS number
              FROM unnest(m.family) f GROUP BY f.rel, f.attnum HAVING bool_or(f.remaps)) columns
    ), candidate AS MATERIALIZED (
        SELECT d.rel FROM unnest(m.dependants) d JOIN pg_class c ON c.oid = d.rel JOIN pg_am am ON am.oid = c.relam
        WHERE d.contents = 'refresh' AND am.amname = 'heap'
          AND NOT _snowflake.stores_rows_of(d.rel, ARRAY(SELECT o.rel::oid FROM unnest(m.dependants) o))
    )
    SELECT candidate.rel, keys FROM candidate, held, _snowflake.view_keys(candidate.rel, rels, attnums, numbers) keys
    WHERE -1 <> ALL (keys)
$$;

-- Those of its second line, in the order in which to refresh them.
CREATE FUNCTION _snowflake.views_refreshed_in_swap(m _snowflake.migration) RETURNS SETOF _snowflake.dependant
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT d.* FROM unnest(m.dependants) d
    WHERE d.contents = 'refresh' AND d.rel NOT IN (SELECT v.rel FROM _snowflake.remapped_views(m) v) ORDER BY d.position
$$;

-- The views to refresh after the swap: the remapped ones, and those that the swap fills from their stale rows.
CREATE FUNCTION _snowflake.views_refreshed_afterwards(m _snowflake.migration) RETURNS SETOF _snowflake.dependant
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT d.* FROM unnest(m.dependants) d
    WHERE CASE d.contents WHEN 'refresh' THEN
        (d.rel || _snowflake.relations_read_by(d.rel)) && ARRAY(SELECT v.rel FROM _snowflake.remapped_views(m) v) END
    ORDER BY d.position
$$;

-- What a stale view gets for a key that no table has any more, until it is refreshed: an ID in the last 64th of the
-- layout's time, the same for the same key. An entry in the map would have to be saved for undo, as an orphan's is.
CREATE FUNCTION _snowflake.stand_in(old_id text, last_id bigint) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN last_id - abs(hashtextextended(old_id COLLATE "C", 0::bigint) % (last_id / 64::bigint + 1::bigint));

CREATE FUNCTION _snowflake.stand_ins(old_ids text[], last_id bigint) RETURNS bigint[]
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(SELECT _snowflake.stand_in(id, last_id) FROM unnest(old_ids) id);
END
$$;

CREATE FUNCTION _snowflake.first_id_of_last_tick(layout _snowflake.layout) RETURNS bigint
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT (_snowflake.microseconds(i.last_instant, i.epoch) / (extract(epoch FROM i.tick) * 1000000)::bigint)
           << (i.datacenter_bits + i.worker_bits + i.process_bits + i.sequence_bits)
    FROM _snowflake.layout_info(layout) i
$$;

-- The remapped views' columns that hold keys, with as much of a change as copy_query() reads.
CREATE FUNCTION _snowflake.view_changes(m _snowflake.migration) RETURNS _snowflake.column_change[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(
        SELECT jsonb_populate_record(NULL::_snowflake.column_change, jsonb_build_object(
                   'rel', v.rel::oid, 'attnum', a.attnum, 'new_value', format(
                       CASE WHEN is_array
                            THEN '_snowflake.look_up_each(%L, %s, _snowflake.stand_ins(%I::pg_catalog.text[], %s))'
                            ELSE '_snowflake.look_up(%L, %s, _snowflake.stand_in(%I::pg_catalog.text, %s))' END,
                       k.map, _snowflake.cast_sql(quote_ident(a.attname), base_type, _snowflake.kind_type(k.kind),
                                                  is_array, or_null => true),
                       a.attname, _snowflake.first_id_of_last_tick(k.layout))))
        FROM _snowflake.remapped_views(m) v
        CROSS JOIN unnest(v.column_keys) WITH ORDINALITY held(key_number, attnum)
        JOIN unnest((m.job).keys) k ON k.number = held.key_number
        JOIN pg_attribute a ON (a.attrelid, a.attnum) = (v.rel, held.attnum),
        _snowflake.element_type(a.atttypid) base_type,
        LATERAL (SELECT base_type <> _snowflake.base_of(a.atttypid)) shape(is_array))
$$;

-- A refresh after the swap, which keeps no reader out where PostgreSQL can do that.
CREATE FUNCTION _snowflake.later_refresh_step(view regclass) RETURNS _snowflake.step
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    step _snowflake.step := (SELECT s FROM _snowflake.fill_contents_step(view, NULL) s);
BEGIN
    step.action := 'refresh it after the swap; if that fails, it keeps its rows';
    step.lock := 'ACCESS EXCLUSIVE on the view alone';
    IF has_database_privilege(step.owner, current_database(), 'TEMPORARY') AND EXISTS (
        SELECT FROM pg_index i WHERE i.indrelid = view AND i.indisunique AND i.indpred IS NULL AND i.indexprs IS NULL)
    THEN
        step.lock := 'EXCLUSIVE';
        step.statements := ARRAY['REFRESH MATERIALIZED VIEW CONCURRENTLY ' || view::text];
    END IF;
    RETURN step;
END
$$;

-- The view is whole without this, so a failure is only a warning.
CREATE FUNCTION _snowflake.refresh_or_warn(job _snowflake.job, view regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    step _snowflake.step := _snowflake.later_refresh_step(view);
BEGIN
    IF step.lock <> 'EXCLUSIVE' THEN
        PERFORM _snowflake.lock(job, ARRAY[view], 'ACCESS EXCLUSIVE');
    END IF;
    job.lock_timeout := '1min';  -- nobody else queues behind the locks that are left
    PERFORM _snowflake.run(job, ARRAY[step]);
EXCEPTION WHEN OTHERS THEN
    RAISE WARNING USING ERRCODE = SQLSTATE, MESSAGE = format('could not refresh materialized view %s', view),
        DETAIL = regexp_replace(SQLERRM, '^migration of .*? is blocked by ', ''),
        HINT = 'Its keys are migrated, but a boolean or a time that was computed from one is as it was. '
               'Correct the cause, and run REFRESH MATERIALIZED VIEW.';
END
$$;
