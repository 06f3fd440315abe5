// The IDs that imports were given in one lane, under one worker number: by committed transactions,
// which _snowflake.given_ids records, and by this one.
//
// Locking: the caller holds the lane's lock, so nobody else writes the lane's rows.
#pragma once

#include "pg/import/list.h"

namespace snowflake {

// Stands for the node bits of IDs that came from a dump or an earlier release.
inline constexpr int64_t kAnyNode = -1;

class GivenIds {
public:
    // Allocates in `memory`.
    GivenIds(MemoryContext memory, int64_t node_bits, int lane)
        : memory_(memory), node_(node_bits), lane_(lane) {}

    bool given_earlier(int64_t id);

    void add(int64_t id) { own_.add(memory_, id); }

    // Writes down what was added. Call it as the transaction commits.
    void record();

private:
    void read_around(int64_t id);

    MemoryContext memory_;
    int64_t node_;
    int lane_;
    int64_t probes_left_ = -1;  // until the first
    int64_t read_from_ = 0;     // `earlier_` has all that were given from here
    int64_t read_up_to_ = -1;   // to here
    IdList earlier_;
    IdList own_;
};

// Tells logical subscribers of IDs that only a reservation records, since they are sent none after
// their first copy. Call it as the transaction commits.
void publish_ids(int lane, const IdList& ids);

}  // namespace snowflake
