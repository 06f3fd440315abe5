#include "simulator.h"

#include <gtest/gtest.h>

namespace snowflake::simulation {
namespace {

constexpr int kRuns = 1000;
constexpr int kStepsPerRun = 10'000;

TEST(Simulator, KeepsThePromisesThroughTenMillionSteps) {
    Tally tally;
    for (int seed = 1; seed <= kRuns; ++seed) {
        ASSERT_EQ(Simulator(seed, Break::kNone, tally).run(kStepsPerRun), Promise::kAllKept)
            << "seed " << seed;
    }
    EXPECT_GE(tally.steps, 10'000'000);
    // A generator that refused everything would keep the promises too.
    EXPECT_GT(tally.ids, 500'000);
    EXPECT_GT(tally.lock_free_ids, 50'000);
    for (const int64_t events :
         {tally.waits, tally.refusals, tally.clock_steps, tally.crashes, tally.promotions,
          tally.restores, tally.resets, tally.bursts, tally.ids_in_gaps}) {
        EXPECT_GT(events, 500);
    }
}

bool breaks(Break mistake, Promise promise) {
    Tally tally;
    for (int seed = 1; seed <= kRuns; ++seed) {
        const Promise broken = Simulator(seed, mistake, tally).run(kStepsPerRun);
        // A ledger stops at the first ID that is too low, which may be new, or a repeat.
        if ((broken == Promise::kUnique ? Promise::kOrdered : broken) == promise) return true;
    }
    return false;
}

TEST(Simulator, CatchesAMarkThatIsNotFlushed) {
    EXPECT_TRUE(breaks(Break::kSkipFlush, Promise::kOrdered));
}

TEST(Simulator, CatchesAStartThatIgnoresTheMark) {
    EXPECT_TRUE(breaks(Break::kIgnoreStoredMark, Promise::kOrdered));
}

TEST(Simulator, CatchesARaiseThatLowersTheMark) {
    EXPECT_TRUE(breaks(Break::kLetRaiseLower, Promise::kOrdered));
}

TEST(Simulator, CatchesARestoreThatKeepsTheCeiling) {
    EXPECT_TRUE(breaks(Break::kKeepCeilingOnRestore, Promise::kOrdered));
}

TEST(Simulator, CatchesRecyclingThatForgets) {
    EXPECT_TRUE(breaks(Break::kForgetRecycled, Promise::kOrdered));
}

TEST(Simulator, CatchesAStaleClockReading) {
    EXPECT_TRUE(breaks(Break::kReuseClockReading, Promise::kTruthful));
}

TEST(Simulator, CatchesAnEndlessWait) {
    EXPECT_TRUE(breaks(Break::kForgetPatience, Promise::kNeverStuck));
}

TEST(Simulator, CatchesAReservationThatIsNotFlushed) {
    EXPECT_TRUE(breaks(Break::kSkipReservationFlush, Promise::kReserved));
}

TEST(Simulator, CatchesABurstThatOutlastsItsReservation) {
    EXPECT_TRUE(breaks(Break::kOverstateReservation, Promise::kReserved));
}

}  // namespace
}  // namespace snowflake::simulation
