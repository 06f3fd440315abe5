#include "pg/import/packed_runs.h"

namespace snowflake {
namespace {

constexpr int kMostBytesForRun = 18;
constexpr uint8_t kGoesOn = 0x80;

uint8_t* put_number(uint8_t* next, uint64_t number) {
    for (; number >= kGoesOn; number >>= 7) *next++ = static_cast<uint8_t>(number) | kGoesOn;
    *next++ = static_cast<uint8_t>(number);
    return next;
}

}  // namespace

void reserve_runs(Reservations& table, const Slots& slots, const Run* begin, const Run* end,
                  FullTransactionId transaction) {
    for (const Run* run = begin; run != end;) {
        uint8_t bytes[Reservations::kMostRunBytes];
        uint8_t* next = bytes;
        const int64_t first_tick = slots.tick_of(run->first);
        int64_t slot = slots.first_of(first_tick);
        for (; run != end && bytes + sizeof bytes - next >= kMostBytesForRun; ++run) {
            next = put_number(put_number(next, run->first - slot), run->end - run->first);
            slot = run->end;
        }
        table.append({slots.series(), first_tick, slots.tick_of(slot - 1) + 1, 0, slots.per_tick(),
                      transaction.value},
                     {bytes, static_cast<int>(next - bytes)});
    }
}

// A restore can bring any bytes.
int64_t PackedRuns::advance() {
    uint64_t number = 0;
    for (int shift = 0; shift < 63 && !at_end(); shift += 7) {
        number |= static_cast<uint64_t>(*next_ & ~kGoesOn) << shift;
        if ((*next_++ & kGoesOn) == 0) break;
    }
    return slot_ += std::min(static_cast<int64_t>(number), INT64_MAX - slot_);
}

}  // namespace snowflake
