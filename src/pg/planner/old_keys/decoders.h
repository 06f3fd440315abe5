// Calls that decode the time of a column with old keys.
#pragma once

#include <optional>

#include "pg/columns/old_keys.h"
#include "pg/columns/trace.h"

namespace snowflake {

// The old keys that a value can be. Of several columns' it has the greatest, and the latest.
std::optional<OldKeys> old_keys_in(const Level* level, void* value);

// The same for a time that was decoded elsewhere, as in a subquery, if it is NULL for old keys and
// for nothing else.
std::optional<OldKeys> old_keys_behind_null(const Level* level, void* time);

// What the planner is to fold a call to; null if it is to stay.
Expr* without_false_times(PlannerInfo* root, const FuncExpr* call);

// Spells the decoders in a table's indexes and partition key as filters and sorts spell them.
void respell_definitions(PlannerInfo* root, RelOptInfo* rel);

// Spells those of ON CONFLICT as the catalog does.
void respell_conflict_target(const Query* query);

}  // namespace snowflake
