#include "core/text/iso_time.h"

#include "pg/worker_number/claim.h"

#include "pg/base/citus.h"
#include "pg/base/clock.h"
#include "pg/base/extension.h"
#include "pg/base/own_query.h"
#include "pg/base/shared_state.h"
#include "pg/types/layout_type.h"
#include "pg/worker_number/settings.h"
#include "pg/worker_number/source.h"

namespace snowflake {
namespace {

constexpr int kState = ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE;

// Datacenter and worker as one. None if the generator will refuse the request anyway.
std::optional<int32_t> number_of(const Request& request, const LeaseSpan& lease) {
    if (request.leased && !lease.open) return std::nullopt;
    const auto bits =
        node_bits(request.layout, request.leased ? NodeNumbers{lease.number} : request.node);
    return bits ? std::optional(node_number(request.layout, *bits)) : std::nullopt;
}

int64_t now_ms() {
    return unix_now_us() / 1000;
}

// One backend asks at a time. The server locks no database as an object within itself.
LOCKTAG asking_tag() {
    LOCKTAG tag;
    SET_LOCKTAG_OBJECT(tag, MyDatabaseId, DatabaseRelationId, InvalidOid, 0);
    return tag;
}

// Each name is that of one such node, or null.
struct Answers {
    const char* keeper = nullptr;
    const char* silent = nullptr;  // with the reason
    bool lacks_coordinator = false;
    int64_t free_from_ms = 0;
};

// A catalog that has not been updated has no way to ask.
Answers ask_nodes(const Layout& layout, int32_t number) {
    Answers answers;
    if (!has_internal_function("contest_number")) return answers;
    MemoryContext caller = CurrentMemoryContext;
    begin_own_query(
        "citus", "SELECT * FROM _snowflake.contest_number($1, $2)",
        {{TEXTOID, CStringGetTextDatum(layout_name(layout))}, {INT4OID, Int32GetDatum(number)}});
    MemoryContextSwitchTo(caller);
    bool is_null = false;
    answers.keeper = SPI_getvalue(SPI_tuptable->vals[0], SPI_tuptable->tupdesc, 1);
    answers.silent = SPI_getvalue(SPI_tuptable->vals[0], SPI_tuptable->tupdesc, 2);
    answers.lacks_coordinator = DatumGetBool(own_value(0, 3, &is_null));
    answers.free_from_ms = DatumGetInt64(own_value(0, 4, &is_null));
    SPI_finish();
    return answers;
}

// Numbers from groups or from leases differ unless the nodes are set up differently. So does one
// that has been in use here, unless it was changed while a node was out of reach.
Problem judge(const Answers& answers, const Request& request, int32_t number, bool has_generated) {
    const bool differs_by_design = request.leased || worker_source() == WorkerSource::citus;
    if (answers.keeper != nullptr) {
        return {kState, psprintf("another node of this cluster has worker number %d", number),
                psprintf("Node %s is set to it, or has used it within a minute. Citus sends ALTER "
                         "DATABASE, ALTER ROLE and a default's arguments to every node.",
                         answers.keeper),
                "Set snowflake.worker_source = 'citus' on every node, with the same "
                "snowflake.worker_id or none, and pass no worker argument."};
    }
    if (answers.lacks_coordinator && !differs_by_design) {
        return {kState,
                psprintf("cannot tell whether the coordinator has worker number %d", number),
                "The coordinator is not in pg_dist_node, so this node cannot ask it.",
                "On the coordinator, run SELECT citus_set_coordinator_host('its host name')."};
    }
    if (answers.silent != nullptr && !differs_by_design && !has_generated) {
        return {kState, psprintf("cannot tell whether another node has worker number %d", number),
                psprintf("Node %s.", answers.silent),
                "Bring that node back or disable it, or set snowflake.worker_source = 'citus' on "
                "every node."};
    }
    if (answers.free_from_ms - now_ms() > request.max_wait_ms) {
        return {kClockBehindState, "the clock is behind IDs that another node has issued",
                psprintf("That node had worker number %d until %s.", number,
                         format_iso_time(answers.free_from_ms).text),
                "Correct the nodes' clocks, or retry after that time."};
    }
    return {};
}

Problem no_metadata() {
    return {kState, "this node does not know the other nodes of its cluster",
            "Without Citus's metadata it cannot make sure that its worker number is its own.",
            "On the coordinator, run SELECT start_metadata_sync_to_all_nodes()."};
}

Problem too_many_numbers() {
    return {ERRCODE_CONFIGURATION_LIMIT_EXCEEDED, "too many worker numbers are in use on this node",
            psprintf("A Citus node can use %d within a minute.", Claims::kSize),
            "Pass fewer different worker arguments, or none."};
}

// Leaves the claim granted, or withdrawn if another node has asked for it meanwhile.
Problem ask_for(ClaimKey key, int32_t group, const Request& request, bool has_generated,
                bool asks_again) {
    Claims& claims = lock_shared_state().claims;
    const bool is_settled = !asks_again && claims.granted(key, group) != nullptr;
    const bool has_place = is_settled || claims.enter(key, group, now_ms()) != nullptr;
    unlock_shared_state();
    if (!has_place) return too_many_numbers();
    if (is_settled) return {};

    const Answers answers = ask_nodes(request.layout, key.number);
    const Problem problem = judge(answers, request, key.number, has_generated);
    if (!problem && answers.free_from_ms > now_ms())
        pg_usleep((answers.free_from_ms - now_ms() + 1) * 1000);

    Claim* claim = lock_shared_state().claims.find(key);
    if (claim != nullptr && problem) claim->state = Claim::State::kWithdrawn;
    if (claim != nullptr && claim->state != Claim::State::kWithdrawn)
        claim->grant(answers.silent == nullptr, now_ms());
    unlock_shared_state();
    return problem;
}

}  // namespace

NumberClaim::NumberClaim() {
    const std::optional<CitusNode> node = citus_node();
    if (!node) return;
    in_cluster_ = node->knows_nodes || serves_other_node();
    knows_nodes_ = node->knows_nodes;
    group_ = node->group;
}

// One caller is sent to ask the silent nodes again, and the others go on.
bool NumberClaim::allows(const Request& request, const Clock& now) {
    claim_ = nullptr;
    asks_again_ = false;
    SharedState& shared = shared_state();
    const auto number = in_cluster_ ? number_of(request, shared.generator.lease) : std::nullopt;
    if (!number) return true;
    key_ = {MyDatabaseId, *number};
    claim_ = knows_nodes_ ? shared.claims.granted(key_, group_) : nullptr;
    if (claim_ == nullptr) return false;
    if (claim_->ask_again_ms > now.unix_us / 1000) return true;
    claim_->grant(false, now.unix_us / 1000);
    asks_again_ = true;
    return false;
}

void NumberClaim::note(const Request& request, const Step& step, const Clock& now) {
    if (claim_ == nullptr || step.outcome != Outcome::kIssued) return;
    const Layout& layout = request.layout;
    claim_->note_ids(now.unix_us / 1000,
                     step.ids.count != 0 ? layout.time_ms(step.ids.first) + layout.tick_ms : 0);
}

Problem NumberClaim::obtain(const Request& request, bool has_generated) {
    if (!knows_nodes_) return no_metadata();
    const LOCKTAG tag = asking_tag();
    LockAcquire(&tag, ExclusiveLock, false, false);
    const Problem problem = ask_for(key_, group_, request, has_generated, asks_again_);
    LockRelease(&tag, ExclusiveLock, false);
    return problem;
}

// See sql/citus/numbers.sql. A leased number is given up with its lease.
SNOWFLAKE_FUNCTION(snowflake_yield_number) {
    Request own{.layout = layout_arg(fcinfo, 0)};
    const ClaimKey wanted{MyDatabaseId, PG_GETARG_INT32(1)};
    const bool has_number = !resolve_node(own, kUnset);
    SharedState& shared = lock_shared_state();
    const int64_t free_from_ms =
        has_number && number_of(own, shared.generator.lease) == wanted.number
            ? Claims::kKept
            : shared.claims.yield(wanted, now_ms(),
                                  own.leased ? INT64_MAX : floor_unix_ms(PgReloadTime));
    unlock_shared_state();
    PG_RETURN_INT64(free_from_ms);
}

}  // namespace snowflake
