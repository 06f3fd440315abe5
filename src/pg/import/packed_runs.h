// Runs of slots as a reservation stores them: for each, its distance from the end of the one before
// and its length, seven bits to a byte. The first counts from the start of the row's first tick.
#pragma once

#include "pg/import/slots.h"

namespace snowflake {

// Appends rows for sorted runs that do not overlap.
void reserve_runs(Reservations& table, const Slots& slots, const Run* begin, const Run* end,
                  FullTransactionId transaction);

class PackedRuns {
public:
    PackedRuns(Bytes bytes, int64_t first_slot)
        : next_(bytes.data), end_(bytes.data + bytes.size), slot_(first_slot) {}

    bool at_end() const { return next_ == end_; }

    Run next() {
        const int64_t first = advance();
        return {first, advance()};
    }

private:
    int64_t advance();

    const uint8_t* next_;
    const uint8_t* end_;
    int64_t slot_;
};

}  // namespace snowflake
