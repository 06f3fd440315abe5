// A log on a table that has no copy. See sql/migrate/copy/bare_logs.sql.
#include "pg/migrate/copy/change_log.h"

using namespace snowflake;

namespace {

// A copy would miss whatever was taken from its log.
void require_bare(Relation table) {
    if (table->rd_rel->relkind != RELKIND_RELATION ||
        table->rd_rel->relpersistence == RELPERSISTENCE_TEMP || IsSystemRelation(table) ||
        OidIsValid(find_work_table("places", RelationGetRelid(table))))
        ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
                errmsg("\"%s\" is not a table without a copy", RelationGetRelationName(table)),
                errhint("Call snowflake_migrate_online() again."));
}

}  // namespace

SNOWFLAKE_FUNCTION(snowflake_start_bare_log) {
    PreventCommandIfReadOnly("logging a table's writes");
    require_owner(PG_GETARG_OID(0));
    Relation table = table_open(PG_GETARG_OID(0), ShareRowExclusiveLock);
    require_bare(table);
    create_log(table);
    start_logging(table);
    table_close(table, NoLock);
    PG_RETURN_VOID();
}

SNOWFLAKE_FUNCTION(snowflake_empty_bare_log) {
    PreventCommandIfReadOnly("emptying a log");
    require_owner(PG_GETARG_OID(0));
    Relation table = table_open(PG_GETARG_OID(0), AccessShareLock);
    require_bare(table);
    Relation log = open_work_table("log", PG_GETARG_OID(0), RowExclusiveLock);
    BlockNumber start =
        ItemPointerGetBlockNumberNoCheck(reinterpret_cast<ItemPointer>(PG_GETARG_POINTER(1)));
    LogReader reader = LogReader::open(log, start);
    while (reader.next(true)) continue;
    reader.close();
    if (reader.entries_read > 0) start = next_log_start(log, start);
    table_close(log, NoLock);
    table_close(table, NoLock);
    auto* address = static_cast<ItemPointer>(palloc(sizeof(ItemPointerData)));
    ItemPointerSet(address, start, FirstOffsetNumber);
    PG_RETURN_POINTER(address);
}
