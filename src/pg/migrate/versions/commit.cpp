// What a transaction that has rewritten tables must do last. Snapshots that do not see its work go
// on being taken until it commits.
#include "pg/migrate/versions/commit.h"

#include "pg/migrate/owner.h"
#include "pg/migrate/versions/older_dumps.h"
#include "pg/migrate/versions/reader.h"

namespace snowflake {
namespace {

constexpr int kWaitForReadersMs = 1000;
constexpr int kPollMs = 10;

// In TopTransactionContext.
struct Pending {
    List* changed_tables;
    TransactionId omitter;  // the subtransaction that left out a version which we had removed
    const char* reason;
};

Pending pending{};

bool is_seen_as_running(TransactionId xid) {
    int count = 0;
    pfree(GetCurrentVirtualXIDs(xid, true, false, PROC_IS_AUTOVACUUM | PROC_IN_VACUUM, &count));
    return count > 0;
}

// Those that wait for our locks will not end, so the wait is short.
void await_readers(TransactionId remover, const char* reason) {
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
    const Pending work = pending;
    pending = {};
    if (event == XACT_EVENT_PRE_PREPARE && work.changed_tables != NIL)
        ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
                errmsg("cannot PREPARE a transaction that has migrated a table or moved its rows"),
                errhint("Do that in a transaction that ends with COMMIT."));
    if (event != XACT_EVENT_PRE_COMMIT) return;
    if (TransactionIdIsCurrentTransactionId(work.omitter)) {
        await_readers(work.omitter, work.reason);
        Relation any_table = table_open(RelationRelationId, AccessShareLock);
        end_standby_snapshots(any_table, work.omitter);
        table_close(any_table, AccessShareLock);
    }
    if (work.changed_tables == NIL) return;
    list_sort(work.changed_tables, list_oid_cmp);
    list_deduplicate_oid(work.changed_tables);
    fail_older_dumps(work.changed_tables);
}

void watch_transaction() {
    static bool is_registered = false;
    if (!is_registered) RegisterXactCallback(at_transaction_end, nullptr);
    is_registered = true;
}

}  // namespace

void require_unseen(TransactionId remover, const char* reason) {
    await_readers(remover, reason);
    if (!TransactionIdIsCurrentTransactionId(remover) ||
        TransactionIdIsCurrentTransactionId(pending.omitter))
        return;
    watch_transaction();
    pending.omitter = GetCurrentTransactionId();
    pending.reason = MemoryContextStrdup(TopTransactionContext, reason);
}

}  // namespace snowflake

// It takes effect at the commit, if this transaction then holds ACCESS EXCLUSIVE on the table.
SNOWFLAKE_FUNCTION(snowflake_fail_older_dumps) {
    using namespace snowflake;
    PreventCommandIfReadOnly("guarding against older dumps");
    require_owner(PG_GETARG_OID(0));
    watch_transaction();
    MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
    pending.changed_tables = lappend_oid(pending.changed_tables, PG_GETARG_OID(0));
    MemoryContextSwitchTo(caller);
    PG_RETURN_VOID();
}
