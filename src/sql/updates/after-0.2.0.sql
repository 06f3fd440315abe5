-- Every table's imported IDs join the database's one record, as those of a dump would.
SELECT pg_catalog.count(_snowflake.merge_ids(NULL, NULL, g.lane, g.ids)) FROM _snowflake_old.given_ids g;

SELECT _snowflake.reserve_lower_halves(_snowflake.read_mark());
