-- One use of a key by a view, a constraint or a routine. checks/application/uses.sql finds them.

-- kind is one of:
--   type error, no function   it will not parse with the new types; detail has the error
--   narrow column             a key is stored in target.attnum, whose type cannot hold an ID
--   narrow variable           a key is stored in, or compared with, such a variable
--   narrow cast, product      a key is cast to such a type, or multiplied
--   key assigned              a BEFORE INSERT trigger gives the key a value of its own
--   reference                 a key is stored in, or compared with, target.attnum
--   constant                  a key is compared with a constant, by the operator in detail
--   sequence                  it names the sequence target, or that of the key in sources
--   lastval                   it calls lastval(), after inserting into target if that is known
--   row written, row copied   a row of target is made with ROW(), or taken apart by position
--   call                      it calls the routine target
--   unread                    a statement or routine cannot be read; detail says why
CREATE TYPE _snowflake.key_use AS (
    kind        text,
    classid     oid,
    objid       oid,
    trigger_id  oid,      -- the trigger through which the routine runs
    statement   text,     -- NULL for a tree that the catalog stores
    line        int,
    sources     int[],    -- the keys concerned; from follow_keys(), places in its arrays
    is_certain  boolean,  -- it happens whenever a row with a new ID gets there
    detail      text,
    target      oid,
    attnum      smallint,
    destination oid,      -- the table that a row is copied into
    variable    text,
    type_name   text
);
