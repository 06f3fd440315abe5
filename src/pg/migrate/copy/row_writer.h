// Writes rows to a map or to places, and to their indexes, in batches.
#pragma once

#include "pg/migrate/copy/work_table.h"

namespace snowflake {

struct RowWriter {
    static constexpr int kBatchRows = 1000;

    DestReceiver receiver;  // first, so that the executor's pointer to it is one to the writer
    Relation table;
    EState* state;
    ResultRelInfo* indexes;
    MemoryContext batch_memory;
    BlockNumber first_page;  // the lowest that got a row
    int waiting_rows;
    Size waiting_bytes;
    TupleTableSlot* slots[kBatchRows];

    static RowWriter* open(Relation table);
    void close();

    // Writes the rows of a query on `source`, which runs under the active snapshot. `argument` is
    // its $1.
    void write_query(Oid source, const char* query, Oid argument_type = InvalidOid,
                     Datum argument = 0);

    // These two write by the next flush().
    void add(Datum* values, bool* nulls);
    void flush();
};

// Makes this transaction's writes so far visible to the active snapshot, which must be a copy.
inline void see_own_writes() {
    CommandCounterIncrement();
    UpdateActiveSnapshotCommandId();
}

}  // namespace snowflake
