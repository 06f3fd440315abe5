// Reserves the slots that a batch of a renumbering was given, in bounded room.
//
// Listing the runs wastes no ID, and a small table's are all listed. A large one has too many. Most
// of them lie low in their ticks, so one slice of the sequence numbers, over their whole span of
// time, stands for those. It is as thin as leaves few enough runs to list.
#pragma once

#include "pg/import/list.h"
#include "pg/import/slots.h"

namespace snowflake {

// `given` is sorted, and is used up. `all_rows` counts those of every batch.
void reserve_batch(Reservations& table, const Slots& slots, ListOf<Run>& given, int64_t batch_rows,
                   int64_t all_rows);

}  // namespace snowflake
