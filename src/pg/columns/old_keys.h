// The keys that a widened column had before it generated IDs. They hold no time.
#pragma once

#include "pg/base/compat.h"

namespace snowflake {

struct OldKeys {
    int64_t last;            // every value up to this one is an old key, negative ones too
    TimestampTz older_than;  // their rows were made before this; infinity until activation
};

// Those of a widened key, or of a column of its family; null for any other column. It needs no
// privilege, and waits for no lock on a user's table.
const OldKeys* old_keys_of(Oid table, AttrNumber column);

}  // namespace snowflake
