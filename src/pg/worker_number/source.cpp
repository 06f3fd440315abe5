#include <unistd.h>

#include "core/text/iso_time.h"

#include "pg/worker_number/source.h"

#include "pg/base/citus.h"
#include "pg/base/shared_state.h"
#include "pg/types/layout_type.h"
#include "pg/worker_number/address.h"
#include "pg/worker_number/lease.h"
#include "pg/worker_number/settings.h"

namespace snowflake {
namespace {

constexpr int kNoNumberState = ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE;

// Not ALTER DATABASE, which every standby would inherit. Before PostgreSQL 17, ALTER SYSTEM refuses
// the settings of a library that the connection has not loaded.
Problem no_worker_number() {
    return {kNoNumberState, "snowflake.worker_id is not set",
            "Each server needs a worker number that no other has. A superuser can set it with "
            "these three statements, sent one at a time as psql does.",
            "LOAD 'snowflake'; ALTER SYSTEM SET snowflake.worker_id = 1; SELECT pg_reload_conf();"};
}

Problem number_from_host_name(int32_t& number) {
    static char name[256];
    if (name[0] == '\0') (void)gethostname(name, sizeof name - 1);
    number = host_ordinal(name).value_or(kUnset);
    if (number != kUnset) return {};
    return {kNoNumberState, "the host name does not end in a worker number",
            psprintf(R"(snowflake.worker_source is "ordinal", and the host name is "%s".)",
                     make_printable(pstrdup(name))),
            R"(Use a host name such as "db-3", or choose another source.)"};
}

Problem number_from_environment(int32_t& number) {
    static const char* text = nullptr;
    if (text == nullptr) text = getenv("SNOWFLAKE_WORKER_ID");
    if (const auto parsed = parse_decimal(text != nullptr ? text : "", INT32_MAX)) {
        number = static_cast<int32_t>(*parsed);
        return {};
    }
    return {kNoNumberState, "SNOWFLAKE_WORKER_ID does not hold a worker number",
            text == nullptr
                ? R"(snowflake.worker_source is "env", and the variable is not set.)"
                : psprintf(R"(snowflake.worker_source is "env", and the variable is "%s".)",
                           make_printable(pnstrdup(text, 255))),
            "Set it to a whole number in the server's environment, and restart the server."};
}

Problem resolve_from_host(Request& request) {
    const WorkerSource source = worker_source();
    const NodeNumbers configured = configured_numbers();
    int32_t& number = request.node.worker;
    request.node.datacenter = configured.datacenter;
    const NumberRange range =
        configured.datacenter == kUnset ? lease_range() : NumberRange{0, kWorkersPerDatacenter - 1};
    const Problem problem = source == WorkerSource::ordinal ? number_from_host_name(number)
                            : source == WorkerSource::env   ? number_from_environment(number)
                                                            : number_from_address(range, number);
    if (problem || configured.worker == kUnset || configured.worker == number) return problem;
    return {kNoNumberState, "snowflake.worker_id conflicts with snowflake.worker_source",
            psprintf(R"(The setting is %d, and source "%s" gives %d.)", configured.worker,
                     worker_source_name(), number),
            "Reset snowflake.worker_id."};
}

// A server that has not joined has group 0, as the coordinator of the cluster that it may join
// does.
Problem resolve_from_group(Request& request) {
    const std::optional<CitusNode> node = citus_node();
    if (!node || !node->knows_nodes) {
        return {kNoNumberState, "this database is not a node of a Citus cluster",
                node ? R"(snowflake.worker_source is "citus", and pg_dist_node is empty here.)"
                     : R"(snowflake.worker_source is "citus", and Citus is not installed here.)",
                "Run CREATE EXTENSION citus. On a coordinator, then call "
                "citus_set_coordinator_host(). A worker needs citus_add_node(), with its metadata "
                "synced."};
    }
    request.node = configured_numbers();
    request.node.worker = number_in_group(request.node.worker, node->group);
    return {};
}

LeaseSpan current_lease() {
    const LeaseSpan lease = lock_shared_state(LW_SHARED).generator.lease;
    unlock_shared_state();
    return lease;
}

// The settings never choose the number here, so a lease that changes after this does no harm.
Problem conflict_with_lease() {
    const auto [worker, datacenter] = configured_numbers();
    if (worker == kUnset && datacenter == kUnset) return {};
    const LeaseSpan lease = current_lease();
    const bool datacenter_fits =
        datacenter == kUnset || datacenter == lease.number / kWorkersPerDatacenter;
    const bool worker_fits =
        worker == kUnset ||
        worker == (datacenter == kUnset ? lease.number : lease.number % kWorkersPerDatacenter);
    if (!lease.open || (datacenter_fits && worker_fits)) return {};
    const char* name = datacenter_fits ? "snowflake.worker_id" : "snowflake.datacenter_id";
    return {kNoNumberState, psprintf("%s conflicts with this server's lease", name),
            psprintf("The setting is %d, and the leased number is %d.",
                     datacenter_fits ? worker : datacenter, lease.number),
            psprintf("Reset %s for this connection, its role and its database.", name)};
}

Problem resolve_from_lease(Request& request, int32_t worker_argument) {
    request.leased = true;
    if (!lease_worker_registered()) {
        return {kNoNumberState, "leases need snowflake in shared_preload_libraries",
                R"(snowflake.worker_source is "lease", which takes a background worker.)",
                "Add snowflake to shared_preload_libraries, and restart the server."};
    }
    if (worker_argument != kUnset) {
        return {kNoNumberState, "a worker argument cannot be used under a lease",
                psprintf("Another server may hold the lease on number %d.", worker_argument),
                "Leave the argument out."};
    }
    return conflict_with_lease();
}

}  // namespace

const char* worker_source_name() {
    return worker_source_name(worker_source());
}

Problem resolve_node(Request& request, int32_t worker_argument) {
    if (const Problem problem = refused_setting()) return problem;
    if (worker_source() == WorkerSource::lease) return resolve_from_lease(request, worker_argument);
    const NodeNumbers configured = configured_numbers();
    if (worker_argument != kUnset) {
        // A shard's number must read back from the worker field, wherever the shard lives.
        request.node = {worker_argument,
                        request.layout.has(kDatacenter) ? configured.datacenter : kUnset};
        return {};
    }
    if (worker_source() == WorkerSource::citus) return resolve_from_group(request);
    if (worker_source() != WorkerSource::fixed) return resolve_from_host(request);
    request.node = configured;
    return configured.worker == kUnset ? no_worker_number() : Problem{};
}

Problem lease_problem(const Request& request, const Step& step) {
    if (step.outcome == Outcome::kNoRoomForNode) {
        const auto last = static_cast<long long>(worker_capacity(request.layout, false) - 1);
        return {kNoNumberState,
                psprintf("leased worker number %d does not fit the layout", step.node.worker),
                psprintf(R"(Layout "%s" has room for numbers 0 to %lld.)",
                         layout_name(request.layout), last),
                psprintf("Keep snowflake.lease_range within 0-%lld on every server, or use a "
                         "layout with more worker bits.",
                         last)};
    }
    if (const Problem problem = published_trouble()) return problem;
    const LeaseSpan lease = current_lease();
    if (!lease.open) return explain_trouble(LeaseTrouble::starting, "");
    return {kNoLeaseState, "no lease covers the time of the next ID",
            psprintf("The lease on worker number %d is for times from %s until %s.", lease.number,
                     format_iso_time(lease.from_ms).text, format_iso_time(lease.until_ms).text),
            "Retry shortly. If this lasts, check the clock and the lease store."};
}

}  // namespace snowflake
