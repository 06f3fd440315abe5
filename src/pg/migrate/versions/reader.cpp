#include "pg/migrate/versions/reader.h"

namespace snowflake {
namespace {

FullTransactionId with_epoch(TransactionId xid) {
    const FullTransactionId next = ReadNextFullTransactionId();
    const uint32 age = XidFromFullTransactionId(next) - xid;
    return FullTransactionIdFromU64(U64FromFullTransactionId(next) - age);
}

// No other transaction ever saw it.
bool was_never_committed(TransactionId xmin, TransactionId xmax) {
    return xmin == xmax ||
           (TransactionIdIsCurrentTransactionId(xmax) && TransactionIdIsCurrentTransactionId(xmin));
}

// A frozen row's raw xmin may be from before a wraparound.
TransactionId xmin_of(const HeapTupleHeaderData* header) {
    return HeapTupleHeaderGetXmin(header);
}

}  // namespace

TransactionId later_xid(TransactionId a, TransactionId b) {
    return TransactionIdPrecedes(a, b) ? b : a;
}

// As VACUUM would choose. Freezing younger rows would cancel a standby's queries for nothing.
TransactionId oldest_kept_xid(Relation table) {
    const int age = Min(vacuum_freeze_min_age, autovacuum_freeze_max_age / 2);
    const TransactionId limit = GetOldestNonRemovableTransactionId(table) - age;
    return later_xid(table->rd_rel->relfrozenxid, Max(limit, FirstNormalTransactionId));
}

// As a standby's feedback does for its sender.
void hold_horizon(Relation table) {
    const TransactionId horizon = GetOldestNonRemovableTransactionId(table);
    LWLockAcquire(ProcArrayLock, LW_EXCLUSIVE);
    if (TransactionIdPrecedes(horizon, MyProc->xmin)) MyProc->xmin = horizon;
    LWLockRelease(ProcArrayLock);
}

// Replaying this record does nothing else, and touches no page.
void end_standby_snapshots(Relation table, TransactionId xid) {
    if (!TransactionIdIsNormal(xid) || !RelationIsPermanent(table) || !XLogStandbyInfoActive())
        return;
    xl_btree_reuse_page record{file_of(table), 0, with_epoch(xid)};
    XLogBeginInsert();
    XLogRegisterData(reinterpret_cast<char*>(&record), SizeOfBtreeReusePage);
    XLogInsert(RM_BTREE_ID, XLOG_BTREE_REUSE_PAGE);
}

// Without HEAP_KEYS_UPDATED a foreign key's check could lock this version, and not its successor.
void set_xmax(HeapTupleHeader header, TransactionId xmax, bool was_updated) {
    header->t_infomask &= ~HEAP_XMAX_BITS;
    header->t_infomask2 &= ~HEAP2_XACT_MASK;
    HeapTupleHeaderSetXmax(header, xmax);
    if (!TransactionIdIsValid(xmax)) {
        header->t_infomask |= HEAP_XMAX_INVALID;
        return;
    }
    header->t_infomask2 |= HEAP_KEYS_UPDATED;
    if (!TransactionIdIsCurrentTransactionId(xmax)) header->t_infomask |= HEAP_XMAX_COMMITTED;
    if (was_updated) HeapTupleHeaderSetMovedPartitions(header);
}

VersionReader* VersionReader::open(Relation table, Snapshot snapshot, TransactionId freeze_before) {
    auto* self = static_cast<VersionReader*>(palloc(sizeof(VersionReader)));
    self->table = table;
    self->snapshot = snapshot;
    self->freeze_before = freeze_before;
    self->horizon = later_xid(GetOldestNonRemovableTransactionId(table), freeze_before);
    self->newest_lost = InvalidTransactionId;
    self->pages = RelationGetNumberOfBlocks(table);
    self->strategy = GetAccessStrategy(BAS_BULKREAD);
    return self;
}

void VersionReader::close() {
    end_standby_snapshots(table, newest_lost);
    FreeAccessStrategy(strategy);
    pfree(this);
}

void VersionReader::leave_out(const Version& version) {
    if (!was_never_committed(xmin_of(version.row.t_data), version.xmax()))
        newest_lost = later_xid(newest_lost, version.xmax());
}

// A snapshot that sees a version's removal sees that it was made.
Fate VersionReader::judge(HeapTuple row, Buffer buffer, TransactionId* xmax) const {
    if (HeapTupleSatisfiesVisibility(row, snapshot, buffer)) return Fate::kLive;
    const HTSV_Result state = HeapTupleSatisfiesVacuum(row, horizon, buffer);
    if (state == HEAPTUPLE_LIVE || state == HEAPTUPLE_INSERT_IN_PROGRESS ||
        HeapTupleHeaderXminInvalid(row->t_data))
        return Fate::kAbsent;
    const TransactionId remover = HeapTupleHeaderGetUpdateXid(row->t_data);
    if (state == HEAPTUPLE_DELETE_IN_PROGRESS ? !TransactionIdIsCurrentTransactionId(remover)
                                              : XidInMVCCSnapshot(remover, snapshot))
        return Fate::kAbsent;
    *xmax = remover;
    const bool is_gone =
        state == HEAPTUPLE_DEAD || was_never_committed(xmin_of(row->t_data), remover);
    return is_gone ? Fate::kGone : Fate::kPast;
}

void VersionReader::settle_header(HeapTuple row, TransactionId xmax) {
    HeapTupleHeader header = row->t_data;
    const TransactionId xmin = xmin_of(header);
    if (TransactionIdIsNormal(xmin) && TransactionIdPrecedes(xmin, freeze_before)) {
        HeapTupleHeaderSetXminFrozen(header);
        newest_lost = later_xid(newest_lost, xmin);
    }
    set_xmax(header, xmax, !ItemPointerEquals(&header->t_ctid, &row->t_self));
}

int VersionReader::read_items(BlockNumber number, OffsetNumber first, OffsetNumber last) {
    if (number >= pages) return 0;
    const Buffer buffer = ReadBufferExtended(table, MAIN_FORKNUM, number, RBM_NORMAL, strategy);
    LockBuffer(buffer, BUFFER_LOCK_SHARE);
    Page shared = BufferGetPage(buffer);
    last = Min(last, PageGetMaxOffsetNumber(shared));
    TransactionId xmaxes[MaxHeapTuplesPerPage];
    int count = 0;
    for (OffsetNumber offset = first; offset <= last; offset++) {
        ItemId item = PageGetItemId(shared, offset);
        if (!ItemIdIsNormal(item)) continue;
        HeapTuple row = &versions[count].row;
        *row = {ItemIdGetLength(item),
                {},
                RelationGetRelid(table),
                reinterpret_cast<HeapTupleHeader>(PageGetItem(shared, item))};
        ItemPointerSet(&row->t_self, number, offset);
        xmaxes[count] = InvalidTransactionId;
        versions[count].fate =
            PageIsAllVisible(shared) ? Fate::kLive : judge(row, buffer, &xmaxes[count]);
        row->t_data = reinterpret_cast<HeapTupleHeader>(page.data + ItemIdGetOffset(item));
        if (versions[count].fate != Fate::kAbsent) count++;
    }
    memcpy(page.data, shared, BLCKSZ);
    UnlockReleaseBuffer(buffer);
    for (int i = 0; i < count; i++) settle_header(&versions[i].row, xmaxes[i]);
    return count;
}

int VersionReader::read_page(BlockNumber number) {
    return read_items(number, FirstOffsetNumber, MaxHeapTuplesPerPage);
}

const Version& VersionReader::read(ItemPointer address) {
    if (read_items(ItemPointerGetBlockNumber(address), address->ip_posid, address->ip_posid) == 0)
        versions[0].fate = Fate::kAbsent;
    return versions[0];
}

}  // namespace snowflake
