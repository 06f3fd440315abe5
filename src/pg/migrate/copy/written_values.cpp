// Reads some columns of the rows that are in tables' logs, with no query to plan for each table.
#include "pg/migrate/all_rows.h"
#include "pg/migrate/arrays.h"
#include "pg/migrate/copy/change_log.h"
#include "pg/migrate/versions/reader.h"

using namespace snowflake;

namespace {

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

void add_rows(Relation table, LogReader* log, Fate wanted, ReturnSetInfo* result) {
    const int count = result->setDesc->natts;
    auto* columns = static_cast<AttrNumber*>(palloc(count * sizeof(AttrNumber)));
    auto* values = static_cast<Datum*>(palloc(count * sizeof(Datum)));
    auto* nulls = static_cast<bool*>(palloc(count * sizeof(bool)));
    for (int i = 0; i < count; i++)
        columns[i] = matching_column(table, TupleDescAttr(result->setDesc, i));
    VersionReader* reader = VersionReader::open(table, GetActiveSnapshot(), InvalidTransactionId);
    while (log->next(false)) {
        for (int row = 0; row < log->count; row++) {
            const Version& version = reader->read(&log->rows[row]);
            if (version.fate != wanted) continue;
            for (int i = 0; i < count; i++)
                values[i] = heap_getattr(const_cast<HeapTuple>(&version.row), columns[i],
                                         RelationGetDescr(table), &nulls[i]);
            tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
        }
    }
    reader->close();
}

}  // namespace

// Takes tables, and where their logs start. Gives the logged rows that the statement's snapshot
// sees, or if the third argument is true, those that only older ones do; some perhaps twice. The
// call's column list names the columns, with their base types.
SNOWFLAKE_FUNCTION(snowflake_written_values) {
    auto* result = reinterpret_cast<ReturnSetInfo*>(fcinfo->resultinfo);
    MemoryContext caller = MemoryContextSwitchTo(begin_set(result));
    if (result->expectedDesc == nullptr) elog(ERROR, "the call has no column list");
    result->setDesc = CreateTupleDescCopy(result->expectedDesc);
    MemoryContextSwitchTo(caller);
    const Elements tables = array_argument(fcinfo, 0);
    const Elements starts = array_argument(fcinfo, 1, tables.count);
    for (int i = 0; i < tables.count; i++) {
        const Oid id = DatumGetObjectId(tables.values[i]);
        require_owner(id);
        Relation table = table_open(id, AccessShareLock);
        if (!is_heap(table)) elog(ERROR, "\"%s\" is not a heap", RelationGetRelationName(table));
        Relation log = open_work_table("log", id, AccessShareLock);
        LogReader reader = LogReader::open(
            log, ItemPointerGetBlockNumberNoCheck(
                     reinterpret_cast<ItemPointer>(DatumGetPointer(starts.values[i]))));
        add_rows(table, &reader, PG_GETARG_BOOL(2) ? Fate::kPast : Fate::kLive, result);
        reader.close();
        table_close(log, NoLock);
        table_close(table, NoLock);
    }
    return 0;
}
