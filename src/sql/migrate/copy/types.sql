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

-- A column that holds a key, in the tables that have it alike, and what a round asks of its values (entries.sql).
CREATE TYPE _snowflake.key_source AS (
    rels          regclass[],
    is_key        boolean,
    key_number    int,
    key_table     regclass,
    key_column    name,
    key_attnum    smallint,
    map           text,     -- NULL unless the rounds keep it up
    layout        @extschema@.snowflake_layout,  -- only where its orphans get IDs, and so are saved
    entries_query text,     -- for the entries that the map lacks
    -- The rest are for the key itself.
    columns       text,     -- it and its time_from, as a list
    typed_columns text,
    highest_query text      -- NULL if the swap need not be told the highest key
);

-- A table on which a round has work to do.
CREATE TYPE _snowflake.busy_table AS (
    rel       regclass,
    is_stale  boolean,      -- its rows have moved, so that its log tells nothing
    has_log   boolean,      -- its log has entries
    log_start tid
);

-- The log of a table that has no copy (bare_logs.sql).
CREATE TYPE _snowflake.bare_log AS (rel regclass, stamp text, log_start tid);

-- All that follows from the catalog. It holds for as long as the run's stamp stays the same.
CREATE TYPE _snowflake.copy_plan AS (
    m           _snowflake.migration,
    locks       regclass[],
    maps        oid[],
    sources     _snowflake.copy_source[],
    key_sources _snowflake.key_source[],
    folds_code  boolean,            -- the steps may call a function that reads the emptied tables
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
    rows_in_hand  bigint,   -- in its own, until that is full; before the fill stage, in all
    source_rows   bigint[], -- estimates
    source_work   float8[], -- what is left of each, as progress.sql counts work
    map_work      float8[], -- the same for each key's four steps
    step_work     float8,   -- of the next step, if that is no batch
    all_work      float8,
    is_map_new    boolean,  -- the one in hand
    keeps_numbers boolean,  -- an orphan has come whose own number could be an ID
    attempts      int,      -- at the present stage's locks
    reviews       int,
    refills       int,      -- returns to the fill stage for a table that was rewritten
    last_error    text,
    last_changes  bigint,   -- applied by the last round
    last_tables   _snowflake.busy_table[],  -- on which it worked
    highest_keys  jsonb,    -- by key number, for those with a highest_query; NULL until the recount
    bare_logs     _snowflake.bare_log[],    -- from the recount on, too
    least_changes bigint,
    slow_rounds   int,      -- since least_changes fell
    awaited       text[],   -- older transactions
    noticed_at    timestamptz,
    claimed       regclass[],
    groups_done   int,      -- by this call; NULL before the first
    watched       oid[],    -- what the stamp covers
    stamp         text,     -- of the catalog, from before the plan was made
    tasks         regclass[]  -- to refresh or analyze after the swap
);
