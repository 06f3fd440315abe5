// The wrapper behind the foreign tables that bear the names of 0.1.0's tables. They hold no rows:
// see src/sql/stored/table_names.sql.
#include "pg/base/extension.h"

namespace snowflake {
namespace {

// The planner then leaves the table out, so it is never scanned, updated or deleted from.
void plan_as_empty(PlannerInfo*, RelOptInfo* table, Oid) {
    mark_dummy_rel(table);
}

// Goes straight to the cache, and checks no privilege: the one to insert has been checked.
Oid find_receiver(Relation table) {
    const Oid receiver =
        GetSysCacheOid3(PROCNAMEARGSNSP, Anum_pg_proc_oid, CStringGetDatum("receive"),
                        PointerGetDatum(buildoidvector(&table->rd_rel->reltype, 1)),
                        ObjectIdGetDatum(internal_schema()));
    if (receiver == InvalidOid) {
        ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
                errmsg("cannot insert into foreign table \"%s\"", RelationGetRelationName(table)),
                errhint("The server _snowflake serves only the extension's own tables."));
    }
    return receiver;
}

TupleTableSlot* pass_row_on(EState* state, ResultRelInfo* target, TupleTableSlot* row,
                            TupleTableSlot*) {
    Relation table = target->ri_RelationDesc;
    MemoryContext caller = MemoryContextSwitchTo(GetPerTupleMemoryContext(state));
    FmgrInfo receiver;
    fmgr_info(find_receiver(table), &receiver);
    LOCAL_FCINFO(call, 1);
    InitFunctionCallInfoData(*call, &receiver, 1, InvalidOid, nullptr, nullptr);
    call->args[0] = {heap_copy_tuple_as_datum(ExecCopySlotHeapTuple(row), RelationGetDescr(table)),
                     false};
    FunctionCallInvoke(call);
    MemoryContextSwitchTo(caller);
    return row;
}

// The executor asks for these even when a statement's condition leaves it nothing to do.
TupleTableSlot* change_no_row(EState*, ResultRelInfo*, TupleTableSlot*, TupleTableSlot*) {
    return nullptr;
}

void truncate_nothing(List*, DropBehavior, bool) {}

}  // namespace
}  // namespace snowflake

SNOWFLAKE_FUNCTION(snowflake_table_name_handler) {
    FdwRoutine* routine = makeNode(FdwRoutine);
    routine->GetForeignRelSize = snowflake::plan_as_empty;
    routine->ExecForeignInsert = snowflake::pass_row_on;
    routine->ExecForeignUpdate = snowflake::change_no_row;
    routine->ExecForeignDelete = snowflake::change_no_row;
    routine->ExecForeignTruncate = snowflake::truncate_nothing;
    PG_RETURN_POINTER(routine);
}
