// All that the backends of one run of a server share. It holds no pointers, and is guarded by the
// generator's lock. README.md has the argument for uniqueness.
#pragma once

#include <cstdint>

#include "core/generator/clock.h"
#include "core/generator/counter.h"

namespace snowflake {

// What this run knows of one database's durable mark.
struct Mark {
    uint64_t database = 0;
    int64_t floor_ms = 0;         // IDs that no counter remembers may exist below this
    int64_t ceiling_ms = 0;       // a flushed mark is at least this; IDs are issued only below it
    int64_t requested_ms = 0;     // what the ceiling is being raised to
    int64_t requested_at_us = 0;  // when, by the steady clock
    int64_t stride_ms = 0;        // how far ahead of the IDs that was
    int64_t lower_halves_from_ms = INT64_MAX;  // a flushed reservation has those from here on
};

struct MarkTable {
    static constexpr int kSize = 1024;

    int limit = kSize;  // the simulator lowers it, to force recycling
    int used = 0;
    Mark entries[kSize];

    Mark* begin() { return entries; }
    Mark* end() { return entries + used; }

    Mark* find(uint64_t database) {
        for (Mark& mark : *this) {
            if (mark.database == database) return &mark;
        }
        return nullptr;
    }
};

// The span of ID time, [from_ms, until_ms), in which this server may use a leased number.
struct LeaseSpan {
    bool open = false;
    int32_t number = 0;
    int64_t from_ms = 0;
    int64_t until_ms = 0;
};

struct GeneratorState {
    ClockWatch clock;
    LeaseSpan lease;
    int64_t leased_until_ms = 0;  // above every time issued under a lease; never lowered
    int64_t lead_ends_us = 0;     // when a correct clock passes all lead taken, by the steady one
    CounterTable counters;
    MarkTable marks;
};

}  // namespace snowflake
