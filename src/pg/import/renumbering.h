// Gives IDs to rows whose number is known, and that come in order of time, a batch at a time.
//
// A row takes the first free slot from its own tick on, after that of the row before. So IDs rise
// with the rows. Each batch locks the lanes that are free, places its rows, reserves what they got,
// and unlocks again: nothing is held until the migration commits.
#pragma once

#include "pg/base/id_source.h"
#include "pg/import/lanes.h"
#include "pg/import/reserved_slots.h"

namespace snowflake {

class Renumbering final : public IdSource {
public:
    // Allocates in the current memory context, now and later. A trial writes and locks nothing, and
    // gives the IDs that the rows would most likely get.
    Renumbering(const Slots& slots, int64_t rows, bool is_trial);

    void give_ids(int64_t* begin, int64_t* end) override;

private:
    // So many of the slots from this tick to the present are free.
    struct Room {
        int64_t tick;
        int64_t slots;
    };

    bool measure_room();
    void leave_room(int64_t* begin, int64_t* end);
    int64_t close_ticks(int64_t last_tick);
    int64_t* place(int64_t* begin, int64_t* end, int64_t end_tick);
    int64_t first_free(int64_t slot);
    void generate(int64_t* begin, int64_t* end);

    MemoryContext memory_ = CurrentMemoryContext;
    MemoryContext batch_memory_;
    Slots slots_;
    ReservedSlots& reserved_;
    int64_t rows_;
    int64_t rows_left_;
    bool is_trial_;
    bool fits_;
    ListOf<Room> room_;  // from the present backwards
    int64_t next_slot_ = slots_.first_for_keys();
    bool generates_ = false;        // the rows have reached the present
    Lane* lanes_[kMostLanes] = {};  // those that this batch has locked
    Run free_{};                    // the latest answer of `reserved_`
    ListOf<Run> given_;             // by this batch, with what it passed over inside a crowd
};

}  // namespace snowflake
