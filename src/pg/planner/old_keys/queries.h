// When each query of a statement is changed to allow for old keys. The planner's hooks call these.
#pragma once

#include "pg/base/compat.h"

namespace snowflake {

// A query has been folded, but no planner has seen it: see ../citus.h.
void allow_for_old_keys_ahead(PlannerInfo* root);

// A table has been opened.
void allow_for_old_keys_at_table(PlannerInfo* root, RelOptInfo* rel);

// A relation has its paths.
void allow_for_old_keys_at_paths(PlannerInfo* root, RelOptInfo* rel);

// A query has its last paths.
void allow_for_old_keys_at_end(PlannerInfo* root);

// A member of a UNION ALL has its copy of the conditions.
List* allow_for_old_keys_in_member(PlannerInfo* root, List* conjuncts);

}  // namespace snowflake
