// Tables whose pages the generator writes itself, outside any transaction. A row is born frozen, so
// it counts for everyone at once. No index, trigger or logical subscriber learns of it.
//
// Locking: the relation's extension lock puts the appends in order.
#pragma once

#include "pg/base/server.h"

namespace snowflake {

// A table of _snowflake, or InvalidOid if the catalog is of an earlier release. `known` keeps the
// answer between calls.
Oid find_internal_table(Oid& known, const char* name);

// Frees `tuple`. Returns the place in the WAL that a caller with no commit to come must flush.
XLogRecPtr append_frozen(Relation table, HeapTuple tuple);

}  // namespace snowflake
