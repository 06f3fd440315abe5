-- 0.2.0 kept a record of imported IDs for each table. Its imports under way finish first.
ALTER TABLE _snowflake.given_ids SET SCHEMA _snowflake_old;
