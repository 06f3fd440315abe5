// Citus plans a statement on its tables from a copy of the query as written, and sends its parts to
// the shards as text. What the hooks change later never reaches them, or cannot be written out. So
// such a statement is changed before planning, for its old keys, and the shards' own planners turn
// its time filters into bounds.
#pragma once

#include "pg/planner/planning.h"

namespace snowflake {

// Before planning. Sets planning.is_distributed, and changes the query if it meets old keys.
// Returns what the plan must then depend on; null if the query is unchanged.
PlannerGlobal* prepare_for_citus(Planning& planning, Query* query, ParamListInfo parameters);

// After planning, with that result if there is one.
void finish_for_citus(const Planning& planning, const PlannerGlobal* prepared, PlannedStmt* plan);

// Whether any column of the table has old keys.
bool has_old_keys(Oid table);

// Whether a function reads or gives times, and so can meet old keys.
bool concerns_times(Oid function);

}  // namespace snowflake
