// When queries are checked for a forgotten layout. The planner's hooks call these.
#pragma once

#include "pg/planner/layout_check/forgotten.h"

namespace snowflake {

// The check's progress through the planning of one statement.
struct QueryCheck {
    // The library was loaded in the middle of this planning, so that check_written() did not run.
    bool missed_start = true;
    bool reads_folded = true;  // that, or folding may bring calls to light
    bool has_begun = false;
    bool caught_up = false;
    bool excused = false;
    Findings found{.is_folded = true, .guess = true};

    // Before planning. Returns what the query calls.
    CallsMade check_written(Query* query);
    void note_call(const PlannerInfo* root, const FuncExpr* call);  // as it is folded

    // After the planner has folded the query or subquery of `root`, and again when it has planned
    // it.
    void check_folded(PlannerInfo* root);

    void begin_late();
    void report(Query* query, const Mistake* mistake);
};

}  // namespace snowflake
