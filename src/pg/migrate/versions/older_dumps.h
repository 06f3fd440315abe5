#pragma once

#include "pg/base/compat.h"

namespace snowflake {

// For those of the tables (OIDs) on which this transaction holds ACCESS EXCLUSIVE. Call it when
// nothing is left that could stop the commit.
void fail_older_dumps(const List* tables);

}  // namespace snowflake
