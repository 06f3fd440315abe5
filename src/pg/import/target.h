// The column that an import is for.
#pragma once

#include "pg/import/slots.h"

namespace snowflake {

struct ImportTarget {
    Oid table;  // never a partition or a child, but the root of its tree
    AttrNumber column;
    Slots slots;
    int64_t first_tick = 0;    // the first that is above the column's old keys
    bool is_recorded = false;  // it has no IDs from elsewhere, and so need not be searched
};

// Checks the caller's arguments and rights. `key` may be null, and `worker` kUnset.
ImportTarget find_import_target(Oid table, const char* key, int32_t worker);

}  // namespace snowflake
