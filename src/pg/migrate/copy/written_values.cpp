// Reads some columns of the rows that are in tables' logs, with no query to plan for each table.
#include "pg/migrate/arrays.h"
#include "pg/migrate/copy/change_log.h"

using namespace snowflake;

namespace {

ReturnSetInfo* open_result(FunctionCallInfo fcinfo) {
    auto* result = reinterpret_cast<ReturnSetInfo*>(fcinfo->resultinfo);
    if (result == nullptr || !IsA(result, ReturnSetInfo) || result->expectedDesc == nullptr ||
        (result->allowedModes & SFRM_Materialize) == 0)
        ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
                errmsg("set-valued function called in context that cannot accept a set"));
    MemoryContext caller = MemoryContextSwitchTo(result->econtext->ecxt_per_query_memory);
    result->returnMode = SFRM_Materialize;
    result->setResult = tuplestore_begin_heap(true, false, work_mem);
    result->setDesc = CreateTupleDescCopy(result->expectedDesc);
    MemoryContextSwitchTo(caller);
    return result;
}

AttrNumber matching_column(Relation table, const FormData_pg_attribute* wanted) {
    const AttrNumber column = get_attnum(RelationGetRelid(table), NameStr(wanted->attname));
    if (column <= 0 || getBaseType(TupleDescAttr(RelationGetDescr(table), column - 1)->atttypid) !=
                           wanted->atttypid)
        ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
                errmsg("\"%s\" has no column \"%s\" of type %s", RelationGetRelationName(table),
                       NameStr(wanted->attname), format_type_be(wanted->atttypid)),
                errhint("Call snowflake_migrate_online() again."));
    return column;
}

void add_rows(Relation table, LogReader* log, ReturnSetInfo* result) {
    const int count = result->setDesc->natts;
    auto* columns = static_cast<AttrNumber*>(palloc(count * sizeof(AttrNumber)));
    auto* values = static_cast<Datum*>(palloc(count * sizeof(Datum)));
    auto* nulls = static_cast<bool*>(palloc(count * sizeof(bool)));
    for (int i = 0; i < count; i++)
        columns[i] = matching_column(table, TupleDescAttr(result->setDesc, i));
    const BlockNumber pages = RelationGetNumberOfBlocks(table);
    TupleTableSlot* row = table_slot_create(table, nullptr);
    while (log->next(false)) {
        for (ItemPointer address = log->rows; address < log->rows + log->count; address++) {
            if (ItemPointerGetBlockNumber(address) >= pages ||
                !table_tuple_fetch_row_version(table, address, GetActiveSnapshot(), row))
                continue;
            for (int i = 0; i < count; i++) values[i] = slot_getattr(row, columns[i], &nulls[i]);
            tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
        }
    }
    ExecDropSingleTupleTableSlot(row);
}

}  // namespace

// Takes tables, and where their logs start. Gives the logged rows that the statement's snapshot
// sees, some perhaps twice. The call's column list names the columns, with their base types.
SNOWFLAKE_FUNCTION(snowflake_written_values) {
    ReturnSetInfo* result = open_result(fcinfo);
    const Elements tables = array_argument(fcinfo, 0);
    const Elements starts = array_argument(fcinfo, 1, tables.count);
    for (int i = 0; i < tables.count; i++) {
        const Oid id = DatumGetObjectId(tables.values[i]);
        require_owner(id);
        Relation table = table_open(id, AccessShareLock);
        Relation log = open_work_table("log", id, AccessShareLock);
        LogReader reader = LogReader::open(
            log, ItemPointerGetBlockNumberNoCheck(
                     reinterpret_cast<ItemPointer>(DatumGetPointer(starts.values[i]))));
        add_rows(table, &reader, result);
        reader.close();
        table_close(log, NoLock);
        table_close(table, NoLock);
    }
    return 0;
}
