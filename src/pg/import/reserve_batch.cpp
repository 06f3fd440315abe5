#include "pg/import/reserve_batch.h"

#include "pg/import/packed_runs.h"

namespace snowflake {
namespace {

// A renumbering lists this many runs, at up to 8 bytes each, or one for so many rows if that is
// more.
constexpr int64_t kListedRuns = 100'000;
constexpr int64_t kRowsPerListedRun = 100;

// The sequence number at which a run ends, counted from the start of its first tick.
int64_t top_of(const Slots& slots, const Run& run) {
    return run.end - slots.first_of(slots.tick_of(run.first));
}

// The lowest top that no more than `listed` runs are above. Slices leave the last eighth of a tick
// alone, so that no number of them can leave a span of time without IDs.
int64_t slice_top(const Slots& slots, const ListOf<Run>& given, int64_t listed) {
    int64_t low = 0;
    for (int64_t high = slots.per_tick() * 7 / 8; low < high;) {
        const int64_t top = (low + high) / 2;
        const auto is_above = [&](const Run& run) { return top_of(slots, run) > top; };
        if (std::count_if(given.begin(), given.end(), is_above) > listed) {
            low = top + 1;
        } else {
            high = top;
        }
    }
    return low;
}

}  // namespace

void reserve_batch(Reservations& table, const Slots& slots, ListOf<Run>& given, int64_t batch_rows,
                   int64_t all_rows) {
    const int64_t listed =
        std::max(kListedRuns * batch_rows / all_rows, batch_rows / kRowsPerListedRun);
    const int64_t top = slice_top(slots, given, listed);
    const FullTransactionId transaction = GetCurrentFullTransactionId();
    Reservation slice{slots.series(), INT64_MAX, 0, INT64_MAX, 0, transaction.value};
    Run* kept = given.begin();
    for (const Run run : given) {
        if (top_of(slots, run) > top) {
            *kept++ = run;
            continue;
        }
        slice.first_tick = std::min(slice.first_tick, slots.tick_of(run.first));
        slice.end_tick = slots.tick_of(run.first) + 1;
        slice.first_sequence = std::min(slice.first_sequence, slots.sequence_of(run.first));
        slice.end_sequence = std::max(slice.end_sequence, top_of(slots, run));
    }
    if (slice.end_tick != 0) table.append(slice);
    reserve_runs(table, slots, given.begin(), kept, transaction);
}

}  // namespace snowflake
