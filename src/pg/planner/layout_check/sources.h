// Follows a value back through a query, to the columns and the bare calls that it can come from.
#pragma once

#include "pg/columns/layouts.h"
#include "pg/planner/trace.h"

namespace snowflake {

// A table's column that holds IDs of some layout other than the default.
struct IdColumn {
    Oid table;
    AttrNumber number;
    const HeldLayout* held;
};

struct Sources {
    List* columns = NIL;    // of IdColumn
    List* functions = NIL;  // the OIDs of the bare calls that make IDs
};

// With `guess`, this includes what is left of a bare call in a query that has been folded.
Sources sources_of(const Level* level, void* value, bool guess);

}  // namespace snowflake
