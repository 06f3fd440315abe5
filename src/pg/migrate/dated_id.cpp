// Gives a key that is written during an online renumbering an ID for its row's time.
//
// A slot is tick * (IDs a tick) + sequence, under the key's worker number. The ID is new because:
//
//   The map does not have it.     Its index on new_id is searched, also for uncommitted entries.
//   Nobody is about to add it.    The slot stays locked until this session takes another, or its
//                                 transaction ends. A locked slot is passed over, so nobody waits.
//   The generator cannot give it. It lies in a tick before that of an ID which has been generated.
//
// Rows do not arrive in the order of their times, and an ID is never changed. So a row starts to
// search at a slot that rises with its time within the tick, which leaves room for earlier rows.
#include "pg/migrate/owner.h"
#include "pg/types/layout_type.h"

using namespace snowflake;

namespace {

struct Slots {
    const Layout& layout;
    int64 worker_bits;  // an ID's fields other than the time and the sequence
    Relation map;
    Relation index;

    int64 per_tick() const { return layout.capacity(kSequence); }

    int64 id_of(int64 slot) const {
        return layout.first_id_of(slot / per_tick()) | worker_bits |
               (slot % per_tick()) << layout.shift[kSequence];
    }

    bool is_free(int64 slot) const {
        CHECK_FOR_INTERRUPTS();
        SnapshotData dirty;
        InitDirtySnapshot(dirty);
        ScanKeyData key;
        ScanKeyInit(&key, 1, BTEqualStrategyNumber, F_INT8EQ, Int64GetDatum(id_of(slot)));
        TupleTableSlot* row = table_slot_create(map, nullptr);
        IndexScanDesc scan = begin_index_scan(map, index, &dirty, 1);
        index_rescan(scan, &key, 1, nullptr, 0);
        const bool is_taken = index_getnext_slot(scan, ForwardScanDirection, row);
        index_endscan(scan);
        ExecDropSingleTupleTableSlot(row);
        return !is_taken;
    }
};

// What a statement has given last. Its entries may not have reached the map yet.
struct LastGiven {
    Oid map;
    TimestampTz time;
    int64 slot;
};

int64 worker_bits_of(int64 id, const Layout& layout) {
    return id & layout.last_id_of(0) &
           ~((layout.capacity(kSequence) - 1) << layout.shift[kSequence]);
}

Relation open_new_id_index(Relation map) {
    const List* indexes = RelationGetIndexList(map);
    for (int i = 0; i < list_length(indexes); i++) {
        Relation index = index_open(list_nth_oid(indexes, i), AccessShareLock);
        const auto* form = index->rd_index;
        if (index->rd_rel->relam == BTREE_AM_OID && form->indisunique && form->indisvalid &&
            form->indnkeyatts == 1 && form->indkey.values[0] == 2 &&
            index->rd_opcintype[0] == INT8OID &&
            heap_attisnull(index->rd_indextuple, Anum_pg_index_indpred, nullptr))
            return index;
        index_close(index, NoLock);
    }
    ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
            errmsg("\"%s\" has no unique index on its new IDs", RelationGetRelationName(map)),
            errhint("Abort the migration, and start it again."));
    pg_unreachable();
}

// The number at which a run of failures that begins at `first` ends, or `end` if it does not. It
// doubles its steps and then halves them, so a crowd of any size takes few tests.
template <typename Test>
int64 first_to_pass(int64 first, int64 end, Test passes) {
    int64 failed = first - 1;
    int64 passed = end;
    for (int64 step = 1; failed + 1 < passed && passed == end; step *= 2) {
        const int64 next = failed + Min(step, end - 1 - failed);
        (passes(next) ? passed : failed) = next;
    }
    while (failed + 1 < passed) {
        const int64 middle = failed + (passed - failed) / 2;
        (passes(middle) ? passed : failed) = middle;
    }
    return passed;
}

// A free slot from `first` on. If no tick below end_tick has one, it gives that tick's first.
int64 free_slot(const Slots& slots, int64 first, int64 end_tick) {
    const int64 per_tick = slots.per_tick();
    if (first / per_tick >= end_tick || slots.is_free(first)) return first;
    const int64 tick = first_to_pass(first / per_tick, end_tick, [&](int64 next) {
        return slots.is_free((next + 1) * per_tick - 1);
    });
    if (tick == end_tick) return tick * per_tick;
    return first_to_pass(Max(first, tick * per_tick), (tick + 1) * per_tick - 1,
                         [&](int64 next) { return slots.is_free(next); });
}

// The lock is that of a row at an offset which no page has. Slots that share one merely pass over
// each other. It belongs to the top transaction, so that any later statement can release it.
bool try_to_lock(Relation map, int64 slot) {
    static LOCKTAG held;
    const ResourceOwner caller = CurrentResourceOwner;
    CurrentResourceOwner = TopTransactionResourceOwner;
    if (held.locktag_type == LOCKTAG_TUPLE && holds_lock(held, ExclusiveLock))
        LockRelease(&held, ExclusiveLock, false);
    SET_LOCKTAG_TUPLE(held, MyDatabaseId, RelationGetRelid(map), static_cast<uint32>(slot),
                      static_cast<uint16>(slot >> 32 | 0x8000));
    const bool is_locked = LockAcquire(&held, ExclusiveLock, false, true) != LOCKACQUIRE_NOT_AVAIL;
    CurrentResourceOwner = caller;
    return is_locked;
}

// Times are spread over the lower half of their tick, or less if `crowd` rows must fit above them.
int64 preferred_slot(const Layout& layout, TimestampTz time, int64 crowd) {
    const int64 per_tick = layout.capacity(kSequence);
    const int64 tick = layout.tick_at(floor_unix_ms(time));
    if (tick < 0) return 0;
    const int64 into_us = time - to_timestamp(layout.tick_start_ms(tick));
    const int64 spread = into_us * per_tick / (int64{2000} * layout.tick_ms);
    return tick * per_tick + Min(spread, Max(per_tick - Max(crowd, 1), 0));
}

}  // namespace

// See steps/late_keys.sql for the arguments.
SNOWFLAKE_FUNCTION(snowflake_dated_id) {
    const Oid map_id = PG_GETARG_OID(0);
    const Layout& layout = layout_arg(fcinfo, 1);
    const int64 worker_bits = worker_bits_of(PG_GETARG_INT64(2), layout);
    const TimestampTz time = PG_GETARG_TIMESTAMPTZ(3);
    const int64 generated = PG_GETARG_INT64(5);
    require_owner(map_id);
    if (!layout.holds(generated)) PG_RETURN_NULL();
    const bool shares_tick = PG_GETARG_BOOL(6) && worker_bits_of(generated, layout) != worker_bits;
    const int64 end_tick = (generated >> layout.shift[kTime]) + (shares_tick ? 1 : 0);
    if (Max(layout.tick_at(floor_unix_ms(time)), 0) >= end_tick) PG_RETURN_NULL();

    if (fcinfo->flinfo->fn_extra == nullptr)
        fcinfo->flinfo->fn_extra =
            MemoryContextAllocZero(fcinfo->flinfo->fn_mcxt, sizeof(LastGiven));
    auto* last = static_cast<LastGiven*>(fcinfo->flinfo->fn_extra);
    int64 slot = preferred_slot(layout, time, PG_GETARG_INT64(4));
    if (last->map == map_id && time >= last->time) slot = Max(slot, last->slot + 1);

    Relation map = table_open(map_id, AccessShareLock);
    const Slots slots{layout, worker_bits, map, open_new_id_index(map)};
    const int64 end = end_tick * slots.per_tick();
    slot = free_slot(slots, slot, end_tick);
    while (slot < end && !(try_to_lock(map, slot) && slots.is_free(slot)))
        slot = free_slot(slots, slot + 1, end_tick);
    index_close(slots.index, NoLock);
    table_close(map, NoLock);
    *last = {map_id, time, slot};
    if (slot >= end) PG_RETURN_NULL();
    PG_RETURN_INT64(slots.id_of(slot));
}
