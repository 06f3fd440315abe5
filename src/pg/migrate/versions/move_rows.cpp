// Moves rows from a default partition to new partitions. Nothing is deleted or inserted, so no
// trigger fires and no subscriber is told. The default partition is written anew without them: a
// snapshot that could still see them there would find them twice.
#include "pg/migrate/owner.h"
#include "pg/migrate/versions/transfer.h"

using namespace snowflake;

namespace {

struct Routes {
    PartitionKey key;
    PartitionDesc partitions;
    int*
        destinations;  // for each partition, its index among them; 0, the default, unless it is new
    TupleDesc columns;
    int key_column;
};

int route(void* context, const Version& version) {
    const auto* routes = static_cast<Routes*>(context);
    bool is_null = false;
    Datum key = heap_getattr(const_cast<HeapTuple>(&version.row), routes->key_column,
                             routes->columns, &is_null);
    if (is_null) return 0;
    bool is_equal = false;
    PartitionBoundInfo bounds = routes->partitions->boundinfo;
    const int below = partition_range_datum_bsearch(
        routes->key->partsupfunc, routes->key->partcollation, bounds, 1, &key, &is_equal);
    const int partition = bounds->indexes[below + 1];
    return partition >= 0 ? routes->destinations[partition] : 0;
}

Destination* open_destination(Oid table, const Aside& aside) {
    Destination* to = Destination::open(table, aside.table, aside.columns);
    TupleDesc wanted = RelationGetDescr(to->table);
    const AttrMap* numbers = columns_by_name(aside.columns, wanted);
    List* values = NIL;
    for (int i = 0; i < wanted->natts; i++) {
        values = lappend(values, numbers->attnums[i] > 0
                                     ? column_value(aside.columns, numbers->attnums[i] - 1)
                                     : column_value(wanted, i));
    }
    to->conversion->use_values(values);
    if (table != aside.table) to->conversion->add_checks(nullptr);
    return to;
}

// A rollback takes back what is written to a table only if it takes the table too.
List* new_partitions(Relation parent, const List* old_tables) {
    PartitionKey key = RelationGetPartitionKey(parent);
    bool fits = key != nullptr && key->strategy == PARTITION_STRATEGY_RANGE &&
                key->partnatts == 1 && key->partattrs[0] != 0;
    List* added = list_difference_oid(find_inheritance_children(RelationGetRelid(parent), NoLock),
                                      old_tables);
    for (int i = 0; fits && i < list_length(added); i++) {
        Relation table = table_open(list_nth_oid(added, i), AccessExclusiveLock);
        fits = table->rd_createSubid >= GetCurrentSubTransactionId();
        table_close(table, NoLock);
    }
    if (!fits)
        ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
                errmsg("\"%s\" is not range-partitioned on a column, or was given an old table",
                       RelationGetRelationName(parent)));
    return added;
}

void distribute(const Aside& aside, Relation parent, const List* added) {
    PartitionKey key = RelationGetPartitionKey(parent);
    PartitionDirectory directory = CreatePartitionDirectory(CurrentMemoryContext, false);
    Routes routes{
        key, PartitionDirectoryLookup(directory, parent), nullptr, aside.columns,
        get_attnum(aside.table, get_attname(RelationGetRelid(parent), key->partattrs[0], false))};
    routes.destinations = static_cast<int*>(palloc0(routes.partitions->nparts * sizeof(int)));
    List* destinations = list_make1(open_destination(aside.table, aside));
    for (int i = 0; i < routes.partitions->nparts; i++) {
        const Oid partition = routes.partitions->oids[i];
        if (!list_member_oid(added, partition)) continue;
        routes.destinations[i] = list_length(destinations);
        destinations = lappend(destinations, open_destination(partition, aside));
    }
    transfer(aside.holder, destinations, route, &routes);
    DestroyPartitionDirectory(directory);
    for (auto* to : Each<Destination>{destinations}) {
        const bool is_new = to != linitial(destinations);
        if (is_new) pgstat_count_heap_insert(to->table, to->live_rows);  // for autovacuum
        to->close(is_new);
    }
    aside.drop();
}

List* set_default_aside(Oid parent) {
    const Oid partition = get_default_partition_oid(parent);
    const List* tables =
        OidIsValid(partition) ? find_all_inheritors(partition, AccessExclusiveLock, nullptr) : NIL;
    List* asides = NIL;
    for (int i = 0; i < list_length(tables); i++) {
        require_owner(list_nth_oid(tables, i));
        Relation table = table_open(list_nth_oid(tables, i), NoLock);
        if (table->rd_rel->relkind != RELKIND_PARTITIONED_TABLE) {
            if (!is_heap(table))
                ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                        errmsg("cannot move rows out of \"%s\"", RelationGetRelationName(table)),
                        errdetail("It is a foreign table, or has another access method than heap."),
                        errhint("Detach it, and move its rows yourself."));
            if (RelationGetNumberOfBlocks(table) > 0) asides = lappend(asides, Aside::take(table));
        }
        table_close(table, NoLock);
    }
    return asides;
}

}  // namespace

// Empties a table's default partition, calls add_empty_partitions() with the same arguments, and
// gives each row to the partition that it then belongs in.
SNOWFLAKE_FUNCTION(snowflake_move_versions) {
    PreventCommandIfReadOnly("moving rows");
    PreventCommandIfParallelMode("moving rows");
    const Oid id = PG_GETARG_OID(0);
    require_owner(id);
    LockRelationOid(id, AccessExclusiveLock);
    const List* old_tables = find_inheritance_children(id, NoLock);
    const List* asides = set_default_aside(id);
    Oid types[] = {REGCLASSOID, INTERVALOID, TIMESTAMPARRAYOID, INT8ARRAYOID, INT8ARRAYOID};
    Datum arguments[lengthof(types)];
    for (size_t i = 0; i < lengthof(types); i++) arguments[i] = PG_GETARG_DATUM(i);
    SPI_connect();
    guarded(list_make1_oid(owner_of(id)), [&] {
        SPI_execute_with_args("SELECT _snowflake.add_empty_partitions($1, $2, $3, $4, $5)",
                              lengthof(types), types, arguments, nullptr, false, 0);
    });
    SPI_finish();

    Relation parent = table_open(id, NoLock);
    const List* added = new_partitions(parent, old_tables);
    as_owner(parent->rd_rel->relowner, [&] {
        for (const auto* aside : Each<Aside>{asides}) distribute(*aside, parent, added);
    });
    table_close(parent, NoLock);
    PG_RETURN_VOID();
}
