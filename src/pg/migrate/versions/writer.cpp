#include <algorithm>

#include "pg/migrate/versions/writer.h"

#include "pg/migrate/versions/page_edit.h"

namespace snowflake {
namespace {

constexpr Size kEmptyPageRoom = BLCKSZ - SizeOfPageHeaderData;

constexpr int kToastOptions = HEAP_INSERT_SKIP_FSM | HEAP_INSERT_NO_LOGICAL;

// One ring of buffers for the session. A batch is smaller than a ring, so with one for each, a
// large copy would push the application's pages out of the server's cache.
BufferAccessStrategy write_ring() {
    static BufferAccessStrategy ring = nullptr;
    if (ring == nullptr) {
        MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
        ring = GetAccessStrategy(BAS_BULKWRITE);
        MemoryContextSwitchTo(caller);
    }
    return ring;
}

// Gives a row an xmax, or with none leaves it as the server leaves an insertion that it takes back.
// Returns a copy of it if it has TOAST values to go the same way.
HeapTuple end_row(const PageEdit& edit, OffsetNumber offset, TransactionId xmax, bool was_updated) {
    HeapTupleData row = edit.row_at(offset);
    if (row.t_data == nullptr || HeapTupleHeaderXminInvalid(row.t_data)) return nullptr;
    const bool has_live_values =
        HeapTupleHasExternal(&row) && (row.t_data->t_infomask & HEAP_XMAX_COMMITTED) == 0;
    set_xmax(row.t_data, xmax, was_updated);
    if (!TransactionIdIsValid(xmax)) {
        row.t_data->t_infomask &= ~HEAP_XMIN_FROZEN;
        row.t_data->t_infomask |= HEAP_XMIN_INVALID;
        HeapTupleHeaderSetXmin(row.t_data, InvalidTransactionId);
    }
    edit.prune_after(TransactionIdIsValid(xmax) ? xmax : TransactionXmin);
    return has_live_values ? heap_copytuple(&row) : nullptr;
}

template <typename Change>
void edit_toast_value(Relation toast, Oid value, Change change) {
    ScanKeyData key;
    ScanKeyInit(&key, 1, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(value));
    const Oid index = toast_get_valid_index(RelationGetRelid(toast), RowExclusiveLock);
    SysScanDesc scan = systable_beginscan(toast, index, true, SnapshotAny, 1, &key);
    for (HeapTuple chunk = nullptr; (chunk = systable_getnext(scan)) != nullptr;) {
        const PageEdit edit = PageEdit::begin(toast, ItemPointerGetBlockNumber(&chunk->t_self));
        change(edit, chunk->t_self.ip_posid);
        edit.finish();
    }
    systable_endscan(scan);
}

// Calls change(edit, offset) for each chunk of a row's TOAST values.
template <typename Change>
void edit_toast_values(Relation table, Relation toast, HeapTuple row, Change change) {
    TupleDesc columns = RelationGetDescr(table);
    for (int i = 0; i < columns->natts; i++) {
        if (TupleDescAttr(columns, i)->attlen != -1) continue;
        bool is_null = false;
        const char* value = DatumGetPointer(heap_getattr(row, i + 1, columns, &is_null));
        if (is_null || !VARATT_IS_EXTERNAL_ONDISK(value)) continue;
        varatt_external pointer;
        memcpy(&pointer, VARDATA_EXTERNAL(value), sizeof pointer);
        edit_toast_value(toast, pointer.va_valueid, change);
    }
}

void freeze_chunk(const PageEdit& edit, OffsetNumber offset) {
    HeapTupleHeaderSetXminFrozen(edit.row_at(offset).t_data);
}

HeapTuple toast_row(Relation table, HeapTuple row, int options) {
    if (HeapTupleHasExternal(row) || row->t_len > TOAST_TUPLE_THRESHOLD)
        row = heap_toast_insert_or_update(table, row, nullptr, options);
    if (row->t_len > MaxHeapTupleSize)
        ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
                errmsg("a row would have %u bytes, and a page has room for %zu", row->t_len,
                       static_cast<Size>(MaxHeapTupleSize)),
                errhint("Make the widest rows of the table narrower."));
    return row;
}

void take_header(HeapTupleHeader header, const HeapTupleHeaderData* origin) {
    header->t_choice.t_heap = origin->t_choice.t_heap;
    header->t_infomask =
        (header->t_infomask & ~HEAP_XACT_MASK) | (origin->t_infomask & HEAP_XACT_MASK);
    header->t_infomask2 =
        (header->t_infomask2 & ~HEAP2_XACT_MASK) | (origin->t_infomask2 & HEAP2_XACT_MASK);
}

}  // namespace

VersionWriter* VersionWriter::open(Relation table) {
    auto* self = static_cast<VersionWriter*>(palloc0(sizeof(VersionWriter)));
    self->table = table;
    self->held_end = self->held.data;
    treat_as_shared(table);
    if (OidIsValid(table->rd_rel->reltoastrelid)) {
        self->toast = table_open(table->rd_rel->reltoastrelid, ShareUpdateExclusiveLock);
        treat_as_shared(self->toast);
    }
    self->state = CreateExecutorState();
    self->page_memory =
        AllocSetContextCreate(self->state->es_query_cxt, "snowflake page", ALLOCSET_DEFAULT_SIZES);
    self->strategy = write_ring();
    self->go_to_end();
    return self;
}

VersionWriter* VersionWriter::resume(Relation table, ItemPointerData end, Listener listener,
                                     void* context) {
    VersionWriter* self = open(table);
    self->listener = listener;
    self->listener_context = context;
    self->indexes = makeNode(ResultRelInfo);
    InitResultRelInfo(self->indexes, table, 0, nullptr, 0);
    ExecOpenIndices(self->indexes, false);
    self->slot =
        ExecAllocTableSlot(&self->state->es_tupleTable, RelationGetDescr(table), &TTSOpsHeapTuple);

    const BlockNumber last = ItemPointerGetBlockNumberNoCheck(&end);
    const int order = ItemPointerCompare(&self->end, &end);
    if (order < 0) {  // VACUUM has cut the table back, and a place must not be given twice
        self->end = end;
        self->start_page(last + 1);
    }
    for (BlockNumber number = last; order > 0 && number <= self->page; number++) {
        CHECK_FOR_INTERRUPTS();
        self->wipe_page(number, number == last ? end.ip_posid + 1 : FirstOffsetNumber);
    }
    return self;
}

void VersionWriter::close() {
    flush();
    if (indexes != nullptr) ExecCloseIndices(indexes);
    if (toast != nullptr) table_close(toast, NoLock);
    ExecResetTupleTable(state->es_tupleTable, false);
    FreeExecutorState(state);
    pfree(this);
}

TransactionId VersionWriter::frozen_xid() const {
    return later_xid(table->rd_rel->relfrozenxid,
                     toast != nullptr ? toast->rd_rel->relfrozenxid : InvalidTransactionId);
}

void VersionWriter::start_page(BlockNumber number) {
    page = number;
    page_rows = 0;
    room = kEmptyPageRoom;
}

void VersionWriter::go_to_end() {
    const BlockNumber pages = RelationGetNumberOfBlocks(table);
    start_page(pages > 0 ? pages - 1 : 0);
    if (pages > 0) {
        const Buffer buffer = ReadBuffer(table, page);
        LockBuffer(buffer, BUFFER_LOCK_SHARE);
        Page last = BufferGetPage(buffer);
        page_rows = PageGetMaxOffsetNumber(last);
        if (!PageIsNew(last)) room = PageGetExactFreeSpace(last);
        UnlockReleaseBuffer(buffer);
    }
    ItemPointerSet(&end, page, static_cast<OffsetNumber>(page_rows));
}

// A row with TOAST values is written at once, or a failure would leave them with no row.
void VersionWriter::add(HeapTuple row, const Version& origin) {
    // TOAST values are frozen, or a row could outlive them in a rollback. Where the table outlives
    // that too, a chunk is frozen only once it is in its index.
    const bool is_copy = listener != nullptr;
    row = toast_row(table, row, kToastOptions | (is_copy ? 0 : HEAP_INSERT_FROZEN));
    if (is_copy && HeapTupleHasExternal(row)) edit_toast_values(table, toast, row, freeze_chunk);
    const Size bytes = MAXALIGN(row->t_len) + sizeof(ItemIdData);
    const Size spare = RelationGetTargetPageFreeSpace(table, HEAP_DEFAULT_FILLFACTOR);
    if (page_rows == MaxHeapTuplesPerPage || bytes + (page_rows > 0 ? spare : 0) > room) {
        flush();
        start_page(page + 1);
    }
    room -= bytes;
    auto* header = static_cast<HeapTupleHeader>(memcpy(held_end, row->t_data, row->t_len));
    held_end += MAXALIGN(row->t_len);
    ItemPointerData place;
    ItemPointerSet(&place, page, static_cast<OffsetNumber>(++page_rows));
    take_header(header, origin.row.t_data);
    header->t_ctid = origin.was_updated() ? origin.row.t_data->t_ctid : place;
    waiting[waiting_rows++] = {
        {row->t_len, place, InvalidOid, header}, origin.row.t_self, origin.fate};
    if (HeapTupleHasExternal(row)) flush();
}

void VersionWriter::flush() {
    if (waiting_rows == 0) return;
    MemoryContext caller = MemoryContextSwitchTo(page_memory);
    const PageEdit edit = PageEdit::begin(table, page, strategy);
    for (int i = 0; i < waiting_rows; i++) {
        HeapTuple row = &waiting[i].row;
        if (PageAddItem(edit.page, reinterpret_cast<Item>(row->t_data), row->t_len,
                        row->t_self.ip_posid, true, true) == InvalidOffsetNumber)
            elog(ERROR, "could not add a row to \"%s\"", RelationGetRelationName(table));
        if (waiting[i].fate == Fate::kPast)
            edit.prune_after(HeapTupleHeaderGetRawXmax(row->t_data));
    }
    edit.finish();
    end = waiting[waiting_rows - 1].row.t_self;

    const bool has_index =
        indexes != nullptr &&
        std::any_of(indexes->ri_IndexRelationInfo,
                    indexes->ri_IndexRelationInfo + indexes->ri_NumIndices,
                    [](const IndexInfo* index) { return index->ii_ReadyForInserts; });
    for (int i = 0; i < waiting_rows; i++) {
        auto& [written, origin, fate] = waiting[i];
        HeapTuple row = &written;
        if (has_index) {
            ExecStoreHeapTuple(row, slot, false);
            slot->tts_tableOid = RelationGetRelid(table);
            insert_index_entries(indexes, slot, state, fate == Fate::kPast);
            ExecClearTuple(slot);
            ResetPerTupleExprContext(state);
        }
        if (fate == Fate::kPast && HeapTupleHasExternal(row))
            end_toast_values(row, HeapTupleHeaderGetRawXmax(row->t_data));
        if (listener != nullptr) listener(listener_context, &origin, &row->t_self, fate);
    }
    MemoryContextSwitchTo(caller);
    MemoryContextReset(page_memory);
    waiting_rows = 0;
    held_end = held.data;
}

// The xmin tells two versions at one address apart: the first is not freed before its transaction
// has ended. If the origin has been pruned, no snapshot can see it, on a standby either.
bool VersionWriter::follow(ItemPointer place, const Version& origin, VersionReader* reader) {
    const BlockNumber number = ItemPointerGetBlockNumber(place);
    if (number >= RelationGetNumberOfBlocks(table)) return false;
    const PageEdit edit = PageEdit::begin(table, number);
    const HeapTupleData row = edit.row_at(place->ip_posid);
    const bool is_same = origin.fate != Fate::kAbsent && row.t_data != nullptr &&
                         HeapTupleHeaderGetRawXmin(row.t_data) == origin.xmin();
    if (is_same && origin.fate == Fate::kLive) {
        edit.finish();
        return true;
    }
    TransactionId xmax = is_same ? origin.xmax() : InvalidTransactionId;
    if (is_same && TransactionIdPrecedes(xmax, frozen_xid())) {
        reader->leave_out(origin);
        xmax = InvalidTransactionId;
    }
    HeapTuple toasted = end_row(edit, place->ip_posid, xmax, is_same && origin.was_updated());
    edit.finish();
    if (toasted != nullptr) {
        end_toast_values(toasted, xmax);
        heap_freetuple(toasted);
    }
    return false;
}

void VersionWriter::wipe_page(BlockNumber number, int first_offset) {
    MemoryContext caller = MemoryContextSwitchTo(page_memory);
    const PageEdit edit = PageEdit::begin(table, number, strategy);
    List* toasted = NIL;
    const OffsetNumber last = PageGetMaxOffsetNumber(edit.page);
    for (int offset = first_offset; offset <= last; offset++) {
        HeapTuple row =
            end_row(edit, static_cast<OffsetNumber>(offset), InvalidTransactionId, false);
        if (row != nullptr) toasted = lappend(toasted, row);
    }
    edit.finish();
    for (auto* row : Each<HeapTupleData>{toasted}) end_toast_values(row, InvalidTransactionId);
    MemoryContextSwitchTo(caller);
    MemoryContextReset(page_memory);
}

void VersionWriter::end_toast_values(HeapTuple row, TransactionId xmax) {
    edit_toast_values(table, toast, row, [xmax](const PageEdit& edit, OffsetNumber offset) {
        end_row(edit, offset, xmax, false);
    });
}

}  // namespace snowflake
