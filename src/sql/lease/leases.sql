CREATE FUNCTION snowflake_leases(
    OUT worker_id int, OUT node_name text, OUT expires_at timestamptz, OUT state text
) RETURNS SETOF record
    AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE STRICT PARALLEL RESTRICTED;
COMMENT ON FUNCTION snowflake_leases IS 'Each number in the lease store, with its holder and expiry';
