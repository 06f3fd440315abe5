-- Keeps two nodes from using one worker number: see src/core/generator/claims.h.

-- The Unix millisecond from which another node may use the number; the highest bigint if this one keeps it.
CREATE FUNCTION _snowflake.yield_number(layout @extschema@.snowflake_layout, number int) RETURNS bigint
    AS 'MODULE_PATHNAME', 'snowflake_yield_number' LANGUAGE c VOLATILE STRICT;

-- What the other nodes say to this one's use of a number. One that lacks yield_number(), as while the transaction that
-- installs or updates the extension is open, is asked whether it has the same settings. It will ask for itself once it
-- has the function.
CREATE FUNCTION _snowflake.contest_number(
    layout text, number int, OUT keeper text, OUT silent text, OUT lacks_coordinator boolean, OUT free_from_ms bigint)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET citus.node_connection_timeout = '2s' AS $$
DECLARE
    kept CONSTANT text := '9223372036854775807';
    settings CONSTANT text := $q$
        SELECT pg_catalog.format('%s %s', pg_catalog.current_setting('snowflake.worker_id', true),
                                 coalesce(pg_catalog.current_setting('snowflake.datacenter_id', true), '-1'))
        WHERE coalesce(pg_catalog.current_setting('snowflake.worker_source', true), 'static') = 'static'$q$;
    without_function int[];
    own_settings text;
BEGIN
    SELECT min(a.node) FILTER (WHERE a.answer = kept),
           min(format('%s did not answer: %s', a.node, a.answer))
               FILTER (WHERE NOT a.has_answered AND strpos(a.answer, '_snowflake') = 0),
           _snowflake.node_group() <> 0 AND bool_or(a.node_group = 0) IS NOT TRUE,
           coalesce(max(a.answer::bigint) FILTER (WHERE a.has_answered), 0),
           array_agg(a.node_group) FILTER (WHERE NOT a.has_answered AND strpos(a.answer, '_snowflake') > 0)
    INTO keeper, silent, lacks_coordinator, free_from_ms, without_function
    FROM _snowflake.ask_nodes(format('SELECT _snowflake.yield_number(%L, %s)', layout, number)) a;
    IF keeper IS NULL AND without_function IS NOT NULL THEN
        EXECUTE settings INTO own_settings;
        SELECT min(a.node) FILTER (WHERE a.answer = own_settings),
               least(silent, min(format('%s did not answer: %s', a.node, a.answer)) FILTER (WHERE NOT a.has_answered))
        INTO keeper, silent FROM _snowflake.ask_nodes(settings, without_function) a;
    END IF;
END
$$;
