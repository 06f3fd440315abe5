CREATE FUNCTION snowflake_nextval() RETURNS bigint
LANGUAGE sql VOLATILE RETURN _snowflake.next_id(_snowflake.assumed_generator(), NULL);

CREATE FUNCTION snowflake_nextval(layout snowflake_layout) RETURNS bigint
LANGUAGE sql VOLATILE
RETURN CASE WHEN layout IS NOT NULL THEN _snowflake.next_id(_snowflake.announced(layout), NULL) END;

CREATE FUNCTION snowflake_nextval(layout snowflake_layout, worker int) RETURNS bigint
LANGUAGE sql VOLATILE
RETURN CASE WHEN layout IS NOT NULL AND worker IS NOT NULL
            THEN _snowflake.next_id(_snowflake.announced(layout), worker) END;

CREATE FUNCTION snowflake_nextvals(count bigint, layout snowflake_layout DEFAULT 'default') RETURNS SETOF bigint
LANGUAGE plpgsql VOLATILE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    parsed _snowflake.parsed_layout := _snowflake.announced(layout);
BEGIN
    IF count < 0 THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('count %s is negative', count), HINT = 'Ask for zero or more IDs.';
    END IF;
    WHILE count > 0 LOOP
        RETURN NEXT _snowflake.next_id(parsed, NULL);
        count := count - 1;
    END LOOP;
END
$$;

CREATE FUNCTION snowflake_lastval() RETURNS bigint
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN currval('_snowflake.last_id');
EXCEPTION WHEN object_not_in_prerequisite_state THEN
    RAISE object_not_in_prerequisite_state USING
        MESSAGE = 'snowflake_lastval() is not yet defined in this session',
        DETAIL = 'This connection has received no ID, or has run DISCARD since.',
        HINT = 'Call it after snowflake_nextval(), or use INSERT ... RETURNING.';
END
$$;
