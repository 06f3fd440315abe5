#include "pg/generator/spare_mark.h"

#include "pg/generator/frozen_row.h"
#include "pg/generator/mark_lock.h"

namespace snowflake {
namespace {

// Null if the page has no row.
int64_t* first_value(Page page) {
    const OffsetNumber last = PageGetMaxOffsetNumber(page);
    for (OffsetNumber offset = FirstOffsetNumber; offset <= last; ++offset) {
        ItemId item = PageGetItemId(page, offset);
        if (!ItemIdIsNormal(item)) continue;
        auto* header = reinterpret_cast<HeapTupleHeader>(PageGetItem(page, item));
        if (ItemIdGetLength(item) < header->t_hoff + sizeof(int64_t)) continue;
        return reinterpret_cast<int64_t*>(reinterpret_cast<char*>(header) + header->t_hoff);
    }
    return nullptr;
}

// The first page that has a row, locked; or InvalidBuffer.
Buffer page_with_row(Relation table, int mode) {
    for (BlockNumber block = 0, end = RelationGetNumberOfBlocks(table); block < end; ++block) {
        const Buffer buffer = ReadBuffer(table, block);
        LockBuffer(buffer, mode);
        if (first_value(BufferGetPage(buffer)) != nullptr) return buffer;
        UnlockReleaseBuffer(buffer);
    }
    return InvalidBuffer;
}

// Null unless it still is the table that the extension made.
Relation open_locked(Oid table) {
    Relation relation = try_relation_open(table, NoLock);
    if (relation == nullptr) return nullptr;
    if (relation->rd_rel->relam == HEAP_TABLE_AM_OID &&
        RelationGetNumberOfAttributes(relation) == 1)
        return relation;
    relation_close(relation, AccessShareLock);
    return nullptr;
}

}  // namespace

Oid find_spare_mark() {
    static Oid table = InvalidOid;
    return find_internal_table(table, "spare_mark");
}

std::optional<int64_t> read_spare_mark() {
    const Oid table = find_spare_mark();
    if (table == InvalidOid) return {};
    lock_spare_mark(table);
    Relation relation = open_locked(table);
    if (relation == nullptr) return {};
    std::optional<int64_t> mark_ms;
    if (const Buffer buffer = page_with_row(relation, BUFFER_LOCK_SHARE)) {
        mark_ms = *first_value(BufferGetPage(buffer));
        UnlockReleaseBuffer(buffer);
    }
    relation_close(relation, AccessShareLock);
    return mark_ms;
}

XLogRecPtr store_spare_mark(int64_t mark_ms, MarkDirection direction) {
    const Oid table = find_spare_mark();
    const bool is_locked =
        table != InvalidOid && ConditionalLockRelationOid(table, AccessShareLock);
    Relation relation = is_locked ? open_locked(table) : nullptr;
    if (relation == nullptr) return InvalidXLogRecPtr;
    Buffer buffer = InvalidBuffer;
    // Another backend may add a row too, and only the first counts. So both go on to change that.
    while ((buffer = page_with_row(relation, BUFFER_LOCK_EXCLUSIVE)) == InvalidBuffer) {
        CHECK_FOR_INTERRUPTS();
        Datum value = Int64GetDatum(mark_ms);
        bool is_null = false;
        append_frozen(relation, heap_form_tuple(RelationGetDescr(relation), &value, &is_null));
    }
    const int64_t found_ms = *first_value(BufferGetPage(buffer));
    if (direction == MarkDirection::kUpOnly) mark_ms = std::max(mark_ms, found_ms);
    if (mark_ms != found_ms) {
        GenericXLogState* change = GenericXLogStart(relation);
        *first_value(GenericXLogRegisterBuffer(change, buffer, 0)) = mark_ms;
        GenericXLogFinish(change);
    }
    const XLogRecPtr written = PageGetLSN(BufferGetPage(buffer));
    UnlockReleaseBuffer(buffer);
    relation_close(relation, AccessShareLock);
    return written;
}

}  // namespace snowflake
