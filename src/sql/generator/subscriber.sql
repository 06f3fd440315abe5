-- A publication of all tables carries the records of past IDs. A subscriber may have records of its own, or several
-- publishers, so it merges what arrives as it would a dump, and stores no row as it came.
CREATE FUNCTION _snowflake.merge_published() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF TG_OP = 'DELETE' THEN
        NULL;  -- the publisher has rewritten a row, and the one here with its key may hold other IDs
    ELSIF TG_TABLE_NAME = 'given_ids' THEN
        PERFORM _snowflake.merge_ids(NULL, NULL, NEW.lane, NEW.ids);
    ELSIF TG_TABLE_NAME = 'reserved_ids' THEN
        PERFORM _snowflake.merge_reservation(NEW.epoch_ms, NEW.shape, NEW.node_bits, NEW.first_tick, NEW.end_tick,
                                             NEW.first_sequence, NEW.end_sequence, NEW.runs);
    ELSE
        -- The publisher's mark is not ours. But its generator may start at any time from now, by its own clock, and
        -- will send no reservation of the lower halves.
        PERFORM _snowflake.merge_reservation(0, 0, 0, (extract(epoch FROM now() - interval '1 day') * 1000)::bigint,
                                             0, 0, 0, '');
    END IF;
    RETURN NULL;
END
$$;

-- Only replication workers have no client query.
CREATE TRIGGER merge_published BEFORE INSERT OR DELETE ON _snowflake.given_ids
    FOR EACH ROW WHEN (pg_catalog.current_query() IS NULL) EXECUTE FUNCTION _snowflake.merge_published();
CREATE TRIGGER merge_published BEFORE INSERT ON _snowflake.reserved_ids
    FOR EACH ROW WHEN (pg_catalog.current_query() IS NULL) EXECUTE FUNCTION _snowflake.merge_published();
CREATE TRIGGER merge_published BEFORE INSERT ON _snowflake.spare_mark
    FOR EACH ROW WHEN (pg_catalog.current_query() IS NULL) EXECUTE FUNCTION _snowflake.merge_published();
ALTER TABLE _snowflake.given_ids ENABLE REPLICA TRIGGER merge_published;
ALTER TABLE _snowflake.reserved_ids ENABLE REPLICA TRIGGER merge_published;
ALTER TABLE _snowflake.spare_mark ENABLE REPLICA TRIGGER merge_published;
