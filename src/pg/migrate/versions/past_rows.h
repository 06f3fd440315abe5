// Gives SQL the row versions that only older snapshots can see, as a set of a table's row type.
#pragma once

#include "pg/migrate/versions/reader.h"

namespace snowflake {

struct PastRows {
    VersionReader* reader;  // null if the table keeps no versions that another session could see
    TupleTableSlot* slot;
    Tuplestorestate* result;

    // For the table whose row type the function's first argument has, under the active snapshot.
    static PastRows open(FunctionCallInfo fcinfo);
    void add_if_past(const Version& version) const;
    void close() const;
};

}  // namespace snowflake
