-- What the copy method keeps in memory during a call. README.md has the protocol.

-- A table, or a materialized view that keeps its rows, which gets a copy.
CREATE TYPE _snowflake.copy_source AS (
    rel         regclass,
    name        text,       -- by which a materialized view is found once it has been made again
    is_view     boolean,
    key_numbers int[],
    design      bigint,     -- a hash of all that decides what the copy holds
    query       text        -- gives each row's ctid, and then the copy's columns
);

-- A column in which values of a renumbered key can appear, and the queries for the entries that its map lacks.
CREATE TYPE _snowflake.key_source AS (
    rel          regclass,
    is_key       boolean,
    key_table    regclass,
    key_column   name,
    key_attnum   smallint,
    map          text,
    layout       @extschema@.snowflake_layout,  -- only where its orphans get IDs, and so are saved
    logged_query text,      -- for the rows in the log
    whole_query  text
);

-- All that follows from the catalog. It holds for as long as the run's stamp stays the same.
CREATE TYPE _snowflake.copy_plan AS (
    m           _snowflake.migration,
    locks       regclass[],
    maps        oid[],
    sources     _snowflake.copy_source[],
    key_sources _snowflake.key_source[],
    drop_steps  _snowflake.step[],
    alter_steps _snowflake.step[],  -- on the emptied tables
    last_steps  _snowflake.step[]   -- once they have their rows again
);

-- How far a call has come.
CREATE TYPE _snowflake.copy_run AS (
    stage         text,
    place         int,      -- the source in hand
    pace          _snowflake.pace,
    rows_before   bigint,   -- in the copies before that one
    source_rows   bigint[], -- estimates
    is_map_new    boolean,
    attempts      int,      -- at the present stage's locks
    reviews       int,
    refills       int,      -- returns to the fill stage for a table that was rewritten
    last_error    text,
    last_changes  bigint,   -- applied by the last round
    least_changes bigint,
    slow_rounds   int,      -- since least_changes fell
    awaited       text[],   -- older transactions
    noticed_at    timestamptz,
    claimed       regclass[],
    watched       oid[],    -- what the stamp covers
    stamp         text,     -- of the catalog, from before the plan was made
    tasks         regclass[]  -- to refresh or analyze after the swap
);
