#include <new>

#include "core/generator/node.h"

#include "pg/import/table_ids.h"

#include "pg/base/nodes.h"
#include "pg/base/problem.h"

namespace snowflake {
namespace {

constexpr int64_t kProbesPerPageRead = 4;

struct Part {
    Oid table;
    AttrNumber column;
    Oid index;  // one that starts with the column, or InvalidOid
};

void refuse_foreign_table(Relation table) {
    if (table->rd_rel->relkind != RELKIND_FOREIGN_TABLE) return;
    report(
        {ERRCODE_FEATURE_NOT_SUPPORTED,
         psprintf(R"(cannot check IDs against foreign table "%s")", RelationGetRelationName(table)),
         "Its rows are part of the table, but are stored elsewhere.",
         "Import on the server that stores the rows."});
}

// Calls `visit` with the ID of each row, or only of those that hold `*wanted`.
template <typename Visit>
void scan(const Part& part, const int64_t* wanted, Visit visit) {
    Relation table = table_open(part.table, AccessShareLock);
    SnapshotData not_dead{};
    InitNonVacuumableSnapshot(not_dead, GlobalVisTestFor(table));
    ScanKeyData key;
    if (wanted != nullptr) {
        ScanKeyInit(&key, part.column, BTEqualStrategyNumber, F_INT8EQ, Int64GetDatum(*wanted));
    }
    SysScanDesc rows = systable_beginscan(table, part.index, wanted != nullptr, &not_dead,
                                          wanted != nullptr ? 1 : 0, &key);
    while (HeapTuple row = systable_getnext(rows)) {
        CHECK_FOR_INTERRUPTS();
        bool is_null = false;
        const Datum id = heap_getattr(row, part.column, RelationGetDescr(table), &is_null);
        if (!is_null) visit(DatumGetInt64(id));
    }
    systable_endscan(rows);
    table_close(table, NoLock);
}

}  // namespace

Oid index_on(Relation table, AttrNumber column) {
    const List* indexes = RelationGetIndexList(table);
    for (int i = 0; i < list_length(indexes); ++i) {
        Relation index = index_open(list_nth_oid(indexes, i), AccessShareLock);
        const bool serves = index->rd_index->indisvalid &&
                            index->rd_index->indkey.values[0] == column &&
                            index->rd_opfamily[0] == INTEGER_BTREE_FAM_OID &&
                            RelationGetIndexPredicate(index) == NIL;
        index_close(index, NoLock);
        if (serves) return list_nth_oid(indexes, i);
    }
    return InvalidOid;
}

struct TableIds::Range {
    int64_t from;
    Oid partition;  // InvalidOid for a gap
    TableIds* ids;  // made when first needed
};

TableIds::TableIds(const ImportTarget& target, Oid table) : target_(target) {
    if (target.is_recorded) return;
    const char* key = get_attname(target.table, target.column, false);
    Relation relation = try_table_open(table, AccessShareLock);
    if (relation == nullptr) return;  // a partition that has just been dropped
    if (table == target.table) elsewhere_ = StoredElsewhere::of(target);
    if (elsewhere_ == nullptr && !find_ranges(relation, key)) find_parts(table, key);
    table_close(relation, NoLock);
}

bool TableIds::find_ranges(Relation table, const char* key) {
    const PartitionKeyData* split = RelationGetPartitionKey(table);
    if (split == nullptr || split->strategy != PARTITION_STRATEGY_RANGE || split->partnatts != 1 ||
        split->partattrs[0] != get_attnum(RelationGetRelid(table), key) ||
        split->partopfamily[0] != INTEGER_BTREE_FAM_OID) {
        return false;
    }
    const PartitionDescData* partitions = RelationGetPartitionDesc(table, false);
    const PartitionBoundInfoData* bounds = partitions->boundinfo;
    if (partitions->nparts == 0) return false;
    ranges_ = static_cast<Range*>(palloc((bounds->ndatums + 1) * sizeof(Range)));
    // indexes[i + 1] is the partition that starts at bound i.
    for (int i = -1; i < bounds->ndatums; ++i) {
        const auto kind = i < 0 ? PARTITION_RANGE_DATUM_MINVALUE : bounds->kind[i][0];
        if (kind == PARTITION_RANGE_DATUM_MAXVALUE) break;
        const int index = bounds->ndatums > 0 && bounds->indexes[i + 1] >= 0
                              ? bounds->indexes[i + 1]
                              : bounds->default_index;
        ranges_[range_count_++] = {
            kind == PARTITION_RANGE_DATUM_VALUE ? DatumGetInt64(bounds->datums[i][0]) : INT64_MIN,
            index >= 0 ? partitions->oids[index] : InvalidOid};
    }
    return true;
}

bool TableIds::range_contains(int64_t id) {
    Range& range = std::partition_point(ranges_, ranges_ + range_count_,
                                        [id](const Range& each) { return each.from <= id; })[-1];
    if (range.partition == InvalidOid) return false;
    if (range.ids == nullptr) {
        MemoryContext caller = MemoryContextSwitchTo(memory_);
        range.ids = new (palloc(sizeof(TableIds))) TableIds(target_, range.partition);
        MemoryContextSwitchTo(caller);
    }
    return range.ids->contains(id);
}

void TableIds::find_parts(Oid root, const char* key) {
    const List* tables = find_all_inheritors(root, AccessShareLock, nullptr);
    bool all_indexed = true;
    for (int i = 0; i < list_length(tables); ++i) {
        Relation table = table_open(list_nth_oid(tables, i), NoLock);
        refuse_foreign_table(table);
        const bool is_map = table->rd_rel->relkind == RELKIND_MATVIEW;  // of the copy method
        const bool stores_rows = is_map || (table->rd_rel->relkind == RELKIND_RELATION &&
                                            (i == 0 || !RELATION_IS_OTHER_TEMP(table)));
        if (const BlockNumber pages = stores_rows ? RelationGetNumberOfBlocks(table) : 0) {
            const AttrNumber column = get_attnum(RelationGetRelid(table), key);
            const Part part{RelationGetRelid(table), column, index_on(table, column)};
            parts_ = lappend(parts_, shallow_copy(&part));
            // A migration's memory must not grow with its map.
            probes_left_ += is_map ? INT64_MAX : pages * kProbesPerPageRead;
            all_indexed = all_indexed && part.index != InvalidOid;
        }
        table_close(table, NoLock);
    }
    if (!all_indexed) probes_left_ = 0;
}

bool TableIds::contains(int64_t id) {
    if (elsewhere_ != nullptr) return elsewhere_->contains(id);
    if (ranges_ != nullptr) return range_contains(id);
    if (!all_read_ && probes_left_ <= 0) read_all();
    if (all_read_) return all_.contains(id);
    probes_left_ -= list_length(parts_);
    bool found = false;
    for (const Part* part : Each<Part>{parts_}) scan(*part, &id, [&](int64_t) { found = true; });
    return found;
}

void TableIds::read_all() {
    const int64_t mask = node_mask(target_.slots.layout);
    all_.clear();
    for (const Part* part : Each<Part>{parts_}) {
        scan(*part, nullptr, [&](int64_t id) {
            if ((id & mask) == target_.slots.node_bits) all_.add(memory_, id);
        });
    }
    all_.sort();
    all_read_ = true;
}

}  // namespace snowflake
