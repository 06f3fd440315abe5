// Lanes: the sixteenths of every tick's sequence numbers, and the locks on them.
#pragma once

#include "pg/import/given_ids.h"
#include "pg/import/slots.h"

namespace snowflake {

enum class LockSpan : uint8_t {
    kBrief,        // until it is unlocked, or an error
    kTransaction,  // an ID outlives the rollback of its savepoint
};

// False if it is taken. A brief lock is refused also when this transaction has the lane, whose IDs
// are not recorded yet.
bool try_lock_lane(int lane, LockSpan span);
void unlock_lane(int lane);

// For a restore, which has no choice of lanes.
void wait_for_lane(int lane);

// Only ever held briefly, and with no user's code to run, so it can be waited for.
void lock_common_lane();
void unlock_common_lane();

// What imports have been given in a lane that is locked.
struct Lane {
    GivenIds of_node;
    GivenIds restored;

    static Lane* open(MemoryContext memory, const Slots& slots, int lane);

    bool given_earlier(int64_t id) {
        return of_node.given_earlier(id) || restored.given_earlier(id);
    }
};

}  // namespace snowflake
