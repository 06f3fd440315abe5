// The window function that fills a renumbering's map: see sql/migrate/steps/reserve.sql.
#include <new>

#include "pg/import/renumbering.h"
#include "pg/import/transaction.h"
#include "pg/types/layout_type.h"

namespace snowflake {
namespace {

enum Argument : uint8_t { kMicroseconds, kTable, kLayout, kWorkerNumber, kIsTrial };

// Starts as zeroes.
struct Partition {
    Renumbering* renumbering;
    int64_t tick_us;
    int64_t rows;
    int64_t* batch;
};

Datum required(WindowObject window, Argument argument, int rows_ahead = 0) {
    bool is_null = false;
    const Datum value = WinGetFuncArgInPartition(window, argument, rows_ahead, WINDOW_SEEK_CURRENT,
                                                 false, &is_null, nullptr);
    if (is_null) {
        ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
                errmsg("argument %d of _snowflake.renumbered_id() is NULL", argument + 1),
                errhint("Use snowflake_migrate() to renumber a table."));
    }
    return value;
}

void begin(Partition& partition, WindowObject window) {
    const Oid table = DatumGetObjectId(required(window, kTable));
    const bool is_trial = DatumGetBool(required(window, kIsTrial));
    if (!is_trial) PreventCommandIfReadOnly("renumbering");
    if (!owns_relation(table))
        aclcheck_error(ACLCHECK_NOT_OWNER, OBJECT_TABLE, get_rel_name(table));
    bool is_default = false;
    const Datum worker = WinGetFuncArgCurrent(window, kWorkerNumber, &is_default);
    const Slots slots = slots_for(datum_layout(required(window, kLayout)),
                                  is_default ? kUnset : DatumGetInt32(worker));
    watch_transactions();
    partition.tick_us = int64_t{1000} * slots.layout.tick_ms;
    partition.rows = WinGetPartitionRowCount(window);
    MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(&partition));
    partition.batch = static_cast<int64_t*>(
        palloc(std::min<int64_t>(partition.rows, Renumbering::kBatchRows) * sizeof(int64_t)));
    partition.renumbering =
        new (palloc(sizeof(Renumbering))) Renumbering(slots, partition.rows, is_trial);
    MemoryContextSwitchTo(caller);
}

}  // namespace

SNOWFLAKE_FUNCTION(snowflake_renumbered_id) {
    WindowObject window = PG_WINDOW_OBJECT();
    auto& partition =
        *static_cast<Partition*>(WinGetPartitionLocalMemory(window, sizeof(Partition)));
    if (partition.renumbering == nullptr) begin(partition, window);
    const int64_t place = WinGetCurrentPosition(window);
    if (place % Renumbering::kBatchRows == 0) {
        const auto count =
            static_cast<int>(std::min<int64_t>(partition.rows - place, Renumbering::kBatchRows));
        for (int i = 0; i < count; ++i) {
            const int64_t us = DatumGetInt64(required(window, kMicroseconds, i));
            partition.batch[i] = std::max<int64_t>(us, 0) / partition.tick_us;
        }
        partition.renumbering->give_ids(partition.batch, partition.batch + count);
    }
    PG_RETURN_INT64(partition.batch[place % Renumbering::kBatchRows]);
}

}  // namespace snowflake
