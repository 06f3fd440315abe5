-- Citus puts a new table in the place of one that it undistributes, redistributes or adds to its metadata. The records
-- follow, or the new table's old keys would get times.

-- The table that `successor` is being made to replace, if any. Either the successor has that one's name and the name's
-- hash after it, for now; or it has taken the name, and the other has become its shard, with the newest number.
CREATE FUNCTION _snowflake.replaced_table(successor regclass) RETURNS regclass
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT old.oid FROM pg_class new, pg_class old
    WHERE new.oid = successor AND (old.relnamespace, old.relowner) = (new.relnamespace, new.relowner)
      AND old.oid IN (SELECT tbl FROM _snowflake.state_store
                      UNION
                      SELECT (c->>'rel')::oid FROM _snowflake.state_store, jsonb_array_elements(record->'columns') c)
      AND (new.relname ~ ('_' || (hashtext(old.relname::text COLLATE "C")::bigint & 4294967295) || '$')
           OR age(old.xmin) <= 0 AND CASE WHEN old.relname ~ '_[0-9]{1,18}$' THEN
                  substring(old.relname FROM '[0-9]+$')::bigint = pg_sequence_last_value('pg_dist_shardid_seq')
                  AND old.oid = to_regclass(shard_name(successor, pg_sequence_last_value('pg_dist_shardid_seq'), false))
              END)
$$;

CREATE FUNCTION _snowflake.pass_records_on(old regclass, new regclass) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH renamed AS (
        SELECT s.id, named FROM _snowflake.state_store s, _snowflake.named_record(to_jsonb(s), s.tbl) named
        WHERE s.tbl = old OR s.record->'columns' @> jsonb_build_array(jsonb_build_object('rel', old::oid))
    ), gone AS (
        DELETE FROM _snowflake.state_store s USING renamed r WHERE s.id = r.id RETURNING r.named
    )
    SELECT _snowflake.store_record(_snowflake.numbered_record(
        named || jsonb_build_object(
            'table', CASE WHEN to_regclass(named->>'table') = old THEN new::text ELSE named->>'table' END,
            'columns', ARRAY(SELECT CASE WHEN to_regclass(c->>'table') = old
                                         THEN c || jsonb_build_object('table', new::text) ELSE c END
                             FROM jsonb_array_elements(named->'columns') c))))
    FROM (SELECT array_agg(named) FROM gone) all_gone(records), unnest(records) named
$$;

CREATE FUNCTION _snowflake.follow_replaced_tables() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF _snowflake.has_citus() AND NOT EXISTS (SELECT FROM pg_event_trigger_ddl_commands() c WHERE c.in_extension) THEN
        PERFORM _snowflake.pass_records_on(old, c.objid)
        FROM pg_event_trigger_ddl_commands() c, _snowflake.replaced_table(c.objid) old
        WHERE c.command_tag = 'CREATE TABLE' AND c.classid = 'pg_class'::regclass AND old IS NOT NULL;
    END IF;
END
$$;
CREATE EVENT TRIGGER snowflake_follow_replaced_tables ON ddl_command_end WHEN TAG IN ('CREATE TABLE')
    EXECUTE FUNCTION _snowflake.follow_replaced_tables();
