#include "pg/planner/replan.h"

#include "pg/base/catalog.h"
#include "pg/base/citus.h"
#include "pg/base/on_reset.h"
#include "pg/base/problem.h"
#include "pg/base/setting.h"
#include "pg/columns/layouts.h"
#include "pg/planner/citus.h"
#include "pg/planner/layout_check/bare_calls.h"
#include "pg/planner/old_keys/given_bounds.h"

namespace snowflake {
namespace {

// A plan is marked by depending on a made-up type, since that outlasts copying.
constexpr uint32 kSeen = 0x5345454E;

ExecutorStart_hook_type next_start_hook = nullptr;
bool is_pending = false;  // until that statement starts, or its transaction ends
List* unseen_calls = NIL;

bool was_seen(const PlannedStmt* plan) {
    for (const auto* item : Each<PlanInvalItem>{plan->invalItems}) {
        if (item->hashValue == kSeen) return true;
    }
    return false;
}

bool has_other_layout(Oid table) {
    for (AttrNumber column = 1; get_attname(table, column, true) != nullptr; ++column) {
        const HeldLayout* held = held_layout(table, column);
        if (held != nullptr && held->layout != kDefaultLayout) return true;
    }
    return false;
}

// None unless it is Citus's plan. Where one shard of this node's serves, that stands in its table's
// place.
List* tables_of(const PlannedStmt* plan) {
    List* tables = NIL;
    bool is_distributed = false;
    for (const auto* entry : Each<RangeTblEntry>{plan->rtable}) {
        const Oid table =
            IsA(plan->planTree, CustomScan) ? table_of_shard(entry->relid) : entry->relid;
        is_distributed = is_distributed || is_citus_table(table);
        if (OidIsValid(table)) tables = list_append_unique_oid(tables, table);
    }
    return is_distributed ? tables : NIL;
}

// A call with constant arguments has left only its result.
bool could_be_wrong(const List* tables) {
    load_catalog();
    bool has_bare_call = result_count > 0;
    bool has_time_call = has_given_bounds();
    for (int i = 0; i < list_length(unseen_calls); ++i) {
        has_bare_call = has_bare_call || may_be_bare(list_nth_oid(unseen_calls, i));
        has_time_call = has_time_call || concerns_times(list_nth_oid(unseen_calls, i));
    }
    for (int i = 0; i < list_length(tables); ++i) {
        const Oid table = list_nth_oid(tables, i);
        if ((has_bare_call && has_other_layout(table)) || (has_time_call && has_old_keys(table)))
            return true;
    }
    return has_bare_call && has_time_call && column_with_other_times() != nullptr;
}

bool is_self_contained(const Node* statement) {
    return IsA(statement, SelectStmt) || IsA(statement, InsertStmt) || IsA(statement, UpdateStmt) ||
           IsA(statement, DeleteStmt) || IsA(statement, TransactionStmt) ||
           IsA(statement, VariableSetStmt);
}

// The statement that the plan is of, where that is certain: the client sent it, with no other of
// its kind, and with none that has queries planned for it. Citus's plans have no place in the text.
RawStmt* own_statement(const QueryDesc* run) {
    if (ActivePortal == nullptr || list_length(ActivePortal->stmts) != 1 ||
        linitial(ActivePortal->stmts) != run->plannedstmt || debug_query_string == nullptr ||
        strcmp(debug_query_string, run->sourceText) != 0)
        return nullptr;
    RawStmt* found = nullptr;
    for (auto* statement : Each<RawStmt>{raw_parser(run->sourceText, RAW_PARSE_DEFAULT)}) {
        const CommandTag tag = CreateCommandTag(statement->stmt);
        if (tag == ActivePortal->commandTag && found == nullptr) {
            found = statement;
        } else if (tag == ActivePortal->commandTag || !is_self_contained(statement->stmt)) {
            return nullptr;
        }
    }
    return found != nullptr && is_self_contained(found->stmt) ? found : nullptr;
}

Query* query_of(const QueryDesc* run) {
    RawStmt* statement = own_statement(run);
    List* queries =
        statement != nullptr ? analyze_with(statement, run->sourceText, run->params) : NIL;
    if (list_length(queries) == 1) return linitial_node(Query, queries);
    report({ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
            "cannot check this statement for layouts and old keys",
            "It is part of the connection's first use of snowflake, so Citus planned it unchecked.",
            "Run it again, or add snowflake to shared_preload_libraries, after citus."});
}

void on_start(QueryDesc* run, int flags) {
    const List* tables =
        is_pending && !was_seen(run->plannedstmt) ? tables_of(run->plannedstmt) : NIL;
    if (tables != NIL) {
        is_pending = false;
        if (could_be_wrong(tables))
            run->plannedstmt = pg_plan_query(query_of(run), run->sourceText, 0, run->params);
    }
    (next_start_hook != nullptr ? next_start_hook : standard_ExecutorStart)(run, flags);
}

}  // namespace

// A plan that is being made for a prepared statement must not be kept.
void replan_init() {
    if (!IsTransactionState() || !OidIsValid(MyDatabaseId) || !has_citus()) return;
    is_pending = true;
    on_reset(TopTransactionContext, [](void*) {
        is_pending = false;
        unseen_calls = NIL;
    });
    ResetPlanCache();
    next_start_hook = ExecutorStart_hook;
    ExecutorStart_hook = on_start;
}

void note_unseen_call(Oid function) {
    if (!is_pending) return;
    MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
    unseen_calls = list_append_unique_oid(unseen_calls, function);
    MemoryContextSwitchTo(caller);
}

void note_seen_plan(PlannedStmt* plan) {
    if (!is_pending) return;
    PlanInvalItem* mark = makeNode(PlanInvalItem);
    mark->cacheId = TYPEOID;
    mark->hashValue = kSeen;
    plan->invalItems = lappend(plan->invalItems, mark);
}

// Making a login trigger locks the database against new connections until the commit, which would
// stop the application and the other nodes. The lock only keeps a login from clearing a stale
// pg_database.dathasloginevt meanwhile, after which the library would load as it does before 17.
SNOWFLAKE_FUNCTION(snowflake_admit_connections) {
    LOCKTAG tag;
    SET_LOCKTAG_OBJECT(tag, InvalidOid, DatabaseRelationId, MyDatabaseId, 0);
    if (holds_lock(tag, AccessExclusiveLock)) LockRelease(&tag, AccessExclusiveLock, false);
    PG_RETURN_VOID();
}

}  // namespace snowflake
