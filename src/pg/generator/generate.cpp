// A call first tries the window that this backend kept from its last one, which costs a clock read
// and a compare-and-swap. About once a tick that fails, and it steps the core under the lock.
#include "core/text/iso_time.h"

#include "pg/generator/generate.h"

#include "pg/base/clock.h"
#include "pg/base/nodes.h"
#include "pg/base/shared_state.h"
#include "pg/generator/lastval.h"
#include "pg/generator/mark.h"
#include "pg/generator/refusal.h"
#include "pg/generator/reserve_ticks.h"
#include "pg/generator/settings.h"
#include "pg/types/layout_type.h"
#include "pg/worker_number/claim.h"
#include "pg/worker_number/settings.h"
#include "pg/worker_number/source.h"

namespace snowflake {
namespace {

struct KeptWindow {
    Window window;
    Layout layout{};
    int32_t worker_argument = kUnset;
    Burst burst;
};

// The first is for snowflake_nextval(); other calls share the rest in rotation.
constexpr int kKeptWindows = 5;
KeptWindow kept[kKeptWindows] = {{.layout = kDefaultLayout}};
unsigned kept_replaced = 0;
unsigned windows_forgotten = 0;

BackendSlot* slot = nullptr;  // set before any window is
bool has_lastval = false;     // likewise
ProcessUtility_hook_type next_utility_hook = nullptr;

KeptWindow& kept_window(const Layout& layout, int32_t worker_argument) {
    for (KeptWindow& entry : kept) {
        if (entry.layout == layout && entry.worker_argument == worker_argument) return entry;
    }
    return kept[1 + kept_replaced++ % (kKeptWindows - 1)] = {{}, layout, worker_argument};
}

void log_clock_step(int64_t step_us, const Clock& now) {
    const bool back = step_us < 0;
    ereport(LOG,
            errmsg("snowflake saw the clock step %s by %.3f s, to %s", back ? "back" : "forward",
                   static_cast<double>(std::abs(step_us)) / 1e6,
                   format_iso_time(now.unix_us / 1000).text),
            errdetail("Further steps that way are counted in snowflake_status, and not logged for "
                      "%d s.",
                      static_cast<int>(ClockWatch::kLogEveryUs / 1'000'000)),
            back ? 0
                 : errhint("If that time is wrong, correct the clock and then run "
                           "snowflake_reset_clock()."));
}

void apply_settings(Request& request, Oid mark_sequence) {
    request.database = mark_key(mark_sequence);
    request.login = GetSessionUserId();
    request.max_wait_ms = settings.max_wait_ms;
    request.max_lead_ms = settings.max_lead_ms;
    request.spread = settings.spread;
}

// None if the cluster has to be asked for the number first.
std::optional<Step> locked_step(Request& request, NumberClaim& claim, Patience& patience,
                                Clock& now) {
    SharedState& shared = lock_shared_state();
    GeneratorState& state = shared.generator;
    // A statement that runs through a reload keeps its old settings, but others' lead binds it.
    if (ConfigReloadPending) {
        request.max_lead_ms = std::max(request.max_lead_ms, shared.max_lead_ms);
    } else {
        shared.max_lead_ms = request.max_lead_ms;
    }
    // Read under the lock: an earlier reading could be behind another backend's, and pass for a
    // step back.
    now = read_clock(state.clock);
    const int64_t clock_step_us = state.clock.observe(now);
    std::optional<Step> result;
    if (claim.allows(request, now)) {
        result = step(state, request, now, patience);
        claim.note(request, *result, now);
    }
    unlock_shared_state();
    if (clock_step_us != 0) log_clock_step(clock_step_us, now);
    return result;
}

// Steps until there are IDs, doing what the core asks for in between.
Step step_until_issued(Request& request, Oid sequence, Burst& burst) {
    slot = &my_slot();
    Patience patience;
    NumberClaim claim;
    for (Outcome last_wait = Outcome::kIssued;;) {
        CHECK_FOR_INTERRUPTS();
        request.reserved = burst.ticks;
        Clock now;
        const std::optional<Step> stepped = locked_step(request, claim, patience, now);
        if (!stepped) {
            if (const Problem problem = claim.obtain(request, read_mark(sequence) != 0))
                report(problem);
            continue;
        }
        const Step& result = *stepped;
        if (is_refusal(result.outcome)) report(explain_refusal(request, result, now));
        if (result.outcome == Outcome::kIssued) {
            if (result.raise_mark) sync_mark_unless_locked(sequence);
            return result;
        }
        if (result.outcome == Outcome::kSyncMark) {
            sync_mark(sequence);
            continue;
        }
        if (result.outcome == Outcome::kReserveLowerHalves ||
            result.outcome == Outcome::kReserveWholeTicks) {
            reserve_ticks(request, result, burst);
            if (result.raise_mark) sync_mark_unless_locked(sequence);
            continue;
        }
        Counts& counts = slot->counts;
        Gauge& waits =
            result.outcome == Outcome::kWaitForTick ? counts.tick_waits : counts.clock_waits;
        if (result.outcome != last_wait) waits.add(1);
        last_wait = result.outcome;
        sleep_towards(result.ready_at_us, now);
    }
}

pg_noinline IdRun take_under_lock(FunctionCallInfo fcinfo, KeptWindow& entry, int64_t count) {
    const char* name = fcinfo->flinfo->fn_retset ? "snowflake_nextvals()" : "snowflake_nextval()";
    PreventCommandIfReadOnly(name);
    // A worker is not told which of its leader's settings were refused.
    if (IsParallelWorker()) PreventCommandIfParallelMode(name);
    const Oid sequence = mark_sequence();
    Request request{.layout = entry.layout, .count = count};
    if (const Problem problem = prepare_request(request, sequence, entry.worker_argument)) {
        report(problem);
    }
    const unsigned forgotten_before = windows_forgotten;
    const Step result = step_until_issued(request, sequence, entry.burst);
    has_lastval = true;
    // Locking the mark reads invalidations, which may have been about the mark itself.
    if (windows_forgotten == forgotten_before) entry.window = result.window;
    return result.ids;
}

// Between 1 and `count` IDs.
pg_attribute_always_inline IdRun take(FunctionCallInfo fcinfo, KeptWindow& entry, int64_t count) {
    const IdRun ids = unlikely(XactReadOnly) ? IdRun{} : entry.window.claim(unix_now_us(), count);
    return likely(ids.count != 0) ? ids : take_under_lock(fcinfo, entry, count);
}

pg_attribute_always_inline Datum hand_out(FunctionCallInfo fcinfo, int64_t id) {
    BackendSlot& mine = *slot;
    mine.last_id.set(id);
    mine.counts.issued.add(1);
    note_id(fcinfo, id);
    PG_RETURN_INT64(id);
}

void after_utility(Node* statement) {
    if (const auto* discard = NODE_AS(DiscardStmt, statement)) {
        if (discard->target == DISCARD_ALL) settings_were_reset(nullptr);
        if (discard->target == DISCARD_ALL || discard->target == DISCARD_SEQUENCES) {
            has_lastval = false;
            forget_windows();
            forget_lastval();
        }
    } else if (const auto* set = NODE_AS(VariableSetStmt, statement)) {
        if (set->kind == VAR_RESET || set->kind == VAR_RESET_ALL) settings_were_reset(set->name);
    }
}

void on_utility(PlannedStmt* statement, const char* text, bool read_only_tree,
                ProcessUtilityContext context, ParamListInfo params, QueryEnvironment* environment,
                DestReceiver* destination, QueryCompletion* completion) {
    // Other statements, such as ROLLBACK, can free their own tree.
    Node* node = statement->utilityStmt;
    const bool watched = IsA(node, DiscardStmt) || IsA(node, VariableSetStmt);
    const bool copies = IsA(node, CopyStmt);
    if (copies) settle_lastval();  // it may fill an identity column
    (next_utility_hook != nullptr ? next_utility_hook : standard_ProcessUtility)(
        statement, text, read_only_tree, context, params, environment, destination, completion);
    if (copies && last_id.watches != 0) settle_lastval();
    if (watched) after_utility(node);
}

// What a call of snowflake_nextvals has yet to return.
struct Batch {
    Layout layout;
    int64_t unreserved;
    IdRun reserved;
};

Batch* begin_batch(FunctionCallInfo fcinfo) {
    const int64_t count = PG_GETARG_INT64(0);
    if (count < 0) {
        ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
                errmsg("count %lld is negative", static_cast<long long>(count)),
                errhint("Ask for zero or more IDs."));
    }
    FuncCallContext* call = SRF_FIRSTCALL_INIT();
    auto* batch =
        static_cast<Batch*>(MemoryContextAlloc(call->multi_call_memory_ctx, sizeof(Batch)));
    *batch = {layout_arg(fcinfo, 1), count, {}};
    call->user_fctx = batch;
    return batch;
}

}  // namespace

void generate_init() {
    next_utility_hook = ProcessUtility_hook;
    ProcessUtility_hook = on_utility;
}

void forget_windows() {
    for (KeptWindow& entry : kept) {
        entry.window = {};
        entry.burst = {};
    }
    ++windows_forgotten;
}

Problem prepare_request(Request& request, Oid mark_sequence, int32_t worker_argument) {
    apply_settings(request, mark_sequence);
    return resolve_node(request, worker_argument);
}

void sleep_towards(int64_t ready_at_us, const Clock& now) {
    constexpr int64_t kLatchFromUs = 2000;  // a latch counts whole milliseconds
    constexpr int64_t kLongestUs = 100'000;
    const int64_t wait_us = std::min(ready_at_us - now.unix_us, kLongestUs);
    if (wait_us < kLatchFromUs) {
        pgstat_report_wait_start(PG_WAIT_EXTENSION);
        pg_usleep(wait_us);
        pgstat_report_wait_end();
        return;
    }
    (void)WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, wait_us / 1000,
                    PG_WAIT_EXTENSION);
    ResetLatch(MyLatch);
}

Step step_for_past(const Layout& layout, int32_t worker, int64_t tick, int64_t count) {
    const Oid sequence = mark_sequence();
    Request request{.layout = layout, .node = {worker}, .count = count, .past_tick = tick};
    if (worker != kUnset) {
        apply_settings(request, sequence);
    } else if (const Problem problem = prepare_request(request, sequence, kUnset)) {
        report(problem);
    }
    return step_until_issued(request, sequence, kept_window(layout, worker).burst);
}

SNOWFLAKE_FUNCTION(snowflake_nextval) {
    return hand_out(fcinfo, take(fcinfo, kept[0], 1).first);
}

SNOWFLAKE_FUNCTION(snowflake_nextval_in_layout) {
    return hand_out(fcinfo, take(fcinfo, kept_window(layout_arg(fcinfo, 0), kUnset), 1).first);
}

SNOWFLAKE_FUNCTION(snowflake_nextval_for_worker) {
    const int32_t worker = PG_GETARG_INT32(1);
    if (worker < 0) {
        ereport(ERROR, errcode(ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE),
                errmsg("worker number %d is negative", worker), errhint("Pass 0 or more."));
    }
    return hand_out(fcinfo, take(fcinfo, kept_window(layout_arg(fcinfo, 0), worker), 1).first);
}

SNOWFLAKE_FUNCTION(snowflake_nextvals) {
    auto* call = static_cast<FuncCallContext*>(fcinfo->flinfo->fn_extra);
    Batch* batch = call != nullptr ? static_cast<Batch*>(call->user_fctx) : begin_batch(fcinfo);
    IdRun& reserved = batch->reserved;
    if (unlikely(reserved.count == 0)) {
        if (batch->unreserved == 0) SRF_RETURN_DONE(SRF_PERCALL_SETUP());
        reserved = take(fcinfo, kept_window(batch->layout, kUnset), batch->unreserved);
        batch->unreserved -= reserved.count;
    } else {
        reserved.first += reserved.stride;
    }
    --reserved.count;
    reinterpret_cast<ReturnSetInfo*>(fcinfo->resultinfo)->isDone = ExprMultipleResult;
    return hand_out(fcinfo, reserved.first);
}

// Tells the planner how many rows snowflake_nextvals returns.
SNOWFLAKE_FUNCTION(snowflake_nextvals_support) {
    auto* request = reinterpret_cast<SupportRequestRows*>(PG_GETARG_POINTER(0));
    if (!IsA(request, SupportRequestRows) || !is_funcclause(request->node))
        PG_RETURN_POINTER(nullptr);
    auto* argument = static_cast<Node*>(linitial(reinterpret_cast<FuncExpr*>(request->node)->args));
    auto* count = reinterpret_cast<Const*>(estimate_expression_value(request->root, argument));
    if (!IsA(count, Const)) PG_RETURN_POINTER(nullptr);
    request->rows = count->constisnull ? 0 : static_cast<double>(DatumGetInt64(count->constvalue));
    PG_RETURN_POINTER(request);
}

SNOWFLAKE_FUNCTION(snowflake_lastval) {
    if (!has_lastval) {
        report({ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
                "snowflake_lastval() is not yet defined in this session",
                "This connection has received no ID, or has run DISCARD since.",
                "Call it after snowflake_nextval(), or use INSERT ... RETURNING."});
    }
    PG_RETURN_INT64(slot->last_id.get());
}

}  // namespace snowflake
