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
    BulkInsertState bulk;    // null for small loads: from PostgreSQL 16 each leaves empty pages
    BlockNumber first_page;  // the lowest that got a row
    int waiting_rows;
    Size waiting_bytes;
    TupleTableSlot* slots[kBatchRows];

    static RowWriter* open(Relation table);

    // For one large load of a file that is new in this subtransaction. Its rows are frozen, so that
    // no reader has to change their pages again, and they take few of the server's buffers.
    static RowWriter* open_new(Relation table);
    void close();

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
