CREATE FUNCTION _snowflake.status(
    OUT ready boolean, OUT reason text,
    OUT worker_id int, OUT worker_source text, OUT datacenter_id int,
    OUT issued bigint, OUT tick_waits bigint, OUT clock_waits bigint,
    OUT clock_steps_back bigint, OUT clock_steps_forward bigint,
    OUT lead interval, OUT mark timestamptz
) AS 'MODULE_PATHNAME', 'snowflake_status' LANGUAGE c VOLATILE STRICT PARALLEL RESTRICTED;

CREATE VIEW snowflake_status AS SELECT * FROM _snowflake.status();
COMMENT ON VIEW snowflake_status IS 'Whether this server can generate IDs, and what it has met';

CREATE FUNCTION _snowflake.backends(
    OUT pid int, OUT usesysid oid, OUT datid oid, OUT last_id bigint,
    OUT issued bigint, OUT tick_waits bigint, OUT clock_waits bigint
) RETURNS SETOF record
    AS 'MODULE_PATHNAME', 'snowflake_backends' LANGUAGE c VOLATILE STRICT PARALLEL RESTRICTED;

CREATE VIEW snowflake_backends AS
    SELECT b.pid, pg_catalog.pg_get_userbyid(b.usesysid) AS usename, d.datname,
           b.last_id, b.issued, b.tick_waits, b.clock_waits
    FROM _snowflake.backends() b LEFT JOIN pg_catalog.pg_database d ON d.oid = b.datid;
COMMENT ON VIEW snowflake_backends IS 'Each connection that has asked for an ID';

