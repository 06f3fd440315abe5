// The generator's step: from the shared state and a reading of the clock, either IDs or an
// instruction. The caller holds the generator's lock, and has read the clock while holding it.
#pragma once

#include "core/generator/node.h"
#include "core/generator/state.h"

namespace snowflake {

// Ticks of which a flushed reservation gives the generator every ID, under one node's bits. One of
// more than a second has gaps: it leaves out a few ticks, for IDs of the past.
struct WholeTicks {
    int64_t node_bits = 0;
    int64_t from = 0;
    int64_t until = 0;

    bool cover(int64_t bits, int64_t tick) const {
        return bits == node_bits && tick >= from && tick < until;
    }

    bool has_gaps(const Layout& layout) const { return until - from > 1000 / layout.tick_ms; }

    // The first from this tick on. They are 100 ticks apart, or 30 s if that is less.
    static int64_t next_gap(const Layout& layout, int64_t tick) {
        const int64_t apart = std::min<int64_t>(100, 30'000 / layout.tick_ms);
        return ceil_div(tick, apart) * apart;
    }
};

struct Request {
    Layout layout;
    NodeNumbers node;     // unused when leased
    bool leased = false;  // take the number from the lease, and stay inside its span
    uint64_t database = 0;
    uint32_t login = 0;
    int64_t count = 1;
    int64_t max_wait_ms = 0;
    int64_t max_lead_ms = 0;
    int32_t spread = 1;
    std::optional<WholeTicks> reserved;  // those that the caller knows of; unset to need none
    std::optional<int64_t> past_tick;    // issue nothing if this tick can be closed instead
};

enum class Outcome : uint8_t {
    kIssued,
    // Release the lock, do this, and step again.
    kSyncMark,            // adopt the database's mark, or raise it to what is requested
    kReserveLowerHalves,  // from the step's tick on, and note that in the database's Mark
    kReserveWholeTicks,   // the step's tick and some more, and put them in the request
    kWaitForTick,
    kWaitForClock,
    // Refusals.
    kNoRoomForNode,
    kBeforeEpoch,
    kLayoutSpent,
    kBehindIds,
    kBehindMark,
    kClockStalled,
    kTimedOut,
    kNoLease,
    kTooManyLayouts,
};

constexpr bool is_refusal(Outcome outcome) {
    return outcome >= Outcome::kNoRoomForNode;
}

struct Step {
    Outcome outcome = Outcome::kIssued;
    int64_t ready_at_us = 0;  // waits, and waits refused: what the clock has to reach
    int64_t allowed_us = 0;   // waits: how long this one may take
    NodeNumbers node;         // the numbers that were, or would have been, used
    int64_t tick = 0;         // the first to reserve; for a past tick, the first that is not closed
    IdRun ids;
    Window window;            // lets the caller go on without the lock
    bool raise_mark = false;  // IDs were issued, and the mark should be raised before others stall
};

// Bounds one call, even if the clock stops or keeps stepping back, other backends keep taking each
// new tick, or the disk is slower than the mark's margin. Starts as {}.
struct Patience {
    static constexpr int64_t kWholeCallMs = 60'000;  // on top of max_wait

    int64_t ready_at_us = 0;  // the current wait's goal
    // By the steady clock:
    int64_t deadline_us = 0;  // for that goal
    int64_t began_us = 0;
    int64_t raising_since_us = 0;  // 0 unless the last instruction was to raise the mark
};

Step step(GeneratorState& state, const Request& request, const Clock& now, Patience& patience);

// The wait or refusal that step() would give, changing nothing. `stored_mark_ms` stands in for a
// mark that is not adopted yet.
Step foresee(GeneratorState& state, const Request& request, const Clock& now,
             int64_t stored_mark_ms);

// Starts or extends the span in which leased requests are served.
void open_lease(GeneratorState& state, int32_t number, int64_t from_ms, int64_t until_ms);

// Ends it, and returns a time above that of every ID issued in it, and not below its start.
int64_t close_lease(GeneratorState& state);

}  // namespace snowflake
