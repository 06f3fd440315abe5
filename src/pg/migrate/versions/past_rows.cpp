#include "pg/migrate/versions/past_rows.h"

#include "pg/migrate/all_rows.h"

namespace snowflake {

PastRows PastRows::open(FunctionCallInfo fcinfo) {
    const Oid id = get_typ_typrelid(get_fn_expr_argtype(fcinfo->flinfo, 0));
    require_owner(id);
    Relation table = table_open(id, AccessShareLock);
    auto* set = reinterpret_cast<ReturnSetInfo*>(fcinfo->resultinfo);
    MemoryContext caller = MemoryContextSwitchTo(begin_set(set));
    set->setDesc = CreateTupleDescCopy(RelationGetDescr(table));
    MemoryContextSwitchTo(caller);
    if (!is_heap(table) || table->rd_rel->relpersistence == RELPERSISTENCE_TEMP) {
        table_close(table, NoLock);
        return {};
    }
    return {VersionReader::open(table, GetActiveSnapshot(), InvalidTransactionId),
            MakeSingleTupleTableSlot(RelationGetDescr(table), &TTSOpsHeapTuple), set->setResult};
}

void PastRows::add_if_past(const Version& version) const {
    if (version.fate != Fate::kPast) return;
    slot_getallattrs(ExecStoreHeapTuple(const_cast<HeapTuple>(&version.row), slot, false));
    tuplestore_putvalues(result, slot->tts_tupleDescriptor, slot->tts_values, slot->tts_isnull);
}

void PastRows::close() const {
    if (reader == nullptr) return;
    Relation table = reader->table;
    ExecDropSingleTupleTableSlot(slot);
    reader->close();
    table_close(table, NoLock);
}

}  // namespace snowflake

// All of them. A page that everyone can see has none.
SNOWFLAKE_FUNCTION(snowflake_past_rows) {
    const auto rows = snowflake::PastRows::open(fcinfo);
    Buffer map = InvalidBuffer;
    for (BlockNumber page = 0; rows.reader != nullptr && page < rows.reader->pages; page++) {
        CHECK_FOR_INTERRUPTS();
        if (VM_ALL_VISIBLE(rows.reader->table, page, &map)) continue;
        for (int i = 0, count = rows.reader->read_page(page); i < count; i++)
            rows.add_if_past(rows.reader->versions[i]);
    }
    if (BufferIsValid(map)) ReleaseBuffer(map);
    rows.close();
    return 0;
}
