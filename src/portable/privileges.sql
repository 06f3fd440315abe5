-- Queries call the internals without naming them, so default privileges must not take them away. Those that change
-- the counter run with the caller's rights, and only the owner has any on it.
GRANT USAGE ON SCHEMA _snowflake TO PUBLIC;
GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA _snowflake TO PUBLIC;
GRANT SELECT ON snowflake_status, _snowflake.old_key_records TO PUBLIC;
GRANT INSERT, UPDATE (keys, older_than) ON _snowflake.old_key_records TO PUBLIC;  -- its trigger checks each row
GRANT SELECT ON SEQUENCE _snowflake.last_id TO PUBLIC;  -- lastval() asks for it
REVOKE ALL ON FUNCTION snowflake_nextval(snowflake_layout, int), snowflake_set_worker(int), snowflake_reset_clock()
    FROM PUBLIC;
