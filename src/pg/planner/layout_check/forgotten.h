// Finds a bare call that meets a column whose layout reads differently: one that decodes the
// column, is compared with it, or is written into it.
#pragma once

#include "pg/planner/layout_check/sources.h"

namespace snowflake {

struct Mistake {
    Oid function;
    IdColumn column;
};

// What a quick look at a query finds. Most queries have neither, and pay for nothing more.
struct CallsMade {
    bool bare;
    bool own;  // of an SQL function of the user's, which the planner may inline
};
CallsMade calls_made(Query* query);

// The first mistake in a query that is not yet being planned, or in its subqueries; or null.
const Mistake* find_mistake(Query* query);

// The same in a query that the planner has folded. `guess` is as for sources_of().
const Mistake* find_mistake(PlannerInfo* root, bool guess);

// The mistake in writing `value` to a table's column, or in comparing the two; or null.
const Mistake* find_mistake(Oid table, AttrNumber column, Node* value, bool guess);

// Raises 22023, as an ERROR or a WARNING.
void report_mistake(int level, const Mistake& mistake);

}  // namespace snowflake
