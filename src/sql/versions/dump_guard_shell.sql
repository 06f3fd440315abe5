-- The type's routines need its name, and its definition needs them.
CREATE TYPE _snowflake.dump_guard;
