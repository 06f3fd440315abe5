-- Unlike last_value, this stays right after a setval: see pg/generator/mark_page.h.
CREATE FUNCTION _snowflake.read_mark() RETURNS bigint
    AS 'MODULE_PATHNAME', 'snowflake_read_mark' LANGUAGE c VOLATILE STRICT PARALLEL RESTRICTED;

-- A restore calls it, through _snowflake.dumped_marks or _snowflake.restored_marks.
CREATE FUNCTION _snowflake.merge_mark(mark_ms bigint) RETURNS boolean
    AS 'MODULE_PATHNAME', 'snowflake_merge_mark' LANGUAGE c VOLATILE STRICT PARALLEL UNSAFE;

CREATE FUNCTION snowflake_reset_clock() RETURNS tstzrange
    AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE STRICT PARALLEL UNSAFE;
COMMENT ON FUNCTION snowflake_reset_clock
    IS 'Brings a mark that a wrong clock pushed ahead back to the present; returns the span given up';
