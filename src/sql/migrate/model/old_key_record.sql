-- Tells every connection when a widened key's record changes: see src/pg/columns/old_keys.cpp.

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
