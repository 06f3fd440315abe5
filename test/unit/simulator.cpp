#include "simulator.h"

namespace snowflake::simulation {
namespace {

constexpr int64_t kEpochMs = 1'600'000'000'000;

// Few sequence bits, so that ticks fill often.
constexpr Layout kLayoutList[] = {
    make_layout(kEpochMs, 1, {{kTime, 41}, {kWorker, 4}, {kSequence, 2}}),
    make_layout(kEpochMs, 10, {{kTime, 39}, {kSequence, 3}, {kWorker, 4}}),
    make_layout(kEpochMs + 7, 1000, {{kTime, 31}, {kWorker, 4}, {kSequence, 6}}),
    make_layout(kEpochMs + 1, 1, {{kTime, 41}, {kDatacenter, 2}, {kWorker, 2}, {kSequence, 4}}),
    make_layout(kEpochMs + 2, 3, {{kTime, 41}, {kWorker, 4}}),
    make_layout(kEpochMs + 3, 100, {{kTime, 41}, {kWorker, 1}, {kSequence, 5}}),
};

constexpr int64_t kLongestSleepUs = 100'000;

}  // namespace

Simulator::Simulator(uint64_t seed, Break mistake, Tally& tally)
    : random_(seed), mistake_(mistake), tally_(tally) {
    max_lead_ms_ = std::array{0, 0, 20, 30'000}[below(4)];
    start_server(0);
}

Promise Simulator::run(int steps) {
    // Backends run at uneven speeds, so that some are overtaken in the middle of an operation.
    const int64_t pace_us = std::array{20, 300, 5000, 100'000}[below(4)];
    for (int i = 0; i < steps && broken_ == Promise::kAllKept; ++i, ++tally_.steps) {
        Backend& backend = backends_[std::min(below(kBackends), below(kBackends))];
        pass_time(below(backend.phase == Phase::kSleep ? 20 * pace_us : pace_us));
        if (below(400) == 0) disturb();
        advance(backend);
    }
    if (broken_ == Promise::kAllKept) check_recovery();
    return broken_;
}

void Simulator::fail(Promise promise) {
    if (broken_ == Promise::kAllKept) broken_ = promise;
}

void Simulator::pass_time(int64_t us) {
    clock_.steady_us += us;
    if (clock_.steady_us > frozen_until_us_) clock_.unix_us += us;
}

Clock Simulator::read(Backend& backend) {
    backend.earliest_us = std::min(backend.earliest_us, clock_.unix_us);
    backend.latest_us = std::max(backend.latest_us, clock_.unix_us);
    return clock_;
}

void Simulator::advance(Backend& backend) {
    switch (backend.phase) {
        case Phase::kIdle:
            return begin_call(backend);
        case Phase::kClaim: {
            const IdRun ids = backend.window.claim(backend.reading_us, backend.request.count);
            tally_.lock_free_ids += ids.count;
            record(backend, ids);
            backend.phase = ids.count != 0 ? Phase::kIdle : Phase::kStep;
            return;
        }
        case Phase::kSleep:
            if (clock_.steady_us < backend.wake_at_us) return;
            [[fallthrough]];
        case Phase::kStep:
            return locked_step(backend);
        case Phase::kReserve:
        case Phase::kReserved:
            return advance_reservation(backend);
        default:
            return advance_mark(backend);
    }
}

void Simulator::begin_call(Backend& backend) {
    if (backend.request.database == 0 || below(20) == 0) {
        backend.layout = static_cast<int>(below(2) != 0 ? 0 : below(kLayouts));
        backend.worker = static_cast<int>(below(kWorkers));
        backend.window = {};
        backend.request = {.layout = kLayoutList[backend.layout],
                           .node = {backend.worker},
                           .database = backend.database + 1U,
                           .login = static_cast<uint32_t>(below(5)),
                           .max_wait_ms = below(2) * 2000,
                           .max_lead_ms = max_lead_ms_,
                           .spread = static_cast<int32_t>(1 + below(2) * below(40)),
                           .reserved = WholeTicks{}};
    }
    backend.request.count = below(8) == 0 ? 1 + below(10) : 1;
    backend.patience = {};
    backend.waiting_for_us = 0;
    backend.earliest_us = INT64_MAX;
    backend.latest_us = INT64_MIN;
    const int64_t reading_us = read(backend).unix_us;
    if (mistake_ != Break::kReuseClockReading || below(4) != 0) backend.reading_us = reading_us;
    backend.phase = Phase::kClaim;
}

void Simulator::locked_step(Backend& backend) {
    if (mistake_ == Break::kForgetPatience) backend.patience = {};
    if (mistake_ == Break::kForgetRecycled) state_->counters.recycled_until_ms = 0;
    const Clock now = read(backend);
    state_->clock.observe(now);
    const Step result = step(*state_, backend.request, now, backend.patience);
    backend.has_ids = result.outcome == Outcome::kIssued;
    if (backend.has_ids) {
        if (result.ids.count == 0) fail(Promise::kNeverStuck);
        backend.window = result.window;
        record(backend, result.ids);
        backend.phase = result.raise_mark ? Phase::kLockMark : Phase::kIdle;
    } else if (result.outcome == Outcome::kSyncMark) {
        backend.phase = Phase::kLockMark;
    } else if (result.outcome == Outcome::kReserveLowerHalves ||
               result.outcome == Outcome::kReserveWholeTicks) {
        begin_reservation(backend, result);
    } else if (is_refusal(result.outcome)) {
        ++tally_.refusals;
        backend.phase = Phase::kIdle;
    } else {
        begin_sleep(backend, result);
    }
}

void Simulator::begin_sleep(Backend& backend, const Step& wait) {
    ++tally_.waits;
    if (backend.waiting_for_us != wait.ready_at_us) {
        backend.waiting_for_us = wait.ready_at_us;
        backend.waiting_since_us = clock_.steady_us;
    }
    const int64_t left_us = wait.ready_at_us - clock_.unix_us;
    const int64_t bound_ms = backend.request.max_wait_ms + kMarkMarginMs + kMaxTickMs + 1000;
    if (left_us <= 0 || clock_.steady_us - backend.waiting_since_us + left_us > bound_ms * 1000) {
        fail(Promise::kNeverStuck);
    }
    backend.wake_at_us = clock_.steady_us + std::min(left_us, kLongestSleepUs);
    backend.phase = Phase::kSleep;
}

// The steps of sync_mark().
void Simulator::advance_mark(Backend& backend) {
    const uint64_t key = backend.request.database;
    const int64_t stored_ms = stored_ms_[backend.database];
    switch (backend.phase) {
        case Phase::kLockMark: {
            const Mark* mark = state_->marks.find(key);
            backend.target_ms = mark != nullptr ? mark->requested_ms : 0;
            backend.found_ms = mistake_ == Break::kIgnoreStoredMark ? 0 : stored_ms;
            backend.phase = mark != nullptr ? Phase::kWrite : Phase::kAdopt;
            return;
        }
        case Phase::kWrite:
            backend.found_ms = mistake_ == Break::kIgnoreStoredMark ? 0 : stored_ms;
            if (backend.target_ms > stored_ms || mistake_ == Break::kLetRaiseLower) {
                write_mark(backend.database, backend.target_ms);
            }
            backend.written = wal_.size();
            backend.phase = Phase::kFlush;
            return;
        case Phase::kFlush:
            if (mistake_ != Break::kSkipFlush) flushed_ = std::max(flushed_, backend.written);
            backend.phase = Phase::kConfirm;
            return;
        case Phase::kAdopt:
            adopt_mark(*state_, key, backend.found_ms);
            break;
        default:
            confirm_mark(*state_, key, backend.found_ms, backend.target_ms);
    }
    backend.phase = backend.has_ids ? Phase::kIdle : Phase::kStep;
}

void Simulator::write_mark(int database, int64_t mark_ms) {
    stored_ms_[database] = mark_ms;
    wal_.push_back({database, mark_ms});
}

void Simulator::begin_reservation(Backend& backend, const Step& wanted) {
    const Layout& layout = backend.request.layout;
    backend.phase = Phase::kReserve;
    if (wanted.outcome == Outcome::kReserveLowerHalves) {
        backend.reservation = {backend.database, {}, {0, layout.tick_start_ms(wanted.tick)}};
        return;
    }
    ++tally_.bursts;
    const int64_t until = wanted.tick + ceil_div(int64_t{16} << below(11), layout.tick_ms);
    backend.reservation = {
        backend.database, backend.layout, {*node_bits(layout, wanted.node), wanted.tick, until}};
}

// The steps of reserve_ticks().
void Simulator::advance_reservation(Backend& backend) {
    const Reservation& made = backend.reservation;
    if (backend.phase == Phase::kReserve) {
        if (mistake_ != Break::kSkipReservationFlush) reservations_.push_back(made);
        backend.phase = Phase::kReserved;
        return;
    }
    if (made.layout) {
        backend.request.reserved = made.ticks;
        if (mistake_ == Break::kOverstateReservation) ++backend.request.reserved->until;
    } else if (Mark* mark = state_->marks.find(backend.request.database)) {
        mark->lower_halves_from_ms = made.ticks.from;
    }
    backend.phase = Phase::kStep;
}

// Whether IDs for the past would keep clear of this one, even after a crash.
bool Simulator::is_reserved(const Backend& backend, int64_t id) {
    const Layout& layout = backend.request.layout;
    const int64_t tick = id >> layout.shift[kTime];
    const int64_t bits = *node_bits(layout, {backend.worker});
    const bool is_low = layout.field(id, kSequence) < layout.capacity(kSequence) / 2;
    const auto is_gap = [&](const WholeTicks& ticks) {
        return (ticks.until - ticks.from) * layout.tick_ms > 1000 &&
               tick % (layout.tick_ms == 1000 ? 30 : 100) == 0;
    };
    tally_.ids_in_gaps += is_gap(*backend.request.reserved);
    return std::any_of(reservations_.rbegin(), reservations_.rend(), [&](const Reservation& row) {
        if (row.database != backend.database) return false;
        if (!row.layout) return is_low && layout.time_ms(id) >= row.ticks.from;
        return row.layout == backend.layout && row.ticks.cover(bits, tick) && !is_gap(row.ticks);
    });
}

void Simulator::record(Backend& backend, const IdRun& ids) {
    const Layout& layout = backend.request.layout;
    const int book = backend.layout * kWorkers + backend.worker;
    for (int64_t i = 0; i < ids.count; ++i, ++tally_.ids) {
        const int64_t id = ids.first + i * ids.stride;
        const int64_t time_ms = layout.time_ms(id);
        fail(of_database_[backend.database][book].add(id, time_ms, flushed_));
        fail(of_run_[book].add(id, time_ms, 0));
        if (!is_reserved(backend, id)) fail(Promise::kReserved);
        if (layout.field(id, kWorker) != backend.worker) fail(Promise::kUnique);
        if ((time_ms + layout.tick_ms) * 1000 <= backend.earliest_us ||
            (time_ms - max_lead_ms_) * 1000 > backend.latest_us) {
            fail(Promise::kTruthful);
        }
    }
}

void Simulator::disturb() {
    const int database = static_cast<int>(below(kDatabases));
    switch (below(10)) {
        case 0:  // a crash loses some of the WAL that was not flushed
            ++tally_.crashes;
            start_server(flushed_ + below(static_cast<int64_t>(wal_.size() - flushed_) + 1));
            return step_clock();
        case 1: {  // a standby lacks some that was, and has a clock of its own
            ++tally_.promotions;
            const size_t received = flushed_ - std::min<size_t>(flushed_, below(3));
            for (Ledgers& ledgers : of_database_) {
                for (Ledger& ledger : ledgers) ledger.forget_after_wal(received);
            }
            start_server(received);
            return step_clock();
        }
        case 2:
            return restore((database + 1) % kDatabases, database);
        case 3:
        case 4:
            return reset(database);
        case 5:
            frozen_until_us_ = clock_.steady_us + below(below(4) == 0 ? 20'000'000 : 20'000);
            return;
        default:
            return step_clock();
    }
}

void Simulator::step_clock() {
    ++tally_.clock_steps;
    const int64_t size_us = std::array{2'000, 50'000, 1'500'000, 8'000'000}[below(4)];
    clock_.unix_us += below(size_us) * (below(2) == 0 ? 1 : -1);
}

void Simulator::start_server(size_t wal_kept) {
    wal_.resize(wal_kept);
    flushed_ = wal_kept;
    stored_ms_ = {};
    for (const WalRecord& record : wal_) stored_ms_[record.database] = record.mark_ms;
    state_ = std::make_unique<GeneratorState>();
    state_->counters.limit = std::array{1, 2, 4, 32}[below(4)];
    state_->marks.limit = below(4) == 0 ? 2 : kDatabases;
    for (Backend& backend : backends_) backend = {.database = static_cast<int>(below(kDatabases))};
    for (Ledger& ledger : of_run_) ledger.clear();
}

// Lets the holders of the shared lock finish.
void Simulator::lock_mark_exclusively(int database) {
    for (Backend& backend : backends_) {
        while (backend.database == database && backend.phase > Phase::kLockMark) advance(backend);
    }
}

void Simulator::restore(int from, int into) {
    ++tally_.restores;
    lock_mark_exclusively(into);
    if (stored_ms_[from] > stored_ms_[into]) write_mark(into, stored_ms_[from]);
    flushed_ = wal_.size();
    if (mistake_ != Break::kKeepCeilingOnRestore) raise_floor(*state_, into + 1, stored_ms_[from]);
    for (size_t book = 0; book < of_run_.size(); ++book) {
        of_database_[into][book].restore(of_database_[from][book], flushed_);
    }
}

void Simulator::reset(int database) {
    lock_mark_exclusively(database);
    const ClockReset span =
        reset_clock(*state_, database + 1, stored_ms_[database], clock_, max_lead_ms_);
    if (span.mark_ms != stored_ms_[database]) write_mark(database, span.mark_ms);
    flushed_ = wal_.size();
    if (span.until_ms == span.from_ms) return;
    ++tally_.resets;
    if ((span.from_ms - max_lead_ms_) * 1000 <= clock_.unix_us) fail(Promise::kUnique);
    for (Ledger& ledger : of_database_[database]) ledger.forget_from(span.from_ms);
    for (Ledger& ledger : of_run_) ledger.forget_from(span.from_ms);
}

// Once the clock is past everything, a backend that has the server to itself gets an ID.
void Simulator::check_recovery() {
    frozen_until_us_ = 0;
    clock_.unix_us += int64_t{3600} * 1'000'000;
    Backend& backend = backends_[0];
    const int64_t ids_before = tally_.ids;
    for (int i = 0; i < 60 && tally_.ids == ids_before; ++i) {
        pass_time(kLongestSleepUs);
        advance(backend);
    }
    if (tally_.ids == ids_before) fail(Promise::kNeverStuck);
}

}  // namespace snowflake::simulation
