-- A constant that fails when it is printed; see src/pg/migrate/versions/older_dumps.cpp.
CREATE TYPE _snowflake.dump_guard (INPUT = _snowflake.dump_guard_in, OUTPUT = _snowflake.dump_guard_out, LIKE = oid);
