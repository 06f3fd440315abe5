#include "pg/migrate/copy/row_writer.h"
#include "pg/migrate/all_rows.h"
#include "pg/migrate/versions/conversion.h"

namespace snowflake {
namespace {

constexpr Size kBatchBytes = 256 * 1024;

RowWriter* writer_of(DestReceiver* receiver) {
    return reinterpret_cast<RowWriter*>(receiver);
}

void check_columns(DestReceiver* receiver, int operation, TupleDesc given) {
    require_types(given, writer_of(receiver)->table);
}

bool receive_row(TupleTableSlot* row, DestReceiver* receiver) {
    slot_getallattrs(row);
    writer_of(receiver)->add(row->tts_values, row->tts_isnull);
    return true;
}

void do_nothing(DestReceiver* receiver) {}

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

RowWriter* RowWriter::open(Relation table) {
    auto* writer = static_cast<RowWriter*>(palloc0(sizeof(RowWriter)));
    writer->receiver = {receive_row, check_columns, do_nothing, do_nothing, DestTransientRel};
    writer->table = table;
    writer->first_page = InvalidBlockNumber;
    writer->state = CreateExecutorState();
    writer->batch_memory = AllocSetContextCreate(writer->state->es_query_cxt, "snowflake rows",
                                                 ALLOCSET_DEFAULT_SIZES);
    writer->indexes = makeNode(ResultRelInfo);
    InitResultRelInfo(writer->indexes, table, 0, nullptr, 0);
    ExecOpenIndices(writer->indexes, false);
    return writer;
}

void RowWriter::close() {
    flush();
    ExecCloseIndices(indexes);
    ExecResetTupleTable(state->es_tupleTable, false);
    FreeExecutorState(state);
    pfree(this);
}

void RowWriter::add(Datum* values, bool* nulls) {
    MemoryContext caller = MemoryContextSwitchTo(state->es_query_cxt);
    TupleTableSlot*& slot = slots[waiting_rows++];
    if (slot == nullptr)
        slot = ExecAllocTableSlot(&state->es_tupleTable, RelationGetDescr(table), &TTSOpsHeapTuple);
    HeapTuple row = heap_form_tuple(RelationGetDescr(table), values, nulls);
    ExecStoreHeapTuple(row, slot, true);
    MemoryContextSwitchTo(caller);
    waiting_bytes += row->t_len;
    if (waiting_rows == kBatchRows || waiting_bytes >= kBatchBytes) flush();
}

// There is no bulk insert state: from PostgreSQL 16 each would leave empty pages behind.
void RowWriter::flush() {
    if (waiting_rows == 0) return;
    MemoryContext caller = MemoryContextSwitchTo(batch_memory);
    table_multi_insert(table, slots, waiting_rows, GetCurrentCommandId(true), 0, nullptr);
    bool has_index = false;
    for (int i = 0; i < indexes->ri_NumIndices; i++)
        has_index |= indexes->ri_IndexRelationInfo[i]->ii_ReadyForInserts;
    for (int i = 0; i < waiting_rows; i++) {
        if (has_index) {
            insert_index_entries(indexes, slots[i], state);
            ResetPerTupleExprContext(state);
        }
        first_page = Min(first_page, ItemPointerGetBlockNumber(&slots[i]->tts_tid));
        ExecClearTuple(slots[i]);
    }
    MemoryContextSwitchTo(caller);
    MemoryContextReset(batch_memory);
    waiting_rows = 0;
    waiting_bytes = 0;
}

void RowWriter::write_query(Oid source, const char* query, Oid argument_type, Datum argument) {
    MemoryContext memory =
        AllocSetContextCreate(CurrentMemoryContext, "snowflake query", ALLOCSET_DEFAULT_SIZES);
    MemoryContext caller = MemoryContextSwitchTo(memory);
    const OwnQuery own = prepare_on_all_rows(query, argument_type);
    require_select_from(source, own);
    ParamListInfo arguments = makeParamList(1);
    arguments->params[0] = {argument, false, PARAM_FLAG_CONST, argument_type};
    // Without CURSOR_OPT_PARALLEL_OK, since nothing can be written during a parallel query.
    PlannedStmt* plan = pg_plan_query(own.query, query, 0, arguments);
    QueryDesc* run = CreateQueryDesc(plan, query, GetActiveSnapshot(), InvalidSnapshot, &receiver,
                                     arguments, nullptr, 0);
    ExecutorStart(run, 0);
    run_to_end(run);
    ExecutorFinish(run);
    ExecutorEnd(run);
    FreeQueryDesc(run);
    MemoryContextSwitchTo(caller);
    MemoryContextDelete(memory);
    flush();
}

}  // namespace snowflake
