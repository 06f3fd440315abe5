// The IDs in a table whose rows are not in this server's heap files: a Citus table's, and a
// hypertable's, which may be compressed. They are read with SQL, which misses others' open
// transactions.
//
// Each read is dear, and so is holding IDs that are far from the import's. So it knows one span of
// IDs, which starts as a tick and grows eightfold whenever a question falls outside it.
#pragma once

#include "pg/import/list.h"
#include "pg/import/target.h"

namespace snowflake {

void stored_elsewhere_init();

class StoredElsewhere {
public:
    // Null for an ordinary table. Allocates in the current memory context, now and later.
    static StoredElsewhere* of(const ImportTarget& target);

    bool contains(int64_t id);

private:
    enum class Route : uint8_t { kHypertable, kShards, kThroughCitus };

    StoredElsewhere(const ImportTarget& target, Route route) : target_(target), route_(route) {}

    void read(int64_t lowest, int64_t highest);

    MemoryContext memory_ = CurrentMemoryContext;
    ImportTarget target_;
    Route route_;
    int64_t lowest_ = 0;
    int64_t highest_ = -1;
    IdList ids_;
};

}  // namespace snowflake
