-- Overloads rather than default arguments, so that the planner can tell a call that names no layout.

CREATE FUNCTION snowflake_timestamp(id bigint) RETURNS timestamptz
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION snowflake_timestamp(id bigint, layout snowflake_layout) RETURNS timestamptz
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION snowflake_timestamp(bigint)
    IS 'The start of the tick in which an ID was made';
COMMENT ON FUNCTION snowflake_timestamp(bigint, snowflake_layout)
    IS 'The start of the tick in which an ID was made';

CREATE FUNCTION snowflake_datacenter(id bigint, layout snowflake_layout) RETURNS int
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION snowflake_datacenter(bigint, snowflake_layout)
    IS 'The datacenter field of an ID';

CREATE FUNCTION snowflake_worker(id bigint) RETURNS int
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION snowflake_worker(id bigint, layout snowflake_layout) RETURNS int
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION snowflake_worker(bigint)
    IS 'The worker field of an ID';
COMMENT ON FUNCTION snowflake_worker(bigint, snowflake_layout)
    IS 'The worker field of an ID';

CREATE FUNCTION snowflake_sequence(id bigint) RETURNS int
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION snowflake_sequence(id bigint, layout snowflake_layout) RETURNS int
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION snowflake_sequence(bigint)
    IS 'The sequence field of an ID';
COMMENT ON FUNCTION snowflake_sequence(bigint, snowflake_layout)
    IS 'The sequence field of an ID';

CREATE FUNCTION snowflake_parts(
    id bigint,
    OUT ts timestamptz, OUT datacenter int, OUT worker int, OUT process int, OUT sequence int
) AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION snowflake_parts(
    id bigint, layout snowflake_layout,
    OUT ts timestamptz, OUT datacenter int, OUT worker int, OUT process int, OUT sequence int
) AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION snowflake_parts(bigint) IS 'Every field of an ID';
COMMENT ON FUNCTION snowflake_parts(bigint, snowflake_layout) IS 'Every field of an ID';

CREATE FUNCTION snowflake_compose(
    ts timestamptz, worker int, sequence int,
    layout snowflake_layout DEFAULT 'default', datacenter int DEFAULT 0
) RETURNS bigint
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION snowflake_compose IS 'The ID with these fields';

CREATE FUNCTION snowflake_min_id(ts timestamptz) RETURNS bigint
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION snowflake_min_id(ts timestamptz, layout snowflake_layout) RETURNS bigint
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION snowflake_min_id(timestamptz)
    IS 'The smallest ID whose time is at or after ts';
COMMENT ON FUNCTION snowflake_min_id(timestamptz, snowflake_layout)
    IS 'The smallest ID whose time is at or after ts';

CREATE FUNCTION snowflake_max_id(ts timestamptz) RETURNS bigint
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION snowflake_max_id(ts timestamptz, layout snowflake_layout) RETURNS bigint
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION snowflake_max_id(timestamptz)
    IS 'The largest ID whose time is at or before ts';
COMMENT ON FUNCTION snowflake_max_id(timestamptz, snowflake_layout)
    IS 'The largest ID whose time is at or before ts';

CREATE FUNCTION snowflake_layout_info(
    layout snowflake_layout DEFAULT 'default',
    OUT epoch timestamptz, OUT tick interval,
    OUT time_bits int, OUT datacenter_bits int, OUT worker_bits int, OUT process_bits int,
    OUT sequence_bits int, OUT ids_per_second bigint, OUT last_instant timestamptz
) AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION snowflake_layout_info IS 'The epoch, tick, widths and limits of a layout';
