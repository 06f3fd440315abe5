#include "pg/migrate/copy/places.h"

namespace snowflake {
namespace {

constexpr int64 kHeaderPage = -1;
constexpr int64 kNoPage = -2;

// Rows that are neighbours both in the source and in the copy. A page usually has two runs.
struct Run {
    OffsetNumber first_origin;
    uint16 rows;
    ItemPointerData first_place;
};

bool continues(const Run& run, int origin, const ItemPointerData& place) {
    return origin == run.first_origin + run.rows &&
           ItemPointerGetBlockNumber(&place) == ItemPointerGetBlockNumber(&run.first_place) &&
           place.ip_posid == run.first_place.ip_posid + run.rows;
}

}  // namespace

void Places::create(Relation source) {
    TupleDesc columns = CreateTemplateTupleDesc(2);
    TupleDescInitEntry(columns, 1, "page", INT8OID, -1, 0);
    TupleDescInitEntry(columns, 2, "runs", BYTEAOID, -1, 0);
    TupleDescAttr(columns, 1)->attstorage = TYPSTORAGE_PLAIN;
    add_key_index(create_work_table({"places", RelationGetRelid(source), source->rd_rel->relowner,
                                     columns, source->rd_rel->relpersistence}),
                  1, true);
}

Places* Places::open(Oid source, LOCKMODE mode) {
    auto* self = static_cast<Places*>(palloc0(sizeof(Places)));
    self->table = open_work_table("places", source, mode);
    const char* index = psprintf("%s_page_idx", RelationGetRelationName(self->table));
    self->index = get_relname_relid(index, RelationGetNamespace(self->table));
    List* indexes = RelationGetIndexList(self->table);
    if (list_length(indexes) != 1 || linitial_oid(indexes) != self->index)
        ereport(
            ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
            errmsg("the indexes of \"%s\" have been changed", RelationGetRelationName(self->table)),
            errhint("Abort the migration, and start it again."));
    self->page = kNoPage;
    self->first_new_page = PG_INT64_MAX;
    return self;
}

void Places::close() {
    if (writer != nullptr) writer->close();
    table_close(table, NoLock);
}

bytea* Places::read(int64 key, ItemPointer found_at) {
    ScanKeyData condition;
    ScanKeyInit(&condition, 1, BTEqualStrategyNumber, F_INT8EQ, Int64GetDatum(key));
    SysScanDesc scan = systable_beginscan(table, index, true, GetActiveSnapshot(), 1, &condition);
    HeapTuple row = systable_getnext(scan);
    bytea* data = nullptr;
    ItemPointerSetInvalid(found_at);
    if (HeapTupleIsValid(row)) {
        bool is_null = false;
        data = DatumGetByteaPCopy(heap_getattr(row, 2, RelationGetDescr(table), &is_null));
        *found_at = row->t_self;
    }
    systable_endscan(scan);
    return data;
}

void Places::write(int64 key, ItemPointer replaced, const void* data, Size bytes) {
    if (ItemPointerIsValid(replaced)) simple_heap_delete(table, replaced);
    if (bytes == 0) return;
    if (writer == nullptr) {
        MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(this));
        writer = RowWriter::open(table);
        MemoryContextSwitchTo(caller);
    }
    text* runs = cstring_to_text_with_len(static_cast<const char*>(data), static_cast<int>(bytes));
    Datum values[] = {Int64GetDatum(key), PointerGetDatum(runs)};
    bool nulls[] = {false, false};
    writer->add(values, nulls);
    pfree(runs);
}

bool Places::read_header(CopyHeader* header) {
    ItemPointerData found_at;
    const bytea* data = read(kHeaderPage, &found_at);
    if (data == nullptr || VARSIZE(data) != VARHDRSZ + sizeof(CopyHeader)) return false;
    memcpy(header, VARDATA(data), sizeof(CopyHeader));
    return true;
}

void Places::write_header(const CopyHeader& header) {
    ItemPointerData found_at;
    read(kHeaderPage, &found_at);
    write(kHeaderPage, &found_at, &header, sizeof header);
    flush();
}

void Places::put_page_away() {
    if (!is_changed) return;
    Run runs[MaxHeapTuplesPerPage];
    Size count = 0;
    for (int origin = FirstOffsetNumber; origin <= MaxHeapTuplesPerPage; origin++) {
        if (!ItemPointerIsValid(&places[origin])) continue;
        if (count > 0 && continues(runs[count - 1], origin, places[origin]))
            runs[count - 1].rows++;
        else
            runs[count++] = {static_cast<OffsetNumber>(origin), 1, places[origin]};
    }
    write(page, &stored_at, runs, count * sizeof(Run));
    is_changed = false;
}

ItemPointer Places::entry(ItemPointer origin) {
    const int64 wanted = ItemPointerGetBlockNumberNoCheck(origin);
    if (wanted < page || origin->ip_posid < 1 || origin->ip_posid > MaxHeapTuplesPerPage)
        elog(ERROR, "row (%lld,%u) is out of order", static_cast<long long>(wanted),
             origin->ip_posid);
    if (wanted == page) return &places[origin->ip_posid];

    put_page_away();
    page = wanted;
    memset(places, 0, sizeof places);
    ItemPointerSetInvalid(&stored_at);
    if (bytea* data = page < first_new_page ? read(page, &stored_at) : nullptr) {
        const auto* runs = reinterpret_cast<const Run*>(VARDATA(data));
        for (Size i = 0; i < (VARSIZE(data) - VARHDRSZ) / sizeof(Run); i++) {
            if (runs[i].first_origin + runs[i].rows > MaxHeapTuplesPerPage + 1)
                elog(ERROR, "\"%s\" is corrupted", RelationGetRelationName(table));
            for (int row = 0; row < runs[i].rows; row++) {
                places[runs[i].first_origin + row] = runs[i].first_place;
                places[runs[i].first_origin + row].ip_posid += row;
            }
        }
        pfree(data);
    }
    return &places[origin->ip_posid];
}

ItemPointerData Places::get(ItemPointer origin) {
    return *entry(origin);
}

void Places::set(ItemPointer origin, ItemPointerData place) {
    *entry(origin) = place;
    is_changed = true;
}

void Places::flush() {
    put_page_away();
    page = kNoPage;
    first_new_page = PG_INT64_MAX;
    if (writer != nullptr) writer->flush();
    see_own_writes();
}

}  // namespace snowflake
