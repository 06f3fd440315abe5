// Begins a renumbering, and runs one as a window function: see sql/migrate/steps/reserve.sql.
#include <new>

#include "pg/import/renumbering.h"
#include "pg/import/transaction.h"
#include "pg/types/layout_type.h"

namespace snowflake {
namespace {

enum Argument : uint8_t { kMicroseconds, kTable, kLayout, kWorkerNumber, kIsTrial };

// Starts as zeroes.
struct Partition {
    IdSource* renumbering;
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
    NullableDatum worker{};
    worker.value = WinGetFuncArgCurrent(window, kWorkerNumber, &worker.isnull);
    partition.rows = WinGetPartitionRowCount(window);
    const Datum layout = required(window, kLayout);
    MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(&partition));
    partition.batch = static_cast<int64_t*>(
        palloc(std::min<int64_t>(partition.rows, IdSource::kBatchRows) * sizeof(int64_t)));
    partition.renumbering =
        snowflake_begin_renumbering(table, layout, worker, partition.rows, is_trial);
    MemoryContextSwitchTo(caller);
}

}  // namespace

IdSource* snowflake_begin_renumbering(Oid table, Datum layout, NullableDatum worker, int64_t rows,
                                      bool is_trial) {
    if (!is_trial) PreventCommandIfReadOnly("renumbering");
    if (!owns_relation(table))
        aclcheck_error(ACLCHECK_NOT_OWNER, OBJECT_TABLE, get_rel_name(table));
    const Slots slots =
        slots_for(datum_layout(layout), worker.isnull ? kUnset : DatumGetInt32(worker.value));
    watch_transactions();
    return new (palloc(sizeof(Renumbering))) Renumbering(slots, rows, is_trial);
}

SNOWFLAKE_FUNCTION(snowflake_renumbered_id) {
    WindowObject window = PG_WINDOW_OBJECT();
    auto& partition =
        *static_cast<Partition*>(WinGetPartitionLocalMemory(window, sizeof(Partition)));
    if (partition.renumbering == nullptr) begin(partition, window);
    const int64_t place = WinGetCurrentPosition(window);
    if (place % IdSource::kBatchRows == 0) {
        const auto count =
            static_cast<int>(std::min<int64_t>(partition.rows - place, IdSource::kBatchRows));
        for (int i = 0; i < count; ++i)
            partition.batch[i] = DatumGetInt64(required(window, kMicroseconds, i));
        partition.renumbering->give_ids(partition.batch, partition.batch + count);
    }
    PG_RETURN_INT64(partition.batch[place % IdSource::kBatchRows]);
}

}  // namespace snowflake
