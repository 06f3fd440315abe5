// Writes row versions under the transactions that first made and removed them. So a rollback undoes
// none of this: the table's file must be new, or the caller must note `end`. See README.md.
#pragma once

#include "pg/migrate/versions/reader.h"

namespace snowflake {

struct VersionWriter {
    // Told where each version was put.
    using Listener = void (*)(void* context, ItemPointer origin, ItemPointer place, Fate fate);

    struct Waiting {
        HeapTupleData row;
        ItemPointerData origin;
        Fate fate;
    };

    Relation table;
    Relation toast;       // or null
    ItemPointerData end;  // of the last row written; rows go only after it
    Size room;            // on that page, or on the next for the waiting rows
    BlockNumber page;     // that the waiting rows go to
    int page_rows;        // with them
    EState* state;
    ResultRelInfo* indexes;  // null unless they are kept up
    TupleTableSlot* slot;
    MemoryContext page_memory;
    BufferAccessStrategy strategy;
    Listener listener;
    void* listener_context;
    int waiting_rows;
    Waiting waiting[MaxHeapTuplesPerPage];
    PGAlignedBlock held;  // the bytes of the waiting rows
    char* held_end;

    // The caller keeps other writers and VACUUM out. Leaves the indexes alone.
    static VersionWriter* open(Relation table);

    // For a table that outlives a rollback, and whose indexes are kept up. The rows after `end` are
    // from a transaction that did not commit, and are wiped.
    static VersionWriter* resume(Relation table, ItemPointerData end, Listener listener,
                                 void* context);
    void close();

    // No older transaction may be written to the table.
    TransactionId frozen_xid() const;

    // Adds the values of `row` with the header of `origin`, by the next flush().
    void add(HeapTuple row, const Version& origin);
    void flush();

    // Brings the live row at `place` up to date with `origin`, the version that now has the address
    // from which it was copied. Returns whether it is still live.
    bool follow(ItemPointer place, const Version& origin, VersionReader* reader);

private:
    void go_to_end();
    void start_page(BlockNumber number);
    void wipe_page(BlockNumber number, int first_offset);
    void end_toast_values(HeapTuple row, TransactionId xmax);
};

}  // namespace snowflake
