// Locking: the bulletin has an LWLock of its own, held only to copy it.
#include "pg/worker_number/lease.h"

#include "pg/base/clock.h"
#include "pg/base/compat.h"
#include "pg/base/shared_state.h"
#include "pg/worker_number/settings.h"

#include "core/generator/generator.h"

namespace snowflake {
namespace {

constexpr const char* kName = "snowflake lease";
constexpr int64_t kRepeatLogUs = 60'000'000;

struct Bulletin {
    LeaseTrouble trouble;
    char detail[1024];
};

bool registered = false;
Bulletin* bulletin = nullptr;
LWLock* bulletin_lock = nullptr;
shmem_startup_hook_type next_startup_hook = nullptr;

void request_memory() {
    RequestAddinShmemSpace(sizeof(Bulletin));
    RequestNamedLWLockTranche(kName, 1);
}

void on_shmem_startup() {
    if (next_startup_hook != nullptr) next_startup_hook();
    bool found = false;
    LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
    bulletin = static_cast<Bulletin*>(ShmemInitStruct(kName, sizeof(Bulletin), &found));
    if (!found) *bulletin = {LeaseTrouble::starting, {}};
    bulletin_lock = &GetNamedLWLockTranche(kName)->lock;
    LWLockRelease(AddinShmemInitLock);
}

// Each kind of trouble is logged when it begins, and then once a minute.
void log_trouble(LeaseTrouble trouble, const char* detail) {
    static LeaseTrouble logged = LeaseTrouble::none;
    static int64_t repeat_at_us = 0;
    const int64_t now_us = read_clock().steady_us;
    if (trouble == logged && now_us < repeat_at_us) return;
    if (trouble > LeaseTrouble::starting) {
        const Problem problem = explain_trouble(trouble, detail);
        ereport(LOG, errmsg("snowflake: %s", problem.message), errdetail("%s", problem.detail),
                errhint("%s", problem.hint));
    } else if (logged == LeaseTrouble::store_down && trouble == LeaseTrouble::none) {
        ereport(LOG, errmsg("snowflake: the lease store answers again"));
    }
    logged = trouble;
    repeat_at_us = now_us + kRepeatLogUs;
}

void publish(LeaseTrouble trouble, const char* detail) {
    LWLockAcquire(bulletin_lock, LW_EXCLUSIVE);
    bulletin->trouble = trouble;
    strlcpy(bulletin->detail, detail, sizeof bulletin->detail);
    LWLockRelease(bulletin_lock);
    log_trouble(trouble, detail);
}

void open_gate(void*, int32_t number, int64_t from_ms, int64_t until_ms) {
    GeneratorState& state = lock_shared_state().generator;
    const bool renewal = state.lease.open && state.lease.number == number;
    open_lease(state, number, from_ms, until_ms);
    unlock_shared_state();
    if (!renewal) ereport(LOG, errmsg("snowflake: leased worker number %d", number));
}

int64_t close_gate(void*) {
    GeneratorState& state = lock_shared_state().generator;
    const LeaseSpan lease = state.lease;
    const int64_t until_ms = close_lease(state);
    unlock_shared_state();
    if (lease.open) ereport(LOG, errmsg("snowflake: gave up worker number %d", lease.number));
    return until_ms;
}

// In this process snowflake.worker_id and snowflake.datacenter_id have their server-wide values.
// Returns null, or why no number suits them.
const char* narrow_range(LeaseSetup& setup) {
    const auto [worker, datacenter] = configured_numbers();
    NumberRange& range = setup.config.range;
    setup.pinned = worker != kUnset;
    if (datacenter == kUnset) {
        if (setup.pinned) range = {worker, worker};
        return nullptr;
    }
    if (worker >= kWorkersPerDatacenter) {
        return "snowflake.worker_id must be below 32 when snowflake.datacenter_id is set.";
    }
    if (datacenter > INT32_MAX / kWorkersPerDatacenter) {
        return "snowflake.datacenter_id is too large.";
    }
    const int32_t first = datacenter * kWorkersPerDatacenter;
    range = setup.pinned ? NumberRange{first + worker, first + worker}
                         : NumberRange{std::max(range.first, first),
                                       std::min(range.last, first + (kWorkersPerDatacenter - 1))};
    return range.first <= range.last
               ? nullptr
               : "snowflake.lease_range has none of snowflake.datacenter_id's 32 numbers.";
}

bool wants_lease() {
    return worker_source() == WorkerSource::lease && !refused_setting();
}

bool read_setup(LeaseSetup& setup) {
    setup = lease_setup();
    const char* error = wants_lease() ? narrow_range(setup) : nullptr;
    publish(error != nullptr ? LeaseTrouble::bad_settings : LeaseTrouble::starting,
            error != nullptr ? error : "");
    return wants_lease() && error == nullptr;
}

// A server that leases nothing never loads the stores' client libraries.
LeaseRun load_runner() {
    volatile LeaseRun run = nullptr;
    MemoryContext context = CurrentMemoryContext;
    PG_TRY();
    {
        run = reinterpret_cast<LeaseRun>(
            load_external_function(kLeaseLibrary, "snowflake_lease_run", true, nullptr));
    }
    PG_CATCH();
    {
        MemoryContextSwitchTo(context);
        const char* message = make_printable(CopyErrorData()->message);
        FlushErrorState();
        publish(LeaseTrouble::bad_library, psprintf("Loading failed: %s.", message));
    }
    PG_END_TRY();
    return run;
}

void wait_for_reload() {
    while (ConfigReloadPending == 0 && ShutdownRequestPending == 0) {
        (void)WaitLatch(MyLatch, WL_LATCH_SET | WL_EXIT_ON_PM_DEATH, -1, PG_WAIT_EXTENSION);
        ResetLatch(MyLatch);
    }
    ConfigReloadPending = 0;
    ProcessConfigFile(PGC_SIGHUP);
}

}  // namespace

extern "C" PGDLLEXPORT void snowflake_lease_main(Datum) {
    pqsignal(SIGHUP, SignalHandlerForConfigReload);
    pqsignal(SIGTERM, SignalHandlerForShutdownRequest);
    BackgroundWorkerUnblockSignals();
    for (; ShutdownRequestPending == 0; wait_for_reload()) {
        const LeaseRun run = wants_lease() ? load_runner() : nullptr;
        if (run == nullptr) continue;
        close_gate(nullptr);  // an earlier worker may have ended without doing so
        run({{nullptr, open_gate, close_gate}, read_setup, publish});
        publish(LeaseTrouble::starting, "");
    }
    proc_exit(1);  // with 0, a worker that someone terminated would not be started again
}

void lease_init() {
    if (!process_shared_preload_libraries_in_progress) return;
    registered = true;
    on_shmem_request<request_memory>();
    next_startup_hook = shmem_startup_hook;
    shmem_startup_hook = on_shmem_startup;

    // Registered whatever the source, which a reload can change. A standby starts it on promotion.
    BackgroundWorker worker{};
    worker.bgw_flags = BGWORKER_SHMEM_ACCESS;
    worker.bgw_start_time = BgWorkerStart_RecoveryFinished;
    worker.bgw_restart_time = 1;
    strlcpy(worker.bgw_name, kName, sizeof worker.bgw_name);
    strlcpy(worker.bgw_type, kName, sizeof worker.bgw_type);
    strlcpy(worker.bgw_library_name, "snowflake", sizeof worker.bgw_library_name);
    strlcpy(worker.bgw_function_name, "snowflake_lease_main", sizeof worker.bgw_function_name);
    RegisterBackgroundWorker(&worker);
}

bool lease_worker_registered() {
    return registered;
}

Problem explain_trouble(LeaseTrouble trouble, const char* detail) {
    constexpr int kUnfit = ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE;
    switch (trouble) {
        case LeaseTrouble::none:
            break;
        case LeaseTrouble::starting:
            return {kNoLeaseState, "no lease on a worker number yet",
                    "The lease worker has not yet heard from the store.",
                    "Retry shortly. If this lasts, check that max_worker_processes leaves room "
                    "for the worker."};
        case LeaseTrouble::bad_settings:
            return {kUnfit, "the lease settings cannot be used", detail,
                    "Correct that, and reload the configuration."};
        case LeaseTrouble::bad_library:
            return {kUnfit, "the snowflake_lease library cannot be used", detail,
                    "Install it and the client libraries that it needs, and reload the "
                    "configuration."};
        case LeaseTrouble::store_down:
            return {kNoLeaseState, "no lease can be had from the lease store", detail,
                    "Check the store and snowflake.lease_url. The server keeps trying."};
        case LeaseTrouble::settling:
            return {kNoLeaseState, "no lease until those that the store may have forgotten end",
                    detail, "Retry after that time."};
        case LeaseTrouble::range_full:
            return {kNoLeaseState,
                    "no lease: every worker number in snowflake.lease_range is taken", detail,
                    "Widen snowflake.lease_range, or stop a server that snowflake_leases() lists."};
        case LeaseTrouble::number_held:
            return {kNoLeaseState, "no lease: another server holds this snowflake.worker_id",
                    detail,
                    "Give this server another snowflake.worker_id, or none. If the holder is "
                    "dead, retry when its lease has ended."};
    }
    return {};
}

Problem published_trouble() {
    LWLockAcquire(bulletin_lock, LW_SHARED);
    const Bulletin copy = *bulletin;
    LWLockRelease(bulletin_lock);
    return explain_trouble(copy.trouble, pstrdup(copy.detail));
}

}  // namespace snowflake
