#include "pg/migrate/versions/transfer.h"

#include "pg/migrate/storage.h"
#include "pg/migrate/versions/commit.h"

namespace snowflake {

// The holder is a materialized view with no columns, so that no statement can read or write its
// rows. While it is open, none can alter it.
Aside* Aside::take(Relation table) {
    CheckTableNotInUse(table, "rewrite");
    lock_toast_table(table, AccessExclusiveLock);
    const Oid id = RelationGetRelid(table);
    const Form_pg_class about = table->rd_rel;
    const Datum toast_options = options_of(about->reltoastrelid);
    TupleDesc columns = CreateTupleDescCopyConstr(RelationGetDescr(table));
    const Oid holder = heap_create_with_catalog(
        psprintf("snowflake_aside_%u", id), about->relnamespace, about->reltablespace, InvalidOid,
        InvalidOid, InvalidOid, about->relowner, about->relam, CreateTemplateTupleDesc(0), NIL,
        RELKIND_MATVIEW, about->relpersistence, false, false, ONCOMMIT_NOOP, 0, false, true, true,
        id, nullptr);
    CommandCounterIncrement();
    TransferPredicateLocksToHeapRelation(table);
    exchange_files(holder, id);
    CommandCounterIncrement();
    name_toast_table(holder);
    NewRelationCreateToastTable(id, toast_options);
    reindex_table(id, 0);
    CommandCounterIncrement();
    const Aside aside{id, table_open(holder, AccessExclusiveLock), columns};
    return shallow_copy(&aside);
}

void Aside::drop() const {
    const ObjectAddress object{RelationRelationId, RelationGetRelid(holder), 0};
    table_close(holder, NoLock);
    performDeletion(&object, DROP_RESTRICT, PERFORM_DELETION_INTERNAL | PERFORM_DELETION_QUIETLY);
    CommandCounterIncrement();
}

Destination* Destination::open(Oid table, Oid source, TupleDesc columns) {
    Relation opened = table_open(table, AccessExclusiveLock);
    if (!is_heap(opened))
        ereport(
            ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
            errmsg("\"%s\" does not use the access method heap", RelationGetRelationName(opened)));
    const Destination self{opened, Conversion::open(source, columns, opened)};
    return shallow_copy(&self);
}

void Destination::close(bool check_indexes) {
    const Oid id = RelationGetRelid(table);
    conversion->close();
    table_close(table, NoLock);
    reindex_table(
        id, REINDEX_REL_SUPPRESS_INDEX_USE | (check_indexes ? REINDEX_REL_CHECK_CONSTRAINTS : 0));
    CommandCounterIncrement();
}

const char* carry_over(const Version& version, VersionReader* reader, Conversion* conversion,
                       VersionWriter* writer) {
    const char* error = nullptr;
    HeapTuple row = conversion->convert(version, &error);
    MemoryContext caller = MemoryContextSwitchTo(conversion->memory());
    if (row != nullptr)
        writer->add(row, version);
    else
        reader->leave_out(version);
    MemoryContextSwitchTo(caller);
    return error;
}

void transfer(Relation rows, const List* destinations, Router router, void* context) {
    CommandCounterIncrement();
    PushActiveSnapshot(GetLatestSnapshot());
    hold_horizon(rows);
    const TransactionId oldest = oldest_kept_xid(rows);
    for (auto* destination : Each<Destination>{destinations}) {
        admit_versions_since(destination->table, oldest);
        destination->writer = VersionWriter::open(destination->table);
    }
    UpdateActiveSnapshotCommandId();
    VersionReader* reader = VersionReader::open(rows, GetActiveSnapshot(), oldest);
    reader->scan(0, reader->pages, [&](const Version& version) {
        auto* to = static_cast<Destination*>(
            list_nth(destinations, router != nullptr ? router(context, version) : 0));
        to->live_rows += version.fate == Fate::kLive ? 1 : 0;
        if (const char* error = carry_over(version, reader, to->conversion, to->writer))
            require_unseen(version.xmax(), error);
    });
    for (auto* destination : Each<Destination>{destinations}) destination->writer->close();
    if (!RelationIsPermanent(rows))  // a view's saved rows, on their way back
        end_standby_snapshots(static_cast<Destination*>(linitial(destinations))->table,
                              reader->newest_lost);
    reader->close();
    PopActiveSnapshot();
}

}  // namespace snowflake
