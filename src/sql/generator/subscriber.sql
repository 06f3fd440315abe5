-- A publication of all tables carries the records of past IDs. A subscriber may have records of its own, or several
-- publishers, so it merges what arrives as it would a dump, and stores no row as it came. Only replication workers
-- have no client query.

-- A publisher deletes a row only to rewrite it, and the one here with that key may hold other IDs.
CREATE FUNCTION _snowflake.merge_published_ids() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF TG_OP = 'INSERT' THEN
        PERFORM _snowflake.merge_ids(NULL, NULL, NEW.lane, NEW.ids);
    END IF;
    RETURN NULL;
END
$$;
CREATE TRIGGER merge_published BEFORE INSERT OR DELETE ON _snowflake.given_ids
    FOR EACH ROW WHEN (pg_catalog.current_query() IS NULL) EXECUTE FUNCTION _snowflake.merge_published_ids();
ALTER TABLE _snowflake.given_ids ENABLE REPLICA TRIGGER merge_published;

-- The row's transaction is left out, since its number means another one here.
CREATE FUNCTION _snowflake.merge_published_reservation() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM _snowflake.merge_reservation(NEW.epoch_ms, NEW.shape, NEW.node_bits, NEW.first_tick, NEW.end_tick,
                                         NEW.first_sequence, NEW.end_sequence, NEW.runs);
    RETURN NULL;
END
$$;
CREATE TRIGGER merge_published BEFORE INSERT ON _snowflake.reserved_ids
    FOR EACH ROW WHEN (pg_catalog.current_query() IS NULL) EXECUTE FUNCTION _snowflake.merge_published_reservation();
ALTER TABLE _snowflake.reserved_ids ENABLE REPLICA TRIGGER merge_published;

-- The publisher's mark comes with the first copy, and is not ours. But its generator may start at any time from now,
-- and will send no reservation of the lower halves. The day allows for a clock that is behind ours.
CREATE FUNCTION _snowflake.reserve_for_publisher() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    from_ms bigint := extract(epoch FROM now() - interval '1 day') * 1000;
BEGIN
    PERFORM _snowflake.merge_reservation(0, 0, 0, from_ms, 0, 0, 0, '');
    RETURN NULL;
END
$$;
CREATE TRIGGER merge_published BEFORE INSERT ON _snowflake.spare_mark
    FOR EACH ROW WHEN (pg_catalog.current_query() IS NULL) EXECUTE FUNCTION _snowflake.reserve_for_publisher();
ALTER TABLE _snowflake.spare_mark ENABLE REPLICA TRIGGER merge_published;
