#pragma once

#include "pg/migrate/copy/work_table.h"

namespace snowflake {

// Fails unless the key has a map, and the caller owns it.
Relation open_map(Oid table, AttrNumber key_column, LOCKMODE mode);

// Sends the rows of a query on `source` to `receiver`. It runs under the active snapshot, with
// `log_start` as its $1, if that is given.
void read_query(Oid source, const char* query, DestReceiver* receiver, Datum log_start = 0);

}  // namespace snowflake
