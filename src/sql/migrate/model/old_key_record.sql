-- Keeps the records' account of old keys, which src/pg/columns/widenings.cpp reads.

-- Every value up to last_key, in a widened key or a column of its family, is a key from before older_than and holds no
-- time. Both are NULL for any other column.
CREATE FUNCTION _snowflake.old_keys(tbl regclass, col name, OUT last_key bigint, OUT older_than timestamptz)
AS 'MODULE_PATHNAME', 'snowflake_old_keys' LANGUAGE c STABLE STRICT PARALLEL SAFE;

CREATE FUNCTION _snowflake.announce_record() RETURNS trigger
AS 'MODULE_PATHNAME', 'snowflake_announce_record' LANGUAGE c;

-- An online migration's progress changes no answer, and must not cost every connection its plans.
CREATE TRIGGER announce_new AFTER INSERT ON _snowflake.state_store
    FOR EACH ROW WHEN (NEW.record->'options'::text->>'change'::text = 'widen'::text)
    EXECUTE FUNCTION _snowflake.announce_record();
CREATE TRIGGER announce_gone AFTER DELETE OR UPDATE OF tbl, first_id, record ON _snowflake.state_store
    FOR EACH ROW WHEN (OLD.record->'options'::text->>'change'::text = 'widen'::text)
    EXECUTE FUNCTION _snowflake.announce_record();
ALTER TABLE _snowflake.state_store ENABLE ALWAYS TRIGGER announce_new, ENABLE ALWAYS TRIGGER announce_gone;

-- A widened key's highest old key at activation, given its highest value. IDs may have been stored since the
-- widening, as on a subscriber, and those are above all that has counted as old meanwhile.
CREATE FUNCTION _snowflake.highest_old_key(k _snowflake.key, record jsonb, highest bigint) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    recorded bigint := record->>'highest_old_key';
BEGIN
    IF highest > coalesce(recorded, 0) THEN
        SELECT r.key INTO highest
        FROM _snowflake.old_keys(k.tbl, k.col) old, _snowflake.run_on_all_rows(format(
            'SELECT max(%1$I)::bigint FROM %2$s WHERE %1$I <= %3$L::bigint', k.col, k.tbl, old.last_key)) r(key bigint);
    END IF;
    RETURN greatest(recorded, highest, 0);
END
$$;
