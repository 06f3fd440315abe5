// Gives a table the files of its copy.
//
// A swap empties the table, changes its definition with ordinary statements, and then exchanges.
// A mistake here corrupts data, so nothing is taken on trust from the caller:
//
// - The copy had exactly the table's rows when the table was emptied, under the same lock.
// - The table is still empty, and both sides store rows and index entries in the same way.
// - A transaction that has emptied a table cannot commit until it has exchanged it.
//
// It follows swap_relation_files() and finish_heap_swap() in the server's cluster.c, with TOAST
// tables changing hands "by links". Those rebuild the indexes; here the indexes' files move too.
#include "pg/migrate/copy/change_log.h"
#include "pg/migrate/copy/copy_rows.h"
#include "pg/migrate/copy/exchange.h"
#include "pg/migrate/copy/round.h"
#include "pg/migrate/copy/same_storage.h"

namespace {

using namespace snowflake;

struct Emptied {
    Oid table;
    char kind;
    Oid copy;  // InvalidOid unless it was current
    Oid copy_file;
    SubTransactionId emptied_in;
    SubTransactionId exchanged_in;
    bool may_be_read;

    bool is_waiting() const {
        return emptied_in != InvalidSubTransactionId && exchanged_in == InvalidSubTransactionId;
    }
};

List* emptied_tables = NIL;  // in TopTransactionContext

void at_transaction_end(XactEvent event, void* argument) {
    if (event != XACT_EVENT_PRE_COMMIT && event != XACT_EVENT_PRE_PREPARE) {
        emptied_tables = NIL;
        return;
    }
    for (const auto* emptied : Each<Emptied>{emptied_tables}) {
        if (emptied->is_waiting())
            ereport(ERROR, errcode(ERRCODE_INVALID_TRANSACTION_TERMINATION),
                    errmsg("cannot commit while a migration has emptied a table"),
                    errdetail("Relation %u has not been given its copy's rows.", emptied->table));
    }
}

// A subtransaction's children have higher numbers than it has.
void at_subtransaction_end(SubXactEvent event, SubTransactionId ended, SubTransactionId parent,
                           void* argument) {
    if (event != SUBXACT_EVENT_ABORT_SUB) return;
    for (auto* emptied : Each<Emptied>{emptied_tables}) {
        if (emptied->emptied_in >= ended) emptied->emptied_in = InvalidSubTransactionId;
        if (emptied->exchanged_in >= ended) emptied->exchanged_in = InvalidSubTransactionId;
    }
}

void remember(const Emptied& emptied) {
    static bool is_registered = false;
    if (!is_registered) {
        RegisterXactCallback(at_transaction_end, nullptr);
        RegisterSubXactCallback(at_subtransaction_end, nullptr);
        is_registered = true;
    }
    MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
    emptied_tables = lappend(emptied_tables, shallow_copy(&emptied));
    MemoryContextSwitchTo(caller);
}

Emptied* find_emptied(Oid table) {
    for (auto* emptied : Each<Emptied>{emptied_tables}) {
        if (emptied->table == table && emptied->is_waiting()) return emptied;
    }
    return nullptr;
}

// Returns the indexes of both, in pairs.
List* check_exchange(const Emptied* emptied, Relation target, Relation copy) {
    if (emptied == nullptr || emptied->copy != RelationGetRelid(copy) ||
        emptied->copy_file != copy->rd_rel->relfilenode)
        refuse_exchange(target, "It was not emptied in this transaction with its copy up to date.");
    if (target->rd_rel->relkind != emptied->kind ||
        (emptied->kind == RELKIND_RELATION && RelationGetRelid(target) != emptied->table))
        refuse_exchange(target, "The copy is of another table.");
    CheckTableNotInUse(target, "migrate");
    CheckTableNotInUse(copy, "migrate");
    require_same_rows(target, copy);
    if (RelationGetNumberOfBlocks(target) > 0)
        refuse_exchange(target, "Rows were written to it during the swap, as by an event trigger.");
    // Reading an index's expressions folds their constants, and so calls the owner's functions.
    List* pairs = NIL;
    guarded(list_make1_oid(target->rd_rel->relowner), [&] { pairs = pair_indexes(target, copy); });
    return pairs;
}

bool has_empty_toast_table(Relation table) {
    if (!OidIsValid(table->rd_rel->reltoastrelid)) return false;
    Relation toast = table_open(table->rd_rel->reltoastrelid, NoLock);
    const bool is_empty = RelationGetNumberOfBlocks(toast) == 0;
    table_close(toast, NoLock);
    return is_empty;
}

// Two that hold nothing can stay where they are.
bool must_move_toast_tables(Relation target, Relation copy) {
    return (OidIsValid(target->rd_rel->reltoastrelid) || OidIsValid(copy->rd_rel->reltoastrelid)) &&
           !(has_empty_toast_table(target) && has_empty_toast_table(copy));
}

}  // namespace

bool snowflake::swap_is_under_way() {
    for (const auto* emptied : Each<Emptied>{emptied_tables})
        if (emptied->is_waiting()) return true;
    return false;
}

bool snowflake::awaits_exchange_unread(Oid table) {
    const Emptied* emptied = find_emptied(table);
    return emptied != nullptr && !emptied->may_be_read;
}

// Takes the locks that autovacuum would contest during the swap. They stop no reader or writer.
SNOWFLAKE_FUNCTION(snowflake_copy_stop_vacuum) {
    require_owner_or_heir(PG_GETARG_OID(0));
    Relation table = table_open(PG_GETARG_OID(0), ShareUpdateExclusiveLock);
    lock_toast_table(table, ShareUpdateExclusiveLock);
    table_close(table, NoLock);
    PG_RETURN_VOID();
}

// Empties a table until it is exchanged or the transaction is rolled back. A materialized view is
// only noted, since the migration drops it.
SNOWFLAKE_FUNCTION(snowflake_copy_empty) {
    PreventCommandIfReadOnly("emptying a table");
    const Oid id = PG_GETARG_OID(0);
    require_owner(id);
    Relation table = table_open(id, AccessExclusiveLock);
    if (table->rd_rel->relam != HEAP_TABLE_AM_OID || IsSystemRelation(table) ||
        table->rd_rel->relpersistence == RELPERSISTENCE_TEMP || find_emptied(id) != nullptr)
        refuse_exchange(table, "It is not an ordinary table, or has been emptied already.");
    Emptied emptied{id,         table->rd_rel->relkind,       InvalidOid,
                    InvalidOid, GetCurrentSubTransactionId(), InvalidSubTransactionId};
    emptied.may_be_read = PG_NARGS() > 1 && PG_GETARG_BOOL(1);  // 0.2.0 has one argument
    if (copy_is_current(table)) {
        Relation copy = open_work_table("copy", id, AccessExclusiveLock);
        emptied.copy = RelationGetRelid(copy);
        emptied.copy_file = copy->rd_rel->relfilenode;
        table_close(copy, NoLock);
    }
    remember(emptied);
    if (table->rd_rel->relkind == RELKIND_RELATION) {
        stop_logging(table);
        discard_rows(table);
    }
    table_close(table, NoLock);
    PG_RETURN_VOID();
}

// Gives `target` the rows of the copy of `source`. The two are the same table, or a materialized
// view and the one that it replaces. The copy is left empty, to be dropped once the locks are gone,
// unless it has taken the TOAST table whose name is needed now.
SNOWFLAKE_FUNCTION(snowflake_copy_exchange) {
    PreventCommandIfReadOnly("exchanging storage");
    const Oid target_id = PG_GETARG_OID(1);
    require_owner(target_id);
    Emptied* emptied = find_emptied(PG_GETARG_OID(0));
    Relation target = table_open(target_id, AccessExclusiveLock);
    Relation copy = open_work_table("copy", PG_GETARG_OID(0), AccessExclusiveLock);
    const Oid copy_id = RelationGetRelid(copy);
    lock_toast_table(target, AccessExclusiveLock);
    lock_toast_table(copy, AccessExclusiveLock);
    List* indexes = check_exchange(emptied, target, copy);
    if (copy_has_omitted())
        ereport(ERROR, errcode(ERRCODE_LOCK_NOT_AVAILABLE),
                errmsg("older transactions may see rows that cannot be converted"),
                errdetail("Such a row was written and removed again during the migration."),
                errhint("Stop what writes them, and run the migration again."));
    const bool with_toast = must_move_toast_tables(target, copy);
    const List* copy_indexes = RelationGetIndexList(copy);
    table_close(copy, NoLock);
    table_close(target, NoLock);

    exchange_files(target_id, copy_id, with_toast);
    for (int i = 0; i < list_length(indexes); i += 2)
        exchange_files(list_nth_oid(indexes, i), list_nth_oid(indexes, i + 1));
    CommandCounterIncrement();
    if (with_toast) {
        drop_work_table(copy_id);
        name_toast_table(target_id);
    } else {
        for (int i = 0; i < list_length(copy_indexes); i++)
            mark_unbuilt(list_nth_oid(copy_indexes, i));
    }
    emptied->exchanged_in = GetCurrentSubTransactionId();
    PG_RETURN_VOID();
}
