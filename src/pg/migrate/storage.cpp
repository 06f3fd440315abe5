#include <utility>

#include "pg/migrate/storage.h"

namespace snowflake {
namespace {

HeapTuple class_row(Oid relation) {
    HeapTuple row = SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(relation));
    if (!HeapTupleIsValid(row)) elog(ERROR, "cache lookup failed for relation %u", relation);
    return row;
}

void give_toast_table(Oid toast, Oid table) {
    if (!OidIsValid(toast)) return;
    if (deleteDependencyRecordsFor(RelationRelationId, toast, false) != 1)
        elog(ERROR, "expected one dependency for TOAST table %u", toast);
    const ObjectAddress part{RelationRelationId, toast, 0};
    const ObjectAddress whole{RelationRelationId, table, 0};
    recordDependencyOn(&part, &whole, DEPENDENCY_INTERNAL);
}

// With wal_level = minimal, writes to a file that is new in this transaction skip the WAL. That
// status belongs to the file, so it moves too, as when ALTER TABLE gives a new index an old file.
void exchange_newness(Oid target_id, Oid copy_id) {
    Relation target = relation_open(target_id, NoLock);
    Relation copy = relation_open(copy_id, NoLock);
    take_file_status(target, copy);
    relation_close(copy, NoLock);
    relation_close(target, NoLock);
}

void lower_frozen_xid(Oid table, TransactionId oldest) {
    Relation catalog = table_open(RelationRelationId, RowExclusiveLock);
    HeapTuple row = class_row(table);
    auto* about = reinterpret_cast<Form_pg_class>(GETSTRUCT(row));
    if (TransactionIdPrecedes(oldest, about->relfrozenxid)) {
        about->relfrozenxid = oldest;
        CatalogTupleUpdate(catalog, &row->t_self, row);
    }
    table_close(catalog, RowExclusiveLock);
}

}  // namespace

void discard_rows(Relation table) {
    CheckTableNotInUse(table, "migrate");
    TransferPredicateLocksToHeapRelation(table);
    set_new_file(table);
    List* indexes = RelationGetIndexList(table);
    for (int i = 0; i < list_length(indexes); i++) {
        Relation index = index_open(list_nth_oid(indexes, i), AccessExclusiveLock);
        TransferPredicateLocksToHeapRelation(index);
        set_new_file(index);
        index_close(index, NoLock);
    }
}

void discard_storage(Relation table) {
    discard_rows(table);
    if (OidIsValid(table->rd_rel->reltoastrelid)) {
        Relation toast = relation_open(table->rd_rel->reltoastrelid, AccessExclusiveLock);
        discard_rows(toast);
        table_close(toast, NoLock);
    }
}

void renew_storage(Relation table) {
    discard_storage(table);
    reindex_table(RelationGetRelid(table), REINDEX_REL_PROCESS_TOAST);
    CommandCounterIncrement();
}

// The oldest transaction IDs describe the file, and go with it.
void exchange_files(Oid target_id, Oid copy_id, bool with_toast) {
    Relation catalog = table_open(RelationRelationId, RowExclusiveLock);
    HeapTuple target_row = class_row(target_id);
    HeapTuple copy_row = class_row(copy_id);
    auto* target = reinterpret_cast<Form_pg_class>(GETSTRUCT(target_row));
    auto* copy = reinterpret_cast<Form_pg_class>(GETSTRUCT(copy_row));
    std::swap(target->relfilenode, copy->relfilenode);
    if (with_toast) std::swap(target->reltoastrelid, copy->reltoastrelid);
    std::swap(target->relfrozenxid, copy->relfrozenxid);
    std::swap(target->relminmxid, copy->relminmxid);
    target->relpages = copy->relpages;
    target->reltuples = copy->reltuples;
    target->relallvisible = copy->relallvisible;
    if (target->relkind == RELKIND_MATVIEW) target->relispopulated = true;
    CatalogTupleUpdate(catalog, &target_row->t_self, target_row);
    CatalogTupleUpdate(catalog, &copy_row->t_self, copy_row);
    table_close(catalog, RowExclusiveLock);
    if (with_toast) {
        give_toast_table(target->reltoastrelid, target_id);
        give_toast_table(copy->reltoastrelid, copy_id);
    }
    exchange_newness(target_id, copy_id);
    InvokeObjectPostAlterHookArg(RelationRelationId, target_id, 0, InvalidOid, true);
}

void name_toast_table(Oid table) {
    const Oid toast = reinterpret_cast<Form_pg_class>(GETSTRUCT(class_row(table)))->reltoastrelid;
    if (!OidIsValid(toast)) return;
    RenameRelationInternal(toast, psprintf("pg_toast_%u", table), true, false);
    RenameRelationInternal(toast_get_valid_index(toast, AccessExclusiveLock),
                           psprintf("pg_toast_%u_index", table), true, true);
    CommandCounterIncrement();
    ResetRelRewrite(toast);
    CommandCounterIncrement();
}

void lock_toast_table(Relation table, LOCKMODE mode) {
    if (OidIsValid(table->rd_rel->reltoastrelid))
        LockRelationOid(table->rd_rel->reltoastrelid, mode);
}

void admit_versions_since(Relation table, TransactionId oldest) {
    CommandCounterIncrement();
    lower_frozen_xid(RelationGetRelid(table), oldest);
    if (OidIsValid(table->rd_rel->reltoastrelid))
        lower_frozen_xid(table->rd_rel->reltoastrelid, oldest);
    CommandCounterIncrement();
}

Datum options_of(Oid relation) {
    if (!OidIsValid(relation)) return 0;
    HeapTuple row = SearchSysCache1(RELOID, ObjectIdGetDatum(relation));
    if (!HeapTupleIsValid(row)) elog(ERROR, "cache lookup failed for relation %u", relation);
    bool is_null = false;
    const Datum stored = SysCacheGetAttr(RELOID, row, Anum_pg_class_reloptions, &is_null);
    const Datum options = is_null ? 0 : PointerGetDatum(PG_DETOAST_DATUM_COPY(stored));
    ReleaseSysCache(row);
    return options;
}

}  // namespace snowflake
