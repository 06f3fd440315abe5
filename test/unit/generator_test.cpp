// Single cases of the generator's step. The simulator covers their interleavings.
#include "core/generator/generator.h"

#include <gtest/gtest.h>

#include <chrono>
#include <memory>
#include <thread>
#include <vector>

#include "core/generator/mark.h"
#include "pg/base/clock.h"

namespace snowflake {
namespace {

class Generator : public testing::Test {
protected:
    // Steps until there are IDs, a wait or a refusal, keeping the mark as the glue would.
    Step next() {
        for (;;) {
            Patience patience;
            const Step result = step(*state, request, now, patience);
            if (result.outcome != Outcome::kSyncMark && !result.raise_mark) return result;
            if (const Mark* mark = state->marks.find(request.database)) {
                ++raises;
                stored_ms = std::max(stored_ms, mark->requested_ms);
                confirm_mark(*state, request.database, 0, mark->requested_ms);
            } else {
                adopt_mark(*state, request.database, stored_ms);
            }
            if (result.outcome == Outcome::kIssued) return result;
        }
    }

    // Uses new layouts with long ticks until one has to wait, and returns how many did not.
    int take_all_counters(uint32_t login) {
        request.login = login;
        for (int made = 0;; ++made) {
            request.layout = make_layout(now_ms() - int64_t{1'000'000} * ++odd_layouts, 1000,
                                         {{kTime, 41}, {kWorker, 10}, {kSequence, 12}});
            if (next().outcome != Outcome::kIssued) return made;
        }
    }

    void pass_ms(int64_t ms) { now = {now.unix_us + ms * 1000, now.steady_us + ms * 1000}; }
    int64_t now_ms() const { return now.unix_us / 1000; }

    std::unique_ptr<GeneratorState> state = std::make_unique<GeneratorState>();
    Request request{.layout = kDefaultLayout, .node = {1}, .database = 1};
    Clock now{1'800'000'000'000'000, 5'000'000};
    int64_t stored_ms = 0;
    int raises = 0;
    int odd_layouts = 0;
};

TEST_F(Generator, WithNoMaxWaitStillWaitsOutAFullTick) {
    request.count = 5000;
    EXPECT_EQ(next().ids.count, 4096);
    const Step wait = next();
    EXPECT_EQ(wait.outcome, Outcome::kWaitForTick);
    EXPECT_EQ(wait.ready_at_us, now.unix_us + 1000);
    now.unix_us -= 1;
    EXPECT_EQ(next().outcome, Outcome::kBehindIds);
}

TEST_F(Generator, WithNoMaxWaitStillWaitsOutTheMargin) {
    next();
    state = std::make_unique<GeneratorState>();
    EXPECT_EQ(next().outcome, Outcome::kWaitForClock);
    now.unix_us -= 2000;
    EXPECT_EQ(next().outcome, Outcome::kBehindMark);
}

TEST_F(Generator, AFloorFarAheadStaysOutOfTheCounter) {
    adopt_mark(*state, 1, now_ms() + 1'000'000);
    EXPECT_EQ(next().outcome, Outcome::kBehindMark);
    request.database = 2;
    EXPECT_EQ(kDefaultLayout.time_ms(next().ids.first), now_ms());
}

TEST_F(Generator, RaisesTheMarkTwiceASecond) {
    for (int i = 0; i < 10'000; ++i, pass_ms(1)) ASSERT_EQ(next().outcome, Outcome::kIssued);
    EXPECT_EQ(raises, 20);
}

TEST_F(Generator, OneLoginsLayoutsLeaveRoomForAnothers) {
    const int made = take_all_counters(1);
    EXPECT_GE(made, 128);
    EXPECT_LT(made, CounterTable::kSize / 2);
    for (uint32_t login = 2; login <= 8; ++login) EXPECT_GE(take_all_counters(login), 4);
}

TEST_F(Generator, NoNumberOfLoginsDelaysAPresetOrALayoutInSteadyUse) {
    const Layout steady = make_layout(1, 1, {{kTime, 41}, {kWorker, 10}, {kSequence, 12}});
    for (int round = 0; round < 3; ++round, pass_ms(30'000)) {
        request = {.layout = steady, .node = {0}, .database = 1, .login = 1};
        ASSERT_EQ(next().outcome, Outcome::kIssued);
        pass_ms(2);
        for (uint32_t login = 1; login <= 100; ++login) take_all_counters(login);
        ASSERT_EQ(take_all_counters(101), 0);
        request.layout = steady;
        EXPECT_EQ(next().outcome, Outcome::kIssued);
        for (const Preset& preset : kPresets) {
            request.layout = preset.layout;
            EXPECT_EQ(next().outcome, Outcome::kIssued) << preset.name;
        }
    }
}

TEST_F(Generator, ALayoutThatCameWhileCrowdedIsKeptLater) {
    const Layout steady = make_layout(1, 1, {{kTime, 41}, {kWorker, 10}, {kSequence, 12}});
    take_all_counters(1);
    for (int round = 0; round < 2; ++round) {
        pass_ms(round == 0 ? 2000 : 61'000);
        request.layout = steady;
        ASSERT_EQ(next().outcome, Outcome::kIssued);
    }
    pass_ms(2);
    for (uint32_t login = 1; login <= 100; ++login) take_all_counters(login);
    request.layout = steady;
    EXPECT_EQ(next().outcome, Outcome::kIssued);
}

TEST_F(Generator, IssuesOnlyWhatIsReservedForIt) {
    const int64_t own = *node_bits(kDefaultLayout, {1});
    const int64_t tick = kDefaultLayout.tick_at(now_ms());
    request.reserved = WholeTicks{};
    request.count = 3000;
    EXPECT_EQ(next().outcome, Outcome::kReserveLowerHalves);
    state->marks.find(request.database)->lower_halves_from_ms = now_ms();
    const Step lower = next();
    EXPECT_EQ(lower.ids.count, 2048);
    for (const WholeTicks other : {WholeTicks{own, tick + 1, tick + 9}, {0, tick, tick + 9}}) {
        request.reserved = other;
        EXPECT_EQ(next().outcome, Outcome::kReserveWholeTicks);
    }
    request.reserved = WholeTicks{own, tick, tick + 1};
    request.count = 1;
    EXPECT_EQ(next().ids.first, lower.ids.first + 2048);
    EXPECT_EQ(lower.window.claim(now.unix_us, 1).count, 0);
}

TEST_F(Generator, ClosesATickThatHasEndedAndIssuesInOneThatHasNot) {
    const int64_t tick = kDefaultLayout.tick_at(now_ms());
    request.past_tick = tick;
    const Step open = next();
    EXPECT_EQ(open.ids.first >> 22, tick);
    const int64_t earlier_us = now.unix_us;
    pass_ms(1);
    const Step closed = next();
    EXPECT_EQ(closed.ids.count, 0);
    EXPECT_EQ(closed.tick, tick + 1);
    EXPECT_EQ(open.window.claim(earlier_us, 1).count, 0);
}

TEST_F(Generator, CountersComeFreeOnceUnused) {
    const int made = take_all_counters(1);
    for (uint32_t login = 2; login <= 100; ++login) take_all_counters(login);
    pass_ms(61'000);
    EXPECT_EQ(take_all_counters(101), made);
}

TEST_F(Generator, ResetKeepsLeadThatACorrectClockTook) {
    request.max_lead_ms = 60'000;
    request.count = 4096;
    for (int tick = 0; tick < 20'000; ++tick) next();
    const ClockReset reset = reset_clock(*state, 1, stored_ms, now, 0);
    EXPECT_GE(reset.mark_ms, now_ms() + 20'000);
    EXPECT_EQ(kDefaultLayout.time_ms(next().ids.first), now_ms() + 20'000);
}

TEST_F(Generator, ResetWithdrawsARequestThatWasNeverStored) {
    next();
    Patience patience;
    const Clock year_ahead{now.unix_us + 31'536'000'000'000, now.steady_us};
    ASSERT_EQ(step(*state, request, year_ahead, patience).outcome, Outcome::kSyncMark);
    reset_clock(*state, 1, stored_ms, now, 0);
    pass_ms(5000);
    next();
    EXPECT_EQ(stored_ms, now_ms() + kMarkMarginMs);
}

TEST_F(Generator, OutrunsASlowFlushOrGivesUp) {
    const auto with_flushes_of = [this](int64_t ms) {
        Patience patience;
        for (raises = 0; raises < 100; ++raises) {
            const Outcome outcome = step(*state, request, now, patience).outcome;
            if (outcome != Outcome::kSyncMark) return outcome;
            pass_ms(ms);
            confirm_mark(*state, 1, 0, state->marks.find(1)->requested_ms);
        }
        return Outcome::kSyncMark;
    };
    adopt_mark(*state, 1, 0);
    request.max_wait_ms = 5000;
    EXPECT_EQ(with_flushes_of(1500), Outcome::kIssued);
    EXPECT_EQ(raises, 2);
    pass_ms(60'000);
    EXPECT_EQ(with_flushes_of(10'000), Outcome::kTimedOut);
}

TEST_F(Generator, GivesUpWhenOthersTakeEveryTick) {
    request.count = 4096;
    Patience patience;
    Outcome outcome = Outcome::kWaitForTick;
    for (int tick = 0; tick < 70'000 && outcome == Outcome::kWaitForTick; ++tick, pass_ms(1)) {
        next();
        outcome = step(*state, request, now, patience).outcome;
    }
    EXPECT_EQ(outcome, Outcome::kTimedOut);
}

TEST_F(Generator, StaysInsideALease) {
    request.leased = true;
    EXPECT_EQ(next().outcome, Outcome::kNoLease);
    open_lease(*state, 7, now_ms() + 1, now_ms() + 100);
    EXPECT_EQ(next().outcome, Outcome::kWaitForClock);
    pass_ms(50);
    const Step issued = next();
    EXPECT_EQ(kDefaultLayout.field(issued.ids.first, kWorker), 7);
    pass_ms(50);
    EXPECT_EQ(next().outcome, Outcome::kNoLease);
    pass_ms(-50);
    EXPECT_EQ(close_lease(*state), now_ms() + 1);
    EXPECT_EQ(issued.window.claim(now.unix_us, 1).count, 0);
}

TEST_F(Generator, ThreadsSharingAWindowGetEveryIdOnce) {
    request.layout = make_layout(0, 1000, {{kTime, 40}, {kWorker, 1}, {kSequence, 16}});
    const Step first = next();
    std::vector<int64_t> ids[2];
    const auto drain = [&](std::vector<int64_t>& into) {
        for (IdRun run; (run = first.window.claim(now.unix_us, 1)).count != 0;) {
            into.push_back(run.first);
        }
    };
    std::thread other([&] { drain(ids[1]); });
    drain(ids[0]);
    other.join();
    ids[0].insert(ids[0].end(), ids[1].begin(), ids[1].end());
    std::sort(ids[0].begin(), ids[0].end());
    ASSERT_EQ(ids[0].size(), 65535U);
    for (int i = 0; i < 65535; ++i) ASSERT_EQ(ids[0][i], first.ids.first + 1 + i);
}

// Where time_t has 32 bits, seconds times a million do not fit it.
TEST(SystemClock, AgreesWithTheStandardLibrarys) {
    const auto reference_us = [] {
        const auto since = std::chrono::system_clock::now().time_since_epoch();
        return std::chrono::duration_cast<std::chrono::microseconds>(since).count();
    };
    const int64_t before_us = reference_us();
    const int64_t read_us = read_clock().unix_us;
    EXPECT_LE(before_us, read_us);
    EXPECT_LE(read_us, reference_us());
}

TEST(ClockWatch, CountsEveryStepAndLogsFew) {
    ClockWatch watch;
    Clock now{1'000'000'000, 0};
    int logged = 0;
    for (int second = 0; second <= 30; ++second) {
        logged += watch.observe(now) != 0 ? 1 : 0;
        now = {now.unix_us + 500'000, now.steady_us + 1'000'000};
    }
    EXPECT_EQ(watch.back.steps, 30);
    EXPECT_EQ(watch.forward.steps, 0);
    EXPECT_EQ(logged, 3);
}

}  // namespace
}  // namespace snowflake
