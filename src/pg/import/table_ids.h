// Tells whether an ID is in a table, its partitions or its children. It sees every row that is not
// dead to all, whatever the isolation level, row-level security or state of the row's transaction.
//
// It probes indexes until that has cost as much as reading the whole column would, and then reads
// it. So neither one call on a big table nor millions on many partitions are slow. What it has read
// goes stale, so it serves one statement only. A table that is partitioned by ranges of the ID
// passes each question on to one partition, and leaves the others unlocked.
#pragma once

#include "pg/import/list.h"
#include "pg/import/stored_elsewhere.h"
#include "pg/import/target.h"

namespace snowflake {

// An index that can find an ID in the column, or InvalidOid.
Oid index_on(Relation table, AttrNumber column);

class TableIds {
public:
    // Allocates in the current memory context, now and later.
    TableIds(const ImportTarget& target, Oid table);

    // `id` must have the target's worker.
    bool contains(int64_t id);

private:
    struct Range;

    bool find_ranges(Relation table, const char* key);
    void find_parts(Oid root, const char* key);
    bool range_contains(int64_t id);
    void read_all();

    MemoryContext memory_ = CurrentMemoryContext;
    ImportTarget target_;
    StoredElsewhere* elsewhere_ = nullptr;
    Range* ranges_ = nullptr;  // if it is partitioned so; they cover every ID
    int range_count_ = 0;
    List* parts_ = NIL;  // otherwise, the tables that store any rows
    int64_t probes_left_ = 0;
    bool all_read_ = false;
    IdList all_;
};

}  // namespace snowflake
