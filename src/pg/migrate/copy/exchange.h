#pragma once

#include "pg/base/compat.h"

namespace snowflake {

// Whether this transaction has emptied a table that it has yet to exchange.
bool swap_is_under_way();

// The same, for this table.
bool awaits_exchange(Oid table);

}  // namespace snowflake
