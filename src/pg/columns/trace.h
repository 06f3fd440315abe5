// Follows a value back through a query, to the columns and expressions that it can come from. The
// layout check and the rules for old keys both ask this.
#pragma once

#include "pg/base/compat.h"

namespace snowflake {

// A query, within those that enclose it.
struct Level {
    Query* query;
    const Level* outer;
    Query* tested = nullptr;  // the subquery of the IN, ANY or ALL whose comparison is being read
    const PlannerInfo* root = nullptr;  // if the query is being planned
    SubPlan* tested_plan = nullptr;     // what has become of `tested` by then
};

const Level* level_of(const PlannerInfo* root);

// Where a trail ends: at a table's column, or at an expression that is not followed further, such
// as a call, a constant or a parameter.
struct Source {
    Oid table;  // InvalidOid for an expression
    AttrNumber column;
    Node* value;         // null for a column, and where the trail is lost
    const Level* level;  // of `value`
    bool is_shifted;     // something was added or taken away on the way
    bool may_be_lost;    // a NULL or another value can take its place, as in an outer join
};

bool is_never_null(const Source& source);

// A list of Source. `value` is an expression or a list of them.
List* sources_of(const Level* level, void* value);

}  // namespace snowflake
