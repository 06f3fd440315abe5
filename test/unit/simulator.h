// Runs the shipped generator as the glue does, with every step that takes no lock in the server
// open to interleaving, among clock steps, crashes, promotions, restores and resets.
#pragma once

#include <array>
#include <memory>
#include <random>

#include "core/generator/generator.h"
#include "core/generator/mark.h"
#include "ledger.h"

namespace snowflake::simulation {

// Mistakes to make on purpose, to show that the checks notice.
enum class Break {
    kNone,
    kSkipFlush,
    kIgnoreStoredMark,
    kLetRaiseLower,
    kKeepCeilingOnRestore,
    kForgetRecycled,
    kReuseClockReading,
    kForgetPatience,
    kSkipReservationFlush,
    kOverstateReservation,
};

struct Tally {
    int64_t steps = 0, ids = 0, lock_free_ids = 0, waits = 0, refusals = 0;
    int64_t clock_steps = 0, crashes = 0, promotions = 0, restores = 0, resets = 0;
    int64_t bursts = 0, ids_in_gaps = 0;
};

class Simulator {
public:
    Simulator(uint64_t seed, Break mistake, Tally& tally);

    // Stops at the first promise broken.
    Promise run(int steps);

private:
    static constexpr int kBackends = 6;
    static constexpr int kDatabases = 3;
    static constexpr int kLayouts = 6;
    static constexpr int kWorkers = 2;
    using Ledgers = std::array<Ledger, kLayouts * kWorkers>;

    enum class Phase {
        kIdle,
        kClaim,
        kStep,
        kSleep,
        kReserve,
        kReserved,
        kLockMark,
        kAdopt,
        kWrite,
        kFlush,
        kConfirm
    };

    // With no layout, the lower half of every tick from the Unix millisecond ticks.from on.
    struct Reservation {
        int database = 0;
        std::optional<int> layout;
        WholeTicks ticks;
    };

    struct Backend {
        Phase phase = Phase::kIdle;
        int database = 0;
        int layout = 0;
        int worker = 0;
        Request request{};
        Window window;
        Patience patience;
        int64_t reading_us = 0;
        int64_t earliest_us = 0;  // the range of the clock's readings during this call
        int64_t latest_us = 0;
        int64_t waiting_for_us = 0;
        int64_t waiting_since_us = 0;
        int64_t wake_at_us = 0;
        bool has_ids = false;  // raising the mark on the way out
        int64_t target_ms = 0;
        int64_t found_ms = 0;
        size_t written = 0;
        Reservation reservation;  // that it is making
    };

    struct WalRecord {
        int database;
        int64_t mark_ms;
    };

    int64_t below(int64_t limit) { return static_cast<int64_t>(random_() % limit); }
    void fail(Promise promise);
    Clock read(Backend& backend);
    void pass_time(int64_t us);

    void advance(Backend& backend);
    void begin_call(Backend& backend);
    void locked_step(Backend& backend);
    void begin_sleep(Backend& backend, const Step& wait);
    void advance_mark(Backend& backend);
    void begin_reservation(Backend& backend, const Step& wanted);
    void advance_reservation(Backend& backend);
    bool is_reserved(const Backend& backend, int64_t id);
    void record(Backend& backend, const IdRun& ids);
    void write_mark(int database, int64_t mark_ms);

    void disturb();
    void step_clock();
    void start_server(size_t wal_kept);
    void lock_mark_exclusively(int database);
    void restore(int from, int into);
    void reset(int database);
    void check_recovery();

    std::mt19937_64 random_;
    Break mistake_;
    Tally& tally_;
    Promise broken_ = Promise::kAllKept;

    Clock clock_{1'700'000'000'000'000, 1'000'000'000};
    int64_t frozen_until_us_ = 0;
    int64_t max_lead_ms_ = 0;

    std::unique_ptr<GeneratorState> state_;
    std::array<Backend, kBackends> backends_;
    std::array<int64_t, kDatabases> stored_ms_{};
    std::vector<WalRecord> wal_;
    size_t flushed_ = 0;
    std::vector<Reservation> reservations_;  // only those that are flushed

    std::array<Ledgers, kDatabases> of_database_;
    Ledgers of_run_;
};

}  // namespace snowflake::simulation
