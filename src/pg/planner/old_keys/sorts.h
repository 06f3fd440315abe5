// Sorts old keys as the oldest. Left as NULLs, they would come first among "the newest ten".
#pragma once

#include "pg/base/compat.h"

namespace snowflake {

// Changes the ORDER BY clauses of a query and its windows. Returns whether it changed the query's.
bool sort_old_keys_first(PlannerInfo* root);

// The same for those of the aggregates in an expression.
void sort_old_keys_first_in_aggregates(void* expression);

}  // namespace snowflake
