// A lane's IDs are kept sorted, and cut into rows. An ID belongs in the first row whose up_to is
// not below it, and the last row's up_to is the largest bigint. So a transaction rewrites only the
// rows that it adds to, and a look-up reads one.
#include "pg/import/given_ids.h"

#include "pg/base/extension.h"
#include "pg/base/problem.h"

namespace snowflake {
namespace {

constexpr size_t kIdsPerRow = 128;  // few enough never to be moved out of line
constexpr int64_t kProbesPerPageRead = 1;

enum Column : AttrNumber { kTable = 1, kKey, kLane, kUpTo, kIds, kColumnCount = kIds };

// _snowflake.given_ids and its index. Rows are read as they are now, at any isolation level.
class Record {
public:
    Record() {
        static Oid table = InvalidOid;
        static Oid index = InvalidOid;
        relation = table != InvalidOid ? try_table_open(table, RowExclusiveLock) : nullptr;
        if (relation == nullptr || !list_member_oid(RelationGetIndexList(relation), index)) {
            if (relation != nullptr) table_close(relation, NoLock);
            const Oid schema = internal_schema();
            table = get_relname_relid("given_ids", schema);
            index = get_relname_relid("given_ids_pkey", schema);
            if (table == InvalidOid || index == InvalidOid) {
                report({ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
                        "snowflake's record of imported IDs is missing",
                        "It must be the table _snowflake.given_ids, with its primary key.",
                        "Undo whatever renamed, moved or dropped it."});
            }
            relation = table_open(table, RowExclusiveLock);
        }
        index_ = index_open(index, AccessShareLock);
    }

    void close() {
        index_close(index_, NoLock);
        table_close(relation, NoLock);
    }

    // Calls `visit` with each row that matches, in the index's order, until it returns false.
    template <typename Visit>
    void scan(ScanKeyData* keys, int count, Visit visit) {
        SysScanDesc rows = systable_beginscan_ordered(relation, index_, SnapshotSelf, count, keys);
        while (HeapTuple row = systable_getnext_ordered(rows, ForwardScanDirection)) {
            CHECK_FOR_INTERRUPTS();
            if (!visit(row)) break;
        }
        systable_endscan_ordered(rows);
    }

    // The same for a lane, from the row that `id` belongs in.
    template <typename Visit>
    void scan_lane(Oid table, AttrNumber column, int lane, int64_t id, Visit visit) {
        ScanKeyData keys[4];
        ScanKeyInit(&keys[0], kTable, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(table));
        ScanKeyInit(&keys[1], kKey, BTEqualStrategyNumber, F_INT2EQ, Int16GetDatum(column));
        ScanKeyInit(&keys[2], kLane, BTEqualStrategyNumber, F_INT4EQ, Int32GetDatum(lane));
        ScanKeyInit(&keys[3], kUpTo, BTGreaterEqualStrategyNumber, F_INT8GE, Int64GetDatum(id));
        scan(keys, 4, visit);
    }

    Datum field(HeapTuple row, Column column) const {
        bool is_null = false;
        return heap_getattr(row, column, RelationGetDescr(relation), &is_null);
    }

    // Calls `visit` with the start and end of a row's IDs.
    template <typename Visit>
    void with_ids(HeapTuple row, Visit visit) const {
        const Datum stored = field(row, kIds);
        ArrayType* array = DatumGetArrayTypeP(stored);
        const auto* ids = reinterpret_cast<const int64_t*>(ARR_DATA_PTR(array));
        visit(ids, ids + (ARR_NDIM(array) == 1 && !ARR_HASNULL(array) ? ARR_DIMS(array)[0] : 0));
        if (PointerGetDatum(array) != stored) pfree(array);
    }

    Relation relation;

private:
    Relation index_;
};

enum class Probe : uint8_t { kEmptyLane, kAbsent, kFound };

Probe probe(Oid table, AttrNumber column, int lane, int64_t id) {
    Probe result = Probe::kEmptyLane;
    Record record;
    record.scan_lane(table, column, lane, id, [&](HeapTuple row) {
        record.with_ids(row, [&](auto begin, auto end) {
            result = std::binary_search(begin, end, id) ? Probe::kFound : Probe::kAbsent;
        });
        return false;
    });
    record.close();
    return result;
}

// Inserts sorted IDs as rows of even size. `lane` holds the columns before up_to.
void insert_rows(Record& record, const Datum (&lane)[3], const IdList& ids, int64_t up_to) {
    const size_t rows = (ids.size() + kIdsPerRow - 1) / kIdsPerRow;
    const int64_t* next = ids.begin();
    for (size_t left = rows; left > 0; --left) {
        CHECK_FOR_INTERRUPTS();
        const auto count = static_cast<int>((ids.end() - next) / left);
        Datum elements[kIdsPerRow];
        for (int i = 0; i < count; ++i) elements[i] = Int64GetDatum(*next++);
        ArrayType* array = construct_array(elements, count, INT8OID, sizeof(int64), FLOAT8PASSBYVAL,
                                           TYPALIGN_DOUBLE);
        Datum values[kColumnCount] = {lane[0], lane[1], lane[2],
                                      Int64GetDatum(left == 1 ? up_to : next[-1]),
                                      PointerGetDatum(array)};
        bool nulls[kColumnCount] = {};
        HeapTuple row = heap_form_tuple(RelationGetDescr(record.relation), values, nulls);
        CatalogTupleInsert(record.relation, row);
        heap_freetuple(row);
        pfree(array);
    }
}

// Nothing tells us when a table is dropped, so each new lane clears up after those that were.
void forget_dropped_tables(Record& record) {
    for (Oid table = InvalidOid;;) {
        ScanKeyData key;
        ScanKeyInit(&key, kTable, BTGreaterStrategyNumber, F_OIDGT, ObjectIdGetDatum(table));
        table = InvalidOid;
        record.scan(&key, 1, [&](HeapTuple row) {
            table = DatumGetObjectId(record.field(row, kTable));
            return false;
        });
        if (table == InvalidOid) return;
        AcceptInvalidationMessages();  // the table may be as new as its rows
        // The lock keeps two transactions from deleting the same rows.
        if (SearchSysCacheExists1(RELOID, ObjectIdGetDatum(table)) || !lock_lane(table, 0, false)) {
            continue;
        }
        ScanKeyInit(&key, kTable, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(table));
        record.scan(&key, 1, [&](HeapTuple row) {
            CatalogTupleDelete(record.relation, &row->t_self);
            return true;
        });
    }
}

}  // namespace

bool has_record(Oid table, AttrNumber column) {
    ScanKeyData keys[2];
    ScanKeyInit(&keys[0], kTable, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(table));
    ScanKeyInit(&keys[1], kKey, BTEqualStrategyNumber, F_INT2EQ, Int16GetDatum(column));
    bool found = false;
    Record record;
    record.scan(keys, 2, [&](HeapTuple) {
        found = true;
        return false;
    });
    record.close();
    return found;
}

bool is_recorded(Oid table, AttrNumber column, int lane, int64_t id) {
    return probe(table, column, lane, id) == Probe::kFound;
}

void clear_restored_ids() {
    Relation table =
        try_table_open(get_relname_relid("restored_ids", internal_schema()), RowExclusiveLock);
    if (table == nullptr) return;
    CommandCounterIncrement();
    SysScanDesc rows = systable_beginscan(table, InvalidOid, false, SnapshotSelf, 0, nullptr);
    while (HeapTuple row = systable_getnext(rows)) {
        CHECK_FOR_INTERRUPTS();
        CatalogTupleDelete(table, &row->t_self);
    }
    systable_endscan(rows);
    table_close(table, NoLock);
}

bool lock_lane(Oid table, int lane, bool wait) {
    // The server locks no relation as an object, so these tags are ours alone.
    LOCKTAG tag;
    SET_LOCKTAG_OBJECT(tag, MyDatabaseId, RelationRelationId, table, lane);
    // An ID outlives the rollback of its savepoint. After an error the server resets the owner.
    ResourceOwner caller = CurrentResourceOwner;
    CurrentResourceOwner = TopTransactionResourceOwner;
    const bool locked = LockAcquire(&tag, ExclusiveLock, false, !wait) != LOCKACQUIRE_NOT_AVAIL;
    if (locked) LockRelationOid(table, AccessShareLock);  // against DROP
    CurrentResourceOwner = caller;
    return locked;
}

GivenIds::GivenIds(Oid table, AttrNumber column, int lane)
    : table_(table), column_(column), lane_(lane) {
    Record record;
    probes_left_ = RelationGetNumberOfBlocks(record.relation) * kProbesPerPageRead;
    record.close();
}

bool GivenIds::given_earlier(int64_t id) {
    if (!all_read_ && probes_left_-- <= 0) read_all();
    if (all_read_) return earlier_.contains(id);
    const Probe result = probe(table_, column_, lane_, id);
    all_read_ = result == Probe::kEmptyLane;
    return result == Probe::kFound;
}

void GivenIds::read_all() {
    earlier_.clear();
    Record record;
    record.scan_lane(table_, column_, lane_, 0, [&](HeapTuple row) {
        record.with_ids(row, [&](auto begin, auto end) {
            std::for_each(begin, end, [&](int64_t id) { earlier_.add(memory_, id); });
        });
        return true;
    });
    record.close();
    all_read_ = true;
}

void GivenIds::record() {
    if (own_.size() == 0) return;
    own_.sort();
    const Datum lane[] = {ObjectIdGetDatum(table_), Int16GetDatum(column_), Int32GetDatum(lane_)};
    Record record;
    IdList merged;
    for (const int64_t* next = own_.begin(); next != own_.end();) {
        int64_t up_to = INT64_MAX;
        merged.clear();
        record.scan_lane(table_, column_, lane_, *next, [&](HeapTuple row) {
            up_to = DatumGetInt64(record.field(row, kUpTo));
            record.with_ids(row, [&](auto begin, auto end) {
                std::for_each(begin, end, [&](int64_t id) { merged.add(memory_, id); });
            });
            CatalogTupleDelete(record.relation, &row->t_self);
            return false;
        });
        if (merged.size() == 0) {  // a new lane
            forget_dropped_tables(record);
            insert_rows(record, lane, own_, up_to);
            break;
        }
        for (; next != own_.end() && *next <= up_to; ++next) merged.add(memory_, *next);
        merged.sort();
        insert_rows(record, lane, merged, up_to);
    }
    record.close();
    CommandCounterIncrement();  // another worker's IDs may go into the same rows
}

}  // namespace snowflake
