// The IDs that one worker number has in a layout, counted from 0: a slot is
// tick * (IDs a tick) + sequence.
#pragma once

#include "core/generator/node.h"
#include "pg/generator/reservations.h"

namespace snowflake {

inline constexpr int kMostLanes = 16;

struct Slots {
    Layout layout;
    int32_t worker;     // kUnset for the server's own
    int64_t node_bits;  // what that worker sets in each ID

    Series series() const { return Series::of(layout, node_bits); }
    int64_t per_tick() const { return layout.capacity(kSequence); }
    int64_t first_of(int64_t tick) const { return tick << layout.bits[kSequence]; }
    int64_t tick_of(int64_t slot) const { return slot >> layout.bits[kSequence]; }
    int64_t sequence_of(int64_t slot) const { return slot & (per_tick() - 1); }

    int64_t id_of(int64_t slot) const {
        return layout.first_id_of(tick_of(slot)) | node_bits |
               sequence_of(slot) << layout.shift[kSequence];
    }

    // A migration gives no key the ID 0, which stands for "no parent".
    int64_t first_for_keys() const { return node_bits == 0 ? 1 : 0; }

    int lane_shift() const { return std::max(0, layout.bits[kSequence] - 4); }
    int lane_of(int64_t slot) const { return static_cast<int>(sequence_of(slot) >> lane_shift()); }
    int64_t end_of_lane(int64_t slot) const { return ((slot >> lane_shift()) + 1) << lane_shift(); }
    int common_lane() const { return lane_of(per_tick() - 1); }
};

// Slots [first, end).
struct Run {
    int64_t first;
    int64_t end;

    bool operator<(const Run& other) const { return first < other.first; }
};

// Those of a worker number. With kUnset, those of the server's own, or of the layout's highest if
// the server has none. Fails if the number does not fit, or cannot be had just now.
Slots slots_for(const Layout& layout, int32_t worker);

}  // namespace snowflake
