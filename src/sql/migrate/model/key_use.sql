-- One use of a key by a stored object or a client's statement. checks/application/uses.sql finds them.

-- kind is one of:
--   type error, no function   it will not parse with the new types; detail has the error
--   narrow column             a key is stored in target.attnum, whose type cannot hold an ID
--   narrow variable           a key is stored in, or compared with, such a variable
--   narrow cast               a key is cast to such a type
--   narrow input              a text or parameter is cast to such a type, and meets a key
--   function, arithmetic      a key goes to the function or operator in detail, which is not known to be safe
--   subscript                 a key is an array's subscript
--   range                     it visits or counts the numbers between two keys, by what detail names
--   offset                    a key is compared with a key plus or minus an amount
--   embedded                  a key is looked for inside the values of target.attnum
--   key assigned              a BEFORE INSERT trigger gives the key a value of its own
--   reference                 a key is stored in, or compared with, target.attnum; no fault
--   constant                  a key meets the constant in detail
--   sequence                  it names the sequence target; with sources, their key meets one of its sequences
--   currval                   it reads the sequence target, after inserting into destination if that is known
--   some sequence             a client calls the function in detail, and the sequence's name is lost
--   row written, row copied   a row of target is made with ROW(), or taken apart by position
--   unread, unparsed          a routine, or a client's statement, cannot be read; detail says why
CREATE TYPE _snowflake.key_use AS (
    kind        text,
    classid     oid,
    objid       oid,
    trigger_id  oid,      -- the trigger through which the routine runs
    statement   text,     -- NULL for a tree that the catalog stores
    line        int,
    sources     int[],    -- the keys concerned; from follow_keys(), places in its arrays
    is_certain  boolean,  -- it happens whenever a row with a new ID gets there; this only picks the code
    detail      text,
    target      oid,
    attnum      smallint,
    destination oid,      -- the table that a row is copied into
    variable    text,
    type_name   text,
    query_id    bigint,   -- for a client's statement, which has no classid or objid
    is_changed  boolean   -- the call changes one of the columns that the keys come from
);
