-- pg_dump would restore the sequence with setval, which can lower the mark and which a running
-- generator would not notice. So a dump carries the mark as the one row of this table instead:
-- the filter swaps the table's rows for the current mark, and the constraint merges it on restore.
-- Unlike a trigger, a constraint also runs under --disable-triggers.
-- The filters are in stored/given_ids.sql.
CREATE TABLE _snowflake.restored_marks (
    mark_ms bigint NOT NULL CHECK (_snowflake.merge_mark(mark_ms))
);
COMMENT ON TABLE _snowflake.restored_marks IS 'Carries the durable mark through dump and restore';
SELECT pg_catalog.pg_extension_config_dump('_snowflake.restored_marks', '');

-- Its rows are deleted before they commit, so all may read it.
CREATE TABLE _snowflake.restored_ids (
    tbl text, key name, lane int, ids bigint[],
    CHECK (_snowflake.merge_ids(pg_catalog.to_regclass(tbl), key, lane, ids))
);
COMMENT ON TABLE _snowflake.restored_ids IS 'Carries _snowflake.given_ids through dump and restore';
SELECT pg_catalog.pg_extension_config_dump('_snowflake.restored_ids', '');
