#include "pg/generator/reservations.h"

#include "pg/base/extension.h"

namespace snowflake {
namespace {

HeapTuple frozen_row(Relation table, const Reservation& row, Bytes runs) {
    text* packed = cstring_to_text_with_len(
        runs.size > 0 ? reinterpret_cast<const char*>(runs.data) : "", runs.size);
    Datum values[] = {Int64GetDatum(row.series.epoch_ms),
                      Int64GetDatum(row.series.shape),
                      Int64GetDatum(row.series.node_bits),
                      Int64GetDatum(row.first_tick),
                      Int64GetDatum(row.end_tick),
                      Int64GetDatum(row.first_sequence),
                      Int64GetDatum(row.end_sequence),
                      UInt64GetDatum(row.transaction),
                      PointerGetDatum(packed)};
    bool nulls[lengthof(values)] = {};
    if (RelationGetNumberOfAttributes(table) != lengthof(values)) {
        ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                errmsg("table _snowflake.reserved_ids has been altered"),
                errhint("Dump the database, and restore it."));
    }
    HeapTuple tuple = heap_form_tuple(RelationGetDescr(table), values, nulls);
    pfree(packed);
    tuple->t_data->t_infomask &= ~HEAP_XACT_MASK;
    tuple->t_data->t_infomask2 &= ~HEAP2_XACT_MASK;
    HeapTupleHeaderSetXmin(tuple->t_data, FrozenTransactionId);
    HeapTupleHeaderSetXmax(tuple->t_data, InvalidTransactionId);
    HeapTupleHeaderSetCmin(tuple->t_data, FirstCommandId);
    tuple->t_data->t_infomask |= HEAP_XMIN_FROZEN | HEAP_XMAX_INVALID;
    return tuple;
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

Oid Reservations::find() {
    static Oid table = InvalidOid;
    if (table == InvalidOid || !SearchSysCacheExists1(RELOID, ObjectIdGetDatum(table))) {
        const Oid schema = internal_schema();
        table = schema != InvalidOid ? get_relname_relid("reserved_ids", schema) : InvalidOid;
    }
    return table;
}

Reservations::Reservations(LOCKMODE mode) {
    const Oid table = find();
    if (table == InvalidOid) ask_for_update();
    relation = table_open(table, mode);
}

XLogRecPtr Reservations::append(const Reservation& row, Bytes runs) {
    HeapTuple tuple = frozen_row(relation, row, runs);
    LockRelationForExtension(relation, ExclusiveLock);
    const Buffer buffer = page_with_room(relation, tuple->t_len);
    const bool is_new = PageIsNew(BufferGetPage(buffer));
    GenericXLogState* change = GenericXLogStart(relation);
    Page page = GenericXLogRegisterBuffer(change, buffer, is_new ? GENERIC_XLOG_FULL_IMAGE : 0);
    if (is_new) PageInit(page, BLCKSZ, 0);
    const OffsetNumber offset = PageGetMaxOffsetNumber(page) + 1;
    ItemPointerSet(&tuple->t_data->t_ctid, BufferGetBlockNumber(buffer), offset);
    if (PageAddItem(page, reinterpret_cast<char*>(tuple->t_data), tuple->t_len, offset, false,
                    true) != offset) {
        elog(ERROR, "could not add a row to _snowflake.reserved_ids");
    }
    const XLogRecPtr written = GenericXLogFinish(change);
    UnlockReleaseBuffer(buffer);
    UnlockRelationForExtension(relation, ExclusiveLock);
    heap_freetuple(tuple);
    return written;
}

}  // namespace snowflake
