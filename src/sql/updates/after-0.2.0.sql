-- Every table's imported IDs join the database's one record, as those of a dump would.
SELECT pg_catalog.count(_snowflake.merge_ids(NULL, NULL, g.lane, g.ids)) FROM _snowflake_old.given_ids g;

-- Whatever the mark is now: until this commits, others can generate, and have nowhere to reserve.
SELECT _snowflake.reserve_lower_halves(1);
