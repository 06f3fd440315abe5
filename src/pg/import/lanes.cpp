#include <new>

#include "pg/import/lanes.h"

namespace snowflake {
namespace {

// Which lane is the common one depends on the layout, so its lock has a number of its own.
constexpr int kCommonLock = kMostLanes;

// The server locks no relation as an object, so these tags are ours alone.
LOCKTAG tag_of(int lane) {
    LOCKTAG tag;
    SET_LOCKTAG_OBJECT(tag, MyDatabaseId, RelationRelationId, InvalidOid, lane);
    return tag;
}

bool lock(int lane, LockSpan span, bool wait) {
    const LOCKTAG tag = tag_of(lane);
    ResourceOwner caller = CurrentResourceOwner;  // after an error the server resets it
    if (span == LockSpan::kTransaction) CurrentResourceOwner = TopTransactionResourceOwner;
    const bool locked = LockAcquire(&tag, ExclusiveLock, false, !wait) != LOCKACQUIRE_NOT_AVAIL;
    CurrentResourceOwner = caller;
    return locked;
}

}  // namespace

bool try_lock_lane(int lane, LockSpan span) {
    if (span == LockSpan::kBrief && holds_lock(tag_of(lane), ExclusiveLock)) return false;
    return lock(lane, span, false);
}

void unlock_lane(int lane) {
    const LOCKTAG tag = tag_of(lane);
    LockRelease(&tag, ExclusiveLock, false);
}

void wait_for_lane(int lane) {
    lock(lane, LockSpan::kTransaction, true);
}

void lock_common_lane() {
    lock(kCommonLock, LockSpan::kBrief, true);
}

void unlock_common_lane() {
    unlock_lane(kCommonLock);
}

Lane* Lane::open(MemoryContext memory, const Slots& slots, int lane) {
    return new (MemoryContextAlloc(memory, sizeof(Lane)))
        Lane{{memory, slots.node_bits, lane}, {memory, kAnyNode, lane}};
}

}  // namespace snowflake
