// An old key has no time. Planned queries give NULL for it, but what is computed with no plan and
// then stored would hold a time at the start of the layout.
#pragma once

#include "pg/base/compat.h"

namespace snowflake {

// Whether a function gives an ID's time, with or without a layout.
bool decodes_time(Oid function);

// Fails if an expression on the columns of `table` can decode the time of an old key.
void refuse_old_times(Oid table, Node* expression);

}  // namespace snowflake
