// Takes floors out of calls, so that indexes and partitions can use them.
#pragma once

#include "pg/base/compat.h"

namespace snowflake {

// Turns "key_time(id, layout, floor) < t" into "id >= floor AND key_time(id, layout, none) < t",
// and likewise key_or_null(). That is false where the first is NULL, so it needs a list of
// conjuncts for which the two are the same, such as a WHERE clause.
List* with_floors_beside(List* conjuncts);

// Drops a constant floor where another lower bound can do its work. A second bound on a column
// would add a fifth to the time of a short query.
List* with_floors_absorbed(List* conjuncts);

}  // namespace snowflake
