// What calls a function: stored definitions, as pg_depend lists them, and statements.
#pragma once

#include <string_view>

#include "pg/base/compat.h"

namespace snowflake {

// Copies of the rows of pg_depend that refer to an object, or to any of a range of OIDs.
List* dependants_of(Oid catalog, Oid first, Oid last);
inline List* dependants_of(Oid catalog, Oid object) {
    return dependants_of(catalog, object, object);
}

// The OIDs of the functions, in any schema and not built in, whose names stand before a
// parenthesis.
List* functions_named_in(std::string_view statement);

// Whether a function is written in SQL, so that the planner may put its body in place of a call.
bool is_sql_function(Oid function);

}  // namespace snowflake
