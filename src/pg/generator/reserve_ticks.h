// The generator's reservations, which keep IDs for the past clear of its own for good.
#pragma once

#include "core/generator/generator.h"

namespace snowflake {

// The whole ticks that one backend has reserved last, in one layout.
struct Burst {
    WholeTicks ticks;
    int64_t flush_ticks = 0;  // how long that took
};

// Makes and flushes the reservation that a step asks for. While the table is locked, a burst only
// pauses, and goes on with the next tick's lower half. A first ID has to wait for the lock.
void reserve_ticks(const Request& request, const Step& step, Burst& burst);

}  // namespace snowflake
