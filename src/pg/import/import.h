// One transaction's imports in one series, for whichever tables. README.md has the argument.
#pragma once

#include "pg/import/lanes.h"
#include "pg/import/reserved_slots.h"
#include "pg/import/table_ids.h"

namespace snowflake {

struct progress_hash;

class Import {
public:
    // Allocates in the current memory context, now and later.
    explicit Import(const Slots& slots);

    Series series() const { return slots_.series(); }

    // The first free ID from a slot on, or one from the generator if the search reaches the
    // present. That one has the layout and the worker number of `present`.
    int64_t next(int64_t wanted_slot, TableIds& rows, const Slots& present);

    // Call this as the transaction commits.
    void record();

private:
    static constexpr int64_t kNone = -1;

    int64_t skip_full_ticks(int64_t tick);
    int64_t take_in_tick(int64_t least_slot, TableIds& rows);
    Run own_run(int64_t slot, bool is_crowd);
    Run reserve_common(int64_t slot, bool is_crowd);
    bool hold_lane(int lane);

    MemoryContext memory_ = CurrentMemoryContext;
    Slots slots_;
    ReservedSlots& reserved_;
    int64_t closed_until_ = 0;      // the generator has left every earlier tick for good
    Lane* lanes_[kMostLanes] = {};  // null unless held, or the common one
    bool busy_[kMostLanes] = {};    // another transaction had it when we asked
    progress_hash* progress_;
    progress_hash* common_ends_;  // where our reservation in each tick's common lane ends
    IdList common_ids_;           // those given from that lane, if there may be subscribers
};

}  // namespace snowflake
