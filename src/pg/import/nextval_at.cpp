// snowflake_nextval_at(), and the lifetimes of what it keeps: an Import lasts for the transaction,
// and a Caller for the statement.
#include <new>
#include <utility>

#include "core/generator/node.h"
#include "core/text/iso_time.h"

#include "pg/base/clock.h"
#include "pg/base/extension.h"
#include "pg/base/problem.h"
#include "pg/generator/lastval.h"
#include "pg/import/import.h"
#include "pg/types/layout_type.h"

namespace snowflake {
namespace {

// One set of arguments, other than the time.
struct Caller {
    Oid table;
    const char* key;
    int32_t worker;
    Oid role;
    Import* import;
    TableIds* rows;
};

struct Statement {
    CommandId command;
    TimestampTz began;

    bool operator==(const Statement&) const = default;
};

// These all die with the transaction.
List* imports = NIL;
MemoryContext statement_memory = nullptr;
Statement statement;
List* callers = NIL;
bool restoring = false;

void on_transaction(XactEvent event, void*) {
    List* ended = imports;
    imports = callers = NIL;
    statement_memory = nullptr;
    const bool restored = std::exchange(restoring, false);
    const bool commits = event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PRE_PREPARE;
    if ((ended == NIL && !restored) || !commits || extension_schema() == InvalidOid) return;
    PushActiveSnapshot(GetTransactionSnapshot());
    for (Import* import : Each<Import>{ended}) import->record();
    if (restored) clear_restored_ids();
    PopActiveSnapshot();
}

Import* import_for(const ImportTarget& target) {
    for (Import* import : Each<Import>{imports}) {
        if (import->target() == target) return import;
    }
    MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
    auto* import = new (palloc(sizeof(Import))) Import(target);
    imports = lappend(imports, import);
    MemoryContextSwitchTo(caller);
    return import;
}

// The command counter moves once this transaction has written anything, also within a function.
void forget_earlier_statements() {
    const Statement current{GetCurrentCommandId(false), GetCurrentStatementStartTimestamp()};
    if (statement_memory == nullptr) {
        static bool watching = false;
        if (!watching) RegisterXactCallback(on_transaction, nullptr);
        watching = true;
        statement_memory = AllocSetContextCreate(TopTransactionContext, "snowflake import",
                                                 ALLOCSET_DEFAULT_SIZES);
    } else if (!(current == statement)) {
        callers = NIL;
        MemoryContextReset(statement_memory);
    }
    statement = current;
}

// The partitions of a table, which a trigger names one by one, share what is known of its rows.
TableIds* rows_for(const Import* import) {
    for (const Caller* caller : Each<Caller>{callers}) {
        if (caller->import == import) return caller->rows;
    }
    return new (palloc(sizeof(TableIds))) TableIds(import->target(), import->target().table);
}

// What this transaction has given for a table of its own is not yet in that table's record.
void refuse_newly_attached(const ImportTarget& target) {
    if (!has_subclass(target.table)) return;
    const char* key = get_attname(target.table, target.column, false);
    for (const Import* import : Each<Import>{imports}) {
        const Oid other = import->target().table;
        if (other == target.table || llast_oid(lineage_of(other, key)) != target.table) continue;
        report(
            {ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
             psprintf(R"(cannot import into "%s" in this transaction)", get_rel_name(target.table)),
             psprintf(R"(It has imported into "%s", which has since become part of that table.)",
                      get_rel_name(other)),
             "Commit first."});
    }
}

const Caller& caller_for(Oid table, const char* key, int32_t worker) {
    forget_earlier_statements();
    for (const Caller* caller : Each<Caller>{callers}) {
        if (caller->table == table && caller->worker == worker && caller->role == GetUserId() &&
            (key != nullptr && caller->key != nullptr ? strcmp(key, caller->key) == 0
                                                      : key == caller->key)) {
            return *caller;
        }
    }
    Import* import = import_for(find_import_target(table, key, worker));
    refuse_newly_attached(import->target());
    MemoryContext outer = MemoryContextSwitchTo(statement_memory);
    const Caller caller{table,  key != nullptr ? pstrdup(key) : nullptr,
                        worker, GetUserId(),
                        import, rows_for(import)};
    callers = lappend(callers, shallow_copy(&caller));
    MemoryContextSwitchTo(outer);
    return *static_cast<Caller*>(llast(callers));
}

int64_t tick_of(TimestampTz time, const Layout& layout) {
    const int64_t time_ms = floor_unix_ms(time);
    const int64_t tick = layout.tick_at(time_ms);
    const bool future = time > GetCurrentTimestamp();
    if (!future && tick >= 0 && tick <= layout.last_tick()) return tick;
    report({ERRCODE_DATETIME_VALUE_OUT_OF_RANGE,
            psprintf("time %s is %s", timestamptz_to_str(time),
                     future     ? "in the future"
                     : tick < 0 ? "before the layout's epoch"
                                : "past the layout's end"),
            psprintf(R"(Layout "%s" starts at %s, and the clock reads %s.)", layout_name(layout),
                     format_iso_time(layout.epoch_ms).text,
                     format_iso_time(unix_now_us() / 1000).text),
            "Correct that row's time, or limit it with greatest() and least()."});
}

}  // namespace

SNOWFLAKE_FUNCTION(snowflake_nextval_at) {
    if (PG_ARGISNULL(0)) PG_RETURN_NULL();
    if (PG_ARGISNULL(1)) {
        ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED), errmsg("tbl must not be NULL"),
                errhint("Pass the table that will hold the rows."));
    }
    if (!PG_ARGISNULL(3) && PG_GETARG_INT32(3) < 0) {
        ereport(ERROR, errcode(ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE),
                errmsg("worker number %d is negative", PG_GETARG_INT32(3)),
                errhint("Pass 0 or more."));
    }
    PreventCommandIfReadOnly("snowflake_nextval_at()");
    PreventCommandIfParallelMode("snowflake_nextval_at()");
    const Caller& caller =
        caller_for(PG_GETARG_OID(1), PG_ARGISNULL(2) ? nullptr : NameStr(*PG_GETARG_NAME(2)),
                   PG_ARGISNULL(3) ? kUnset : PG_GETARG_INT32(3));
    const int64_t tick = tick_of(PG_GETARG_TIMESTAMPTZ(0), caller.import->target().layout);
    const int64_t id = caller.import->next(tick, *caller.rows);
    note_id(fcinfo, id);
    PG_RETURN_INT64(id);
}

// Called for each row of the record that a dump brings. The column may have lost its layout by now,
// but the row names its lane.
SNOWFLAKE_FUNCTION(snowflake_merge_ids) {
    PreventCommandIfReadOnly("restoring snowflake's imported IDs");
    forget_earlier_statements();
    restoring = true;
    if (PG_ARGISNULL(1) || PG_ARGISNULL(2) || PG_ARGISNULL(3)) PG_RETURN_BOOL(false);
    const int32_t lane = PG_GETARG_INT32(2);
    if (lane < 0 || lane >= kMostLanes) PG_RETURN_BOOL(false);
    const Oid table = PG_ARGISNULL(0) ? InvalidOid : PG_GETARG_OID(0);
    const AttrNumber column = get_attnum(table, NameStr(*PG_GETARG_NAME(1)));
    if (column == InvalidAttrNumber) PG_RETURN_BOOL(true);
    import_for({table, column, kDefaultLayout, kUnset})->merge(lane, PG_GETARG_ARRAYTYPE_P(3));
    PG_RETURN_BOOL(true);
}

}  // namespace snowflake
