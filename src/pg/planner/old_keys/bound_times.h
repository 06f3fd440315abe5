// The other spelling of a time filter: a comparison of the key with a bound.
#pragma once

#include "pg/planner/old_keys/decoders.h"

namespace snowflake {

// The node as a call of snowflake_min_id or snowflake_max_id, or null.
const FuncExpr* as_bound_call(void* node);

// An expression for whether the record settles a comparison with `time`.
Expr* settled_by_time(const OldKeys& keys, Expr* time);

// The same for a comparison with `value`; null if that is no bound, but a plain number.
Expr* settled_by_bound(PlannerInfo* root, const Level* level, const OldKeys& keys, Expr* value);

}  // namespace snowflake
