// The spare copy of the mark, in the first row of _snowflake.spare_mark. It is there for
// pg_upgrade, which carries a table's pages but only the last_value of a sequence.
//
// Locking: the buffer's lock makes read-and-raise atomic. The table's own lock only keeps its file
// from being replaced, so the weakest will do.
#pragma once

#include <optional>

#include "pg/generator/mark_page.h"

namespace snowflake {

// InvalidOid if the catalog is of an earlier release.
Oid find_spare_mark();

// Nothing if there is no table or no row. Triggers keep the row: see sql/generator/scripts.sql.
std::optional<int64_t> read_spare_mark();

// Changes the row in place, outside any transaction, and returns the place in the WAL to flush.
// IDs do not wait for a TRUNCATE or a VACUUM FULL: the next raise of the mark catches up.
XLogRecPtr store_spare_mark(int64_t mark_ms, MarkDirection direction);

}  // namespace snowflake
