#include <climits>

#include "core/generator/mark.h"

#include "pg/generator/mark_lock.h"

#include "pg/base/compat.h"
#include "pg/generator/settings.h"

namespace snowflake {
namespace {

constexpr LOCKMODE kRelationLock = RowExclusiveLock;

// Whether a process holds, or is queueing for, a lock that keeps the mark from being raised.
bool is_in_the_way(const LockInstanceData& lock, Oid sequence) {
    const LOCKTAG& tag = lock.locktag;
    if (lock.pid == MyProcPid || tag.locktag_field1 != MyDatabaseId ||
        tag.locktag_field2 != sequence) {
        return false;
    }
    if (tag.locktag_type == LOCKTAG_PAGE) return lock.holdMask != 0;
    if (tag.locktag_type != LOCKTAG_RELATION) return false;
    const LOCKMASK waiting = lock.waitLockMode != NoLock ? LOCKBIT_ON(lock.waitLockMode) : 0;
    return ((lock.holdMask | waiting) & GetLockTagsMethodTable(&tag)->conflictTab[kRelationLock]) !=
           0;
}

const char* blockers_of(Oid relation) {
    StringInfoData blockers;
    initStringInfo(&blockers);
    const LockData* all = GetLockStatusData();
    for (const LockInstanceData* lock = all->locks; lock != all->locks + all->nelements; ++lock) {
        if (!is_in_the_way(*lock, relation)) continue;
        appendStringInfoString(&blockers, blockers.len > 0 ? ", " : "");
        if (lock->pid == 0) {
            appendStringInfoString(&blockers, "a prepared transaction");
        } else {
            appendStringInfo(&blockers, "process %d", lock->pid);
        }
    }
    return blockers.len > 0 ? blockers.data : "a transaction that has just ended";
}

Problem locked_table(const char* message, Oid table) {
    return {
        ERRCODE_LOCK_NOT_AVAILABLE, message,
        psprintf("Table _snowflake.%s is locked by %s.", get_rel_name(table), blockers_of(table)),
        "Commit or end that transaction, and retry."};
}

Problem locked_reservations(Oid table) {
    return locked_table("snowflake's record of reserved IDs is locked", table);
}

Problem locked_spare(Oid table) {
    return locked_table("snowflake's durable mark is locked", table);
}

Problem locked_mark(Oid sequence) {
    return {ERRCODE_LOCK_NOT_AVAILABLE, "snowflake's durable mark is locked",
            psprintf("Its sequence is locked by %s.", blockers_of(sequence)),
            "Commit or end that transaction, and retry."};
}

// Runs `request` under a lock_timeout of our own, unless the user's is shorter. Unlike polling,
// a real wait shows in pg_locks and takes part in deadlock detection.
template <typename Request>
void with_bounded_wait(Oid relation, Request request, Problem (*explain)(Oid) = locked_mark) {
    const int users_ms = LockTimeout;
    const auto ours_ms =
        static_cast<int>(std::min<int64_t>(settings.max_wait_ms + kMarkMarginMs, INT_MAX));
    MemoryContext caller = CurrentMemoryContext;
    LockTimeout = users_ms > 0 ? std::min(users_ms, ours_ms) : ours_ms;
    PG_TRY();
    { request(); }
    PG_CATCH();
    {
        LockTimeout = users_ms;
        if (geterrcode() != ERRCODE_LOCK_NOT_AVAILABLE) PG_RE_THROW();
        MemoryContextSwitchTo(caller);
        FlushErrorState();
        report(explain(relation));
    }
    PG_END_TRY();
    LockTimeout = users_ms;
}

Relation open_locked(Oid sequence) {
    Relation relation = try_relation_open(sequence, NoLock);
    if (relation == nullptr || relation->rd_rel->relkind != RELKIND_SEQUENCE)
        report(damaged_mark());
    return relation;
}

// Why a mark stored now could be lost.
Problem durability_problem(Relation sequence) {
    if (sequence->rd_rel->relpersistence != RELPERSISTENCE_PERMANENT) return damaged_mark();
    if (!has_uncommitted_file(sequence)) return {};
    return {ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
            "snowflake's durable mark was altered in this transaction",
            "A rollback would bring back the sequence as it was, without what is raised from now.",
            "Commit before you generate IDs, or leave this sequence unaltered."};
}

Relation open_for_writing(Oid sequence) {
    Relation relation = open_locked(sequence);
    if (const Problem problem = durability_problem(relation)) report(problem);
    return relation;
}

}  // namespace

Relation lock_mark(Oid sequence, LOCKMODE mode) {
    with_bounded_wait(sequence, [&] { LockRelationOid(sequence, kRelationLock); });
    Relation relation = open_for_writing(sequence);
    with_bounded_wait(sequence, [&] { LockPage(relation, 0, mode); });
    return relation;
}

Relation try_lock_mark(Oid sequence, LOCKMODE mode) {
    if (!ConditionalLockRelationOid(sequence, kRelationLock)) return nullptr;
    Relation relation = open_for_writing(sequence);
    if (ConditionalLockPage(relation, 0, mode)) return relation;
    relation_close(relation, kRelationLock);
    return nullptr;
}

void unlock_mark(Relation sequence, LOCKMODE mode) {
    UnlockPage(sequence, 0, mode);
    relation_close(sequence, kRelationLock);
}

Relation open_mark(Oid sequence) {
    with_bounded_wait(sequence, [&] { LockRelationOid(sequence, AccessShareLock); });
    return open_locked(sequence);
}

void lock_spare_mark(Oid table) {
    with_bounded_wait(
        table, [&] { LockRelationOid(table, AccessShareLock); }, locked_spare);
}

void lock_reservations(Oid table) {
    with_bounded_wait(
        table, [&] { LockRelationOid(table, kRelationLock); }, locked_reservations);
}

Problem mark_problem(Oid sequence) {
    if (!ConditionalLockRelationOid(sequence, kRelationLock)) return locked_mark(sequence);
    Relation relation = open_locked(sequence);
    const Problem problem = durability_problem(relation);
    relation_close(relation, kRelationLock);
    return problem;
}

Problem damaged_mark() {
    return {ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, "snowflake's durable mark is unusable",
            "It must be the logged sequence that the extension made: _snowflake.mark, or "
            "_snowflake_mark in version 0.1.0.",
            "Undo whatever renamed, moved or altered that sequence."};
}

}  // namespace snowflake
