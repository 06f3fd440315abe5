// Gives each row of a table its new ID, and writes the pairs to the key's empty map.
//
// The window function _snowflake.renumbered_id() does the same in a query. But the server would put
// all rows aside a second time for it, and that takes longer than sorting them.
#include "pg/base/id_source.h"
#include "pg/migrate/copy/id_map.h"
#include "pg/migrate/copy/row_writer.h"
#include "pg/migrate/versions/conversion.h"

using namespace snowflake;

namespace {

enum Argument : uint8_t { kTable, kColumn, kQuery, kLayout, kWorkerNumber };

// Takes a query's (old ID, time), and sorts them by the time and then the old ID.
struct Sorter {
    DestReceiver receiver;  // first, so that the executor's pointer to it is one to the sorter
    Relation map;           // which has the same two types
    Tuplesortstate* sort;
    int64 rows;
};

Sorter* sorter_of(DestReceiver* receiver) {
    return reinterpret_cast<Sorter*>(receiver);
}

Sorter open_sorter(Relation map) {
    const Form_pg_attribute old_id = TupleDescAttr(RelationGetDescr(map), 0);
    AttrNumber columns[] = {2, 1};
    Oid operators[] = {Int8LessOperator,
                       lookup_type_cache(old_id->atttypid, TYPECACHE_LT_OPR)->lt_opr};
    Oid collations[] = {InvalidOid, old_id->attcollation};
    bool nulls_first[] = {false, false};
    const auto receive = [](TupleTableSlot* row, DestReceiver* self) {
        slot_getallattrs(row);
        if (row->tts_isnull[0] || row->tts_isnull[1]) elog(ERROR, "a key or its time is null");
        tuplesort_puttupleslot(sorter_of(self)->sort, row);
        sorter_of(self)->rows++;
        return true;
    };
    const auto check = [](DestReceiver* self, int, TupleDesc given) {
        require_types(given, sorter_of(self)->map);
    };
    const auto do_nothing = [](DestReceiver*) {};
    // A larger sort is slower, since it outgrows the processor's caches.
    const int memory_kb = Min(maintenance_work_mem, 64 * 1024);
    return {{receive, check, do_nothing, do_nothing, DestTransientRel},
            map,
            tuplesort_begin_heap(RelationGetDescr(map), 2, columns, operators, collations,
                                 nulls_first, memory_kb, nullptr, {})};
}

// Its rows can then be frozen, since a rollback takes the file away.
void give_new_file(Relation map) {
    TableScanDesc scan = table_beginscan(map, SnapshotSelf, 0, nullptr);
    const bool has_rows = heap_getnext(scan, ForwardScanDirection) != nullptr;
    table_endscan(scan);
    if (has_rows)
        ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                errmsg("the map \"%s\" has been filled", RelationGetRelationName(map)),
                errhint("Call snowflake_migrate_online() again."));
    renew_storage(map);
    const List* indexes = RelationGetIndexList(map);
    for (int i = 0; i < list_length(indexes); i++) mark_unbuilt(list_nth_oid(indexes, i));
}

IdSource* begin_renumbering(FunctionCallInfo fcinfo, int64 rows) {
    const auto begin = reinterpret_cast<decltype(&snowflake_begin_renumbering)>(
        load_external_function("$libdir/snowflake", "snowflake_begin_renumbering", true, nullptr));
    return begin(PG_GETARG_OID(kTable), PG_GETARG_DATUM(kLayout), fcinfo->args[kWorkerNumber], rows,
                 false);
}

// Returns false if the layout's past has too few IDs.
bool write_pairs(const Sorter& sorted, IdSource* source, RowWriter* writer) {
    const int64 most = Min(sorted.rows, int64{IdSource::kBatchRows});
    auto* old_ids = static_cast<Datum*>(palloc(most * sizeof(Datum)));
    auto* ids = static_cast<int64_t*>(palloc(most * sizeof(int64_t)));
    const Form_pg_attribute old_id = TupleDescAttr(RelationGetDescr(sorted.map), 0);
    TupleTableSlot* row =
        MakeSingleTupleTableSlot(RelationGetDescr(sorted.map), &TTSOpsMinimalTuple);
    MemoryContext batch =
        AllocSetContextCreate(CurrentMemoryContext, "snowflake keys", ALLOCSET_DEFAULT_SIZES);
    bool fits = true;
    for (int64 left = sorted.rows; fits && left > 0; left -= most) {
        CHECK_FOR_INTERRUPTS();
        const int64 count = Min(left, most);
        MemoryContext caller = MemoryContextSwitchTo(batch);
        for (int64 i = 0; i < count; i++) {
            tuplesort_gettupleslot(sorted.sort, true, false, row, nullptr);
            slot_getallattrs(row);
            old_ids[i] = datumCopy(row->tts_values[0], old_id->attbyval, old_id->attlen);
            ids[i] = DatumGetInt64(row->tts_values[1]);
        }
        source->give_ids(ids, ids + count);
        for (int64 i = 0; fits && i < count; i++) {
            Datum values[] = {old_ids[i], Int64GetDatum(ids[i])};
            bool nulls[] = {false, false};
            writer->add(values, nulls);
            fits = ids[i] >= 0;
        }
        MemoryContextSwitchTo(caller);
        MemoryContextReset(batch);
    }
    ExecDropSingleTupleTableSlot(row);
    return fits;
}

}  // namespace

// The query gives each row's old ID and its time, in microseconds since the layout's epoch, under
// the calling statement's snapshot. The map is left with its indexes unbuilt.
SNOWFLAKE_FUNCTION(snowflake_copy_give_ids) {
    for (int argument = kTable; argument <= kLayout; argument++)
        if (PG_ARGISNULL(argument)) PG_RETURN_NULL();
    PreventCommandIfReadOnly("filling a map");
    const Oid table = PG_GETARG_OID(kTable);
    const char* query = text_to_cstring(PG_GETARG_TEXT_PP(kQuery));
    Relation map = open_map(table, PG_GETARG_INT16(kColumn), AccessExclusiveLock);
    give_new_file(map);
    PushCopiedSnapshot(GetActiveSnapshot());
    see_own_writes();
    guarded(list_make2_oid(owner_of(table), map->rd_rel->relowner), [&] {
        Sorter sorter = open_sorter(map);
        read_query(table, query, &sorter.receiver);
        tuplesort_performsort(sorter.sort);
        RowWriter* writer = RowWriter::open_new(map);
        if (sorter.rows > 0 && !write_pairs(sorter, begin_renumbering(fcinfo, sorter.rows), writer))
            ereport(ERROR, errcode(ERRCODE_CHECK_VIOLATION),
                    errmsg("%s has more rows than fit between the layout's epoch and now",
                           DatumGetCString(DirectFunctionCall1(regclassout, table))),
                    errhint("Correct that, and run the migration again."));
        writer->close();
        tuplesort_end(sorter.sort);
    });
    PopActiveSnapshot();
    table_close(map, NoLock);
    PG_RETURN_VOID();
}
