-- The tables behind record_store.sql, which says why there are two.

CREATE TABLE _snowflake.state_store (
    id           uuid PRIMARY KEY DEFAULT pg_catalog.gen_random_uuid(),
    tbl          regclass NOT NULL,
    method       text NOT NULL,
    phase        text NOT NULL,
    rows_done    bigint,
    rows_total   bigint,
    first_id     bigint,
    next_command text,           -- not read; a publisher or a dump of 0.2.0 has it
    details      jsonb,          -- the method's own
    started_at   timestamptz,
    updated_at   timestamptz,
    record       jsonb NOT NULL  -- all other fields
);
CREATE INDEX ON _snowflake.state_store (tbl);

-- A superuser's restore with --disable-triggers reaches the check instead of the triggers. The
-- record then stays here too, where nobody can read it and no dump includes it.
CREATE TABLE _snowflake.incoming_records (
    record      jsonb NOT NULL CHECK (_snowflake.store_record(_snowflake.numbered_record(record))),
    placeholder boolean  -- always NULL; a dump needs one column that it may read
);
