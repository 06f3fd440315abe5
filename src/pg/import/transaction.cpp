#include <new>
#include <utility>

#include "pg/import/transaction.h"

#include "pg/base/extension.h"
#include "pg/base/nodes.h"

namespace snowflake {
namespace {

struct Statement {
    CommandId command;
    TimestampTz began;

    bool operator==(const Statement&) const = default;
};

// All of it dies with the transaction.
struct Transaction {
    List* imports = NIL;
    GivenIds* restored[kMostLanes] = {};
    List* tables_to_empty = NIL;
    MemoryContext statement_memory = nullptr;
    Statement statement{};
    List* callers = NIL;
} current;

void empty_table(const char* name) {
    Relation table = try_table_open(get_relname_relid(name, internal_schema()), RowExclusiveLock);
    if (table == nullptr) return;
    CommandCounterIncrement();
    SysScanDesc rows = systable_beginscan(table, InvalidOid, false, SnapshotSelf, 0, nullptr);
    while (HeapTuple row = systable_getnext(rows)) {
        CHECK_FOR_INTERRUPTS();
        CatalogTupleDelete(table, &row->t_self);
    }
    systable_endscan(rows);
    table_close(table, NoLock);
}

void on_transaction(XactEvent event, void*) {
    const Transaction ended = std::exchange(current, {});
    ReservedSlots::at_transaction_end();
    const bool commits = event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PRE_PREPARE;
    const bool has_work = ended.imports != NIL || ended.tables_to_empty != NIL;
    if (!commits || !has_work || extension_schema() == InvalidOid) return;
    PushActiveSnapshot(GetTransactionSnapshot());
    for (Import* import : Each<Import>{ended.imports}) import->record();
    for (GivenIds* lane : ended.restored) {
        if (lane != nullptr) lane->record();
    }
    for (const char* table : Each<char>{ended.tables_to_empty}) empty_table(table);
    PopActiveSnapshot();
}

Import* import_for(const Slots& slots) {
    for (Import* import : Each<Import>{current.imports}) {
        if (import->series() == slots.series()) return import;
    }
    MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
    auto* import = new (palloc(sizeof(Import))) Import(slots);
    current.imports = lappend(current.imports, import);
    MemoryContextSwitchTo(caller);
    return import;
}

// The command counter moves once this transaction has written anything, also within a function.
void forget_earlier_statements() {
    const Statement statement{GetCurrentCommandId(false), GetCurrentStatementStartTimestamp()};
    if (current.statement_memory == nullptr) {
        watch_transactions();
        current.statement_memory = AllocSetContextCreate(TopTransactionContext, "snowflake import",
                                                         ALLOCSET_DEFAULT_SIZES);
    } else if (!(statement == current.statement)) {
        current.callers = NIL;
        MemoryContextReset(current.statement_memory);
    }
    current.statement = statement;
}

// The partitions of a table, which a trigger names one by one, share what is known of its rows.
TableIds* rows_for(const Caller& asking) {
    for (const Caller* caller : Each<Caller>{current.callers}) {
        if (caller->import == asking.import && caller->target.table == asking.target.table &&
            caller->target.column == asking.target.column) {
            return caller->rows;
        }
    }
    return new (palloc(sizeof(TableIds))) TableIds(asking.target, asking.target.table);
}

bool is_same(const Arguments& a, const Arguments& b) {
    return a.table == b.table && a.worker == b.worker &&
           (a.key != nullptr && b.key != nullptr ? strcmp(a.key, b.key) == 0 : a.key == b.key) &&
           (a.layout != nullptr && b.layout != nullptr ? *a.layout == *b.layout
                                                       : a.layout == b.layout);
}

}  // namespace

void watch_transactions() {
    static bool watching = false;
    if (!watching) RegisterXactCallback(on_transaction, nullptr);
    watching = true;
}

const Caller& caller_for(const Arguments& arguments,
                         ImportTarget (*find_target)(const Arguments&)) {
    forget_earlier_statements();
    for (const Caller* caller : Each<Caller>{current.callers}) {
        if (is_same(caller->arguments, arguments) && caller->role == GetUserId()) return *caller;
    }
    Caller found{arguments, GetUserId(), find_target(arguments)};
    found.import = import_for(found.target.slots);
    MemoryContext outer = MemoryContextSwitchTo(current.statement_memory);
    found.rows = rows_for(found);
    Caller* caller = shallow_copy(&found);
    if (arguments.key != nullptr) caller->arguments.key = pstrdup(arguments.key);
    if (arguments.layout != nullptr) caller->arguments.layout = &caller->target.slots.layout;
    current.callers = lappend(current.callers, caller);
    MemoryContextSwitchTo(outer);
    return *caller;
}

GivenIds& restored_ids(int lane) {
    if (current.restored[lane] == nullptr) {
        wait_for_lane(lane);
        current.restored[lane] = new (MemoryContextAlloc(TopTransactionContext, sizeof(GivenIds)))
            GivenIds(TopTransactionContext, kAnyNode, lane);
    }
    return *current.restored[lane];
}

void empty_at_commit(const char* table) {
    watch_transactions();
    MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
    current.tables_to_empty =
        list_append_unique_ptr(current.tables_to_empty, const_cast<char*>(table));
    MemoryContextSwitchTo(caller);
}

}  // namespace snowflake
