// Locks that SQL cannot take. Those that outlive COMMIT differ from advisory locks in that only a
// table's owner can take them, and a failed transaction releases them, so a procedure that is
// cancelled leaves none behind.
#include "pg/migrate/locks.h"

#include "pg/migrate/owner.h"

namespace {

// Tells the claim from any lock that the server takes on the table. _snowflake.claimant()
// looks for this number in pg_locks.
constexpr uint16 kClaimSubId = 21326;

void release_session_locks(int code, Datum argument) {
    LockReleaseSession(DEFAULT_LOCKMETHOD);
}

// The server never holds such a lock between transactions, so an exiting backend would keep it.
void release_locks_at_exit() {
    static bool is_registered = false;
    if (!is_registered) on_shmem_exit(release_session_locks, 0);
    is_registered = true;
}

LOCKTAG claim_tag(Oid relation) {
    LOCKTAG tag;
    SET_LOCKTAG_OBJECT(tag, MyDatabaseId, RelationRelationId, relation, kClaimSubId);
    return tag;
}

}  // namespace

void snowflake::hold_past_commit(Oid relation, LOCKMODE mode) {
    LockRelId lock{relation, MyDatabaseId};
    release_locks_at_exit();
    LockRelationIdForSession(&lock, mode);
}

// The right to drive a table's migration, for this transaction or beyond. It blocks nothing else.
SNOWFLAKE_FUNCTION(snowflake_try_claim) {
    snowflake::require_owner(PG_GETARG_OID(0));
    const LOCKTAG tag = claim_tag(PG_GETARG_OID(0));
    release_locks_at_exit();
    PG_RETURN_BOOL(LockAcquire(&tag, ExclusiveLock, PG_GETARG_BOOL(1), true) !=
                   LOCKACQUIRE_NOT_AVAIL);
}

// The table may have been dropped since. And a claim outlives a subtransaction that fails, so it
// may have been taken more than once.
SNOWFLAKE_FUNCTION(snowflake_release_claim) {
    const Oid relation = PG_GETARG_OID(0);
    if (get_rel_name(relation) != nullptr) snowflake::require_owner(relation);
    const LOCKTAG tag = claim_tag(relation);
    for (bool is_released = true; is_released && snowflake::holds_lock(tag, ExclusiveLock);)
        is_released = LockRelease(&tag, ExclusiveLock, true);
    PG_RETURN_VOID();
}

// Turns a SHARE lock into ACCESS EXCLUSIVE if nobody else holds the table. Waiting for that would
// be fatal to a holder that went on to write: the server fails it at once, as a deadlock.
SNOWFLAKE_FUNCTION(snowflake_try_upgrade_lock) {
    const Oid relation = PG_GETARG_OID(0);
    snowflake::require_owner(relation);
    if (ConditionalLockRelationOid(relation, AccessExclusiveLock)) PG_RETURN_BOOL(true);
    if (snowflake::kNowaitPassesWaiters) PG_RETURN_BOOL(false);
    // Otherwise only a request that is willing to wait may pass the writers queued behind our lock.
    // The caller's lock_timeout covers a holder that arrives between these two calls.
    LOCKTAG tag;
    SET_LOCKTAG_RELATION(tag, MyDatabaseId, relation);
    int holders = 0;
    GetLockConflicts(&tag, AccessExclusiveLock, &holders);
    if (holders == 0) {
        LockRelationOid(relation, AccessExclusiveLock);
        PG_RETURN_BOOL(true);
    }
    PG_RETURN_BOOL(false);
}
