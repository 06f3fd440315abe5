-- Unlike the extension, SQL can move a row only by deleting it and inserting it again.
CREATE FUNCTION _snowflake.add_partitions_with_rows(
    parent regclass, ids int8multirange, step interval, local_times timestamp[], from_ids bigint[], to_ids bigint[])
RETURNS SETOF regclass
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT * FROM _snowflake.add_partitions_by_reinserting(parent, ids, step, local_times, from_ids, to_ids)
$$;
