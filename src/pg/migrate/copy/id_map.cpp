// A renumbered key's map, as a work table. Rows are only ever added to it.
#include "pg/migrate/copy/id_map.h"

#include "pg/migrate/all_rows.h"
#include "pg/migrate/copy/row_writer.h"

using namespace snowflake;

namespace {

const char* purpose_of(int key_column) {
    return psprintf("ids%d", key_column);
}

// A query names its tables, and a rename can give one of those names to another.
void require_select_from(Oid source, const OwnQuery& own) {
    bool fits = own.query->commandType == CMD_SELECT && own.query->rowMarks == NIL;
    for (int i = 0; fits && i < list_length(own.relations); i++) {
        const Oid read = list_nth_oid(own.relations, i);
        fits = read == source || is_work_table(read) ||
               list_member_oid(find_all_inheritors(source, NoLock, nullptr), read);
    }
    if (!fits)
        ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                errmsg("the query does not read the rows of \"%s\"", get_rel_name(source)),
                errhint("Call snowflake_migrate_online() again."));
}

}  // namespace

Relation snowflake::open_map(Oid table, AttrNumber key_column, LOCKMODE mode) {
    return open_work_table(purpose_of(key_column), table, mode);
}

void snowflake::read_query(Oid source, const char* query, DestReceiver* receiver, Datum log_start) {
    MemoryContext memory =
        AllocSetContextCreate(CurrentMemoryContext, "snowflake query", ALLOCSET_DEFAULT_SIZES);
    MemoryContext caller = MemoryContextSwitchTo(memory);
    const Oid argument_type = log_start != 0 ? TIDOID : InvalidOid;
    const OwnQuery own = prepare_on_all_rows(query, argument_type);
    require_select_from(source, own);
    ParamListInfo arguments = makeParamList(1);
    arguments->params[0] = {log_start, false, PARAM_FLAG_CONST, argument_type};
    // Without CURSOR_OPT_PARALLEL_OK, since nothing can be written during a parallel query.
    PlannedStmt* plan = pg_plan_query(own.query, query, 0, arguments);
    QueryDesc* run = CreateQueryDesc(plan, query, GetActiveSnapshot(), InvalidSnapshot, receiver,
                                     arguments, nullptr, 0);
    ExecutorStart(run, 0);
    run_to_end(run);
    ExecutorFinish(run);
    ExecutorEnd(run);
    FreeQueryDesc(run);
    MemoryContextSwitchTo(caller);
    MemoryContextDelete(memory);
}

// Makes the empty map (old_id, new_id) for a table's column. Its index is built by REINDEX.
SNOWFLAKE_FUNCTION(snowflake_copy_create_map) {
    PreventCommandIfReadOnly("making a map");
    const Oid table = PG_GETARG_OID(0);
    require_owner(table);
    TupleDesc columns = CreateTemplateTupleDesc(2);
    TupleDescInitEntry(columns, 1, "old_id", PG_GETARG_OID(2), -1, 0);
    TupleDescInitEntry(columns, 2, "new_id", INT8OID, -1, 0);
    if (OidIsValid(TupleDescAttr(columns, 0)->attcollation))
        TupleDescInitEntryCollation(columns, 1, C_COLLATION_OID);
    const Oid map = create_work_table({purpose_of(PG_GETARG_INT16(1)), table, owner_of(table),
                                       columns, RELPERSISTENCE_PERMANENT});
    add_key_index(map, 1, false);
    PG_RETURN_OID(map);
}

// Adds a unique index on the map's new IDs, which is built in the same way.
SNOWFLAKE_FUNCTION(snowflake_copy_index_new_ids) {
    PreventCommandIfReadOnly("indexing a map");
    Relation map = open_map(PG_GETARG_OID(0), PG_GETARG_INT16(1), ShareLock);
    const Oid id = RelationGetRelid(map);
    table_close(map, NoLock);
    add_key_index(id, 2, false);
    PG_RETURN_VOID();
}

// Adds the rows of a query, with the fourth argument as its $1, which runs under the calling
// statement's snapshot. It reads the table of the fifth, or the key's if that is 0 or absent, as in
// a catalog of 0.2.0. Returns the first page that got a row, or NULL if none did.
SNOWFLAKE_FUNCTION(snowflake_copy_add_ids) {
    PreventCommandIfReadOnly("filling a map");
    Relation map = open_map(PG_GETARG_OID(0), PG_GETARG_INT16(1), RowExclusiveLock);
    const char* query = text_to_cstring(PG_GETARG_TEXT_PP(2));
    PushCopiedSnapshot(GetActiveSnapshot());
    see_own_writes();
    const Oid source = PG_GETARG_OID(PG_NARGS() > 4 && OidIsValid(PG_GETARG_OID(4)) ? 4 : 0);
    BlockNumber first_page = InvalidBlockNumber;
    guarded(list_make2_oid(owner_of(source), map->rd_rel->relowner), [&] {
        RowWriter* writer = RowWriter::open(map);
        read_query(source, query, &writer->receiver, PG_GETARG_DATUM(3));
        writer->flush();
        first_page = writer->first_page;
        writer->close();
    });
    PopActiveSnapshot();
    table_close(map, NoLock);
    if (first_page == InvalidBlockNumber) PG_RETURN_NULL();
    PG_RETURN_INT64(first_page);
}
