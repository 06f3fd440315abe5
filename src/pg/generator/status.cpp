// The rows of snowflake_status and snowflake_backends.
#include <new>

#include "pg/base/clock.h"
#include "pg/base/row.h"
#include "pg/base/shared_state.h"
#include "pg/generator/generate.h"
#include "pg/generator/mark.h"
#include "pg/generator/mark_lock.h"
#include "pg/generator/refusal.h"
#include "pg/types/layout_type.h"
#include "pg/worker_number/claim.h"
#include "pg/worker_number/source.h"

namespace snowflake {
namespace {

Row& add_counts(Row& row, const Counts& counts) {
    return row.add_bigint(counts.issued.get())
        .add_bigint(counts.tick_waits.get())
        .add_bigint(counts.clock_waits.get());
}

int64_t current_lead_ms(CounterTable& counters, const Clock& now) {
    int64_t lead_ms = 0;
    for (const Counter& counter : counters) {
        lead_ms = std::max(lead_ms, counter.start_ms() - floor_div(now.unix_us, 1000));
    }
    return lead_ms;
}

// 0 if it cannot be read now: monitoring should report a lock, and not queue for it.
int64_t mark_unless_locked(Oid sequence) {
    if (sequence == InvalidOid || !ConditionalLockRelationOid(sequence, AccessShareLock)) return 0;
    const int64_t mark_ms = read_mark(sequence);
    UnlockRelationOid(sequence, AccessShareLock);
    return mark_ms;
}

// Asks the other nodes of a Citus cluster, as the first ID would.
Problem claim_problem(const Request& request, bool has_generated) {
    NumberClaim claim;
    lock_shared_state();
    const bool is_allowed = claim.allows(request, read_clock());
    unlock_shared_state();
    return is_allowed ? Problem{} : claim.obtain(request, has_generated);
}

// Copies of the slots in use, ended by a free one.
BackendSlot* copy_slots() {
    auto* memory = static_cast<char*>(palloc0((MaxBackends + 2) * sizeof(BackendSlot)));
    auto* copies = reinterpret_cast<BackendSlot*>(TYPEALIGN(alignof(BackendSlot), memory));
    BackendSlot* end = copies;
    BackendSlot* slots = lock_shared_state(LW_SHARED).slots();
    for (const BackendSlot* slot = slots; slot != slots + MaxBackends; ++slot) {
        if (slot->pid == 0) continue;
        new (end) BackendSlot{slot->pid, slot->role, slot->database};
        end->last_id.set(slot->last_id.get());
        (end++)->counts.add(slot->counts);
    }
    unlock_shared_state();
    return copies;
}

bool may_see(const BackendSlot& slot) {
    return slot.pid == MyProcPid || has_privs_of_role(GetUserId(), slot.role) ||
           has_privs_of_role(GetUserId(), ROLE_PG_READ_ALL_STATS);
}

}  // namespace

SNOWFLAKE_FUNCTION(snowflake_status) {
    const Oid sequence = find_mark_sequence();
    const int64_t mark_ms = mark_unless_locked(sequence);
    Request request{.layout = kDefaultLayout};
    Problem problem = prepare_request(request, sequence, kUnset);

    const Problem of_cluster =
        problem || RecoveryInProgress() ? Problem{} : claim_problem(request, mark_ms != 0);

    SharedState& shared = lock_shared_state(LW_SHARED);
    const Clock now = read_clock();
    const Step foreseen = foresee(shared.generator, request, now, mark_ms);
    const bool has_number = !problem && (!request.leased || shared.generator.lease.open);
    const ClockWatch watch = shared.generator.clock;
    const int64_t lead_ms = current_lead_ms(shared.generator.counters, now);
    Counts counts;
    counts.add(shared.of_ended_backends);
    for (int i = 0; i < MaxBackends; ++i) counts.add(shared.slots()[i].counts);
    unlock_shared_state();

    if (!problem) problem = of_cluster;
    if (!problem && !RecoveryInProgress()) {
        problem = sequence == InvalidOid ? damaged_mark() : mark_problem(sequence);
    }
    if (!problem) problem = explain_refusal(request, foreseen, now);
    const char* reason = RecoveryInProgress() ? "this server is a standby"
                         : problem
                             ? psprintf("%s. %s %s", problem.message, problem.detail, problem.hint)
                             : nullptr;
    Row row;
    row.add(BoolGetDatum(reason == nullptr)).add_text(reason);
    row.add_int(foreseen.node.worker, has_number).add_text(worker_source_name());
    row.add_int(foreseen.node.datacenter, has_number && foreseen.node.datacenter != kUnset);
    add_counts(row, counts).add_bigint(watch.back.steps).add_bigint(watch.forward.steps);
    row.add_interval_ms(lead_ms).add_bigint(to_timestamp(mark_ms), mark_ms != 0);
    return row.finish(fcinfo);
}

SNOWFLAKE_FUNCTION(snowflake_backends) {
    if (SRF_IS_FIRSTCALL()) {
        FuncCallContext* call = SRF_FIRSTCALL_INIT();
        MemoryContext caller = MemoryContextSwitchTo(call->multi_call_memory_ctx);
        call->user_fctx = copy_slots();
        MemoryContextSwitchTo(caller);
    }
    FuncCallContext* call = SRF_PERCALL_SETUP();
    auto* slot = static_cast<BackendSlot*>(call->user_fctx);
    while (slot->pid != 0 && !may_see(*slot)) ++slot;
    if (slot->pid == 0) SRF_RETURN_DONE(call);
    call->user_fctx = slot + 1;
    Row row;
    row.add_int(slot->pid).add(ObjectIdGetDatum(slot->role)).add(ObjectIdGetDatum(slot->database));
    row.add_bigint(slot->last_id.get(), slot->counts.issued.get() != 0);
    SRF_RETURN_NEXT(call, add_counts(row, slot->counts).finish(fcinfo));
}

}  // namespace snowflake
