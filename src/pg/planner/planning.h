// What the hooks keep while one statement is planned.
#pragma once

#include "pg/planner/layout_check/queries.h"

namespace snowflake {

struct Planning {
    QueryCheck layouts;
    bool has_time_calls = false;  // a decoder of times, or a bound; else nothing is rewritten
    bool is_distributed = false;  // Citus plans it: see citus.h
    bool needs_values = false;    // of its parameters, likewise
    bool is_watched = false;      // see current_planning()
    List* allowed_for = NIL;      // see old_keys/queries.cpp
    List* evaluated = NIL;        // see once.cpp
    List* wrappings = NIL;        // see members.cpp

    bool rewrites_times() const { return has_time_calls && !is_distributed; }
};

// The innermost statement's: planning can run a function, which can plan another.
Planning& current_planning(const PlannerInfo* root);

// snowflake.rewrite_time_filters
bool rewrites_time_filters();

}  // namespace snowflake
