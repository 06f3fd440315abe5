ALTER FUNCTION @extschema@.snowflake_parts(bigint, @extschema@.snowflake_layout) SUPPORT _snowflake.decoder_support;

CREATE FUNCTION _snowflake.check_definitions() RETURNS void
AS 'MODULE_PATHNAME', 'snowflake_check_definitions' LANGUAGE c;

-- The library refuses a forgotten layout in a definition, but a CHECK, a view or the like evaluates nothing, and
-- so does not load it. This does, if the transaction has made one that can have left a layout out. It runs for
-- statements that have nothing to do with the extension, so it needs no privilege of whoever runs them.
CREATE FUNCTION _snowflake.load_for_definitions() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF current_setting('snowflake.rewrite_time_filters', true) IS NOT NULL  -- it is loaded
    OR EXISTS (SELECT FROM pg_depend d
               WHERE d.refclassid = 'pg_proc'::regclass AND age(d.xmin) <= 0 AND d.refobjid = ANY (ARRAY(
                   SELECT p.oid FROM pg_proc p
                   WHERE p.proname IN ('snowflake_timestamp', 'snowflake_worker', 'snowflake_sequence',
                                       'snowflake_parts', 'snowflake_json', 'snowflake_min_id', 'snowflake_max_id',
                                       'snowflake_compose'))))
    THEN
        PERFORM _snowflake.check_definitions();
    END IF;
END
$$;
CREATE EVENT TRIGGER snowflake_load_for_definitions ON ddl_command_end
    WHEN TAG IN ('CREATE TABLE', 'ALTER TABLE', 'CREATE FOREIGN TABLE', 'ALTER FOREIGN TABLE', 'CREATE SCHEMA',
                 'CREATE VIEW', 'CREATE MATERIALIZED VIEW', 'CREATE POLICY', 'ALTER POLICY', 'CREATE TRIGGER',
                 'CREATE INDEX', 'CREATE RULE', 'CREATE DOMAIN', 'ALTER DOMAIN')
    EXECUTE FUNCTION _snowflake.load_for_definitions();
