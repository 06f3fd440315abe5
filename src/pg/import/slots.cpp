#include "pg/import/slots.h"

#include "pg/base/citus.h"
#include "pg/base/shared_state.h"
#include "pg/generator/refusal.h"
#include "pg/types/layout_type.h"
#include "pg/worker_number/settings.h"
#include "pg/worker_number/source.h"

namespace snowflake {
namespace {

int32_t highest_worker(const Layout& layout) {
    return static_cast<int32_t>(std::min<int64_t>(worker_capacity(layout, false) - 1, INT32_MAX));
}

// A number that is mistyped, or whose lease is down, is still one that this server has.
bool has_own_number(const Layout& layout) {
    return highest_worker(layout) > 0 &&
           (refused_setting() || worker_source() != WorkerSource::fixed ||
            configured_numbers().worker != kUnset);
}

Problem find_own_slots(const Layout& layout, Slots& slots) {
    Request request{.layout = layout};
    if (const Problem problem = resolve_node(request, kUnset)) return problem;
    Step step{Outcome::kNoRoomForNode};
    step.node = request.node;
    if (request.leased) {
        const LeaseSpan lease = lock_shared_state(LW_SHARED).generator.lease;
        unlock_shared_state();
        if (!lease.open) return lease_problem(request, {Outcome::kNoLease});
        step.node = {lease.number};
    }
    const auto bits = node_bits(layout, step.node);
    if (!bits) return explain_refusal(request, step, {});
    slots = {layout, kUnset, *bits};
    return {};
}

Problem find_slots(const Layout& layout, int32_t worker, Slots& slots) {
    if (worker == kUnset && has_own_number(layout)) return find_own_slots(layout, slots);
    if (const std::optional<CitusNode> node = citus_node(); node && node->group != 0) {
        return {ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
                "a Citus worker gives IDs for the past only under its own number",
                "Each node has its own record of them, so two could give the same ID.",
                "Leave the worker argument out, and set snowflake.worker_source = 'citus' on "
                "every node."};
    }
    if (worker == kUnset) worker = highest_worker(layout);
    if (const auto bits = node_bits(layout, {worker})) {
        slots = {layout, worker, *bits};
        return {};
    }
    return {ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE,
            psprintf("worker number %d does not fit the layout", worker),
            psprintf(R"(Layout "%s" has room for worker numbers 0 to %d.)", layout_name(layout),
                     highest_worker(layout)),
            "Pass a number in that range, or none."};
}

}  // namespace

Slots slots_for(const Layout& layout, int32_t worker) {
    Slots slots{};
    if (const Problem problem = find_slots(layout, worker, slots)) report(problem);
    return slots;
}

// See sql/generator/past_ids.sql.
SNOWFLAKE_FUNCTION(snowflake_default_worker) {
    const Layout& layout = layout_arg(fcinfo, 0);
    Slots slots{};
    if (find_slots(layout, kUnset, slots)) PG_RETURN_NULL();
    PG_RETURN_INT32(node_number(layout, slots.node_bits));
}

}  // namespace snowflake
