// When queries are checked for a forgotten layout. The planner's hooks call these.
#pragma once

#include "pg/base/compat.h"

namespace snowflake {

// The check's progress through the planning of one statement.
struct QueryCheck {
    // The library was loaded in the middle of this planning, so that check_written() did not run.
    bool missed_start = true;
    bool may_inline = false;        // the statement calls an SQL function
    bool folded_bare_call = false;  // the planner has come across what may be a bare call
    bool caught_up = false;
    bool warned = false;

    // Before planning.
    void check_written(Query* query);
    void note_call(const PlannerInfo* root, const FuncExpr* call);  // as it is folded

    // After the planner has folded the query or subquery of `root`.
    void check_folded(PlannerInfo* root);
};

}  // namespace snowflake
