// Changes a heap page directly, with a WAL record that holds the bytes that changed. The heap's own
// records will not do, since replaying one takes the row's xmin from the record's transaction.
#pragma once

#include "pg/base/compat.h"

namespace snowflake {

struct PageEdit {
    Buffer buffer;
    GenericXLogState* log;
    Page page;  // a copy, until finish()

    // Locks the page, which no longer counts as all visible. The table is extended to reach it.
    static PageEdit begin(Relation table, BlockNumber number,
                          BufferAccessStrategy strategy = nullptr);
    void finish() const;

    // A row without its table's OID. Its t_data is null if there is none.
    HeapTupleData row_at(OffsetNumber offset) const;

    // Lets whoever reads the page clear it out once no snapshot needs the rows that `xid` removed.
    void prune_after(TransactionId xid) const;
};

}  // namespace snowflake
