#include "pg/generator/frozen_row.h"

#include "pg/base/extension.h"

namespace snowflake {
namespace {

void freeze(HeapTuple tuple) {
    tuple->t_data->t_infomask &= ~HEAP_XACT_MASK;
    tuple->t_data->t_infomask2 &= ~HEAP2_XACT_MASK;
    HeapTupleHeaderSetXmin(tuple->t_data, FrozenTransactionId);
    HeapTupleHeaderSetXmax(tuple->t_data, InvalidTransactionId);
    HeapTupleHeaderSetCmin(tuple->t_data, FirstCommandId);
    tuple->t_data->t_infomask |= HEAP_XMIN_FROZEN | HEAP_XMAX_INVALID;
}

// The last page if `size` bytes fit there, or else a new one; locked.
Buffer page_with_room(Relation table, Size size) {
    if (const BlockNumber pages = RelationGetNumberOfBlocks(table)) {
        const Buffer last = ReadBuffer(table, pages - 1);
        LockBuffer(last, BUFFER_LOCK_EXCLUSIVE);
        Page page = BufferGetPage(last);
        if (PageIsNew(page) || PageGetHeapFreeSpace(page) >= MAXALIGN(size)) return last;
        UnlockReleaseBuffer(last);
    }
    const Buffer added = ReadBuffer(table, P_NEW);
    LockBuffer(added, BUFFER_LOCK_EXCLUSIVE);
    return added;
}

}  // namespace

Oid find_internal_table(Oid& known, const char* name) {
    if (known == InvalidOid || !SearchSysCacheExists1(RELOID, ObjectIdGetDatum(known))) {
        const Oid schema = internal_schema();
        known = schema != InvalidOid ? get_relname_relid(name, schema) : InvalidOid;
    }
    return known;
}

XLogRecPtr append_frozen(Relation table, HeapTuple tuple) {
    freeze(tuple);
    LockRelationForExtension(table, ExclusiveLock);
    const Buffer buffer = page_with_room(table, tuple->t_len);
    const bool is_new = PageIsNew(BufferGetPage(buffer));
    GenericXLogState* change = GenericXLogStart(table);
    Page page = GenericXLogRegisterBuffer(change, buffer, is_new ? GENERIC_XLOG_FULL_IMAGE : 0);
    if (is_new) PageInit(page, BLCKSZ, 0);
    const OffsetNumber offset = PageGetMaxOffsetNumber(page) + 1;
    ItemPointerSet(&tuple->t_data->t_ctid, BufferGetBlockNumber(buffer), offset);
    if (PageAddItem(page, reinterpret_cast<char*>(tuple->t_data), tuple->t_len, offset, false,
                    true) != offset) {
        elog(ERROR, "could not add a row to %s", RelationGetRelationName(table));
    }
    const XLogRecPtr written = GenericXLogFinish(change);
    UnlockReleaseBuffer(buffer);
    UnlockRelationForExtension(table, ExclusiveLock);
    heap_freetuple(tuple);
    return written;
}

}  // namespace snowflake
