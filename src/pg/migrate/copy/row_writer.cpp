#include "pg/migrate/copy/row_writer.h"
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

RowWriter* RowWriter::open_new(Relation table) {
    RowWriter* writer = open(table);
    writer->bulk = GetBulkInsertState();
    return writer;
}

void RowWriter::close() {
    flush();
    if (bulk != nullptr) FreeBulkInsertState(bulk);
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

void RowWriter::flush() {
    if (waiting_rows == 0) return;
    MemoryContext caller = MemoryContextSwitchTo(batch_memory);
    table_multi_insert(table, slots, waiting_rows, GetCurrentCommandId(true),
                       bulk != nullptr ? TABLE_INSERT_FROZEN | TABLE_INSERT_SKIP_FSM : 0, bulk);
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

}  // namespace snowflake
