// The last (tick, sequence) of each layout, and the tickets that let a backend take the next
// sequence number of the current tick without the lock.
//
// Locking: everything here needs the generator's lock, except Window::claim.
#pragma once

#include <atomic>
#include <cstdint>
#include <iterator>

#include "core/layout/presets.h"

namespace snowflake {

// `count` IDs, `stride` apart.
struct IdRun {
    int64_t first = 0;
    int64_t count = 0;
    int64_t stride = 0;
};

// One backend's permission to take IDs of one tick. It lapses when the clock leaves
// [from_us, until_us) or the counter's tickets reach end_ticket. Tickets only ever rise, also when
// a counter passes to another layout, so a lapsed window can never become good again.
struct Window {
    int64_t from_us = 0;
    int64_t until_us = 0;
    std::atomic<uint64_t>* tickets = nullptr;
    uint64_t first_ticket = 0;
    uint64_t end_ticket = 0;
    int64_t first_id = 0;
    int64_t stride = 0;

    // Takes up to `wanted` IDs, or none. `now_us` must have been read during the caller's call.
    IdRun claim(int64_t now_us, int64_t wanted) const {
        if (__builtin_expect(now_us < from_us || now_us >= until_us, false)) return {};
        // Relaxed is enough: all that is shared is this one word, and its changes have one order.
        uint64_t ticket = tickets->load(std::memory_order_relaxed);
        while (__builtin_expect(ticket < end_ticket, true)) {
            const uint64_t count = std::min<uint64_t>(wanted, end_ticket - ticket);
            if (tickets->compare_exchange_weak(ticket, ticket + count, std::memory_order_relaxed)) {
                return {first_id + static_cast<int64_t>(ticket - first_ticket) * stride,
                        static_cast<int64_t>(count), stride};
            }
        }
        return {};
    }
};

// How long a counter stays with its layout.
enum class Tenure : uint8_t {
    kPassing,    // until its tick ends
    kKept,       // until it has been unused for a minute
    kPermanent,  // a preset's
};

// Tickets [first_ticket, end_ticket) stand for the sequence numbers from first_sequence up.
struct alignas(64) Counter {
    std::atomic<uint64_t> tickets{0};  // the next one; never above end_ticket
    uint64_t first_ticket = 0;
    uint64_t end_ticket = 0;
    int64_t first_sequence = 0;
    int64_t tick = 0;
    uint32_t rotation = 0;  // for snowflake.spread
    uint32_t login = 0;     // whose share of the table this entry counts against
    Layout layout{};        // any one of those that share this counter
    Tenure tenure = Tenure::kPassing;

    bool serves(const Layout& other) const;
    int64_t next_sequence() const;
    bool full() const { return next_sequence() >= layout.capacity(kSequence); }
    int64_t start_ms() const { return layout.tick_start_ms(tick); }
    int64_t end_ms() const { return layout.tick_start_ms(tick + 1); }

    // From when another layout may have this entry.
    int64_t free_at_ms() const;

    // Makes every window lapse, and loses no sequence number.
    void close_windows();

    // Moves to a tick, from the given sequence number on.
    void move_to(int64_t new_tick, int64_t sequence);

    // Leaves only ticks after this one to be used.
    void use_up(int64_t last_tick);

    // A window on the current tick's sequence numbers below `end_sequence`, which may all be gone.
    Window open_window(int64_t node, int64_t max_lead_ms, int64_t end_sequence);
};

struct CounterTable {
    static constexpr int kSize = 512;  // not counting the presets

    int limit = kSize;  // the simulator lowers it, to force recycling
    int used = 0;
    int64_t recycled_until_ms = 0;  // every tick of every recycled counter had ended by then
    Counter entries[kSize + std::size(kPresets)];

    Counter* begin() { return entries; }
    Counter* end() { return entries + used; }

    Counter* find(const Layout& layout);

    // Makes a counter for a layout that has none. If the login has used up its share, returns null
    // and sets `idle_at_ms` to when to ask again.
    Counter* add(const Layout& layout, uint32_t login, int64_t now_ms, int64_t& idle_at_ms);

    // For a layout that came when the table was crowded, and is still in use.
    void keep_if_room(Counter& counter, uint32_t login, int64_t now_ms);

    void close_windows();
};

}  // namespace snowflake
