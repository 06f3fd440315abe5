CREATE TYPE snowflake_layout (
    INPUT = _snowflake.layout_in, OUTPUT = _snowflake.layout_out,
    RECEIVE = _snowflake.layout_recv, SEND = _snowflake.layout_send,
    INTERNALLENGTH = 24, ALIGNMENT = double
);
COMMENT ON TYPE snowflake_layout IS 'How the bits of an ID are read';

-- Implicit, because many drivers send every string parameter as text or varchar.
CREATE CAST (text AS snowflake_layout) WITH FUNCTION _snowflake.layout_from_text(text) AS IMPLICIT;
CREATE CAST (varchar AS snowflake_layout) WITH FUNCTION _snowflake.layout_from_text(text) AS IMPLICIT;

CREATE CAST (snowflake_layout AS text)
    WITH FUNCTION _snowflake.layout_to_text(snowflake_layout) AS ASSIGNMENT;

CREATE OPERATOR = (
    LEFTARG = snowflake_layout, RIGHTARG = snowflake_layout, FUNCTION = _snowflake.layout_eq,
    COMMUTATOR = =, NEGATOR = <>, RESTRICT = eqsel, JOIN = eqjoinsel
);
CREATE OPERATOR <> (
    LEFTARG = snowflake_layout, RIGHTARG = snowflake_layout, FUNCTION = _snowflake.layout_ne,
    COMMUTATOR = <>, NEGATOR = =, RESTRICT = neqsel, JOIN = neqjoinsel
);

-- For routines' bodies: see aliases.sql.
CREATE DOMAIN _snowflake.layout AS snowflake_layout;
