-- The type of a work table's column where its source has a dropped one.
CREATE TYPE _snowflake.dropped_column AS ENUM ();
