// Makes comparisons answer for old keys where the record settles them.
#pragma once

#include "pg/base/compat.h"

namespace snowflake {

// Changes the comparisons in an expression, in place. Doing so twice does no harm.
// `decoded_elsewhere` includes those of a time that a subquery or an aggregate gives.
void settle_comparisons(PlannerInfo* root, void* expression, bool decoded_elsewhere);

// The same for one conjunct of a condition.
void settle_conjunct(PlannerInfo* root, Expr* clause, bool decoded_elsewhere);

// Whether an expression is a time that can have been decoded elsewhere.
bool is_passed_time(Expr* time);

// Whether it is a call that gives NULL for all old keys.
bool hides_old_keys(Expr* time);

}  // namespace snowflake
