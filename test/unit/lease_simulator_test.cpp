// SNOWFLAKE_LEASE_SEEDS=N runs each small scenario with N seeds.
#include "lease_simulator.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>

namespace snowflake::lease_simulator {
namespace {

constexpr int64_t kTtlMs = Scenario{}.ttl_ms;

constexpr Scenario kAnyClocks{.skew_ms = 4 * kTtlMs, .fault_every_ms = kTtlMs, .lost_percent = 8};

constexpr Scenario kForgetfulStore{.skew_ms = skew_allowance_ms(kTtlMs),
                                   .fault_every_ms = 2 * kTtlMs,
                                   .lost_percent = 8,
                                   .loss_every_ms = 3 * kTtlMs};

uint64_t seed_count() {
    const char* text = std::getenv("SNOWFLAKE_LEASE_SEEDS");
    return text != nullptr ? std::strtoull(text, nullptr, 10) : 30;
}

// Returns the handovers, so that a caller can tell that numbers did change hands.
int64_t expect_safe_and_live(Scenario scenario) {
    int64_t handovers = 0;
    for (scenario.seed = 1; scenario.seed <= seed_count(); scenario.seed++) {
        const Tally tally = simulate(scenario);
        EXPECT_EQ(tally.violation, "") << "seed " << scenario.seed;
        EXPECT_EQ(tally.ready_after_calm, std::min(scenario.servers, scenario.numbers))
            << "seed " << scenario.seed;
        handovers += tally.handovers;
    }
    return handovers;
}

bool is_caught(Scenario scenario) {
    for (scenario.seed = 1; scenario.seed <= 20; scenario.seed++) {
        if (!simulate(scenario).violation.empty()) return true;
    }
    return false;
}

TEST(LeaseSimulator, NoNumberIsSharedWhateverTheClocksDo) {
    EXPECT_GT(expect_safe_and_live(kAnyClocks), 1000);
    Scenario one_number = kAnyClocks;
    one_number.servers = 3;
    one_number.numbers = one_number.names = 1;
    EXPECT_GT(expect_safe_and_live(one_number), 100);
}

TEST(LeaseSimulator, AForgetfulStoreIsSafeWhileClocksAreWithinTheAllowance) {
    EXPECT_GT(expect_safe_and_live(kForgetfulStore), 300);
    Scenario wiped = kForgetfulStore;
    wiped.wipe_unnoticed = true;
    wiped.duration_ms = 8 * kTtlMs;
    EXPECT_GT(expect_safe_and_live(wiped), 30);
}

TEST(LeaseSimulator, AForgetfulStoreIsUnsafeWithWorseClocksOrWithTrust) {
    Scenario skewed = kForgetfulStore;
    skewed.skew_ms = 2 * kTtlMs;
    EXPECT_TRUE(is_caught(skewed));
    Scenario trusting = kForgetfulStore;
    trusting.trust = StoreTrust::all;
    EXPECT_TRUE(is_caught(trusting));
}

TEST(LeaseSimulator, OnlyATimelyRenewalMayCountWithoutTheGuard) {
    Scenario scenario = kAnyClocks;
    scenario.unread_percent = 30;
    EXPECT_GT(expect_safe_and_live(scenario), 1000);
    scenario = kForgetfulStore;
    scenario.unread_percent = 30;
    scenario.fault_every_ms = kTtlMs;
    EXPECT_GT(expect_safe_and_live(scenario), 300);
    scenario.duration_ms *= 4;
    scenario.sabotage = Sabotage::late_renewal_needs_no_guard;
    EXPECT_TRUE(is_caught(scenario));
}

TEST(LeaseSimulator, CatchesEachSabotage) {
    for (const Sabotage sabotage :
         {Sabotage::swap_never_compares, Sabotage::span_ignores_from, Sabotage::span_ignores_until,
          Sabotage::release_at_the_clock, Sabotage::clones_share_a_token,
          Sabotage::incarnation_never_changes}) {
        Scenario scenario =
            sabotage == Sabotage::incarnation_never_changes ? kForgetfulStore : kAnyClocks;
        scenario.sabotage = sabotage;
        EXPECT_TRUE(is_caught(scenario)) << static_cast<int>(sabotage);
    }
}

TEST(LeaseSimulator, AThousandServersSurviveFaults) {
    const Tally tally = simulate({.servers = 1024,
                                  .numbers = 1024,
                                  .names = 900,
                                  .duration_ms = 12 * kTtlMs,
                                  .skew_ms = 2 * kTtlMs,
                                  .fault_every_ms = 2 * kTtlMs,
                                  .lost_percent = 3,
                                  .trust = StoreTrust::new_store});
    EXPECT_EQ(tally.violation, "");
    EXPECT_EQ(tally.ready_after_calm, 1024);
    EXPECT_GT(tally.claims, 3000);
    EXPECT_GT(tally.handovers, 1000);
    EXPECT_GT(tally.renewals, 10'000);
}

// docs/performance.md quotes these bounds.
TEST(LeaseSimulator, AThousandServersThatStartTogetherFillTheRangeCheaply) {
    const Tally tally = simulate({.servers = 1024,
                                  .numbers = 1024,
                                  .names = 1024,
                                  .ttl_ms = 30'000,
                                  .duration_ms = 35'000,
                                  .trust = StoreTrust::new_store});
    EXPECT_EQ(tally.ready_after_calm, 1024);
    EXPECT_EQ(tally.claims, 1024);
    EXPECT_EQ(tally.renewals, 3 * 1024);
    EXPECT_LT(tally.all_ready_ms, 2000);
    EXPECT_LT(tally.scans, 8 * 1024);
}

}  // namespace
}  // namespace snowflake::lease_simulator
