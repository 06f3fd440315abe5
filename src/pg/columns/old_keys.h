// The keys that a widened column had before it generated IDs. They hold no time.
#pragma once

#include <algorithm>
#include <optional>

#include "pg/base/compat.h"

namespace snowflake {

struct OldKeys {
    int64_t last;            // every value up to this one is an old key, negative ones too
    TimestampTz older_than;  // their rows were made before this; infinity until activation
    int64_t settling_bound;  // bounds from this one up are of no earlier time than that
};

// Of several columns' old keys, the greatest and the latest.
inline void add_to(std::optional<OldKeys>& all, const OldKeys& more) {
    const OldKeys so_far = all.value_or(more);
    all = OldKeys{std::max(so_far.last, more.last), std::max(so_far.older_than, more.older_than),
                  std::max(so_far.settling_bound, more.settling_bound)};
}

// Those of a widened key, or of a column of its family; null for any other column. It needs no
// privilege, and waits for no lock on a user's table.
const OldKeys* old_keys_of(Oid table, AttrNumber column);

}  // namespace snowflake
