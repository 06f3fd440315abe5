-- Adds to a job the references that no foreign key declares.

CREATE FUNCTION _snowflake.follow_references(job _snowflake.job) RETURNS _snowflake.job
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT job
$$;
