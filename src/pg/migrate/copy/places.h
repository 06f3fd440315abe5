// Where a table's rows are in its copy, and how far the copying has come.
//
// The work table "places" has a row for each page of the source, and a header as page -1. Both
// change in the same transaction as the copy. All reading is under the active snapshot.
#pragma once

#include "pg/migrate/copy/row_writer.h"

namespace snowflake {

// What must stay the same for places to be right. Whatever moves rows gives a table a new file.
struct CopyFiles {
    Oid source;
    Oid copy;
    Oid log;
    bool operator==(const CopyFiles&) const = default;
};

struct CopyHeader {
    static constexpr BlockNumber kComplete = InvalidBlockNumber;

    CopyFiles files;
    TransactionId trigger_version;  // changes if the trigger is disabled, even for a moment
    BlockNumber next_page;          // the source's pages below this have been copied
    BlockNumber log_start;          // the log's pages below this hold nothing, and never will
    ItemPointerData end;  // the copy's rows after this are from a round that was rolled back
    uint16 padding[3];
    TransactionId newest_removal;  // among the copy's rows
    int64 rows;                    // the copy's live ones
    uint64 design;                 // a hash of how rows are converted
    uint64 names_and_indexes;      // a hash of the source's
};

struct Places {
    Relation table;
    Oid index;
    RowWriter* writer;
    int64 page;            // the one in hand
    int64 first_new_page;  // until the next flush, none from here on is looked for
    bool is_changed;
    ItemPointerData stored_at;  // of its row in `table`, if it has one
    ItemPointerData places[MaxHeapTuplesPerPage + 1];

    static void create(Relation source);
    static Places* open(Oid source, LOCKMODE mode);
    void close();

    bool read_header(CopyHeader* header);
    void write_header(const CopyHeader& header);

    // Added to the offset in the place of a version that had been removed when it was copied.
    static constexpr OffsetNumber kPast = 0x8000;

    // Invalid if the row is not in the copy. Between two flushes, ask in order of page.
    ItemPointerData get(ItemPointer origin);
    void set(ItemPointer origin, ItemPointerData place);
    void flush();

private:
    ItemPointer entry(ItemPointer origin);
    bytea* read(int64 key, ItemPointer found_at);
    void write(int64 key, ItemPointer replaced, const void* data, Size bytes);
    void put_page_away();
};

}  // namespace snowflake
