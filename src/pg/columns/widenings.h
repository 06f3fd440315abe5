// What the records of migrations say about old keys. src/sql/migrate/README.md gives their fields.
#pragma once

#include "pg/columns/old_keys.h"

namespace snowflake {

// A column that a record names: its key, or one that was found to hold the key.
struct RecordedColumn {
    Oid table;
    int64_t number;
    const char* name;  // stands in for the number if that column has been dropped
    OldKeys keys;
};

// The RecordedColumns of every widened key, as last committed or as this transaction has changed
// them, whatever its snapshot.
List* recorded_columns(Relation store);

}  // namespace snowflake
