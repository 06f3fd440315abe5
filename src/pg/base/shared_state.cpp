#include <new>

#include "pg/base/shared_state.h"

#include "pg/base/compat.h"

namespace snowflake {
namespace {

// After start-up the main segment may have only a few kB left, so it holds just this.
struct Anchor {
    LWLock lock;
    dsm_handle segment;
};
static_assert(sizeof(Anchor) <= 128);

Anchor* anchor = nullptr;
SharedState* state = nullptr;
BackendSlot* slot = nullptr;

Anchor* find_anchor() {
    bool found = false;
    LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
    auto* made = static_cast<Anchor*>(ShmemInitStruct("snowflake", sizeof(Anchor), &found));
    if (!found) {
        LWLockInitialize(&made->lock, LWLockNewTrancheId());
        made->segment = DSM_HANDLE_INVALID;
    }
    LWLockRelease(AddinShmemInitLock);
    LWLockRegisterTranche(made->lock.tranche, "snowflake");
    return made;
}

// Under AddinShmemInitLock, not the generator's: mapping is slow, and others are generating.
dsm_segment* map_segment() {
    if (anchor->segment != DSM_HANDLE_INVALID) return dsm_attach(anchor->segment);
    dsm_segment* segment = dsm_create(sizeof(SharedState) + MaxBackends * sizeof(BackendSlot), 0);
    auto* fresh = new (dsm_segment_address(segment)) SharedState;
    for (int i = 0; i < MaxBackends; ++i) new (&fresh->slots()[i]) BackendSlot;
    dsm_pin_segment(segment);
    anchor->segment = dsm_segment_handle(segment);
    return segment;
}

void attach() {
    anchor = find_anchor();
    LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
    dsm_segment* segment = map_segment();
    LWLockRelease(AddinShmemInitLock);
    if (segment == nullptr) elog(ERROR, "could not attach to snowflake's shared memory");
    dsm_pin_mapping(segment);
    state = static_cast<SharedState*>(dsm_segment_address(segment));
}

void free_slot(dsm_segment*, Datum) {
    lock_shared_state().of_ended_backends.add(slot->counts);
    new (slot) BackendSlot;
    unlock_shared_state();
}

}  // namespace

SharedState& shared_state() {
    if (state == nullptr) attach();
    return *state;
}

SharedState& lock_shared_state(LWLockMode mode) {
    SharedState& shared = shared_state();
    LWLockAcquire(&anchor->lock, mode);
    return shared;
}

void unlock_shared_state() {
    LWLockRelease(&anchor->lock);
}

BackendSlot& my_slot() {
    if (slot != nullptr) return *slot;
    if (backend_number() >= MaxBackends) elog(ERROR, "this process cannot generate IDs");
    BackendSlot* mine = &shared_state().slots()[backend_number()];
    // Not before_shmem_exit, whose callbacks must be removed in the order of their adding. This
    // one runs as the segment is unmapped.
    on_dsm_detach(dsm_find_mapping(anchor->segment), free_slot, 0);
    slot = mine;
    lock_shared_state();
    slot->pid = MyProcPid;
    slot->role = GetSessionUserId();
    slot->database = MyDatabaseId;
    unlock_shared_state();
    return *slot;
}

}  // namespace snowflake
