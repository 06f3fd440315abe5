// What imports keep, and for how long: an Import lasts for the transaction, which records it as it
// commits, and a Caller for the statement.
#pragma once

#include "pg/import/import.h"

namespace snowflake {

// The arguments of a call, other than the time.
struct Arguments {
    Oid table;
    const char* key;  // may be null
    int32_t worker;
    const Layout* layout;  // null for the column's own
};

struct Caller {
    Arguments arguments;
    Oid role;
    ImportTarget target;
    Import* import;
    TableIds* rows;

    int64_t next(int64_t slot) const { return import->next(slot, *rows, target.slots); }
};

// `find_target` checks the arguments, when this statement has not passed them before.
const Caller& caller_for(const Arguments& arguments, ImportTarget (*find_target)(const Arguments&));

// Where a restore puts a lane's IDs, to be recorded as it commits. Waits for the lane.
GivenIds& restored_ids(int lane);

// Has the rows that this transaction puts in a table of _snowflake deleted before it commits.
void empty_at_commit(const char* table);

// For whoever uses ReservedSlots without an import.
void watch_transactions();

}  // namespace snowflake
