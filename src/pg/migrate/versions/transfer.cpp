#include "pg/migrate/versions/transfer.h"

#include "pg/migrate/storage.h"

namespace snowflake {
namespace {

constexpr int kWaitForReadersMs = 1000;
constexpr int kPollMs = 10;

// The transaction that has left out a version which it removed itself. A snapshot that is taken at
// any time before it commits would miss that.
TransactionId omitting_transaction = InvalidTransactionId;

bool is_seen_as_running(TransactionId xid) {
    int count = 0;
    pfree(GetCurrentVirtualXIDs(xid, true, false, PROC_IS_AUTOVACUUM | PROC_IN_VACUUM, &count));
    return count > 0;
}

// Those that wait for our locks will not end, so the wait is short.
void require_unseen(TransactionId remover, const char* reason) {
    for (int waited_ms = 0; is_seen_as_running(remover); waited_ms += kPollMs) {
        if (waited_ms >= kWaitForReadersMs)
            ereport(
                ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
                errmsg("another transaction may still see a row that cannot be converted"),
                errdetail("The row has been updated or deleted. Converting it gave: %s.", reason),
                TransactionIdIsCurrentTransactionId(remover)
                    ? errhint("Commit that change first, and migrate in another transaction.")
                    : errhint("Let the transactions that began before that change end, and "
                              "run this again."));
        CHECK_FOR_INTERRUPTS();
        pg_usleep(kPollMs * 1000L);
    }
}

void at_transaction_end(XactEvent event, void* argument) {
    const TransactionId omitting = omitting_transaction;
    omitting_transaction = InvalidTransactionId;
    if (event == XACT_EVENT_PRE_COMMIT && TransactionIdIsCurrentTransactionId(omitting))
        require_unseen(omitting, "a value that does not fit the new type");
}

void note_omission(TransactionId remover) {
    static bool is_registered = false;
    if (!TransactionIdIsCurrentTransactionId(remover)) return;
    if (!is_registered) RegisterXactCallback(at_transaction_end, nullptr);
    is_registered = true;
    if (!TransactionIdIsCurrentTransactionId(omitting_transaction))
        omitting_transaction = GetCurrentTransactionId();
}

}  // namespace

Aside* Aside::take(Relation table) {
    CheckTableNotInUse(table, "rewrite");
    lock_toast_table(table, AccessExclusiveLock);
    const Oid id = RelationGetRelid(table);
    const Datum toast_options = options_of(table->rd_rel->reltoastrelid);
    const Aside aside{id,
                      heap_create_with_catalog(
                          psprintf("snowflake_aside_%u", id), RelationGetNamespace(table),
                          table->rd_rel->reltablespace, InvalidOid, InvalidOid, InvalidOid,
                          table->rd_rel->relowner, table->rd_rel->relam, CreateTemplateTupleDesc(0),
                          NIL, RELKIND_RELATION, table->rd_rel->relpersistence, false, false,
                          ONCOMMIT_NOOP, 0, false, true, true, id, nullptr),
                      CreateTupleDescCopyConstr(RelationGetDescr(table))};
    CommandCounterIncrement();
    TransferPredicateLocksToHeapRelation(table);
    exchange_files(aside.holder, id);
    CommandCounterIncrement();
    name_toast_table(aside.holder);
    NewRelationCreateToastTable(id, toast_options);
    discard_indexes(table);
    CommandCounterIncrement();
    return shallow_copy(&aside);
}

void Aside::drop() const {
    const ObjectAddress object{RelationRelationId, holder, 0};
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

void transfer(Oid source, const List* destinations, Router router, void* context) {
    Relation rows = table_open(source, AccessExclusiveLock);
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
        const auto* to = static_cast<Destination*>(
            list_nth(destinations, router != nullptr ? router(context, version) : 0));
        if (const char* error = carry_over(version, reader, to->conversion, to->writer)) {
            require_unseen(version.xmax(), error);
            note_omission(version.xmax());
        }
    });
    for (auto* destination : Each<Destination>{destinations}) destination->writer->close();
    reader->close();
    PopActiveSnapshot();
    table_close(rows, NoLock);
}

}  // namespace snowflake
