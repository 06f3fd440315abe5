// A fleet of servers, each with the shipped LeaseClient and generator, around one store.
//
// Two servers that share a number repeat an ID only if they also issue in the same millisecond, so
// the check is stricter: the stretches of ID time in which servers used a number must not overlap.
#pragma once

#include <cstdint>
#include <string>

#include "core/lease/lease.h"

namespace snowflake::lease_simulator {

// A rule of the protocol that the simulated surroundings break, to show that the check notices.
enum class Sabotage : uint8_t {
    none,
    swap_never_compares,
    span_ignores_from,
    span_ignores_until,
    release_at_the_clock,  // not above the last ID
    clones_share_a_token,
    incarnation_never_changes,
    late_renewal_needs_no_guard,
};

struct Scenario {
    uint64_t seed = 1;
    int servers = 8;
    int numbers = 6;
    int names = 4;  // fewer than the servers makes clones
    int64_t ttl_ms = 3000;
    int64_t duration_ms = 120'000;
    int64_t skew_ms = 0;          // every clock is ahead by less than this, and steps within it
    int64_t fault_every_ms = 0;   // for each server: a pause, partition, crash, restart or step
    int lost_percent = 0;         // of requests; and as many replies; and as many arrive very late
    int unread_percent = 0;       // of stored swaps: the reads after the write fail
    int64_t loss_every_ms = 0;    // the store loses everything, or goes back to a snapshot
    bool wipe_unnoticed = false;  // the loss is a deletion, with the incarnation unchanged
    StoreTrust trust = StoreTrust::none;
    Sabotage sabotage = Sabotage::none;
};

struct Tally {
    std::string violation;  // empty if no number was shared
    int64_t ids = 0;
    int64_t claims = 0;
    int64_t renewals = 0;
    int64_t handovers = 0;  // a number that issued IDs on one server, then on another
    int64_t scans = 0;
    int64_t swaps = 0;
    int64_t losses = 0;
    int64_t all_ready_ms = -1;  // when every server first held a lease
    int ready_after_calm = 0;   // servers that issue, some time after faults end and clocks agree
};

Tally simulate(const Scenario& scenario);

}  // namespace snowflake::lease_simulator
