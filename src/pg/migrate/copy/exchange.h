#pragma once

#include "pg/base/compat.h"

namespace snowflake {

// Whether this transaction has emptied a table that it has yet to exchange.
bool swap_is_under_way();

// Whether this is such a table, and nothing will read it until then.
bool awaits_exchange_unread(Oid table);

}  // namespace snowflake
