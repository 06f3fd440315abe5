#pragma once

#include "pg/migrate/copy/places.h"

namespace snowflake {

struct Copy {
    Relation source;
    Relation rows;
    Relation log;
    Places* places;
    CopyHeader header;
};

// Under the active snapshot, applies the log and copies up to `pages` more pages. `query` gives
// each row's ctid and converted values. Returns the number of log entries.
int64 run_round(Copy* copy, const char* query, int64 pages);

// Whether this session has left out a past version that it could not convert, since it last began
// to wait for older snapshots.
bool copy_has_omitted();

}  // namespace snowflake
