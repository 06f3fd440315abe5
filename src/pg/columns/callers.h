// The stored definitions that call a function, as pg_depend lists them.
#pragma once

#include "pg/base/compat.h"

namespace snowflake {

// Copies of the rows of pg_depend that refer to an object.
List* dependants_of(Oid catalog, Oid object);

// The same for each function that is `wanted` and not built in. The others' rows are not read.
List* callers_of(bool (*wanted)(Oid function));

// Whether a function is written in SQL, so that the planner may put its body in place of a call.
bool is_sql_function(Oid function);

}  // namespace snowflake
