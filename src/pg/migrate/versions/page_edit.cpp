#include "pg/migrate/versions/page_edit.h"

namespace snowflake {
namespace {

// The map's page is logged first: a bit that is clear too soon does no harm.
void clear_visibility_bits(Relation table, BlockNumber number, Buffer map) {
    visibilitymap_clear(table, number, map, VISIBILITYMAP_VALID_BITS);
    if (!RelationNeedsWAL(table)) return;
    LockBuffer(map, BUFFER_LOCK_EXCLUSIVE);
    START_CRIT_SECTION();
    MarkBufferDirty(map);
    log_newpage_buffer(map, false);
    END_CRIT_SECTION();
    LockBuffer(map, BUFFER_LOCK_UNLOCK);
}

// The caller's lock on the table keeps out whoever else would extend it.
Buffer reach_page(Relation table, BlockNumber number, BufferAccessStrategy strategy) {
    if (number < RelationGetNumberOfBlocks(table))
        return ReadBufferExtended(table, MAIN_FORKNUM, number, RBM_NORMAL, strategy);
    while (true) {
        const Buffer buffer = ReadBufferExtended(table, MAIN_FORKNUM, P_NEW, RBM_NORMAL, strategy);
        if (BufferGetBlockNumber(buffer) >= number) return buffer;
        ReleaseBuffer(buffer);
    }
}

}  // namespace

PageEdit PageEdit::begin(Relation table, BlockNumber number, BufferAccessStrategy strategy) {
    const Buffer buffer = reach_page(table, number, strategy);
    LockBuffer(buffer, BUFFER_LOCK_EXCLUSIVE);
    if (PageIsAllVisible(BufferGetPage(buffer))) {
        Buffer map = InvalidBuffer;
        LockBuffer(buffer, BUFFER_LOCK_UNLOCK);
        visibilitymap_pin(table, number, &map);
        LockBuffer(buffer, BUFFER_LOCK_EXCLUSIVE);
        clear_visibility_bits(table, number, map);
        ReleaseBuffer(map);
    }
    const bool is_new = PageIsNew(BufferGetPage(buffer));
    // That check would take a standby's own hint bits for damage, unless they are overwritten.
    const bool is_whole = is_new || wal_consistency_checking[RM_GENERIC_ID];
    GenericXLogState* log = GenericXLogStart(table);
    Page page = GenericXLogRegisterBuffer(log, buffer, is_whole ? GENERIC_XLOG_FULL_IMAGE : 0);
    if (is_new) PageInit(page, BLCKSZ, 0);
    PageClearAllVisible(page);
    return {buffer, log, page};
}

void PageEdit::finish() const {
    GenericXLogFinish(log);
    UnlockReleaseBuffer(buffer);
}

HeapTupleData PageEdit::row_at(OffsetNumber offset) const {
    HeapTupleData row{};
    if (offset > PageGetMaxOffsetNumber(page) || !ItemIdIsNormal(PageGetItemId(page, offset)))
        return row;
    row.t_len = ItemIdGetLength(PageGetItemId(page, offset));
    row.t_data = reinterpret_cast<HeapTupleHeader>(PageGetItem(page, PageGetItemId(page, offset)));
    return row;
}

void PageEdit::prune_after(TransactionId xid) const {
    PageSetPrunable(page, xid);
}

}  // namespace snowflake
