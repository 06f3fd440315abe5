#include "core/text/iso_time.h"

#include "pg/generator/refusal.h"

#include "pg/types/layout_type.h"
#include "pg/worker_number/settings.h"
#include "pg/worker_number/source.h"

namespace snowflake {
namespace {

const char* time_text(int64_t unix_ms) {
    return pstrdup(format_iso_time(unix_ms).text);
}

Problem no_room(const Layout& layout, const NodeNumbers& node) {
    const bool with_datacenter = node.datacenter != kUnset;
    const bool datacenter_fits = node.datacenter < datacenter_capacity(layout);
    const int64_t capacity =
        datacenter_fits ? worker_capacity(layout, with_datacenter) : datacenter_capacity(layout);
    const char* field = datacenter_fits ? "worker" : "datacenter";
    const bool is_groups = datacenter_fits && worker_source() == WorkerSource::citus;
    return {
        ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE,
        psprintf("%s number %d does not fit the layout", field,
                 datacenter_fits ? node.worker : node.datacenter),
        psprintf("Layout \"%s\" has room for %s numbers 0 to %lld%s.", layout_name(layout), field,
                 static_cast<long long>(capacity - 1),
                 with_datacenter && datacenter_fits ? " when a datacenter number is set" : ""),
        is_groups
            ? "The number is snowflake.worker_id plus the node's group ID, which grows with each "
              "node that is added. Lower that setting, take numbers from leases, or use a layout "
              "with more worker bits."
            : psprintf(
                  "Use a number in that range (snowflake.%s_id), or a layout with more %s bits.",
                  field, field)};
}

Problem clock_behind(const Request& request, const Step& step, const char* what, int64_t now_ms) {
    const int64_t ready_at_ms = step.ready_at_us / 1000;
    return {kClockBehindState, psprintf("the clock is behind %s", what),
            psprintf("It reads %s, and the next ID must wait until %s: %.3f s, where "
                     "snowflake.max_wait is %.3f s.",
                     time_text(now_ms), time_text(ready_at_ms),
                     static_cast<double>(ready_at_ms - now_ms) / 1000,
                     static_cast<double>(request.max_wait_ms) / 1000),
            "Correct the clock, retry later, or raise snowflake.max_wait or snowflake.max_lead. If "
            "the clock is right now and was wrongly ahead before, a superuser can run "
            "snowflake_reset_clock() in this database."};
}

}  // namespace

Problem explain_refusal(const Request& request, const Step& step, const Clock& now) {
    const Layout& layout = request.layout;
    const int64_t now_ms = floor_div(now.unix_us, 1000);
    switch (step.outcome) {
        case Outcome::kNoRoomForNode:
            return request.leased ? lease_problem(request, step) : no_room(layout, step.node);
        case Outcome::kNoLease:
            return lease_problem(request, step);
        case Outcome::kBeforeEpoch:
            return {ERRCODE_DATETIME_VALUE_OUT_OF_RANGE, "the layout's epoch is in the future",
                    psprintf("Layout \"%s\" starts at %s, and the clock reads %s.",
                             layout_name(layout), time_text(layout.epoch_ms), time_text(now_ms)),
                    "Choose an epoch in the past, or correct the clock."};
        case Outcome::kLayoutSpent:
            return {ERRCODE_DATETIME_VALUE_OUT_OF_RANGE, "the layout's time bits are spent",
                    psprintf("The last tick of layout \"%s\" is at %s, and the clock reads %s.",
                             layout_name(layout), time_text(layout.time_ms(layout.last_id())),
                             time_text(now_ms)),
                    "Check the clock. For a new column, choose a later epoch, a longer tick or "
                    "more time bits."};
        case Outcome::kBehindIds:
            return clock_behind(request, step, "IDs already issued", now_ms);
        case Outcome::kBehindMark:
            return clock_behind(request, step, "this database's durable mark", now_ms);
        case Outcome::kClockStalled:
            return {kClockBehindState, "the clock is not advancing",
                    psprintf("It should have reached %s by now, but reads %s.",
                             time_text(step.ready_at_us / 1000), time_text(now_ms)),
                    "Find what stops the clock or keeps setting it back, then retry."};
        case Outcome::kTimedOut:
            return {kClockBehindState, "no ID could be issued within a minute",
                    "Other connections took each new tick first, flushing the WAL took longer "
                    "than snowflake.max_wait, or table _snowflake.reserved_ids was locked.",
                    "Retry. If it recurs, check pg_locks and the disk, or raise "
                    "snowflake.max_lead."};
        case Outcome::kTooManyLayouts:
            return {ERRCODE_CONFIGURATION_LIMIT_EXCEEDED, "too many layouts are in use at once",
                    psprintf("This login's share of the server's counters is taken until %s at "
                             "least.",
                             time_text(step.ready_at_us / 1000)),
                    "Use fewer layouts, or retry after that time."};
        default:
            return {};
    }
}

}  // namespace snowflake
