#include "core/generator/generator.h"

#include <utility>

#include "core/generator/mark.h"

namespace snowflake {
namespace {

// How much slower than the steady clock the wall clock may be over one wait.
constexpr int64_t kPatienceSlackUs = 1'000'000;

// Gathers the reasons why a request must use a later tick than the clock's, into that tick and
// the wait or refusal that it means.
struct Plan {
    const Request& request;
    const Clock& now;
    Step step{};
    int64_t tick = 0;
    int64_t node_bits = 0;

    int64_t now_ms() const { return floor_div(now.unix_us, 1000); }
    bool ready() const { return step.outcome == Outcome::kIssued; }

    void refuse(Outcome refusal, int64_t ready_at_us = 0) {
        if (is_refusal(step.outcome)) return;
        step.outcome = refusal;
        step.ready_at_us = ready_at_us;
    }

    // The first `grace_ms` of a wait do not mean that the clock is behind, so max_wait is on top.
    void wait_until(int64_t ready_at_ms, int64_t grace_ms, Outcome wait, Outcome refusal) {
        const int64_t ready_at_us = ready_at_ms * 1000;
        const int64_t allowed_us = (request.max_wait_ms + grace_ms) * 1000;
        if (ready_at_us - now.unix_us > allowed_us) return refuse(refusal, ready_at_us);
        if (is_refusal(step.outcome) || ready_at_us <= std::max(now.unix_us, step.ready_at_us))
            return;
        step.outcome = wait;
        step.ready_at_us = ready_at_us;
        step.allowed_us = allowed_us;
    }

    void need_tick(int64_t least, int64_t grace_ms, Outcome wait, Outcome refusal) {
        tick = std::max(tick, least);
        wait_until(request.layout.tick_start_ms(least) - request.max_lead_ms, grace_ms, wait,
                   refusal);
    }
};

NodeNumbers node_of(const GeneratorState& state, const Request& request) {
    return request.leased ? NodeNumbers{state.lease.number} : request.node;
}

// What holds whatever has been issued: the node's numbers and the layout's years.
Plan begin_plan(const GeneratorState& state, const Request& request, const Clock& now) {
    Plan plan{request, now};
    plan.tick = request.layout.tick_at(plan.now_ms());
    plan.step.node = node_of(state, request);
    const auto bits = node_bits(request.layout, plan.step.node);
    plan.node_bits = bits.value_or(0);
    if (request.leased && !state.lease.open) plan.refuse(Outcome::kNoLease);
    if (!bits) plan.refuse(Outcome::kNoRoomForNode);
    if (plan.tick < 0) plan.refuse(Outcome::kBeforeEpoch);
    if (plan.tick > request.layout.last_tick()) plan.refuse(Outcome::kLayoutSpent);
    return plan;
}

void stay_in_lease(Plan& plan, const LeaseSpan& lease) {
    const Layout& layout = plan.request.layout;
    plan.need_tick(layout.tick_from(lease.from_ms), layout.tick_ms, Outcome::kWaitForClock,
                   Outcome::kNoLease);
    const int64_t start_ms = layout.tick_start_ms(plan.tick);
    if (start_ms >= lease.until_ms) return plan.refuse(Outcome::kNoLease);
    // A burst under max_lead slows down halfway to the lease's end, rather than run into it.
    const int64_t halfway_at_ms = 2 * start_ms - lease.until_ms;
    const int64_t pause_ms = 2 * layout.tick_ms;
    if (halfway_at_ms - plan.now_ms() <= pause_ms) {
        plan.wait_until(halfway_at_ms, pause_ms, Outcome::kWaitForTick, Outcome::kNoLease);
    }
}

void choose_tick(Plan& plan, const GeneratorState& state, const Counter* counter,
                 int64_t floor_ms) {
    const Layout& layout = plan.request.layout;
    plan.need_tick(layout.tick_from(floor_ms), kMarkMarginMs + layout.tick_ms,
                   Outcome::kWaitForClock, Outcome::kBehindMark);
    if (counter != nullptr) {
        const bool full = counter->full();
        const bool behind = counter->start_ms() - plan.request.max_lead_ms > plan.now_ms();
        plan.need_tick(counter->tick + (full ? 1 : 0), full ? layout.tick_ms : 0,
                       behind ? Outcome::kWaitForClock : Outcome::kWaitForTick,
                       Outcome::kBehindIds);
    }
    if (plan.request.leased) stay_in_lease(plan, state.lease);
    if (plan.tick > layout.last_tick()) plan.refuse(Outcome::kLayoutSpent);
}

// Passes on a wait or refusal, unless the same wait has already gone on for too long.
Step hold(Plan& plan, Patience& patience) {
    Step& step = plan.step;
    if (is_refusal(step.outcome)) return step;
    if (patience.ready_at_us != step.ready_at_us) {
        patience.ready_at_us = step.ready_at_us;
        patience.deadline_us = plan.now.steady_us + step.allowed_us + kPatienceSlackUs;
    }
    if (plan.now.steady_us + (step.ready_at_us - plan.now.unix_us) > patience.deadline_us) {
        step.outcome = Outcome::kClockStalled;
    }
    return step;
}

Counter* counter_for(Plan& plan, CounterTable& counters) {
    if (Counter* counter = counters.find(plan.request.layout)) {
        counters.keep_if_room(*counter, plan.request.login, plan.now_ms());
        return counter;
    }
    int64_t idle_at_ms = 0;
    Counter* counter =
        counters.add(plan.request.layout, plan.request.login, plan.now_ms(), idle_at_ms);
    if (counter == nullptr) {
        plan.wait_until(idle_at_ms, kMaxTickMs, Outcome::kWaitForTick, Outcome::kTooManyLayouts);
    }
    return counter;
}

void enter_tick(Counter& counter, int64_t tick, const Request& request) {
    const int64_t spread = std::min<int64_t>(request.spread, request.layout.capacity(kSequence));
    counter.move_to(tick, spread > 1 ? counter.rotation++ % spread : 0);
}

// The sequence number from which the planned tick is not reserved for the generator.
int64_t reserved_end(const Plan& plan) {
    const Layout& layout = plan.request.layout;
    const auto& reserved = plan.request.reserved;
    if (!reserved) return layout.capacity(kSequence);
    const bool is_gap =
        reserved->has_gaps(layout) && WholeTicks::next_gap(layout, plan.tick) == plan.tick;
    const bool is_whole = reserved->cover(plan.node_bits, plan.tick) && !is_gap;
    return layout.capacity(kSequence) / (is_whole ? 1 : 2);
}

// Asks for the reservation that the counter's next ID lacks, if any. A gap ends half way instead.
void need_reservation(Plan& plan, Counter& counter, const Mark& mark) {
    const auto& reserved = plan.request.reserved;
    plan.step.tick = plan.tick;
    if (!reserved) return;
    if (counter.start_ms() < mark.lower_halves_from_ms) {
        plan.step.outcome = Outcome::kReserveLowerHalves;
    } else if (!counter.full() && counter.next_sequence() >= reserved_end(plan)) {
        if (reserved->cover(plan.node_bits, plan.tick)) return counter.use_up(plan.tick);
        plan.step.outcome = Outcome::kReserveWholeTicks;
    }
}

// Opens a window on the counter's tick and takes from it. That yields nothing when backends with
// windows have just taken the last tickets.
void issue(Plan& plan, GeneratorState& state, Counter& counter) {
    const Request& request = plan.request;
    if (request.leased) {
        state.leased_until_ms = std::max(state.leased_until_ms, counter.start_ms() + 1);
    }
    const int64_t lead_us = counter.start_ms() * 1000 - plan.now.unix_us;
    state.lead_ends_us = std::max(state.lead_ends_us, plan.now.steady_us + lead_us);
    plan.step.window = counter.open_window(plan.node_bits, request.max_lead_ms, reserved_end(plan));
    plan.step.ids = plan.step.window.claim(plan.now.unix_us, request.count);
}

// How much further to raise the mark, when this call's last raise was out of date by the time it
// was flushed. Never more than a restart could wait out.
int64_t slow_flush_ms(const Request& request, const Clock& now, int64_t raising_since_us) {
    const int64_t took_ms = raising_since_us == 0 ? 0 : (now.steady_us - raising_since_us) / 1000;
    return took_ms < kMarkMarginMs / 2 ? 0 : std::min(2 * took_ms, request.max_wait_ms);
}

Step attempt(GeneratorState& state, const Request& request, const Clock& now, Patience& patience) {
    const int64_t extra_ms =
        slow_flush_ms(request, now, std::exchange(patience.raising_since_us, 0));
    Plan plan = begin_plan(state, request, now);
    if (!plan.ready()) return plan.step;
    Mark* mark = state.marks.find(request.database);
    if (mark == nullptr) return {Outcome::kSyncMark};
    Counter* counter = counter_for(plan, state.counters);
    if (counter == nullptr) return hold(plan, patience);

    // A few rounds at most: once the shared tickets are gone, only the lock's holder makes more.
    while (plan.step.ids.count == 0) {
        choose_tick(plan, state, counter, mark->floor_ms);
        if (!plan.ready()) return hold(plan, patience);
        const int64_t start_ms = request.layout.tick_start_ms(plan.tick);
        plan.step.raise_mark |= request_mark(*mark, std::max(start_ms, plan.now_ms()), now,
                                             request.max_lead_ms, extra_ms);
        if (start_ms >= mark->ceiling_ms) {
            patience.raising_since_us = now.steady_us;
            return {Outcome::kSyncMark};
        }
        if (plan.tick != counter->tick) enter_tick(*counter, plan.tick, request);
        need_reservation(plan, *counter, *mark);
        if (!plan.ready()) break;
        issue(plan, state, *counter);
    }
    return plan.step;
}

// The generator has left every earlier tick for good. The counter serves other databases too, and
// only this one's mark holds after a restart.
int64_t first_open_tick(const Layout& layout, const Mark& mark, const Counter* counter) {
    const int64_t passed =
        counter != nullptr ? std::min(counter->tick, layout.tick_from(mark.ceiling_ms)) : 0;
    return std::max(layout.tick_from(mark.floor_ms), passed);
}

// Brings the mark and the counter up to the clock, as issuing an ID would, so that no step of the
// clock and no restart leads back to the past tick. If that has not ended yet, issues instead.
Step close_past(GeneratorState& state, const Request& request, const Clock& now,
                Patience& patience) {
    const Layout& layout = request.layout;
    Plan plan{request, now};
    Mark* mark = state.marks.find(request.database);
    if (mark == nullptr) return {Outcome::kSyncMark};
    const int64_t present = layout.tick_at(plan.now_ms());
    const int64_t tick = std::min(*request.past_tick, present);
    Counter* counter = state.counters.find(layout);
    if (tick >= layout.tick_from(mark->floor_ms)) {
        counter = counter_for(plan, state.counters);
        if (counter == nullptr) return hold(plan, patience);
        plan.step.raise_mark = request_mark(*mark, plan.now_ms(), now, request.max_lead_ms, 0);
        if (layout.tick_start_ms(tick) >= mark->ceiling_ms) return {Outcome::kSyncMark};
        if (counter->tick < present) enter_tick(*counter, present, request);
    }
    plan.step.tick =
        std::min({first_open_tick(layout, *mark, counter), present + 1, layout.last_tick() + 1});
    if (*request.past_tick < plan.step.tick || request.count == 0) return plan.step;
    Step issued = attempt(state, request, now, patience);
    issued.raise_mark |= plan.step.raise_mark;
    return issued;
}

}  // namespace

Step step(GeneratorState& state, const Request& request, const Clock& now, Patience& patience) {
    if (patience.began_us == 0) patience.began_us = now.steady_us;
    Step result = request.past_tick ? close_past(state, request, now, patience)
                                    : attempt(state, request, now, patience);
    if (result.outcome != Outcome::kIssued && !is_refusal(result.outcome) &&
        now.steady_us - patience.began_us > (request.max_wait_ms + Patience::kWholeCallMs) * 1000) {
        result.outcome = Outcome::kTimedOut;
    }
    return result;
}

Step foresee(GeneratorState& state, const Request& request, const Clock& now,
             int64_t stored_mark_ms) {
    Plan plan = begin_plan(state, request, now);
    const Mark* mark = state.marks.find(request.database);
    if (plan.ready()) {
        choose_tick(plan, state, state.counters.find(request.layout),
                    mark != nullptr ? mark->floor_ms : stored_mark_ms);
    }
    return plan.step;
}

void open_lease(GeneratorState& state, int32_t number, int64_t from_ms, int64_t until_ms) {
    state.counters.close_windows();
    state.lease = {true, number, from_ms, until_ms};
}

int64_t close_lease(GeneratorState& state) {
    state.counters.close_windows();
    state.lease.open = false;
    return std::max(std::min(state.leased_until_ms, state.lease.until_ms), state.lease.from_ms);
}

}  // namespace snowflake
