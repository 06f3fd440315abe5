// Reading all of a table's rows, whatever its rules and policies. all_rows.cpp says why that is
// safe.
#pragma once

#include "pg/migrate/owner.h"

namespace snowflake {

struct OwnQuery {
    Query* query;
    List* relations;  // the OIDs of those that it reads or writes; a write's target comes first
};

// Parses and rewrites one statement, whose $1, if it has one, is of `argument_type`. Fails unless
// the caller owns every relation in it.
OwnQuery prepare_on_all_rows(const char* sql, Oid argument_type = InvalidOid);

// InvalidOid unless the constraint is a foreign key.
Oid referenced_table(Oid constraint);

// Gives a set-returning function's result its store. Returns the memory that the result lives in.
MemoryContext begin_set(ReturnSetInfo* result);

}  // namespace snowflake
