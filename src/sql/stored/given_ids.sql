-- What a dump holds of the mark and of past IDs. It replaces the filters of 0.2.0, whose dumps still restore through
-- the same tables. This part comes after that release's tables, so that fresh and updated catalogs list them alike.

SELECT pg_catalog.pg_extension_config_dump('_snowflake.restored_marks', 'WHERE false');

SELECT pg_catalog.pg_extension_config_dump('_snowflake.dumped_marks', $$
    WHERE false UNION ALL
    SELECT _snowflake.read_mark()
$$);

SELECT pg_catalog.pg_extension_config_dump('_snowflake.restored_ids', $$
    WHERE false UNION ALL
    SELECT NULL, NULL, * FROM _snowflake.dumped_ids()
$$);

SELECT pg_catalog.pg_extension_config_dump('_snowflake.restored_reservations', $$
    WHERE false UNION ALL
    SELECT * FROM _snowflake.dumped_reservations()
$$);
