// The bounds on a column that a filter gives.
#pragma once

#include "pg/planner/filters.h"

namespace snowflake {

// Conjuncts that hold for every row that a condition holds for.
struct Bounds {
    List* conjuncts = NIL;  // NIL if the condition holds no filter
    // They hold for no other row with a valid ID, if all of these calls of _snowflake.is_exact()
    // are true, and unless they are loose.
    List* checks = NIL;
    bool loose = false;

    bool is_exact() const { return checks == NIL && !loose; }
};

// The ends of a column's range that some filters bound.
struct Ends {
    Expr* id;
    Expr* layout;
    bool lower;
    bool upper;
    bool has_old_keys;  // so that negative values are valid
};

// Each is "id >= x", "id <= x", or the constant false.
Bounds bounds_of(const Filter& filter);

Ends ends_of(const Filter& filter);

// What keeps out invalid IDs at an end that is open; null if there are none there.
Expr* guard_clause(const Ends& ends);

}  // namespace snowflake
