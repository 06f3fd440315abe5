-- The engine's model; ../README.md says how the parts fit. No table stores these types, so a field
-- can be added freely.

CREATE TYPE _snowflake.table_column AS (rel regclass, col name);

-- A call's arguments as they were given. NULL stands for a default.
CREATE TYPE _snowflake.request AS (
    method       text,      -- 'one-call', 'copy', 'shadow', or 'auto' to choose an online one for each key
    tables       regclass[],
    schemas      name[],
    key          name,
    also         text[],
    time_from    name,
    time_zone    text,
    bad_time     text,
    keep_old_as  name,
    layout       @extschema@.snowflake_layout,
    worker       int,
    lock_timeout text,
    retries      int,
    activate     boolean,
    renumber     boolean,
    skip_blocked boolean,
    accept       text[],
    exclude      text[],
    search_path  name[],    -- the caller's, which names in "also" and users' own functions rely on
    other_tables regclass[] -- those whose keys are left to another part of the call
);

-- A column that holds a key without a foreign key: an entry of "also".
CREATE TYPE _snowflake.reference AS (
    rel        regclass,
    col        name,
    when_col   name,
    when_value text,        -- only rows with this in when_col refer to the key; NULL for all rows
    stays_text boolean,     -- it holds the key's text, before and after
    is_new     boolean      -- no earlier migration of the key covered it
);

CREATE TYPE _snowflake.key AS (
    number         int,     -- names the key within its job; not its place in the array
    tbl            regclass,
    col            name,    -- NULL when none was named and the primary key does not say
    kind           text,    -- its old values: 'integer', 'digits' (numeric or text), 'uuid', 'text', or NULL for others
    change         text,    -- 'widen' keeps the values, 'renumber' gives new IDs, 'restore' undoes a renumbering
    also           _snowflake.reference[],
    time_from      name,
    time_zone      text,
    bad_time       text,
    keep_old_as    name,    -- the column that has, or will have, the old keys; NULL if it has been dropped
    layout         @extschema@.snowflake_layout,
    worker         int,     -- datacenter and worker fields, read as one number; NULL for the server's own
    generates      boolean, -- its default is already the generator
    was_renumbered boolean, -- by an earlier call, so a new reference to it may hold old keys
    map            text,    -- the qualified name of the table (old_id, new_id) through which values change
    has_map        boolean, -- that table is filled already, and triggers keep it up
    new_id_type    regtype, -- bigint, unless old keys are restored
    is_named       boolean, -- the call names its table, and does not just take all of a schema
    unasked        _snowflake.table_column[],  -- the columns in `also` that follow unasked, and an unnamed time_from
    ruled_out      text[]   -- columns that seem to hold it and that the user says do not, as column_name() has them
);

CREATE TYPE _snowflake.finding AS (
    severity    text,       -- 'blocker' or 'warning'
    code        text,       -- one of finding_codes()
    object      text,
    detail      text,
    sql         text,       -- a remedy, or a query for the rows at fault
    key_numbers int[]       -- the keys at fault, which skip_blocked leaves out; NULL for the whole job
);

-- What a call is to do: its request, validated and with the defaults filled in.
CREATE TYPE _snowflake.job AS (
    method       text,
    keys         _snowflake.key[],
    lock_timeout text,
    retries      int,
    activate     boolean,
    skip_blocked boolean,
    accept       text[],
    search_path  name[],
    follows      regclass[], -- the tables whose migrations the same call finishes first
    exclude      _snowflake.table_column[],  -- the columns that this call says are no references
    findings     _snowflake.finding[]        -- made while choosing its keys and their references
);

-- A column that holds a key. A key's members are its family. A polymorphic column is a member once
-- for each of its conditions.
CREATE TYPE _snowflake.member AS (
    key_number  int,
    rel         regclass,
    col         name,
    attnum      smallint,
    base_type   regtype,    -- beneath any domains; for an array, of its elements
    is_array    boolean,
    is_key      boolean,    -- the key itself, in its table or one that inherits from it
    is_root     boolean,    -- not inherited, so ALTER TABLE goes here
    is_late     boolean,    -- it joins the family after a renumbering, and may hold old keys
    stays_text  boolean,
    when_col    name,
    when_value  text,
    new_type    text,       -- as ALTER TABLE spells it
    new_type_id regtype,
    remaps      boolean,    -- its values are looked up in the key's map
    changes     boolean     -- it remaps, or has another type now
);

-- What happens to one column, for all the keys that it holds.
CREATE TYPE _snowflake.column_change AS (
    rel         regclass,
    col         name,
    attnum      smallint,
    is_root     boolean,
    key_numbers int[],
    old_type    jsonb,      -- as a record keeps it: {type, typmod, collation}
    new_type    text,       -- as ALTER TABLE spells it, with any collation
    new_type_id regtype,
    remaps      boolean,
    new_value   text,       -- an expression over the old row's columns, unqualified
    keep_old_as name        -- for a key that is renumbered: the column that gets its old values
);

-- An object that has to be dropped before columns change, and made again afterwards. Its statements
-- run in the order of the fields, and a kind that has no such step leaves it NULL.
CREATE TYPE _snowflake.dependant AS (
    position      int,      -- create in rising order, drop in falling order
    kind          text,
    classid       regclass,
    objid         oid,
    rel           regclass, -- the relation that it sits on; for a view, itself
    object        text,
    owner         oid,
    key_numbers   int[],    -- the keys whose columns it depends on, directly or not
    blocker       text,     -- why it cannot be kept
    blocker_code  text,
    drop_sql      text,     -- NULL if it goes with its parent
    create_sql    text[],   -- makes the object, a check as NOT VALID; for a key, makes its index
    constrain_sql text,     -- makes the key from that index
    validate_sql  text,     -- proves a check over the rows
    attach_sql    text[],   -- ties an index to its parent and its table: partition, cluster mark, replica identity
    settings_sql  text[],   -- owner, grants, comments, labels, statistics targets, firing mode
    late_sql      text[],   -- comments that must wait until every dependant is back
    contents      text      -- for a populated materialized view: 'keep' its rows, or 'refresh' it
);

-- A job, and all that the catalog says it will touch.
CREATE TYPE _snowflake.migration AS (
    job        _snowflake.job,
    family     _snowflake.member[],
    changes    _snowflake.column_change[],
    dependants _snowflake.dependant[],
    shadowed   regclass[]   -- a table for each shadow column that is about to be added
);

-- Statements to run, as the plan shows them. Methods pick them by their stage:
--   lock, drop, define   change only the catalog, or work as well on empty tables
--   rows                 need the tables' rows
--   contents             keep a materialized view's rows
--   nodes                change a Citus table's default or sequence, on each node by itself
--   last                 need the rows, and must be in the transaction that changes the columns
CREATE TYPE _snowflake.step AS (
    code       text,        -- the kind of step, for the plan's reader
    stage      text,
    object     text,
    action     text,
    lock       text,
    bytes      bigint,      -- the size of what it reads or rewrites
    statements text[],
    owner      oid,         -- users' functions that the statements call run as this role
    as_owner   boolean      -- the statements evaluate the owner's expressions, so all of them runs as that role
);
