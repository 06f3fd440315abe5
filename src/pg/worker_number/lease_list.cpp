// snowflake_leases(): the store's records, read by the calling backend.
#include "pg/base/clock.h"
#include "pg/base/row.h"
#include "pg/types/layout_type.h"
#include "pg/worker_number/lease.h"
#include "pg/worker_number/settings.h"

namespace snowflake {
namespace {

// Copies the records into the call's memory; the key of the one after the last is kGuardKey.
LeaseRecord* read_records(MemoryContext context) {
    const auto read = reinterpret_cast<LeaseRead>(
        load_external_function(kLeaseLibrary, "snowflake_lease_read", true, nullptr));
    StoreView view;
    const char* error = nullptr;
    const LeaseTrouble trouble = read(lease_setup(), view, error);
    CHECK_FOR_INTERRUPTS();
    if (trouble != LeaseTrouble::none) {
        Problem problem = explain_trouble(trouble, error);
        if (trouble == LeaseTrouble::store_down) problem.message = "could not read the lease store";
        report(problem);
    }
    auto* records = static_cast<LeaseRecord*>(
        MemoryContextAllocHuge(context, (view.records.size() + 1) * sizeof(LeaseRecord)));
    std::copy_if(view.records.begin(), view.records.end(), records, [](const LeaseRecord& record) {
        return record.key != kGuardKey;
    })->key = kGuardKey;
    return records;
}

// A name comes from another server's configuration file, in any encoding.
const char* displayable(NodeName& name) {
    return pg_verifymbstr(name.bytes, name.size, true) ? name.bytes : make_printable(name.bytes);
}

const char* state_name(const LeaseRecord& record) {
    if (record.state == RecordState::unreadable) return "unreadable";
    if (record.state == RecordState::released) return "released";
    return record.until_ms > unix_now_us() / 1000 ? "held" : "expired";
}

}  // namespace

SNOWFLAKE_FUNCTION(snowflake_leases) {
    if (SRF_IS_FIRSTCALL()) {
        FuncCallContext* call = SRF_FIRSTCALL_INIT();
        call->user_fctx = read_records(call->multi_call_memory_ctx);
    }
    FuncCallContext* call = SRF_PERCALL_SETUP();
    auto* record = static_cast<LeaseRecord*>(call->user_fctx);
    if (record->key == kGuardKey) SRF_RETURN_DONE(call);
    call->user_fctx = record + 1;
    const bool readable = record->state != RecordState::unreadable;
    Row row;
    row.add_int(record->key).add_text(readable ? displayable(record->name) : nullptr);
    row.add_bigint(to_timestamp(std::min(record->until_ms, kLastInstantMs)), readable);
    SRF_RETURN_NEXT(call, row.add_text(state_name(*record)).finish(fcinfo));
}

}  // namespace snowflake
