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

enum Column : AttrNumber { kNode = 1, kLane, kUpTo, kIds, kColumnCount = kIds };

// _snowflake.given_ids and its index. Rows are read as they are now, at any isolation level.
class Record {
public:
    explicit Record(LOCKMODE mode = AccessShareLock) {
        static Oid table = InvalidOid;
        static Oid index = InvalidOid;
        relation = table != InvalidOid ? try_table_open(table, mode) : nullptr;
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
            relation = table_open(table, mode);
        }
        index_ = index_open(index, AccessShareLock);
    }

    void close() {
        index_close(index_, NoLock);
        table_close(relation, NoLock);
    }

    // Calls `visit` with a lane's rows in order, from the one that `id` belongs in, until it
    // returns false.
    template <typename Visit>
    void scan_lane(int64_t node, int lane, int64_t id, Visit visit) {
        ScanKeyData keys[3];
        ScanKeyInit(&keys[0], kNode, BTEqualStrategyNumber, F_INT8EQ, Int64GetDatum(node));
        ScanKeyInit(&keys[1], kLane, BTEqualStrategyNumber, F_INT4EQ, Int32GetDatum(lane));
        ScanKeyInit(&keys[2], kUpTo, BTGreaterEqualStrategyNumber, F_INT8GE, Int64GetDatum(id));
        SysScanDesc rows = systable_beginscan_ordered(relation, index_, SnapshotSelf, 3, keys);
        while (HeapTuple row = systable_getnext_ordered(rows, ForwardScanDirection)) {
            CHECK_FOR_INTERRUPTS();
            if (!visit(row)) break;
        }
        systable_endscan_ordered(rows);
    }

    Datum field(HeapTuple row, Column column) const {
        bool is_null = false;
        return heap_getattr(row, column, RelationGetDescr(relation), &is_null);
    }

    void add_ids(HeapTuple row, MemoryContext memory, IdList& list) const {
        const Datum stored = field(row, kIds);
        ArrayType* array = DatumGetArrayTypeP(stored);
        const auto* ids = reinterpret_cast<const int64_t*>(ARR_DATA_PTR(array));
        const int count = ARR_NDIM(array) == 1 && !ARR_HASNULL(array) ? ARR_DIMS(array)[0] : 0;
        for (int i = 0; i < count; ++i) list.add(memory, ids[i]);
        if (PointerGetDatum(array) != stored) pfree(array);
    }

    Relation relation;

private:
    Relation index_;
};

// Up to kIdsPerRow.
ArrayType* array_of(const int64_t* ids, int count) {
    Datum elements[kIdsPerRow];
    for (int i = 0; i < count; ++i) elements[i] = Int64GetDatum(ids[i]);
    return construct_array(elements, count, INT8OID, sizeof(int64), FLOAT8PASSBYVAL,
                           TYPALIGN_DOUBLE);
}

// Inserts sorted IDs as rows of even size. `lane` holds the columns before up_to.
void insert_rows(Record& record, const Datum (&lane)[2], const IdList& ids, int64_t up_to) {
    const size_t rows = (ids.size() + kIdsPerRow - 1) / kIdsPerRow;
    const int64_t* next = ids.begin();
    for (size_t left = rows; left > 0; --left) {
        CHECK_FOR_INTERRUPTS();
        const auto count = static_cast<int>((ids.end() - next) / left);
        ArrayType* array = array_of(next, count);
        next += count;
        Datum values[kColumnCount] = {lane[0], lane[1], Int64GetDatum(left == 1 ? up_to : next[-1]),
                                      PointerGetDatum(array)};
        bool nulls[kColumnCount] = {};
        HeapTuple row = heap_form_tuple(RelationGetDescr(record.relation), values, nulls);
        CatalogTupleInsert(record.relation, row);
        heap_freetuple(row);
        pfree(array);
    }
}

}  // namespace

bool GivenIds::given_earlier(int64_t id) {
    if (id < read_from_ || id > read_up_to_) read_around(id);
    return earlier_.contains(id);
}

// Reads one row at a time, until that has cost as much as reading them all would.
void GivenIds::read_around(int64_t id) {
    Record record;
    if (probes_left_ < 0)
        probes_left_ = RelationGetNumberOfBlocks(record.relation) * kProbesPerPageRead;
    const bool reads_all = probes_left_-- == 0;
    read_up_to_ = -1;  // should this fail
    earlier_.clear();
    int64_t up_to = -1;
    record.scan_lane(node_, lane_, reads_all ? 0 : id, [&](HeapTuple row) {
        record.add_ids(row, memory_, earlier_);
        up_to = DatumGetInt64(record.field(row, kUpTo));
        return reads_all;
    });
    record.close();
    const bool knows_all = reads_all || up_to < 0;  // only an empty lane lacks a last row
    read_from_ = knows_all ? 0 : id;
    read_up_to_ = knows_all ? INT64_MAX : up_to;
}

void GivenIds::record() {
    if (own_.size() == 0) return;
    own_.sort();
    own_.cut_at(std::unique(own_.begin(), own_.end()));  // a dump may have one for several tables
    const Datum lane[] = {Int64GetDatum(node_), Int32GetDatum(lane_)};
    Record record(RowExclusiveLock);
    IdList merged;
    for (const int64_t* next = own_.begin(); next != own_.end();) {
        int64_t up_to = INT64_MAX;
        merged.clear();
        record.scan_lane(node_, lane_, *next, [&](HeapTuple row) {
            up_to = DatumGetInt64(record.field(row, kUpTo));
            record.add_ids(row, memory_, merged);
            CatalogTupleDelete(record.relation, &row->t_self);
            return false;
        });
        if (merged.size() == 0) {  // a new lane
            insert_rows(record, lane, own_, up_to);
            break;
        }
        for (; next != own_.end() && *next <= up_to; ++next) merged.add(memory_, *next);
        merged.sort();
        insert_rows(record, lane, merged, up_to);
    }
    record.close();
    CommandCounterIncrement();  // another layout's IDs may go into the same rows
}

// Each row is gone again at once. A subscriber gets only its insert, and takes that for a dump's.
void publish_ids(int lane, const IdList& ids) {
    if (ids.size() == 0) return;
    Relation table =
        table_open(get_relname_relid("restored_ids", internal_schema()), RowExclusiveLock);
    for (size_t first = 0; first < ids.size(); first += kIdsPerRow) {
        CHECK_FOR_INTERRUPTS();
        const auto count = static_cast<int>(std::min(kIdsPerRow, ids.size() - first));
        ArrayType* array = array_of(ids.begin() + first, count);
        Datum values[] = {0, 0, Int32GetDatum(lane), PointerGetDatum(array)};
        bool nulls[] = {true, true, false, false};
        HeapTuple row = heap_form_tuple(RelationGetDescr(table), values, nulls);
        CatalogTupleInsert(table, row);
        CommandCounterIncrement();
        CatalogTupleDelete(table, &row->t_self);
        heap_freetuple(row);
        pfree(array);
    }
    table_close(table, NoLock);
}

}  // namespace snowflake
