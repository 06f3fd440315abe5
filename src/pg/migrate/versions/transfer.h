// Moves all of a table's row versions to new files, while the caller holds ACCESS EXCLUSIVE.
#pragma once

#include "pg/migrate/versions/conversion.h"
#include "pg/migrate/versions/writer.h"

namespace snowflake {

// A table's rows, which wait in a relation of their own while the emptied table is changed.
struct Aside {
    Oid table;
    Relation holder;
    TupleDesc columns;  // as they were

    static Aside* take(Relation table);
    void drop() const;
};

// A table whose files are new in the present call, and which takes versions.
struct Destination {
    Relation table;
    Conversion* conversion;
    VersionWriter* writer;
    int64 live_rows;

    // The caller then tells the conversion what to compute from `columns`.
    static Destination* open(Oid table, Oid source, TupleDesc columns);

    // Builds the indexes. Unique ones are checked if asked.
    void close(bool check_indexes);
};

// Says which of the destinations, by its index, a version goes to.
using Router = int (*)(void* context, const Version& version);

// Without a router, all go to the first.
void transfer(Relation rows, const List* destinations, Router router = nullptr,
              void* context = nullptr);

// Converts a version and adds it. Returns null, or why a past version had to be left out.
const char* carry_over(const Version& version, VersionReader* reader, Conversion* conversion,
                       VersionWriter* writer);

}  // namespace snowflake
